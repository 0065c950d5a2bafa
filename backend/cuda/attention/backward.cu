/* Attention's backward pass on tensor cores.
 *
 * A block keeps a tile of keys, with their dk and dv in registers, and the queries stream past.
 * Scores are computed transposed, keys down and queries across, so that they feed both of those
 * matmuls without leaving the registers.
 *
 * dq is a sum over keys. When there are enough pairs to fill the GPU, a block takes all of a pair's
 * keys, tile after tile, and carries that sum itself in a slot of the workspace, which stays in the
 * L2 cache. That takes five matmuls, in a fixed order and with no atomics. Otherwise the keys are
 * split across blocks, and dq is left to attention_dq. */
#include "backend/cuda/attention/diagonals.cuh"

/* A warp takes a tile's queries this many at a time, which is all that its registers hold. */
template <typename S> constexpr int BAND = S::STREAMED < 32 ? S::STREAMED : 32;

/* All that comes with one tile of queries. */
template <typename S> struct QueryStage {
    HeadTile<S, S::STREAMED> q, dout;
    float log_sums[S::STREAMED], deltas[S::STREAMED];
    uint32_t words[S::STREAMED];
    BiasStripe<S::STREAMED, S::KEPT> bias;
};

/* The width of a Tile that is to hold `columns`. */
template <typename S> constexpr int at_least_four_chunks(int columns) {
    return columns < 2 * S::DEPTH ? 2 * S::DEPTH : columns;
}

template <typename S> struct BackwardShared {
    HeadTile<S, S::KEPT> k, v;
    QueryStage<S> stages[S::STAGES];
    Tile<S::KEPT, at_least_four_chunks<S>(S::STREAMED), typename S::Stored> dscores;
    float diagonals[S::STREAMED / BAND<S>][S::WARPS][S::WARP_ROWS + BAND<S>];
    int next_item;
};

/* The tile of scores at hand. */
struct ScoreTile {
    int query, key;    /* its first */
    int queries, keys; /* how many of each take part */
};

template <typename S> DEVICE_FN bool has_bias(const Attention &f) {
    return !S::SHORT && f.bias;
}

/* No other block needs a short pair's deltas and words, so they need no kernel of their own. */
template <typename S>
DEVICE_FN void prepare_stage(QueryStage<S> &stage, const Backward &op, const Pair &pair,
                             int first) {
    static_assert(S::THREADS == 4 * S::STREAMED, "four lanes share a query");
    const Attention &f = op.forward;
    const int i = threadIdx.x / 4, query = first + i;
    const bool real = query < pair.queries;
    const uint32_t word = real ? query_word(f, pair.q_row + query, pair.head) : 0;
    const float delta =
        find_delta<typename S::Element, PACK>(op, out_index(f, pair, query), S::HEAD, real);
    if (threadIdx.x % 4 == 0) {
        stage.deltas[i] = delta;
        stage.words[i] = word;
    }
}

template <typename S, typename Copier>
DEVICE_FN void fetch_queries(Copier copier, QueryStage<S> &stage, const Backward &op,
                             const Pair &pair, int query, int key) {
    const Attention &f = op.forward;
    const int rows = pair.queries - query, i = threadIdx.x;
    fetch_tile<S::THREADS>(copier, stage.q, f.q, q_index(f, pair, query), f.q_stride, rows);
    fetch_tile<S::THREADS>(copier, stage.dout, op.dout, out_index(f, pair, query), out_stride(f),
                           rows);
    const int64_t at = stat_index(f, pair, query + i);
    copier.word(i < S::STREAMED, &stage.log_sums[i], f.log_sums + at, i < rows);
    if constexpr (S::SHORT) {
        prepare_stage(stage, op, pair, query);
    } else {
        copier.word(i < S::STREAMED, &stage.deltas[i], op.deltas + at, i < rows);
        copier.word(i < S::STREAMED, &stage.words[i], op.words + at, i < rows);
    }
    if (has_bias<S>(f))
        fetch_bias<S::THREADS>(copier, stage.bias, f, pair, query, key);
}

/* Adds up what the warps' sum_diagonals left. The share is this block's alone, and barriers put
 * its additions in order: they are atomic only so as not to wait for memory. */
template <typename S>
DEVICE_FN void add_to_share(float *share, const BackwardShared<S> &shared, const Attention &f,
                            const Pair &pair, const ScoreTile &tile) {
#pragma unroll 1
    for (int i = threadIdx.x; i < S::KEPT + S::STREAMED; i += S::THREADS) {
        const int ahead = S::KEPT - i;
        float sum = 0;
        EACH(band, S::STREAMED / BAND<S>) {
            EACH(warp, S::WARPS) {
                const unsigned at = (warp + 1) * S::WARP_ROWS - band * BAND<S> - ahead;
                if (band * BAND<S> < tile.queries && warp * S::WARP_ROWS < tile.keys &&
                    at < S::WARP_ROWS + BAND<S>)
                    sum += shared.diagonals[band][warp][at];
            }
        }
        const int row = bias_row(f, pair, tile.key - tile.query + ahead);
        if (row >= 0)
            atomicAdd(&share[row], sum);
    }
}

/* The scores, before scaling, of a warp's keys from `row` with the band of queries at `column`. */
template <typename S>
DEVICE_FN void score_band(float (&scores)[S::M][BAND<S> / 8][4], const Attention &f,
                          const Pair &pair, const ScoreTile &tile, const HeadTile<S, S::KEPT> &k,
                          int row, const QueryStage<S> &stage, int column) {
    multiply_rows<S>(scores, k, row, stage.q, column);
    if (has_bias<S>(f)) {
        const float *bias = &stage.bias.at[S::STREAMED - 1 + row - column];
        const float unscale = __fdividef(1, f.scale);
        EACH_SUM(m, n, e, S::M, BAND<S> / 8) {
            scores[m][n][e] += unscale * bias[row_of(m, e) - column_of(n, e)];
        }
    }
    const int query = tile.query + column, key = tile.key + row;
    if (queries_seeing(pair, key + 1) < query + BAND<S> ||
        keys_seen(pair, query + 1) < key + S::WARP_ROWS) {
        EACH_SUM(m, n, e, S::M, BAND<S> / 8) {
            if (!sees(pair, query + column_of(n, e), key + row_of(m, e)))
                scores[m][n][e] = -INFINITY;
        }
    }
}

/* Turns scores into the weights that dropout kept, and dP into the scores' gradient. */
template <typename S>
DEVICE_FN void through_softmax(float (&scores)[S::M][BAND<S> / 8][4],
                               float (&dscores)[S::M][BAND<S> / 8][4], const Attention &f,
                               const QueryStage<S> &stage, int column,
                               const uint32_t (&key_words)[2 * S::M]) {
    const uint32_t threshold = dropout_threshold(f.dropout);
    EACH(n, BAND<S> / 8) {
        const int at = column + column_of(n, 0);
        const Floats<2> log_sums = load_pack<float, 2>(stage.log_sums, at);
        const Floats<2> deltas = load_pack<float, 2>(stage.deltas, at);
        const Pack<uint32_t, 2> words = load_pack<uint32_t, 2>(stage.words, at);
        EACH(m, S::M) {
            EACH(e, 4) {
                const float log_sum = __fmul_rn(log_sums.at[e % 2], LOG2_E);
                const float weight = quick_exp2(f.scale * LOG2_E * scores[m][n][e] - log_sum);
                const bool kept =
                    dropout_keeps(words.at[e % 2], key_words[2 * m + e / 2], threshold);
                scores[m][n][e] = kept ? weight : 0;
                dscores[m][n][e] = scores[m][n][e] * dscores[m][n][e] - weight * deltas.at[e % 2];
            }
        }
    }
}

/* dq += dscores' k, with the tile of dq cut up among the warps. The first tile of keys that these
 * queries see starts the sum, and the last finishes it. */
template <typename S>
DEVICE_FN void add_to_dq(const Backward &op, const Pair &pair, const ScoreTile &tile,
                         const BackwardShared<S> &shared, int warp) {
    /* A warp needs at least 16 columns, so where there are many warps each takes fewer rows. */
    constexpr int ROWS = S::STREAMED / BAND<S> * S::HEAD >= 16 * S::WARPS ? BAND<S> : 16;
    constexpr int DOWN = S::STREAMED / ROWS, WIDTH = S::HEAD * DOWN / S::WARPS;
    constexpr int M = ROWS / 16, N = WIDTH / 8;
    static_assert(WIDTH % 16 == 0, "the tile of dq divides among the warps");
    const Attention &f = op.forward;
    const int row = warp % DOWN * ROWS, column = warp / DOWN * WIDTH;
    if (row >= tile.queries)
        return;

    /* A thread reads back only what it wrote, so the slot is in the order of the registers. */
    const Carry &carry = op.carry;
    float4 *slot = (float4 *)(carry.slots + blockIdx.x * carry.slot_floats + tile.query * S::HEAD);
    float4 earlier[M * N] = {};
    if (tile.key > first_key_seen(pair, tile.query)) {
        EACH(i, M * N) {
            earlier[i] = __ldcg(&slot[i * S::THREADS + threadIdx.x]);
        }
    }

    float dq[M][N][4] = {};
#pragma unroll 4
    for (int key = 0; key < tile.keys; key += S::DEPTH) {
        uint32_t left[M][4], right[4];
        EACH(m, M) {
            load_transposed<LEFT>(left[m], shared.dscores, key, row + 16 * m);
        }
        EACH(n, N / 2) {
            load_transposed<RIGHT>(right, shared.k, key, column + 16 * n);
            multiply_step<S>(dq, n, left, right);
        }
    }
    EACH(i, M * N) {
        float(&c)[4] = dq[i / N][i % N];
        c[0] += earlier[i].x, c[1] += earlier[i].y, c[2] += earlier[i].z, c[3] += earlier[i].w;
    }

    if (tile.key + S::KEPT >= keys_seen(pair, tile.query + S::STREAMED)) {
        store_sums<typename S::Element>(op.dq, q_index(f, pair, tile.query + row) + column,
                                        f.q_stride, tile.queries - row, dq,
                                        f.scale * dropout_gain(f.dropout));
    } else {
        EACH(i, M * N) {
            const float(&c)[4] = dq[i / N][i % N];
            __stcg(&slot[i * S::THREADS + threadIdx.x], make_float4(c[0], c[1], c[2], c[3]));
        }
    }
}

/* All the work of the tile of keys that starts at `key`. */
template <typename S>
DEVICE_FN void process_key_tile(const Backward &op, const Pair &pair, int key, int part,
                                BackwardShared<S> &shared) {
    constexpr int M = S::M, QUERIES = S::STREAMED;
    const Attention &f = op.forward;
    const int start = first_to_see(pair, key) / QUERIES * QUERIES;
    fetch_tile<S::THREADS>(first_copier<S>(), shared.k, f.k, kv_index(f, pair, key), f.kv_stride,
                           pair.keys - key);
    fetch_tile<S::THREADS>(first_copier<S>(), shared.v, f.v, kv_index(f, pair, key), f.kv_stride,
                           pair.keys - key);
    fetch_queries(first_copier<S>(), shared.stages[0], op, pair, start, key);

    const int warp = warp_id(), row = warp * S::WARP_ROWS;
    uint32_t key_words[2 * M];
    EACH(r, 2 * M) {
        key_words[r] = dropout_column(key + row + 8 * r + lane_id() / 4);
    }
    float dk[M][S::HEAD / 8][4] = {}, dv[M][S::HEAD / 8][4] = {};
    const auto fetch = [&](auto copier, QueryStage<S> &stage, int query) {
        fetch_queries(copier, stage, op, pair, query, key);
    };
    const auto compute = [&](const QueryStage<S> &stage, int query) {
        const ScoreTile tile = {query, key, min(QUERIES, pair.queries - query),
                                min(S::KEPT, keys_seen(pair, query + QUERIES) - key)};

#pragma unroll 1
        for (int column = 0; column < tile.queries && row < tile.keys; column += BAND<S>) {
            float scores[M][BAND<S> / 8][4] = {}, dscores[M][BAND<S> / 8][4] = {};
            score_band<S>(scores, f, pair, tile, shared.k, row, stage, column);
            multiply_rows<S>(dscores, shared.v, row, stage.dout, column);
            through_softmax(scores, dscores, f, stage, column, key_words);

            uint32_t rounded[BAND<S> / S::DEPTH][M][4];
            to_fragments<S>(rounded, scores);
            multiply_fragments<S>(dv, rounded, stage.dout, column);
            if (has_bias<S>(f))
                sum_diagonals(shared.diagonals[column / BAND<S>][warp], dscores);
            to_fragments<S>(rounded, dscores);
            store_fragments(shared.dscores, row, column, rounded);
            multiply_fragments<S>(dk, rounded, stage.q, column);
        }

        if (op.carry.slots || f.bias)
            __syncthreads();
        if (op.carry.slots)
            add_to_dq(op, pair, tile, shared, warp);
        if (has_bias<S>(f))
            add_to_share(share_of(op, pair, part), shared, f, pair, tile);
    };
    stream_stages<S>(shared.stages, start, queries_seeing(pair, key + S::KEPT), fetch, compute);
    await_copies<S>(); /* the tiles are free again, even if there were no queries */

    const int64_t index = kv_index(f, pair, key + row);
    const float gain = dropout_gain(f.dropout);
    store_sums<typename S::Element>(op.dk, index, f.kv_stride, pair.keys - key - row, dk,
                                    f.scale * gain);
    store_sums<typename S::Element>(op.dv, index, f.kv_stride, pair.keys - key - row, dv, gain);
}

/* An item is one part of one pair. Blocks take them in turn, the longest sequences first; which
 * block takes which has no bearing on the result. */
template <typename S> DEVICE_FN void take_items(BackwardShared<S> &shared, const Backward &op) {
    const Attention &f = op.forward;
    for (int item = blockIdx.x; item < count_pairs(f) * op.parts;) {
        const int number = item / op.parts, part = item % op.parts;
        const Pair pair = find_pair(f, op.order[number / f.heads], number % f.heads);
        for (int key = part * S::KEPT; key < pair.keys; key += op.parts * S::KEPT)
            process_key_tile(op, pair, key, part, shared);
        if (threadIdx.x == 0)
            shared.next_item = gridDim.x + atomicAdd(op.taken, 1);
        __syncthreads();
        item = __shfl_sync(ALL_LANES, shared.next_item, 0);
        __syncthreads();
    }
}

template <typename S> DEVICE_FN void run_block(BackwardShared<S> &shared, const Backward &op) {
    const Attention &f = op.forward;
    if constexpr (S::SHORT)
        process_key_tile(op, find_pair(f, blockIdx.x / f.heads, blockIdx.x % f.heads), 0, 0,
                         shared);
    else
        take_items(shared, op);
}

/* Gives each block whole pairs, unless that would leave so many blocks idle that it is faster to
 * split the keys and run attention_dq as well. */
template <typename S> static void launch_backward(Device *device, Backward *op) {
    const double split_cost = 1.5; /* as a multiple of this kernel's own work */
    const Attention *f = &op->forward;
    const int64_t per_sm = gpu_blocks_per_sm(&device->gpu, sizeof(BackwardShared<S>));
    const int64_t pairs = count_pairs(*f),
                  resident = device->gpu.sm_count * min64(S::BLOCKS, per_sm);
    const bool one_tile = f->longest_k <= S::KEPT;
    op->carry = lay_out_carry(device, f, S::KEPT, S::STREAMED);
    int64_t blocks = count_carriers(f, op->carry, resident);

    if (one_tile || (blocks > 0 && ceil_div(pairs, blocks) * resident <= split_cost * pairs)) {
        op->parts = 1;
    } else {
        split_keys(op, S::KEPT);
        attention_dq(device, op);
        op->carry.slots = NULL;
        blocks = pairs * op->parts;
    }
    launch_tiled<BackwardShared, S>(device, blocks, *op);
}

/* The numbers are the head size, warps, M, streamed queries and blocks. */
template <typename T>
using AmpereTilings = Tilings<Tiling<AmpereMma<T>, 32, 4, 2, 64, 2>,   //
                              Tiling<AmpereMma<T>, 32, 4, 2, 32, 2>,   // for 100 KiB
                              Tiling<AmpereMma<T>, 64, 4, 2, 64, 2>,   //
                              Tiling<AmpereMma<T>, 64, 8, 1, 64, 1>,   // for 164 and 100 KiB
                              Tiling<AmpereMma<T>, 128, 8, 1, 64, 1>,  //
                              Tiling<AmpereMma<T>, 128, 8, 1, 16, 1>>; // for 100 KiB
using TuringTilings = Tilings<Tiling<TuringMma, 32, 4, 2, 32, 2>,      //
                              Tiling<TuringMma, 64, 8, 1, 32, 1>,      //
                              Tiling<TuringMma, 128, 4, 1, 16, 1>>;
using Fp32Tilings = Tilings<Tiling<Tf32Mma, 32, 4, 2, 32, 1>,  //
                            Tiling<Tf32Mma, 64, 8, 1, 32, 1>,  //
                            Tiling<Tf32Mma, 128, 4, 1, 16, 1>, //
                            Tiling<Fp32Mma, 64, 8, 1, 32, 1>>;

void attention_backward(Device *device, Backward *op) {
    const auto launch = [&](auto tiling) { launch_backward<decltype(tiling)>(device, op); };
    launch_first_fit<BackwardShared>(device, &op->forward, launch, AmpereTilings<__half>(),
                                     AmpereTilings<__nv_bfloat16>(), TuringTilings(),
                                     Fp32Tilings());
}

void attention_short_backward(Device *device, Backward *op) {
    const Attention *f = &op->forward;
    const auto launch = [&](auto tiling) {
        typedef decltype(tiling) S;
        op->carry = lay_out_carry(device, f, S::KEPT, S::STREAMED);
        launch_tiled<BackwardShared, S>(device, count_pairs(*f), *op);
    };
    launch_first_fit<BackwardShared>(device, f, launch, ShortTilings<__half>(),
                                     ShortTilings<__nv_bfloat16>());
}
