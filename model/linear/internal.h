/* What the forward and backward passes of a linear layer share.
 *
 * The scales of the 8-bit copies are fixed, so they need no state, and recomputing or resuming
 * gives the same bits. A family states that of its weights, and gives 8 bits only to layers whose
 * inputs fit as they are. The loss scale places the gradients, whose e5m2 has the exponents of
 * fp16. */
#pragma once

#include "model/linear.h"

/* An adapter needs x and dy in 16 bits, so its layer gains too little from 8. */
static inline bool in_fp8(const Pass *pass, const Linear *linear) {
    return linear->fp8 && linear->lora.count == 0 && pass->model->fp8 && pass->training;
}

static inline void *push_bytes(const Pass *pass, int64_t rows, int64_t width) {
    return arena_push(pass->arena, rows * width);
}

static inline float weight_scale(const Pass *pass) {
    return pass->model->architecture.traits.fp8_weight_scale;
}

/* Whether the matmul adds the bias, and not the op that follows it. */
static inline bool adds_bias(const LinearCall *call) {
    return call->activates ? call->activation.gated : !call->linear->defers_bias;
}

/* If not, the activation's result replaces its input. Backward can work from the result of a ReLU
 * that has no bias. */
static inline bool keeps_activation_input(const Pass *pass, const LinearCall *call) {
    const Activation *activation = &call->activation;
    const bool needed = activation->kind != ACTIVATION_RELU || call->linear->bias.count > 0;
    return activation->gated || (pass->training && needed);
}

/* The `count` elements of a fused tensor in one piece. Parts that lie apart are copied together on
 * the arena, so that freezing some of them does not change the matmul or its rounding. */
const void *fused_values(const Pass *pass, const FusedParam *fused, int64_t count);

static inline const void *weight_values(const Pass *pass, const Linear *linear) {
    return fused_values(pass, &linear->weight, linear->out * linear->in);
}
