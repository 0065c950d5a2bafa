/* The best evaluation so far, and early stopping, by the rules of Hugging Face's Trainer. */
#pragma once

#include "config/save_settings.h"
#include "reports/results.h"

/* It holds no pointers, and starts as zeros. */
typedef struct {
    int64_t step; /* 0 until there is one */
    double value;
    int64_t stale; /* evaluations since the last gain */
} Best;

/* Finds a metric, whose name may leave out "eval_". NULL if the results lack it. */
const Result *best_find_metric(const char *metric, const Results *results);

/* Says that the metric which `key` names is not among the results, and returns false. */
bool best_refuse_metric(const char *key, const char *metric, const Results *results, Error *error);

/* Refuses a metric_for_best_model that is not among `reported`, whose values do not matter. */
MUST_CHECK bool best_check_metric(const SaveSettings *settings, const Results *reported,
                                  Error *error);

/* Compares the evaluation of `step` with the best so far. */
void best_update(Best *best, const SaveSettings *settings, int64_t step, const Results *results);

static inline bool best_out_of_patience(const Best *best, const SaveSettings *settings) {
    return settings->patience && best->stale >= settings->patience;
}
