/* The optimizers' kernels. A thread takes a quad, four neighbouring elements, so that a block
 * takes one element for each of the lanes in which backend/update_math.h makes its sums. */
#include <string.h>

#include "backend/cuda/tiles.cuh"
#include "backend/moments.h"

enum {
    QUAD = 4,
    THREADS = SUM_LANES / QUAD,
    SLICES = 8, /* blocks to a chunk, in passes that make no sum over it */
    /* More blocks end sooner, so the kernels of the next forward pass wait less for room. */
    ADAMW_SLICES = 32,
    ADAMW_THREADS = 4 * WARP,
};

/* On Hopper a block of AdamW has 32 registers a thread, so that it fits on an SM beside a large
 * matmul: see matmul/pairs.cuh. */
#if __CUDA_ARCH__ == 900
#define ADAMW_BOUNDS __launch_bounds__(ADAMW_THREADS, 16)
#else
#define ADAMW_BOUNDS
#endif

static_assert(ROW_LANES == 4 * WARP, "sum_rows keeps four lanes in a thread");

static_assert(MOMENT_BLOCK == QUAD * WARP, "a warp holds one block of each moment");

typedef Floats<QUAD> Quad;
typedef Pack<double, QUAD> Lanes; /* a thread's share of a sum */

DEVICE_FN bool quads_fit(DType type, const void *array, int64_t at) {
    return ((uintptr_t)array + at * dtype_size(type)) % (QUAD * dtype_size(type)) == 0;
}

/* `left` counts the elements from `at` to the end of the chunk; those past it read as zero. `wide`
 * promises that all four are there and aligned. Callers make it a constant. */
template <typename T> DEVICE_FN Quad load_quad(const void *array, int64_t at, int left, bool wide) {
    if (wide)
        return load_floats<T, QUAD>(array, at);
    Quad quad;
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        quad.at[k] = k < left ? to_float(((const T *)array)[at + k]) : 0;
    return quad;
}

/* Through an intrinsic, as nvcc splits a plain store in these loops into four. */
template <typename Word, typename P> DEVICE_FN void store_word(void *to, P pack) {
    Word word;
    memcpy(&word, &pack, sizeof word);
    __stwb((Word *)to, word);
}

template <typename T>
DEVICE_FN void store_quad(void *array, int64_t at, int left, bool wide, Quad quad) {
    if (wide) {
        if constexpr (sizeof(T) == 2)
            store_word<uint2>((T *)array + at, narrow<T>(quad));
        else
            store_word<uint4>((T *)array + at, quad);
        return;
    }
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        if (k < left)
            ((T *)array)[at + k] = from_float<T>(quad.at[k]);
}

/* The whole block takes part, and every thread gets the sum. */
DEVICE_FN double fold(Lanes mine) {
    __shared__ double lanes[SUM_LANES];
    __syncthreads(); /* the previous sum has been read */
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        lanes[QUAD * threadIdx.x + k] = mine.at[k];
    __syncthreads();
#pragma unroll
    for (int half = SUM_LANES / 2; half >= WARP; half /= 2) {
        for (int i = threadIdx.x; i < half; i += THREADS)
            lanes[i] += lanes[half + i];
        __syncthreads();
    }
    return warp_sum(lanes[threadIdx.x % WARP]);
}

/* The sum of `count` values that lie `stride` bytes apart. */
template <typename T> DEVICE_FN double sum_values(const T *values, int64_t count, int64_t stride) {
    Lanes lanes = {};
#pragma unroll 4
    for (int64_t i = QUAD * threadIdx.x; i < count; i += SUM_LANES) {
#pragma unroll
        for (int k = 0; k < QUAD; k++)
            lanes.at[k] += i + k < count ? *(const T *)bytes_after(values, (i + k) * stride) : 0;
    }
    return fold(lanes);
}

/* sum + square64(x) with the same bits, in one fp64 instruction in place of three: GeForce GPUs run
 * those, conversions included, at 1/64 of the rate of fp32. Moving the bits of x into a double
 * without correcting the exponent's bias gives x / 2^896, and correcting it twice gives x * 2^896.
 * Their product is the exact square, for zero, infinity and NaN too, but not for a subnormal x. */
template <typename T> DEVICE_FN double add_square(double sum, float x) {
    const uint32_t bits = __float_as_uint(x) & 0x7fffffff;
    constexpr bool MAY_BE_SUBNORMAL = !IS_FP16<T>; /* no fp16 number is that small */
    if (MAY_BE_SUBNORMAL && __builtin_expect(bits - 1 < 0x7fffff, false))
        return sum + square64(x);
    const int high = (int)(bits >> 3), low = (int)(bits << 29);
    return fma(__hiloint2double(high, low), __hiloint2double(high + (2 * 896 << 20), low), sum);
}

/* `T` is the type in which the values were stored. */
template <typename T> DEVICE_FN void add_squares(Lanes *lanes, Quad quad) {
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        lanes->at[k] = add_square<T>(lanes->at[k], quad.at[k]);
}

/* The ops of one launch, which has a block for each of their chunks. */
struct SquareSumsList {
    static constexpr int MOST = 64;
    SquareSums of[MOST];
    int32_t first_blocks[MOST]; /* past the last op, INT32_MAX */

    __device__ int index_of(int block) const {
        int index = 0;
#pragma unroll
        for (int step = MOST / 2; step > 0; step /= 2)
            index += first_blocks[index + step] <= block ? step : 0;
        return index;
    }
};

/* A thread has many loads in flight, and several blocks share an SM, so that some load while others
 * add. Zeros change no sum. */
template <typename T>
__global__ static void __launch_bounds__(THREADS, 4)
    square_sums_kernel(const __grid_constant__ SquareSumsList list) {
    constexpr int BATCH = 32 / sizeof(T);
    const int index = list.index_of(blockIdx.x), place = blockIdx.x - list.first_blocks[index];
    const SquareSums &op = list.of[index];
    prefetch_line(op.run.chunks + place);
    await_previous_kernel();
    const Chunk chunk = op.run.chunks[place];
    const int64_t start = chunk.offset - op.run.origin;
    const bool wide = chunk.count % QUAD == 0 && quads_fit(op.type, op.gradient, start);
    Lanes lanes = {};
    int i = QUAD * threadIdx.x;
    for (; wide && i < chunk.count; i += BATCH * SUM_LANES) {
        Held<T, QUAD> quads[BATCH];
#pragma unroll
        for (int b = 0; b < BATCH; b++)
            quads[b] = load_if<T, QUAD>(i + b * SUM_LANES < chunk.count, op.gradient,
                                        start + i + b * SUM_LANES);
#pragma unroll
        for (int b = 0; b < BATCH; b++)
            add_squares<T>(&lanes, widen(quads[b]));
    }
#pragma unroll 2
    for (; i < chunk.count; i += SUM_LANES)
        add_squares<T>(&lanes, load_quad<T>(op.gradient, start + i, chunk.count - i, false));
    const double sum = fold(lanes);
    if (threadIdx.x == 0)
        op.squares[place] = sum;
}

bool cuda_all_square_sums(Device *device, const SquareSums *ops, int count) {
    for (int first = 0; first < count; first += SquareSumsList::MOST) {
        SquareSumsList list = {};
        int32_t blocks = 0;
        for (int i = 0; i < SquareSumsList::MOST; i++) {
            const bool real = first + i < count;
            list.first_blocks[i] = real ? blocks : INT32_MAX;
            list.of[i] = real ? ops[first + i] : SquareSums{};
            blocks += list.of[i].run.count;
        }
        if (blocks > 0)
            WITH_TYPE(ops->type, T,
                      launch_early(device, square_sums_kernel<T>, blocks, THREADS, list));
    }
    return true;
}

void cuda_square_sums(Device *device, const SquareSums *op) {
    cuda_all_square_sums(device, op, 1);
}

__global__ static void grad_check_kernel(GradCheck op) {
    const double total = sum_values(op.squares, op.count, sizeof(double));
    if (threadIdx.x == 0)
        grad_check_total(&op, total);
}

void cuda_grad_check(Device *device, const GradCheck *op) {
    grad_check_kernel<<<1, THREADS, 0, compute_stream(device)>>>(*op);
    CUDA_CHECK_LAUNCH();
}

/* Applies Adafactor's scales to the quad at element `i` of the chunk. */
DEVICE_FN void scale_by_factors(const Update *op, const Chunk *chunk, int i, Quad *gradient) {
    const RowsAndColumns scales = tensor_scratch(op, chunk);
    const int columns = chunk->tensor.columns;
    int row = chunk->first_row + i / columns, column = i % columns;
#pragma unroll
    for (int k = 0; k < QUAD; k++) {
        if (i + k < chunk->count)
            gradient->at[k] =
                adafactor_scale(gradient->at[k], scales.rows[row], scales.columns[column]);
        if (++column == columns) {
            column = 0;
            row++;
        }
    }
}

/* The same as load_quad, for unsigned integers that are not converted. */
template <typename T>
DEVICE_FN Pack<T, QUAD> load_codes(const void *array, int64_t at, int left, bool wide) {
    if (wide)
        return load_pack<T, QUAD>(array, at);
    Pack<T, QUAD> codes;
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        codes.at[k] = k < left ? ((const T *)array)[at + k] : 0;
    return codes;
}

template <typename T>
DEVICE_FN void store_codes(void *array, int64_t at, int left, bool wide, Pack<T, QUAD> codes) {
    if (wide) {
        store_pack(array, at, codes);
        return;
    }
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        if (k < left)
            ((T *)array)[at + k] = codes.at[k];
}

/* The greatest value in the warp. At a chunk's end only its first `threads` threads are running. */
DEVICE_FN int32_t running_warp_max(int32_t value, int threads) {
    const unsigned running = ALL_LANES >> (WARP - threads);
    const int lane = threadIdx.x % WARP;
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        const int32_t other = __shfl_down_sync(running, value, distance);
        if (lane + distance < threads)
            value = max(value, other);
    }
    return __shfl_sync(running, value, 0);
}

/* Moment `m` of the quad at element `i` of the chunk. */
DEVICE_FN Quad load_moment(const Update *op, int m, const Chunk *chunk, int i, bool wide) {
    const int64_t at = chunk->offset - op->run.origin + i;
    const int left = chunk->count - i;
    if (op->moment_type == DTYPE_F32)
        return load_quad<float>(op->moments[m], at, left, wide);
    if (op->moment_type == DTYPE_BF16)
        return load_quad<__nv_bfloat16>(op->moments[m], at, left, wide);
    const Pack<uint8_t, QUAD> codes = load_codes<uint8_t>(op->moments[m], at, left, wide);
    const uint32_t scale = *moment_scale_at(op, m, chunk, i);
    Quad quad;
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        quad.at[k] = moment_from_int8(codes.at[k], scale, moment_is_signed(op->rule.kind, m));
    return quad;
}

DEVICE_FN void store_moment(const Update *op, const Rule *rule, int m, const Chunk *chunk, int i,
                            bool wide, Quad quad) {
    const int64_t at = chunk->offset - op->run.origin + i;
    const int left = chunk->count - i;
    if (op->moment_type == DTYPE_F32) {
        store_quad<float>(op->moments[m], at, left, wide, quad);
        return;
    }
    const int in_block = i % MOMENT_BLOCK;
    const uint16_t seed = moment_noise_seed(rule->rounding_key, chunk->offset + i - in_block, m);
    uint32_t noise[QUAD];
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        noise[k] = moment_noise(seed, in_block + k);
    if (op->moment_type == DTYPE_BF16) {
        Pack<uint16_t, QUAD> codes;
#pragma unroll
        for (int k = 0; k < QUAD; k++)
            codes.at[k] = moment_to_bf16(quad.at[k], noise[k]);
        store_codes(op->moments[m], at, left, wide, codes);
        return;
    }
    int32_t levels[QUAD], highest = 0;
#pragma unroll
    for (int k = 0; k < QUAD; k++) {
        levels[k] = k < left ? moment_level(quad.at[k], noise[k]) : 0;
        highest = max(highest, levels[k]);
    }
    const int threads = min((int)WARP, (left + in_block + QUAD - 1) / QUAD);
    const bool is_signed = moment_is_signed(rule->kind, m);
    const int32_t scale = moment_scale(running_warp_max(highest, threads), is_signed);
    Pack<uint8_t, QUAD> codes;
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        codes.at[k] = moment_to_int8(float_to_bits(quad.at[k]) >> 31, levels[k], scale, is_signed);
    store_codes(op->moments[m], at, left, wide, codes);
    __syncwarp(ALL_LANES >> (WARP - threads)); /* all have read the old scale */
    if (in_block == 0)
        *moment_scale_at(op, m, chunk, i) = scale;
}

typedef struct {
    Lanes weights, directions;
} Squares;

/* This thread's quads in one of `slices` interleaved parts of the chunk. `squares` may be NULL. */
template <typename T, int BLOCK_THREADS>
DEVICE_FN void step_quads(const Update *op, const Chunk *chunk, int slices, bool wide,
                          Squares *squares) {
    const Rule rule = chunk_rule(op, chunk);
    const PassUse use = rule_pass_use(rule.kind, op->pass);
    const float factor = op->grad_stats->factor;
    const int first = QUAD * (blockIdx.x % slices * BLOCK_THREADS + threadIdx.x);
    for (int i = first; i < chunk->count; i += QUAD * slices * BLOCK_THREADS) {
        const int64_t at = chunk->offset - op->run.origin + i;
        const int left = chunk->count - i;
        Quad master = {}, moments[2] = {}, gradient = {};
        if (use.reads_master)
            master = load_quad<float>(op->master, at, left, wide);
#pragma unroll
        for (int m = 0; m < 2; m++)
            if (m < rule_moments(rule.kind))
                moments[m] = load_moment(op, m, chunk, i, wide);
        if (use.reads_gradient)
            gradient = load_quad<T>(op->gradient, at, left, wide);

#pragma unroll
        for (int k = 0; k < QUAD; k++)
            gradient.at[k] = unscale(gradient.at[k], factor);
        if (rule.kind == RULE_ADAFACTOR)
            scale_by_factors(op, chunk, i, &gradient);
#pragma unroll
        for (int k = 0; k < QUAD; k++) {
            Element e = {master.at[k], {moments[0].at[k], moments[1].at[k]}, gradient.at[k], 0};
            e = rule_step(&rule, op->pass, e);
            master.at[k] = e.weight;
            moments[0].at[k] = e.moments[0];
            moments[1].at[k] = e.moments[1];
            if (squares && k < left) {
                squares->weights.at[k] += square64(e.weight);
                squares->directions.at[k] += square64(e.direction);
            }
        }

#pragma unroll
        for (int m = 0; m < 2; m++)
            if (use.writes_moments && m < rule_moments(rule.kind))
                store_moment(op, &rule, m, chunk, i, wide, moments[m]);
        if (use.writes_master)
            store_quad<float>(op->master, at, left, wide, master);
        if (use.writes_master && op->weights && op->weights != op->master)
            WITH_TYPE(op->type, W, store_quad<W>(op->weights, at, left, wide, master));
    }
}

template <typename T, int BLOCK_THREADS = THREADS>
DEVICE_FN void step_chunk(const Update *op, const Chunk *chunk, int slices, Squares *squares) {
    const int64_t at = chunk->offset - op->run.origin;
    if (chunk->count % QUAD == 0 && quads_fit(op->gradient_type, op->gradient, at) &&
        quads_fit(DTYPE_F32, op->master, at) && quads_fit(op->moment_type, op->moments[0], at) &&
        quads_fit(op->moment_type, op->moments[1], at) && quads_fit(op->type, op->weights, at))
        step_quads<T, BLOCK_THREADS>(op, chunk, slices, true, squares);
    else
        step_quads<T, BLOCK_THREADS>(op, chunk, slices, false, squares);
}

/* A rule's last pass. */
template <typename T> __global__ static void move_kernel(Update op) {
    const Chunk chunk = op.run.chunks[blockIdx.x / SLICES];
    if (!op.grad_stats->skip)
        step_chunk<T>(&op, &chunk, SLICES, NULL);
}

/* The same for AdamW with fp32 moments, the usual case. Making those constants removes the other
 * cases' branches and registers from the kernel. */
template <typename T> __global__ static void ADAMW_BOUNDS adamw_kernel(Update op) {
    await_previous_kernel();
    op.rule.kind = RULE_ADAMW;
    op.moment_type = DTYPE_F32;
    op.pass = 0;
    const Chunk chunk = op.run.chunks[blockIdx.x / ADAMW_SLICES];
    if (!op.grad_stats->skip)
        step_chunk<T, ADAMW_THREADS>(&op, &chunk, ADAMW_SLICES, NULL);
}

template <typename T> static void launch_adamw(Device *device, const Update *op) {
    /* An SM divides its memory between cache and shared memory only when it is empty. So this asks
     * for the division that the matmuls beside it have. */
    if (device->gpu.has_wgmma)
        CUDA_CHECK(cudaFuncSetAttribute(adamw_kernel<T>,
                                        cudaFuncAttributePreferredSharedMemoryCarveout,
                                        cudaSharedmemCarveoutMaxShared));
    launch_early(device, adamw_kernel<T>, op->run.count * ADAMW_SLICES, ADAMW_THREADS, *op);
}

template <typename T> __global__ static void measure_kernel(Update op) {
    const Chunk chunk = op.run.chunks[blockIdx.x];
    if (op.grad_stats->skip)
        return;
    Squares squares = {};
    step_chunk<T>(&op, &chunk, 1, &squares);
    const double weights = fold(squares.weights), directions = fold(squares.directions);
    if (threadIdx.x == 0) {
        chunk_sums_at(&op, chunk.index)->weights = weights;
        chunk_sums_at(&op, chunk.index)->directions = directions;
    }
}

/* A warp to a row. `thread` counts through all the slices of the chunk. */
template <typename T>
DEVICE_FN void sum_rows(const T *gradient, float factor, int rows, int columns, int thread,
                        float *means) {
    for (int row = thread / WARP; row < rows; row += SLICES * THREADS / WARP) {
        const T *values = gradient + (int64_t)row * columns;
        double lanes[4] = {};
#pragma unroll 2
        for (int column = thread % WARP; column < columns; column += ROW_LANES) {
#pragma unroll
            for (int k = 0; k < 4; k++) {
                const int at = column + k * WARP;
                lanes[k] += square64(unscale(at < columns ? to_float(values[at]) : 0, factor));
            }
        }
        const double sum = warp_sum((lanes[0] + lanes[2]) + (lanes[1] + lanes[3]));
        if (thread % WARP == 0)
            means[row] = narrow_clamped(sum / columns);
    }
}

/* A thread to a column. */
template <typename T>
DEVICE_FN void sum_columns(const T *gradient, float factor, int rows, int columns, int thread,
                           float *sums) {
    for (int column = thread; column < columns; column += SLICES * THREADS) {
        float sum = 0;
#pragma unroll 8
        for (int row = 0; row < rows; row++) {
            const float value = to_float(gradient[(int64_t)row * columns + column]);
            sum = adafactor_add_square(sum, unscale(value, factor));
        }
        sums[column] = sum;
    }
}

/* Adafactor's first pass. */
template <typename T> __global__ static void row_and_column_sums_kernel(Update op) {
    const Chunk chunk = op.run.chunks[blockIdx.x / SLICES];
    if (op.grad_stats->skip)
        return;
    const T *gradient = (const T *)op.gradient + (chunk.offset - op.run.origin);
    const int columns = chunk.tensor.columns, rows = chunk.count / columns;
    const int thread = blockIdx.x % SLICES * THREADS + threadIdx.x;
    const RowsAndColumns sums = chunk_scratch(&op, &chunk);
    sum_rows(gradient, op.grad_stats->factor, rows, columns, thread, sums.rows);
    sum_columns(gradient, op.grad_stats->factor, rows, columns, thread, sums.columns);
}

template <typename T> static void launch_pass(Device *device, const Update *op) {
    const cudaStream_t stream = compute_stream(device);
    const unsigned chunks = op->run.count;
    if (op->rule.kind == RULE_ADAMW && op->moment_type == DTYPE_F32)
        launch_adamw<T>(device, op);
    else if (op->pass == rule_passes(op->rule.kind) - 1)
        move_kernel<T><<<chunks * SLICES, THREADS, 0, stream>>>(*op);
    else if (pass_measures(op->rule.kind, op->pass))
        measure_kernel<T><<<chunks, THREADS, 0, stream>>>(*op);
    else
        row_and_column_sums_kernel<T><<<chunks * SLICES, THREADS, 0, stream>>>(*op);
}

void cuda_update(Device *device, const Update *op) {
    ASSERT(update_is_sound(op));
    if (op->run.count == 0)
        return;
    WITH_TYPE(op->gradient_type, T, launch_pass<T>(device, op));
    CUDA_CHECK_LAUNCH();
}

DEVICE_FN void combine_chunk_sums(const Combine *op, const Chunk *first) {
    const Rule rule = update_rule(op);
    ChunkSums *sums = chunk_sums_at(op, first->index);
    const int count = first->tensor.chunk_count;
    const double weights = sum_values(&sums->weights, count, sizeof(ChunkSums));
    const double directions = sum_values(&sums->directions, count, sizeof(ChunkSums));
    if (threadIdx.x == 0)
        sums->rate = tensor_rate(&rule, first, weights, directions);
}

DEVICE_FN void combine_rows(const Combine *op, const Chunk *chunk) {
    const Rule rule = update_rule(op);
    float *factors = tensor_factors(op, chunk).rows;
    float *scratch = tensor_scratch(op, chunk).rows;
    const int rows = chunk->tensor.rows;
    for (int64_t row = threadIdx.x; row < rows; row += THREADS)
        factors[row] = adafactor_blend(&rule, factors[row], scratch[row]);
    __syncthreads();
    const double mean = sum_values(factors, rows, sizeof(float)) / rows;
    for (int64_t row = threadIdx.x; row < rows; row += THREADS)
        scratch[row] = adafactor_row_scale(factors[row], mean);
}

DEVICE_FN void combine_column(const Combine *op, const Chunk *chunk, int64_t column) {
    const Rule rule = update_rule(op);
    float *factor = tensor_factors(op, chunk).columns + column;
    float *scratch = tensor_scratch(op, chunk).columns + column;
    double sum = 0;
#pragma unroll 16
    for (int64_t part = 0; part < chunk->tensor.chunk_count; part++)
        sum += scratch[part * chunk->tensor.columns];
    *factor = adafactor_blend(&rule, *factor, sum / chunk->tensor.rows);
    *scratch = adafactor_column_scale(*factor);
}

/* A tensor's work is divided among the blocks of its chunks. */
__global__ static void combine_kernel(Combine op) {
    const Chunk chunk = op.run.chunks[blockIdx.x];
    const int64_t part = chunk.index - chunk.tensor.first_chunk, parts = chunk.tensor.chunk_count;
    if (op.grad_stats->skip)
        return;
    if (pass_measures(op.rule.kind, op.pass)) {
        if (part == 0)
            combine_chunk_sums(&op, &chunk);
        return;
    }
    for (int64_t column = part * THREADS + threadIdx.x; column < chunk.tensor.columns;
         column += parts * THREADS)
        combine_column(&op, &chunk, column);
    if (part == parts - 1)
        combine_rows(&op, &chunk);
}

void cuda_combine(Device *device, const Combine *op) {
    ASSERT(combine_is_sound(op));
    if (op->run.count == 0)
        return;
    combine_kernel<<<op->run.count, THREADS, 0, compute_stream(device)>>>(*op);
    CUDA_CHECK_LAUNCH();
}
