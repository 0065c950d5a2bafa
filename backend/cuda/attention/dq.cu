/* dq by itself, on tensor cores. It computes the scores and their gradient a second time, and in
 * return needs no order among blocks, which suits few sequences or very long ones. */
#include "backend/cuda/attention/queries.cuh"

template <typename S> struct DqShared {
    HeadTile<S, S::KEPT> q, dout;
    KeyStage<S> stages[S::STAGES];
};

template <typename S> DEVICE_FN void run_block(DqShared<S> &shared, const Backward &op) {
    constexpr int M = S::M, KEYS = S::STREAMED;
    const Attention &f = op.forward;
    const int tiles = count_query_tiles<S>(f), number = blockIdx.x / tiles;
    const Pair pair = find_pair(f, op.order[number / f.heads], number % f.heads);
    const int query = blockIdx.x % tiles * S::KEPT;
    if (query >= pair.queries)
        return;
    fetch_tile<S::THREADS>(first_copier<S>(), shared.q, f.q, q_index(f, pair, query), f.q_stride,
                           pair.queries - query);
    fetch_tile<S::THREADS>(first_copier<S>(), shared.dout, op.dout, out_index(f, pair, query),
                           out_stride(f), pair.queries - query);
    fetch_keys(first_copier<S>(), shared.stages[0], f, pair, query, first_key_tile<S>(pair, query));

    const int row = warp_id() * S::WARP_ROWS, first = query + row, rows = pair.queries - first;
    const uint32_t threshold = dropout_threshold(f.dropout);
    float log_sums[2 * M], deltas[2 * M];
    uint32_t words[2 * M];
    EACH(r, 2 * M) {
        const int64_t at =
            stat_index(f, pair, min(first + 8 * r + lane_id() / 4, pair.queries - 1));
        log_sums[r] = f.log_sums[at] * LOG2_E;
        deltas[r] = op.deltas[at];
        words[r] = op.words[at];
    }

    float dq[M][S::HEAD / 8][4] = {};
    stream_keys<S>(shared.stages, f, pair, query, [&](const KeyStage<S> &stage, int key) {
        if (!sees_tile<S>(pair, first, S::WARP_ROWS, key))
            return;
        float scores[M][KEYS / 8][4] = {}, dscores[M][KEYS / 8][4] = {};
        score_keys<S>(scores, f, pair, shared.q, query, row, stage, key);
        multiply_rows<S>(dscores, shared.dout, row, stage.v, 0);
        EACH_SUM(n, m, e, KEYS / 8, M) {
            const int r = 2 * m + e / 2;
            const bool kept = dropout_keeps(words[r], stage.words[column_of(n, e)], threshold);
            const float weight = quick_exp2(f.scale * LOG2_E * scores[m][n][e] - log_sums[r]);
            dscores[m][n][e] = weight * ((kept ? dscores[m][n][e] : 0) - deltas[r]);
        }
        uint32_t rounded[KEYS / S::DEPTH][M][4];
        to_fragments<S>(rounded, dscores);
        multiply_fragments<S>(dq, rounded, stage.k, 0);
    });
    store_sums<typename S::Element>(op.dq, q_index(f, pair, first), f.q_stride, rows, dq,
                                    f.scale * dropout_gain(f.dropout));
}

/* The numbers are the head size, warps, M, streamed keys and blocks. */
template <typename T>
using AmpereTilings = Tilings<Tiling<AmpereMma<T>, 32, 4, 2, 32, 3>, //
                              Tiling<AmpereMma<T>, 64, 4, 2, 32, 2>, //
                              Tiling<AmpereMma<T>, 128, 4, 1, 32, 3>>;
using TuringTilings = Tilings<Tiling<TuringMma, 32, 4, 2, 32, 2>, //
                              Tiling<TuringMma, 64, 8, 1, 32, 1>, //
                              Tiling<TuringMma, 128, 4, 1, 32, 1>>;
using Fp32Tilings = Tilings<Tiling<Tf32Mma, 32, 4, 2, 32, 2>,  //
                            Tiling<Tf32Mma, 64, 4, 1, 32, 2>,  //
                            Tiling<Tf32Mma, 128, 4, 1, 16, 1>, //
                            Tiling<Fp32Mma, 64, 4, 1, 32, 2>>;

void attention_dq(Device *device, const Backward *op) {
    const Attention *f = &op->forward;
    const auto launch = [&](auto tiling) {
        typedef decltype(tiling) S;
        const int64_t blocks = (int64_t)count_pairs(*f) * count_query_tiles<S>(*f);
        launch_tiled<DqShared, S>(device, blocks, *op);
    };
    launch_first_fit<DqShared>(device, f, launch, AmpereTilings<__half>(),
                               AmpereTilings<__nv_bfloat16>(), TuringTilings(), Fp32Tilings());
}
