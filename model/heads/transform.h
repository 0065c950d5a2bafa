/* The layer with which most heads start, before the linear layer that makes their logits:
 *
 *     y = dropout(norm(f(dense(x))))
 *
 * Not every head has the norm. */
#pragma once

#include "model/linear.h"

typedef struct {
    Linear dense;
    ActivationKind activation;
    bool has_norm;
    Norm norm;
} Transform;

Transform transform_build(Builder *builder, const TransformTraits *traits, int64_t out);

/* A Transform applied to the rows of one input. */
typedef struct {
    const Transform *transform;
    LinearCall dense;
    NormInput activated; /* with a norm */
    Dropout dropout;
    void *y;
} TransformCall;

/* Pushes y and what backward will need. Forward and backward both call it. */
TransformCall transform_call(const Pass *pass, const Transform *transform, int64_t rows,
                             const void *x, Dropout dropout);

void transform_forward(const Pass *pass, const TransformCall *call);

/* The gradient of y must have taken y's place, and is overwritten. dx may be the call's x. */
void transform_backward(const Pass *pass, const TransformCall *call, void *dx);
