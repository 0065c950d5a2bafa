/* How the adapters' matmuls are shared among blocks, and where each leaves its partial sums. */
#pragma once

#include "backend/cuda/launch.cuh"

enum {
    THREADS = 256,
    BLOCKS_PER_SM = 2,
    RANK_TILE = ADAPTER_RANK_TILE,
    STEP_ROWS = 16, /* that a block takes at a time */
};
static_assert(STEP_ROWS * RANK_TILE == THREADS);

struct Work {
    AdapterMatmuls op;
    int slabs, runs, run_rows;
    float *projection_parts; /* [slabs, rows, thin_width] */
    float *gradient_parts;   /* [runs, thin_width, width] */
};

/* What this block works on. The blocks that read the same part of `wide` are neighbours, so all but
 * one of them find it in the L2 cache. */
struct AdapterTile {
    int adapter;
    int first_rank, ranks; /* the second counts the padding, and is 8 or 16 */
    int thin_column, thin_width;
    int first_row, end_row;
};

DEVICE_FN AdapterTile tile_of(const Work &work) {
    const Adapters &adapters = work.op.adapters;
    const int padded = (int)padded_rank(adapters.rank);
    const int adapter = blockIdx.x % adapters.count;
    const int first_rank = blockIdx.x / adapters.count * RANK_TILE;
    const int first_row = blockIdx.z * work.run_rows;
    return {adapter,
            first_rank,
            min((int)RANK_TILE, padded - first_rank),
            adapter * padded + first_rank,
            adapters.count * padded,
            first_row,
            min(first_row + work.run_rows, (int)work.op.rows)};
}

/* Each thread gives one sum of a step: that of row threadIdx.x / RANK_TILE. */
DEVICE_FN void store_projection_part(const Work &work, const AdapterTile &tile, int top,
                                     float sum) {
    const int row = top + threadIdx.x / RANK_TILE, k = threadIdx.x % RANK_TILE;
    if (row < tile.end_row && k < tile.ranks)
        work.projection_parts[(blockIdx.y * work.op.rows + row) * tile.thin_width +
                              tile.thin_column + k] = sum;
}

DEVICE_FN float *gradient_part(const Work &work, const AdapterTile &tile, int k, int column) {
    const int64_t row = (int64_t)blockIdx.z * tile.thin_width + tile.thin_column + k;
    return work.gradient_parts + row * work.op.adapters.width + column;
}
