/* What Hopper's matmul does with a finished tile of its result.
 *
 * The tile waits in shared memory, rounded to 16 bits just as a separate op would find it in global
 * memory. Warps of their own walk down it as in tiles.cuh, while the tensor cores go on with the
 * next tile. So most of an epilogue's time is hidden, and it shares its code with that op. */
#pragma once

#include "backend/cuda/activation.cuh"
#include "backend/cuda/attention/rotary.cuh"
#include "backend/cuda/fp8/copies.cuh"
#include "backend/cuda/matmul/tma.cuh"

enum { TILE_M = 128, TILE_N = 256, HALF_N = TILE_N / 2, EPILOGUE_WARPS = 7, EPILOGUE_ROWS = 2 };
enum { QUEUE_DEPTH = 4 };

struct ResultTile {
    alignas(
        16) uint16_t tile[TILE_M][TILE_N + PACK]; /* padded, to spread a column over the banks */
    uint4 queued[QUEUE_DEPTH][EPILOGUE_WARPS * WARP]; /* see InputQueue */
};

/* One thread's part of the tile whose corner is at (top, left) of a matrix. */
template <typename T, int N> struct TileWalk : RowWalk {
    const ResultTile &result;
    int top;

    __device__ TileWalk(const ResultTile &result, int top, int left, int rows, int width)
        : RowWalk{min(rows, top + TILE_M), left + lane() * N, top + warp(), EPILOGUE_WARPS,
                  left + lane() * N < width},
          result(result), top(top) {}

    DEVICE_FN int lane() {
        return threadIdx.x % WARP;
    }
    DEVICE_FN int warp() {
        return uniform_warp_id();
    }
    __device__ Held<T, N> load(int row, int half = 0) const {
        return load_if<T, N>(has(row), result.tile[row - top], half * HALF_N + lane() * N);
    }
};

/* Every thread reads its own columns of a bias before it can start. */
DEVICE_FN void prefetch_bias(const void *bias, int left, int width) {
    const int column = left + threadIdx.x % WARP * PACK;
    if (bias && column < width)
        asm volatile("prefetch.global.L1 [%0];" ::"l"((const uint16_t *)bias + column));
}

/* A thread's next packs of an activation's x, on their way to shared memory. So few warps cannot
 * cover the latency of a load, and the compiler would not keep loads to registers this far ahead.
 */
template <typename T> struct InputQueue {
    ResultTile &result;
    const Activation &op;
    const RowWalk &walk;
    int taken;

    __device__ void request(int slot, int row, int half) const {
        cp_async_16_bytes(shared_address(&result.queued[slot][threadIdx.x]),
                          (const T *)op.x + x_index(op, walk, row, half), walk.has(row));
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    __device__ void start() const {
        cp_async_wait(); /* for the zeros that followed the previous tile */
#pragma unroll
        for (int slot = 0; slot < QUEUE_DEPTH; slot++)
            request(slot, walk.first_row + (slot >> op.gated) * walk.step, slot & op.gated);
    }

    /* Packs must be taken in the walk's order, and a row's halves in turn. */
    __device__ Held<T, PACK> take(int row, int half) {
        const int slot = taken++ & (QUEUE_DEPTH - 1);
        asm volatile("cp.async.wait_group %0;" ::"n"(QUEUE_DEPTH - 1) : "memory");
        Held<T, PACK> x;
        copy_pack(&x, (const Held<T, PACK> *)&result.queued[slot][threadIdx.x]);
        request(slot, row + (QUEUE_DEPTH >> op.gated) * walk.step, half);
        return x;
    }
};

DEVICE_FN void await_epilogue_warps() {
    asm volatile("bar.sync 1, %0;" ::"n"(EPILOGUE_WARPS * WARP) : "memory");
}

/* The bytes of an 8-bit result take the place of the row that they are made from. So a warp must
 * meet between loading a row and storing it. */
template <DType TYPE>
DEVICE_FN Fp8Tile<TYPE, TILE_N> fp8_tile_in(ResultTile &result, Fp8Copies copies,
                                            const Activation &op, int top, int left) {
    static_assert((int)TILE_M == COPIED_ROWS);
    return {copies, (int)op.rows, (int)op.width,          op.gated,
            top,    left,         (uint8_t *)result.tile, sizeof result.tile[0]};
}

/* Starts to fetch the tile of a matrix that the epilogue will read, while it waits for its own. */
DEVICE_FN void prefetch_tile(const void *matrix, int top, int left, int rows, int width,
                             int64_t stride) {
    const int row = top + threadIdx.x;
    if (threadIdx.x < TILE_M && row < rows)
        prefetch_to_l2((const uint16_t *)matrix + row * stride + left,
                       2 * min(TILE_N, width - left));
}

/* An epilogue has `prefetch` and `run`, which its warps call before and after a tile is there. If
 * it `PAIRS_HALVES`, a tile's halves come from the same columns of the two halves of the result.
 * Its threads have `REGISTERS` each, and fewer than 96 leave room for the update: see pairs.cuh. */

/* Stores c, with the bias and the old c added. */
template <typename T> struct StoreEpilogue {
    static constexpr bool PAIRS_HALVES = false;
    static constexpr int REGISTERS = 96;
    Matmul op;

    __device__ void prefetch(ResultTile &result, int top, int left) const {
        if (op.add)
            prefetch_tile(op.c, top, left, op.m, op.n, op.c_stride);
    }

    __device__ void run(ResultTile &result, int top, int left) const {
        constexpr int ROWS = 8;
        const TileWalk<T, PACK> walk(result, top, left, op.m, op.n);
        const Floats<PACK> bias = widen(load_if<T, PACK>(walk.inside, op.bias, walk.column));
        for (int first = walk.first_row; first < walk.rows; first += ROWS * walk.step) {
            Held<T, PACK> old[ROWS];
#pragma unroll
            for (int r = 0, row = first; r < ROWS; r++, row += walk.step)
                old[r] = load_if<T, PACK>(op.add && walk.has(row), op.c, walk.at(row, op.c_stride));
#pragma unroll
            for (int r = 0, row = first; r < ROWS; r++, row += walk.step)
                if (walk.has(row))
                    store_floats<T>(op.c, walk.at(row, op.c_stride),
                                    widen(walk.load(row)) + bias + widen(old[r]));
        }
    }
};

/* Stores c with its first heads rotated. A thread takes the same pairs of every head in a row. */
template <typename T> struct RotaryEpilogue {
    static constexpr bool PAIRS_HALVES = false;
    static constexpr int REGISTERS = 80;
    static constexpr int HEAD_SIZE = 64, HALF = HEAD_SIZE / 2, LANES_A_ROW = HALF / PACK;
    Matmul op;
    Rotary rotary;

    __device__ void prefetch(ResultTile &result, int top, int left) const {}

    __device__ void run(ResultTile &result, int top, int left) const {
        if (left >= rotary.heads * HEAD_SIZE)
            return StoreEpilogue<T>{op}.run(result, top, left);
        const int first_pair = threadIdx.x % LANES_A_ROW * PACK;
        for (int row = threadIdx.x / LANES_A_ROW; row < TILE_M && top + row < op.m;
             row += EPILOGUE_WARPS * WARP / LANES_A_ROW) {
            const Rotation<PACK> rotation(rotary, top + row, first_pair);
#pragma unroll
            for (int column = first_pair; column < first_pair + TILE_N; column += HEAD_SIZE)
                rotation.store(rotary, (top + row) * rotary.stride + left + column,
                               load_if<T, PACK>(true, result.tile[row], column),
                               load_if<T, PACK>(true, result.tile[row], column + HALF));
        }
    }
};

/* So few warps cannot hide the latency of a branch, so the feed-forward layers of the usual models
 * each get a kernel in which these options are constants. The others run as two ops. */
template <ActivationKind KIND, bool GATED_, bool DROPS> struct ActivationForm {
    static constexpr bool GATED = GATED_, BIASED = !GATED && !DROPS;

    static bool matches(const Activation &op) {
        return op.kind == KIND && op.gated == GATED && (DROPS || op.dropout.rate == 0) &&
               (BIASED ? op.scale == 1 : !op.bias);
    }

    DEVICE_FN void fix(Activation &op) {
        op.kind = KIND;
        op.gated = GATED;
        op.dropout.rate = DROPS ? op.dropout.rate : 0;
        op.bias = BIASED ? op.bias : NULL;
        op.scale = BIASED ? 1 : op.scale;
    }
};

typedef ActivationForm<ACTIVATION_GELU, false, false> Gelu;
typedef ActivationForm<ACTIVATION_GELU, true, false> GatedGelu;
typedef ActivationForm<ACTIVATION_RELU, false, true> ReluWithDropout;
typedef ActivationForm<ACTIVATION_GELU_TANH, true, true> GatedTanhGeluWithDropout;

/* Stores c as the activation's x, unless y replaces it, and stores y or its `COPIES`. */
template <typename T, typename Form, bool COPIES = false> struct ActivationEpilogue {
    static_assert(!COPIES || !Form::GATED);
    static constexpr bool PAIRS_HALVES = Form::GATED;
    static constexpr int REGISTERS = COPIES ? 96 : 64;
    Activation args;

    __device__ void prefetch(ResultTile &result, int top, int left) const {
        if (Form::BIASED)
            prefetch_bias(args.bias, left, args.width);
    }

    __device__ void run(ResultTile &result, int top, int left) const {
        constexpr int N = Form::GATED ? PACK / 2 : PACK, ROWS = EPILOGUE_ROWS * PACK / N;
        Activation op = args;
        Form::fix(op);
        const TileWalk<T, N> walk(result, top, left, op.rows, op.width);
        const auto load_x = [&](int row, int half) {
            const Held<T, N> x = walk.load(row, half);
            store_if(walk.has(row) && op.x != op.y, (void *)op.x, x_index(op, walk, row, half), x);
            if (COPIES)
                __syncwarp();
            return x;
        };
        if constexpr (COPIES) {
            const auto y = fp8_tile_in<DTYPE_E4M3>(result, op.y_copies, op, top, left);
            activate_rows<T, N, ROWS>(op, walk, load_x, y);
            await_epilogue_warps();
            y.store_transposed(walk.warp(), EPILOGUE_WARPS, walk.lane());
        } else {
            activate_rows<T, N, ROWS>(op, walk, load_x);
        }
    }
};

/* Takes c, which is never stored, back through the activation. Each row of tiles leaves one row of
 * partial sums for the bias's gradient. */
template <typename T, typename Form, bool COPIES = false> struct ActivationBackwardEpilogue {
    static constexpr bool PAIRS_HALVES = false;
    static constexpr int REGISTERS = 96;
    ActivationBackward args;
    float *partials;

    __device__ void prefetch(ResultTile &result, int top, int left) const {
        Activation op = args.forward;
        Form::fix(op);
        const TileWalk<T, PACK> walk(result, top, left, op.rows, op.width);
        InputQueue<T>{result, op, walk}.start();
        prefetch_bias(op.bias, left, op.width);
        for (int half = 0; half <= Form::GATED; half++)
            prefetch_tile((const T *)op.x + half * op.width, top, left, op.rows, op.width,
                          op.width << Form::GATED);
    }

    __device__ void run(ResultTile &result, int top, int left) const {
        ActivationBackward back = args;
        Form::fix(back.forward);
        const Activation &op = back.forward;
        const TileWalk<T, PACK> walk(result, top, left, op.rows, op.width);
        InputQueue<T> queue = {result, op, walk};
        const auto load_x = [&](int row, int half) { return queue.take(row, half); };
        const auto load_dy = [&](int row) {
            const Held<T, PACK> dy = walk.load(row);
            if (COPIES)
                __syncwarp();
            return dy;
        };
        constexpr int ROWS = Form::GATED ? 1 : EPILOGUE_ROWS;
        const auto copies = fp8_tile_in<DTYPE_E5M2>(result, back.dx_copies, op, top, left);
        Floats<PACK> dbias;
        if constexpr (COPIES)
            dbias = activate_rows_backward<T, PACK, ROWS>(back, walk, load_x, load_dy, copies);
        else
            dbias = activate_rows_backward<T, PACK, ROWS>(back, walk, load_x, load_dy,
                                                          dense_dx<T>(back));

        /* The next tile cannot come, to overwrite these sums, until every warp has returned. */
        const bool sums = Form::BIASED && back.dbias;
        __syncwarp();
        if (sums)
            column_sums(result, walk.warp()) = dbias;
        if (sums || COPIES)
            await_epilogue_warps();
        if (COPIES)
            copies.store_transposed(walk.warp(), EPILOGUE_WARPS, walk.lane());
        /* The last warp has the fewest strips to transpose. */
        if (walk.warp() == EPILOGUE_WARPS - 1 && sums && walk.has(top)) {
            dbias = column_sums(result, 0);
            for (int warp = 1; warp < EPILOGUE_WARPS; warp++)
                dbias = dbias + column_sums(result, warp);
            store_pack(partials + top / TILE_M * op.width, walk.column, dbias);
        }
    }

    /* The lane's place in the second halves of a warp's own rows, which hold no copies. */
    DEVICE_FN Floats<PACK> &column_sums(ResultTile &result, int warp) {
        constexpr int LANES_A_ROW = HALF_N * sizeof(T) / sizeof(Floats<PACK>);
        const int lane = threadIdx.x % WARP, row = warp + lane / LANES_A_ROW * EPILOGUE_WARPS;
        return ((Floats<PACK> *)&result.tile[row][HALF_N])[lane % LANES_A_ROW];
    }
};
