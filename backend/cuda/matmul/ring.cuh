/* The main loop of the large matmuls whose multiplying warps store their own tiles. One thread
 * loads a and b with TMA through a ring of stages, and each warpgroup multiplies 64 rows. */
#pragma once

#include "backend/cuda/matmul/pairs.cuh"
#include "backend/cuda/tiles.cuh"

enum { PRODUCTS_A_CYCLE = 2048 }; /* of an SM's tensor cores */

/* A tile of the result has 64 rows for each of GROUPS warpgroups, and N columns. The block has one
 * more warpgroup, whose first warp loads. */
template <int GROUPS_, int N_> struct TileShape {
    static constexpr int GROUPS = GROUPS_, M = GROUPS * BOX_WIDTH, N = N_;
    static constexpr int MULTIPLYING_WARPS = GROUPS * GROUP_WARPS;
    static constexpr int THREADS = (GROUPS + 1) * GROUP_WARPS * WARP;

    static int pairs_down(const Matmul &op) {
        return ceil_div(op.m, PAIR * M);
    }
    static int tiles_across(const Matmul &op) {
        return ceil_div(op.n, N);
    }
    /* An estimate of an SM's clock cycles for each step along k. A small tile loads more. */
    static double cycles_for_each_k() {
        return (M * N + 32.0 * (M + N)) / PRODUCTS_A_CYCLE;
    }
};

/* One matmul, as its blocks see it. */
struct TiledMatmul {
    CUtensorMap a, b;
    int m, n, k;
    int pairs_down, tiles_across;
    float scale;
};

/* For an op with all its strides. Each block of a pair loads half the rows of every box of b. */
template <typename S> static inline TiledMatmul tiled_matmul(const Matmul &op) {
    const auto describe = [](const void *matrix, int64_t rows, int64_t width, int64_t stride,
                             bool transposed, int box_rows) {
        return tensor_map(matrix, transposed ? width : rows, transposed ? rows : width, stride,
                          box_rows);
    };
    return {describe(op.a, op.m, op.k, op.a_stride, op.a_transposed, BOX_WIDTH),
            describe(op.b, op.k, op.n, op.b_stride, op.b_transposed, BOX_WIDTH / PAIR),
            (int)op.m,
            (int)op.n,
            (int)op.k,
            S::pairs_down(op),
            S::tiles_across(op),
            op.scale};
}

DEVICE_FN TilePlace tile_of(const TiledMatmul &op, int pair) {
    return tile_in_band<8>(pair, op.pairs_down, op.tiles_across);
}

/* It lies at the start of a block's shared memory. */
template <typename S, Inner A_INNER, Inner B_INNER> struct StageRing {
    struct Stage {
        Box a[S::GROUPS], b[S::N / BOX_WIDTH];
    };
    static constexpr int STAGES = 192 * 1024 / sizeof(Stage);
    typedef RingCursor<STAGES> Cursor;

    Stage stages[STAGES];
    Barrier full[STAGES], empty[STAGES];

    /* By the whole block. `other_readers` counts its warps that read the stages and do not
     * multiply, each of which arrives once. */
    __device__ __forceinline__ void init(int other_readers) {
        if (threadIdx.x == 0)
            EACH(stage, STAGES) {
                full[stage].init(1);
                empty[stage].init(PAIR * S::MULTIPLYING_WARPS + other_readers);
            }
        publish_barriers();
    }

    __device__ __forceinline__ void load(Cursor &at, const TiledMatmul &op, TilePlace tile) {
        const int half = blockIdx.x % PAIR * (BOX_WIDTH / PAIR);
        for (int k = 0; k < op.k; k += TILE_K, at.advance()) {
            Stage &stage = stages[at.stage];
            empty[at.stage].await(at.lap - 1);
            full[at.stage].arrive_expecting(sizeof stage);
            EACH(box, S::GROUPS) {
                const int m = tile.down * S::M + box * BOX_WIDTH;
                tma_load(stage.a[box], op.a, A_INNER == ALONG_ROWS ? m : k,
                         A_INNER == ALONG_ROWS ? k : m, full[at.stage]);
            }
            EACH(box, S::N / BOX_WIDTH) {
                const int n = tile.across * S::N + box * BOX_WIDTH;
                tma_multicast<PAIR>(stage.b[box][half], op.b,
                                    half + (B_INNER == ALONG_ROWS ? n : k),
                                    B_INNER == ALONG_ROWS ? k : n, full[at.stage]);
            }
        }
    }

    /* Makes the sums of the block's next tile. `meanwhile(k)` runs beside each stage's products. */
    template <typename T, typename Meanwhile>
    __device__ __forceinline__ void multiply(Cursor &at, const TiledMatmul &op, int warp,
                                             WideSums<S::N> &sums, Meanwhile meanwhile) {
        for (int k = 0; k < op.k; k += TILE_K, at.advance()) {
            const Stage &stage = stages[at.stage];
            full[at.stage].await(at.lap);
            wgmma_begin();
            EACH(part, TILE_K / 16) {
                wide_wgmma<T, A_INNER, B_INNER>(
                    sums, describe_boxes<A_INNER>(&stage.a[warp / GROUP_WARPS], part),
                    describe_boxes<B_INNER>(stage.b, part), k > 0 || part > 0);
            }
            wgmma_commit();
            meanwhile(k);
            wgmma_wait();
            fence_registers(sums);
            if (lane_id() < PAIR)
                empty[at.stage].arrive_in(lane_id());
        }
    }
};
