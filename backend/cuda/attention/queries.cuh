/* For kernels in which a block keeps a tile of queries, and the keys stream past it. */
#pragma once

#include "backend/cuda/attention/tiles.cuh"

/* All that comes with one tile of keys. */
template <typename S> struct KeyStage {
    HeadTile<S, S::STREAMED> k, v;
    uint32_t words[S::STREAMED];
    BiasStripe<S::KEPT, S::STREAMED> bias;
};

/* There are blocks for the longest sequence; those past the end of a shorter one leave at once. */
template <typename S> SHARED_FN int count_query_tiles(const Attention &op) {
    return (op.longest_q + S::KEPT - 1) / S::KEPT;
}

/* Where the keys start for the block that keeps the tile at `query`. */
template <typename S> DEVICE_FN int first_key_tile(const Pair &pair, int query) {
    return first_key_seen(pair, query) / S::STREAMED * S::STREAMED;
}

/* Whether any of `rows` queries from `query` on sees any of the tile at `key`. */
template <typename S> DEVICE_FN bool sees_tile(const Pair &pair, int query, int rows, int key) {
    return query < pair.queries && key < keys_seen(pair, query + rows) &&
           key + S::STREAMED > query - pair.lag;
}

template <typename S, typename Copier>
DEVICE_FN void fetch_keys(Copier copier, KeyStage<S> &stage, const Attention &op, const Pair &pair,
                          int query, int key) {
    const int64_t index = kv_index(op, pair, key);
    fetch_tile<S::THREADS>(copier, stage.k, op.k, index, op.kv_stride, pair.keys - key);
    fetch_tile<S::THREADS>(copier, stage.v, op.v, index, op.kv_stride, pair.keys - key);
    if (op.bias)
        fetch_bias<S::THREADS>(copier, stage.bias, op, pair, query, key);
    if (Copier::STORES && threadIdx.x < S::STREAMED)
        stage.words[threadIdx.x] = dropout_column(key + threadIdx.x);
}

/* Calls compute(stage, key) for each tile of keys that the block's queries see. The caller has
 * already fetched the first. */
template <typename S, typename Compute>
DEVICE_FN void stream_keys(KeyStage<S> (&stages)[S::STAGES], const Attention &op, const Pair &pair,
                           int query, Compute compute) {
    const auto fetch = [&](auto copier, KeyStage<S> &stage, int key) {
        fetch_keys(copier, stage, op, pair, query, key);
    };
    stream_stages<S>(stages, first_key_tile<S>(pair, query), keys_seen(pair, query + S::KEPT),
                     fetch, compute);
}

/* The scores, before scaling, of the warp whose queries start at `row` of the tile at `query`. */
template <typename S>
DEVICE_FN void score_keys(float (&scores)[S::M][S::STREAMED / 8][4], const Attention &op,
                          const Pair &pair, const HeadTile<S, S::KEPT> &q, int query, int row,
                          const KeyStage<S> &stage, int key) {
    multiply_rows<S>(scores, q, row, stage.k, 0);
    if (op.bias) {
        const float *bias = &stage.bias.at[S::KEPT - 1 - row];
        const float unscale = __fdividef(1, op.scale);
        EACH_SUM(m, n, e, S::M, S::STREAMED / 8) {
            scores[m][n][e] += unscale * bias[column_of(n, e) - row_of(m, e)];
        }
    }
    if (key + S::STREAMED > keys_seen(pair, query + row + 1)) {
        EACH_SUM(m, n, e, S::M, S::STREAMED / 8) {
            if (column_of(n, e) >= keys_seen(pair, query + row + row_of(m, e) + 1) - key)
                scores[m][n][e] = -INFINITY;
        }
    }
    if (key < first_key_seen(pair, query + row + S::WARP_ROWS - 1)) {
        EACH_SUM(m, n, e, S::M, S::STREAMED / 8) {
            if (column_of(n, e) < query + row + row_of(m, e) - pair.lag - key)
                scores[m][n][e] = -INFINITY;
        }
    }
}
