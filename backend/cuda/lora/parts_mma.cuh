/* The partial sums of the adapters' matmuls in 16 bits, on the tensor cores. */
#pragma once

#include "backend/cuda/lora/fragments.cuh"
#include "backend/cuda/lora/parts.cuh"

enum {
    WARP_COLUMNS = 64,
    MMA_SLAB = THREADS / WARP * WARP_COLUMNS,
    HALVES = 2,
    HALF_COLUMNS = WARP_COLUMNS / HALVES,
};

/* Two elements in each word. The first index counts eight rows, or eight ranks; the second, halves
 * of the warp's columns. */
struct Fragments {
    Pack<uint32_t, PAIRS> at[2][HALVES];
};

struct Step {
    Fragments wide;
    uint32_t thin[2][2]; /* by eight rows, then by eight ranks */
    uint64_t keys[2];
};

/* Whatever lies outside the matrices is zero. */
template <bool SUMS_GRADIENT, bool DROPS>
DEVICE_FN Step load_step(const Work &work, const AdapterTile &tile, int top, int column) {
    const AdapterMatmuls &op = work.op;
    const int group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
    const uint16_t *wide =
        (const uint16_t *)op.wide + op.adapters.first_columns[tile.adapter] + column;
    Step step = {};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int64_t row = top + 8 * i + group;
        const bool is_real = row < tile.end_row;
#pragma unroll
        for (int half = 0; half < HALVES; half++)
            if (is_real && column + half * HALF_COLUMNS < op.adapters.width)
                step.wide.at[i][half] = load_pack<uint32_t, PAIRS>(
                    wide + row * op.wide_stride + half * HALF_COLUMNS, 0);
#pragma unroll
        for (int eight = 0; eight < 2; eight++)
            if (SUMS_GRADIENT && is_real && 8 * eight < tile.ranks)
                step.thin[i][eight] =
                    ((const uint32_t *)op.thin)[(row * tile.thin_width + tile.thin_column) / 2 +
                                                4 * eight + member];
        if (DROPS && is_real)
            step.keys[i] = op.dropout.keys[row];
    }
    return step;
}

DEVICE_FN Fragments load_weights(const Adapters &adapters, const AdapterTile &tile, int column) {
    const uint16_t *weight = (const uint16_t *)adapters.weights[tile.adapter];
    const int rank = (int)adapters.rank;
    Fragments weights = {};
#pragma unroll
    for (int eight = 0; eight < 2; eight++)
#pragma unroll
        for (int half = 0; half < HALVES; half++) {
            const int k = tile.first_rank + 8 * eight + threadIdx.x % WARP / 4;
            const int first = column + half * HALF_COLUMNS;
            if (k >= rank || first >= adapters.width)
                continue;
            const uint16_t *from = weight + adapter_weight_index(&adapters, k, first);
            if (!adapters.transposed) {
                weights.at[eight][half] = load_pack<uint32_t, PAIRS>(from, 0);
                continue;
            }
#pragma unroll
            for (int pair = 0; pair < PAIRS; pair++)
                weights.at[eight][half].at[pair] =
                    from[2 * pair * rank] | (uint32_t)from[(2 * pair + 1) * rank] << 16;
        }
    return weights;
}

/* Only zeroes what is dropped. The gain is applied to the finished sums. */
DEVICE_FN void drop(Step &step, Dropout dropout, const uint32_t (&columns)[HALVES][PACK]) {
    const uint32_t threshold = dropout_threshold(dropout);
    dropout.keys = step.keys;
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const uint32_t row = dropout_row(dropout, i, 0);
#pragma unroll
        for (int half = 0; half < HALVES; half++)
#pragma unroll
            for (int j = 0; j < PACK; j++)
                if (!dropout_keeps(row, columns[half][j], threshold))
                    step.wide.at[i][half].at[j / 2] &= j % 2 ? 0xffffu : 0xffff0000u;
    }
}

/* Adds up the warps' projections of one step. Steps take turns at two buffers, so that one barrier
 * a step is enough. */
template <typename T>
DEVICE_FN void project_step(const Work &work, const AdapterTile &tile, int top, const Step &step,
                            const Fragments &weights) {
    __shared__ float2 shares[2][THREADS / WARP][STEP_ROWS][RANK_TILE / 2];
    auto &of_warp = shares[top / STEP_ROWS % 2];
    const int group = threadIdx.x % WARP / 4, member = threadIdx.x % 4;
#pragma unroll
    for (int eight = 0; eight < 2; eight++) {
        float c[4] = {};
#pragma unroll
        for (int half = 0; half < HALVES; half++)
#pragma unroll
            for (int pair = 0; pair < PAIRS; pair++)
                mma<T>(c, step.wide.at[0][half].at[pair], step.wide.at[1][half].at[pair],
                       weights.at[eight][half].at[pair]);
        of_warp[threadIdx.x / WARP][group][4 * eight + member] = {c[0], c[1]};
        of_warp[threadIdx.x / WARP][group + 8][4 * eight + member] = {c[2], c[3]};
    }
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < THREADS / WARP; warp++)
        sum += ((const float *)of_warp[warp])[threadIdx.x];
    store_projection_part(work, tile, top, sum);
}

/* Both operands are transposed, as the sum runs down their rows. That leaves each thread with the
 * sums of the same columns that it loaded. */
template <typename T>
DEVICE_FN void add_step_to_gradient(float (&sums)[HALVES][PAIRS][4], const Step &step) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const uint32_t upper = transposed(step.thin[i][0]), lower = transposed(step.thin[i][1]);
#pragma unroll
        for (int half = 0; half < HALVES; half++)
#pragma unroll
            for (int pair = 0; pair < PAIRS; pair++)
                mma<T>(sums[half][pair], upper, lower, transposed(step.wide.at[i][half].at[pair]));
    }
}

DEVICE_FN void store_gradient_parts(const Work &work, const AdapterTile &tile, int column,
                                    const float (&sums)[HALVES][PAIRS][4]) {
#pragma unroll
    for (int eight = 0; eight < 2; eight++)
#pragma unroll
        for (int half = 0; half < HALVES; half++) {
            const int k = 8 * eight + threadIdx.x % WARP / 4, first = column + half * HALF_COLUMNS;
            Floats<PACK> values;
#pragma unroll
            for (int j = 0; j < PACK; j++)
                values.at[j] = sums[half][j / 2][2 * eight + j % 2];
            if (k < tile.ranks && first < work.op.adapters.width)
                store_pack(gradient_part(work, tile, k, first), 0, values);
        }
}

template <typename T, bool PROJECTS, bool SUMS_GRADIENT, bool DROPS>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    adapter_mma_kernel(const __grid_constant__ Work work) {
    await_previous_kernel();
    const AdapterTile tile = tile_of(work);
    const int column =
        blockIdx.y * MMA_SLAB + threadIdx.x / WARP * WARP_COLUMNS + threadIdx.x % 4 * PACK;
    Step next = load_step<SUMS_GRADIENT, DROPS>(work, tile, tile.first_row, column);
    const Fragments weights = PROJECTS ? load_weights(work.op.adapters, tile, column) : Fragments{};
    uint32_t dropout_columns[HALVES][PACK];
#pragma unroll
    for (int j = 0; j < HALVES * PACK; j++)
        dropout_columns[j / PACK][j % PACK] =
            dropout_column(column + j / PACK * HALF_COLUMNS + j % PACK);

    float sums[HALVES][PAIRS][4] = {};
    for (int top = tile.first_row; top < tile.end_row; top += STEP_ROWS) {
        Step step = next;
        next = load_step<SUMS_GRADIENT, DROPS>(work, tile, top + STEP_ROWS, column);
        if constexpr (DROPS)
            drop(step, adapter_dropout(work.op.dropout, tile.adapter), dropout_columns);
        if constexpr (SUMS_GRADIENT)
            add_step_to_gradient<T>(sums, step);
        if constexpr (PROJECTS)
            project_step<T>(work, tile, top, step, weights);
    }
    if constexpr (SUMS_GRADIENT)
        store_gradient_parts(work, tile, column, sums);
}
