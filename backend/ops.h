/* The arguments and meaning of each op that a model is written in, by topic in backend/ops/.
 *
 * Matrices are row-major, and dense unless a stride (in elements) is given. Pointers are device
 * memory, which an op never owns. Arithmetic is fp32, rounded once on each store, and every sum
 * has an order fixed by the shapes alone. Outputs overwrite unless a field says that they add.
 * Any size works, zero rows too; multiples of 8 at 16-byte addresses are the fast case. */
#pragma once

#include "backend/ops/activation.h"
#include "backend/ops/adapters.h"
#include "backend/ops/attention.h"
#include "backend/ops/fp8.h"
#include "backend/ops/logits.h"
#include "backend/ops/matmul.h"
#include "backend/ops/moves.h"
#include "backend/ops/norm.h"
#include "backend/ops/similarity.h"
