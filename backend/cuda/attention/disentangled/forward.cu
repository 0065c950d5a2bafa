/* The forward pass of disentangled attention on tensor cores. */
#include "backend/cuda/attention/disentangled/scores.cuh"
#include "backend/cuda/attention/softmax.cuh"

template <typename S> DEVICE_FN void run_block(StreamedTiles<S> &shared, const Sweep &sweep) {
    const Attention &op = sweep.forward;
    const int tiles = count_tiles(op.longest_q), number = blockIdx.x / tiles, warp = warp_id();
    const Pair pair = find_pair(op, number / op.heads, number % op.heads);
    const KeptTile tile = {pair.sequence, pair.head, pair.queries, (int)blockIdx.x % tiles * TILE};
    if (tile.first >= tile.length)
        return;
    Fragments q;
    fetch_own_rows(q, op.q, q_index(op, pair, tile.first), op.q_stride, tile.length - tile.first,
                   warp);
    const uint32_t threshold = dropout_threshold(op.dropout);
    Softmax softmax[2];
    start_softmax(softmax, op, pair, tile.first + 16 * warp);

    Products out = {};
    stream_tiles(shared, sweep, tile, [&](int step) {
        Products scores = {};
        score_step(scores, shared, op, tile, q, step, warp);
        EACH(half, 2) {
            advance_softmax(softmax[half], half, scores[0], out[0], 1);
        }
        const ColumnValues<uint32_t> words = key_words(step);
        EACH(n, TILE / 8) EACH(e, 2) {
            const uint32_t word = words.at(n, e);
            EACH(half, 2) {
                if (!dropout_keeps(softmax[half].word, word, threshold))
                    scores[0][n][2 * half + e] = 0;
            }
        }
        Fragments weights;
        to_fragments<S>(weights, scores);
        begin_products<S>(out);
        start_adding<S>(out, weights, shared.partner[step % S::STAGES]);
        finish_products<S>(out);
    });
    finish_softmax<typename S::Element>(softmax, out, op, pair, tile.first + 16 * warp);
}

/* The numbers are the stages and blocks. */
template <typename T>
using AmpereTilings = Tilings<SquareTiling<HopperMma<T>, 2, 2>, SquareTiling<AmpereMma<T>, 1, 2>>;

void disentangled_forward_on_tensor_cores(Device *device, const Sweep *sweep) {
    const Attention *op = &sweep->forward;
    const auto launch = [&](auto tiling) {
        const int64_t blocks = (int64_t)count_pairs(*op) * count_tiles(op->longest_q);
        launch_tiled<StreamedTiles, decltype(tiling)>(device, blocks, *sweep);
    };
    launch_first_fit<StreamedTiles>(device, op, launch, AmpereTilings<__half>(),
                                    AmpereTilings<__nv_bfloat16>(),
                                    Tilings<SquareTiling<TuringMma, 1, 1>>());
}
