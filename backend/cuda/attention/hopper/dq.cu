/* The first half of attention's backward pass on Hopper. A warpgroup keeps 64 queries, and finds
 * their deltas, their dq and their share of dbias. */
#include "backend/cuda/attention/diagonals.cuh"
#include "backend/cuda/attention/hopper/group.cuh"

namespace hopper {

template <typename S>
struct DqShared : Pipeline<S, QueryRows<S, QUERY_TENSORS>, S::HEAD == SIDE ? 2 : 1, KeyRows<S>,
                           S::HEAD == SIDE ? 6 : 4> {
    float diagonals[S::GROUPS][GROUP_WARPS][16 + SIDE];
};

/* What a lane needs of one of its two queries. */
struct Query {
    float log_sum, delta;
    uint32_t word;
};

/* Returns the group's kept queries. Their deltas and words are also stored, for dk and dv. */
template <typename P>
DEVICE_FN const typename P::Kept &prepare_queries(Query (&own)[2], Group<P> &group,
                                                  const Params &op) {
    const Attention &f = op.forward;
    const Pair pair = group.item->pair;
    const int row = group.warp_row + row_of(0, 0);
    EACH(half, 2) {
        const int query = group.first + row + 8 * half;
        own[half].delta = find_delta<typename P::S::Element, PACK>(
            op, out_index(f, pair, query), P::S::HEAD, query < pair.queries);
    }
    const typename P::Kept &queries = group.await_kept();
    EACH(half, 2) {
        const int query = group.first + row + 8 * half;
        own[half].log_sum = queries.log_sums[row + 8 * half];
        own[half].word = queries.words[row + 8 * half];
        if (query < pair.queries && lane_id() % 4 == 0) {
            op.deltas[stat_index(f, pair, query)] = own[half].delta;
            op.words[stat_index(f, pair, query)] = own[half].word;
        }
    }
    return queries;
}

template <typename P> DEVICE_FN float *own_share(const Group<P> &group, const Params &op) {
    return share_of(op, group.item->pair, group.first / HOPPER_TILE);
}

template <typename P> DEVICE_FN void clear_share(const Group<P> &group, const Params &op) {
    float *share = own_share(group, op);
    for (int i = threadIdx.x % GROUP_THREADS; i < count_distances(op.forward); i += GROUP_THREADS)
        share[i] = 0;
}

template <typename P> DEVICE_FN void sync_group(const Group<P> &group) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + group.number), "n"(GROUP_THREADS) : "memory");
}

/* Adds the diagonals of the scores' gradient to the tile's share of dbias. No other warpgroup has
 * that share, and barriers put the additions in order: they are atomic only so as not to wait. */
template <typename P>
DEVICE_FN void add_to_share(const Group<P> &group, const Params &op, const Sums (&dscores)[1]) {
    float(&diagonals)[GROUP_WARPS][16 + SIDE] = group.shared.diagonals[group.number];
    sync_group(group);
    sum_diagonals(diagonals[group.warp_row / 16], dscores);
    sync_group(group);
    const int ahead = (int)threadIdx.x % GROUP_THREADS - SIDE;
    float sum = 0;
    EACH(warp, GROUP_WARPS) {
        const unsigned at = ahead + 16 * (warp + 1);
        sum += at < 16 + SIDE ? diagonals[warp][at] : 0;
    }
    const int row = bias_row(op.forward, group.item->pair, group.column - group.first + ahead);
    if (row >= 0)
        atomicAdd(own_share(group, op) + row, sum);
}

template <typename P> DEVICE_FN void dq_tile(Group<P> &group, const Params &op) {
    typedef typename P::S S;
    if (op.dbias)
        clear_share(group, op);
    Query own[2];
    const typename P::Kept &queries = prepare_queries(own, group, op);

    Accumulator<S> dq;
    const auto compute = [&](const typename P::Stage &stage) {
        Sums scores[1], dscores[1];
        wgmma_begin();
        start_scores<S>(scores[0], queries.of[Q], stage.rows.of[K]);
        start_scores<S>(dscores[0], queries.of[DOUT], stage.rows.of[V]);
        wgmma_finish(scores, dscores);
        group.release_previous();

        group.finish_scores(scores[0], op, stage);
        with_dropout(op, [&](bool dropout) {
            EACH(n, SIDE / 8) {
                const Pack<uint32_t, 2> key_words =
                    load_pack<uint32_t, 2>(stage.rows.words, column_of(n, 0));
                EACH(e, 4) {
                    const Query &query = own[e / 2];
                    const float weight =
                        quick_exp2(op.score_factor * scores[0][n][e] - query.log_sum);
                    const bool kept =
                        !dropout || dropout_keeps(query.word, key_words.at[e % 2], op.threshold);
                    float &dscore = dscores[0][n][e];
                    dscore = weight * (kept ? dscore - query.delta : -query.delta);
                }
            }
        });
        uint32_t rounded[SIDE / 16][1][4];
        to_fragments<S>(rounded, dscores);
        wgmma_begin();
        dq.start_adding(rounded, stage.rows.of[K]);
        wgmma_commit();
        if (op.dbias)
            add_to_share(group, op, dscores);
    };
    group.stream(compute, dq);

    const Pair &pair = group.item->pair;
    const int first = group.first + group.warp_row;
    dq.store(op.dq, q_index(op.forward, pair, first), op.forward.q_stride, pair.queries - first,
             op.qk_factor);
}

template <typename S> DEVICE_FN void run_block(DqShared<S> &shared, const Params &op) {
    run_pipeline(shared, op, [&](auto &group) { dq_tile(group, op); });
}

} // namespace hopper

void attention_hopper_dq(Device *device, const Backward *op) {
    hopper::launch<hopper::DqShared>(device, *op);
}
