/* Attention's forward pass on tensor cores: one pass over the keys, with a running softmax. */
#include "backend/cuda/attention/queries.cuh"
#include "backend/cuda/attention/softmax.cuh"

template <typename S> struct ForwardShared {
    HeadTile<S, S::KEPT> q;
    KeyStage<S> stages[S::STAGES];
};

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

    const int row = warp_id() * S::WARP_ROWS, first = query + row;
    const uint32_t threshold = dropout_threshold(op.dropout);
    Softmax softmax[2 * M];
    start_softmax(softmax, op, pair, first);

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
    finish_softmax<typename S::Element>(softmax, out, op, pair, first);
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
                            Tiling<Fp32Mma, 64, 4, 2, 32, 2>>;

template <typename... Lists>
static void launch_forward(Device *device, const Attention *op, Lists... tilings) {
    const auto launch = [&](auto tiling) {
        typedef decltype(tiling) S;
        const int64_t blocks = (int64_t)count_pairs(*op) * count_query_tiles<S>(*op);
        launch_tiled<ForwardShared, S>(device, blocks, *op);
    };
    launch_first_fit<ForwardShared>(device, op, launch, tilings...);
}

void attention_forward(Device *device, const Attention *op) {
    launch_forward(device, op, AmpereTilings<__half>(), AmpereTilings<__nv_bfloat16>(),
                   TuringTilings(), Fp32Tilings());
}

void attention_short_forward(Device *device, const Attention *op) {
    launch_forward(device, op, ShortTilings<__half>(), ShortTilings<__nv_bfloat16>());
}
