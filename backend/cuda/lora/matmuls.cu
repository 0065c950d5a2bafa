/* The thin matmuls of LoRA adapters, in one pass over the wide matrix, whose bytes are all their
 * cost. A block takes a slab of columns, a run of rows and RANK_TILE ranks of one adapter. The
 * projection sums over slabs and the gradient over runs, so each block leaves partial sums in the
 * op's scratch, and a second kernel adds those in a fixed order. */
#include "backend/cuda/launch.cuh"
#include "backend/cuda/lora/fragments.cuh"

enum {
    THREADS = 256,
    BLOCKS_PER_SM = 2,
    RANK_TILE = ADAPTER_RANK_TILE,
    STEP_ROWS = 16, /* that a block takes at a time */
    WARP_COLUMNS = 64,
    MMA_SLAB = THREADS / WARP * WARP_COLUMNS,
    PLAIN_SLAB = THREADS,
};
static_assert((int)PLAIN_SLAB >= ADAPTER_SLAB && STEP_ROWS * RANK_TILE == THREADS);

struct Work {
    AdapterMatmuls op;
    int slabs, runs, run_rows;
    float *projection_parts; /* [slabs, rows, thin_width] */
    float *gradient_parts;   /* [runs, thin_width, width] */
};

/* What this block works on. The blocks that read the same part of `wide` are neighbours, so all but
 * one of them find it in the L2 cache. */
struct Tile {
    int adapter;
    int first_rank, ranks; /* the second counts the padding, and is 8 or 16 */
    int thin_column, thin_width;
    int first_row, end_row;
};

DEVICE_FN Tile tile_of(const Work &work) {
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
DEVICE_FN void store_projection_part(const Work &work, const Tile &tile, int top, float sum) {
    const int row = top + threadIdx.x / RANK_TILE, k = threadIdx.x % RANK_TILE;
    if (row < tile.end_row && k < tile.ranks)
        work.projection_parts[(blockIdx.y * work.op.rows + row) * tile.thin_width +
                              tile.thin_column + k] = sum;
}

DEVICE_FN float *gradient_part(const Work &work, const Tile &tile, int k, int column) {
    const int64_t row = (int64_t)blockIdx.z * tile.thin_width + tile.thin_column + k;
    return work.gradient_parts + row * work.op.adapters.width + column;
}

/* ---- 16 bits, on the tensor cores ---- */

enum { HALVES = 2, HALF_COLUMNS = WARP_COLUMNS / HALVES };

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
DEVICE_FN Step load_step(const Work &work, const Tile &tile, int top, int column) {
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

DEVICE_FN Fragments load_weights(const Adapters &adapters, const Tile &tile, int column) {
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
DEVICE_FN void project_step(const Work &work, const Tile &tile, int top, const Step &step,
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

DEVICE_FN void store_gradient_parts(const Work &work, const Tile &tile, int column,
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
    const Tile tile = tile_of(work);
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

/* ---- Any type, size and alignment: a thread for each column ---- */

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
    const Tile tile = tile_of(work);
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

/* ---- Adding up the partial sums ---- */

enum { EACH = 4 }; /* neighbouring sums of the projection that a thread takes */

template <typename T> DEVICE_FN void finish_projection(const Work &work, int64_t block) {
    const AdapterMatmuls &op = work.op;
    const int64_t count = op.rows * thin_width(&op.adapters);
    const int64_t at = (block * THREADS + threadIdx.x) * EACH;
    if (at >= count)
        return;
    Floats<EACH> sum = {};
#pragma unroll 8
    for (int slab = 0; slab < work.slabs; slab++) {
        const Floats<EACH> part = load_pack<float, EACH>(work.projection_parts, slab * count + at);
#pragma unroll
        for (int i = 0; i < EACH; i++)
            sum.at[i] += part.at[i];
    }
#pragma unroll
    for (int i = 0; i < EACH; i++)
        ((T *)op.projection)[at + i] =
            from_float<T>(sum.at[i] * op.projection_scale * dropout_gain(op.dropout));
}

/* There are few sums, of many parts each, so the warps of a block share the parts of 32 sums. */
template <typename T> DEVICE_FN void finish_gradient(const Work &work, int64_t block) {
    enum { WARPS = THREADS / WARP };
    __shared__ float shares[WARPS][WARP];
    const AdapterMatmuls &op = work.op;
    const Adapters &adapters = op.adapters;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int64_t count = thin_width(&adapters) * adapters.width, at = block * WARP + lane;
    float sum = 0;
    if (at < count) {
#pragma unroll 8
        for (int run = warp; run < work.runs; run += WARPS)
            sum += work.gradient_parts[run * count + at];
    }
    shares[warp][lane] = sum;
    __syncthreads();
    if (warp > 0 || at >= count)
        return;
    for (int other = 1; other < WARPS; other++)
        sum += shares[other][lane];

    const int thin_column = (int)(at / adapters.width), padded = (int)padded_rank(adapters.rank);
    if (thin_column % padded >= adapters.rank)
        return;
    T *to = (T *)op.gradients[thin_column / padded] +
            adapter_weight_index(&adapters, thin_column % padded, at % adapters.width);
    const float old = op.adds_to_gradients ? to_float(*to) : 0;
    *to = from_float<T>(old + sum * op.gradient_scale * dropout_gain(op.dropout));
}

template <typename T>
static __global__ void __launch_bounds__(THREADS)
    adapter_finish_kernel(const __grid_constant__ Work work, int64_t gradient_blocks) {
    await_previous_kernel();
    if (blockIdx.x < gradient_blocks)
        finish_gradient<T>(work, blockIdx.x);
    else
        finish_projection<T>(work, blockIdx.x - gradient_blocks);
}

/* ---- Launching ---- */

static bool suits_tensor_cores(const AdapterMatmuls &op) {
    const Adapters &adapters = op.adapters;
    bool suits = dtype_size(adapters.type) == 2 && adapters.width % PACK == 0 &&
                 op.wide_stride % PACK == 0 && pack_aligned(op.wide) && pack_aligned(op.thin);
    for (int i = 0; i < adapters.count; i++)
        suits &= adapters.first_columns[i] % PACK == 0 && pack_aligned(adapters.weights[i]);
    return suits;
}

typedef void PartsKernel(Work);

template <typename T> static PartsKernel *mma_kernel_for(const AdapterMatmuls &op) {
    if (op.dropout.rate > 0)
        return op.projection ? adapter_mma_kernel<T, true, false, true>
                             : adapter_mma_kernel<T, false, true, true>;
    if (op.projection && op.thin)
        return adapter_mma_kernel<T, true, true, false>;
    return op.projection ? adapter_mma_kernel<T, true, false, false>
                         : adapter_mma_kernel<T, false, true, false>;
}

template <typename T> static void launch(Device *device, const AdapterMatmuls &op) {
    const Adapters &adapters = op.adapters;
    const bool uses_mma = has_mma(device, adapters.type) && suits_tensor_cores(op);
    PartsKernel *kernel = adapter_plain_kernel<T>;
    if constexpr (sizeof(T) == 2)
        kernel = uses_mma ? mma_kernel_for<T>(op) : kernel;

    Work work = {op, (int)ceil_div(adapters.width, uses_mma ? MMA_SLAB : PLAIN_SLAB)};
    const int64_t tiles = adapters.count * ceil_div(adapters.rank, RANK_TILE);
    const int64_t resident = BLOCKS_PER_SM * device->gpu.sm_count / (tiles * work.slabs);
    const int64_t runs = min64(max64(resident, 1), adapter_most_runs(&op));
    work.run_rows = (int)round_up(max64(ceil_div(op.rows, runs), 1), STEP_ROWS);
    work.runs = (int)ceil_div(op.rows, work.run_rows);
    work.projection_parts = (float *)op.scratch;
    work.gradient_parts = work.projection_parts + adapter_projection_parts(&op);
    if (work.runs > 0)
        launch_early(device, kernel, dim3(tiles, work.slabs, work.runs), THREADS, work);

    const int64_t columns = thin_width(&adapters);
    const int64_t gradient_blocks = op.thin ? ceil_div(columns * adapters.width, WARP) : 0;
    const int64_t projection_blocks =
        op.projection ? ceil_div(op.rows * columns, EACH * THREADS) : 0;
    if (gradient_blocks + projection_blocks > 0)
        launch_early(device, adapter_finish_kernel<T>, gradient_blocks + projection_blocks, THREADS,
                     work, gradient_blocks);
}

void cuda_adapter_matmuls(Device *device, const AdapterMatmuls *op) {
    ASSERT(op->rows < 1 << 30 && pack_aligned(op->scratch));
    ASSERT(op->dropout.rate == 0 || !op->projection || !op->thin);
    if (op->projection || op->thin)
        WITH_TYPE(op->adapters.type, T, launch<T>(device, *op));
}
