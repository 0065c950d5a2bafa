/* Compares groups of measurements: a row for each, with a dot for each measurement, a mark at their
 * mean, and a bar of one standard deviation to either side. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *label;
    const double *values; /* finite */
    int64_t count;        /* of values; a row without any shows only its label */
    double mean, deviation;
} IntervalRow;

/* Writes a PNG file, with the first row at the top and highlighted. It borrows all. */
MUST_CHECK bool interval_chart_save(const char *title, const char *subtitle,
                                    const IntervalRow *rows, int row_count, const char *path,
                                    Error *error);
