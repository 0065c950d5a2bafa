/* The warps that supply a block: one hands out the items, and the others load their rows. */
#pragma once

#include "backend/cuda/attention/hopper/pipeline.cuh"

namespace hopper {

/* Describes packed sequences to TMA so that the rows past a sequence's end arrive as zeros. The
 * rows have two coordinates with the same stride, of which the first ends at 64. A box that starts
 * at 64 - n in that one has n real rows, and the second one moves them to where they are wanted. */
static inline CUtensorMap sequences_map(const Attention *op, const void *array, int64_t stride) {
    const cuuint64_t row_bytes = 2 * stride;
    const cuuint64_t sizes[] = {(cuuint64_t)out_stride(*op), SIDE, INT32_MAX};
    const cuuint64_t strides[] = {row_bytes, row_bytes};
    const cuuint32_t box[] = {BOX_WIDTH, SIDE, 1};
    return encode_tensor_map((uintptr_t)array - SIDE * row_bytes, COUNT_OF(sizes), sizes, strides,
                             box, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
}

/* Starts to copy 64 rows of one head of each tensor, of which the first `real` exist. */
template <int TENSORS, int PANELS>
DEVICE_FN void load_tiles(Tile<SIDE, SIDE> (&tiles)[TENSORS][PANELS], const CUtensorMap *maps,
                          int head, int row, int real, Barrier &done) {
    real = min(real, SIDE);
    if (lane_id() == 0) {
        done.arrive_expecting(sizeof tiles);
        EACH(t, TENSORS) EACH(p, PANELS) {
            tma_load_3d(&tiles[t][p], maps[t], (head * PANELS + p) * SIDE, SIDE - real, row + real,
                        done);
        }
    }
}

enum Role { KEPT_ROWS, STREAMED_ROWS };

/* Queries are streamed only for dk and dv, and by then their words and deltas are in the scratch.
 */
template <Role ROLE, typename S, int TENSORS>
DEVICE_FN void load_rows(QueryRows<S, TENSORS> &to, const Params &op, const Pair &pair, int query,
                         Barrier &done) {
    constexpr bool BACKWARD = TENSORS > DOUT;
    const Attention &f = op.forward;
    load_tiles(to.of, op.query_maps, pair.head, pair.q_row + query, pair.queries - query, done);
    uint32_t words[2];
    float log_sums[2], deltas[2];
    EACH(i, 2) {
        const int own = query + i * WARP + lane_id(), real = min(own, pair.queries - 1);
        if (BACKWARD && ROLE == KEPT_ROWS) { /* for the deltas */
            EACH(p, S::PANELS) {
                prefetch_line((const uint16_t *)f.out + out_index(f, pair, real) + p * SIDE);
            }
        }
        const int64_t at = stat_index(f, pair, real);
        log_sums[i] = BACKWARD && own == real ? f.log_sums[at] * LOG2_E : INFINITY;
        deltas[i] = ROLE == STREAMED_ROWS ? op.deltas[at] : 0;
        words[i] =
            ROLE == STREAMED_ROWS ? op.words[at] : query_word(f, pair.q_row + real, pair.head);
    }
    EACH(i, 2) {
        to.words[i * WARP + lane_id()] = words[i];
        to.log_sums[i * WARP + lane_id()] = log_sums[i];
        to.deltas[i * WARP + lane_id()] = deltas[i];
    }
}

template <Role, typename S>
DEVICE_FN void load_rows(KeyRows<S> &to, const Params &op, const Pair &pair, int key,
                         Barrier &done) {
    load_tiles(to.of, op.key_maps, pair.head, pair.k_row + key, pair.keys - key, done);
    EACH(i, 2) {
        to.words[i * WARP + lane_id()] = dropout_column(key + i * WARP + lane_id());
    }
}

template <typename P>
DEVICE_FN void load_bias(typename P::Stage &stage, const Params &op, const Item &item, int row) {
    constexpr int COUNT = (P::S::KEPT + SIDE) / WARP, SIGN = P::Kept::ARE_QUERIES ? 1 : -1;
    const Attention &f = op.forward;
    const int lowest = row - item.first - (P::S::KEPT - 1);
    float bias[COUNT];
    EACH(i, COUNT) {
        const int at = bias_row(f, item.pair, SIGN * (lowest + i * WARP + lane_id()));
        bias[i] = at >= 0 ? __ldg(&f.bias[at * f.heads + item.pair.head]) : 0;
    }
    EACH(i, COUNT) {
        stage.bias[i * WARP + lane_id()] = bias[i] * op.bias_factor;
    }
}

/* The loading warps take turns, because each has to wait for the values that come with its rows.
 * prepare(item, row) comes before the wait for a stage's room. */
template <typename P, typename Prepare>
DEVICE_FN void load_items(P &shared, const Params &op, unsigned warp, Prepare prepare) {
    prefetch_tensor_map(op.query_maps[op.dout ? warp % QUERY_TENSORS : Q]);
    prefetch_tensor_map(op.key_maps[warp % KEY_TENSORS]);
    unsigned stages = 0;
    for_each_item(shared, [&](const Item &item, int tiles, unsigned earlier) {
#pragma unroll 1
        for (int tile = 0; tile < tiles; tile++) {
            const unsigned count = earlier + tile;
            if (count % P::KEPT_SLOTS % LOADING_WARPS != warp)
                continue;
            load_rows<KEPT_ROWS>(shared.kept.await_room(count), op, item.pair,
                                 item.first + tile * SIDE, shared.kept.filled(count));
            shared.kept.filled(count).arrive();
        }
        for (int row = uniform(item.begin), end = uniform(item.end); row < end; row += SIDE) {
            const unsigned count = stages++;
            if (count % LOADING_WARPS != warp)
                continue;
            prepare(item, row);
            typename P::Stage &stage = shared.stages.await_room(count);
            load_rows<STREAMED_ROWS>(stage.rows, op, item.pair, row, shared.stages.filled(count));
            if (op.forward.bias)
                load_bias<P>(stage, op, item, row);
            shared.stages.filled(count).arrive();
        }
    });
}

template <typename P> DEVICE_FN Band band_of(const Pair &pair) {
    return P::Kept::ARE_QUERIES ? Band{pair.queries, pair.keys, pair.lag, pair.reach}
                                : Band{pair.keys, pair.queries, pair.reach, pair.lag};
}

template <typename P> DEVICE_FN Item item_at(const Pair &pair, int first) {
    const Band band = band_of<P>(pair);
    const int tiles = min(P::S::GROUPS, (band.kept - first + SIDE - 1) / SIDE);
    return {pair, band, first, tiles, band.begin(first), band.end(first + tiles * SIDE)};
}

/* Each lane gets the sum of its own `x` and those of the lanes before it. */
DEVICE_FN int running_sum(int x) {
    UNROLLED for (int step = 1; step < WARP; step *= 2) {
        const int before = __shfl_up_sync(ALL_LANES, x, step);
        x += lane_id() >= step ? before : 0;
    }
    return x;
}

/* The last block of a launch leaves both at 0 for the next. One pair of counters is enough, because
 * a process runs its attention ops one at a time. */
static __device__ unsigned items_taken, blocks_finished;

/* The first number that no block has taken yet. Each starts with its own. */
DEVICE_FN int take_number() {
    return gridDim.x + uniform(lane_id() == 0 ? atomicAdd(&items_taken, 1) : 0);
}

/* Hands out the item that ends the block's work, for which there must be room. */
template <typename P> DEVICE_FN void end_items(P &shared, Item *room, unsigned count) {
    if (lane_id() > 0)
        return;
    room->tiles = 0;
    shared.items.filled(count).arrive();
    if (atomicInc(&blocks_finished, gridDim.x - 1) == gridDim.x - 1)
        items_taken = 0;
}

/* Items are numbered by sequence, head and row, so those that share rows run at the same time and
 * find them in the L2 cache. A block takes a number whenever it has room, and the lanes look for it
 * among 32 sequences at a time. */
template <typename P> DEVICE_FN void hand_out_items(P &shared, const Attention &f) {
    int number = blockIdx.x, passed = 0;
    unsigned count = 0;
    Item *room = &shared.items.await_room(count);
    for (int first = 0; first < f.sequences; first += WARP) {
        /* dk and dv go backwards, to start on the rows that dq has left in the L2 cache. */
        const int place = first + lane_id();
        const int sequence = P::Kept::ARE_QUERIES ? place : f.sequences - 1 - place;
        Pair pair = place < f.sequences ? find_pair(f, sequence, 0) : Pair{};
        const int parts = (band_of<P>(pair).kept + P::S::KEPT - 1) / P::S::KEPT;
        const int end = passed + f.heads * running_sum(parts);
        while (const unsigned later = __ballot_sync(ALL_LANES, number < end)) {
            if (lane_id() == __ffs(later) - 1) {
                const unsigned within = number - (end - f.heads * parts);
                pair.head = within / parts;
                *room = item_at<P>(pair, within % parts * P::S::KEPT);
                shared.items.filled(count).arrive();
            }
            room = &shared.items.await_room(++count);
            number = take_number();
        }
        passed = __shfl_sync(ALL_LANES, end, WARP - 1);
    }
    end_items(shared, room, count);
}

} // namespace hopper
