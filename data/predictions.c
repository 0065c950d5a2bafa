#include "data/predictions.h"

#include <inttypes.h>
#include <math.h>
#include <utf8proc.h>

#include "base/containers.h"
#include "base/json_writer.h"
#include "data/readers/row.h"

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

void append_candidate(char **buffer, const Dataset *dataset, const Candidate *candidate) {
    if (candidate->window < 0)
        return;
    Record record = dataset_record(dataset, candidate->window);
    if (!record.has_text) {
        append_decoded(buffer, dataset, record.example.ids + candidate->start,
                       candidate->end - candidate->start + 1);
        return;
    }
    uint32_t begin = record.offsets[candidate->start - record.context_start].begin;
    uint32_t end = record.offsets[candidate->end - record.context_start].end;
    if (begin < end)
        buffer_append(buffer, slice_between(record.text, begin, end));
}

static void put_buffer(JsonWriter *out, const char *key, const char *buffer) {
    Slice text = buffer_slice(buffer);
    json_put_text(out, key, text.bytes, text.length);
}

/* Nine digits give back any float, and spare the search for the shortest form of a double. */
static void put_float(JsonWriter *out, const char *key, float value) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%.9g", value);
    Json number = {.type = isfinite(value) ? JSON_NUMBER : JSON_NULL,
                   .text = digits,
                   .length = (size_t)length};
    json_put_value(out, key, &number);
}

/* Each writes one prediction: as the member `id` of a JSON object, or as a line of out->stream. */
typedef void PutFn(JsonWriter *out, const char *id, const Dataset *, const Prediction *);

static void put_answer(JsonWriter *out, const char *id, const Dataset *dataset,
                       const Prediction *prediction) {
    if (dataset->info.regression)
        json_put_double(out, id, prediction->value);
    else
        put_buffer(out, id, prediction->text);
}

static void put_null_odds(JsonWriter *out, const char *id, const Dataset *dataset,
                          const Prediction *prediction) {
    json_put_double(out, id, prediction->null_odds);
}

static void put_shortlist(JsonWriter *out, const char *id, const Dataset *dataset,
                          const Prediction *prediction) {
    const Candidate *best = prediction->shortlist.best;
    float total = 0;
    for (int64_t i = 0; i < arrlen(best); i++)
        total += expf(candidate_score(&best[i]) - candidate_score(best));
    char *text = NULL;
    json_begin_array(out, id);
    for (int64_t i = 0; i < arrlen(best); i++) {
        arrsetlen(text, 0);
        append_candidate(&text, dataset, &best[i]);
        json_begin_object(out, NULL);
        put_float(out, "start_logit", best[i].start_logit);
        put_float(out, "end_logit", best[i].end_logit);
        put_buffer(out, "text", text);
        put_float(out, "probability",
                  expf(candidate_score(&best[i]) - candidate_score(best)) / total);
        json_end(out);
    }
    json_end(out);
    arrfree(text);
}

/* Whether a spreadsheet would take `cell` for a formula, or a reader for the start of a quote. */
static bool needs_apostrophe(Slice cell) {
    double number;
    cell = slice_trim(cell);
    if (cell.length == 0 || slice_to_number(cell, &number))
        return false;
    return cell.bytes[0] == '"' ||
           (cell.length > 1 && slice_skip(cell, "=+-@").length < cell.length);
}

/* A space stands for each control character, and for all else that some reader ends a line at. */
static void put_on_one_line(Slice text, FILE *stream) {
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

/* Failures show when the draft is committed. */
static void put_line(JsonWriter *out, const char *id, const Dataset *dataset,
                     const Prediction *prediction) {
    if (dataset->spec.task == TASK_CLASSIFICATION)
        (void)fprintf(out->stream, "%s%" PRId64 "\t",
                      prediction->example == 0 ? "index\tprediction\n" : "", prediction->example);
    if (dataset->info.regression)
        (void)fprintf(out->stream, "%.3f", prediction->value);
    Slice text = buffer_slice(prediction->text);
    if (dataset->spec.task == TASK_CLASSIFICATION && needs_apostrophe(text))
        (void)fputc('\'', out->stream);
    put_on_one_line(text, out->stream);
    (void)fputc('\n', out->stream);
}

typedef struct {
    const Dataset *dataset;
    const Prediction *predictions;
    const char *folder;
} Output;

static bool write_file(const Output *output, const char *prefix, const char *name, PutFn *put,
                       Error *error) {
    char *path = xformat("%s/%s_%s", output->folder, prefix, name);
    Draft draft;
    bool opened = draft_open(&draft, path, error);
    free(path);
    if (!opened)
        return false;
    JsonWriter out = {.stream = draft.stream, .indent = 4};
    if (put != put_line)
        json_begin_object(&out, NULL);
    for (int64_t i = 0; i < arrlen(output->predictions); i++) {
        const Prediction *prediction = &output->predictions[i];
        Slice id = dataset_record(output->dataset, prediction->example).id;
        char *key = xstrndup(id.bytes, id.length);
        put(&out, key, output->dataset, prediction);
        free(key);
    }
    if (put != put_line)
        json_end(&out);
    return draft_commit(&draft, error);
}

bool predictions_write(const Dataset *dataset, const Prediction *predictions, const char *folder,
                       const char *prefix, Error *error) {
    const Output output = {dataset, predictions, folder};
    const DataSpec *spec = &dataset->spec;
    if (task_is_pretraining(spec->task))
        return true;
    if (!write_file(&output, prefix, "predictions.json", put_answer, error))
        return false;
    if (spec_is_extractive(spec))
        return write_file(&output, prefix, "nbest_predictions.json", put_shortlist, error) &&
               (!dataset->may_abstain ||
                write_file(&output, prefix, "null_odds.json", put_null_odds, error));
    if (dataset->split != SPLIT_TEST || spec->task == TASK_QA)
        return true;
    return spec->task == TASK_SEQ2SEQ
               ? write_file(&output, "generated", "predictions.txt", put_line, error)
               : write_file(&output, prefix, "results.txt", put_line, error);
}
