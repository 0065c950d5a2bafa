/* The thin matmuls of LoRA adapters. */
#pragma once

#include "backend/dropout.h"
#include "backend/dtype.h"

enum { MOST_ADAPTERS = 3, RANK_MULTIPLE = 8 };

/* One weight, A or B, of each of the LoRA adapters on a fused linear layer. They stand between a
 * wide matrix, of which adapter i has `width` columns from first_columns[i] on, and a dense thin
 * one, which has each adapter's `rank` columns in turn, filled up with zeros to RANK_MULTIPLE. */
typedef struct {
    DType type;
    int32_t count;
    int64_t rank, width;
    bool transposed; /* a weight is stored as [width, rank], as B is; else as [rank, width] */
    const void *weights[MOST_ADAPTERS];
    int64_t first_columns[MOST_ADAPTERS];
} Adapters;

SHARED_FN int64_t padded_rank(int64_t rank) {
    return round_up(rank, RANK_MULTIPLE);
}

SHARED_FN int64_t thin_width(const Adapters *adapters) {
    return adapters->count * padded_rank(adapters->rank);
}

SHARED_FN int64_t adapter_weight_index(const Adapters *adapters, int64_t k, int64_t column) {
    return adapters->transposed ? column * adapters->rank + k : k * adapters->width + column;
}

/* Each adapter has a mask of its own, whose columns count from the adapter's first. */
SHARED_FN Dropout adapter_dropout(Dropout dropout, int adapter) {
    dropout.site += (uint32_t)adapter;
    return dropout;
}

/* For each adapter, with z = dropout(its columns of `wide`), either or both of
 *
 *     its columns of `projection` = projection_scale * z weight'
 *     its gradient = gradient_scale * (its columns of `thin`)' z, stored as its weight is
 *
 * in one pass over `wide`. With dropout, it is only one of them. */
typedef struct {
    Adapters adapters;
    int64_t rows, wide_stride;
    const void *wide;
    Dropout dropout;
    void *projection; /* optional */
    float projection_scale;
    const void *thin; /* optional, and goes with `gradients` */
    void *gradients[MOST_ADAPTERS];
    float gradient_scale;
    bool adds_to_gradients;
    void *scratch; /* adapter_scratch_bytes(op), at a 16-byte address */
} AdapterMatmuls;

/* The scratch holds fp32 partial sums: of the projection for each slab of columns, and then of the
 * gradients for each run of rows. There are no more runs than it takes to fill a large GPU. */
enum { ADAPTER_SLAB = 256, ADAPTER_RANK_TILE = 16 };

SHARED_FN int64_t adapter_projection_parts(const AdapterMatmuls *op) {
    const int64_t slabs = op->projection ? ceil_div(op->adapters.width, ADAPTER_SLAB) : 0;
    return slabs * op->rows * thin_width(&op->adapters);
}

SHARED_FN int64_t adapter_most_runs(const AdapterMatmuls *op) {
    enum { SLABS_AT_ONCE = 576, FEWEST_ROWS = 32 };
    const Adapters *adapters = &op->adapters;
    const int64_t slabs = adapters->count * ceil_div(adapters->rank, ADAPTER_RANK_TILE) *
                          ceil_div(adapters->width, ADAPTER_SLAB);
    return max64(min64(ceil_div(op->rows, FEWEST_ROWS), SLABS_AT_ONCE / slabs), 1);
}

SHARED_FN int64_t adapter_scratch_bytes(const AdapterMatmuls *op) {
    const int64_t runs = op->thin ? adapter_most_runs(op) : 0;
    const int64_t gradient_parts = runs * thin_width(&op->adapters) * op->adapters.width;
    return (adapter_projection_parts(op) + gradient_parts) * (int64_t)sizeof(float);
}

/* wide[rows, width] += scale * the sum over the adapters of dropout((its columns of `thin`)
 * weight). The weights are not transposed, and every first column is 0. Without dropout, a matmul's
 * low-rank term does the same for less. */
typedef struct {
    Adapters adapters;
    int64_t rows;
    const void *thin;
    Dropout dropout;
    float scale;
    DType wide_type; /* the adapters' type, or fp32 */
    void *wide;
} AdapterExpand;

/* out[rows, thin_width] holds each of the transposed weights in its adapter's columns, from the row
 * first_columns[i] down, and zeros elsewhere. That makes them one low-rank term of a matmul. */
typedef struct {
    Adapters adapters;
    int64_t rows;
    void *out;
} BlockDiagonal;
