/* When a run is saved, what is kept, and where it resumes, as the config asks. */
#pragma once

#include <string.h>

#include "base/common.h"

/* It borrows its strings. */
typedef struct {
    enum { SAVE_NEVER, SAVE_STEPS, SAVE_EPOCH, SAVE_BEST } strategy;
    double steps;  /* below 1, a share of the run */
    int64_t limit; /* of checkpoints kept; 0 for all */
    bool only_model;
    const char *resume; /* a checkpoint's folder, "true" for the newest good one, or NULL */

    const char *metric; /* by which evaluations are compared; NULL if they are not */
    bool greater_is_better;
    bool load_best;
    int64_t patience; /* evaluations without a gain that end the run; 0 for no limit */
    double threshold; /* what a gain must exceed to count */
} SaveSettings;

/* Whether a lower value of the metric is better. */
static inline bool is_an_error_measure(const char *metric) {
    return strstr(metric, "loss") || strstr(metric, "perplexity") || strstr(metric, "mse");
}
