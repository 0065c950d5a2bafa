/* Attention's forward pass on tensor cores: one pass over the keys, with a running softmax. */
#include "backend/cuda/attention/queries.cuh"

template <typename S> struct ForwardShared {
    HeadTile<S, S::KEPT> q;
    KeyStage<S> stages[S::STAGES];
};

/* One query's softmax so far, in base 2. Four lanes share a query, each with part of its sum. */
struct Softmax {
    float peak, sum;
    uint32_t word;
};

/* Turns scores into weights relative to the new peak, and brings older sums to that peak too. */
template <int N, int OUT_N>
DEVICE_FN void advance_softmax(Softmax &softmax, int half, float (&scores)[N][4],
                               float (&out)[OUT_N][4], float scale) {
    float top = -INFINITY;
    EACH(n, N) {
        top = fmaxf(top, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
    }
    const float peak = fmaxf(softmax.peak, scale * group_max<4>(top));
    const float shrink = quick_exp2(softmax.peak - peak);
    softmax.peak = peak;
    softmax.sum *= shrink;
    EACH(i, 2 * N) {
        float &score = scores[i / 2][2 * half + i % 2];
        score = quick_exp2(scale * score - peak);
        softmax.sum += score;
    }
    EACH(i, 2 * OUT_N) {
        out[i / 2][2 * half + i % 2] *= shrink;
    }
}

template <typename S> DEVICE_FN void run_block(ForwardShared<S> &shared, const Attention &op) {
    typedef typename S::Element T;
    constexpr int M = S::M, KEYS = S::STREAMED;
    const int tiles = count_query_tiles<S>(op), number = blockIdx.x / tiles;
    const Pair pair = find_pair(op, number / op.heads, number % op.heads);
    const int query = blockIdx.x % tiles * S::KEPT;
    if (query >= pair.queries)
        return;
    fetch_tile<S::THREADS>(first_copier<S>(), shared.q, op.q, q_index(op, pair, query), op.q_stride,
                           pair.queries - query);
    fetch_keys(first_copier<S>(), shared.stages[0], op, pair, query,
               first_key_tile<S>(pair, query));

    const int row = warp_id() * S::WARP_ROWS, first = query + row, rows = pair.queries - first;
    const uint32_t threshold = dropout_threshold(op.dropout);
    const uint32_t lanes_word =
        query_word(op, pair.q_row + min(first + lane_id(), pair.queries - 1), pair.head);
    Softmax softmax[2 * M];
    EACH(r, 2 * M) {
        softmax[r] = {LOWEST_SCORE, 0, __shfl_sync(ALL_LANES, lanes_word, 8 * r + lane_id() / 4)};
    }

    float out[M][S::HEAD / 8][4] = {};
    stream_keys<S>(shared.stages, op, pair, query, [&](const KeyStage<S> &stage, int key) {
        if (!sees_tile<S>(pair, first, S::WARP_ROWS, key))
            return;
        float scores[M][KEYS / 8][4] = {};
        score_keys<S>(scores, op, pair, shared.q, query, row, stage, key);
        EACH(r, 2 * M) {
            advance_softmax(softmax[r], r % 2, scores[r / 2], out[r / 2], op.scale * LOG2_E);
        }
        EACH_SUM(n, m, e, KEYS / 8, M) {
            if (!dropout_keeps(softmax[2 * m + e / 2].word, stage.words[column_of(n, e)],
                               threshold))
                scores[m][n][e] = 0;
        }
        uint32_t weights[KEYS / S::DEPTH][M][4];
        to_fragments<S>(weights, scores);
        multiply_fragments<S>(out, weights, stage.v, 0);
    });
    if (rows <= 0)
        return;

    EACH(r, 2 * M) {
        const float sum = group_sum<4>(softmax[r].sum);
        const float factor = __fdividef(dropout_gain(op.dropout), sum);
        EACH(i, S::HEAD / 4) {
            out[r / 2][i / 2][r % 2 * 2 + i % 2] *= factor;
        }
        const int own = 8 * r + lane_id() / 4;
        if (own < rows && lane_id() % 4 == 0)
            op.log_sums[stat_index(op, pair, first + own)] =
                (softmax[r].peak + __log2f(sum)) * LN_2;
    }
    store_sums<T>(op.out, out_index(op, pair, first), out_stride(op), rows, out, 1);
}

/* The numbers are the head size, warps, M, streamed keys and blocks. */
template <typename T>
using AmpereTilings = Tilings<Tiling<AmpereMma<T>, 32, 4, 2, 64, 3>,   //
                              Tiling<AmpereMma<T>, 64, 4, 2, 64, 2>,   //
                              Tiling<AmpereMma<T>, 64, 4, 2, 32, 2>,   // for 100 KiB
                              Tiling<AmpereMma<T>, 128, 4, 1, 64, 2>,  //
                              Tiling<AmpereMma<T>, 128, 8, 1, 64, 1>>; // for 164 and 100 KiB
using TuringTilings = Tilings<Tiling<TuringMma, 32, 4, 2, 32, 3>,      //
                              Tiling<TuringMma, 64, 4, 2, 32, 2>,      //
                              Tiling<TuringMma, 128, 8, 1, 32, 1>>;
using Fp32Tilings = Tilings<Tiling<Tf32Mma, 32, 4, 2, 32, 2>,  //
                            Tiling<Tf32Mma, 64, 4, 2, 32, 2>,  //
                            Tiling<Tf32Mma, 128, 4, 1, 16, 2>, //
                            Tiling<Fp32Mma, 64, 4, 1, 32, 3>>;

void attention_forward(Device *device, const Attention *op) {
    const auto launch = [&](auto tiling) {
        typedef decltype(tiling) S;
        const int64_t blocks = (int64_t)count_pairs(*op) * count_query_tiles<S>(*op);
        launch_tiled<ForwardShared, S>(device, blocks, *op);
    };
    launch_first_fit<ForwardShared>(device, op, launch, AmpereTilings<__half>(),
                                    AmpereTilings<__nv_bfloat16>(), TuringTilings(), Fp32Tilings());
}
