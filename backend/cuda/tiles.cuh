/* How the memory-bound kernels walk a matrix.
 *
 * A thread keeps one pack of columns and goes down the rows. So whatever belongs to a column (a
 * bias, a dropout word, a running sum) stays in its registers, and a warp always lies within one
 * row. It loads a tile of several rows before it uses any, to cover the latency of memory. */
#pragma once

#include <string.h>

#include "backend/cuda/launch.cuh"

enum { TILE_THREADS = 256, TILE_WARPS = TILE_THREADS / WARP, MOST_BLOCKS_DOWN = 65535 };

/* Runs a statement with `N` standing for PACK if `packed`, and for 1 if not. */
#define WITH_PACK(packed, N, ...)   \
    do {                            \
        if (packed) {               \
            constexpr int N = PACK; \
            __VA_ARGS__;            \
        } else {                    \
            constexpr int N = 1;    \
            __VA_ARGS__;            \
        }                           \
    } while (0)

template <typename... Arrays> static inline bool all_pack_aligned(Arrays... arrays) {
    return (pack_aligned(arrays) && ...);
}

/* Whether there is any work. Kernels count rows and columns in 32 bits, and elements in 64. */
static inline bool has_elements(int64_t rows, int64_t stride) {
    ASSERT(rows < 1 << 30 && stride < 1 << 30);
    return rows > 0 && stride > 0;
}

/* A block is a warp wide. */
static inline dim3 tile_block(void) {
    return dim3(WARP, TILE_WARPS);
}

/* A block for each tile of `tile_rows` rows a thread. */
static inline dim3 tile_grid(int64_t rows, int64_t packs, int tile_rows) {
    return dim3(ceil_div(packs, WARP),
                min64(ceil_div(rows, TILE_WARPS * tile_rows), MOST_BLOCKS_DOWN));
}

/* A grid of few, long-lived blocks, so that each thread sets up and sums its columns only once
 * for many rows. If possible all blocks are on the GPU at once. Otherwise there are so many waves
 * that a half-empty last one costs little. */
static inline dim3 resident_grid(Device *device, dim3 grid, int blocks_per_sm) {
    enum { WAVES = 8 };
    const int64_t places = device->gpu.sm_count * blocks_per_sm;
    const bool fills = places % grid.x <= places / 8;
    return dim3(grid.x, min64(grid.y, fills ? places / grid.x : ceil_div(WAVES * places, grid.x)));
}

/* A thread's part of the matrix. Threads take rows in turn, so their counts differ by one at
 * most. */
struct RowWalk {
    int rows, column, first_row, step;
    bool inside; /* threads past the last column stay on, for shuffles and barriers */

    __device__ bool has(int row) const {
        return inside && row < rows;
    }
    __device__ int64_t at(uint32_t row, uint32_t stride) const {
        return (uint64_t)row * stride + (uint32_t)column; /* one instruction */
    }
};

template <int N> DEVICE_FN RowWalk walk_of(int rows, int width) {
    const int column = (blockIdx.x * blockDim.x + threadIdx.x) * N;
    const int first_row = blockIdx.y * blockDim.y + threadIdx.y, step = gridDim.y * blockDim.y;
    return {rows, column, first_row, step, column < width};
}

/* A pack that waits in registers, as whole words. Held as 16-bit elements it would be taken apart
 * right after its load, which waits for the load and doubles the registers. */
template <typename T, int N> struct Held { Pack<uint32_t, (sizeof(T) * N + 3) / 4> words; };

template <typename T, int N> DEVICE_FN Held<T, N> hold(Pack<T, N> pack) {
    Held<T, N> held = {};
    memcpy(&held, &pack, sizeof pack);
    return held;
}

DEVICE_FN float element_of(float, uint32_t word, bool) {
    return __uint_as_float(word);
}

DEVICE_FN float element_of(__half, uint32_t word, bool upper) {
    return __half2float(__ushort_as_half(upper ? word >> 16 : word));
}

DEVICE_FN float element_of(__nv_bfloat16, uint32_t word, bool upper) {
    return __uint_as_float(upper ? word & 0xffff0000u : word << 16);
}

template <typename T, int N> DEVICE_FN Floats<N> widen(Held<T, N> held) {
    Floats<N> x;
#pragma unroll
    for (int i = 0; i < N; i++)
        x.at[i] = element_of(T(), held.words.at[i * sizeof(T) / 4], i % 2);
    return x;
}

/* Zeros unless `wanted` and there is such an array. */
template <typename T, int N>
DEVICE_FN Held<T, N> load_if(bool wanted, const void *array, int64_t index) {
    Held<T, N> held = {};
    if (wanted && array) {
        if constexpr (sizeof(T) * N == 2)
            held.words.at[0] = ((const uint16_t *)array)[index];
        else
            copy_pack(&held, (const Held<T, N> *)((const T *)array + index));
    }
    return held;
}

/* A branch round the store would also take in the arithmetic that only it needs, and keep the rows
 * of a tile from overlapping. So the store itself has the condition. */
template <typename T, int N>
DEVICE_FN void store_if(bool wanted, void *array, int64_t index, Held<T, N> held) {
    T *to = (T *)array + index;
    const uint32_t *word = held.words.at;
    if constexpr (sizeof(T) * N == 16)
        asm volatile(
            "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::
                "r"((int)wanted),
            "l"(to), "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3]));
    else if constexpr (sizeof(T) * N == 8)
        asm volatile(
            "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(
                (int)wanted),
            "l"(to), "r"(word[0]), "r"(word[1]));
    else if constexpr (sizeof(T) * N == 4)
        asm volatile(
            "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"((int)wanted),
            "l"(to), "r"(word[0]));
    else if (wanted)
        copy_pack((Pack<T, N> *)to, (const Pack<T, N> *)&held);
}

template <typename T, int N>
DEVICE_FN void store_if(bool wanted, void *array, int64_t index, Floats<N> values) {
    store_if(wanted, array, index, hold(narrow<T>(values)));
}

/* Chooses the type at run time, for outputs that do not deserve a kernel of their own. It costs
 * little, as the branch is uniform and nothing waits for a store. */
template <int N> DEVICE_FN void store_as(DType type, void *array, int64_t index, Floats<N> values) {
    WITH_TYPE(type, T, store_floats<T>(array, index, values));
}

#define PACKWISE(op)                                                                \
    template <int N> DEVICE_FN Floats<N> operator op(Floats<N> a, Floats<N> b) {    \
        _Pragma("unroll") for (int i = 0; i < N; i++) a.at[i] = a.at[i] op b.at[i]; \
        return a;                                                                   \
    }                                                                               \
    template <int N> DEVICE_FN Floats<N> operator op(Floats<N> a, float b) {        \
        _Pragma("unroll") for (int i = 0; i < N; i++) a.at[i] = a.at[i] op b;       \
        return a;                                                                   \
    }
PACKWISE(+)
PACKWISE(-)
PACKWISE(*)
#undef PACKWISE

template <int N> DEVICE_FN float pack_sum(Floats<N> x) {
    float sum = x.at[0];
#pragma unroll
    for (int i = 1; i < N; i++)
        sum += x.at[i];
    return sum;
}

/* Dropout over one thread's columns. */
template <int N> struct Mask {
    uint32_t columns[N], threshold;
    float gain;
};

template <int N> DEVICE_FN Mask<N> mask_of(Dropout dropout, int column) {
    Mask<N> mask = {{}, dropout_threshold(dropout), 1};
    if (mask.threshold) {
        mask.gain = dropout_gain(dropout);
#pragma unroll
        for (int i = 0; i < N; i++)
            mask.columns[i] = dropout_column(column + i);
    }
    return mask;
}

/* A row's word takes some fifty instructions, so a warp makes a tile's all at once: lane r returns
 * that of row `first + r * step`. */
template <int ROWS> DEVICE_FN uint32_t row_words(Dropout dropout, int first, int step, int rows) {
    const int lane = threadIdx.x % WARP;
    const int row = first + lane * step;
    return dropout.rate > 0 && lane < ROWS && row < rows ? dropout_row(dropout, row, 0) : 0;
}

/* The multiplication is never fused with a later addition, so results have the same bits as on
 * the CPU. */
template <int N> DEVICE_FN Floats<N> drop(Floats<N> x, const Mask<N> &mask, uint32_t row_word) {
    if (mask.threshold) {
#pragma unroll
        for (int i = 0; i < N; i++)
            x.at[i] = dropout_keeps(row_word, mask.columns[i], mask.threshold)
                          ? __fmul_rn(x.at[i], mask.gain)
                          : 0;
    }
    return x;
}

/* Column sums take two steps. Each row of the grid leaves a row of partial sums in the workspace,
 * and add_partials adds those up. One kernel can make several sums, laid out [sum, part, width]. */
enum { MOST_SUMS = 3 };

struct ColumnSums {
    DType type;
    int64_t width;
    void *to[MOST_SUMS]; /* NULL for one that is not wanted */
};

static inline float *partials_for(Device *device, int64_t sums, int64_t parts, int64_t width) {
    ASSERT(sums * parts * width * (int64_t)sizeof(float) <= device_workspace_bytes(DEVICE_CUDA));
    return (float *)device->workspace;
}

/* With no parts, it writes zeros. */
void add_partials(Device *device, ColumnSums sums, int parts);

DEVICE_FN float *block_partials(float *partials, int sum, int64_t width) {
    return partials + ((int64_t)sum * gridDim.y + blockIdx.y) * width;
}

/* Adds `x` down the block's rows of threads, and stores it. Every thread takes part. */
template <int N, int THREADS = TILE_THREADS>
DEVICE_FN void store_partial(float *to, RowWalk walk, Floats<N> x) {
    __shared__ Floats<N> below[THREADS];
    __syncthreads();
    if (threadIdx.y > 0)
        below[(threadIdx.y - 1) * blockDim.x + threadIdx.x] = x;
    __syncthreads();
    if (threadIdx.y == 0 && walk.inside) {
#pragma unroll 1
        for (unsigned y = 1; y < blockDim.y; y++)
            x = x + below[(y - 1) * blockDim.x + threadIdx.x];
        store_pack(to, walk.column, x);
    }
}
