/* Attention in one step of generation, for any type and head. With so few queries it does little
 * but stream the cache, so it needs no tensor cores.
 *
 * A block takes one head of one group. A team of lanes holds a row of the head, a pack to a lane.
 * The teams take the keys in turn, each with a softmax of its own, and merge those at the end. */
#include <float.h>

#include "backend/cuda/approximate.cuh"
#include "backend/cuda/attention/cached.cuh"

enum {
    MOST_THREADS = 128,
    BLOCKS_PER_SM = 6, /* of that size, for one query in 16 bits */
    MOST_WARPS = MOST_THREADS / WARP,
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

template <typename T, bool PACKED> DEVICE_FN void store_some(T *to, int count, Held<T, PACK> held) {
    if constexpr (PACKED) {
        copy_pack((Held<T, PACK> *)to, &held);
    } else {
        const Floats<PACK> values = widen(held);
#pragma unroll
        for (int i = 0; i < PACK; i++)
            if (i < count)
                to[i] = from_float<T>(values.at[i]);
    }
}

DEVICE_FN float team_sum(float x, int lanes) {
#pragma unroll
    for (int step = 1; step < WARP; step *= 2)
        if (step < lanes)
            x += __shfl_xor_sync(ALL_LANES, x, step);
    return x;
}

/* One lane's columns of a key and its value. */
template <typename T> struct Key {
    const T *row;
    Held<T, PACK> k, v;
    float bias; /* -INFINITY for a key that does not exist */
};

/* A softmax that is under way, and one lane's columns of its weighted values. */
struct Running {
    float peak, total;
    Floats<PACK> sums;

    __device__ void raise_peak(float higher) {
        const float shrink = quick_exp(peak - higher);
        *this = {higher, total * shrink, sums * shrink};
    }
    __device__ void add(float score, Floats<PACK> value) {
        const float weight = quick_exp(score - peak);
        total += weight;
        sums = sums + value * weight;
    }
    /* Afterwards each team of the warp has the softmax of them all. */
    __device__ void merge_teams(int lanes) {
        float highest = peak;
#pragma unroll
        for (int step = lanes; step < WARP; step *= 2)
            highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, step));
        raise_peak(highest);
#pragma unroll
        for (int step = lanes; step < WARP; step *= 2) {
            total += __shfl_xor_sync(ALL_LANES, total, step);
#pragma unroll
            for (int i = 0; i < PACK; i++)
                sums.at[i] += __shfl_xor_sync(ALL_LANES, sums.at[i], step);
        }
    }
};

/* `LANES` is the size of a team for a packed head of that many packs, and 0 for any other head. A
 * head that is wider than a team has a block for each slice of its result. */
template <typename T, int LANES, int QUERIES>
static __global__ void
__launch_bounds__(MOST_THREADS, QUERIES == 1 && LANES && sizeof(T) == 2 ? BLOCKS_PER_SM : 3)
    cached_attention_kernel(CachedAttention op) {
    constexpr bool PACKED = LANES > 0;
    constexpr int TEAM = PACKED ? LANES : WARP;
    const int teams = blockDim.x / TEAM, round = teams * KEYS_IN_FLIGHT;
    const int size = PACKED ? LANES * PACK : op.head_size;
    const int head = blockIdx.x % op.heads, group = blockIdx.x / op.heads;
    const int team = threadIdx.x / TEAM, left = PACKED ? 0 : blockIdx.z * SLICE;
    const int column = left + threadIdx.x % TEAM * PACK, own = PACKED ? PACK : size - column;
    const int64_t width = (int64_t)op.heads * size;
    const int64_t first_query = (int64_t)group * op.group_size + blockIdx.y * QUERIES;
    const int queries = min(QUERIES, op.group_size - (int)blockIdx.y * QUERIES);
    T *cache = (T *)op.cache + head * size;
    const T *first_q = (const T *)op.q + first_query * op.q_stride + head * size;
    const int begin = op.k_begin[group], end = op.k_end[group];
    const bool has_newest = QUERIES == 1 && op.newest && begin < end;
    const int cached_end = end - has_newest;

    const auto row_at = [&](int place) {
        return cache + 2 * width * (op.k_rows ? op.k_rows[place] : place);
    };
    const auto bias_at = [&](int place) {
        return op.bias ? op.bias[(op.longest_k - end + place) * op.heads + head] : 0;
    };
    Key<T> keys[KEYS_IN_FLIGHT];
    const auto load_keys = [&](int first) {
#pragma unroll
        for (int j = 0; j < KEYS_IN_FLIGHT; j++) {
            const int place = first + j * teams + team;
            keys[j].row = row_at(min(place, cached_end - 1));
            keys[j].bias = place < cached_end ? bias_at(place) : -INFINITY;
        }
#pragma unroll
        for (Key<T> &key : keys) {
            key.k = load_some<T, PACKED>(key.row + column, own);
            key.v = load_some<T, PACKED>(key.row + width + column, own);
        }
    };

    /* All that the previous kernel cannot write is fetched while it still runs. */
    T *newest_row = has_newest ? row_at(end - 1) : NULL;
    if (!op.cache_is_settled)
        await_previous_kernel();
    const float newest_bias = has_newest ? bias_at(end - 1) : 0;
    if (begin < cached_end)
        load_keys(begin);
    if (op.cache_is_settled)
        await_previous_kernel();

    const bool adds_newest = has_newest && threadIdx.x < WARP;
    Key<T> newest = {(const T *)op.newest + group * op.q_stride + head * size, {}, {}, newest_bias};
    newest.k = load_some<T, PACKED>(newest.row + column, adds_newest ? own : 0);
    newest.v = load_some<T, PACKED>(newest.row + width + column, adds_newest ? own : 0);
    Floats<PACK> q[QUERIES];
    Running running[QUERIES];
#pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        q[i] =
            widen(load_some<T, PACKED>(first_q + i * op.q_stride + column, i < queries ? own : 0));
        running[i] = {-FLT_MAX, 0, {}};
    }
    const auto score_of = [&](int i, const Key<T> &key) {
        float dot = pack_sum(q[i] * widen(key.k));
#pragma unroll 1
        for (int other = column % SLICE; !PACKED && other < size; other += SLICE)
            if (other != column)
                dot += pack_sum(widen(load_some<T, false>(first_q + other, size - other)) *
                                widen(load_some<T, false>(key.row + other, size - other)));
        return team_sum(dot, TEAM) + key.bias;
    };

    if (adds_newest) {
        const float score = score_of(0, newest);
        if (team == 0) {
            running[0].raise_peak(fmaxf(score, running[0].peak));
            running[0].add(score, widen(newest.v));
            store_some<T, PACKED>(newest_row + column, own, newest.k);
            store_some<T, PACKED>(newest_row + width + column, own, newest.v);
        }
    }

#pragma unroll 1
    for (int first = begin; first < cached_end;) {
        float scores[KEYS_IN_FLIGHT][QUERIES];
#pragma unroll
        for (int j = 0; j < KEYS_IN_FLIGHT; j++)
#pragma unroll
            for (int i = 0; i < QUERIES; i++)
                scores[j][i] = score_of(i, keys[j]);
#pragma unroll
        for (int i = 0; i < QUERIES; i++) {
            float peak = running[i].peak;
#pragma unroll
            for (int j = 0; j < KEYS_IN_FLIGHT; j++)
                peak = fmaxf(peak, scores[j][i]);
            running[i].raise_peak(peak);
        }
#pragma unroll
        for (int j = 0; j < KEYS_IN_FLIGHT; j++)
#pragma unroll
            for (int i = 0; i < QUERIES; i++)
                running[i].add(scores[j][i], widen(keys[j].v));
        first += round;
        if (first < cached_end)
            load_keys(first);
    }

    __shared__ float peaks[QUERIES][MOST_WARPS], totals[QUERIES][MOST_WARPS];
    __shared__ Floats<PACK> sums[QUERIES][MOST_WARPS][TEAM];
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, warps = blockDim.x / WARP;
#pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        running[i].merge_teams(TEAM);
        if (lane == 0)
            peaks[i][warp] = running[i].peak, totals[i][warp] = running[i].total;
        if (lane < TEAM)
            sums[i][warp][lane] = running[i].sums;
    }
    __syncthreads();

    const int columns = min(size - left, TEAM * PACK);
    for (int at = threadIdx.x; at < queries * columns; at += blockDim.x) {
        const int i = at / columns, c = at % columns;
        float peak = -FLT_MAX, total = 0, sum = 0;
#pragma unroll
        for (int w = 0; w < MOST_WARPS; w++)
            peak = w < warps ? fmaxf(peak, peaks[i][w]) : peak;
#pragma unroll
        for (int w = 0; w < MOST_WARPS; w++)
            if (w < warps) {
                const float weight = quick_exp(peaks[i][w] - peak);
                total += weight * totals[i][w];
                sum += weight * sums[i][w][c / PACK].at[c % PACK];
            }
        ((T *)op.out)[(first_query + i) * width + head * size + left + c] =
            from_float<T>(begin < end ? sum / total : 0);
    }
}

/* Many blocks are made smaller, so that they are all on the GPU at once. */
template <typename T, int LANES, int QUERIES>
static void launch(Device *device, const CachedAttention &op) {
    const dim3 grid(op.groups * op.heads, ceil_div(op.group_size, QUERIES),
                    ceil_div(op.head_size, SLICE));
    const bool crowded = (int64_t)grid.x > BLOCKS_PER_SM * device->gpu.sm_count;
    const int threads = op.newest && crowded ? MOST_THREADS / 2 : MOST_THREADS;
    launch_early(device, cached_attention_kernel<T, LANES, QUERIES>, grid, threads, op);
}

template <typename T, int LANES>
static void launch_packed(Device *device, const CachedAttention &op) {
    (op.group_size > 1 ? launch<T, LANES, SHARED_QUERIES> : launch<T, LANES, 1>)(device, op);
}

void cuda_cached_attention(Device *device, const CachedAttention *op) {
    const bool packed = op->q_stride % PACK == 0 && all_pack_aligned(op->q, op->cache, op->newest);
    if (op->groups == 0 || cached_attention_by_mma(device, *op))
        return;
    if (packed && op->head_size == 64)
        WITH_TYPE(op->type, T, launch_packed<T, 64 / PACK>(device, *op));
    else if (packed && op->head_size == 128)
        WITH_TYPE(op->type, T, launch_packed<T, 128 / PACK>(device, *op));
    else
        WITH_TYPE(op->type, T, launch<T, 0, 1>(device, *op));
}
