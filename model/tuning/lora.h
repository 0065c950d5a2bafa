/* The LoRA adapters of one linear layer, for model/linear/:
 *
 *     y = x W' + scale * (dropout(x) A') B'
 *
 * The thin matmuls are done here, in one pass over x in forward, and one over dy and one over x in
 * backward. The two that have a wide result are handed back as a LowRank term, which the layer's
 * own matmul adds without another pass over y or dx. */
#pragma once

#include "model/layers.h"

/* A Lora applied to the rows of one input. */
typedef struct {
    const Lora *lora;
    int64_t rows;
    Dropout dropout;
    void *projection; /* scale * dropout(x) A', which backward needs */
} LoraCall;

/* Pushes the projection. For a layer without adapters it pushes nothing, and the rest of these
 * functions do nothing. */
LoraCall lora_call(const Pass *pass, const Lora *lora, RowKind row_kind, int64_t rows);

void lora_project(const Pass *pass, const LoraCall *call, const void *x);

/* After lora_project: the term for y, whose rows are `out` wide. It may lie on the arena. */
LowRank lora_output_term(const Pass *pass, const LoraCall *call, int64_t out);

typedef struct {
    const void *x, *dy;
    int64_t out; /* the width of dy */
    float scale; /* of the parameters' gradients */
    bool adds;   /* to those gradients */
} LoraGradients;

/* Writes the gradients of A and B, and returns the term for dx, part of which it has pushed. */
LowRank lora_backward(const Pass *pass, const LoraCall *call, LoraGradients gradients);

static inline bool lora_drops(const LoraCall *call) {
    return call->dropout.rate > 0;
}

/* Runs the matmul for dx of a call that drops. Its term must go through each adapter's mask, which
 * takes a pass of its own over dx. */
void lora_dropped_matmul(const Pass *pass, const LoraCall *call, Matmul dx);
