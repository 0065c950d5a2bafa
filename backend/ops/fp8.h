/* The 8-bit copies that FP8 matmuls read. */
#pragma once

#include "backend/dtype.h"

enum { FP8_MULTIPLE = 16, TRANSPOSED_MULTIPLE = 128 };

SHARED_FN int64_t transposed_width(int64_t rows) {
    return round_up(rows, TRANSPOSED_MULTIPLE);
}

/* A matrix in 8 bits, as an operand of such matmuls. Tensor cores sum it only along rows, hence the
 * transposed copy. An op that writes copies takes fp16 arrays at 16-byte addresses, and a width
 * that is a multiple of FP8_MULTIPLE. */
typedef struct {
    void *plain;      /* [rows, width] */
    void *transposed; /* optional, [width, transposed_width(rows)]: filled up with zeros */
} Fp8Copies;

/* The copies of scale * x. */
typedef struct {
    DType type;
    int64_t rows, width;
    const void *x;
    float scale;
    Fp8Copies copies;
    void *sums; /* optional, [width]: of the rows of x */
} Quantize;
