/* Attention's backward pass on Hopper, for heads of 64 with no bias and no mask.
 *
 * The method is that of backward.cu with whole pairs. A block is one warpgroup, which keeps two
 * squares of 64 keys while the queries stream past them. Two blocks share an SM, so that one's
 * softmax runs beside the other's matmuls.
 *
 * A pair's first tile of keys also finds its deltas. The tiles go through the queries forwards and
 * backwards in turn, so each starts on the queries that are still in shared memory, and on the sums
 * of dq that the L2 cache saw last. */
#include "backend/cuda/attention/wgmma.cuh"

/* For any architecture but sm_90a the kernel is empty, which leaves its functions unused. */
#pragma nv_diag_suppress declared_but_not_referenced

enum { THREADS = GROUP_WARPS * WARP, BLOCKS = 2, KEPT = 2 * SIDE, MOST_QUERIES = 512 };

/* The host works out the factors, because kernel parameters take no registers and none is spare. */
struct HopperParams : Backward {
    Carry carry;
    uint32_t threshold;
    float score_factor;        /* to base 2 */
    float qk_factor, v_factor; /* of the finished gradients */
};

/* The tile of a pair's keys that starts at `key`. */
struct KeyTile {
    Pair pair;
    int key;
};

struct HopperShared {
    Tile<KEPT, SIDE> k, v, dscores;
    Tile<SIDE, SIDE> q[2], dout[2];
    union {
        Tile<SIDE, SIDE> out;         /* for a pair's first tile of keys */
        float4 dq[SIDE / 8][THREADS]; /* for the others */
    };
    float log_sums[MOST_QUERIES]; /* in base 2 */
    float deltas[MOST_QUERIES];
    uint32_t words[MOST_QUERIES];
    KeyTile next;
};

/* Past the last item there is a pair with no keys. */
DEVICE_FN KeyTile first_key_tile(const HopperParams &op, int item) {
    const Attention &f = op.forward;
    if (item >= count_pairs(f))
        return {};
    return {find_pair(f, op.order[item / f.heads], item % f.heads), 0};
}

DEVICE_FN KeyTile next_key_tile(const HopperParams &op, const KeyTile &tile) {
    if (tile.key + KEPT < tile.pair.keys)
        return {tile.pair, tile.key + KEPT};
    const int taken = lane_id() == 0 ? atomicAdd(op.taken, 1) : 0;
    return first_key_tile(op, gridDim.x + __shfl_sync(ALL_LANES, taken, 0));
}

/* As warp_id does, shows the compiler that lanes agree, so that it can use uniform registers. */
DEVICE_FN KeyTile agree_on(KeyTile tile) {
    EACH(i, (int)(sizeof tile / sizeof(int))) {
        ((int *)&tile)[i] = __shfl_sync(ALL_LANES, ((int *)&tile)[i], 0);
    }
    return tile;
}

DEVICE_FN void fetch_queries(HopperShared &shared, const HopperParams &op, const KeyTile &tile,
                             int query) {
    const Attention &f = op.forward;
    const int rows = tile.pair.queries - query, turn = query / SIDE & 1;
    const int64_t index = out_index(f, tile.pair, query);
    fetch_tile<THREADS>(AsyncCopier(), shared.q[turn], f.q, q_index(f, tile.pair, query),
                        f.q_stride, rows);
    fetch_tile<THREADS>(AsyncCopier(), shared.dout[turn], op.dout, index, out_stride(f), rows);
    if (tile.key == 0)
        fetch_tile<THREADS>(AsyncCopier(), shared.out, f.out, index, out_stride(f), rows);
}

DEVICE_FN void fetch_key_tile(HopperShared &shared, const HopperParams &op, const KeyTile &tile) {
    const Attention &f = op.forward;
    const int64_t index = kv_index(f, tile.pair, tile.key);
    fetch_tile<THREADS>(AsyncCopier(), shared.k, f.k, index, f.kv_stride,
                        tile.pair.keys - tile.key);
    fetch_tile<THREADS>(AsyncCopier(), shared.v, f.v, index, f.kv_stride,
                        tile.pair.keys - tile.key);
    if (tile.key == 0)
        fetch_queries(shared, op, tile, 0);
}

/* Past the last query the denominator is infinite, which leaves no weight. */
DEVICE_FN void load_statistics(HopperShared &shared, const Attention &f, const Pair &pair) {
#pragma unroll 1
    for (int first = 0; first < pair.queries; first += THREADS) {
        const int query = first + threadIdx.x, real = min(query, pair.queries - 1);
        const float log_sum = f.log_sums[stat_index(f, pair, real)];
        shared.words[query] = query_word(f, pair.q_row + real, pair.head);
        shared.log_sums[query] = query == real ? log_sum * LOG2_E : INFINITY;
    }
}

/* They are the diagonal of dout out', of which a warp takes the square at `row`. */
template <typename T>
DEVICE_FN void find_deltas(HopperShared &shared, const Attention &f, int query, int row) {
    float dots[1][2][4] = {};
    multiply_rows<HopperMma<T>>(dots, shared.dout[query / SIDE & 1], row, shared.out, row);
    EACH(e, 4) {
        if (row_of(0, e) == column_of(e / 2, e))
            shared.deltas[query + row + row_of(0, e)] = dots[0][e / 2][e] * (1 - f.dropout.rate);
    }
    __syncthreads();
}

/* Turns scores into the weights that dropout kept, and dP into the scores' gradient. */
DEVICE_FN void through_softmax(Sums &scores, Sums &dscores, const HopperShared &shared,
                               const HopperParams &op, int query, const uint32_t (&key_words)[2]) {
    EACH(n, SIDE / 8) {
        const int at = query + column_of(n, 0);
        const Floats<2> log_sums = load_pack<float, 2>(shared.log_sums, at);
        const Floats<2> deltas = load_pack<float, 2>(shared.deltas, at);
        const Pack<uint32_t, 2> words = load_pack<uint32_t, 2>(shared.words, at);
        EACH(e, 4) {
            const float weight = quick_exp2(op.score_factor * scores[n][e] - log_sums.at[e % 2]);
            const bool kept = dropout_keeps(words.at[e % 2], key_words[e / 2], op.threshold);
            scores[n][e] = kept ? weight : 0;
            dscores[n][e] = scores[n][e] * dscores[n][e] - weight * deltas.at[e % 2];
        }
    }
}

/* A thread reads back only the sums of dq that it wrote, so a slot is in register order. */
DEVICE_FN float4 *carried(const Carry &carry, int query) {
    return (float4 *)(carry.slots + blockIdx.x * carry.slot_floats + query * SIDE) + threadIdx.x;
}

DEVICE_FN void fetch_carried(HopperShared &shared, const Carry &carry, int query) {
    EACH(n, SIDE / 8) {
        cp_async_16_bytes(shared_address(&shared.dq[n][threadIdx.x]),
                          carried(carry, query) + n * THREADS, true);
    }
}

/* dq += dscores' k. The first tile of keys starts the sum, and the last finishes it. */
template <typename T, int SQUARES>
DEVICE_FN void add_to_dq(HopperShared &shared, const HopperParams &op, const KeyTile &tile,
                         int query, int row) {
    const Attention &f = op.forward;
    Sums dq[1];
    await_copies_for_wgmma();
    EACH(n, SIDE / 8) {
        *(float4 *)dq[0][n] = tile.key > 0 ? shared.dq[n][threadIdx.x] : float4{};
    }
    fence_registers(dq);
    wgmma_begin();
    start_columns<T, SQUARES * SIDE>(dq[0], shared.dscores, shared.k);
    wgmma_finish(dq);

    if (tile.key + KEPT >= tile.pair.keys) {
        store_sums<T>(op.dq, q_index(f, tile.pair, query + row), f.q_stride,
                      tile.pair.queries - query - row, dq, op.qk_factor);
    } else {
        EACH(n, SIDE / 8) {
            __stcg(carried(op.carry, query) + n * THREADS, *(float4 *)dq[0][n]);
        }
    }
}

/* Does the work of a tile whose fetch has started. Returns the next, with its fetch started. */
template <typename T, int SQUARES>
DEVICE_FN KeyTile process_key_tile(HopperShared &shared, const HopperParams &op,
                                   const KeyTile &tile) {
    const Attention &f = op.forward;
    const Pair &pair = tile.pair;
    const int row = 16 * warp_id(), keys = pair.keys - tile.key - row;
    uint32_t key_words[SQUARES][2];
    EACH(i, 2 * SQUARES) {
        key_words[i / 2][i % 2] =
            dropout_column(tile.key + i / 2 * SIDE + row + row_of(0, i % 2 * 2));
    }

    Sums dk[SQUARES][1] = {}, dv[SQUARES][1] = {};
    EACH(s, SQUARES) {
        fence_registers(dk[s]), fence_registers(dv[s]);
    }
    const int tiles = (pair.queries + SIDE - 1) / SIDE, stride = tile.key / KEPT & 1 ? -SIDE : SIDE;
    int query = stride > 0 ? 0 : (tiles - 1) * SIDE;
    await_copies_for_wgmma();
    for (int step = 0; step < tiles; step++, query += stride) {
        const Tile<SIDE, SIDE> &q = shared.q[query / SIDE & 1],
                               &dout = shared.dout[query / SIDE & 1];
        if (tile.key == 0)
            find_deltas<T>(shared, f, query, row);
        else
            fetch_carried(shared, op.carry, query);
        if (step + 1 < tiles && (step > 0 || tile.key == 0))
            fetch_queries(shared, op, tile, query + stride);
        EACH(s, SQUARES) {
            Sums scores[1], dscores[1];
            wgmma_begin();
            start_rows<T>(scores[0], shared.k, s * SIDE, q);
            if (s > 0) {
                wgmma_finish_earlier(); /* whose left operands make room for dP */
                wgmma_begin();
            }
            start_rows<T>(dscores[0], shared.v, s * SIDE, dout);
            wgmma_finish(scores, dscores);

            if (s == SQUARES - 1 && keys < s * SIDE + 16) {
                EACH_SUM(m, n, e, 1, SIDE / 8) {
                    if (s * SIDE + row_of(m, e) >= keys)
                        scores[m][n][e] = -INFINITY;
                }
            }
            through_softmax(scores[0], dscores[0], shared, op, query, key_words[s]);
            uint32_t weights[SIDE / 16][1][4], rounded[SIDE / 16][1][4];
            to_fragments<HopperMma<T>>(weights, scores);
            to_fragments<HopperMma<T>>(rounded, dscores);
            EACH(k, SIDE / 16) {
                stmatrix(by_columns(shared.dscores, s * SIDE + row, 16 * k), rounded[k][0]);
            }
            wgmma_begin();
            start_fragments<T>(dv[s], weights, dout);
            start_fragments<T>(dk[s], rounded, q);
            wgmma_commit();
        }
        add_to_dq<T, SQUARES>(shared, op, tile, query, row);
        EACH(s, SQUARES) {
            fence_registers(dk[s]), fence_registers(dv[s]);
        }
        __syncthreads();
    }

    const KeyTile next = agree_on(shared.next);
    fetch_key_tile(shared, op, next);
    EACH(s, SQUARES) {
        const int64_t index = kv_index(f, pair, tile.key + s * SIDE + row);
        store_sums<T>(op.dk, index, f.kv_stride, keys - s * SIDE, dk[s], op.qk_factor);
        store_sums<T>(op.dv, index, f.kv_stride, keys - s * SIDE, dv[s], op.v_factor);
    }
    return next;
}

template <typename T> DEVICE_FN void hopper_block(const HopperParams &op) {
    HopperShared &shared = dynamic_shared<HopperShared>();
    KeyTile tile = agree_on(first_key_tile(op, blockIdx.x));
    fetch_key_tile(shared, op, tile);
    while (tile.pair.keys > 0) {
        if (warp_id() == 0)
            shared.next = next_key_tile(op, tile);
        if (tile.key == 0)
            load_statistics(shared, op.forward, tile.pair);
        if (tile.pair.keys - tile.key > SIDE)
            tile = process_key_tile<T, 2>(shared, op, tile);
        else
            tile = process_key_tile<T, 1>(shared, op, tile);
        __syncthreads();
    }
    cp_async_wait();
    __syncthreads();
}

template <typename T>
static __global__ void __launch_bounds__(THREADS, BLOCKS) hopper_kernel(HopperParams op) {
    if constexpr (is_compiled_for(SM_HOPPER))
        hopper_block<T>(op);
    else
        __trap();
}

/* As with the other kernel, it is faster to split the keys when there are too few pairs. */
bool suits_hopper_backward(Device *device, const Attention *op) {
    const int64_t resident = BLOCKS * device->gpu.sm_count;
    return device->gpu.has_wgmma && op->type != DTYPE_F32 && op->head_size == SIDE && !op->bias &&
           !op->causal && !op->window && op->longest_q <= MOST_QUERIES &&
           (op->longest_k <= KEPT || 3 * count_pairs(*op) >= resident);
}

void attention_hopper_backward(Device *device, const Backward *op) {
    const Attention *f = &op->forward;
    const Carry carry = lay_out_carry(device, f, KEPT, SIDE);
    const int64_t blocks = count_carriers(f, carry, BLOCKS * device->gpu.sm_count);
    const float gain = dropout_gain(f->dropout);
    const HopperParams params = {
        *op, carry, dropout_threshold(f->dropout), f->scale * LOG2_E, f->scale * gain, gain};
    const auto kernel = f->type == DTYPE_F16 ? hopper_kernel<__half> : hopper_kernel<__nv_bfloat16>;
    CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    sizeof(HopperShared)));
    kernel<<<(unsigned)blocks, THREADS, sizeof(HopperShared), compute_stream(device)>>>(params);
    CUDA_CHECK_LAUNCH();
}
