/* The partial sums of the adapters' matmuls for any type, size and alignment. Each column has a
 * thread. */
#pragma once

#include "backend/cuda/lora/parts.cuh"

enum { PLAIN_SLAB = THREADS };
static_assert((int)PLAIN_SLAB >= ADAPTER_SLAB);

template <typename T>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    adapter_plain_kernel(const __grid_constant__ Work work) {
    await_previous_kernel();
    enum { ROW_FLOATS = PLAIN_SLAB + 4 }; /* so that rows start in different banks */
    __shared__ __align__(16) float wide[STEP_ROWS][ROW_FLOATS], weights[RANK_TILE][ROW_FLOATS];
    __shared__ __align__(16) float thin[STEP_ROWS][RANK_TILE];
    __shared__ uint32_t row_words[STEP_ROWS];
    const AdapterMatmuls &op = work.op;
    const Adapters &adapters = op.adapters;
    const AdapterTile tile = tile_of(work);
    const Dropout dropout = adapter_dropout(op.dropout, tile.adapter);
    const int column = blockIdx.y * PLAIN_SLAB + threadIdx.x;
    const int own_row = threadIdx.x / RANK_TILE, own_rank = threadIdx.x % RANK_TILE;
    const bool has_column = column < adapters.width;
    const T *weight = (const T *)adapters.weights[tile.adapter];
    const T *from = (const T *)op.wide + adapters.first_columns[tile.adapter] + column;

    for (int k = 0; k < RANK_TILE && op.projection; k++)
        weights[k][threadIdx.x] =
            has_column && tile.first_rank + k < adapters.rank
                ? to_float(weight[adapter_weight_index(&adapters, tile.first_rank + k, column)])
                : 0;

    float sums[RANK_TILE] = {};
    for (int top = tile.first_row; top < tile.end_row; top += STEP_ROWS) {
        float values[STEP_ROWS];
#pragma unroll
        for (int r = 0; r < STEP_ROWS; r++)
            values[r] = has_column && top + r < tile.end_row
                            ? to_float(from[(top + r) * op.wide_stride])
                            : 0;
        const int64_t row = top + own_row;
        thin[own_row][own_rank] =
            op.thin && row < tile.end_row && own_rank < tile.ranks
                ? to_float(
                      ((const T *)op.thin)[row * tile.thin_width + tile.thin_column + own_rank])
                : 0;
        if (own_rank == 0)
            row_words[own_row] =
                dropout.rate > 0 && row < tile.end_row ? dropout_row(dropout, row, 0) : 0;
        __syncthreads();

#pragma unroll
        for (int r = 0; r < STEP_ROWS; r++) {
            const bool kept =
                dropout_keeps(row_words[r], dropout_column(column), dropout_threshold(dropout));
            const float value = wide[r][threadIdx.x] = kept ? values[r] : 0;
#pragma unroll
            for (int k = 0; k < RANK_TILE; k++)
                sums[k] += thin[r][k] * value;
        }
        __syncthreads();

        if (op.projection) {
            float sum = 0;
#pragma unroll 16
            for (int j = 0; j < PLAIN_SLAB; j++)
                sum += wide[own_row][j] * weights[own_rank][j];
            store_projection_part(work, tile, top, sum);
        }
    }
#pragma unroll
    for (int k = 0; k < RANK_TILE; k++)
        if (op.thin && has_column && k < tile.ranks)
            *gradient_part(work, tile, k, column) = sums[k];
}
