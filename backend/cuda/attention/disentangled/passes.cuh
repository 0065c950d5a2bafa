/* The two passes of attention that has tables of positions. `tensor_cores` says whether the other
 * operands suit them. */
#pragma once

#include "backend/cuda/internal.h"

struct Backward;

void disentangled_attention_forward(Device *device, const Attention *op, bool tensor_cores);

/* It needs the queries' deltas and words. */
void disentangled_attention_backward(Device *device, const Backward *op, bool tensor_cores);
