/* Tiles in shared memory, and a warp's matmuls of them on tensor cores.
 *
 * A warp's accumulators are float c[M][N][4]: M x N blocks of 16 x 8, of which each lane has two
 * neighbouring columns in two rows, 8 apart. A fragment is four registers a lane, which hold 16
 * rows or columns of an operand to the depth of one mma. */
#pragma once

#include "backend/cuda/attention/copies.cuh"

/* Over every c[m][n][e]. */
#define EACH_SUM(m, n, e, M, N) EACH(m, M) EACH(n, N) EACH(e, 4)

DEVICE_FN int lane_id() {
    return threadIdx.x % WARP;
}

/* Through a shuffle, so that the compiler knows that branches on it do not diverge. */
DEVICE_FN int warp_id() {
    return __shfl_sync(ALL_LANES, (int)threadIdx.x / WARP, 0);
}

/* Where c[m][n][e] lies among the warp's accumulators. */
DEVICE_FN int row_of(int m, int e) {
    return 16 * m + 8 * (e / 2) + lane_id() / 4;
}

DEVICE_FN int column_of(int n, int e) {
    return 8 * n + 2 * (lane_id() % 4) + e % 2;
}

/* Each row's 16-byte chunks are swizzled, so that any eight rows of a column lie in different
 * banks. It is aligned as wgmma needs, which takes the swizzle from the address. */
template <int ROWS_, int WIDTH_, typename Stored = uint16_t> struct alignas(1024) Tile {
    static constexpr int ROWS = ROWS_, WIDTH = WIDTH_, ELEMENT_BYTES = sizeof(Stored);
    static constexpr int CHUNK = 16 / ELEMENT_BYTES; /* elements */
    Stored elements[ROWS * WIDTH];
};

/* `ROWS` rows of one head. */
template <typename S, int ROWS> using HeadTile = Tile<ROWS, S::HEAD, typename S::Stored>;

/* The address of (row + down, column + across). The lane's own part is `down` and `across`; `row`
 * is a multiple of 8, and `column` has no bit in common with `across`. */
template <typename TileT>
DEVICE_FN uint32_t locate(const TileT &tile, int row, int column, int down, int across) {
    constexpr int SIZE = TileT::ELEMENT_BYTES, ROW_BYTES = SIZE * TileT::WIDTH;
    static_assert(ROW_BYTES >= 64, "the swizzle needs at least four chunks in a row");
    const int swizzle = ROW_BYTES == 64 ? down >> 1 & 3 : down & 7;
    const int own = ROW_BYTES * down + (SIZE * across ^ 16 * swizzle);
    return shared_address(&tile) + ROW_BYTES * row + (own ^ SIZE * column);
}

/* The lane's address for an ldmatrix of 16 rows of two chunks at (row, column), with its quarters
 * in order down the columns, or along the rows. */
template <typename TileT> DEVICE_FN uint32_t by_columns(const TileT &tile, int row, int column) {
    return locate(tile, row, column, lane_id() % 16, lane_id() / 16 * TileT::CHUNK);
}

template <typename TileT> DEVICE_FN uint32_t by_rows(const TileT &tile, int row, int column) {
    return locate(tile, row, column, lane_id() % 8 + lane_id() / 16 * 8,
                  (lane_id() & 8) * TileT::CHUNK / 8);
}

/* Copies a tile from array[index], by the whole block. Rows from `rows` on become zeros. */
template <int THREADS, typename Copier, int ROWS, int WIDTH, typename Stored>
DEVICE_FN void fetch_tile(Copier &&copier, Tile<ROWS, WIDTH, Stored> &tile, const void *array,
                          int64_t index, int64_t stride, int rows) {
    constexpr int CHUNK = 16 / sizeof(Stored), CHUNKS = WIDTH / CHUNK, PASS = THREADS / CHUNKS;
    static_assert(ROWS % PASS == 0, "the block copies whole groups of rows");
    const int down = threadIdx.x / CHUNKS, across = threadIdx.x % CHUNKS * CHUNK;
    const Stored *from = (const Stored *)array + index + down * stride + across;
    EACH(pass, ROWS / PASS) {
        const int row = pass * PASS;
        copier.chunk(locate(tile, row / 8 * 8, 0, row % 8 + down, across), from, row < rows - down);
        from += PASS * stride;
    }
}

/* The bias of a tile of scores: that of key j for query i is at[j - i + QUERIES - 1]. */
template <int QUERIES, int KEYS> struct BiasStripe { float at[QUERIES + KEYS]; };

template <int THREADS, typename Copier, int QUERIES, int KEYS>
DEVICE_FN void fetch_bias(Copier &copier, BiasStripe<QUERIES, KEYS> &stripe, const Attention &op,
                          const Pair &pair, int query, int key) {
    EACH(pass, (QUERIES + KEYS + THREADS - 1) / THREADS) {
        const int i = pass * THREADS + threadIdx.x;
        const int row = bias_row(op, pair, key - query - (QUERIES - 1) + i);
        copier.word(i < QUERIES + KEYS, &stripe.at[i], op.bias + row * op.heads + pair.head,
                    row >= 0);
    }
}

enum Operand { LEFT, RIGHT };

/* Loads a fragment of 16 columns, for a matmul that sums over the tile's rows from `row` on.
 *
 * ldmatrix cannot transpose 32-bit elements, so each lane reads its own. It takes two neighbouring
 * rows where the instruction expects rows 4 apart. That only reorders the sum, as long as the other
 * operand does the same, and it is how accumulators lie: see to_fragments. */
template <Operand SIDE, typename TileT>
DEVICE_FN void load_transposed(uint32_t (&to)[4], const TileT &tile, int row, int column) {
    if constexpr (TileT::ELEMENT_BYTES == 2) {
        ldmatrix_transposed(to, SIDE == LEFT ? by_rows(tile, row, column)
                                             : by_columns(tile, row, column));
    } else {
        EACH(i, 4) {
            const int below = SIDE == LEFT ? i / 2 : i % 2, beside = SIDE == LEFT ? i % 2 : i / 2;
            to[i] = load_shared(
                locate(tile, row, column + 8 * beside, column_of(0, below), row_of(0, 0)));
        }
    }
}

/* c's columns from 16 n on gain a[16 M, DEPTH] b[DEPTH, 16]. */
template <typename Mma, int M, int N>
DEVICE_FN void multiply_step(float (&c)[M][N][4], int n, const uint32_t (&a)[M][4],
                             const uint32_t (&b)[4]) {
    EACH(m, M) {
        Mma::mma(c[m][2 * n], a[m], b[0], b[1]);
        Mma::mma(c[m][2 * n + 1], a[m], b[2], b[3]);
    }
}

/* c += a b', from rows of two tiles. */
template <typename Mma, int M, int N, typename TileA, typename TileB>
DEVICE_FN void multiply_rows(float (&c)[M][N][4], const TileA &a, int a_row, const TileB &b,
                             int b_row) {
    EACH(k, TileA::WIDTH / Mma::DEPTH) {
        uint32_t left[M][4], right[4];
        EACH(m, M) {
            ldmatrix(left[m], by_columns(a, a_row + 16 * m, Mma::DEPTH * k));
        }
        EACH(n, N / 2) {
            ldmatrix(right, by_rows(b, b_row + 16 * n, Mma::DEPTH * k));
            multiply_step<Mma>(c, n, left, right);
        }
    }
}

/* Rounds accumulators to be the left operand of another matmul. No value has to change lanes. */
template <typename Mma, int M, int K, int N>
DEVICE_FN void to_fragments(uint32_t (&a)[K][M][4], const float (&c)[M][N][4]) {
    static_assert(K * Mma::DEPTH == 8 * N, "the fragments cover all columns");
    EACH_SUM(k, m, i, K, M) {
        if constexpr (Mma::TYPE == DTYPE_F32) {
            const float x = c[m][k][i % 2 * 2 + i / 2];
            a[k][m][i] = Mma::ROUNDS_TO_TF32 ? round_to_tf32(x) : __float_as_uint(x);
        } else {
            const float *two = &c[m][2 * k + i / 2][i % 2 * 2];
            a[k][m][i] = round_two<typename Mma::Element>(two[0], two[1]);
        }
    }
}

/* Stores what to_fragments made, at (row, column) of a tile. */
template <int M, int K, typename TileT>
DEVICE_FN void store_fragments(TileT &tile, int row, int column, const uint32_t (&a)[K][M][4]) {
    EACH_SUM(k, m, i, K, M) {
        const uint32_t to =
            locate(tile, row + 16 * m + i % 2 * 8, column + (2 * k + i / 2) * TileT::CHUNK,
                   row_of(0, 0), column_of(0, 0));
        if constexpr (TileT::ELEMENT_BYTES == 2)
            store_shared(to, a[k][m][i]);
        else if (i < 2)
            store_shared(to, make_uint2(a[k][m][i], a[k][m][i % 2 + 2]));
    }
}

/* c += a b, with b the rows of a tile from `b_row` on. */
template <typename Mma, int M, int N, int K, typename TileT>
DEVICE_FN void multiply_fragments(float (&c)[M][N][4], const uint32_t (&a)[K][M][4], const TileT &b,
                                  int b_row) {
    EACH(k, K) {
        EACH(n, N / 2) {
            uint32_t right[4];
            load_transposed<RIGHT>(right, b, b_row + Mma::DEPTH * k, 16 * n);
            multiply_step<Mma>(c, n, a[k], right);
        }
    }
}

/* Writes the first `rows` rows of factor * c to array[index]. Each store fills whole 32-byte
 * sectors, for which in 16 bits neighbouring lanes swap halves. */
template <typename T, int M, int N>
DEVICE_FN void store_sums(void *array, int64_t index, int64_t stride, int rows,
                          const float (&c)[M][N][4], float factor) {
    const bool odd = lane_id() & 1;
    T *to = (T *)array + index + (sizeof(T) == 4 ? column_of(0, 0) : 8 * odd + 2 * (lane_id() & 2));
    EACH(m, M) EACH(h, 2) {
        const int row = row_of(m, 2 * h);
        EACH(n, N / 2) {
            const float *x = &c[m][2 * n][2 * h], *y = &c[m][2 * n + 1][2 * h];
            T *at = to + row * stride + 16 * n;
            if constexpr (sizeof(T) == 4) {
                if (row < rows) {
                    *(float2 *)at = make_float2(factor * x[0], factor * x[1]);
                    *(float2 *)(at + 8) = make_float2(factor * y[0], factor * y[1]);
                }
            } else {
                const uint32_t left = round_two<T>(factor * x[0], factor * x[1]);
                const uint32_t right = round_two<T>(factor * y[0], factor * y[1]);
                const uint32_t other = __shfl_xor_sync(ALL_LANES, odd ? left : right, 1);
                if (row < rows)
                    *(uint2 *)at = make_uint2(odd ? other : left, odd ? right : other);
            }
        }
    }
}
