/* How a kernel writes a tile of its result as Fp8Copies.
 *
 * Threads store their rows as in tiles.cuh, and leave the same bytes in shared memory. When the
 * tile is whole they read it back by columns, so that both copies are stored in whole lines. */
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/tiles.cuh"

enum { COPIED_ROWS = TRANSPOSED_MULTIPLE };

/* The conversion saturates, which would hide an overflow; infinity times zero is NaN. */
template <DType TYPE, int N> DEVICE_FN Held<uint8_t, N> narrow_to_bytes(Floats<N> z) {
    const auto at = [&](int i) { return i < N ? fmaf(z.at[i], 0, z.at[i]) : 0; };
    Held<uint8_t, N> bytes;
#pragma unroll
    for (int i = 0; 4 * i < N; i++) {
        const float4 four = {at(4 * i), at(4 * i + 1), at(4 * i + 2), at(4 * i + 3)};
        bytes.words.at[i] =
            TYPE == DTYPE_E4M3 ? __nv_fp8x4_e4m3(four).__x : __nv_fp8x4_e5m2(four).__x;
    }
    return bytes;
}

template <int N> DEVICE_FN Floats<N> rounded_to_fp16(Floats<N> z) {
    return widen(hold(narrow<__half>(z)));
}

/* Byte `i` of each of four words. */
DEVICE_FN uint32_t bytes_at(int i, const uint32_t *words) {
    const uint32_t pairs = i < 2 ? 0x5140 : 0x7362, halves = i % 2 ? 0x7632 : 0x5410;
    return __byte_perm(__byte_perm(words[0], words[1], pairs),
                       __byte_perm(words[2], words[3], pairs), halves);
}

/* The tile of COPIED_ROWS x COLUMNS whose corner is at (top, left). A `gated` matrix has two halves
 * of `width` columns, and the tile has the same columns of both. */
template <DType TYPE, int COLUMNS> struct Fp8Tile {
    Fp8Copies copies;
    int rows, width;
    bool gated;
    int top, left;
    uint8_t *shared; /* rows of `pitch` bytes, at multiples of 16 */
    int pitch;

    enum { RUN = 16 }; /* the rows that one thread transposes */

    /* Each run of rows has its own order of columns, which spreads a column over the banks. */
    __device__ uint8_t *shared_at(int row, int half, int column) const {
        return shared + row * pitch + half * COLUMNS + (column ^ (row & -RUN));
    }

    template <int N>
    __device__ void store(const RowWalk &walk, int row, int half, Floats<N> values) const {
        const Held<uint8_t, N> bytes =
            narrow_to_bytes<TYPE>(gated ? rounded_to_fp16(values) : values);
        store_if(walk.has(row), copies.plain, walk.at(row, width << gated) + half * width, bytes);
        keep(walk, row, half, bytes);
    }

    template <int N>
    __device__ void keep(const RowWalk &walk, int row, int half, Held<uint8_t, N> bytes) const {
        if (walk.has(row))
            *(Held<uint8_t, N> *)shared_at(row - top, half, walk.column - left) = bytes;
    }

    /* `warps` warps call this, after a barrier that follows their stores. */
    __device__ void store_transposed(int warp, int warps, int lane) const {
        constexpr int RUNS = COPIED_ROWS / RUN, STRIP = WARP / RUNS * 4, STRIPS = COLUMNS / STRIP;
        static_assert(FP8_MULTIPLE % STRIP == 0);
        const int first_row = lane % RUNS * RUN, live_rows = rows - top - first_row;
        const int64_t stride = transposed_width(rows);
        if (!copies.transposed || top >= rows)
            return;

        for (int strip = warp; strip < STRIPS << gated; strip += warps) {
            const int half = strip / STRIPS, column = strip % STRIPS * STRIP + lane / RUNS * 4;
            if (left + column >= width)
                continue;
            const uint8_t *from = shared_at(first_row, half, column);
            uint32_t words[RUN];
#pragma unroll
            for (int r = 0; r < RUN; r++)
                words[r] = r < live_rows ? *(const uint32_t *)(from + r * pitch) : 0;

            uint8_t *to = (uint8_t *)copies.transposed + (half * width + left + column) * stride +
                          top + first_row;
#pragma unroll
            for (int c = 0; c < 4; c++)
                *(uint4 *)(to + c * stride) = {bytes_at(c, words), bytes_at(c, words + 4),
                                               bytes_at(c, words + 8), bytes_at(c, words + 12)};
        }
    }
};

/* For a kernel whose blocks have too few rows for a tile. It stores the plain copy of a rounded
 * result, and transpose_copy then makes the other. */
template <DType TYPE, int N>
DEVICE_FN void store_plain_copy(Fp8Copies copies, int64_t index, Floats<N> values) {
    store_if(true, copies.plain, index, narrow_to_bytes<TYPE>(rounded_to_fp16(values)));
}

void transpose_copy(Device *device, Fp8Copies copies, int64_t rows, int64_t width);

/* The activation's ops, when they write copies. */
void activate_to_fp8(Device *device, const Activation &op);
void activate_backward_to_fp8(Device *device, const ActivationBackward &back);
