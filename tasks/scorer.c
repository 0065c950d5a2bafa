#include "tasks/scorer.h"

#include "base/containers.h"
#include "tasks/registry.h"

struct Scorer {
    const Scoring *scoring;
    Predictions predictions;
    int64_t added; /* examples */
};

Scorer *scorer_open(const Dataset *dataset) {
    Scorer *scorer = NEW(Scorer, 1);
    scorer->scoring = &task_of(&dataset->spec)->scoring;
    scorer->predictions.dataset = dataset;
    scorer->predictions.storage = xmalloc(dataset->info.storage_bytes);
    return scorer;
}

void scorer_close(Scorer *scorer) {
    if (!scorer)
        return;
    Prediction *rows = scorer->predictions.rows;
    for (int64_t i = 0; i < arrlen(rows); i++) {
        arrfree(rows[i].text);
        if (rows[i].detail)
            scorer->scoring->free_detail(rows[i].detail);
    }
    arrfree(rows);
    free(scorer->predictions.storage);
    free(scorer);
}

void scorer_add(Scorer *scorer, const ExampleOutput *output) {
    if (scorer->scoring->add)
        scorer->scoring->add(&scorer->predictions, scorer->added, output);
    scorer->added++;
}

static Metrics finish_and_score(Scorer *scorer) {
    const Scoring *scoring = scorer->scoring;
    Metrics metrics = {0};
    if (scoring->finish)
        scoring->finish(&scorer->predictions);
    if (scoring->score && scorer->predictions.dataset->info.has_answers && scorer->added > 0)
        scoring->score(&scorer->predictions, &metrics);
    return metrics;
}

bool scorer_finish(Scorer *scorer, const char *folder, const char *prefix, Metrics *metrics,
                   Error *error) {
    const PredictionFiles files = {folder, prefix};
    *metrics = finish_and_score(scorer);
    if (!folder)
        return true;
    const Scoring *scoring = scorer->scoring;
    const bool has_lines =
        scoring->put_fields &&
        (scorer->predictions.dataset->split == SPLIT_TEST || !scoring->lines_only_for_test);
    return (!scoring->write || scoring->write(&scorer->predictions, &files, error)) &&
           (!has_lines ||
            predictions_write_jsonl(&scorer->predictions, &files, scoring->put_fields, error));
}

void scorer_put_fields(const Scorer *scorer, int64_t row, JsonWriter *out) {
    const Predictions *predictions = &scorer->predictions;
    ASSERT(row < arrlen(predictions->rows));
    scorer->scoring->put_fields(out, predictions->dataset, &predictions->rows[row]);
}

Metrics scorer_dry_run(const Dataset *dataset) {
    const DatasetInfo *info = &dataset->info;
    /* With a stride of 0, one row of logits serves for every token. */
    float *logits = NEW(float, max64(info->label_count, 2));
    int32_t *ids = NEW(int32_t, info->longest.target + 1);
    Scorer *scorer = scorer_open(dataset);
    for (int64_t i = 0; i < info->count; i++)
        scorer_add(scorer, &(ExampleOutput){.logits = logits, .ids = ids});
    const Metrics metrics = finish_and_score(scorer);
    scorer_close(scorer);
    free(logits);
    free(ids);
    return metrics;
}
