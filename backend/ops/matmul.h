/* Matmuls, and the gradients of a linear layer's weight and bias. */
#pragma once

#include "backend/dtype.h"

/* A second pair of operands for a matmul, as an adapter has. They are dense, of the matmul's type,
 * and transposed where the first pair is. */
typedef struct {
    int64_t rank;      /* 0 for none */
    const void *a, *b; /* [m, rank] and [rank, n] */
} LowRank;

/* c[m, n] = scale * (a[m, k] b[k, n] + low_rank.a low_rank.b) + bias[n], with the old c added if
 * `add`. cuBLASLt may round to `out_type` before each addition, as PyTorch's separate ones do.
 *
 * With an 8-bit `type`, b is e4m3 and the only one transposed, c and the bias are fp16, and n, k
 * and the strides are multiples of FP8_MULTIPLE. There is then no low-rank term. */
typedef struct {
    DType type;     /* of a and b */
    DType out_type; /* of c: `type` or fp32 */
    int64_t m, n, k;
    const void *a, *b;
    void *c;
    int64_t a_stride, b_stride, c_stride; /* between rows as stored; 0 means dense */
    bool a_transposed, b_transposed;      /* stored as [k, m]; as [n, k] */
    const void *bias;                     /* optional; of `type`, whatever `out_type` is */
    float scale;
    bool add;
    const float
        *residual; /* optional, with `add` and a dense fp32 c: is read instead of the old c */
    LowRank low_rank;
    bool b_is_settled; /* the op just before does not write b, so it may be read early */
} Matmul;

/* The matmul that adds the low-rank term to the result of the rest. */
SHARED_FN Matmul matmul_of_low_rank(Matmul op) {
    op.k = op.low_rank.rank;
    op.a = op.low_rank.a;
    op.b = op.low_rank.b;
    op.a_stride = op.b_stride = op.low_rank.rank = 0;
    op.bias = NULL;
    op.residual = NULL;
    op.add = true;
    op.b_is_settled = false;
    return op;
}

SHARED_FN DType matmul_b_type(DType type) {
    return dtype_size(type) == 1 ? DTYPE_E4M3 : type;
}

SHARED_FN DType matmul_bias_type(DType type) {
    return dtype_size(type) == 1 ? DTYPE_F16 : type;
}

/* sums[width] = the sum of the rows of x: a bias's gradient. */
typedef struct {
    DType type;
    int64_t rows, width, stride;
    const void *x;
    void *sums;
} ColumnSum;

/* The gradients of a linear layer's parameters. The matmul's a is dy, transposed, and its b is x.
 * It has no bias and no low-rank term. */
typedef struct {
    Matmul matmul;
    void *dbias; /* optional, [m]: the sum of the rows of dy */
} WeightGradient;

SHARED_FN ColumnSum bias_gradient_of(const WeightGradient *gradient) {
    const Matmul *op = &gradient->matmul;
    const ColumnSum sum = {op->type, op->k, op->m, op->a_stride, op->a, gradient->dbias};
    return sum;
}

enum { MOST_WEIGHT_GRADIENTS = 4 };

/* Those of several layers, which a GPU can make side by side. */
typedef struct {
    int count;
    WeightGradient of[MOST_WEIGHT_GRADIENTS];
} WeightGradients;
