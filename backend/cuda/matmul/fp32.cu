/* fp32 matmuls on Hopper's tensor cores, with all of fp32's precision.
 *
 * An fp32 number is exactly the sum of three bf16 parts, each 2^8 times smaller than the one
 * before. Of the nine products of two numbers' parts, the three smallest are below fp32's own
 * rounding. The other six take the tensor cores less time than one takes the fp32 units.
 *
 * Two warpgroups load the operands and split them into shared memory, and two multiply. An infinite
 * operand, or one so large that bf16 rounds it to infinity, gives NaN. */
#include "backend/cuda/matmul/boxes.cuh"
#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/tiles.cuh"

namespace {

enum {
    TILE = 128, /* the side of a tile of the result */
    BOXES = TILE / BOX_WIDTH,
    PARTS = 3,
    ROLE_THREADS = BOXES * GROUP_WARPS * WARP, /* that load, and as many that multiply */
    QUAD = 4,
    QUADS_ACROSS = BOX_WIDTH / QUAD,
    ROWS_AT_ONCE = ROLE_THREADS / QUADS_ACROSS,
};

typedef Box Parts[PARTS][BOXES];

struct Stage {
    Parts a, b;
};

typedef SharedRing<Stage, 2> Shared;

/* Matmuls whose operands lie the same way. */
struct Work {
    Matmul ops[MOST_WEIGHT_GRADIENTS];
    int ends[MOST_WEIGHT_GRADIENTS]; /* of each op's tiles, counted through all ops */
    int tiles;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Calls `visit(op, top, left)` for each of the block's tiles. They go along the result's shorter
 * side first, so that the operand which they read again and again is the smaller one. */
template <typename Visit> DEVICE_FN void each_tile(const Work &work, Visit visit) {
    for (int tile = blockIdx.x, index = 0; tile < work.tiles; tile += gridDim.x) {
        while (tile >= work.ends[index])
            index++;
        const Matmul &op = work.ops[index];
        const int own = tile - (index ? work.ends[index - 1] : 0);
        const int shorter = ceil_div(min(op.m, op.n), TILE);
        const int near = own % shorter * TILE, far = own / shorter * TILE;
        visit(op, op.m < op.n ? near : far, op.m < op.n ? far : near);
    }
}

/* ---- Loading ---- */

/* A thread's share of one operand of a stage. */
struct Quads {
    Held<float, QUAD> at[BOXES][BOX_WIDTH / ROWS_AT_ONCE];

    /* `first` and `count` are rows of the result for a, and its columns for b. */
    template <Inner INNER>
    __device__ __forceinline__ void load(const void *matrix, int64_t stride, int first, int count,
                                         int k, int depth) {
        constexpr bool ALONG = INNER == ALONG_ROWS;
        const int down = threadIdx.x / QUADS_ACROSS, across = threadIdx.x % QUADS_ACROSS * QUAD;
        EACH(box, BOXES) EACH(pass, BOX_WIDTH / ROWS_AT_ONCE) {
            const int outer = first + box * BOX_WIDTH;
            const int row = (ALONG ? outer : k) + pass * ROWS_AT_ONCE + down;
            const int column = (ALONG ? k : outer) + across;
            const bool inside = row < (ALONG ? count : depth) && column < (ALONG ? depth : count);
            at[box][pass] = load_if<float, QUAD>(inside, matrix, row * stride + column);
        }
    }

    __device__ __forceinline__ void split_into(Parts &parts) const {
        const int down = threadIdx.x / QUADS_ACROSS, across = threadIdx.x % QUADS_ACROSS * QUAD;
        const int swizzled = across ^ down % 8 * PACK;
        EACH(box, BOXES) EACH(pass, BOX_WIDTH / ROWS_AT_ONCE) {
            Floats<QUAD> rest = widen(at[box][pass]);
            EACH(part, PARTS) {
                const uint2 rounded = {take_bf16(&rest.at[0]), take_bf16(&rest.at[2])};
                *(uint2 *)&parts[part][box][pass * ROWS_AT_ONCE + down][swizzled] = rounded;
            }
        }
    }

    /* Rounds two numbers, and leaves what that lost in their place. */
    DEVICE_FN uint32_t take_bf16(float *pair) {
        const uint32_t both = round_two<__nv_bfloat16>(pair[0], pair[1]);
        pair[0] -= __uint_as_float(both << 16);
        pair[1] -= __uint_as_float(both & 0xffff0000);
        return both;
    }
};

/* A stage's loads are under way while the thread waits for its room. */
template <Inner A_INNER, Inner B_INNER>
DEVICE_FN void load_tiles(Shared &shared, const Work &work) {
    unsigned count = 0;
    each_tile(work, [&](const Matmul &op, int top, int left) {
        for (int k = 0; k < op.k; k += BOX_WIDTH, count++) {
            Quads a, b;
            a.load<A_INNER>(op.a, op.a_stride, top, op.m, k, op.k);
            b.load<B_INNER>(op.b, op.b_stride, left, op.n, k, op.k);
            Stage &stage = shared.await_room(count);
            a.split_into(stage.a);
            b.split_into(stage.b);
            fence_async_proxy();
            shared.filled(count).arrive();
        }
    });
}

/* ---- Multiplying ---- */

/* Tensor cores round their sums toward zero. So the small products come first, and a stage's sum
 * starts from nothing. */
template <Inner A_INNER, Inner B_INNER>
DEVICE_FN void multiply_stage(WideSums<TILE> &sums, const Stage &stage, int group) {
    bool add = false;
    wgmma_begin();
    UNROLLED for (int order = PARTS - 1; order >= 0; order--) {
        EACH(part, order + 1) EACH(k, BOX_WIDTH / 16) {
            wide_wgmma<__nv_bfloat16, A_INNER, B_INNER>(
                sums, describe_boxes<A_INNER>(&stage.a[part][group], k),
                describe_boxes<B_INNER>(stage.b[order - part], k), add);
            add = true;
        }
    }
    wgmma_finish(sums);
}

/* Stores a warp's 16 rows, which start at (top, left) of c. */
DEVICE_FN void store_rows(const Matmul &op, int top, int left, const WideSums<TILE> &sums) {
    constexpr int AT_ONCE = 8; /* pairs whose loads are under way together */
    const void *old = op.residual ? op.residual : op.c;
    EACH(half, 2) EACH(batch, TILE / 8 / AT_ONCE) {
        const int row = top + row_of(0, 2 * half), first = left + column_of(batch * AT_ONCE, 0);
        const int64_t start = row * op.c_stride + first;
        const int columns = row < op.m ? op.n - first : 0;
        Floats<2> addends[AT_ONCE];
        EACH(n, AT_ONCE) {
            addends[n] = widen(load_if<float, 2>(8 * n < columns, op.bias, first + 8 * n)) +
                         widen(load_if<float, 2>(op.add && 8 * n < columns, old, start + 8 * n));
        }
        EACH(n, AT_ONCE) {
            const float *pair = &sums[batch * AT_ONCE + n][2 * half];
            store_if<float>(8 * n < columns, op.c, start + 8 * n,
                            Floats<2>{pair[0], pair[1]} * op.scale + addends[n]);
        }
    }
}

template <Inner A_INNER, Inner B_INNER>
DEVICE_FN void multiply_tiles(Shared &shared, const Work &work, int warp) {
    unsigned count = 0;
    each_tile(work, [&](const Matmul &op, int top, int left) {
        WideSums<TILE> sums = {}, of_stage = {};
        for (int k = 0; k < op.k; k += BOX_WIDTH, count++) {
            multiply_stage<A_INNER, B_INNER>(of_stage, shared.await_value(count),
                                             warp / GROUP_WARPS);
            shared.release(count);
            EACH(n, TILE / 8) EACH(e, 4) {
                sums[n][e] += of_stage[n][e];
            }
        }
        store_rows(op, top + 16 * warp, left, sums);
    });
}

#endif

template <Inner A_INNER, Inner B_INNER>
__global__ void __launch_bounds__(2 * ROLE_THREADS, 1)
    fp32_matmul_kernel(const __grid_constant__ Work work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    Shared &shared = dynamic_shared<Shared>();
    if (threadIdx.x == 0)
        shared.init(ROLE_THREADS, ROLE_THREADS);
    __syncthreads();
    await_previous_kernel();

    const int warp = uniform_warp_id() - ROLE_THREADS / WARP;
    if (warp >= 0) {
        take_registers<152>();
        multiply_tiles<A_INNER, B_INNER>(shared, work, warp);
    } else {
        give_registers<104>();
        load_tiles<A_INNER, B_INNER>(shared, work);
    }
#endif
}

bool suits(const Matmul &op) {
    const int64_t a_width = op.a_transposed ? op.m : op.k, b_width = op.b_transposed ? op.k : op.n;
    return op.type == DTYPE_F32 && !(op.a_transposed && op.b_transposed) &&
           (a_width | b_width | op.n | op.a_stride | op.b_stride | op.c_stride) % QUAD == 0 &&
           all_pack_aligned(op.a, op.b, op.c, op.bias, op.residual) && has_elements(op.m, op.n) &&
           has_elements(op.m, op.k);
}

/* The fp32 units, under cuBLASLt, are as fast when these tiles use about half of the SMs' time. A
 * GPU of two SMs exists only in tests, which must reach the kernel. */
bool launch_if_faster(Device *device, const Matmul *ops, int count) {
    const GpuInfo &gpu = device->gpu;
    if (!gpu.has_wgmma || device->tf32)
        return false;
    Work work = {};
    double products = 0;
    int64_t deepest = 0;
    for (int i = 0; i < count; i++) {
        const Matmul &op = work.ops[i] = matmul_with_strides(ops[i]);
        if (!suits(op))
            return false;
        work.ends[i] = work.tiles += ceil_div(op.m, TILE) * ceil_div(op.n, TILE);
        products += (double)op.m * op.n * op.k;
        deepest = max64(deepest, op.k);
    }
    /* Storing a tile takes about as long as one more stage. */
    const double capacity = (double)round_up(work.tiles, gpu.sm_count) * TILE * TILE *
                            (round_up(deepest, BOX_WIDTH) + BOX_WIDTH);
    if (products < 0.5 * capacity && gpu.sm_count > 2)
        return false;

    const auto kernel = ops->a_transposed   ? fp32_matmul_kernel<DOWN_COLUMNS, DOWN_COLUMNS>
                        : ops->b_transposed ? fp32_matmul_kernel<ALONG_ROWS, ALONG_ROWS>
                                            : fp32_matmul_kernel<ALONG_ROWS, DOWN_COLUMNS>;
    CUDA_CHECK(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
    launch_early_with_shared(device, kernel, min(work.tiles, gpu.sm_count), 2 * ROLE_THREADS,
                             sizeof(Shared), work);
    return true;
}

} // namespace

bool matmul_fp32(Device *device, const Matmul *op) {
    return launch_if_faster(device, op, 1);
}

bool weight_gradients_fp32(Device *device, const WeightGradients *gradients) {
    Matmul ops[MOST_WEIGHT_GRADIENTS];
    for (int i = 0; i < gradients->count; i++)
        ops[i] = gradients->of[i].matmul;
    if (!launch_if_faster(device, ops, gradients->count))
        return false;
    for (int i = 0; i < gradients->count; i++) {
        const ColumnSum sum = bias_gradient_of(&gradients->of[i]);
        if (sum.sums)
            op_column_sum(device, &sum);
    }
    return true;
}
