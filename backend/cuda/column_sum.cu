/* Sums down the columns of a matrix, and the second step of every kernel that makes such sums. */
#include "backend/cuda/tiles.cuh"

enum {
    SUM_BLOCKS = 4, /* on each SM */
    FEW_ROWS = 768, /* which can go straight to the second step */
};

/* There is so little to read that latency decides the time. A tall block gives each thread only
 * a few loads. */
template <typename T>
static __global__ void __launch_bounds__(WARP *WARP)
    add_partials_kernel(const __grid_constant__ ColumnSums sums, const T *partials, int parts,
                        int64_t stride) {
    await_previous_kernel();
    __shared__ float shares[WARP][WARP + 1];
    void *to = sums.to[blockIdx.y];
    if (!to)
        return;
    partials += (int64_t)blockIdx.y * parts * stride;
    const int64_t left = (int64_t)blockIdx.x * WARP;

    float share = 0;
    if (left + threadIdx.x < sums.width) {
#pragma unroll 8
        for (int part = threadIdx.y; part < parts; part += WARP)
            share += to_float(partials[part * stride + left + threadIdx.x]);
    }
    shares[threadIdx.y][threadIdx.x] = share;
    __syncthreads();

    const float sum =
        warp_sum(shares[threadIdx.x][threadIdx.y]); /* each warp now holds one column */
    if (threadIdx.x == 0 && left + threadIdx.y < sums.width)
        store_as<1>(sums.type, to, left + threadIdx.y, {sum});
}

void add_partials(Device *device, ColumnSums sums, int parts) {
    int count = MOST_SUMS;
    while (count > 0 && !sums.to[count - 1])
        count--;
    if (count == 0 || sums.width == 0)
        return;
    launch_early(device, add_partials_kernel<float>, dim3(ceil_div(sums.width, WARP), count),
                 dim3(WARP, WARP), sums, (const float *)device->workspace, parts, sums.width);
    /* A matmul usually follows, and need not wait for these sums. */
    const void *first = sums.to[count - 1], *last = first;
    for (const void *to : sums.to) {
        first = to && to < first ? to : first;
        last = to > last ? to : last;
    }
    note_output(device, first, dtype_at(sums.type, last, sums.width));
}

template <typename T, int N, int ROWS>
static __global__ void __launch_bounds__(TILE_THREADS, SUM_BLOCKS)
    column_sum_kernel(ColumnSum op, float *partials) {
    await_previous_kernel();
    const RowWalk walk = walk_of<N>(op.rows, op.width);
    Floats<N> sum = {};
    for (int top = walk.first_row; top < walk.rows; top += ROWS * walk.step) {
        Held<T, N> x[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const int row = top + r * walk.step;
            x[r] = load_if<T, N>(walk.has(row), op.x, walk.at(row, op.stride));
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            sum = sum + widen(x[r]);
    }
    store_partial(block_partials(partials, 0, op.width), walk, sum);
}

template <typename T, int N> static int launch(Device *device, const ColumnSum &op) {
    constexpr int ROWS = 8 / sizeof(T);
    const dim3 grid = resident_grid(device, tile_grid(op.rows, op.width / N, ROWS), SUM_BLOCKS);
    launch_early(device, column_sum_kernel<T, N, ROWS>, grid, tile_block(), op,
                 partials_for(device, 1, grid.y, op.width));
    return grid.y;
}

void cuda_column_sum(Device *device, const ColumnSum *args) {
    ColumnSum op = *args;
    op.stride = op.stride ? op.stride : op.width;
    if (op.width && op.sums && op.rows <= FEW_ROWS) {
        WITH_TYPE(op.type, T,
                  launch_early(device, add_partials_kernel<T>, ceil_div(op.width, WARP),
                               dim3(WARP, WARP), ColumnSums{op.type, op.width, {op.sums}},
                               (const T *)op.x, (int)op.rows, op.stride));
        return;
    }
    const bool packed = op.width % PACK == 0 && op.stride % PACK == 0 && pack_aligned(op.x);
    int parts = 0;
    if (op.width && has_elements(op.rows, op.stride))
        WITH_TYPE(op.type, T, WITH_PACK(packed, N, parts = launch<T, N>(device, op)));
    add_partials(device, {op.type, op.width, {op.sums}}, parts);
}
