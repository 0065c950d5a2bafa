/* Attention in one step of generation. With so few queries it only streams the cache, and needs no
 * tensor cores.
 *
 * A block takes one head of one group. A team of lanes holds a row of the head, a pack to a lane.
 * The teams take the keys in turn, each with a softmax of its own, and merge those at the end. */
#include <float.h>

#include "backend/cuda/approximate.cuh"
#include "backend/cuda/tiles.cuh"

enum {
    THREADS = 128,
    KEYS_IN_FLIGHT = 4,  /* for each team */
    SLICE = WARP * PACK, /* the most columns that a team holds */
    SHARED_QUERIES = 4   /* of a larger group, that a block takes */
};

/* The PACK elements at `from`, of which only `count` exist. Unless `PACKED`, that may be any
 * number.
 */
template <typename T, bool PACKED> DEVICE_FN Held<T, PACK> load_some(const T *from, int count) {
    if constexpr (PACKED) {
        return load_if<T, PACK>(count > 0, from, 0);
    } else {
        Pack<T, PACK> pack;
#pragma unroll
        for (int i = 0; i < PACK; i++)
            pack.at[i] = i < count ? from[i] : T(0.0f);
        return hold(pack);
    }
}

DEVICE_FN float team_sum(float x, int lanes) {
#pragma unroll
    for (int step = 1; step < WARP; step *= 2)
        if (step < lanes)
            x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

/* Starts to fetch the keys and values at places `first` to `end` - 1, one for each thread. */
template <typename T>
DEVICE_FN void prefetch_keys(const CachedAttention &op, const T *head, int64_t width, int first,
                             int end) {
    const int place = first + threadIdx.x;
    if (place >= end)
        return;
    const T *key = head + 2 * width * (op.k_rows ? op.k_rows[place] : place);
    asm volatile("prefetch.global.L2 [%0]; prefetch.global.L2 [%1];" ::"l"(key), "l"(key + width));
}

/* A softmax that is under way, and one lane's columns of its weighted values. */
struct Running {
    float peak, total;
    Floats<PACK> sums;
};

/* `LANES` is the size of a team for a packed head of that many packs, and 0 for any other head. A
 * head that is wider than a team has a block for each slice of its result. */
template <typename T, int LANES, int QUERIES>
static __global__ void __launch_bounds__(THREADS, QUERIES == 1 && LANES ? 6 : 3)
    cached_attention_kernel(CachedAttention op) {
    constexpr bool PACKED = LANES > 0;
    constexpr int TEAM = PACKED ? LANES : WARP, TEAMS = THREADS / TEAM;
    constexpr int ROUND = TEAMS * KEYS_IN_FLIGHT;
    const int size = PACKED ? LANES * PACK : op.head_size;
    const int head = blockIdx.x % op.heads, group = blockIdx.x / op.heads;
    const int team = threadIdx.x / TEAM, left = PACKED ? 0 : blockIdx.z * SLICE;
    const int column = left + threadIdx.x % TEAM * PACK;
    const int64_t width = (int64_t)op.heads * size;
    const int64_t first_query = (int64_t)group * op.group_size + blockIdx.y * QUERIES;
    const int queries = min(QUERIES, op.group_size - (int)blockIdx.y * QUERIES);
    T *cache = (T *)op.cache + head * size;
    const T *first_q = (const T *)op.q + first_query * op.q_stride + head * size;

    /* The places of the keys come from the host, so they are there before the previous kernel ends.
     */
    const int begin = op.k_begin[group], end = op.k_end[group];
    prefetch_keys(op, cache, width, begin, end);
    await_previous_kernel();
    Floats<PACK> q[QUERIES];
    Running running[QUERIES];
#pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        q[i] = widen(load_some<T, PACKED>(first_q + i * op.q_stride + column,
                                          i < queries ? size - column : 0));
        running[i] = {-FLT_MAX, 0, {}};
    }

#pragma unroll 1
    for (int first = begin; first < end; first += ROUND) {
        const T *rows[KEYS_IN_FLIGHT];
        Held<T, PACK> k[KEYS_IN_FLIGHT], v[KEYS_IN_FLIGHT];
        float bias[KEYS_IN_FLIGHT];
#pragma unroll
        for (int j = 0; j < KEYS_IN_FLIGHT; j++) {
            const int place = min(first + j * TEAMS + team, end - 1);
            rows[j] = op.newest && place == end - 1
                          ? (const T *)op.newest + group * op.q_stride + head * size
                          : cache + 2 * width * (op.k_rows ? op.k_rows[place] : place);
            bias[j] = op.bias ? op.bias[(op.longest_k - end + place) * op.heads + head] : 0;
        }
#pragma unroll
        for (int j = 0; j < KEYS_IN_FLIGHT; j++) {
            k[j] = load_some<T, PACKED>(rows[j] + column, PACKED ? PACK : size - column);
            v[j] = load_some<T, PACKED>(rows[j] + width + column, PACKED ? PACK : size - column);
        }
        prefetch_keys(op, cache, width, first + THREADS, min(end, first + THREADS + ROUND));

#pragma unroll
        for (int i = 0; i < QUERIES; i++) {
            Running &r = running[i];
            float scores[KEYS_IN_FLIGHT], peak = r.peak;
#pragma unroll
            for (int j = 0; j < KEYS_IN_FLIGHT; j++) {
                float dot = pack_sum(q[i] * widen(k[j]));
#pragma unroll 1
                for (int other = column % SLICE; !PACKED && i < queries && other < size;
                     other += SLICE)
                    if (other != column)
                        dot += pack_sum(widen(load_some<T, false>(first_q + i * op.q_stride + other,
                                                                  size - other)) *
                                        widen(load_some<T, false>(rows[j] + other, size - other)));
                dot = team_sum(dot, TEAM) + bias[j];
                scores[j] = first + j * TEAMS + team < end ? dot : -INFINITY;
                peak = fmaxf(peak, scores[j]);
            }
            const float shrink = quick_exp(r.peak - peak);
            r = {peak, r.total * shrink, r.sums * shrink};
#pragma unroll
            for (int j = 0; j < KEYS_IN_FLIGHT; j++) {
                const float weight = quick_exp(scores[j] - peak);
                r.total += weight;
                r.sums = r.sums + widen(v[j]) * weight;
            }
        }
    }

    __shared__ float peaks[QUERIES][TEAMS], totals[QUERIES][TEAMS];
    __shared__ Floats<PACK> sums[QUERIES][THREADS];
#pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        if (threadIdx.x % TEAM == 0)
            peaks[i][team] = running[i].peak, totals[i][team] = running[i].total;
        sums[i][threadIdx.x] = running[i].sums;
    }
    __syncthreads();

    const int columns = min(size - left, TEAM * PACK);
    for (int at = threadIdx.x; at < queries * columns; at += THREADS) {
        const int i = at / columns, c = at % columns;
        float peak = -FLT_MAX, total = 0, sum = 0;
#pragma unroll
        for (int t = 0; t < TEAMS; t++)
            peak = fmaxf(peak, peaks[i][t]);
#pragma unroll
        for (int t = 0; t < TEAMS; t++) {
            const float weight = quick_exp(peaks[i][t] - peak);
            total += weight * totals[i][t];
            sum += weight * sums[i][t * TEAM + c / PACK].at[c % PACK];
        }
        ((T *)op.out)[(first_query + i) * width + head * size + left + c] =
            from_float<T>(begin < end ? sum / total : 0);
    }
    for (int at = threadIdx.x; op.newest && begin < end && at < 2 * columns; at += THREADS) {
        const int64_t row = op.k_rows ? op.k_rows[end - 1] : end - 1;
        const int64_t c = at / columns * width + left + at % columns;
        cache[2 * width * row + c] = ((const T *)op.newest)[group * op.q_stride + head * size + c];
    }
}

template <typename T, int LANES, int QUERIES>
static void launch(Device *device, const CachedAttention &op) {
    const dim3 grid(op.groups * op.heads, ceil_div(op.group_size, QUERIES),
                    ceil_div(op.head_size, SLICE));
    launch_early(device, cached_attention_kernel<T, LANES, QUERIES>, grid, THREADS, op);
}

template <typename T, int LANES>
static void launch_packed(Device *device, const CachedAttention &op) {
    (op.group_size > 1 ? launch<T, LANES, SHARED_QUERIES> : launch<T, LANES, 1>)(device, op);
}

void cuda_cached_attention(Device *device, const CachedAttention *op) {
    const bool packed = op->q_stride % PACK == 0 && all_pack_aligned(op->q, op->cache, op->newest);
    if (op->groups == 0)
        return;
    if (packed && op->head_size == 64)
        WITH_TYPE(op->type, T, launch_packed<T, 64 / PACK>(device, *op));
    else if (packed && op->head_size == 128)
        WITH_TYPE(op->type, T, launch_packed<T, 128 / PACK>(device, *op));
    else
        WITH_TYPE(op->type, T, launch<T, 0, 1>(device, *op));
}
