/* What kernels are made of: element types, wide loads and stores, and sums in a fixed order. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

#include "backend/cuda/internal.h"

#define DEVICE_FN static __device__ __forceinline__

enum { WARP = 32 };
#define ALL_LANES 0xffffffffu

/* Runs a statement with `T` standing for the element type that a DType names:
 *
 *     WITH_TYPE(op->type, T, kernel<T><<<blocks, threads, 0, stream>>>(*op)); */
#define WITH_TYPE(dtype, T, ...)            \
    do {                                    \
        if ((dtype) == DTYPE_F16) {         \
            typedef __half T;               \
            __VA_ARGS__;                    \
        } else if ((dtype) == DTYPE_BF16) { \
            typedef __nv_bfloat16 T;        \
            __VA_ARGS__;                    \
        } else {                            \
            typedef float T;                \
            __VA_ARGS__;                    \
        }                                   \
    } while (0)

/* The same for a type that is known to be fp16 or bf16. */
#define WITH_16_BITS(dtype, T, ...)  \
    do {                             \
        if ((dtype) == DTYPE_F16) {  \
            typedef __half T;        \
            __VA_ARGS__;             \
        } else {                     \
            typedef __nv_bfloat16 T; \
            __VA_ARGS__;             \
        }                            \
    } while (0)

template <typename T> constexpr bool IS_FP16 = false;
template <> constexpr bool IS_FP16<__half> = true;
template <typename T> constexpr bool IS_BF16 = false;
template <> constexpr bool IS_BF16<__nv_bfloat16> = true;

DEVICE_FN float to_float(float x) {
    return x;
}

DEVICE_FN float to_float(__half x) {
    return __half2float(x);
}

DEVICE_FN float to_float(__nv_bfloat16 x) {
    return __bfloat162float(x);
}

/* Rounds to nearest even. */
template <typename T> DEVICE_FN T from_float(float x) {
    return T(x);
}

/* Packs: neighbouring elements that move in one access. Kernels take the count as `N`, which is
 * PACK where sizes and addresses allow and 1 elsewhere. A pack stays in its own type until it is
 * needed, which halves the registers that loads in flight take up. */
enum { PACK = 8 };

/* The largest power of two that divides `bytes`, up to 16. */
#define PACK_ALIGNMENT(bytes) (((bytes) | 16) & -((bytes) | 16))

template <typename T, int N> struct alignas(PACK_ALIGNMENT((int)sizeof(T) * N)) Pack { T at[N]; };

template <int N> using Floats = Pack<float, N>;

/* Whether packs can be moved at `address`. True of NULL, so optional arrays need no test. */
static inline bool pack_aligned(const void *address) {
    return (uintptr_t)address % 16 == 0;
}

/* Through whole words, as the compiler would copy a struct of halves piece by piece. */
template <typename P> DEVICE_FN void copy_pack(P *to, const P *from) {
    if constexpr (sizeof(P) % 16 == 0) {
#pragma unroll
        for (int i = 0; i < (int)sizeof(P) / 16; i++)
            ((uint4 *)to)[i] = ((const uint4 *)from)[i];
    } else if constexpr (sizeof(P) == 8) {
        *(uint2 *)to = *(const uint2 *)from;
    } else {
        *to = *from;
    }
}

/* The N elements from `index` on, of an array of T. */
template <typename T, int N> DEVICE_FN Pack<T, N> load_pack(const void *array, int64_t index) {
    Pack<T, N> pack;
    copy_pack(&pack, (const Pack<T, N> *)((const T *)array + index));
    return pack;
}

template <typename T, int N>
DEVICE_FN void store_pack(void *array, int64_t index, Pack<T, N> pack) {
    copy_pack((Pack<T, N> *)((T *)array + index), &pack);
}

template <typename T, int N> DEVICE_FN Floats<N> widen(Pack<T, N> pack) {
    Floats<N> values;
#pragma unroll
    for (int i = 0; i < N; i++)
        values.at[i] = to_float(pack.at[i]);
    return values;
}

/* One instruction rounds two values. */
DEVICE_FN void narrow_pair(__half *to, const float *from) {
    *(__half2 *)to = __floats2half2_rn(from[0], from[1]);
}

DEVICE_FN void narrow_pair(__nv_bfloat16 *to, const float *from) {
    *(__nv_bfloat162 *)to = __floats2bfloat162_rn(from[0], from[1]);
}

template <typename T, int N> DEVICE_FN Pack<T, N> narrow(Floats<N> values) {
    Pack<T, N> pack;
    if constexpr (sizeof(T) == 2 && N % 2 == 0) {
#pragma unroll
        for (int i = 0; i < N; i += 2)
            narrow_pair(&pack.at[i], &values.at[i]);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++)
            pack.at[i] = from_float<T>(values.at[i]);
    }
    return pack;
}

template <typename T, int N> DEVICE_FN Floats<N> load_floats(const void *array, int64_t index) {
    return widen(load_pack<T, N>(array, index));
}

template <typename T, int N>
DEVICE_FN void store_floats(void *array, int64_t index, Floats<N> values) {
    store_pack(array, index, narrow<T>(values));
}

/* Reductions. Every thread of the warp or block takes part, and all get the same bits. */

template <typename T> DEVICE_FN T warp_sum(T x) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

/* Passes over NaN, as fmaxf does. */
DEVICE_FN float warp_max(float x) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}

/* For a one-dimensional block of whole warps: lane w of every warp gets warp w's `x`, and the
 * remaining lanes get `neutral`. */
template <typename T> DEVICE_FN T exchange_between_warps(T x, T neutral) {
    __shared__ T of_warp[WARP];
    const unsigned lane = threadIdx.x % WARP;
    __syncthreads(); /* the previous exchange has been read */
    if (lane == 0)
        of_warp[threadIdx.x / WARP] = x;
    __syncthreads();
    return lane < blockDim.x / WARP ? of_warp[lane] : neutral;
}

template <typename T> DEVICE_FN T block_sum(T x) {
    return warp_sum(exchange_between_warps(warp_sum(x), T(0)));
}

DEVICE_FN float block_max(float x) {
    return warp_max(exchange_between_warps(warp_max(x), -INFINITY));
}
