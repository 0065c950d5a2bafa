/* Attention's whole backward pass in one kernel, for Hopper and heads of 64. It computes each score
 * once, and reads each tensor from memory once.
 *
 * A block takes a whole pair, as items of two tiles of keys each. The computing warpgroups find dk
 * and dv, and leave the scores' gradient in shared memory. One more warpgroup multiplies that by
 * the keys, for dq. It carries those sums from item to item through the block's own part of the
 * workspace, which mostly stays in the L2 cache. So every sum has one owner and a fixed order. */
#include "backend/cuda/attention/diagonals.cuh"
#include "backend/cuda/attention/hopper/deltas.cuh"
#include "backend/cuda/attention/hopper/keys.cuh"

namespace hopper {

constexpr int STAGES = 5;

template <typename S> struct QueryTiles { Panels<S> of[QUERY_TENSORS]; };

/* What a computing warpgroup hands on for each stage. Keys go down, and queries across. */
struct ScoreGradients {
    Tile<SIDE, SIDE> tile;
    float diagonals[GROUP_WARPS][16 + SIDE]; /* with a dbias: see sum_diagonals */
};

template <typename S> struct OnePassShared : Pipeline<S, KeyRows<S>, 2, QueryTiles<S>, STAGES> {
    SharedRing<ScoreGradients, 2> dscores[S::GROUPS];
    Panels<S> leaving; /* dq passes through here */

    /* A tile of queries gets its stats when it is first loaded, and keeps them for its whole pair.
     * The loading warps run at most STAGES + LOADING_WARPS stages ahead, so a place in this ring
     * comes round only after that pair's last stage. */
    static constexpr int STATS = ONE_PASS_QUERIES / SIDE + STAGES + LOADING_WARPS;
    QueryStats stats[STATS];

    __device__ QueryStats &stats_at(int first_stats, int query) {
        return stats[(unsigned)(first_stats + query / SIDE) % STATS];
    }
};

/* The dq warpgroup needs registers too, and the loading warps need more, to find the deltas. */
template <typename T> struct OnePassGroups : Groups<T, SIDE, 2> {
    static constexpr int THREADS = 4 * GROUP_THREADS;
    static constexpr int COMPUTING_REGISTERS = 168, DQ_REGISTERS = 112, SUPPLYING_REGISTERS = 64;
};

/* How an item's queries stand to the other items of its pair. */
template <typename S> struct Progress {
    /* The queries before this one have met an earlier item's keys. */
    DEVICE_FN int first_new(const Item &item) {
        return item.first > 0 ? item.band.end(item.first) : 0;
    }

    /* The queries from this one on will meet a later item's keys. */
    DEVICE_FN int first_unfinished(const Item &item) {
        const int next = item.first + S::KEPT;
        return next < item.band.kept ? item.band.begin(next) : item.band.streamed;
    }
};

/* ---- Supplying ---- */

/* The longest pairs go first, so that the blocks end together. Among equals the last sequence goes
 * first, as its dout is the likeliest to be in the L2 cache. */
template <typename P> DEVICE_FN void hand_out_pairs(P &shared, const Attention &f) {
    int number = blockIdx.x, passed = 0, stats = 0;
    unsigned count = 0;
    Item *room = &shared.items.await_room(count);
    for (int tiles = ceil_div(f.longest_k, SIDE); tiles > 0; tiles--) {
        for (int last = f.sequences - 1; last >= 0; last -= WARP) {
            Pair pair = lane_id() <= last ? find_pair(f, last - lane_id(), 0) : Pair{};
            const int end = passed + f.heads * running_sum((pair.keys + SIDE - 1) / SIDE == tiles);
            while (const unsigned later = __ballot_sync(ALL_LANES, number < end)) {
                const int owner = __ffs(later) - 1;
                pair.head = number - (end - f.heads);
                for (int first = 0; first < tiles * SIDE; first += P::S::KEPT) {
                    if (lane_id() == owner) {
                        *room = item_at<P>(pair, first);
                        room->first_stats = stats;
                        shared.items.filled(count).arrive();
                    }
                    room = &shared.items.await_room(++count);
                }
                stats += (__shfl_sync(ALL_LANES, pair.queries, owner) + SIDE - 1) / SIDE;
                number = take_number();
            }
            passed = __shfl_sync(ALL_LANES, end, WARP - 1);
        }
    }
    end_items(shared, room, count);
}

/* By one warp, which also brings the queries' rows to the L2 cache. */
template <typename S>
DEVICE_FN void find_stats(QueryStats &to, const Params &op, const Pair pair, int first) {
    const Attention &f = op.forward;
    int queries[2];
    float log_sums[2];
    EACH(i, 2) {
        queries[i] = min(first + i * WARP + lane_id(), pair.queries - 1);
        log_sums[i] = __ldg(&f.log_sums[stat_index(f, pair, queries[i])]);
        prefetch_line((const uint16_t *)f.out + out_index(f, pair, queries[i]));
        prefetch_line((const uint16_t *)op.dout + out_index(f, pair, queries[i]));
        prefetch_line((const uint16_t *)f.q + q_index(f, pair, queries[i]));
    }
    if (op.threshold > 0) {
        const uint32_t words[] = {dropout_row(f.dropout, pair.q_row + queries[0], pair.head),
                                  dropout_row(f.dropout, pair.q_row + queries[1], pair.head)};
        EACH(i, 2) {
            to.words[i * WARP + lane_id()] = words[i];
        }
    }
    EACH(i, 2) {
        const int own = i * WARP + lane_id();
        to.log_sums[own] = first + own < pair.queries ? log_sums[i] * LOG2_E : INFINITY;
    }
#pragma unroll 1
    for (int top = 0; top < SIDE; top += 16) {
        RowChunks<S> out, dout;
        out.load(f.out, f, pair, first + top);
        dout.load(op.dout, f, pair, first + top);
        const Floats<2> deltas = find_deltas(dout, out, f);
        if (lane_id() % 4 == 0)
            EACH(half, 2) {
                to.deltas[top + row_of(0, 2 * half)] = deltas.at[half];
            }
    }
}

template <Role, typename S>
DEVICE_FN void load_rows(QueryTiles<S> &to, const Params &op, const Pair &pair, int query,
                         Barrier &done) {
    load_tiles(to.of, op.query_maps, pair.head, pair.q_row + query, pair.queries - query, done);
}

template <typename P> DEVICE_FN void load_pairs(P &shared, const Params &op, int warp) {
    load_items(shared, op, warp, [&](const Item &item, int query) {
        if (query >= Progress<typename P::S>::first_new(item))
            find_stats<typename P::S>(shared.stats_at(item.first_stats, query), op, item.pair,
                                      query);
    });
}

/* ---- dk and dv ---- */

/* `handed` counts the ScoreGradients that the warpgroup has handed on. */
template <typename P>
DEVICE_FN void dk_dv_tile(Group<P> &group, const Params &op, unsigned &handed) {
    KeyTile<P> tile(group, op);
    auto &ring = group.shared.dscores[group.number];
    const int first_stats = uniform(group.item->first_stats);
    const int keys = uniform(group.item->pair.keys) - group.first - group.warp_row;
    const auto compute = [&](const typename P::Stage &stage) {
        Sums scores[1], dscores[1];
        Fragments weights, rounded;
        tile.find_scores(scores[0], dscores[0], stage);
        if (keys < 16) /* the rows past the last key must add nothing to dq and dbias */
            EACH(n, SIDE / 8) EACH(e, 4) {
                scores[0][n][e] = row_of(0, e) < keys ? scores[0][n][e] : -INFINITY;
            }
        tile.through_softmax(scores, dscores, group.shared.stats_at(first_stats, group.column),
                             weights, rounded);
        ScoreGradients &out = ring.await_room(handed);
        EACH(k, SIDE / 16) {
            stmatrix(by_columns(out.tile, group.warp_row, 16 * k), rounded[k][0]);
        }
        tile.start_adding(weights, rounded, stage);
        if (op.dbias)
            sum_diagonals(out.diagonals[group.warp_row / 16], dscores);
        fence_async_proxy();
        ring.filled(handed++).arrive();
    };
    group.stream(compute, tile.dk, tile.dv);
    tile.store();
}

/* ---- dq and dbias ---- */

/* A thread's part of the carried sums of a tile of queries. Only that thread ever touches it. */
struct CarriedSums {
    float4 *at;

    __device__ __forceinline__ CarriedSums(const Carry &carry, int query)
        : at((float4 *)(carry.slots + blockIdx.x * carry.slot_floats + query * SIDE) +
             threadIdx.x % GROUP_THREADS) {}

    __device__ __forceinline__ void load(Sums &sums) const {
        EACH(n, SIDE / 8) {
            float *s = sums[n];
            asm volatile("ld.global.L1::no_allocate.v4.f32 {%0, %1, %2, %3}, [%4];"
                         : "=f"(s[0]), "=f"(s[1]), "=f"(s[2]), "=f"(s[3])
                         : "l"(at + n * GROUP_THREADS)
                         : "memory");
        }
    }

    __device__ __forceinline__ void store(const Sums &sums) const {
        EACH(n, SIDE / 8) {
            at[n * GROUP_THREADS] = {sums[n][0], sums[n][1], sums[n][2], sums[n][3]};
        }
    }
};

template <typename P> struct DqGroup {
    typedef typename P::S S;
    P &shared;
    const Params &op;
    unsigned taken[S::GROUPS]; /* how many ScoreGradients have come from each warpgroup */

    /* Adds a tile's diagonals to its pair's share of dbias. A row of the share always goes to the
     * same thread, so its additions are in order: they are atomic only so as not to wait for
     * memory. */
    __device__ __forceinline__ void add_to_share(const Pair &pair, int key, int query,
                                                 const ScoreGradients &dscores) {
        const Attention &f = op.forward;
        const int lowest = key - query - SIDE - (pair.keys - pair.queries) + f.longest_k - 1;
        const int own = (threadIdx.x - lowest) % GROUP_THREADS, row = lowest + own;
        float sum = 0;
        EACH(warp, GROUP_WARPS) {
            const unsigned at = 16 * (warp + 1) + SIDE - own;
            sum += at < 16 + SIDE ? dscores.diagonals[warp][at] : 0;
        }
        if (row >= 0 && row < count_distances(f))
            atomicAdd(&share_of(op, pair, 0)[row], sum);
    }

    __device__ __forceinline__ void clear_share(const Pair &pair) {
        float *sums = share_of(op, pair, 0);
        for (int i = threadIdx.x % GROUP_THREADS; i < count_distances(op.forward);
             i += GROUP_THREADS)
            sums[i] = 0;
    }

    /* The part of dq from one tile of keys, which is the block's tile number `count`. */
    __device__ __forceinline__ void multiply(Sums &dq, bool add, const Item &item, int key,
                                             int query, unsigned count) {
        const bool odd = count % S::GROUPS;
        auto &ring = shared.dscores[odd];
        const unsigned turn = odd ? taken[1]++ : taken[0]++;
        const Tile<SIDE, SIDE> &keys = shared.kept.slots[count % P::KEPT_SLOTS].of[K][0];
        const ScoreGradients &dscores = ring.await_value(turn);
        fence_registers(dq);
        wgmma_begin();
        EACH(k, SIDE / 16) {
            wgmma<typename S::Element, DOWN_COLUMNS>(dq, describe<DOWN_COLUMNS>(dscores.tile, 0, k),
                                                     describe<DOWN_COLUMNS>(keys, 0, k),
                                                     add || k > 0);
        }
        wgmma_commit();
        if (op.dbias)
            add_to_share(item.pair, key, query, dscores);
        wgmma_wait();
        fence_registers(dq);
        ring.release(turn);
    }

    __device__ __forceinline__ void store(Accumulator<S> &dq, const Pair &pair, int query) {
        const int warp_row = 16 * (warp_id() % GROUP_WARPS), first = query + warp_row;
        dq.scale(op.qk_factor);
        if (op.rotary.x)
            dq.rotate(op.rotary, pair.q_row + first, pair.queries - first);
        __syncwarp(); /* the previous tile has left */
        dq.store(op.dq, q_index(op.forward, pair, first), op.forward.q_stride, pair.queries - first,
                 shared.leaving, warp_row);
    }

    __device__ __forceinline__ void run_item(const Item &item, int tiles, unsigned earlier) {
        const int first = uniform(item.first), end = uniform(item.end);
        const int first_new = uniform(Progress<S>::first_new(item));
        const int first_unfinished = uniform(Progress<S>::first_unfinished(item));
        if (op.dbias && first == 0)
            clear_share(item.pair);
        for (int tile = 0; tile < tiles; tile++)
            shared.kept.await_value(earlier + tile);

        /* The first tile of keys meets the queries up to here, and the second those from there. */
        const int first_end = uniform(item.band.end(first + SIDE));
        const int second_begin = tiles > 1 ? uniform(item.band.begin(first + SIDE)) : end;
        Accumulator<S> dq;
        Sums &sums = dq.panels[0][0];
        Sums before = {};
        for (int query = uniform(item.begin); query < end; query += SIDE) {
            const CarriedSums carried(op.carry, query);
            if (query < first_new)
                carried.load(before);
            if (query < first_end)
                multiply(sums, false, item, first, query, earlier);
            if (query >= second_begin)
                multiply(sums, query < first_end, item, first + SIDE, query, earlier + 1);
            if (query < first_new)
                EACH(n, SIDE / 8) EACH(e, 4) {
                    sums[n][e] += before[n][e];
                }
            if (query < first_unfinished)
                store(dq, item.pair, query);
            else
                carried.store(sums);
        }
        for (int tile = 0; tile < tiles; tile++)
            shared.kept.release(earlier + tile);
    }
};

template <typename S> DEVICE_FN void run_block(OnePassShared<S> &shared, const Params &op) {
    const int group = warp_id() / GROUP_WARPS, warp = warp_id() % GROUP_WARPS;
    if (threadIdx.x == 0) {
        for (auto &ring : shared.dscores)
            ring.init(GROUP_THREADS, GROUP_THREADS);
        shared.init(GROUP_THREADS);
    }
    __syncthreads();

    if (group < S::GROUPS) {
        take_registers<S::COMPUTING_REGISTERS>();
        unsigned handed = 0;
        run_group(shared, [&](auto &own) { dk_dv_tile(own, op, handed); });
    } else if (group == S::GROUPS) {
        give_registers<S::DQ_REGISTERS>();
        DqGroup<OnePassShared<S>> own = {shared, op};
        for_each_item(shared, [&](const Item &item, int tiles, unsigned earlier) {
            own.run_item(item, tiles, earlier);
        });
    } else {
        give_registers<S::SUPPLYING_REGISTERS>();
        if (warp < LOADING_WARPS)
            load_pairs(shared, op, warp);
        else
            hand_out_pairs(shared, op.forward);
    }
}

} // namespace hopper

void attention_hopper_one_pass(Device *device, Backward *op) {
    using namespace hopper;
    const Attention *f = &op->forward;
    op->parts = 1;
    op->carry = lay_out_carry(device, f, OnePassGroups<__half>::KEPT, SIDE);
    const int64_t blocks = count_carriers(f, op->carry, device->gpu.sm_count);
    WITH_16_BITS(f->type, T,
                 launch_tiled<OnePassShared, OnePassGroups<T>>(device, blocks, params_of(*op)));
}
