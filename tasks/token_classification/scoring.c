#include "tasks/token_classification/scoring.h"

#include <math.h>

#include "base/containers.h"
#include "data/metrics/entities.h"
#include "reports/class_report.h"
#include "tasks/token_classification/records.h"
#include "tasks/token_classification/rows.h"
#include "tasks/token_classification/tags.h"

typedef struct {
    Offsets place;           /* in the row's text */
    Slice predicted, actual; /* names of tags; `actual` is empty if the file has none */
    float probability;       /* of the predicted tag */
} TaggedWord;

/* A Prediction's detail. Its `text` is the row's, put together from its windows. */
typedef struct {
    bool is_plain_text;
    TaggedWord *words; /* an stb_ds array */
} TaggedRow;

void tagging_free_row(void *detail) {
    arrfree(((TaggedRow *)detail)->words);
    free(detail);
}

/* A word takes the tag of its first token, as that is the one that training always labels. */
void tagging_add_window(Predictions *predictions, int64_t index, const ExampleOutput *output) {
    const Dataset *dataset = predictions->dataset;
    const Record record = dataset_record(dataset, index);
    Prediction *prediction = predictions_row_for(predictions, index);
    if (!prediction->detail)
        prediction->detail = NEW(TaggedRow, 1);
    TaggedRow *row = prediction->detail;
    const uint32_t before = (uint32_t)arrlen(prediction->text);
    buffer_append(&prediction->text, record.text);

    WordCursor word = record_words(&record);
    row->is_plain_text = slice_equal(word.form, FORM_TEXT);
    while (word_cursor_next(&word)) {
        const float *logits = output->logits + word.first * output->stride;
        int32_t best = 0;
        for (int32_t c = 1; c < dataset->info.label_count; c++)
            best = logits[c] > logits[best] ? c : best;
        double sum = 0;
        for (int32_t c = 0; c < dataset->info.label_count; c++)
            sum += exp((double)logits[c] - logits[best]);
        const TaggedWord tagged = {.place = {before + word.place.begin, before + word.place.end},
                                   .predicted = slice_of(dataset->info.label_names[best]),
                                   .actual =
                                       record.answered ? tags_name(dataset, word.tag) : word.tag,
                                   .probability = (float)(1 / sum)};
        arrput(row->words, tagged);
    }
}

static const TaggedWord *words_of(const Prediction *prediction) {
    return ((const TaggedRow *)prediction->detail)->words;
}

/* ---- Metrics ---- */

/* The entities of all rows, as if they were one text with an O after each. The caller frees the
 * stb_ds array. */
static Entity *all_entities(const Predictions *predictions, bool actual) {
    EntityTag *tags = NULL;
    for (int64_t i = 0; i < arrlen(predictions->rows); i++) {
        const TaggedWord *words = words_of(&predictions->rows[i]);
        for (int64_t w = 0; w < arrlen(words); w++)
            arrput(tags, entity_tag_parse(actual ? words[w].actual : words[w].predicted));
        arrput(tags, entity_tag_parse(SLICE("O")));
    }
    Entity *entities = NULL;
    entities_find(tags, arrlen(tags), &entities);
    arrfree(tags);
    return entities;
}

/* An entity is right only if its type and both of its ends are. */
static ClassReport count_entities(const Predictions *predictions) {
    Entity *predicted = all_entities(predictions, false), *actual = all_entities(predictions, true);
    ClassReport report = {0};
    for (int64_t i = 0; i < arrlen(actual); i++)
        class_report_row(&report, actual[i].type)->actual++;
    for (int64_t i = 0, j = 0; i < arrlen(predicted); i++) {
        while (j < arrlen(actual) && actual[j].end < predicted[i].end)
            j++;
        ClassCounts *counts = class_report_row(&report, predicted[i].type);
        counts->predicted++;
        counts->right += j < arrlen(actual) && actual[j].end == predicted[i].end &&
                         actual[j].first == predicted[i].first &&
                         slice_equal(actual[j].type, predicted[i].type);
    }
    arrfree(predicted);
    arrfree(actual);
    return report;
}

static ClassReport count_tags(const Predictions *predictions) {
    ClassReport report = {0};
    for (int64_t i = 0; i < arrlen(predictions->rows); i++) {
        const TaggedWord *words = words_of(&predictions->rows[i]);
        for (int64_t w = 0; w < arrlen(words); w++) {
            class_report_row(&report, words[w].actual)->actual++;
            ClassCounts *counts = class_report_row(&report, words[w].predicted);
            counts->predicted++;
            counts->right += slice_equal(words[w].predicted, words[w].actual);
        }
    }
    return report;
}

void tagging_score(const Predictions *predictions, Metrics *metrics) {
    ClassReport entities = count_entities(predictions), tags = count_tags(predictions);
    const ClassScores scores = class_scores(class_report_sum(&entities));
    metrics_add(metrics, "precision", scores.precision);
    metrics_add(metrics, "recall", scores.recall);
    metrics_add(metrics, "f1", scores.f1);
    metrics_add(metrics, "accuracy", class_scores(class_report_sum(&tags)).recall);
    class_report_free(&entities);
    class_report_free(&tags);
}

/* ---- Files ---- */

/* The caller frees the stb_ds array. Where tags have no prefixes, each run of one tag is an entity,
 * as in the pipeline of transformers. */
static Entity *predicted_entities(const TaggedWord *words) {
    EntityTag *tags = NULL;
    for (int64_t w = 0; w < arrlen(words); w++) {
        const Slice tag = words[w].predicted;
        arrput(tags, (is_entity_tag(tag) ? entity_tag_parse(tag) : (EntityTag){'I', tag}));
    }
    Entity *entities = NULL;
    entities_find(tags, arrlen(tags), &entities);
    arrfree(tags);
    return entities;
}

static void put_entities(JsonWriter *out, Slice text, const TaggedWord *words) {
    Entity *entities = predicted_entities(words);
    int64_t code_points = 0; /* before the byte `reached` */
    uint32_t reached = 0;
    json_begin_array(out, "entities");
    for (int64_t i = 0; i < arrlen(entities); i++) {
        const Entity *entity = &entities[i];
        const uint32_t begin = words[entity->first].place.begin;
        const Slice own = slice_between(text, begin, words[entity->end - 1].place.end);
        code_points += slice_code_points(slice_between(text, reached, begin));
        reached = begin;
        double sum = 0;
        for (int64_t w = entity->first; w < entity->end; w++)
            sum += words[w].probability;
        json_begin_object(out, NULL);
        json_put_text(out, "label", entity->type.bytes, entity->type.length);
        json_put_int(out, "start", code_points);
        json_put_int(out, "end", code_points + slice_code_points(own));
        json_put_text(out, "text", own.bytes, own.length);
        json_put_double(out, "score", sum / (double)(entity->end - entity->first));
        json_end(out);
    }
    json_end(out);
    arrfree(entities);
}

void tagging_put_fields(JsonWriter *out, const Dataset *dataset, const Prediction *prediction) {
    const TaggedRow *row = prediction->detail;
    put_entities(out, buffer_slice(prediction->text), row->words);
    if (row->is_plain_text)
        return;
    json_begin_array(out, "prediction");
    for (int64_t w = 0; w < arrlen(row->words); w++)
        json_put_text(out, NULL, row->words[w].predicted.bytes, row->words[w].predicted.length);
    json_end(out);
}

static void put_tag_line(FILE *stream, const Dataset *dataset, const Prediction *prediction) {
    const TaggedWord *words = words_of(prediction);
    Prediction line = {0};
    for (int64_t w = 0; w < arrlen(words); w++) {
        buffer_append(&line.text, slice_of(w > 0 ? " " : ""));
        buffer_append(&line.text, words[w].predicted);
    }
    prediction_put_line(stream, dataset, &line);
    arrfree(line.text);
}

static bool write_report(const Predictions *predictions, const PredictionFiles *files,
                         Error *error) {
    ClassReport report = tags_mark_entities(predictions->dataset) ? count_entities(predictions)
                                                                  : count_tags(predictions);
    const bool ok = class_report_save(&report, files->folder, files->prefix, error);
    class_report_free(&report);
    return ok;
}

bool tagging_write(const Predictions *predictions, const PredictionFiles *files, Error *error) {
    const Dataset *dataset = predictions->dataset;
    /* run_ner.py's file has no prefix in its name. */
    const PredictionFiles unprefixed = {files->folder, NULL};
    return (!dataset->info.has_answers || write_report(predictions, files, error)) &&
           (dataset->split != SPLIT_TEST ||
            predictions_write_lines(predictions, &unprefixed, "predictions.txt", "", put_tag_line,
                                    error));
}
