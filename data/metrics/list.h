/* Named scores, in the order in which they are shown. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *name; /* "exact_match", "f1", "accuracy"; a literal */
    double value;
} Metric;

typedef struct {
    int count;
    Metric items[16];
} Metrics;

static inline void metrics_add(Metrics *metrics, const char *name, double value) {
    ASSERT(metrics->count < COUNT_OF(metrics->items));
    metrics->items[metrics->count++] = (Metric){name, value};
}
