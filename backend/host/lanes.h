/* Sums in the lanes of backend/update_math.h, on the host. */
#pragma once

#include "backend/update_math.h"

/* Adds up `count` lanes, a power of two, and leaves them spoilt. */
EXACT_FN double lanes_fold(double *lanes, int count) {
    for (int half = count / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[half + i];
    return lanes[0];
}

/* The terms must not run past the last lane. */
EXACT_FN void lanes_add_squares(double *restrict lanes, const float *restrict terms, int count) {
    for (int i = 0; i < count; i++)
        lanes[i] += square64(terms[i]);
}
