/* The scores of disentangled attention on tensor cores, and the stream of tiles that feeds them.
 * Four warps each have 16 rows of every 64 x 64 product. */
#pragma once

#include "backend/cuda/attention/disentangled/disentangled.cuh"
#include "backend/cuda/attention/wgmma.cuh"

template <typename Mma, int STAGES_, int BLOCKS>
struct SquareTiling : Tiling<Mma, TILE, GROUP_WARPS, 1, TILE, BLOCKS> {
    static constexpr int STAGES = STAGES_;
};

typedef Tile<TILE, TILE> Square;
typedef float Products[1][TILE / 8][4];
typedef uint32_t Fragments[TILE / 16][1][4];

/* ---- Matmuls. With wgmma they run in the background until finish_products. ---- */

template <typename S, typename... Results> DEVICE_FN void begin_products(Results &...results) {
    if constexpr (S::WGMMA) {
        (fence_registers(results), ...);
        wgmma_begin();
    }
}

template <typename S, typename... Results> DEVICE_FN void finish_products(Results &...results) {
    if constexpr (S::WGMMA)
        wgmma_finish(results...);
}

/* c = a b', where c starts as zeros. */
template <typename S> DEVICE_FN void start_dots(Products &c, const Fragments &a, const Square &b) {
    EACH(k, TILE / 16) {
        if constexpr (S::WGMMA) {
            wgmma<typename S::Element, ALONG_ROWS>(c[0], a[k][0], describe<ALONG_ROWS>(b, 0, k),
                                                   k > 0);
        } else {
            EACH(n, TILE / 16) {
                uint32_t right[4];
                ldmatrix(right, by_rows(b, 16 * n, 16 * k));
                multiply_step<S>(c, n, a[k], right);
            }
        }
    }
}

/* c += a b */
template <typename S>
DEVICE_FN void start_adding(Products &c, const Fragments &a, const Square &b) {
    if constexpr (S::WGMMA)
        start_fragments<typename S::Element>(c, a, b);
    else
        multiply_fragments<S>(c, a, b, 0);
}

DEVICE_FN void load_own_rows(Fragments &to, const Square &tile, int warp) {
    EACH(k, TILE / 16) {
        ldmatrix(to[k][0], by_columns(tile, 16 * warp, 16 * k));
    }
}

/* The same from global memory, where the tile has `rows` rows from array[index] on. */
DEVICE_FN void fetch_own_rows(Fragments &to, const void *array, int64_t index, int64_t stride,
                              int rows, int warp) {
    EACH(k, TILE / 16) EACH(i, 4) {
        const int row = row_of(warp, 2 * (i % 2));
        const uint16_t *at = (const uint16_t *)array + index + row * stride;
        to[k][0][i] = row < rows ? __ldg((const uint32_t *)(at + column_of(2 * k + i / 2, 0))) : 0;
    }
}

/* ---- Rotating rows, through a square that is laid out as 8 x 8 blocks of 128 bytes. Each row of a
 * block has four banks to itself, so stores have no conflict however far the rows are rotated. ----
 */

enum { BLOCK_BYTES = 128, BAND_BYTES = 8 * BLOCK_BYTES };

/* Moves the element at (row, column) to column + SIGN * row, wrapping round. */
template <int SIGN> DEVICE_FN void store_rotated(Square &to, const Fragments &from, int warp) {
    const uint32_t band = shared_address(&to) + 2 * warp * BAND_BYTES;
    EACH(e, 2) {
        const int column = (column_of(0, e) + SIGN * row_of(warp, 0)) & (TILE - 1);
        const int own = column / 8 * BLOCK_BYTES + row_of(0, 0) * 16 + column % 8 * 2;
        EACH(k, TILE / 16) EACH(i, 4) {
            const int block = 2 * k + i / 2 + SIGN * (i % 2);
            const uint32_t at = band + ((own + block * BLOCK_BYTES) & (BAND_BYTES - 1));
            asm volatile("st.shared.b16 [%0], %1;" ::"r"(at + i % 2 * BAND_BYTES),
                         "h"((uint16_t)(from[k][0][i] >> 16 * e)));
        }
    }
}

/* The warp's rows of such a square, or of its transpose. */
template <bool TRANSPOSED>
DEVICE_FN void load_rotated(Fragments &to, const Square &from, int warp) {
    const uint32_t start = shared_address(&from) + lane_id() % 8 * 16;
    EACH(k, TILE / 16) {
        const int down = 2 * warp + lane_id() / 8 % 2, across = 2 * k + lane_id() / 16;
        if constexpr (TRANSPOSED)
            ldmatrix_transposed(to[k][0], start + across * BAND_BYTES + down * BLOCK_BYTES);
        else
            ldmatrix(to[k][0], start + down * BAND_BYTES + across * BLOCK_BYTES);
    }
}

/* ---- The stream ---- */

/* Step s reads chunks s and s + 1 of each table, so the chunks pass through rings. */
template <typename S> struct StreamedTiles {
    Square x[S::STAGES], partner[S::STAGES];
    Square kept_table[S::STAGES + 1], streamed_table[S::STAGES + 1];
    Square rotated;
};

/* Where the kept side's chunk starts. */
DEVICE_FN int chunk_ahead(const KeptTile &tile, int chunk) {
    return (chunk - 1) * TILE - tile.first;
}

template <typename S>
DEVICE_FN void fetch_chunk(Square &to, const Attention &op, const Side &side, int head, int first) {
    constexpr int CHUNKS = TILE / Square::CHUNK, PASS = S::THREADS / CHUNKS;
    const int down = threadIdx.x / CHUNKS, across = threadIdx.x % CHUNKS * Square::CHUNK;
    const int reach = side.table ? op.longest_k : 0;
    const uint16_t *from = (const uint16_t *)side.table + table_index(op, side, head, first + down);
    EACH(pass, TILE / PASS) {
        first_copier<S>().chunk(locate(to, pass * PASS, 0, down, across), from + across,
                                abs(first + down + pass * PASS) < reach);
        from += PASS * table_stride(op, side);
    }
}

template <typename S>
DEVICE_FN void fetch_chunks(StreamedTiles<S> &shared, const Sweep &sweep, const KeptTile &tile,
                            int chunk) {
    const int slot = chunk % (S::STAGES + 1);
    fetch_chunk<S>(shared.kept_table[slot], sweep.forward, sweep.kept, tile.head,
                   chunk_ahead(tile, chunk));
    fetch_chunk<S>(shared.streamed_table[slot], sweep.forward, sweep.streamed, tile.head,
                   tile.first - chunk * TILE);
}

template <typename S>
DEVICE_FN void fetch_step(StreamedTiles<S> &shared, const Sweep &sweep, const KeptTile &tile,
                          int step) {
    const Side &side = sweep.streamed;
    const int row = step * TILE;
    fetch_tile<S::THREADS>(first_copier<S>(), shared.x[step % S::STAGES], side.x,
                           x_index(sweep.forward, side, tile, row), side.stride, tile.length - row);
    fetch_tile<S::THREADS>(first_copier<S>(), shared.partner[step % S::STAGES], side.partner,
                           partner_index(sweep.forward, side, tile, row), side.partner_stride,
                           tile.length - row);
    fetch_chunks(shared, sweep, tile, step + 1);
}

/* Calls compute(step) for each of the other side's tiles. */
template <typename S, typename Compute>
DEVICE_FN void stream_tiles(StreamedTiles<S> &shared, const Sweep &sweep, const KeptTile &tile,
                            Compute compute) {
    const int steps = count_tiles(tile.length);
    fetch_chunks(shared, sweep, tile, 0);
    if constexpr (S::STAGES == 2)
        fetch_step(shared, sweep, tile, 0);
    for (int step = 0; step < steps; step++) {
        if constexpr (S::STAGES == 1)
            fetch_step(shared, sweep, tile, step);
        await_copies<S>();
        if (S::STAGES == 2 && step + 1 < steps)
            fetch_step(shared, sweep, tile, step + 1);
        compute(step);
        if (S::STAGES == 1 || step + 1 == steps)
            __syncthreads();
    }
}

/* ---- The scores ---- */

/* Row r of a tile needs the first 64 - r rows of the chunk `ahead` and the last r of the chunk
 * `behind`, so its products with both fit in one row. They are scaled, and then rounded to fp16
 * whatever the op's type, as bf16 is too coarse for a score. */
template <typename S>
DEVICE_FN void multiply_chunks(Fragments &rounded, const Fragments &rows, const Square &behind,
                               const Square &ahead, float scale, int warp) {
    Products products = {};
    if constexpr (S::WGMMA) {
        Products earlier = {};
        wgmma_begin();
        start_dots<S>(products, rows, ahead);
        start_dots<S>(earlier, rows, behind);
        wgmma_finish(products, earlier);
        EACH_SUM(m, n, e, 1, TILE / 8) {
            if (row_of(warp, e) + column_of(n, e) >= TILE)
                products[m][n][e] = earlier[m][n][e];
        }
    } else {
        /* A warp's rows need both chunks in only 16 of the columns. */
        const int mixed = TILE / 16 - 1 - warp;
        float earlier[1][2][4] = {};
        EACH(k, TILE / 16) {
            uint32_t right[4];
            EACH(n, TILE / 16) {
                ldmatrix(right, by_rows(n <= mixed ? ahead : behind, 16 * n, 16 * k));
                multiply_step<S>(products, n, rows[k], right);
            }
            ldmatrix(right, by_rows(behind, 16 * mixed, 16 * k));
            multiply_step<S>(earlier, 0, rows[k], right);
        }
        EACH_SUM(m, n, e, 1, TILE / 8) {
            if (n / 2 == mixed && row_of(0, e) + column_of(n % 2, e) >= 16)
                products[m][n][e] = earlier[m][n % 2][e];
        }
    }
    EACH_SUM(m, n, e, 1, TILE / 8) {
        products[m][n][e] *= scale;
    }
    to_fragments<AmpereMma<__half>>(rounded, products);
}

/* Element e of the accumulators' block n, from fragments in fp16. */
DEVICE_FN float half_at(const Fragments &from, int n, int e) {
    return __half2float(
        __ushort_as_half((uint16_t)(from[n / 2][0][n % 2 * 2 + e / 2] >> e % 2 * 16)));
}

/* The step's scaled scores in base 2, with the kept side down. `scores` starts as zeros. */
template <typename S>
DEVICE_FN void score_step(Products &scores, StreamedTiles<S> &shared, const Attention &op,
                          const KeptTile &tile, const Fragments &kept, int step, int warp) {
    const int slot = step % (S::STAGES + 1), next = (step + 1) % (S::STAGES + 1);
    const Square &streamed = shared.x[step % S::STAGES];
    const float scale = op.scale * LOG2_E;
    Fragments rows, of_kept, of_streamed;
    multiply_chunks<S>(of_kept, kept, shared.kept_table[slot], shared.kept_table[next], scale,
                       warp);
    store_rotated<1>(shared.rotated, of_kept, warp);
    load_own_rows(rows, streamed, warp);
    multiply_chunks<S>(of_streamed, rows, shared.streamed_table[next], shared.streamed_table[slot],
                       scale, warp);

    /* That chunk has had its last use, and on a T4 there is no room for another square. */
    Square &spare = shared.streamed_table[slot];
    __syncthreads();
    begin_products<S>();
    start_dots<S>(scores, kept, streamed);
    store_rotated<1>(spare, of_streamed, warp);
    __syncthreads();
    load_rotated<false>(of_kept, shared.rotated, warp);
    load_rotated<true>(of_streamed, spare, warp);
    finish_products<S>(scores);
    EACH_SUM(m, n, e, 1, TILE / 8) {
        scores[m][n][e] =
            scale * scores[m][n][e] + (half_at(of_kept, n, e) + half_at(of_streamed, n, e));
    }
    const int kept_rows = tile.length - tile.first, streamed_rows = tile.length - step * TILE;
    if (min(kept_rows, streamed_rows) < TILE) {
        EACH_SUM(m, n, e, 1, TILE / 8) {
            if (row_of(warp, e) >= kept_rows || column_of(n, e) >= streamed_rows)
                scores[m][n][e] = -INFINITY;
        }
    }
}

/* A value for each of a step's columns, of which a lane holds two. */
template <typename Value> struct ColumnValues {
    Value held[TILE / WARP];
    __device__ Value at(int n, int e) const {
        return __shfl_sync(ALL_LANES, held[n / 4], column_of(n % 4, e));
    }
};

DEVICE_FN ColumnValues<uint32_t> key_words(int step) {
    return {
        {dropout_column(step * TILE + lane_id()), dropout_column(step * TILE + WARP + lane_id())}};
}
