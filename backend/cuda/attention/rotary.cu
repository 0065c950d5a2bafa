/* Rotary position embeddings. */
#include "backend/cuda/attention/rotary.cuh"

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

    const Rotation<N> rotation(op, row, column);
#pragma unroll
    for (int h = 0; h < HEADS_A_THREAD && first_head + h * groups < op.heads; h++)
        rotation.store(op, first + h * step, low[h], high[h]);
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
