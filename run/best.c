#include "run/best.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

static const char *without_prefix(const char *key) {
    return strncmp(key, "eval_", strlen("eval_")) == 0 ? key + strlen("eval_") : key;
}

bool best_refuse_metric(const char *key, const char *metric, const Results *results, Error *error) {
    char *names = xstrdup("");
    for (const Result *item = results->items; item < results->items + results->count; item++) {
        if (!result_is_quality(item))
            continue;
        char *longer = xformat("%s%s%s", names, *names ? ", " : "", without_prefix(item->key));
        free(names);
        names = longer;
    }
    input_error(error, "%s: this evaluation has no %.100s; %s%s", key, metric,
                *names ? "use one of " : "validation_file needs answers", names);
    free(names);
    return false;
}

const Result *best_find_metric(const char *metric, const Results *results) {
    for (const Result *item = results->items; item < results->items + results->count; item++)
        if (strcmp(without_prefix(item->key), without_prefix(metric)) == 0)
            return item;
    return NULL;
}

bool best_check_metric(const SaveSettings *settings, const Results *reported, Error *error) {
    return best_find_metric(settings->metric, reported) ||
           best_refuse_metric("metric_for_best_model", settings->metric, reported, error);
}

void best_update(Best *best, const SaveSettings *settings, int64_t step, const Results *results) {
    const Result *item = best_find_metric(settings->metric, results);
    const double value = item ? item->value : NAN;
    const double sign = settings->greater_is_better ? 1 : -1;
    const double gain = !isfinite(value) ? -INFINITY
                        : !best->step    ? INFINITY
                                         : sign * (value - best->value);
    best->stale = gain > settings->threshold ? 0 : best->stale + 1;
    if (gain > 0) {
        best->step = step;
        best->value = value;
    }
}
