#include "data/readers/own_ids.h"

#include <inttypes.h>

#include "base/containers.h"
#include "data/noise.h"
#include "data/readers/sample.h"

typedef struct {
    const Table *table;
    const DataSpec *spec;
    Split split;
    Lengths longest;
    int32_t longest_plain; /* of ids that have no labels yet */
    int32_t *ids, *targets, *masked, *numbers;
    uint8_t *types;
    char *id, *previous_id, *label, *packed;
} Reader;

bool holds_own_ids(const Row *row) {
    return row_get(row, "input_ids");
}

/* Reads an array of numbers in [0, limit), which may also hold IGNORED_LABEL if `may_ignore`. */
static bool read_numbers(const Reader *reader, const char *key, int64_t limit, bool may_ignore,
                         int32_t **numbers, Error *error) {
    const Json *array = row_get(&reader->table->row, key);
    if (!json_is(array, JSON_ARRAY))
        return table_reject(reader->table, error, "\"%s\" must be a list of numbers, not %s", key,
                            json_type_name(array));
    arrsetlen(*numbers, 0);
    JSON_EACH(item, array) {
        int64_t number;
        if (!field_int(item, &number))
            return table_reject(reader->table, error, "%s[%td] must be a whole number", key,
                                item - array->items);
        if ((number < 0 || number >= limit) && !(may_ignore && number == IGNORED_LABEL))
            return table_reject(reader->table, error,
                                "%s[%td] is %" PRId64 ", outside the model's range of 0 to %" PRId64
                                "; use the ids of this model's tokenizer",
                                key, item - array->items, number, limit - 1);
        arrput(*numbers, (int32_t)number);
    }
    return true;
}

/* The same, for an array with a number for each of the input_ids. */
static bool read_parallel(Reader *reader, const char *key, int64_t limit, bool may_ignore,
                          Error *error) {
    return read_numbers(reader, key, limit, may_ignore, &reader->numbers, error) &&
           (arrlen(reader->numbers) == arrlen(reader->ids) ||
            table_reject(reader->table, error, "\"%s\" has %td numbers, but \"input_ids\" has %td",
                         key, arrlen(reader->numbers), arrlen(reader->ids)));
}

static bool read_source(Reader *reader, Example *example, Error *error) {
    const Row *row = &reader->table->row;
    if (!read_numbers(reader, "input_ids", reader->spec->vocabulary_size, false, &reader->ids,
                      error))
        return false;
    int64_t length = arrlen(reader->ids);
    if (row_get(row, "attention_mask")) {
        if (!read_parallel(reader, "attention_mask", 2, false, error))
            return false;
        while (length > 0 && reader->numbers[length - 1] == 0)
            length--;
        for (int64_t i = 0; i < length; i++)
            if (reader->numbers[i] == 0)
                return table_reject(reader->table, error,
                                    "\"attention_mask\" may hide only padding at the end");
    }
    int32_t most = row_get(row, "labels") ? reader->longest.source : reader->longest_plain;
    if (length == 0)
        return table_reject(reader->table, error, "\"input_ids\" is empty");
    if (length > most)
        return table_reject(reader->table, error,
                            "\"input_ids\" has %" PRId64 " tokens, but max_seq_length allows %d; "
                            "raise it, or shorten the example",
                            length, most);
    example->ids = reader->ids;
    example->length = (int32_t)length;
    return true;
}

static bool read_types(Reader *reader, Example *example, Error *error) {
    int32_t type_count = reader->spec->type_count;
    if (type_count == 0 || !row_get(&reader->table->row, "token_type_ids"))
        return true;
    if (!read_parallel(reader, "token_type_ids", min64(type_count, UINT8_MAX + 1), false, error))
        return false;
    arrsetlen(reader->types, (size_t)example->length);
    for (int32_t i = 0; i < example->length; i++) {
        reader->types[i] = (uint8_t)reader->numbers[i];
        if (reader->types[i] != 0)
            example->types = reader->types;
    }
    return true;
}

static const Json *get_either(const Row *row, const char *key, const char *other) {
    const Json *value = row_get(row, key);
    return value ? value : row_get(row, other);
}

static bool read_span(const Reader *reader, Record *record, Error *error) {
    const Json *first = get_either(&reader->table->row, "start", "start_positions");
    const Json *last = get_either(&reader->table->row, "end", "end_positions");
    Example *example = &record->example;
    record->context_start = 1; /* position 0 stands for "no answer here" */
    record->context_length = example->length - 1;
    record->continues =
        reader->table->number > 0 && slice_equal(record->id, buffer_slice(reader->previous_id));
    record->answered = first || last;
    int64_t start = 0, end = 0;
    if (record->answered && (!field_int(first, &start) || !field_int(last, &end) || start < 0 ||
                             end < start || end >= example->length))
        return table_reject(reader->table, error,
                            "\"start\" and \"end\" must be positions from 0 to %d, in that order",
                            example->length - 1);
    example->start = (int32_t)start;
    example->end = (int32_t)end;
    return true;
}

static bool read_label(Reader *reader, Record *record, Error *error) {
    const Json *label = get_either(&reader->table->row, "labels", "label");
    if (json_is(label, JSON_ARRAY) && label->length == 1)
        label = label->items;
    record->answered = label && !json_is(label, JSON_NULL);
    if (!record->answered)
        return true;
    Slice text;
    double number;
    if (!field_text(label, &text) || !slice_to_number(text, &number))
        return table_reject(reader->table, error,
                            "\"labels\" must be the number of a class, or the value to predict");
    arrsetlen(reader->label, 0);
    number_append(&reader->label, number);
    list_close_item(&reader->label);
    record->answers = buffer_slice(reader->label);
    return true;
}

static bool read_targets(Reader *reader, Record *record, Error *error) {
    Example *example = &record->example;
    bool is_mlm = reader->spec->task == TASK_MLM;
    int64_t size = reader->spec->vocabulary_size;
    record->answered = row_get(&reader->table->row, "labels");
    if (!record->answered)
        return true;
    if (!(is_mlm ? read_parallel(reader, "labels", size, true, error)
                 : read_numbers(reader, "labels", size, true, &reader->numbers, error)))
        return false;
    arrsetlen(reader->targets, 0);
    arrsetlen(reader->masked, 0);
    for (int32_t i = 0; i < (is_mlm ? example->length : arrlen(reader->numbers)); i++) {
        if (reader->numbers[i] == IGNORED_LABEL)
            continue;
        if (!is_mlm && arrlen(reader->targets) < i)
            return table_reject(reader->table, error, "\"labels\" may hold -100 only at its end");
        arrput(reader->targets, reader->numbers[i]);
        arrput(reader->masked, i);
    }
    if (!is_mlm && arrlen(reader->targets) == 0)
        return table_reject(reader->table, error,
                            "\"labels\" is empty; give at least an end token");
    if (arrlen(reader->targets) > reader->longest.target)
        return table_reject(reader->table, error,
                            "\"labels\" has %td targets, but only %d fit; raise max_target_length",
                            arrlen(reader->targets), reader->longest.target);
    example->target_length = (int32_t)arrlen(reader->targets);
    example->targets = reader->targets;
    example->masked = is_mlm && example->target_length > 0 ? reader->masked : NULL;
    return true;
}

static bool read_answer(Reader *reader, Record *record, Error *error) {
    const DataSpec *spec = reader->spec;
    bool ok = spec_is_extractive(spec)            ? read_span(reader, record, error)
              : spec->task == TASK_CLASSIFICATION ? read_label(reader, record, error)
                                                  : read_targets(reader, record, error);
    if (!ok || record->answered || reader->split == SPLIT_TEST || task_is_pretraining(spec->task))
        return ok;
    return table_reject(reader->table, error, "the row has no %s, which task %s needs",
                        spec_is_extractive(spec) ? "\"start\" and \"end\"" : "\"labels\"",
                        task_key(spec->task));
}

static bool copy_row(Reader *reader, TokenWriter *writer, Error *error) {
    arrsetlen(reader->previous_id, 0);
    buffer_append(&reader->previous_id, buffer_slice(reader->id));
    if (!read_row_id(reader->table, "id", &reader->id, error))
        return false;
    Record record = {.id = buffer_slice(reader->id)};
    if (!read_source(reader, &record.example, error) ||
        !read_types(reader, &record.example, error) || !read_answer(reader, &record, error))
        return false;
    arrsetlen(reader->packed, 0);
    record_pack(&record, &reader->packed);
    return token_writer_add(writer, buffer_slice(reader->packed), error);
}

bool own_ids_copy(Table *table, const DataSpec *spec, Split split, TokenWriter *writer,
                  Error *error) {
    Reader reader = {
        .table = table, .spec = spec, .split = split, .longest = spec_longest(spec, split)};
    reader.longest_plain = spec->task == TASK_SPAN_CORRUPTION ? longest_uncorrupted(&spec->options)
                                                              : reader.longest.source;
    ReadResult result = READ_ONE;
    while (result == READ_ONE)
        result = copy_row(&reader, writer, error) ? table_advance(table, error) : READ_ERROR;
    arrfree(reader.ids);
    arrfree(reader.targets);
    arrfree(reader.masked);
    arrfree(reader.numbers);
    arrfree(reader.types);
    arrfree(reader.id);
    arrfree(reader.previous_id);
    arrfree(reader.label);
    arrfree(reader.packed);
    return result == READ_END;
}
