/* Cross attention in one step of generation, in 16 bits. The beams of a source share their keys,
 * and without tensor cores their arithmetic would take longer than streaming the cache does.
 *
 * A block takes one head of up to 8 queries. Its warps take the keys in turn, each with a softmax
 * of its own, and merge those at the end. Operands go from global memory straight to the tensor
 * cores, as lora/fragments.cuh describes, so a lane's row is a key when it loads, and otherwise a
 * query. */
#include <float.h>

#include "backend/cuda/approximate.cuh"
#include "backend/cuda/attention/cached.cuh"
#include "backend/cuda/lora/fragments.cuh"

enum {
    WARPS = 4,
    THREADS = WARPS * WARP,
    QUERIES = 8,
    FRAGMENT_KEYS = 8,
    MEMBERS = 4,            /* the lanes that hold a row */
    CHUNK = MEMBERS * PACK, /* the columns that they load at once */
    CHUNKS_IN_FLIGHT = 4,   /* of keys, and as many of values */
};

/* The probabilities of two keys as an mma's first operand. Its upper rows have them rounded to 16
 * bits and its lower rows what that lost, so together they are nearly as exact as in fp32. */
template <typename T> struct SplitPair {
    uint32_t upper, lower;

    __device__ explicit SplitPair(Floats<2> exact) {
        const Held<T, 2> rounded = hold(narrow<T>(exact));
        upper = rounded.words.at[0];
        lower = hold(narrow<T>(exact - widen(rounded))).words.at[0];
    }
};

/* A step reads the cache only once, so L2 should evict it before the activations and weights. */
template <typename T> DEVICE_FN Held<T, PACK> load_streaming(const T *from) {
    const uint4 words = __ldcs((const uint4 *)from);
    return {{{words.x, words.y, words.z, words.w}}};
}

template <typename Combine> DEVICE_FN float across_members(float x, Combine combine) {
    x = combine(x, __shfl_xor_sync(ALL_LANES, x, 1));
    return combine(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

template <typename T, int SIZE>
static __global__ void __launch_bounds__(THREADS, SIZE == 64 ? 4 : 3)
    cached_mma_kernel(CachedAttention op) {
    constexpr int CHUNKS = SIZE / CHUNK, FRAGMENTS = CHUNKS_IN_FLIGHT / CHUNKS,
                  WARP_KEYS = FRAGMENTS * FRAGMENT_KEYS;
    constexpr int ROUND = WARPS * WARP_KEYS;
    const int warp = threadIdx.x / WARP, row = threadIdx.x % WARP / MEMBERS,
              member = threadIdx.x % MEMBERS;
    const int head = blockIdx.x % op.heads, group = blockIdx.x / op.heads;
    const int64_t width = (int64_t)op.heads * SIZE;
    const int64_t first_query = (int64_t)group * op.group_size + blockIdx.y * QUERIES;
    const int queries = min(QUERIES, op.group_size - (int)blockIdx.y * QUERIES);
    const int begin = op.k_begin[group], end = op.k_end[group];
    const T *cache = (const T *)op.cache + head * SIZE;

    Held<T, PACK> k[FRAGMENTS][CHUNKS], v[FRAGMENTS][CHUNKS];
    const auto load_keys = [&](int first) {
#pragma unroll
        for (int f = 0; f < FRAGMENTS; f++) {
            const T *key =
                cache + 2 * width * min(first + f * FRAGMENT_KEYS + row, end - 1) + member * PACK;
#pragma unroll
            for (int c = 0; c < CHUNKS; c++) {
                k[f][c] = load_streaming(key + c * CHUNK);
                v[f][c] = load_streaming(key + width + c * CHUNK);
            }
        }
    };
    int first = begin + warp * WARP_KEYS;
    if (op.cache_is_settled && first < end)
        load_keys(first);
    await_previous_kernel();
    if (!op.cache_is_settled && first < end)
        load_keys(first);
    Held<T, PACK> q[CHUNKS];
#pragma unroll
    for (int c = 0; c < CHUNKS; c++)
        q[c] = load_if<T, PACK>(row < queries, op.q,
                                (first_query + row) * op.q_stride + head * SIZE + c * CHUNK +
                                    member * PACK);

    float peak = -FLT_MAX, total = 0, sums[CHUNKS][PAIRS][4] = {};
#pragma unroll 1
    while (first < end) {
        float scores[FRAGMENTS][4] = {}, highest = peak;
#pragma unroll
        for (int f = 0; f < FRAGMENTS; f++) {
#pragma unroll
            for (int w = 0; w < CHUNKS * PAIRS; w++)
                mma<T>(scores[f], q[w / PAIRS].words.at[w % PAIRS], 0,
                       k[f][w / PAIRS].words.at[w % PAIRS]);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                if (first + f * FRAGMENT_KEYS + 2 * member + i >= end)
                    scores[f][i] = -INFINITY;
                highest = fmaxf(highest, scores[f][i]);
            }
        }
        highest = across_members(highest, [](float a, float b) { return fmaxf(a, b); });
        const float shrink = quick_exp(peak - highest);
        peak = highest;
        total *= shrink;
#pragma unroll
        for (int i = 0; i < CHUNKS * PAIRS * 4; i++)
            sums[i / 4 / PAIRS][i / 4 % PAIRS][i % 4] *= shrink;
#pragma unroll
        for (int f = 0; f < FRAGMENTS; f++) {
            const Floats<2> weights = {
                {quick_exp(scores[f][0] - peak), quick_exp(scores[f][1] - peak)}};
            const SplitPair<T> split(weights);
            total += pack_sum(weights);
#pragma unroll
            for (int w = 0; w < CHUNKS * PAIRS; w++)
                mma<T>(sums[w / PAIRS][w % PAIRS], split.upper, split.lower,
                       transposed(v[f][w / PAIRS].words.at[w % PAIRS]));
        }
        first += ROUND;
        if (first < end)
            load_keys(first);
    }

    __shared__ float peaks[WARPS][QUERIES], totals[WARPS][QUERIES];
    __shared__ Floats<2> pairs[WARPS][QUERIES][SIZE / 2 + 1];
    total = across_members(total, [](float a, float b) { return a + b; });
    if (member == 0)
        peaks[warp][row] = peak, totals[warp][row] = total;
#pragma unroll
    for (int w = 0; w < CHUNKS * PAIRS; w++) {
        const float(&sum)[4] = sums[w / PAIRS][w % PAIRS];
        pairs[warp][row][w / PAIRS * CHUNK / 2 + member * PAIRS + w % PAIRS] = {
            {sum[0] + sum[2], sum[1] + sum[3]}};
    }
    __syncthreads();

    for (int at = threadIdx.x; at < queries * SIZE / 2; at += THREADS) {
        const int query = at / (SIZE / 2), pair = at % (SIZE / 2);
        Floats<2> sum = {};
        peak = -FLT_MAX, total = 0;
#pragma unroll
        for (int w = 0; w < WARPS; w++)
            peak = fmaxf(peak, peaks[w][query]);
#pragma unroll
        for (int w = 0; w < WARPS; w++) {
            const float weight = quick_exp(peaks[w][query] - peak);
            total += weight * totals[w][query];
            sum = sum + pairs[w][query][pair] * weight;
        }
        store_floats<T>(op.out, (first_query + query) * width + head * SIZE + 2 * pair,
                        sum * (begin < end ? 1 / total : 0));
    }
}

template <typename T> static void launch(Device *device, const CachedAttention &op) {
    const dim3 grid(op.groups * op.heads, ceil_div(op.group_size, QUERIES));
    launch_early(device, op.head_size == 64 ? cached_mma_kernel<T, 64> : cached_mma_kernel<T, 128>,
                 grid, THREADS, op);
}

bool cached_attention_by_mma(Device *device, const CachedAttention &op) {
    if (dtype_size(op.type) != 2 || !has_mma(device, op.type) || op.k_rows || op.newest ||
        op.bias || (op.head_size != 64 && op.head_size != 128) || op.q_stride % PACK != 0 ||
        !all_pack_aligned(op.q, op.cache, op.out))
        return false;
    (op.type == DTYPE_F16 ? launch<__half> : launch<__nv_bfloat16>)(device, op);
    return true;
}
