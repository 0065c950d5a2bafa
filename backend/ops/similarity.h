/* Unit vectors, and the losses of their dot products. */
#pragma once

#include "backend/dtype.h"

#define NORMALIZE_EPSILON 1e-12f /* PyTorch's */

/* y = x / max(|x|, NORMALIZE_EPSILON) for each row, in fp32. If x is dense, y may be x. */
typedef struct {
    int64_t rows, width;
    int64_t x_stride; /* 0 means dense */
    const float *x;
    float *y;
} Normalize;

typedef struct {
    Normalize forward; /* as it ran, with its result */
    const float *dy;
    float *dx; /* added to; with the stride of x */
} NormalizeBackward;

typedef enum { PAIR_LOSS_SQUARED_ERROR, PAIR_LOSS_COSENT } PairLossKind;

/* A loss of the dot products d[i] of row i of a with row i of b, all in fp32. It is either the sum
 * of (d[i] - targets[i])^2, or `rows` times CoSENT's log(1 + the sum of exp(scale (d[i] - d[j]))
 * over all i and j with targets[i] < targets[j]). */
typedef struct {
    PairLossKind kind;
    int64_t rows, width;
    const float *a, *b, *targets;
    float scale;
    double *total;       /* the loss is added to it */
    float *da, *db;      /* both or neither: weight * the gradient of the loss */
    const float *weight; /* goes with da and db */
    float *scratch;      /* [2 rows] */
} PairLoss;
