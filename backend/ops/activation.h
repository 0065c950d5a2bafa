/* Activation functions, plain or gated. */
#pragma once

#include "backend/dropout.h"
#include "backend/dtype.h"
#include "backend/ops/fp8.h"

typedef enum {
    ACTIVATION_GELU,      /* exact, by erf */
    ACTIVATION_GELU_TANH, /* Hugging Face's "gelu_new" */
    ACTIVATION_RELU,
    ACTIVATION_SILU,
    ACTIVATION_TANH,
} ActivationKind;

/* y[rows, width] = scale * dropout(f(x + bias)).
 *
 * When gated, x is [rows, 2 width] with no bias, and f of a row's first half is multiplied by its
 * second half. Otherwise y may be x. */
typedef struct {
    DType type;
    ActivationKind kind;
    bool gated;
    int64_t rows, width;
    const void *x;
    const void *bias; /* optional */
    Dropout dropout;
    float scale;
    void *y;
    Fp8Copies y_copies; /* in e4m3; written if y is NULL */
} Activation;

/* dx from dy, the gradient of y / scale. It may be x, or unless gated dy. `forward.y` is not read,
 * and a ReLU with no bias gives the same result from an x that y overwrote. */
typedef struct {
    Activation forward;
    const void *dy;
    void *dx;
    void *dbias; /* optional */
    /* In e5m2; written if dx is NULL. A gate can take dx far past dy, so a gated dx is rounded to
     * fp16 first, where its overflow shows. */
    Fp8Copies dx_copies;
} ActivationBackward;
