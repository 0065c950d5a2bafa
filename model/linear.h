/* The linear layer of every family and head. It owns all that surrounds the matmuls: the bias and
 * an activation after them, 8-bit copies of their operands, LoRA adapters, and which gradients are
 * needed.
 *
 *     LinearCall call = linear_call(pass, &layer->qkv, rows, x);    // in forward and in backward
 *     linear_forward(pass, &call, y);
 *     linear_backward(pass, &call, (LinearGradients){.dy = dy, .dx = dx});
 */
#pragma once

#include "model/tuning/lora.h"

/* In fp16, a feed-forward state that can pass that type's range is stored times this, which lifts
 * its limit to four million. It is then the x_scale of the layer that reads it. */
static const float FP16_HEADROOM = 1.0f / 64;

/* A Linear applied to the rows of one input. */
typedef struct {
    const Linear *linear;
    int64_t rows;
    void *x; /* NULL if the layer before writes only the copies */
    /* The transposed one is saved, if the weight's gradient will need it. The plain one is NULL
     * unless the op that makes x writes both. */
    Fp8Copies x_copies;
    void *weight_transposed; /* in 8 bits, saved for dx */
    LoraCall lora;

    bool activates;
    Activation
        activation; /* then its `x` holds the matmul's result; unless gated, without the bias */
} LinearCall;

/* These push what backward will need, so both passes make them in the same order. */

LinearCall linear_call(const Pass *pass, const Linear *linear, int64_t rows, const void *x);

/* For a call whose rows are not those that its layer's row_kind stands for. */
static inline void linear_set_dropout_keys(LinearCall *call, const uint64_t *keys) {
    call->lora.dropout.keys = keys;
}

/* Makes the layer end in an activation, of which the caller gives the kind, and if it likes the
 * gating, the dropout and the scale. */
void linear_add_activation(const Pass *pass, LinearCall *call, Activation activation);

/* The call of a layer whose input is the activated output of `before`. Its `x` is the `y` to give
 * to linear_forward for `before`. If both can have 8 bits, linear_pair_forward must run them. */
LinearCall linear_call_after(const Pass *pass, const Linear *linear, const LinearCall *before);

/* Runs a norm whose y is the call's x, and has no other reader. For a layer in 8 bits it writes
 * only the copies, of which the plain one takes the place of x. */
void linear_norm_input(const Pass *pass, LinearCall *call, AddNorm norm);

void linear_forward(const Pass *pass, const LinearCall *call, void *y);

/* In the place of linear_forward, where backward follows and nothing needs y. The layer must not
 * end in an activation. */
void linear_save_only(const Pass *pass, const LinearCall *call);

/* y = residual + the layer's result, for a layer with no activation. Both are fp32. */
void linear_forward_onto(const Pass *pass, const LinearCall *call, const void *residual, void *y);

/* The x of `next` is the layer's y. Returns what is left to do of that op, as op_matmul_before_sum
 * does. */
AddNorm linear_forward_before_sum(const Pass *pass, const LinearCall *call, AddNorm next);

/* The rotation's x is the layer's y. Backward does not undo the rotation. */
void linear_forward_rotated(const Pass *pass, const LinearCall *call, Rotary rotary);

/* A layer that ends in an activation, and the one after it, whose result is y. */
void linear_pair_forward(const Pass *pass, const LinearCall *first, const LinearCall *second,
                         void *y);

/* Scratch room for the 8-bit copies of a call's x, or of the gradient of its matmul's result, which
 * the op that makes that matrix then writes. Both are NULL if the layer has 16 bits. */
Fp8Copies linear_push_x_copies(const Pass *pass, LinearCall *call);
Fp8Copies linear_push_dy_copies(const Pass *pass, const LinearCall *call);

typedef struct {
    void *dy; /* may be overwritten if the layer ends in an activation, as its saved input is */
    Fp8Copies dy_copies; /* optional, in the place of dy */
    void *dx;            /* may be the call's x or dy, unless the call defers */
    bool adds_to_dx, dx_in_fp32;
    /* Optional: the weight's gradient is added to this, and goes nowhere else. */
    float *dweight_sum;
    /* Optional. Several layers' weight gradients fill a GPU better than one layer's. A call that
     * `defers` leaves them in the group, and the next call that does not makes them all, before its
     * own dx. Until then x and dy must stay as they are. */
    WeightGradients *group;
    bool defers;
} LinearGradients;

/* Writes dx, and the gradients of those of the layer's parameters that train. */
void linear_backward(const Pass *pass, const LinearCall *call, LinearGradients gradients);

/* The same for a layer that ends in an activation and the one after it, from linear_call_after.
 * `dy` is that of the second layer, and `dx` that of the first, which may be `dy`. The two are
 * a group of their own. */
void linear_pair_backward(const Pass *pass, const LinearCall *first, const LinearCall *second,
                          LinearGradients gradients);

/* For the op to which a layer defers its bias. */
static inline Param linear_bias(const Linear *linear) {
    ASSERT(linear->bias.count <= 1);
    return linear->bias.parts[0];
}
