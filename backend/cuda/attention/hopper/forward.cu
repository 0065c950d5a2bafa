/* Attention's forward pass on Hopper: a warpgroup keeps 64 queries, with a running softmax. */
#include "backend/cuda/attention/hopper/group.cuh"

namespace hopper {

template <typename S>
struct ForwardShared : Pipeline<S, QueryRows<S, 1>, 2, KeyRows<S>, S::HEAD == SIDE ? 8 : 3> {};

/* The softmax so far of a lane's two queries, in base 2. Four lanes share a query, each with part
 * of its sum. */
struct RunningSoftmax {
    float peaks[2] = {LOWEST_SCORE, LOWEST_SCORE}, sums[2] = {};
};

/* Weights are relative to a query's peak, which moves only when a score passes it by SLACK. So they
 * stay under 2^SLACK, which fp16 holds, and few tiles but the first have to rescale the sums. */
template <typename S>
DEVICE_FN void raise_peaks(RunningSoftmax &softmax, Accumulator<S> &out, const Sums &scores,
                           float factor) {
    constexpr float SLACK = 8;
    float tops[2];
    EACH(half, 2) {
        float even = scores[0][2 * half], odd = scores[0][2 * half + 1];
        EACH(n, SIDE / 8 - 1) {
            even = fmaxf(even, scores[n + 1][2 * half]);
            odd = fmaxf(odd, scores[n + 1][2 * half + 1]);
        }
        tops[half] = factor * fmaxf(even, odd);
    }
    if (!__any_sync(ALL_LANES,
                    tops[0] > softmax.peaks[0] + SLACK || tops[1] > softmax.peaks[1] + SLACK))
        return;
    EACH(half, 2) {
        const float top = group_max<4>(tops[half]), old = softmax.peaks[half];
        softmax.peaks[half] = top > old + SLACK ? top : old;
        const float shrink = quick_exp2(old - softmax.peaks[half]);
        softmax.sums[half] *= shrink;
        out.scale_row(half, shrink);
    }
}

template <typename P> DEVICE_FN void forward_tile(Group<P> &group, const Params &op) {
    typedef typename P::S S;
    typename P::Kept &queries = group.await_kept();
    const uint32_t words[2] = {queries.words[group.warp_row + row_of(0, 0)],
                               queries.words[group.warp_row + row_of(0, 2)]};

    RunningSoftmax softmax;
    Accumulator<S> out;
    const auto compute = [&](const typename P::Stage &stage) {
        Sums scores[1];
        wgmma_begin();
        start_scores<S>(scores[0], queries.of[Q], stage.rows.of[K]);
        wgmma_finish(scores);
        out.fence();
        group.release_previous();

        group.finish_scores(scores[0], op, stage);
        raise_peaks(softmax, out, scores[0], op.score_factor);
        uint32_t weights[SIDE / 16][1][4];
        with_dropout(op, [&](bool dropout) {
            EACH(n, SIDE / 8) {
                const Pack<uint32_t, 2> key_words =
                    load_pack<uint32_t, 2>(stage.rows.words, column_of(n, 0));
                EACH(e, 4) {
                    float &score = scores[0][n][e];
                    score = quick_exp2(op.score_factor * score - softmax.peaks[e / 2]);
                    softmax.sums[e / 2] += score;
                    if (dropout && !dropout_keeps(words[e / 2], key_words.at[e % 2], op.threshold))
                        score = 0;
                }
            }
            to_fragments<S>(weights, scores);
        });
        out.fence();
        wgmma_begin();
        out.start_adding(weights, stage.rows.of[V]);
        wgmma_commit();
    };
    group.stream(compute, out);

    const Attention &f = op.forward;
    const Pair &pair = group.item->pair;
    const int first = group.first + group.warp_row, rows = pair.queries - first;
    EACH(half, 2) {
        const float sum = group_sum<4>(softmax.sums[half]);
        out.scale_row(half, __fdividef(op.v_factor, sum));
        const int row = row_of(0, 2 * half);
        if (row < rows && lane_id() % 4 == 0)
            f.log_sums[stat_index(f, pair, first + row)] =
                (softmax.peaks[half] + __log2f(sum)) * LN_2;
    }
    out.store(f.out, out_index(f, pair, first), out_stride(f), rows, queries.of[Q], group.warp_row);
}

template <typename S> DEVICE_FN void run_block(ForwardShared<S> &shared, const Params &op) {
    run_pipeline(shared, op, [&](auto &group) { forward_tile(group, op); });
}

} // namespace hopper

void attention_hopper_forward(Device *device, const Attention *op) {
    using namespace hopper;
    /* A fourth warpgroup hides more waiting, but only long sequences keep four busy. */
    const bool is_long = op->longest_q > 6 * SIDE && !op->window;
    if (op->head_size == 128)
        launch<ForwardShared, 128, 3>(device, Backward{{*op}});
    else if (is_long)
        launch<ForwardShared, 64, 4>(device, Backward{{*op}});
    else
        launch<ForwardShared, 64, 3>(device, Backward{{*op}});
}
