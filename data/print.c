/* `tokenize --json`: the inverse of readers/own_ids.c. */
#include "base/alloc.h"
#include "base/json_writer.h"
#include "data/dataset_internal.h"
#include "data/readers/own_ids.h"

static void put_ids(JsonWriter *out, const char *key, const int32_t *ids, int32_t count) {
    json_begin_array(out, key);
    for (int32_t i = 0; i < count; i++)
        json_put_int(out, NULL, ids[i]);
    json_end(out);
}

static void put_types(JsonWriter *out, const Example *example) {
    json_begin_array(out, "token_type_ids");
    for (int32_t i = 0; i < example->length; i++)
        json_put_int(out, NULL, example->types ? example->types[i] : 0);
    json_end(out);
}

static void put_masked(JsonWriter *out, const Example *example) {
    json_begin_array(out, "labels");
    for (int32_t i = 0, next = 0; i < example->length; i++) {
        bool masked = next < example->target_length && example->masked[next] == i;
        json_put_int(out, NULL, masked ? example->targets[next++] : IGNORED_LABEL);
    }
    json_end(out);
}

static void put_answer(JsonWriter *out, const Dataset *dataset, const Record *record) {
    const Example *example = &record->example;
    double value;
    if (spec_is_extractive(&dataset->spec)) {
        json_put_int(out, "start", example->start);
        json_put_int(out, "end", example->end);
    } else if (dataset->spec.task == TASK_MLM) {
        put_masked(out, example);
    } else if (dataset->spec.task != TASK_CLASSIFICATION) {
        put_ids(out, "labels", example->targets, example->target_length);
    } else if (dataset->info.regression && slice_to_number(list_first(record->answers), &value)) {
        json_put_double(out, "labels", value);
    } else {
        json_put_int(out, "labels", example->label);
    }
}

void dataset_print(const Dataset *dataset, FILE *stream) {
    JsonWriter out = {.stream = stream};
    void *storage = xmalloc(dataset->info.storage_bytes);
    for (int64_t i = 0; i < dataset->info.count && !ferror(stream); i++) {
        Record record = dataset_record(dataset, i);
        dataset_example(dataset, i, 0, storage, &record.example);
        json_begin_object(&out, NULL);
        json_put_text(&out, "id", record.id.bytes, record.id.length);
        put_ids(&out, "input_ids", record.example.ids, record.example.length);
        if (dataset->spec.type_count > 1)
            put_types(&out, &record.example);
        if (dataset->info.has_answers)
            put_answer(&out, dataset, &record);
        json_end(&out);
    }
    free(storage);
}
