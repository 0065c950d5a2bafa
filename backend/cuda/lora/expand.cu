/* The ops that take LoRA adapters from the thin side to the wide one. */
#include "backend/cuda/launch.cuh"
#include "backend/cuda/tiles.cuh"

enum { EXPAND_ROWS = 4, EXPAND_WARPS = 8, DIAGONAL_THREADS = 256 };

/* One adapter's term for N columns of EXPAND_ROWS rows. Rows past the end repeat the last one. */
template <typename T, int N>
DEVICE_FN void expand_one(const AdapterExpand &op, int adapter, int top, int column,
                          Floats<N> (&terms)[EXPAND_ROWS]) {
    const Adapters &adapters = op.adapters;
    const int64_t first = adapter * padded_rank(adapters.rank);
    for (int done = 0; done < adapters.rank; done += N) {
        Pack<T, N> thin[EXPAND_ROWS];
#pragma unroll
        for (int r = 0; r < EXPAND_ROWS; r++)
            thin[r] = load_pack<T, N>(op.thin, min64(top + r, op.rows - 1) * thin_width(&adapters) +
                                                   first + done);
#pragma unroll
        for (int k = 0; k < N; k++) {
            const Floats<N> weights =
                widen(load_if<T, N>(done + k < adapters.rank, adapters.weights[adapter],
                                    (done + k) * adapters.width + column));
#pragma unroll
            for (int r = 0; r < EXPAND_ROWS; r++)
#pragma unroll
                for (int j = 0; j < N; j++)
                    terms[r].at[j] += to_float(thin[r].at[k]) * weights.at[j];
        }
    }
}

template <typename T, typename Wide, int N>
static __global__ void __launch_bounds__(WARP *EXPAND_WARPS, 2)
    adapter_expand_kernel(const __grid_constant__ AdapterExpand op) {
    await_previous_kernel();
    const int64_t width = op.adapters.width;
    const int column = (blockIdx.y * WARP + threadIdx.x) * N;
    const int top = (blockIdx.x * EXPAND_WARPS + threadIdx.y) * EXPAND_ROWS;
    if (column >= width || top >= op.rows)
        return;

    Floats<N> sums[EXPAND_ROWS];
#pragma unroll
    for (int r = 0; r < EXPAND_ROWS; r++)
        sums[r] = load_floats<Wide, N>(op.wide, min64(top + r, op.rows - 1) * width + column);
    for (int adapter = 0; adapter < op.adapters.count; adapter++) {
        Floats<N> terms[EXPAND_ROWS] = {};
        expand_one<T, N>(op, adapter, top, column, terms);
        const Dropout dropout = adapter_dropout(op.dropout, adapter);
        const Mask<N> mask = mask_of<N>(dropout, column);
#pragma unroll
        for (int r = 0; r < EXPAND_ROWS; r++) {
            const uint32_t row_word =
                dropout.rate > 0 ? dropout_row(dropout, min64(top + r, op.rows - 1), 0) : 0;
            const Floats<N> kept = drop(terms[r], mask, row_word);
#pragma unroll
            for (int j = 0; j < N; j++)
                sums[r].at[j] += op.scale * kept.at[j];
        }
    }
#pragma unroll
    for (int r = 0; r < EXPAND_ROWS; r++)
        if (top + r < op.rows)
            store_floats<Wide, N>(op.wide, (top + r) * width + column, sums[r]);
}

template <typename T, int N> static void launch_expand(Device *device, const AdapterExpand &op) {
    const dim3 grid(ceil_div(op.rows, EXPAND_WARPS * EXPAND_ROWS),
                    ceil_div(op.adapters.width, WARP * N));
    launch_early(device,
                 op.wide_type == DTYPE_F32 ? adapter_expand_kernel<T, float, N>
                                           : adapter_expand_kernel<T, T, N>,
                 grid, dim3(WARP, EXPAND_WARPS), op);
}

void cuda_adapter_expand(Device *device, const AdapterExpand *op) {
    const Adapters &adapters = op->adapters;
    ASSERT(!adapters.transposed);
    bool packed = adapters.width % PACK == 0 && all_pack_aligned(op->thin, op->wide);
    for (int i = 0; i < adapters.count; i++)
        packed &= pack_aligned(adapters.weights[i]);
    if (has_elements(op->rows, adapters.width))
        WITH_TYPE(adapters.type, T, WITH_PACK(packed, N, launch_expand<T, N>(device, *op)));
}

template <typename Word>
static __global__ void block_diagonal_kernel(const __grid_constant__ BlockDiagonal op) {
    await_previous_kernel();
    const Adapters &adapters = op.adapters;
    const int columns = (int)thin_width(&adapters), padded = (int)padded_rank(adapters.rank);
    const int64_t at = (int64_t)blockIdx.x * DIAGONAL_THREADS + threadIdx.x;
    if (at >= op.rows * columns)
        return;
    const int column = (int)(at % columns), adapter = column / padded, k = column % padded;
    const int64_t row = at / columns - adapters.first_columns[adapter];
    const bool is_inside = k < adapters.rank && row >= 0 && row < adapters.width;
    ((Word *)op.out)[at] =
        is_inside ? ((const Word *)adapters.weights[adapter])[row * adapters.rank + k] : 0;
}

void cuda_block_diagonal(Device *device, const BlockDiagonal *op) {
    ASSERT(op->adapters.transposed);
    if (has_elements(op->rows, thin_width(&op->adapters)))
        launch_early(device,
                     op->adapters.type == DTYPE_F32 ? block_diagonal_kernel<uint32_t>
                                                    : block_diagonal_kernel<uint16_t>,
                     ceil_div(op->rows * thin_width(&op->adapters), DIAGONAL_THREADS),
                     DIAGONAL_THREADS, *op);
}
