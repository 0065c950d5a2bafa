/* Gathers rows from embedding tables, and scatters their gradients back. */
#include "backend/cuda/tiles.cuh"

enum { GATHER_ROWS = 2 };

template <typename T, int N>
static __global__ void __launch_bounds__(TILE_THREADS) gather_kernel(Gather op) {
    await_previous_kernel();
    const RowWalk walk = walk_of<N>(op.rows, op.width);
    if (!walk.inside)
        return;
    for (int top = walk.first_row; top < walk.rows; top += GATHER_ROWS * walk.step) {
        Held<T, N> found[GATHER_ROWS][GATHER_TABLES];
#pragma unroll
        for (int r = 0; r < GATHER_ROWS; r++) {
            const int row = top + r * walk.step;
#pragma unroll
            for (int t = 0; t < GATHER_TABLES; t++) {
                const int id = op.from[t].table && row < op.rows ? op.from[t].ids[row] : -1;
                found[r][t] =
                    load_if<T, N>(id >= 0, op.from[t].table, walk.at(id, op.table_stride));
            }
        }
#pragma unroll
        for (int r = 0; r < GATHER_ROWS; r++) {
            const int row = top + r * walk.step;
            Floats<N> sum = {};
#pragma unroll
            for (int t = 0; t < GATHER_TABLES; t++)
                sum = sum + widen(found[r][t]);
            if (row < op.rows)
                store_as(op.out_type, op.out, walk.at(row, op.out_stride), sum);
        }
    }
}

template <typename T, int N> static void launch_gather(Device *device, const Gather &op) {
    const dim3 grid = tile_grid(op.rows, op.width / N, GATHER_ROWS);
    launch_early(device, gather_kernel<T, N>, grid, tile_block(), op);
}

void cuda_gather(Device *device, const Gather *args) {
    Gather op = *args;
    op.table_stride = op.table_stride ? op.table_stride : op.width;
    op.out_stride = op.out_stride ? op.out_stride : op.width;
    bool packed = (op.width | op.table_stride | op.out_stride) % PACK == 0 && pack_aligned(op.out);
    for (int t = 0; t < GATHER_TABLES; t++)
        packed = packed && pack_aligned(op.from[t].table);
    if (op.width && has_elements(op.rows, max64(op.table_stride, op.out_stride)))
        WITH_TYPE(op.type, T, WITH_PACK(packed, N, launch_gather<T, N>(device, op)));
}

/* In sorted order the rows of one id form a run, which the thread at its start adds up. A word's
 * run is a row or two, but a token type's is half the batch. So a first kernel cuts the order into
 * equal stretches and sums each that lies within a run, and a long run is crossed a stretch at a
 * time. A `place` is an index into the sorted order. */
enum { SHORTEST_STRETCH = 32, SCATTER_ROWS = 8 };

struct Stretches {
    int64_t length, count;
    float *sums; /* [count, width] */
};

DEVICE_FN int32_t id_at(const Scatter &op, int64_t place) {
    return op.lookup.ids[op.lookup.order[place]];
}

/* The first place after `begin` with another id. */
DEVICE_FN int64_t run_end(const Scatter &op, int64_t begin, int32_t id) {
    int64_t low = begin + 1, high = op.rows;
    if (low == high || id_at(op, low) != id)
        return low;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (id_at(op, middle) == id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The sum of rows order[begin] to order[end - 1] of `column`; with no order, begin to end - 1. */
template <typename T, int N>
DEVICE_FN Floats<N> sum_rows(const T *column, int64_t width, const int32_t *order, int64_t begin,
                             int64_t end) {
    Floats<N> sum = {};
    for (int64_t top = begin; top < end; top += SCATTER_ROWS) {
        Held<T, N> x[SCATTER_ROWS];
#pragma unroll
        for (int r = 0; r < SCATTER_ROWS; r++) {
            const bool live = top + r < end;
            x[r] = load_if<T, N>(live, column, (live && order ? order[top + r] : top + r) * width);
        }
#pragma unroll
        for (int r = 0; r < SCATTER_ROWS; r++)
            sum = sum + widen(x[r]);
    }
    return sum;
}

template <typename T, int N>
static __global__ void __launch_bounds__(TILE_THREADS)
    sum_stretches(Scatter op, Stretches stretches) {
    await_previous_kernel();
    const RowWalk walk = walk_of<N>(stretches.count, op.width);
    if (!walk.inside)
        return;
    const T *dy = (const T *)op.dy + walk.column;
    for (int64_t s = walk.first_row; s < stretches.count; s += walk.step) {
        const int64_t begin = s * stretches.length, end = begin + stretches.length;
        if (id_at(op, begin) == id_at(op, end - 1))
            store_pack(stretches.sums, s * op.width + walk.column,
                       sum_rows<T, N>(dy, op.width, op.lookup.order, begin, end));
    }
}

template <typename T, int N>
static __global__ void __launch_bounds__(TILE_THREADS, 2)
    sum_runs(Scatter op, Stretches stretches) {
    await_previous_kernel();
    const RowWalk walk = walk_of<N>(op.rows, op.width);
    if (!walk.inside)
        return;
    const T *dy = (const T *)op.dy + walk.column;
    for (int64_t begin = walk.first_row; begin < op.rows; begin += walk.step) {
        const int32_t id = id_at(op, begin);
        if (id == op.frozen_id || (begin > 0 && id_at(op, begin - 1) == id))
            continue;
        const int64_t end = run_end(op, begin, id), at = walk.at(id, op.width);
        const int64_t first = ceil_div(begin, stretches.length), last = end / stretches.length;

        Floats<N> sum = sum_rows<T, N>(dy, op.width, op.lookup.order, begin,
                                       first < last ? first * stretches.length : end);
        if (first < last) {
            sum =
                sum + sum_rows<float, N>(stretches.sums + walk.column, op.width, NULL, first, last);
            sum = sum + sum_rows<T, N>(dy, op.width, op.lookup.order, last * stretches.length, end);
        }
        if (op.add)
            WITH_TYPE(op.table_type, U, sum = sum + load_floats<U, N>(op.dtable, at));
        store_as(op.table_type, op.dtable, at, sum);
    }
}

template <typename T, int N> static void launch_scatter(Device *device, const Scatter &op) {
    const int64_t room = device_workspace_bytes(DEVICE_CUDA) / (op.width * sizeof(float));
    const int64_t length = max64(SHORTEST_STRETCH, op.rows / (room + 1) + 1),
                  count = op.rows / length;
    const Stretches stretches = {length, count, partials_for(device, 1, count, op.width)};
    if (count)
        launch_early(device, sum_stretches<T, N>, tile_grid(count, op.width / N, 1), tile_block(),
                     op, stretches);
    launch_early(device, sum_runs<T, N>, tile_grid(op.rows, op.width / N, 1), tile_block(), op,
                 stretches);
}

void cuda_scatter(Device *device, const Scatter *op) {
    if (!op->add)
        device_zero(device, op->dtable, op->table_rows * op->width * dtype_size(op->table_type));
    const bool packed = op->width % PACK == 0 && all_pack_aligned(op->dy, op->dtable);
    if (has_elements(op->rows, op->width))
        WITH_TYPE(op->type, T, WITH_PACK(packed, N, launch_scatter<T, N>(device, *op)));
}
