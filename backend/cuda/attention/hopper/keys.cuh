/* The backward pass of a warpgroup that keeps 64 keys, and sums their dk and dv. Its scores are
 * transposed, so they feed both matmuls without leaving the registers. */
#pragma once

#include "backend/cuda/attention/hopper/group.cuh"

namespace hopper {

/* A warp's rows of a tile, rounded to be the left operand of a matmul. */
typedef uint32_t Fragments[SIDE / 16][1][4];

template <typename P> struct KeyTile {
    typedef typename P::S S;
    Group<P> &group;
    const Params &op;
    KeyRows<S> &keys;
    uint32_t words[2]; /* of the lane's two keys */
    Accumulator<S> dk, dv;

    __device__ __forceinline__ KeyTile(Group<P> &group, const Params &op)
        : group(group), op(op),
          keys(group.await_kept()), words{keys.words[group.warp_row + row_of(0, 0)],
                                          keys.words[group.warp_row + row_of(0, 2)]} {}

    /* Finds the scores, and the gradient of the weights that dropout kept. */
    __device__ __forceinline__ void find_scores(Sums &scores, Sums &dweights,
                                                const typename P::Stage &stage) {
        wgmma_begin();
        start_scores<S>(scores, keys.of[K], stage.rows.of[Q]);
        wgmma_finish_earlier(); /* whose left operands make room for dweights */
        wgmma_begin();
        start_scores<S>(dweights, keys.of[V], stage.rows.of[DOUT]);
        wgmma_finish(scores, dweights);
        group.release_previous();
        group.finish_scores(scores, op, stage);
    }

    /* Turns those two into the kept weights and the scores' gradient, and rounds them. */
    __device__ __forceinline__ void through_softmax(Sums (&scores)[1], Sums (&dscores)[1],
                                                    const QueryStats &queries, Fragments &weights,
                                                    Fragments &rounded) const {
        with_dropout(op, [&](bool dropout) {
            EACH(n, SIDE / 8) {
                const Floats<2> log_sums = load_pack<float, 2>(queries.log_sums, column_of(n, 0));
                const Floats<2> deltas = load_pack<float, 2>(queries.deltas, column_of(n, 0));
                const Pack<uint32_t, 2> query_words =
                    load_pack<uint32_t, 2>(queries.words, column_of(n, 0));
                EACH(e, 4) {
                    float &score = scores[0][n][e], &dscore = dscores[0][n][e];
                    const float weight = quick_exp2(op.score_factor * score - log_sums.at[e % 2]);
                    const bool kept = !dropout || dropout_keeps(query_words.at[e % 2], words[e / 2],
                                                                op.threshold);
                    score = kept ? weight : 0;
                    dscore = dropout ? score * dscore - weight * deltas.at[e % 2]
                                     : weight * (dscore - deltas.at[e % 2]);
                }
            }
            to_fragments<S>(weights, scores);
            to_fragments<S>(rounded, dscores);
        });
    }

    __device__ __forceinline__ void start_adding(const Fragments &weights, const Fragments &dscores,
                                                 const typename P::Stage &stage) {
        wgmma_begin();
        dv.start_adding(weights, stage.rows.of[DOUT]);
        dk.start_adding(dscores, stage.rows.of[Q]);
        wgmma_commit();
    }

    /* Both pass through the tile of v, as others may still be reading that of k. */
    __device__ __forceinline__ void store() {
        const Pair &pair = group.item->pair;
        const int first = group.first + group.warp_row, rows = pair.keys - first;
        const int64_t index = kv_index(op.forward, pair, first);
        dv.scale(op.v_factor);
        dv.store(op.dv, index, op.forward.kv_stride, rows, keys.of[V], group.warp_row);
        dk.scale(op.qk_factor);
        if (op.rotary.x)
            dk.rotate(op.rotary, pair.k_row + first, rows);
        __syncwarp();
        dk.store(op.dk, index, op.forward.kv_stride, rows, keys.of[V], group.warp_row);
    }
};

} // namespace hopper
