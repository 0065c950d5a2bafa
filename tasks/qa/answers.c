#include "tasks/qa/answers.h"

#include <math.h>

#include "base/containers.h"
#include "data/metrics/metrics.h"
#include "tasks/qa/questions.h"
#include "tasks/qa/spans.h"
#include "tasks/qa/windows.h"

/* A question's Prediction.detail. */
typedef struct {
    Shortlist shortlist;
    float null_odds; /* by how much "no answer" outscores the best span */
    char *best_span; /* a buffer with that span's text, even if the prediction is "no answer" */
    Candidate chosen;
} AnswerDetail;

void answers_free_detail(void *detail) {
    AnswerDetail *answer = detail;
    arrfree(answer->shortlist.best);
    arrfree(answer->best_span);
    free(answer);
}

void answers_add_window(Predictions *predictions, int64_t index, const ExampleOutput *output) {
    Prediction *prediction = predictions_row_for(predictions, index);
    if (!prediction->detail)
        prediction->detail = NEW(AnswerDetail, 1);
    AnswerDetail *answer = prediction->detail;
    const Record record = dataset_record(predictions->dataset, index);
    shortlist_add(&answer->shortlist, &predictions->dataset->spec.options, &record, index,
                  output->logits, output->stride);
}

/* Where the candidate starts in its window's text. Some tokenizers count the space before a word as
 * part of its token, and an answer does not start with that. */
static uint32_t first_byte(const Record *window, const Candidate *candidate) {
    Offsets token = window->offsets[candidate->start - window->context_start];
    while (token.begin < token.end && window->text.bytes[token.begin] == ' ')
        token.begin++;
    return token.begin;
}

static void append_candidate(char **buffer, const Dataset *dataset, const Candidate *candidate) {
    if (candidate->window < 0)
        return;
    Record record = dataset_record(dataset, candidate->window);
    if (!record.has_text) {
        append_decoded(buffer, dataset, record.example.ids + candidate->start,
                       candidate->end - candidate->start + 1);
        return;
    }
    uint32_t begin = first_byte(&record, candidate);
    uint32_t end = record.offsets[candidate->end - record.context_start].end;
    if (begin < end)
        buffer_append(buffer, slice_between(record.text, begin, end));
}

static void choose_answer(const Dataset *dataset, Prediction *prediction) {
    const DataOptions *options = &dataset->spec.options;
    AnswerDetail *answer = prediction->detail;
    Shortlist *list = &answer->shortlist;
    Candidate best = {.window = -1};
    for (int64_t i = 0; i < arrlen(list->best) && arrlen(answer->best_span) == 0; i++) {
        best = list->best[i];
        append_candidate(&answer->best_span, dataset, &best);
    }
    answer->null_odds = candidate_score(&list->null) - best.start_logit - best.end_logit;
    const bool may_abstain = questions_may_abstain(dataset);
    if (may_abstain)
        shortlist_add_null(list, options);
    if (!(may_abstain && answer->null_odds > options->null_score_diff_threshold))
        buffer_append(&prediction->text, buffer_slice(answer->best_span));
    answer->chosen = arrlen(prediction->text) > 0 ? best : list->null;
}

void answers_choose(Predictions *predictions) {
    for (int64_t i = 0; i < arrlen(predictions->rows); i++)
        choose_answer(predictions->dataset, &predictions->rows[i]);
}

/* The right answers, as a list in a buffer. If the dataset has no text, the decoded tokens of the
 * first labelled span stand in for them. */
static char *right_answers(const Dataset *dataset, const Prediction *prediction) {
    const Record record = dataset_record(dataset, prediction->example);
    const AnswerDetail *answer = prediction->detail;
    char *answers = NULL;
    if (record.has_text) {
        buffer_append(&answers, record.answers);
        return answers;
    }
    for (int32_t w = 0; w < answer->shortlist.windows && !answers; w++) {
        Example window = dataset_record(dataset, prediction->example + w).example;
        if (window.end > 0)
            append_decoded(&answers, dataset, window.ids + window.start,
                           window.end - window.start + 1);
    }
    if (answers)
        list_close_item(&answers);
    return answers;
}

void answers_score(const Predictions *predictions, Metrics *metrics) {
    const bool version_2 = questions_may_abstain(predictions->dataset);
    const int64_t count = arrlen(predictions->rows);
    Grade *grades = NEW(Grade, count);
    Attempt *attempts = NEW(Attempt, count);
    for (int64_t i = 0; i < count; i++) {
        const Prediction *prediction = &predictions->rows[i];
        const AnswerDetail *answer = prediction->detail;
        char *answers = right_answers(predictions->dataset, prediction);
        const Slice span = buffer_slice(answer->best_span), text = buffer_slice(prediction->text);
        const Grade of_span = squad_grade(span, buffer_slice(answers), version_2);
        attempts[i] = (Attempt){of_span, span.length == 0, answer->null_odds, i};
        grades[i] =
            slice_equal(text, span) ? of_span : squad_grade(text, buffer_slice(answers), version_2);
        arrfree(answers);
    }
    squad_summarize(grades, count, version_2, metrics);
    if (version_2)
        squad_sweep(attempts, count, metrics);
    free(grades);
    free(attempts);
}

/* Nine digits are enough to read any float back, which is much faster than searching for the
 * shortest form as json_put_double does. */
static void put_float(JsonWriter *out, const char *key, float value) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%.9g", value);
    Json number = {.type = isfinite(value) ? JSON_NUMBER : JSON_NULL,
                   .text = digits,
                   .length = (size_t)length};
    json_put_value(out, key, &number);
}

static void put_null_odds(JsonWriter *out, const char *id, const Dataset *dataset,
                          const Prediction *prediction) {
    const AnswerDetail *answer = prediction->detail;
    json_put_double(out, id, answer->null_odds);
}

static void put_shortlist(JsonWriter *out, const char *id, const Dataset *dataset,
                          const Prediction *prediction) {
    const AnswerDetail *answer = prediction->detail;
    const Candidate *best = answer->shortlist.best;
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
        json_put_text(out, "text", buffer_slice(text).bytes, arrlenu(text));
        put_float(out, "probability",
                  expf(candidate_score(&best[i]) - candidate_score(best)) / total);
        json_end(out);
    }
    json_end(out);
    arrfree(text);
}

bool answers_write(const Predictions *predictions, const PredictionFiles *files, Error *error) {
    return predictions_write_json(predictions, files, "predictions.json", prediction_put_text,
                                  error) &&
           predictions_write_json(predictions, files, "nbest_predictions.json", put_shortlist,
                                  error) &&
           (!questions_may_abstain(predictions->dataset) ||
            predictions_write_json(predictions, files, "null_odds.json", put_null_odds, error));
}

void answers_put_fields(JsonWriter *out, const Dataset *dataset, const Prediction *prediction) {
    const Candidate *chosen = &((const AnswerDetail *)prediction->detail)->chosen;
    prediction_put_text(out, "prediction", dataset, prediction);
    json_put_double(out, "score", candidate_probability(chosen));
    const Record window =
        dataset_record(dataset, chosen->window < 0 ? prediction->example : chosen->window);
    int64_t start;
    if (!window_text_start(&window, &start))
        return;
    if (chosen->window >= 0)
        start += slice_code_points(slice_between(window.text, 0, first_byte(&window, chosen)));
    json_put_int(out, "start", start);
    json_put_int(out, "end", start + slice_code_points(buffer_slice(prediction->text)));
}
