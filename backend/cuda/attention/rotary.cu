/* Rotary position embeddings. */
#include "backend/cuda/tiles.cuh"

/* Angles reach thousands of radians, where only the library's sincosf is accurate. It is slow, so
 * a thread uses each sine and cosine for this many heads. */
enum { HEADS_A_THREAD = 4 };

/* A thread takes N pairs of each of its heads. Its heads lie `groups` apart, so that neighbouring
 * threads read neighbouring heads. */
template <typename T, int N>
static __global__ void __launch_bounds__(TILE_THREADS) rotary_kernel(Rotary op, int groups) {
    await_previous_kernel();
    const int half = op.head_size / 2, packs = half / N;
    const int64_t thread = (int64_t)blockIdx.x * TILE_THREADS + threadIdx.x;
    const int64_t row = thread / (groups * packs);
    if (row >= op.rows)
        return;
    const int in_row = thread - row * (groups * packs);
    const int first_head = in_row / packs, column = in_row % packs * N;
    const int64_t first = row * op.stride + first_head * op.head_size + column;
    const int step = groups * op.head_size;

    Held<T, N> low[HEADS_A_THREAD], high[HEADS_A_THREAD];
#pragma unroll
    for (int h = 0; h < HEADS_A_THREAD; h++) {
        const bool live = first_head + h * groups < op.heads;
        low[h] = load_if<T, N>(live, op.x, first + h * step);
        high[h] = load_if<T, N>(live, op.x, first + h * step + half);
    }

    const float position = op.inverse ? -op.positions[row] : op.positions[row];
    Floats<N> sines, cosines;
#pragma unroll
    for (int i = 0; i < N; i++)
        sincosf(__fmul_rn(position, op.frequencies[column + i]), &sines.at[i], &cosines.at[i]);

#pragma unroll
    for (int h = 0; h < HEADS_A_THREAD; h++) {
        if (first_head + h * groups >= op.heads)
            break;
        const Floats<N> a = widen(low[h]), b = widen(high[h]);
        store_floats<T>(op.x, first + h * step, a * cosines - b * sines);
        store_floats<T>(op.x, first + h * step + half, b * cosines + a * sines);
    }
}

template <typename T, int N> static void launch(Device *device, const Rotary &op) {
    const int groups = ceil_div(op.heads, HEADS_A_THREAD);
    const int64_t threads = op.rows * groups * (op.head_size / 2 / N);
    launch_early(device, rotary_kernel<T, N>, ceil_div(threads, TILE_THREADS), TILE_THREADS, op,
                 groups);
}

void cuda_rotary(Device *device, const Rotary *op) {
    const bool packed =
        op->head_size % (2 * PACK) == 0 && op->stride % PACK == 0 && pack_aligned(op->x);
    if (has_elements(op->rows, op->stride))
        WITH_TYPE(op->type, T, WITH_PACK(packed, N, launch<T, N>(device, *op)));
}
