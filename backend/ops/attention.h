/* Attention over packed sequences and over a cache, and rotary positions. */
#pragma once

#include "backend/dropout.h"
#include "backend/dtype.h"

/* DeBERTa's disentangled attention adds two terms to the product of a query and a key at distance
 * d: q . keys[d], from content to position, and k . queries[d], from position to content.
 *
 * Each table is optional, and has the rows of a bias, each with its heads side by side. With
 * either, every sequence has as many queries as keys, and there is no mask and no bias. */
typedef struct {
    const void *keys, *queries;
    int64_t stride;
} PositionTables;

/* For each sequence and head, out = dropout(softmax(scale * q k' + bias)) v.
 *
 * Query i and key j of a sequence are at distance j - i - (keys - queries): the last query lines
 * up with the last key. Every sequence has at least one key, and when `causal`, with a window or
 * with a bias no more queries than keys. */
typedef struct {
    DType type;
    int32_t sequences, heads, head_size;
    int64_t q_rows, k_rows; /* of all sequences together */
    int32_t longest_q, longest_k;
    const int32_t *q_offsets;       /* [sequences + 1] */
    const int32_t *k_begin, *k_end; /* [sequences] each: packed rows, or rows of a cache */
    const void *q, *k, *v;          /* a row holds its heads side by side */
    int64_t q_stride, kv_stride;
    float scale;
    bool causal;    /* keys at a positive distance are hidden */
    int32_t window; /* a sliding window: keys with |distance| > window are hidden; 0 for none */
    /* Optional, [2 longest_k - 1, heads]: distance d is in row d + longest_k - 1. */
    const float *bias;
    PositionTables positions;
    Dropout dropout; /* keyed by query row */
    void *out;       /* [q_rows, heads * head_size] */
    float *log_sums; /* [heads, q_rows]: the natural log of each softmax's denominator */
} Attention;

SHARED_FN bool is_disentangled(const Attention *op) {
    return op->positions.keys || op->positions.queries;
}

typedef struct {
    Attention forward; /* as it ran, with its results; keys are packed */
    const void *dout;
    void *dq, *dk, *dv; /* with the strides of q, k and v */
    float *dbias;       /* with a bias: its shape, and added to */
    void *scratch;      /* attention_scratch_bytes(&forward) */
    /* Each goes with its table, and has its stride. */
    void *dposition_keys, *dposition_queries;
} AttentionBackward;

/* The same on every back end, so that a plan holds for all; it never falls as a size grows. */
int64_t attention_scratch_bytes(const Attention *attention);

/* Rotary position embeddings (RoPE), in place. Elements i and i + head_size / 2 of each head are a
 * point in a plane, which turns by the angle positions[row] * frequencies[i]. That product is
 * rounded to fp32, as in Hugging Face. The gradient is the `inverse`, which turns the other way. */
typedef struct {
    DType type;
    int64_t rows, stride;
    int32_t heads, head_size; /* a row starts with its heads side by side; their size is even */
    const int32_t *positions; /* [rows] */
    const float *frequencies; /* [head_size / 2] */
    bool inverse;
    void *x;
} Rotary;

/* Attention in one step of generation: out = softmax(q k' + bias) v, where every query is at the
 * position of its last key. The queries of a group, which are neighbours, share their keys. A group
 * with no keys gets zeros. The op just before may not write the places of the keys, which are read
 * early. */
typedef struct {
    DType type;
    int32_t groups, group_size, heads, head_size;
    const void *q;
    int64_t q_stride;
    void *cache;                    /* a row holds the keys of all heads, and then their values */
    const int32_t *k_begin, *k_end; /* [groups] each: rows of the cache, or places in `k_rows` */
    const int32_t *k_rows;          /* optional: the row of the cache that holds each key */
    /* Optional, for groups of one, with the stride of q: each group's last key and value. They are
     * also stored in the cache, in a row that no other group reads. */
    const void *newest;
    const float *bias; /* optional, and as in Attention */
    int32_t longest_k;
    void *out;             /* [groups * group_size, heads * head_size] */
    bool cache_is_settled; /* the op just before writes neither the cache nor the bias */
} CachedAttention;
