/* What Hopper's attention kernels share: how a block divides its work, and its shared memory.
 *
 * One block stays on each SM and takes item after item. An item is a few tiles of 64 rows of one
 * pair, either queries or keys. Each of the block's computing warpgroups keeps one of these tiles,
 * while the other side's rows stream past all of them. One more warpgroup supplies them: a warp
 * hands out the items, and the others load tiles with TMA.
 *
 * Nobody waits for the whole block, so the warpgroups drift apart: one's softmax runs beside
 * another's matmuls, and the next item is loaded while this one is finished. Every result is summed
 * by one warpgroup, so which block takes which item has no bearing on it. */
#pragma once

#include "backend/cuda/attention/wgmma.cuh"
#include "backend/cuda/matmul/tma.cuh"

namespace hopper {

constexpr int GROUP_THREADS = GROUP_WARPS * WARP;

constexpr int LOADING_WARPS = GROUP_WARPS - 1;

/* TMA's lane arrives once for the tiles, and then every lane for what it has stored. */
constexpr int LOADING_ARRIVALS = 1 + WARP;

/* In the place of a Tiling. A kernel takes as many computing warpgroups as its registers allow. */
template <typename T, int HEAD_, int GROUPS_> struct Groups : HopperMma<T> {
    static constexpr int HEAD = HEAD_, PANELS = HEAD / SIDE, GROUPS = GROUPS_;
    static constexpr int KEPT = GROUPS * SIDE, THREADS = (GROUPS + 1) * GROUP_THREADS, BLOCKS = 1;
    static constexpr int COMPUTING_REGISTERS = GROUPS == 4 ? 112 : GROUPS == 3 ? 160 : 232;
    static constexpr int SUPPLYING_REGISTERS = 32;
};

/* The tensors that have a row for each query, and those that have one for each key. */
enum { Q, DOUT, QUERY_TENSORS };
enum { K, V, KEY_TENSORS };

/* The host works out the factors, because kernel parameters take no registers. */
struct Params : Backward {
    CUtensorMap query_maps[QUERY_TENSORS], key_maps[KEY_TENSORS];
    uint32_t threshold;        /* of dropout */
    float score_factor;        /* from q . k to a score in base 2 */
    float bias_factor;         /* from a bias to the units of q . k */
    float qk_factor, v_factor; /* of the finished gradients */
};

/* 64 rows of one head, in panels that are as wide as wgmma's swizzle. */
template <typename S> using Panels = Tile<SIDE, SIDE>[S::PANELS];

/* What the softmax and its dropout need of 64 queries. */
struct QueryStats {
    uint32_t words[SIDE];
    float log_sums[SIDE]; /* in base 2; infinite past the last query, which leaves no weight */
    float deltas[SIDE];   /* of streamed queries only */
};

/* 64 queries, with their rows of the first `TENSORS` tensors. The forward pass has only q. */
template <typename S, int TENSORS> struct QueryRows : QueryStats {
    static constexpr bool ARE_QUERIES = true;
    Panels<S> of[TENSORS];
};

template <typename S> struct KeyRows {
    static constexpr bool ARE_QUERIES = false;
    Panels<S> of[KEY_TENSORS];
    uint32_t words[SIDE];
};

/* Who sees whom, whichever side is kept: kept row i meets streamed rows i - back to i + ahead. */
struct Band {
    int kept, streamed; /* how many rows each side has */
    int back, ahead;

    /* The start of the first tile that the kept rows from `row` on meet. */
    __device__ int begin(int row) const {
        return max(0, row - back) / SIDE * SIDE;
    }
    /* The end of the rows that the kept rows before `row_end` meet. */
    __device__ int end(int row_end) const {
        return min(streamed, row_end + ahead);
    }
};

struct Item {
    Pair pair;
    Band band;
    int first;       /* the first kept row */
    int tiles;       /* of kept rows; 0 in the item that ends a block's work */
    int begin, end;  /* of the streamed rows */
    int first_stats; /* where the pair's queries start in one_pass.cu's ring of stats */
};

/* A block's shared memory. Each warpgroup has room for `KEPT_TILES`. */
template <typename S_, typename Kept_, int KEPT_TILES, typename Streamed, int STAGES>
struct Pipeline {
    typedef S_ S;
    typedef Kept_ Kept;
    static constexpr int KEPT_SLOTS = KEPT_TILES * S::GROUPS;
    static_assert(STAGES >= LOADING_WARPS, "no loading warp may get two laps ahead of another");

    struct Stage {
        Streamed rows;
        float bias[S::KEPT + SIDE]; /* for kept row i and streamed row j, at j - i + KEPT - 1 */
    };

    SharedRing<Stage, STAGES> stages;
    SharedRing<Kept, KEPT_SLOTS> kept;
    SharedRing<Item, 2> items; /* with more taken in advance, the blocks would end further apart */

    /* By one thread. `others` more threads read every item and every kept tile. */
    __device__ void init(int others) {
        items.init(1, S::GROUPS * GROUP_THREADS + LOADING_WARPS * WARP + others);
        stages.init(LOADING_ARRIVALS, S::GROUPS * GROUP_THREADS);
        kept.init(LOADING_ARRIVALS, GROUP_THREADS + others);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
};

/* Shows the compiler that the lanes agree, so that it can use uniform registers and branches. */
DEVICE_FN int uniform(int x) {
    return __shfl_sync(ALL_LANES, x, 0);
}

/* Calls visit(item, tiles, earlier) for each of the block's items, with the count of its kept tiles
 * and of those that came before. The tiles go round the warpgroups in that order, which keeps them
 * all busy on short sequences. */
template <typename P, typename Visit> DEVICE_FN void for_each_item(P &shared, Visit visit) {
    for (unsigned count = 0, earlier = 0;; count++) {
        const Item &item = shared.items.await_value(count);
        const int tiles = uniform(item.tiles);
        if (tiles == 0)
            return;
        visit(item, tiles, earlier);
        shared.items.release(count);
        earlier += tiles;
    }
}

} // namespace hopper
