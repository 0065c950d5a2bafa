/* One sweep of the backward pass of disentangled attention, on tensor cores.
 *
 * The scores' gradient is rotated back from tokens to distances. A chunk of the kept side's table
 * takes part in two steps, so each step finishes one chunk: the part under the diagonal is this
 * step's, and the rest is the previous step's. */
#include "backend/cuda/attention/disentangled/scores.cuh"

template <typename S, bool KEEPS_KEYS_> struct SweepTiling : S {
    static constexpr bool KEEPS_KEYS = KEEPS_KEYS_;
};

template <typename S> struct SweepShared {
    Square kept;
    StreamedTiles<S> streamed;
};

/* What the softmax's gradient needs of one query. */
struct QueryStats {
    float log_sum, delta;
    uint32_t word;
};

DEVICE_FN QueryStats load_stats(const Sweep &sweep, const KeptTile &tile, int query) {
    const Attention &op = sweep.forward;
    const int64_t at =
        tile.head * op.q_rows + op.q_offsets[tile.sequence] + min(query, tile.length - 1);
    return {op.log_sums[at], sweep.deltas[at], sweep.words[at]};
}

/* A key has only a word. */
template <bool IS_KEY>
DEVICE_FN QueryStats stats_of(const Sweep &sweep, const KeptTile &tile, int token) {
    return IS_KEY ? QueryStats{0, 0, dropout_column(token)} : load_stats(sweep, tile, token);
}

/* Turns scores into the weights that dropout kept, and dP into the scores' gradient. `rows` are the
 * lane's two rows of the kept side, and `columns` the two of the other side that it holds. */
template <typename S>
DEVICE_FN void through_softmax(Products &scores, Products &dscores, const QueryStats (&rows)[2],
                               const QueryStats (&columns)[2], uint32_t threshold) {
    const ColumnValues<float> log_sums = {
        {columns[0].log_sum * LOG2_E, columns[1].log_sum * LOG2_E}};
    const ColumnValues<float> deltas = {{columns[0].delta, columns[1].delta}};
    const ColumnValues<uint32_t> words = {{columns[0].word, columns[1].word}};
    EACH(n, TILE / 8) EACH(e, 2) {
        QueryStats column = {0, 0, words.at(n, e)};
        if constexpr (S::KEEPS_KEYS)
            column = {log_sums.at(n, e), deltas.at(n, e), column.word};
        EACH(half, 2) {
            float &score = scores[0][n][2 * half + e], &dscore = dscores[0][n][2 * half + e];
            const float log_sum =
                S::KEEPS_KEYS ? column.log_sum : __fmul_rn(rows[half].log_sum, LOG2_E);
            const float weight = quick_exp2(score - log_sum);
            score = dropout_keeps(rows[half].word, column.word, threshold) ? weight : 0;
            dscore = score * dscore - weight * (S::KEEPS_KEYS ? column : rows[half]).delta;
        }
    }
}

/* Stores the gradient of the products with the chunk that this step finishes. */
DEVICE_FN void store_chunk_gradient(Square &to, const Fragments &now, const Fragments &before,
                                    int warp) {
    Fragments merged;
    EACH(k, TILE / 16) EACH(i, 4) {
        const int under = row_of(warp, 2 * (i % 2)) - column_of(2 * k + i / 2, 0);
        const uint32_t mask = under > 1 ? 0xffffffff : under > 0 ? 0xffff : 0;
        merged[k][0][i] = (now[k][0][i] & mask) | (before[k][0][i] & ~mask);
    }
    __syncwarp();
    store_rotated<-1>(to, merged, warp);
}

template <typename S> DEVICE_FN void load_share(Products &to, const float4 *square) {
    EACH(n, TILE / 8) {
        const float4 sums = __ldcg(&square[n * S::THREADS + threadIdx.x]);
        to[0][n][0] = sums.x, to[0][n][1] = sums.y, to[0][n][2] = sums.z, to[0][n][3] = sums.w;
    }
}

/* Takes what store_chunk_gradient left on to dx, and to the chunk's square of the share. `share`
 * has been loaded from there. */
template <typename S>
DEVICE_FN void finish_chunk(Products &dx, Products &share, float4 *square,
                            const SweepShared<S> &shared, int chunk, int warp) {
    Fragments by_token, by_distance;
    __syncthreads();
    load_rotated<false>(by_token, shared.streamed.rotated, warp);
    load_rotated<true>(by_distance, shared.streamed.rotated, warp);
    begin_products<S>(dx, share);
    start_adding<S>(dx, by_token, shared.streamed.kept_table[chunk % (S::STAGES + 1)]);
    start_adding<S>(share, by_distance, shared.kept);
    finish_products<S>(dx, share);
    EACH(n, TILE / 8) {
        const float(&c)[4] = share[0][n];
        __stcg(&square[n * S::THREADS + threadIdx.x], make_float4(c[0], c[1], c[2], c[3]));
    }
}

/* The shares are too large to stay in the L2 cache, so each step asks for the next one's square. */
template <typename S> DEVICE_FN void prefetch_square(const float4 *square) {
    prefetch_line(square + threadIdx.x * SQUARE_FLOATS / 4 / S::THREADS);
}

template <typename S>
DEVICE_FN void sweep_tile(SweepShared<S> &shared, const Sweep &sweep, const KeptTile &tile,
                          int warp) {
    typedef typename S::Element T;
    const Attention &op = sweep.forward;
    const Side &side = sweep.kept;
    const int rows = tile.length - tile.first;
    fetch_tile<S::THREADS>(first_copier<S>(), shared.kept, side.x,
                           x_index(op, side, tile, tile.first), side.stride, rows);
    Fragments partner, before = {};
    fetch_own_rows(partner, side.partner, partner_index(op, side, tile, tile.first),
                   side.partner_stride, rows, warp);
    const QueryStats own[2] = {stats_of<S::KEEPS_KEYS>(sweep, tile, tile.first + row_of(warp, 0)),
                               stats_of<S::KEEPS_KEYS>(sweep, tile, tile.first + row_of(warp, 2))};
    float4 *square = share_square(sweep, chunk_ahead(tile, 0));
    prefetch_square<S>(square);

    Products dx = {}, dv = {}, share;
    stream_tiles(shared.streamed, sweep, tile, [&](int step) {
        const Square &streamed = shared.streamed.x[step % S::STAGES];
        const Square &streamed_partner = shared.streamed.partner[step % S::STAGES];
        const QueryStats others[2] = {
            stats_of<!S::KEEPS_KEYS>(sweep, tile, step * TILE + lane_id()),
            stats_of<!S::KEEPS_KEYS>(sweep, tile, step * TILE + WARP + lane_id())};
        prefetch_square<S>(square + SQUARE_FLOATS / 4);
        Fragments kept, weights, now;
        Products scores = {}, dscores = {};
        load_own_rows(kept, shared.kept, warp);
        score_step(scores, shared.streamed, op, tile, kept, step, warp);
        begin_products<S>();
        start_dots<S>(dscores, partner, streamed_partner);
        finish_products<S>(dscores);
        through_softmax<S>(scores, dscores, own, others, dropout_threshold(op.dropout));
        to_fragments<S>(now, dscores);
        if constexpr (S::KEEPS_KEYS)
            to_fragments<S>(weights, scores);

        load_share<S>(share, square);
        if constexpr (S::KEEPS_KEYS) {
            begin_products<S>(dx, dv);
            start_adding<S>(dv, weights, streamed_partner);
        } else {
            begin_products<S>(dx);
        }
        start_adding<S>(dx, now, streamed);
        store_chunk_gradient(shared.streamed.rotated, now, before, warp);
        if constexpr (S::KEEPS_KEYS)
            finish_products<S>(dx, dv);
        else
            finish_products<S>(dx);
        memcpy(before, now, sizeof before);
        finish_chunk(dx, share, square, shared, step, warp);
        square += SQUARE_FLOATS / 4;
    });
    load_share<S>(share, square);
    store_chunk_gradient(shared.streamed.rotated, Fragments{}, before, warp);
    finish_chunk(dx, share, square, shared, count_tiles(tile.length), warp);
    __syncthreads(); /* the next tile's copies may start */

    const int64_t index = x_index(op, side, tile, tile.first + 16 * warp);
    const float gain = dropout_gain(op.dropout);
    store_sums<T>(side.dx, index, side.stride, rows - 16 * warp, dx, op.scale * gain);
    if constexpr (S::KEEPS_KEYS)
        store_sums<T>(sweep.dv, index, side.stride, rows - 16 * warp, dv, gain);
}

template <typename S> DEVICE_FN void run_block(SweepShared<S> &shared, const Sweep &sweep) {
    const int warp = warp_id();
    for_each_dealt_tile(sweep,
                        [&](const KeptTile &tile) { sweep_tile(shared, sweep, tile, warp); });
}

/* The numbers are the stages and blocks. */
template <typename T>
using AmpereTilings = Tilings<SquareTiling<HopperMma<T>, 2, 2>, SquareTiling<AmpereMma<T>, 1, 2>>;

void disentangled_sweep_on_tensor_cores(Device *device, Sweep *sweep) {
    const auto launch = [&](auto tiling) {
        typedef decltype(tiling) S;
        const int64_t per_sm = gpu_blocks_per_sm(&device->gpu, sizeof(SweepShared<S>));
        disentangled_deal(device, sweep, device->gpu.sm_count * min64(S::BLOCKS, per_sm));
        const int64_t blocks = (int64_t)sweep->forward.heads * sweep->parts;
        if (sweep->kept.is_keys)
            launch_tiled<SweepShared, SweepTiling<S, true>>(device, blocks, *sweep);
        else
            launch_tiled<SweepShared, SweepTiling<S, false>>(device, blocks, *sweep);
    };
    launch_first_fit<SweepShared>(device, &sweep->forward, launch, AmpereTilings<__half>(),
                                  AmpereTilings<__nv_bfloat16>(),
                                  Tilings<SquareTiling<TuringMma, 1, 1>>());
}
