/* The optimizers' passes over chunks. */
#include "backend/cuda/update/moments.cuh"

enum {
    SLICES = 8, /* blocks to a chunk, in passes that make no sum over it */
    /* More blocks end sooner, so the kernels of the next forward pass wait less for room. */
    ADAMW_SLICES = 64,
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
