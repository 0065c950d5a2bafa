#include "data/scorer.h"

#include "base/containers.h"
#include "data/metrics/metrics.h"
#include "data/predictions.h"

struct Scorer {
    const Dataset *dataset;
    int64_t next;            /* example */
    Prediction *predictions; /* one for each question or row */
    int64_t tokens, right_tokens;
    void *storage;
};

Scorer *scorer_open(const Dataset *dataset) {
    Scorer *scorer = NEW(Scorer, 1);
    scorer->dataset = dataset;
    scorer->storage = xmalloc(dataset->info.storage_bytes);
    return scorer;
}

void scorer_close(Scorer *scorer) {
    if (!scorer)
        return;
    for (int64_t i = 0; i < arrlen(scorer->predictions); i++) {
        arrfree(scorer->predictions[i].text);
        arrfree(scorer->predictions[i].shortlist.best);
    }
    arrfree(scorer->predictions);
    free(scorer->storage);
    free(scorer);
}

/* Moves on by one example, and gives the prediction that it belongs to. */
static Prediction *advance(Scorer *scorer, Record *record) {
    *record = dataset_record(scorer->dataset, scorer->next);
    if (!record->continues || !scorer->predictions)
        arrput(scorer->predictions, ((Prediction){.example = scorer->next}));
    scorer->next++;
    return &arrlast(scorer->predictions);
}

void scorer_add_spans(Scorer *scorer, const float *logits, int64_t stride) {
    Record record;
    Prediction *prediction = advance(scorer, &record);
    shortlist_add(&prediction->shortlist, &scorer->dataset->spec.options, &record, scorer->next - 1,
                  logits, stride);
}

void scorer_add_class(Scorer *scorer, const float *logits) {
    const DatasetInfo *info = &scorer->dataset->info;
    Record record;
    Prediction *prediction = advance(scorer, &record);
    int32_t best = 0;
    for (int32_t c = 1; c < info->label_count; c++)
        if (logits[c] > logits[best])
            best = c;
    prediction->value = info->regression ? (double)logits[0] : best;
    if (!info->regression)
        buffer_append(&prediction->text, slice_of(info->label_names[best]));
}

void scorer_add_masked(Scorer *scorer, const int32_t *best) {
    Example example;
    dataset_example(scorer->dataset, scorer->next++, 0, scorer->storage, &example);
    for (int32_t i = 0; i < example.target_length; i++)
        scorer->right_tokens += best[i] == example.targets[i];
    scorer->tokens += example.target_length;
}

void scorer_add_generated(Scorer *scorer, const int32_t *ids, int32_t count) {
    const Dataset *dataset = scorer->dataset;
    Record record;
    Prediction *prediction = advance(scorer, &record);
    scorer->tokens += count;
    /* With no tokenizer, only the targets tell which token is the end. */
    const Example *example = &record.example;
    if (!dataset->spec.tokenizer && count > 0 && example->target_length > 0 &&
        ids[count - 1] == example->targets[example->target_length - 1])
        count--;
    append_decoded(&prediction->text, dataset, ids, count);
}

/* The right answers to a prediction, as a list in a buffer. Ids stand in where there is no text. */
static char *answers_to(const Scorer *scorer, const Prediction *prediction) {
    const Dataset *dataset = scorer->dataset;
    Record record = dataset_record(dataset, prediction->example);
    const Example *example = &record.example;
    char *answers = NULL;
    if (record.has_text && (dataset->spec.tokenizer || spec_is_extractive(&dataset->spec))) {
        buffer_append(&answers, record.answers);
        return answers;
    }
    if (example->target_length > 0)
        append_decoded(&answers, dataset, example->targets,
                       example->target_length - !dataset->spec.tokenizer);
    for (int32_t w = 0; w < prediction->shortlist.windows && !answers; w++) {
        Example window = dataset_record(dataset, prediction->example + w).example;
        if (window.end > 0)
            append_decoded(&answers, dataset, window.ids + window.start,
                           window.end - window.start + 1);
    }
    if (answers)
        list_close_item(&answers);
    return answers;
}

/* Sets the text to that of the best span, and the odds that no answer is better. */
static void choose_span(const Dataset *dataset, Prediction *prediction) {
    Shortlist *list = &prediction->shortlist;
    Candidate best = {.window = -1};
    for (int64_t i = 0; i < arrlen(list->best) && arrlen(prediction->text) == 0; i++) {
        best = list->best[i];
        append_candidate(&prediction->text, dataset, &best);
    }
    prediction->null_odds = candidate_score(&list->null) - best.start_logit - best.end_logit;
    if (dataset->may_abstain)
        shortlist_add_null(list, &dataset->spec.options);
}

static void score_questions(Scorer *scorer, Metrics *metrics) {
    const Dataset *dataset = scorer->dataset;
    bool extractive = spec_is_extractive(&dataset->spec), version_2 = dataset->may_abstain;
    int64_t count = arrlen(scorer->predictions);
    Grade *grades = NEW(Grade, count);
    Attempt *attempts = NEW(Attempt, count);
    for (int64_t i = 0; i < count; i++) {
        Prediction *prediction = &scorer->predictions[i];
        if (extractive)
            choose_span(dataset, prediction);
        char *answers = answers_to(scorer, prediction);
        grades[i] = squad_grade(buffer_slice(prediction->text), buffer_slice(answers), version_2);
        attempts[i] = (Attempt){grades[i], arrlen(prediction->text) == 0, prediction->null_odds, i};
        if (extractive && version_2 &&
            prediction->null_odds > dataset->spec.options.null_score_diff_threshold) {
            arrfree(prediction->text);
            grades[i] = squad_grade(slice_of(""), buffer_slice(answers), version_2);
        }
        arrfree(answers);
    }
    squad_summarize(grades, count, version_2, metrics);
    if (extractive && version_2)
        squad_sweep(attempts, count, metrics);
    free(grades);
    free(attempts);
}

static void score_texts(const Scorer *scorer, Metrics *metrics) {
    double count = (double)arrlen(scorer->predictions), exact = 0;
    Rouge sum = {0};
    for (int64_t i = 0; i < arrlen(scorer->predictions); i++) {
        char *answers = answers_to(scorer, &scorer->predictions[i]);
        Slice text = buffer_slice(scorer->predictions[i].text);
        Slice target = list_first(buffer_slice(answers));
        Rouge rouge = rouge_score(text, target);
        exact += same_words(text, target);
        sum.rouge1 += rouge.rouge1;
        sum.rouge2 += rouge.rouge2;
        sum.rouge_l += rouge.rouge_l;
        arrfree(answers);
    }
    metrics_add(metrics, "exact_match", 100 * exact / count);
    metrics_add(metrics, "rouge1", 100 * sum.rouge1 / count);
    metrics_add(metrics, "rouge2", 100 * sum.rouge2 / count);
    metrics_add(metrics, "rougeL", 100 * sum.rouge_l / count);
    metrics_add(metrics, "gen_len", (double)scorer->tokens / count);
}

static void score_labels(const Scorer *scorer, Metrics *metrics) {
    const DatasetInfo *info = &scorer->dataset->info;
    int64_t count = arrlen(scorer->predictions);
    double *predicted = NEW(double, count), *actual = NEW(double, count);
    for (int64_t i = 0; i < count; i++) {
        Example example = dataset_record(scorer->dataset, i).example;
        predicted[i] = scorer->predictions[i].value;
        actual[i] = info->regression ? (double)example.value : example.label;
    }
    if (info->regression)
        regression_metrics(predicted, actual, count, metrics);
    else
        class_metrics(predicted, actual, count, info->label_count, metrics);
    free(predicted);
    free(actual);
}

bool scorer_finish(Scorer *scorer, const char *folder, const char *prefix, Metrics *metrics,
                   Error *error) {
    const Dataset *dataset = scorer->dataset;
    TaskKind task = dataset->spec.task;
    bool scored = dataset->info.has_answers && scorer->next > 0;
    *metrics = (Metrics){0};
    if (task == TASK_QA)
        score_questions(scorer, scored ? metrics : &(Metrics){0}); /* it also picks the answers */
    else if (scored && task == TASK_SEQ2SEQ)
        score_texts(scorer, metrics);
    else if (scored && task == TASK_CLASSIFICATION)
        score_labels(scorer, metrics);
    else if (scored && scorer->tokens > 0)
        metrics_add(metrics, "accuracy", (double)scorer->right_tokens / (double)scorer->tokens);
    return !folder || predictions_write(dataset, scorer->predictions, folder, prefix, error);
}
