/* The second half of attention's backward pass on Hopper. A warpgroup keeps 64 keys and sums their
 * dk and dv. Its scores are transposed, so they feed both matmuls without leaving the registers. */
#include "backend/cuda/attention/hopper/group.cuh"

namespace hopper {

template <typename S>
struct DkDvShared : Pipeline<S, KeyRows<S>, S::HEAD == SIDE ? 2 : 1, QueryRows<S, QUERY_TENSORS>,
                             S::HEAD == SIDE ? 6 : 4> {};

template <typename P> DEVICE_FN void dk_dv_tile(Group<P> &group, const Params &op) {
    typedef typename P::S S;
    KeyRows<S> &keys = group.await_kept();
    const uint32_t words[2] = {keys.words[group.warp_row + row_of(0, 0)],
                               keys.words[group.warp_row + row_of(0, 2)]};
    Accumulator<S> dk, dv;
    const auto compute = [&](const typename P::Stage &stage) {
        const QueryRows<S, QUERY_TENSORS> &queries = stage.rows;
        Sums scores[1], dscores[1];
        wgmma_begin();
        start_scores<S>(scores[0], keys.of[K], queries.of[Q]);
        wgmma_finish_earlier(); /* whose left operands make room for dP */
        wgmma_begin();
        start_scores<S>(dscores[0], keys.of[V], queries.of[DOUT]);
        wgmma_finish(scores, dscores);
        group.release_previous();

        group.finish_scores(scores[0], op, stage);
        uint32_t weights[SIDE / 16][1][4], rounded[SIDE / 16][1][4];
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
                    dscore = score * dscore - weight * deltas.at[e % 2];
                }
            }
            to_fragments<S>(weights, scores);
            to_fragments<S>(rounded, dscores);
        });
        wgmma_begin();
        dv.start_adding(weights, queries.of[DOUT]);
        dk.start_adding(rounded, queries.of[Q]);
        wgmma_commit();
    };
    group.stream(compute, dk, dv);

    const Pair &pair = group.item->pair;
    const int first = group.first + group.warp_row, rows = pair.keys - first;
    const int64_t index = kv_index(op.forward, pair, first);
    dk.scale(op.qk_factor);
    if (op.rotary.x)
        dk.rotate(op.rotary, pair.k_row + first, rows);
    dk.store(op.dk, index, op.forward.kv_stride, rows, keys.of[K], group.warp_row);
    dv.scale(op.v_factor);
    dv.store(op.dv, index, op.forward.kv_stride, rows, keys.of[V], group.warp_row);
}

template <typename S> DEVICE_FN void run_block(DkDvShared<S> &shared, const Params &op) {
    run_pipeline(shared, op, [&](auto &group) { dk_dv_tile(group, op); });
}

} // namespace hopper

void attention_hopper_dk_dv(Device *device, const Backward *op) {
    using namespace hopper;
    if (op->forward.head_size == 64)
        launch<DkDvShared, 64, 3>(device, *op);
    else
        launch<DkDvShared, 128, 2>(device, *op);
}
