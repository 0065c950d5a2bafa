/* How a block reads a row of logits: its softmax, and the order of its columns.
 *
 * A block may pass over its row several times. Only the first pass goes to memory: for a vocabulary
 * the block fills an SM, whose cache holds the row. */
#pragma once

#include "backend/cuda/approximate.cuh"
#include "backend/cuda/tiles.cuh"

enum { MOST_THREADS = 1024 };
enum { QUAD = 4, IN_FLIGHT = 4 }; /* logits in 16 bytes; loads that a thread issues together */

static inline int threads_for(int64_t packs) {
    return min64(round_up(ceil_div(packs, IN_FLIGHT), WARP), MOST_THREADS);
}

/* The logits of one softmax. Packs are read only where `step` is 1 and the row is padded to them.
 */
struct Logits {
    const float *first;
    int64_t count, step;
};

/* Calls visit(index, pack) on this thread's share of the packs. Logits past the end read `fill`. */
template <int N, typename Visit>
DEVICE_FN void for_each_pack(Logits logits, float fill, Visit visit) {
    const int stride = blockDim.x * N;
    for (int64_t base = threadIdx.x * N; base < logits.count; base += IN_FLIGHT * stride) {
        Floats<N> x[IN_FLIGHT];
#pragma unroll
        for (int p = 0; p < IN_FLIGHT; p++) {
            const int64_t index = base + p * stride;
            x[p] =
                widen(load_if<float, N>(index < logits.count, logits.first, index * logits.step));
        }
#pragma unroll
        for (int p = 0; p < IN_FLIGHT; p++) {
            const int64_t index = base + p * stride;
            const int left = min64(logits.count - index, N);
            if (left <= 0)
                break;
#pragma unroll
            for (int i = 1; i < N; i++)
                x[p].at[i] = i < left ? x[p].at[i] : fill;
            visit(index, x[p]);
        }
    }
}

/* The peak is kept apart from the logarithm, as their sum would round away small losses. */
struct LogitSoftmax {
    float peak, sum; /* of exp(logit - peak); NaN if a logit is NaN or +inf */

    __device__ float chance(float logit) const {
        return quick_exp(logit - peak) * quick_reciprocal(sum);
    }
    __device__ float log_chance(float logit) const {
        return logit - peak - logf(sum);
    }
};

template <int N> DEVICE_FN LogitSoftmax softmax_of(Logits logits) {
    float peak = -INFINITY, sum = 0;
    for_each_pack<N>(logits, -INFINITY, [&](int64_t, Floats<N> x) {
#pragma unroll
        for (int i = 0; i < N; i++)
            peak = fmaxf(peak, x.at[i]);
    });
    peak = block_max(peak);
    for_each_pack<N>(logits, -INFINITY, [&](int64_t, Floats<N> x) {
#pragma unroll
        for (int i = 0; i < N; i++)
            sum += quick_exp(x.at[i] - peak);
    });
    return {peak, block_sum(sum)};
}

/* A logit and its column as one number that is larger for the better candidate, and never 0. */
typedef unsigned long long Rank;
constexpr Rank ABOVE_ALL = ~0ull;

DEVICE_FN Rank rank_of(float logit, int64_t column) {
    const uint32_t bits = __float_as_uint(logit + 0.0f); /* -0 ties with 0 */
    return (Rank)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | (uint32_t)(INT32_MAX - column);
}

DEVICE_FN int32_t column_of(Rank rank) {
    return INT32_MAX - (int32_t)(uint32_t)rank;
}

/* This thread's best candidate under `limit`, or 0. */
template <int N> DEVICE_FN Rank best_below(Logits logits, Rank limit) {
    Rank best = 0;
    for_each_pack<N>(logits, -INFINITY, [&](int64_t column, Floats<N> x) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const Rank rank = rank_of(x.at[i], column + i);
            best = rank < limit && rank > best ? rank : best;
        }
    });
    return best;
}

DEVICE_FN Rank warp_best(Rank rank) {
#if __CUDA_ARCH__ >= 800
    const uint32_t upper = __reduce_max_sync(ALL_LANES, (uint32_t)(rank >> 32));
    return (Rank)upper << 32 |
           __reduce_max_sync(ALL_LANES, rank >> 32 == upper ? (uint32_t)rank : 0u);
#else
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        rank = max(rank, __shfl_xor_sync(ALL_LANES, rank, step));
    return rank;
#endif
}

DEVICE_FN Rank block_best(Rank rank) {
    return warp_best(exchange_between_warps(warp_best(rank), Rank(0)));
}
