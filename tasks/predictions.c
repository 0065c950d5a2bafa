#include "tasks/predictions.h"

#include <utf8proc.h>

#include "base/containers.h"
#include "data/readers/row.h"
#include "data/samples/unique_ids.h"

Prediction *predictions_row_for(Predictions *predictions, int64_t index) {
    if (!predictions->rows || !dataset_record(predictions->dataset, index).continues)
        arrput(predictions->rows, ((Prediction){.example = index}));
    return &arrlast(predictions->rows);
}

void append_decoded(char **buffer, const Dataset *dataset, const int32_t *ids, int64_t count) {
    if (dataset->spec.tokenizer) {
        char *text = tokenizer_decode(dataset->spec.tokenizer, ids, count);
        buffer_append(buffer, slice_trim(slice_of(text)));
        free(text);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        if (i > 0)
            arrput(*buffer, ' ');
        number_append(buffer, ids[i]);
    }
}

void prediction_put_text(JsonWriter *out, const char *id, const Dataset *dataset,
                         const Prediction *prediction) {
    const Slice text = buffer_slice(prediction->text);
    json_put_text(out, id, text.bytes, text.length);
}

void prediction_put_line(FILE *stream, const Dataset *dataset, const Prediction *prediction) {
    Slice text = buffer_slice(prediction->text);
    while (text.length > 0) {
        const char *start = text.bytes;
        utf8proc_category_t kind = utf8proc_category(slice_take(&text));
        if (kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_ZL ||
            kind == UTF8PROC_CATEGORY_ZP)
            (void)fputc(' ', stream);
        else
            (void)fwrite(start, 1, (size_t)(text.bytes - start), stream);
    }
}

/* A failed write to the draft's stream shows when the draft is committed. */
static bool open_file(Draft *draft, const PredictionFiles *files, const char *name, Error *error) {
    char *path = files->prefix ? xformat("%s/%s_%s", files->folder, files->prefix, name)
                               : xformat("%s/%s", files->folder, name);
    const bool opened = draft_open(draft, path, error);
    free(path);
    return opened;
}

bool predictions_write_json(const Predictions *predictions, const PredictionFiles *files,
                            const char *name, PutMemberFn *put, Error *error) {
    Draft draft;
    if (!open_file(&draft, files, name, error))
        return false;
    JsonWriter out = {.stream = draft.stream, .indent = 4};
    UniqueIds ids = {0};
    json_begin_object(&out, NULL);
    for (int64_t i = 0; i < arrlen(predictions->rows); i++) {
        const Prediction *prediction = &predictions->rows[i];
        const Slice id = dataset_record(predictions->dataset, prediction->example).id;
        put(&out, unique_ids_add(&ids, id), predictions->dataset, prediction);
    }
    unique_ids_free(&ids);
    json_end(&out);
    return draft_commit(&draft, error);
}

bool predictions_write_jsonl(const Predictions *predictions, const PredictionFiles *files,
                             PutFieldsFn *put, Error *error) {
    const Dataset *dataset = predictions->dataset;
    const PredictionFiles named = {files->folder,
                                   dataset->split == SPLIT_TEST ? NULL : files->prefix};
    Draft draft;
    if (!open_file(&draft, &named, "predictions.jsonl", error))
        return false;
    JsonWriter out = {.stream = draft.stream};
    for (int64_t i = 0; i < arrlen(predictions->rows); i++) {
        const Prediction *prediction = &predictions->rows[i];
        const Slice id = dataset_record(dataset, prediction->example).id;
        json_begin_object(&out, NULL);
        json_put_text(&out, "id", id.bytes, id.length);
        put(&out, dataset, prediction);
        json_end(&out);
    }
    return draft_commit(&draft, error);
}

bool predictions_write_lines(const Predictions *predictions, const PredictionFiles *files,
                             const char *name, const char *header, PutLineFn *put, Error *error) {
    Draft draft;
    if (!open_file(&draft, files, name, error))
        return false;
    (void)fputs(header, draft.stream);
    for (int64_t i = 0; i < arrlen(predictions->rows); i++) {
        put(draft.stream, predictions->dataset, &predictions->rows[i]);
        (void)fputc('\n', draft.stream);
    }
    return draft_commit(&draft, error);
}

bool is_prediction_field(const char *const *fields, const char *name) {
    while (*fields && strcmp(*fields, name) != 0)
        fields++;
    return *fields;
}

bool is_spreadsheet_formula(Slice cell) {
    cell = slice_trim(cell);
    return cell.length > 1 && slice_skip(cell, "=+-@").length < cell.length &&
           !slice_to_number(cell, &(double){0});
}
