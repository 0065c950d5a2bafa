/* Our own matmul for a step of generation on Hopper: a few rows times a weight.
 *
 * Such a matmul takes as long as its loads do, so it is cut into tiles small enough to use every
 * SM. A block fetches its part of the weight to shared memory while the previous kernel still runs.
 * After that kernel, one round of loads brings its few rows of a, and its warps each take a part of
 * k. Their sums meet in shared memory.
 *
 * The order of a matmul's terms is free, so a lane's 16 bytes of a row serve as they are loaded, as
 * its share of two mma instructions. The weight is their first operand, which has 16 rows. */
#include "backend/cuda/activation.cuh"
#include "backend/cuda/attention/ptx.cuh"
#include "backend/cuda/matmul/matmul.h"

enum {
    WARPS = 8,
    THREADS = WARPS * WARP,
    MOST_ROWS = 64,          /* with more, the larger tiles of small.cu load fewer bytes */
    MOST_SHARED = 100 * KIB, /* so that a block fits on an SM beside one of the previous matmul */
    /* One load of a warp is a fragment: this many rows, each with this many elements along k. */
    FRAGMENT_ROWS = 8,
    FRAGMENT_DEPTH = 32,
    FRAGMENTS_IN_FLIGHT = 12, /* of a, for each warp */
    QUAD = 4,                 /* columns of the result that a thread stores together */
};

struct SkinnyWork {
    Matmul op;
    int steps;      /* fragments along k for each warp */
    int warp_bytes; /* of shared memory, for its part of the weight and then for its sums */
    bool has_relu;
    float relu_scale;
};

/* A warp's sums for a tile. The padding spreads its stores over the banks. */
template <int ROWS, int COLUMNS> using WarpSums = float[ROWS][COLUMNS + QUAD];

#if __CUDA_ARCH__ >= 900

DEVICE_FN void *shared_of_warp(const SkinnyWork &work, int warp) {
    return &dynamic_shared<char>() + warp * work.warp_bytes;
}

/* Where this lane's part of a fragment starts. The last row stands in for those past the end. */
template <typename T>
DEVICE_FN const T *fragment_at(const void *matrix, int64_t stride, int rows, int top, int step) {
    const int lane = threadIdx.x % WARP;
    return (const T *)matrix + min(top + lane / 4, rows - 1) * stride + step * FRAGMENT_DEPTH +
           lane % 4 * PACK;
}

/* Adds up the warps' sums for four columns of a row of the tile, and stores the result. */
template <typename T, int ROWS, int COLUMNS>
DEVICE_FN void store_quad(const SkinnyWork &work, int row, int column, int64_t at,
                          Held<float, QUAD> residual) {
    const Matmul &op = work.op;
    Floats<QUAD> sum = {};
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        const auto &sums = *(const WarpSums<ROWS, COLUMNS> *)shared_of_warp(work, warp);
        sum = sum + load_pack<float, QUAD>(sums[row], column);
    }
    sum = sum * op.scale;
    if (op.out_type == DTYPE_F32) {
        store_pack(op.c, at, sum + widen(residual));
        return;
    }
    if (work.has_relu) { /* it gets the result rounded to 16 bits, just as a separate op would */
        sum = widen(narrow<T>(sum));
#pragma unroll
        for (int i = 0; i < QUAD; i++)
            sum.at[i] = relu(sum.at[i]).value * work.relu_scale;
    }
    store_floats<T>(op.c, at, sum);
}

#endif

template <typename T, int ROWS, int COLUMNS>
static __global__ void __launch_bounds__(THREADS, 2) skinny_matmul_kernel(SkinnyWork work) {
#if __CUDA_ARCH__ >= 900
    constexpr int A_FRAGMENTS = ROWS / FRAGMENT_ROWS, B_FRAGMENTS = COLUMNS / FRAGMENT_ROWS;
    constexpr int STEPS_IN_FLIGHT = FRAGMENTS_IN_FLIGHT / A_FRAGMENTS;
    static_assert(ROWS * COLUMNS <= THREADS * QUAD, "the epilogue covers the tile in one go");
    const Matmul &op = work.op;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int top = blockIdx.y * ROWS, left = blockIdx.x * COLUMNS, first_step = warp * work.steps;
    const int steps = min(work.steps, (int)op.k / FRAGMENT_DEPTH - first_step);

    /* Each lane reads back only what it has copied itself, so the copies need no barrier. */
    const auto weight = (uint4(*)[B_FRAGMENTS][WARP])shared_of_warp(work, warp);
#pragma unroll
    for (int j = 0; j < B_FRAGMENTS; j++) {
        const T *b = fragment_at<T>(op.b, op.b_stride, op.n, left + j * FRAGMENT_ROWS, first_step);
#pragma unroll 1
        for (int step = 0; step < steps; step++)
            cp_async_16_bytes(shared_address(&weight[step][j][lane]), b + step * FRAGMENT_DEPTH,
                              true);
    }
    const T *a[A_FRAGMENTS];
#pragma unroll
    for (int i = 0; i < A_FRAGMENTS; i++)
        a[i] = fragment_at<T>(op.a, op.a_stride, op.m, top + i * FRAGMENT_ROWS, first_step);
    const int row = threadIdx.x * QUAD / COLUMNS, column = threadIdx.x * QUAD % COLUMNS;
    const bool stores = row < ROWS && top + row < op.m && left + column < op.n;
    const int64_t at = (top + row) * op.c_stride + left + column;
    await_previous_kernel();

    const Held<float, QUAD> residual = load_if<float, QUAD>(stores, op.residual, at);
    float sums[B_FRAGMENTS / 2][A_FRAGMENTS][4] = {};
#pragma unroll 1
    for (int done = 0; done < steps; done += STEPS_IN_FLIGHT) {
        uint4 x[STEPS_IN_FLIGHT][A_FRAGMENTS];
#pragma unroll
        for (int s = 0; s < STEPS_IN_FLIGHT; s++)
#pragma unroll
            for (int i = 0; i < A_FRAGMENTS; i++)
                if (done + s < steps)
                    x[s][i] = *(const uint4 *)(a[i] + (done + s) * FRAGMENT_DEPTH);
        cp_async_wait();
#pragma unroll
        for (int s = 0; s < STEPS_IN_FLIGHT; s++) {
            if (done + s >= steps)
                break;
#pragma unroll
            for (int j = 0; j < B_FRAGMENTS / 2; j++) {
                const uint4 upper = weight[done + s][2 * j][lane];
                const uint4 lower = weight[done + s][2 * j + 1][lane];
#pragma unroll
                for (int i = 0; i < A_FRAGMENTS; i++) {
                    AmpereMma<T>::mma(sums[j][i], {upper.x, lower.x, upper.y, lower.y}, x[s][i].x,
                                      x[s][i].y);
                    AmpereMma<T>::mma(sums[j][i], {upper.z, lower.z, upper.w, lower.w}, x[s][i].z,
                                      x[s][i].w);
                }
            }
        }
    }

    __syncwarp(); /* its sums take the place of its weights */
    auto &own = *(WarpSums<ROWS, COLUMNS> *)weight;
#pragma unroll
    for (int j = 0; j < B_FRAGMENTS / 2; j++)
#pragma unroll
        for (int i = 0; i < A_FRAGMENTS; i++)
#pragma unroll
            for (int e = 0; e < 4; e++)
                own[8 * i + lane % 4 * 2 + e % 2][16 * j + e / 2 * 8 + lane / 4] = sums[j][i][e];
    __syncthreads();
    if (stores)
        store_quad<T, ROWS, COLUMNS>(work, row, column, at, residual);
#endif
}

struct SkinnyTile {
    int rows, columns, sums_bytes;
    void (*for_fp16)(SkinnyWork), (*for_bf16)(SkinnyWork);
};

template <int ROWS, int COLUMNS> static SkinnyTile tile_of() {
    return {ROWS, COLUMNS, sizeof(WarpSums<ROWS, COLUMNS>),
            skinny_matmul_kernel<__half, ROWS, COLUMNS>,
            skinny_matmul_kernel<__nv_bfloat16, ROWS, COLUMNS>};
}

static bool suits(const Device *device, const Matmul &op) {
    return op.b_is_settled && device->gpu.has_wgmma && dtype_size(op.type) == 2 &&
           op.b_transposed && !op.a_transposed && !op.bias && !op.low_rank.rank &&
           op.add == (op.residual != NULL) && op.m > 0 && op.m <= MOST_ROWS && op.n > 0 &&
           op.k > 0 && op.k % FRAGMENT_DEPTH == 0 &&
           (op.n | op.a_stride | op.b_stride | op.c_stride) % PACK == 0 &&
           all_pack_aligned(op.a, op.b, op.c, op.residual);
}

/* Takes the first tile that leaves no SM with two blocks, if there is one. */
static bool multiply(Device *device, SkinnyWork work) {
    const Matmul &op = work.op;
    const SkinnyTile tiles[] = {tile_of<8, 16>(), tile_of<16, 16>(), tile_of<8, 32>(),
                                tile_of<16, 32>(), tile_of<32, 32>()};
    work.steps = ceil_div(op.k / FRAGMENT_DEPTH, WARPS);
    for (const SkinnyTile &tile : tiles) {
        const int64_t across = ceil_div(op.n, tile.columns), down = ceil_div(op.m, tile.rows);
        const int64_t weight_bytes = 2 * (int64_t)work.steps * FRAGMENT_DEPTH * tile.columns;
        if (across * down > device->gpu.sm_count || WARPS * weight_bytes > MOST_SHARED)
            continue;
        work.warp_bytes = max64(weight_bytes, tile.sums_bytes);
        const auto kernel = op.type == DTYPE_F16 ? tile.for_fp16 : tile.for_bf16;
        CUDA_CHECK(
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, MOST_SHARED));
        launch_early_with_shared(device, kernel, dim3(across, down), THREADS,
                                 WARPS * work.warp_bytes, work);
        return true;
    }
    return false;
}

bool matmul_skinny(Device *device, const Matmul *args) {
    const Matmul op = matmul_with_strides(*args);
    return suits(device, op) && multiply(device, {op});
}

bool matmul_skinny_activation(Device *device, const Matmul *args, const Activation *activation) {
    const Matmul op = matmul_with_strides(*args);
    return suits(device, op) && op.out_type == op.type && op.c_stride == op.n &&
           activation->kind == ACTIVATION_RELU && !activation->gated && !activation->bias &&
           activation->dropout.rate == 0 && activation->y == op.c &&
           multiply(device, {op, 0, 0, true, activation->scale});
}
