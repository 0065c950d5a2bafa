/* Bias, dropout, residual and norm in one pass, and their gradients in another.
 *
 * The `held` kernels spread a row over a line of threads, a pack each, and keep it in registers
 * between the sums and the result. The `looped` kernels take any width and alignment, and read a
 * row again from the cache. T is the op's `type`, and S its `sum_type`. Only the kernels
 * with COPIES have the code for a result in 8 bits. */
#include "backend/cuda/fp8/copies.cuh"

enum { LONGEST_LINE = 512, LOOPED_THREADS = 256, LOOPED_BLOCKS = 4 };
enum { FEW_ROWS_PER_SM = 8 }; /* with no more, latency counts, and a line takes only one */
enum { SUM_DBIAS, SUM_DGAIN, SUM_DSHIFT };

#define WITH_SUM_TYPE(op, T, S, ...)       \
    do {                                   \
        if ((op)->sum_type == DTYPE_F32) { \
            typedef float S;               \
            __VA_ARGS__;                   \
        } else {                           \
            typedef T S;                   \
            __VA_ARGS__;                   \
        }                                  \
    } while (0)

/* K sums at once along a line of threads, all of which get them. The whole block takes part. */
template <int K> DEVICE_FN Floats<K> line_sums(Floats<K> x) {
    __shared__ Floats<K> of_warp[LONGEST_LINE / WARP];
    const unsigned warps = blockDim.x / WARP;
    Floats<K> *line = of_warp + threadIdx.y * warps;
#pragma unroll
    for (int k = 0; k < K; k++)
        x.at[k] = warp_sum(x.at[k]);
    __syncthreads();
    if (threadIdx.x % WARP == 0)
        line[threadIdx.x / WARP] = x;
    __syncthreads();
    x = line[0];
#pragma unroll 1
    for (unsigned warp = 1; warp < warps; warp++)
        x = x + line[warp];
    return x;
}

/* Brings what the previous kernel does not write as far as L2, while that kernel still runs. */
template <typename T> DEVICE_FN void prefetch_if(bool wanted, const void *array, int64_t index) {
    if (wanted && array)
        prefetch_line((const T *)array + index);
}

/* A block is one line, and takes ROWS neighbouring rows. */
template <typename T, typename S, bool COPIES, int ROWS>
static __global__ void __launch_bounds__(LONGEST_LINE) add_norm_held(AddNorm op) {
    const int64_t top = (int64_t)blockIdx.x * ROWS, column = threadIdx.x * PACK;
    const int64_t corner = top * op.width + column;
    const bool inside = column < op.width;
    if (blockIdx.x == 0) {
        prefetch_if<T>(inside, op.bias, column);
        prefetch_if<T>(inside, op.gain, column);
        prefetch_if<T>(inside, op.shift, column);
    }
    await_previous_kernel();
    const int live_rows = inside ? min64(ROWS, op.rows - top) : 0;

    Held<S, PACK> sum[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        sum[r] = load_if<S, PACK>(r < live_rows, op.x ? op.x : op.sum, corner + r * op.width);

    if (op.x) {
        Held<S, PACK> residual[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            residual[r] = load_if<S, PACK>(r < live_rows, op.residual, corner + r * op.width);
        const Held<T, PACK> bias = load_if<T, PACK>(inside, op.bias, column);
        const uint32_t words = row_words<ROWS>(op.dropout, top, 1, op.rows);
        const Mask<PACK> mask = mask_of<PACK>(op.dropout, column);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const uint32_t word = __shfl_sync(ALL_LANES, words, r);
            const Floats<PACK> x = drop(widen(sum[r]) + widen(bias), mask, word);
            const Pack<S, PACK> rounded = narrow<S>(widen(residual[r]) + x);
            sum[r] = hold(rounded);
            if (r < live_rows)
                store_pack(op.sum, corner + r * op.width, rounded);
        }
    }
    if (!op.gain)
        return;

    const Held<T, PACK> gain = load_if<T, PACK>(inside, op.gain, column);
    const Held<T, PACK> shift = load_if<T, PACK>(inside, op.shift, column);
    const float share = 1.0f / op.width;
    Floats<ROWS> mean = {}, variance;
    if (!op.rms) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            mean.at[r] = pack_sum(widen(sum[r]));
        mean = line_sums(mean) * share;
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        const Floats<PACK> centred = widen(sum[r]) - mean.at[r];
        variance.at[r] = inside ? pack_sum(centred * centred) : 0;
    }
    variance = line_sums(variance) * share;

#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        if (r >= live_rows)
            break;
        const float scale = rsqrtf(variance.at[r] + op.epsilon);
        const Floats<PACK> y = (widen(sum[r]) - mean.at[r]) * scale * widen(gain) + widen(shift);
        if (op.y)
            store_floats<T>(op.y, corner + r * op.width, y);
        if (COPIES)
            store_plain_copy<DTYPE_E4M3>(op.y_copies, corner + r * op.width, y);
        if (threadIdx.x == 0) {
            op.stats[2 * (top + r)] = mean.at[r];
            op.stats[2 * (top + r) + 1] = scale;
        }
    }
}

/* An element of an optional array. */
template <typename T> DEVICE_FN float element(const void *array, int64_t index) {
    return array ? to_float(((const T *)array)[index]) : 0;
}

template <typename T> DEVICE_FN void put(void *array, int64_t index, float value) {
    if (array)
        ((T *)array)[index] = from_float<T>(value);
}

/* A block takes one row. */
template <typename T, typename S, bool COPIES>
static __global__ void __launch_bounds__(LOOPED_THREADS) add_norm_looped(AddNorm op) {
    await_previous_kernel();
    const int64_t row = blockIdx.x, start = row * op.width;
    if (op.x) {
        const uint32_t word = row_words<WARP>(op.dropout, row, 0, op.rows);
        for (int64_t c = threadIdx.x; c < op.width; c += LOOPED_THREADS) {
            const float x = element<S>(op.x, start + c) + element<T>(op.bias, c);
            const float kept = drop<1>({x}, mask_of<1>(op.dropout, c), word).at[0];
            put<S>(op.sum, start + c, element<S>(op.residual, start + c) + kept);
        }
    }
    if (!op.gain)
        return;

    float mean = 0, squares = 0;
    if (!op.rms) {
        for (int64_t c = threadIdx.x; c < op.width; c += LOOPED_THREADS)
            mean += element<S>(op.sum, start + c);
        mean = block_sum(mean) / op.width;
    }
    for (int64_t c = threadIdx.x; c < op.width; c += LOOPED_THREADS) {
        const float centred = element<S>(op.sum, start + c) - mean;
        squares += centred * centred;
    }
    const float scale = rsqrtf(block_sum(squares) / op.width + op.epsilon);

    for (int64_t c = threadIdx.x; c < op.width; c += LOOPED_THREADS) {
        const float normed = (element<S>(op.sum, start + c) - mean) * scale;
        const float y = normed * element<T>(op.gain, c) + element<T>(op.shift, c);
        put<T>(op.y, start + c, y);
        if (COPIES)
            store_plain_copy<DTYPE_E4M3, 1>(op.y_copies, start + c, {y});
    }
    if (threadIdx.x == 0) {
        op.stats[2 * row] = mean;
        op.stats[2 * row + 1] = scale;
    }
}

/* With n the normed sum and g = dy * gain, the norm's gradient is
 *
 *     scale * (g - mean(g) - n * mean(g * n)),
 *
 * less the mean(g) under `rms`. A block is one or more lines, and stays for many tiles. */
template <typename T, typename S, bool COPIES, int ROWS>
static __global__ void __launch_bounds__(LONGEST_LINE, 1)
    add_norm_backward_held(AddNormBackward op, float *partials) {
    const RowWalk walk = walk_of<PACK>(op.rows, op.width);
    const bool starts = op.dy && walk.has(walk.first_row);
    prefetch_if<T>(starts, op.gain, walk.column);
    prefetch_if<S>(starts, op.sum, walk.at(walk.first_row, op.width));
    prefetch_if<float>(starts, op.stats, 2 * walk.first_row);
    await_previous_kernel();
    const Held<T, PACK> gain = load_if<T, PACK>(walk.inside && op.dy, op.gain, walk.column);
    const Mask<PACK> mask = mask_of<PACK>(op.dropout, walk.column);
    const float share = 1.0f / op.width;
    Floats<PACK> dbias = {}, dgain = {}, dshift = {};

    /* The block's lines leave together, as they share barriers. */
    for (int top = walk.first_row; top - (int)threadIdx.y < walk.rows; top += ROWS * walk.step) {
        Held<T, PACK> dy[ROWS];
        Held<S, PACK> sum[ROWS], dsum_in[ROWS];
        Floats<ROWS> mean, scale;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            const int64_t at = walk.at(row, op.width);
            const bool live = walk.has(row), normed = live && op.dy;
            dy[r] = load_if<T, PACK>(normed, op.dy, at);
            sum[r] = load_if<S, PACK>(normed, op.sum, at);
            dsum_in[r] = load_if<S, PACK>(live, op.dsum_in, at);
            mean.at[r] = normed ? op.stats[2 * row] : 0;
            scale.at[r] = normed ? op.stats[2 * row + 1] : 0;
        }
        const uint32_t words = row_words<ROWS>(op.dropout, top, walk.step, op.rows);

        Floats<2 *ROWS> means = {}; /* of g and of g * n, for each row */
        if (op.dy) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                const Floats<PACK> n = (widen(sum[r]) - mean.at[r]) * scale.at[r];
                const Floats<PACK> g = widen(dy[r]) * widen(gain);
                means.at[2 * r] = op.rms ? 0 : pack_sum(g);
                means.at[2 * r + 1] = pack_sum(g * n);
                dgain = dgain + widen(dy[r]) * n;
                dshift = dshift + widen(dy[r]);
            }
            means = line_sums(means) * share;
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            const int64_t at = walk.at(row, op.width);
            const uint32_t word = __shfl_sync(ALL_LANES, words, r);
            if (!walk.has(row))
                continue;
            const Floats<PACK> n = (widen(sum[r]) - mean.at[r]) * scale.at[r];
            const Floats<PACK> g = widen(dy[r]) * widen(gain);
            const Floats<PACK> dsum =
                widen(dsum_in[r]) + (g - means.at[2 * r] - n * means.at[2 * r + 1]) * scale.at[r];
            const Floats<PACK> dx = drop(dsum, mask, word);
            if (op.dsum)
                store_floats<S>(op.dsum, at, dsum);
            if (op.dx)
                store_floats<T>(op.dx, at, dx);
            if (COPIES)
                store_plain_copy<DTYPE_E5M2>(op.dx_copies, at, dx);
            dbias = dbias + dx;
        }
    }
    if (op.dbias)
        store_partial(block_partials(partials, SUM_DBIAS, op.width), walk, dbias);
    if (op.dgain)
        store_partial(block_partials(partials, SUM_DGAIN, op.width), walk, dgain);
    if (op.dshift)
        store_partial(block_partials(partials, SUM_DSHIFT, op.width), walk, dshift);
}

/* A block takes a row at a time, and keeps its running sums in the workspace. */
template <typename T, typename S, bool COPIES>
static __global__ void __launch_bounds__(LOOPED_THREADS, LOOPED_BLOCKS)
    add_norm_backward_looped(AddNormBackward op, float *partials) {
    await_previous_kernel();
    float *dbias = block_partials(partials, SUM_DBIAS, op.width);
    float *dgain = block_partials(partials, SUM_DGAIN, op.width);
    float *dshift = block_partials(partials, SUM_DSHIFT, op.width);
    for (int64_t c = threadIdx.x; c < op.width; c += LOOPED_THREADS)
        dbias[c] = dgain[c] = dshift[c] = 0;

    for (int64_t row = blockIdx.y; row < op.rows; row += gridDim.y) {
        const int64_t start = row * op.width;
        float mean = 0, scale = 0, mean_g = 0, mean_gn = 0;
        if (op.dy) {
            mean = op.stats[2 * row];
            scale = op.stats[2 * row + 1];
            for (int64_t c = threadIdx.x; c < op.width; c += LOOPED_THREADS) {
                const float n = (element<S>(op.sum, start + c) - mean) * scale;
                const float dy = element<T>(op.dy, start + c), g = dy * element<T>(op.gain, c);
                mean_g += g;
                mean_gn += g * n;
                dgain[c] += dy * n;
                dshift[c] += dy;
            }
            mean_g = op.rms ? 0 : block_sum(mean_g) / op.width;
            mean_gn = block_sum(mean_gn) / op.width;
        }
        const uint32_t word = row_words<WARP>(op.dropout, row, 0, op.rows);
        for (int64_t c = threadIdx.x; c < op.width; c += LOOPED_THREADS) {
            float dsum = element<S>(op.dsum_in, start + c);
            if (op.dy) {
                const float n = (element<S>(op.sum, start + c) - mean) * scale;
                const float g = element<T>(op.dy, start + c) * element<T>(op.gain, c);
                dsum += (g - mean_g - n * mean_gn) * scale;
            }
            const float dx = drop<1>({dsum}, mask_of<1>(op.dropout, c), word).at[0];
            put<S>(op.dsum, start + c, dsum);
            put<T>(op.dx, start + c, dx);
            if (COPIES)
                store_plain_copy<DTYPE_E5M2, 1>(op.dx_copies, start + c, {dx});
            dbias[c] += dx;
        }
    }
}

/* The threads that hold a row, or 0 if it cannot be held. */
static int line_length(int64_t width, bool aligned) {
    const bool held = aligned && width % PACK == 0 && width <= LONGEST_LINE * PACK;
    return held ? round_up(width / PACK, WARP) : 0;
}

template <typename T, typename S, bool COPIES>
static void launch_forward(Device *device, const AddNorm &op) {
    constexpr int ROWS = 8 / sizeof(S);
    const int line = line_length(
        op.width, all_pack_aligned(op.x, op.bias, op.residual, op.sum, op.gain, op.shift, op.y));
    if (line && op.rows <= FEW_ROWS_PER_SM * device->gpu.sm_count)
        launch_early(device, add_norm_held<T, S, COPIES, 1>, op.rows, line, op);
    else if (line)
        launch_early(device, add_norm_held<T, S, COPIES, ROWS>, ceil_div(op.rows, ROWS), line, op);
    else
        launch_early(device, add_norm_looped<T, S, COPIES>, op.rows, LOOPED_THREADS, op);
}

/* Returns the number of partial sums. */
template <typename T, typename S, bool COPIES>
static int launch_backward(Device *device, const AddNormBackward &op) {
    constexpr int ROWS = sizeof(S) == 2 ? 3 : 2; /* what the registers have room for */
    const int line =
        line_length(op.width, all_pack_aligned(op.dy, op.dsum_in, op.sum, op.gain, op.dsum, op.dx));
    const int64_t room =
        device_workspace_bytes(DEVICE_CUDA) / (MOST_SUMS * op.width * sizeof(float));

    const dim3 block = line ? dim3(line, max64(TILE_THREADS / line, 1)) : dim3(LOOPED_THREADS);
    const int resident = line ? LONGEST_LINE / (block.x * block.y) : LOOPED_BLOCKS;
    const int64_t blocks =
        min64(ceil_div(op.rows, block.y), min64(max64(room, 1), MOST_BLOCKS_DOWN));
    const dim3 grid = resident_grid(device, dim3(1, blocks), resident);
    float *partials = partials_for(device, MOST_SUMS, grid.y, op.width);
    if (line && op.rows <= grid.y * block.y)
        launch_early(device, add_norm_backward_held<T, S, COPIES, 1>, grid, block, op, partials);
    else if (line)
        launch_early(device, add_norm_backward_held<T, S, COPIES, ROWS>, grid, block, op, partials);
    else
        launch_early(device, add_norm_backward_looped<T, S, COPIES>, grid, block, op, partials);
    return grid.y;
}

void cuda_add_norm(Device *device, const AddNorm *op) {
    if (!has_elements(op->rows, op->width))
        return;
    if (op->y_copies.plain)
        WITH_SUM_TYPE(op, __half, S, launch_forward<__half, S, true>(device, *op));
    else
        WITH_TYPE(op->type, T, WITH_SUM_TYPE(op, T, S, launch_forward<T, S, false>(device, *op)));
    transpose_copy(device, op->y_copies, op->rows, op->width);
}

void cuda_add_norm_backward(Device *device, const AddNormBackward *op) {
    const bool any = has_elements(op->rows, op->width);
    int parts = 0;
    if (any && op->dx_copies.plain)
        WITH_SUM_TYPE(op, __half, S, parts = launch_backward<__half, S, true>(device, *op));
    else if (any)
        WITH_TYPE(op->type, T,
                  WITH_SUM_TYPE(op, T, S, parts = launch_backward<T, S, false>(device, *op)));
    add_partials(device, {op->type, op->width, {op->dbias, op->dgain, op->dshift}}, parts);
    transpose_copy(device, op->dx_copies, op->rows, op->width);
}
