/* Our own matmul for Hopper, for work that takes only a few microseconds.
 *
 * At that size cuBLASLt costs the host more than the GPU: about 9 us for a call. This kernel is one
 * plain launch, and takes the activation along.
 *
 * A block makes one 64 x 64 tile of the result. Latency decides its time, so it has two pipelines,
 * which take the steps along k in turn. In each, one thread loads a and b with TMA and a warpgroup
 * multiplies them. If there are few tiles, a cluster of blocks splits k further. All the sums meet
 * in shared memory, where every warp runs the epilogue. */
#include "backend/cuda/matmul/boxes.cuh"
#include "backend/cuda/matmul/epilogues.cuh"
#include "backend/cuda/matmul/matmul.h"

enum {
    PIPELINES = 2,
    MULTIPLYING_WARPS = PIPELINES * GROUP_WARPS,
    WARPS = MULTIPLYING_WARPS + PIPELINES,
    MOST_STAGES = 5, /* of a pipeline */
    /* Splitting k costs as much as ten steps along it, so only a long k is split. */
    MOST_SPLITS = 8,
    FEWEST_STEPS_TO_SPLIT = 32,
    FEWEST_STEPS_OF_A_PART = 12,
    /* A thread's part of the tile in the epilogue. */
    COLUMNS = SIDE / WARP,
    ROWS = 8,
    /* With more steps along k than this for each SM, cuBLASLt's larger tiles save more than its
     * call costs. */
    MOST_STEPS_PER_SM = 12,
};
static_assert(ROWS * WARPS >= SIDE, "the epilogue covers the tile in one go");

enum Epilogue { STORE, ACTIVATE, ACTIVATE_BACKWARD };

struct SmallWork {
    CUtensorMap a, b;
    Matmul op;
    int stages, steps;   /* `steps` counts boxes along k, for each block */
    int stage_bytes;     /* that TMA brings: less than a whole stage if a has few rows */
    bool operands_ready; /* the previous kernel writes neither a nor b */
    int sums_offset;     /* in shared memory */
    Epilogue epilogue;
    ActivationBackward activation;
    float *partials;
};

struct SmallStage {
    Box a, b;
};

/* Each block of a cluster gets some rows of the tile, and has a row here for each of those from
 * each pipeline of the cluster. The padding spreads a column over the banks. */
typedef float TileSums[PIPELINES * SIDE][SIDE + 8];

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Pipeline {
    SmallStage *stages;
    Barrier *full, *empty;
    int first_k, steps;
};

DEVICE_FN Pipeline pipeline_of(const SmallWork &work, int number) {
    __shared__ Barrier full[PIPELINES][MOST_STAGES], empty[PIPELINES][MOST_STAGES];
    const int first = blockIdx.z * work.steps + number;
    const int end = min(first - number + work.steps, ((int)work.op.k + SIDE - 1) / SIDE);
    return {&dynamic_shared<SmallStage>() + number * work.stages, full[number], empty[number],
            first * SIDE, (end - first + PIPELINES - 1) / PIPELINES};
}

DEVICE_FN int tile_top() {
    return blockIdx.x * SIDE;
}

DEVICE_FN int tile_left() {
    return blockIdx.y * SIDE;
}

/* ---- Loading ---- */

/* b is usually a weight that must come from memory, which it can do while the previous kernel still
 * runs. The blocks of a column of tiles take turns, and so do their warps. */
DEVICE_FN void prefetch_b(const SmallWork &work, int warp) {
#pragma unroll 1
    for (int step = blockIdx.x + warp * gridDim.x; step < work.steps;
         step += MULTIPLYING_WARPS * gridDim.x) {
        const int n = tile_left(), k = (blockIdx.z * work.steps + step) * SIDE;
        tma_prefetch(work.b, work.op.b_transposed ? n : k, work.op.b_transposed ? k : n);
    }
}

/* The same for what the epilogue will read. */
DEVICE_FN void prefetch_for_epilogue(const SmallWork &work, int row) {
    const Activation &activation = work.activation.forward;
    const auto prefetch = [](const void *array, int64_t index) {
        if (array)
            asm volatile("prefetch.global.L2 [%0];" ::"l"((const uint16_t *)array + index));
    };
    if (row == 0)
        prefetch(work.epilogue == STORE ? work.op.bias : activation.bias, tile_left());
    if (work.epilogue == ACTIVATE_BACKWARD && row < SIDE && tile_top() + row < work.op.m)
        prefetch(activation.x, (tile_top() + row) * work.op.n + tile_left());
}

template <Inner A_INNER, Inner B_INNER>
DEVICE_FN void load_steps(const SmallWork &work, const Pipeline &pipeline) {
    const int top = tile_top(), left = tile_left();
    int k = pipeline.first_k;
    if (!work.operands_ready)
        await_previous_kernel();
#pragma unroll 1
    for (int step = 0, stage = 0, lap = 0; step < pipeline.steps; step++, k += PIPELINES * SIDE) {
        Barrier &full = pipeline.full[stage];
        if (lap > 0)
            pipeline.empty[stage].await(lap - 1);
        full.arrive_expecting(work.stage_bytes);
        tma_load(pipeline.stages[stage].a, work.a, A_INNER == ALONG_ROWS ? top : k,
                 A_INNER == ALONG_ROWS ? k : top, full);
        tma_load(pipeline.stages[stage].b, work.b, B_INNER == ALONG_ROWS ? left : k,
                 B_INNER == ALONG_ROWS ? k : left, full);
        if (++stage == work.stages)
            stage = 0, lap++;
    }
}

/* ---- Multiplying ---- */

template <typename T, Inner A_INNER, Inner B_INNER>
DEVICE_FN void multiply_steps(const SmallWork &work, const Pipeline &pipeline, Sums &sums) {
    constexpr int STAGE = sizeof(SmallStage) / 16; /* descriptors count in 16 bytes */
    const uint64_t first_a = describe_boxes<A_INNER>(&pipeline.stages->a, 0);
    const uint64_t first_b = describe_boxes<B_INNER>(&pipeline.stages->b, 0);
    constexpr int A_DEPTH = A_INNER == ALONG_ROWS ? 2 : 2 * SIDE;
    constexpr int B_DEPTH = B_INNER == ALONG_ROWS ? 2 : 2 * SIDE;
#pragma unroll 1
    for (int step = 0, stage = 0, lap = 0; step < pipeline.steps; step++) {
        pipeline.full[stage].await(lap);
        wgmma_begin();
        EACH(k, SIDE / 16) {
            wgmma<T, A_INNER, B_INNER>(sums, first_a + (stage * STAGE + k * A_DEPTH),
                                       first_b + (stage * STAGE + k * B_DEPTH), true);
        }
        wgmma_finish(sums);
        if (threadIdx.x == 0)
            pipeline.empty[stage].arrive();
        if (++stage == work.stages)
            stage = 0, lap++;
    }
}

template <typename T, Inner A_INNER, Inner B_INNER>
DEVICE_FN void run_pipeline(const SmallWork &work, const Pipeline &pipeline, bool loads,
                            Sums &sums) {
    if (!loads)
        multiply_steps<T, A_INNER, B_INNER>(work, pipeline, sums);
    else if (elect_one())
        load_steps<A_INNER, B_INNER>(work, pipeline);
    __syncwarp();
}

/* ---- The epilogues ---- */

/* The blocks of a cluster take the tile's rows in turn. Their count is a power of two. */
DEVICE_FN float *sums_of(const SmallWork &work, int row_in_tile) {
    TileSums &sums = *(TileSums *)(&dynamic_shared<char>() + work.sums_offset);
    return sums[row_in_tile >> (__ffs(gridDim.z) - 1)];
}

DEVICE_FN int floats_between_parts() {
    return sizeof(TileSums) / sizeof(float) / PIPELINES >> (__ffs(gridDim.z) - 1);
}

DEVICE_FN void send_sums(const SmallWork &work, const Sums &sums, int warp) {
    const int part = blockIdx.z * PIPELINES + warp / GROUP_WARPS;
    EACH(half, 2) {
        const int row = warp % GROUP_WARPS * 16 + half * 8 + threadIdx.x / 4;
        float *to = sums_of(work, row) + part * floats_between_parts() + threadIdx.x % 4 * 2;
        if (gridDim.z > 1)
            to = (float *)__cluster_map_shared_rank(to, row & (gridDim.z - 1));
        if (tile_top() + row < work.op.m)
            EACH(n, SIDE / 8) {
                store_pack(to, 8 * n, Floats<2>{{sums[n][2 * half], sums[n][2 * half + 1]}});
            }
    }
}

/* The thread's columns of a row of the result, added up in the order of the parts. */
DEVICE_FN Floats<COLUMNS> receive_sums(const SmallWork &work, const RowWalk &walk, int row) {
    Floats<COLUMNS> sum = {};
    if (row >= walk.rows)
        return sum;
    const float *from = sums_of(work, row - tile_top()) + threadIdx.x * COLUMNS;
#pragma unroll 1
    for (int block = 0; block < (int)gridDim.z; block++)
        EACH(pipeline, PIPELINES) {
            sum = sum + load_pack<float, COLUMNS>(from, 0);
            from += floats_between_parts();
        }
    return sum * work.op.scale;
}

template <typename T, typename Out>
DEVICE_FN void store_rows(const SmallWork &work, const RowWalk &walk) {
    const Matmul &op = work.op;
    const Held<T, COLUMNS> bias = load_if<T, COLUMNS>(walk.inside, op.bias, walk.column);
    const void *old_c = !op.add ? NULL : op.residual ? op.residual : op.c;
    Held<Out, COLUMNS> old[ROWS];
    EACH(r, ROWS) {
        const int row = walk.first_row + r * walk.step;
        old[r] = load_if<Out, COLUMNS>(walk.has(row), old_c, walk.at(row, op.c_stride));
    }
    EACH(r, ROWS) {
        const int row = walk.first_row + r * walk.step;
        if (!walk.has(row))
            break;
        store_floats<Out>(op.c, walk.at(row, op.c_stride),
                          receive_sums(work, walk, row) + widen(bias) + widen(old[r]));
    }
}

/* An activation gets the result rounded to 16 bits, just as a separate op would. */
template <typename T, typename Form>
DEVICE_FN void activate_tile(const SmallWork &work, const RowWalk &walk) {
    const auto rounded = [&](int row) { return hold(narrow<T>(receive_sums(work, walk, row))); };
    ActivationBackward back = work.activation;
    Activation &forward = back.forward;
    Form::fix(forward);
    if (work.epilogue == ACTIVATE) {
        activate_rows<T, COLUMNS, ROWS>(forward, walk, [&](int row, int) {
            const Held<T, COLUMNS> x = rounded(row);
            store_if(walk.has(row) && forward.x != forward.y, work.op.c,
                     walk.at(row, forward.width), x);
            return x;
        });
        return;
    }
    const Floats<COLUMNS> dbias = activate_rows_backward<T, COLUMNS, ROWS>(back, walk, rounded);
    if (back.dbias)
        store_partial<COLUMNS, WARPS * WARP>(
            work.partials + (blockIdx.x * gridDim.z + blockIdx.z) * forward.width, walk, dbias);
}

template <typename T> DEVICE_FN void run_epilogue(const SmallWork &work) {
    const Matmul &op = work.op;
    const int column = tile_left() + threadIdx.x * COLUMNS;
    const RowWalk walk = {min((int)op.m, tile_top() + SIDE), column,
                          (int)(tile_top() + threadIdx.y * gridDim.z + blockIdx.z),
                          (int)(WARPS * gridDim.z), column < op.n};
    if (work.epilogue == STORE && op.out_type == DTYPE_F32)
        store_rows<T, float>(work, walk);
    else if (work.epilogue == STORE)
        store_rows<T, T>(work, walk);
    else if (work.activation.forward.kind == ACTIVATION_GELU)
        activate_tile<T, Gelu>(work, walk);
    else
        activate_tile<T, ReluWithDropout>(work, walk);
}

#endif

template <typename T>
static __global__ void __launch_bounds__(WARPS *WARP, 3)
    small_matmul_kernel(const __grid_constant__ SmallWork work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const int warp = __shfl_sync(ALL_LANES, threadIdx.y, 0);
    const bool loads = warp >= MULTIPLYING_WARPS;
    const Pipeline pipeline =
        pipeline_of(work, loads ? warp - MULTIPLYING_WARPS : warp / GROUP_WARPS);
    if (loads && elect_one()) {
        prefetch_tensor_map(work.a);
        prefetch_tensor_map(work.b);
        EACH(stage, MOST_STAGES) {
            pipeline.full[stage].init(1);
            pipeline.empty[stage].init(GROUP_WARPS);
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    /* A block may send its sums only to blocks that have started. */
    if (gridDim.z > 1)
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    if (!loads && !work.operands_ready && elect_one())
        prefetch_b(work, warp);
    prefetch_for_epilogue(work, warp * WARP + threadIdx.x);
    __syncwarp();

    Sums sums = {};
    if (work.op.a_transposed)
        run_pipeline<T, DOWN_COLUMNS, DOWN_COLUMNS>(work, pipeline, loads, sums);
    else if (work.op.b_transposed)
        run_pipeline<T, ALONG_ROWS, ALONG_ROWS>(work, pipeline, loads, sums);
    else
        run_pipeline<T, ALONG_ROWS, DOWN_COLUMNS>(work, pipeline, loads, sums);

    /* A block that is alone puts its sums in the place of its stages. */
    if (gridDim.z > 1)
        asm volatile("barrier.cluster.wait;" ::: "memory");
    else
        __syncthreads();
    if (!loads)
        send_sums(work, sums, warp);
    if (gridDim.z > 1)
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    else
        __syncthreads();
    await_previous_kernel();
    run_epilogue<T>(work);
#endif
}

/* As launch_early, for a kernel with dynamic shared memory whose blocks form clusters. */
template <typename... Parameters>
static void launch_in_clusters(Device *device, void (*kernel)(Parameters...), dim3 grid,
                               dim3 cluster, dim3 block, int shared_bytes,
                               const Parameters &...arguments) {
    CUDA_CHECK(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    cudaLaunchAttribute options[] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                     {cudaLaunchAttributeClusterDimension}};
    options[0].val.programmaticStreamSerializationAllowed = 1;
    options[1].val.clusterDim = {cluster.x, cluster.y, cluster.z};
    const unsigned count = cluster.x * cluster.y * cluster.z > 1 ? 2 : 1;
    const cudaLaunchConfig_t config = {grid,    block, (size_t)shared_bytes, compute_stream(device),
                                       options, count};
    CUDA_CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

static bool suits(const Device *device, const Matmul &op) {
    const int64_t steps = ceil_div(op.m, SIDE) * ceil_div(op.n, SIDE) * ceil_div(op.k, SIDE);
    return device->gpu.has_wgmma && dtype_size(op.type) == 2 && steps > 0 &&
           steps <= MOST_STEPS_PER_SM * device->gpu.sm_count &&
           !(op.a_transposed && op.b_transposed) &&
           (op.n | op.a_stride | op.b_stride | op.c_stride) % PACK == 0 &&
           all_pack_aligned(op.a, op.b, op.c, op.bias, op.residual);
}

/* Whether a matrix lies clear of what the previous small matmul writes. */
static bool is_untouched(const SmallMatmulOutput &previous, const void *matrix, int64_t rows,
                         int64_t stride) {
    return matrix >= previous.end || bytes_after(matrix, 2 * rows * stride) <= previous.begin;
}

/* Returns the number of partial sums that the activation's backward leaves. */
static int multiply(Device *device, const Matmul &op, Epilogue epilogue,
                    const ActivationBackward &activation) {
    dim3 grid(ceil_div(op.m, SIDE), ceil_div(op.n, SIDE));
    const int64_t tiles = (int64_t)grid.x * grid.y, all_steps = ceil_div(op.k, SIDE);
    const int sms = device->gpu.sm_count;
    while (all_steps >= FEWEST_STEPS_TO_SPLIT && grid.z < MOST_SPLITS &&
           2 * grid.z * tiles <= sms && 2 * grid.z * FEWEST_STEPS_OF_A_PART <= all_steps)
        grid.z *= 2;
    const int steps = ceil_div(all_steps, grid.z), parts = grid.x * grid.z;
    /* Fewer stages leave room for two or three blocks on an SM. */
    const int room = tiles > 2 * sms ? 2 : tiles > sms || grid.z > 1 ? 3 : MOST_STAGES;
    const int stages = min64(ceil_div(steps, PIPELINES), room);
    const int ring_bytes = PIPELINES * stages * sizeof(SmallStage);
    const int sums_offset = grid.z > 1 ? ring_bytes : 0;

    const int64_t a_rows = op.a_transposed ? op.k : op.m, b_rows = op.b_transposed ? op.n : op.k;
    const int a_box_rows = op.a_transposed ? SIDE : min64(round_up(op.m, 8), SIDE);
    const SmallMatmulOutput &previous = cuda_of(device)->small_matmul_output;
    const SmallWork work = {
        tensor_map(op.a, a_rows, op.a_transposed ? op.m : op.k, op.a_stride, a_box_rows),
        tensor_map(op.b, b_rows, op.b_transposed ? op.k : op.n, op.b_stride, SIDE),
        op,
        stages,
        steps,
        (a_box_rows + SIDE) * SIDE * 2,
        previous.call + 1 == cuda_of(device)->compute_calls &&
            is_untouched(previous, op.a, a_rows, op.a_stride) &&
            is_untouched(previous, op.b, b_rows, op.b_stride),
        sums_offset,
        epilogue,
        activation,
        activation.dbias ? partials_for(device, 1, parts, op.n) : NULL};
    launch_in_clusters(device,
                       op.type == DTYPE_F16 ? small_matmul_kernel<__half>
                                            : small_matmul_kernel<__nv_bfloat16>,
                       grid, dim3(1, 1, grid.z), dim3(WARP, WARPS),
                       max(ring_bytes, sums_offset + (int)sizeof(TileSums)), work);
    return parts;
}

bool matmul_small(Device *device, const Matmul *args) {
    const Matmul op = matmul_with_strides(*args);
    if (op.low_rank.rank || !suits(device, op))
        return false;
    multiply(device, op, STORE, {});
    cuda_of(device)->small_matmul_output = {cuda_of(device)->compute_calls, op.c,
                                            dtype_at(op.out_type, op.c, op.m * op.c_stride)};
    return true;
}

/* An activation's operands are dense, and it adds its own bias. */
static bool suits_activation(const Device *device, const Matmul &op, const Activation &activation) {
    return suits(device, op) && !op.low_rank.rank && !op.bias && !op.add && op.c_stride == op.n &&
           op.out_type == op.type &&
           (Gelu::matches(activation) || ReluWithDropout::matches(activation)) &&
           all_pack_aligned(activation.x, activation.bias);
}

bool matmul_small_activation(Device *device, const Matmul *args, const Activation *activation) {
    const Matmul op = matmul_with_strides(*args);
    if (!suits_activation(device, op, *activation) || !activation->y ||
        !pack_aligned(activation->y))
        return false;
    multiply(device, op, ACTIVATE, {*activation});
    return true;
}

bool matmul_small_activation_backward(Device *device, const Matmul *args,
                                      const ActivationBackward *back) {
    const Matmul op = matmul_with_strides(*args);
    if (!suits_activation(device, op, back->forward) || !back->dx || !pack_aligned(back->dx))
        return false;
    const int parts = multiply(device, op, ACTIVATE_BACKWARD, *back);
    add_partials(device, {op.type, op.n, {back->dbias}}, parts);
    return true;
}
