/* What the attention kernels share. attention.cu chooses among them. */
#pragma once

#include "backend/cuda/approximate.cuh"

extern "C" {
#include "backend/attention.h"
}

#define UNROLLED _Pragma("unroll")
#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)

#define LN_2 0.693147180559945309f
/* Where a running maximum starts: finite, so that a row of hidden scores makes no NaN. */
#define LOWEST_SCORE (-3.0e38f)

/* The sums of dq that blocks carry from one tile of keys to the next. */
struct Carry {
    float *slots;        /* one a block; NULL when dq is not this kernel's work */
    int64_t slot_floats; /* 0 when no sequence has a second tile */
};

/* The backward op, with its scratch laid out as backend/attention.h describes.
 *
 * With P the softmax and dP = dout v', the scores' gradient is gain * P * (kept * dP - delta). So
 * deltas are stored divided by dropout's gain, which multiplies only the finished sums. */
struct Backward : AttentionBackward {
    float *deltas;
    uint32_t *words;
    int32_t *taken;
    int32_t *order; /* the sequences, most work first */
    float *shares;
    int32_t parts; /* how many blocks or warpgroups divide a pair, each with a share */
    /* If parts divide the queries, this many each, and a share past the last query is not written.
     * It is 0 if they take the tiles of keys in turn. */
    int32_t part_queries;
    Carry carry;
    Rotary rotary; /* if it has an x, Hopper's kernels apply it to dq and dk */
};

/* On tensor cores, for heads of 32, 64 or 128 in aligned rows; in fp32 without TF32, of 64. */
void attention_forward(Device *device, const Attention *op);
void attention_dq(Device *device, const Backward *op);
/* Computes dk, dv, the shares of dbias and dq, the last perhaps through attention_dq. Sets
 * op->parts. */
void attention_backward(Device *device, Backward *op);

/* The same for heads of 32 or 64 in 16 bits, from Ampere on, with no bias and no more queries or
 * keys in a sequence than this. The backward pass is one kernel, which needs no scratch. */
enum { SHORT_SEQUENCE = 64 };
void attention_short_forward(Device *device, const Attention *op);
void attention_short_backward(Device *device, Backward *op);

/* With wgmma and TMA, for heads of 64 or 128 in 16 bits. The backward pass is the last two, in this
 * order. The first of them writes the deltas and words, and if there is a dbias a share for each
 * HOPPER_TILE queries. It computes the scores a second time, and in return needs no order among
 * blocks, so the GPU is full however few the sequences are. */
enum { HOPPER_TILE = 64 };
void attention_hopper_forward(Device *device, const Attention *op);
void attention_hopper_dq(Device *device, const Backward *op);
void attention_hopper_dk_dv(Device *device, const Backward *op);

/* The same backward pass in one kernel, if attention_suits_one_pass. Sets op->parts. */
void attention_hopper_one_pass(Device *device, Backward *op);

/* Without tensor cores, for any type, size, stride and GPU. */
void attention_portable_forward(Device *device, const Attention *op);
void attention_portable_backward(Device *device, Backward *op);

/* Sets op->parts for a kernel whose tiles hold `keys`. */
static inline void split_keys(Backward *op, int keys) {
    op->parts = (int32_t)ceil_div(op->forward.longest_k, keys);
    if (op->forward.bias)
        op->parts = (int32_t)min64(op->parts, attention_most_parts(&op->forward));
}

SHARED_FN int count_pairs(const Attention &op) {
    return op.sequences * op.heads;
}

SHARED_FN int count_distances(const Attention &op) {
    return 2 * op.longest_k - 1;
}

SHARED_FN int64_t out_stride(const Attention &op) {
    return (int64_t)op.heads * op.head_size;
}

/* Places the slots in the workspace, for a kernel whose tiles hold `keys` and `queries`. */
static inline Carry lay_out_carry(Device *device, const Attention *op, int keys, int queries) {
    ASSERT(device->workspace);
    return {(float *)device->workspace,
            op->longest_k <= keys ? 0 : round_up(op->longest_q, queries) * op->head_size};
}

/* How many blocks to launch: no more than there are pairs, slots, or room for on the GPU at
 * once. */
static inline int64_t count_carriers(const Attention *op, Carry carry, int64_t resident) {
    const int64_t slots = device_workspace_bytes(DEVICE_CUDA) / max64(4 * carry.slot_floats, 1);
    return min64(min64(count_pairs(*op), resident), slots);
}

/* One head of one sequence. Queries and keys are counted from the sequence's first. */
struct Pair {
    int sequence, head;
    int q_row, k_row; /* of the first query and key */
    int queries, keys;
    int lag, reach; /* query i sees no key before i - lag, and none after i + reach */
};

DEVICE_FN Pair find_pair(const Attention &op, int sequence, int head) {
    const int q_row = op.q_offsets[sequence], queries = op.q_offsets[sequence + 1] - q_row;
    const int k_row = op.k_begin[sequence], keys = op.k_end[sequence] - k_row;
    const int own = keys - queries; /* the key at distance 0 from the first query */
    const int window = op.window ? min(op.window, keys) : max(queries, keys);
    const int reach = own + (op.causal ? 0 : window);
    return {sequence, head, q_row, k_row, queries, keys, window - own, reach};
}

DEVICE_FN bool sees(const Pair &pair, int query, int key) {
    return query < pair.queries && key < pair.keys && key >= query - pair.lag &&
           key <= query + pair.reach;
}

DEVICE_FN int first_key_seen(const Pair &pair, int query) {
    return max(0, query - pair.lag);
}

/* The end of the keys that the queries before `query_end` see. */
DEVICE_FN int keys_seen(const Pair &pair, int query_end) {
    return min(pair.keys, query_end + pair.reach);
}

DEVICE_FN int first_to_see(const Pair &pair, int key) {
    return max(0, key - pair.reach);
}

/* The end of the queries that see a key before `key_end`. */
DEVICE_FN int queries_seeing(const Pair &pair, int key_end) {
    return min(pair.queries, key_end + pair.lag);
}

/* The index at which a row's head starts. These are for q and dq, for k, v, dk and dv, and for
 * out and dout. */
DEVICE_FN int64_t q_index(const Attention &op, const Pair &pair, int query) {
    return (pair.q_row + query) * op.q_stride + pair.head * op.head_size;
}

DEVICE_FN int64_t kv_index(const Attention &op, const Pair &pair, int key) {
    return (pair.k_row + key) * op.kv_stride + pair.head * op.head_size;
}

DEVICE_FN int64_t out_index(const Attention &op, const Pair &pair, int query) {
    return (pair.q_row + query) * out_stride(op) + pair.head * op.head_size;
}

/* A query's place in log_sums, deltas and words. */
DEVICE_FN int64_t stat_index(const Attention &op, const Pair &pair, int query) {
    return pair.head * op.q_rows + pair.q_row + query;
}

/* The row of the bias for a key `ahead` places after a query, or -1 if it has none. */
DEVICE_FN int bias_row(const Attention &op, const Pair &pair, int ahead) {
    const int row = ahead - (pair.keys - pair.queries) + op.longest_k - 1;
    return row >= 0 && row < count_distances(op) ? row : -1;
}

/* A block's share of dbias: partial sums that no other block touches, which are added up
 * afterwards. */
DEVICE_FN float *share_of(const Backward &op, const Pair &pair, int part) {
    const Attention &f = op.forward;
    return op.shares + (((int64_t)part * f.sequences + pair.sequence) * f.heads + pair.head) *
                           count_distances(f);
}

/* Without dropout the threshold is 0, which keeps everything whatever the words are. */
DEVICE_FN uint32_t query_word(const Attention &op, int64_t row, int head) {
    return op.dropout.rate > 0 ? dropout_row(op.dropout, row, head) : 1;
}

/* Over each aligned group of `LANES` lanes. */
template <int LANES> DEVICE_FN float group_sum(float x) {
    UNROLLED for (int step = 1; step < LANES; step *= 2) {
        x += __shfl_xor_sync(ALL_LANES, x, step);
    }
    return x;
}

template <int LANES> DEVICE_FN float group_max(float x) {
    UNROLLED for (int step = 1; step < LANES; step *= 2) {
        x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, step));
    }
    return x;
}

/* The delta of the query whose head starts at out[index], or 0 unless it is `real`. Four lanes
 * share the query, and all get the result. */
template <typename T, int N>
DEVICE_FN float find_delta(const Backward &op, int64_t index, int head_size, bool real) {
    constexpr int QUAD = 4;
    float sum = 0;
#pragma unroll 4
    for (int first = 0; first < head_size; first += QUAD * N) {
        const int at = first + threadIdx.x % QUAD * N;
        const bool inside = real && at < head_size;
        const Floats<N> out =
            widen(inside ? load_pack<T, N>(op.forward.out, index + at) : Pack<T, N>{});
        const Floats<N> dout = widen(inside ? load_pack<T, N>(op.dout, index + at) : Pack<T, N>{});
        EACH(i, N) {
            sum += out.at[i] * dout.at[i];
        }
    }
    return group_sum<QUAD>(sum) * (1 - op.forward.dropout.rate);
}
