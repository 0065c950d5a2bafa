/* Layer norm and RMS norm, with the residual sum and dropout before them. */
#pragma once

#include "backend/dropout.h"
#include "backend/dtype.h"
#include "backend/ops/fp8.h"

/* sum = residual + dropout(x + bias), then y = norm(sum) * gain + shift, from the stored sum.
 *
 * Without x, `sum` is only read. Without gain there is no norm, and no y or stats. */
typedef struct {
    DType type;     /* of bias, gain, shift and y */
    DType sum_type; /* of x, residual and sum: `type` or fp32 */
    int64_t rows, width;
    const void *x;
    const void *bias;     /* optional */
    const void *residual; /* optional */
    Dropout dropout;
    void *sum; /* may be x or residual */
    bool rms;  /* T5's norm: no mean is taken off */
    float epsilon;
    const void *gain;
    const void *shift;  /* optional */
    void *y;            /* optional */
    float *stats;       /* [rows, 2]: the mean (0 under `rms`) and 1 / std */
    Fp8Copies y_copies; /* optional, in e4m3: of y as it is rounded, even if it is not stored */
} AddNorm;

/* dsum = dsum_in + the norm's gradient from dy, then dx = dropout(dsum).
 *
 * Without dy there was no norm. dsum_in, dsum, dx and each parameter gradient are optional. dsum
 * may be dsum_in or dy, and dx may be dy. */
typedef struct {
    DType type;     /* of dy, gain, dx and the parameter gradients */
    DType sum_type; /* of sum, dsum_in and dsum */
    int64_t rows, width;
    const void *dy, *dsum_in;
    bool rms;
    const void *sum, *gain;
    const float *stats;
    Dropout dropout;
    void *dsum, *dx;
    void *dbias, *dgain, *dshift;
    Fp8Copies dx_copies; /* optional, in e5m2: of dx as it is rounded, even if it is not stored */
} AddNormBackward;
