/* The ops that take LoRA adapters from the thin side to the wide one. */
#include "backend/cuda/launch.cuh"
#include "backend/cuda/lora/fragments.cuh"
#include "backend/cuda/tiles.cuh"

/* A thread takes EXPAND_ROWS rows of a pack of columns. */
enum { EXPAND_ROWS = 4, EXPAND_WARPS = 8, DIAGONAL_THREADS = 256 };

/* On the tensor cores a warp takes 32 rows of four packs, and a thread's rows lie 8 apart.
 * Otherwise a warp takes 32 packs of neighbouring rows. */
template <typename T, int N> constexpr bool USES_MMA = sizeof(T) == 2 && N == PACK;

/* A thread's rows are top, top + step and so on. Those past the end repeat the last one. */
struct Rows {
    int top, step, last;
    __device__ int64_t operator[](int r) const {
        return min(top + r * step, last);
    }
};

/* Adds one adapter's term, before its dropout. */
template <typename T, int N>
DEVICE_FN void add_term(const AdapterExpand &op, int adapter, Rows rows, int column,
                        Floats<N> (&terms)[EXPAND_ROWS]) {
    const Adapters &adapters = op.adapters;
    const T *thin = (const T *)op.thin + adapter * padded_rank(adapters.rank);
    const int64_t stride = thin_width(&adapters);
    const bool has_column = column < adapters.width;
    if constexpr (USES_MMA<T, N>) {
        float c[EXPAND_ROWS / 2][PAIRS][4] = {};
        for (int done = 0; done < adapters.rank; done += 8) {
            const int k = done + threadIdx.x / 4;
            Pack<uint32_t, PAIRS> weights = {};
            if (has_column && k < adapters.rank)
                weights = load_pack<uint32_t, PAIRS>(
                    (const T *)adapters.weights[adapter] + k * adapters.width + column, 0);
            uint32_t words[EXPAND_ROWS];
#pragma unroll
            for (int r = 0; r < EXPAND_ROWS; r++)
                words[r] = ((const uint32_t *)(thin + rows[r] * stride + done))[threadIdx.x % 4];
#pragma unroll
            for (int pair = 0; pair < PAIRS; pair++) {
                const uint32_t b = transposed(weights.at[pair]);
#pragma unroll
                for (int r = 0; r < EXPAND_ROWS; r += 2)
                    mma<T>(c[r / 2][pair], words[r], words[r + 1], b);
            }
        }
#pragma unroll
        for (int r = 0; r < EXPAND_ROWS; r++)
#pragma unroll
            for (int j = 0; j < N; j++)
                terms[r].at[j] += c[r / 2][j / 2][r % 2 * 2 + j % 2];
    } else {
#pragma unroll 4
        for (int k = 0; k < adapters.rank; k++) {
            const Floats<N> weights = widen(
                load_if<T, N>(has_column, adapters.weights[adapter], k * adapters.width + column));
#pragma unroll
            for (int r = 0; r < EXPAND_ROWS; r++) {
                const float factor = to_float(thin[rows[r] * stride + k]);
#pragma unroll
                for (int j = 0; j < N; j++)
                    terms[r].at[j] += factor * weights.at[j];
            }
        }
    }
}

/* Either way a block takes 32 rows of 32 packs. Whole warps stay, for their shuffles and matmuls.
 */
template <typename T, typename Wide, int N>
static __global__ void __launch_bounds__(WARP *EXPAND_WARPS, 2)
    adapter_expand_kernel(const __grid_constant__ AdapterExpand op) {
    await_previous_kernel();
    constexpr bool MMA = USES_MMA<T, N>;
    const int64_t width = op.adapters.width;
    const int lane = threadIdx.x, warp = threadIdx.y, block_top = blockIdx.x * WARP;
    const int column = (blockIdx.y * WARP + (MMA ? 4 * warp + lane % 4 : lane)) * N;
    const int first = MMA ? lane / 4 : warp * EXPAND_ROWS;
    const Rows rows = {block_top + first, MMA ? 8 : 1, (int)op.rows - 1};

    Held<Wide, N> old[EXPAND_ROWS];
#pragma unroll
    for (int r = 0; r < EXPAND_ROWS; r++)
        old[r] = load_if<Wide, N>(column < width, op.wide, rows[r] * width + column);
    const Mask<N> mask = mask_of<N>(op.dropout, column);
    Floats<N> sums[EXPAND_ROWS] = {};
    for (int adapter = 0; adapter < op.adapters.count; adapter++) {
        const Dropout dropout = adapter_dropout(op.dropout, adapter);
        const uint32_t row_word = row_words<WARP>(dropout, block_top, 1, (int)op.rows);
        Floats<N> terms[EXPAND_ROWS] = {};
        add_term<T, N>(op, adapter, rows, column, terms);
#pragma unroll
        for (int r = 0; r < EXPAND_ROWS; r++)
            sums[r] = sums[r] +
                      drop(terms[r], mask, __shfl_sync(ALL_LANES, row_word, first + r * rows.step));
    }
#pragma unroll
    for (int r = 0; r < EXPAND_ROWS; r++) {
        Floats<N> result = widen(old[r]);
#pragma unroll
        for (int j = 0; j < N; j++)
            result.at[j] += op.scale * sums[r].at[j];
        if (column < width && rows.top + r * rows.step < op.rows)
            store_floats<Wide, N>(op.wide, rows[r] * width + column, result);
    }
}

template <typename T, int N> static void launch_expand(Device *device, const AdapterExpand &op) {
    static_assert(EXPAND_WARPS * EXPAND_ROWS == WARP);
    launch_early(device,
                 op.wide_type == DTYPE_F32 ? adapter_expand_kernel<T, float, N>
                                           : adapter_expand_kernel<T, T, N>,
                 dim3(ceil_div(op.rows, WARP), ceil_div(op.adapters.width, WARP * N)),
                 dim3(WARP, EXPAND_WARPS), op);
}

void cuda_adapter_expand(Device *device, const AdapterExpand *op) {
    const Adapters &adapters = op->adapters;
    ASSERT(!adapters.transposed);
    bool packed = has_mma(device, adapters.type) && adapters.width % PACK == 0 &&
                  all_pack_aligned(op->thin, op->wide);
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
