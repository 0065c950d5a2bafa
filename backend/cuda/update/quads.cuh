/* What the optimizers' kernels share. A thread takes a quad, four neighbouring elements, so that a
 * block takes one element for each of the lanes in which backend/update_math.h makes its sums. */
#pragma once

#include <string.h>

#include "backend/cuda/tiles.cuh"
#include "backend/update_math.h"

enum { QUAD = 4, THREADS = SUM_LANES / QUAD };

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
