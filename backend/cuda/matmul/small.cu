/* Our own matmul for Hopper, for work that takes only a few microseconds.
 *
 * At that size cuBLASLt costs the host more than the GPU: about 9 us for a call. This kernel is one
 * plain launch, and takes the activation along.
 *
 * A block makes one tile of the result, 64 rows high. In a pipeline, one thread loads a and b with
 * TMA, and a warpgroup multiplies them for each 64 of the tile's columns. If there are few tiles, a
 * cluster of blocks splits k. All the sums meet in shared memory, where every warp runs the
 * epilogue. */
#include "backend/cuda/matmul/boxes.cuh"
#include "backend/cuda/matmul/epilogues.cuh"
#include "backend/cuda/matmul/matmul.h"

template <int GROUPS_, int PIPELINES_, int BLOCKS_> struct SmallTile {
    static constexpr int GROUPS = GROUPS_;       /* of warps, in each pipeline */
    static constexpr int PIPELINES = PIPELINES_; /* which take the steps along k in turn */
    static constexpr int BLOCKS = BLOCKS_;       /* that an SM has registers for */
    static constexpr bool NARROW = GROUPS == 1;
    static constexpr int WIDTH = GROUPS * SIDE;
    static constexpr int MULTIPLYING_WARPS = PIPELINES * GROUPS * GROUP_WARPS;
    static constexpr int WARPS = MULTIPLYING_WARPS + PIPELINES;
    /* A thread's part of the tile in the epilogue. */
    static constexpr int COLUMNS = NARROW ? SIDE / WARP : PACK;
    static constexpr int ROWS = (SIDE + WARPS - 1) / WARPS;

    struct Stage {
        Box a, b[GROUPS];
    };

    /* Each block of a cluster gets some rows of the tile, and has a row here for each of those from
     * each pipeline of the cluster. The padding spreads a column over the banks. */
    typedef float AllSums[PIPELINES * SIDE][WIDTH + 8];
};

/* Latency decides the time of the smallest matmuls, so they get many tiles and two pipelines. For
 * larger ones it is the bytes that each SM loads, of which a wide tile needs a third less. It is no
 * faster than cuBLASLt, and so is used only where it saves an activation's pass over the result. */
typedef SmallTile<1, 2, 3> NarrowTile;
typedef SmallTile<3, 1, 2> WideTile;

enum {
    MOST_STAGES = 5, /* of a pipeline */
    /* Splitting k costs as much as ten steps along it, so only a long k is split. */
    MOST_SPLITS = 8,
    FEWEST_STEPS_TO_SPLIT = 32,
    FEWEST_STEPS_OF_A_PART = 12,
    /* With more steps along k than these, cuBLASLt's larger tiles save more than its call costs. */
    MOST_NARROW_STEPS_PER_SM = 12,
    MOST_WIDE_STEPS_PER_SM = 24,
    MOST_STEPS_OF_A_WIDE_TILE = 16,
};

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

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename S> struct Pipeline {
    typename S::Stage *stages;
    Barrier *full, *empty;
    int first_k, steps;
};

template <typename S> DEVICE_FN Pipeline<S> pipeline_of(const SmallWork &work, int number) {
    __shared__ Barrier full[S::PIPELINES][MOST_STAGES], empty[S::PIPELINES][MOST_STAGES];
    const int first = blockIdx.z * work.steps + number;
    const int end = min(first - number + work.steps, ((int)work.op.k + SIDE - 1) / SIDE);
    return {&dynamic_shared<typename S::Stage>() + number * work.stages, full[number],
            empty[number], first * SIDE, (end - first + S::PIPELINES - 1) / S::PIPELINES};
}

DEVICE_FN int tile_top() {
    return blockIdx.x * SIDE;
}

template <typename S> DEVICE_FN int tile_left() {
    return blockIdx.y * S::WIDTH;
}

/* The blocks of a cluster, a power of two. A wide tile's sums would take too long to send. */
template <typename S> DEVICE_FN int count_splits() {
    return S::NARROW ? gridDim.z : 1;
}

/* ---- Loading ---- */

/* b is usually a weight that must come from memory, which it can do while the previous kernel still
 * runs. The blocks of a column of tiles take turns, and so do their warps. */
template <typename S> DEVICE_FN void prefetch_b(const SmallWork &work, int warp) {
#pragma unroll 1
    for (int box = blockIdx.x + warp * gridDim.x; box < work.steps * S::GROUPS;
         box += S::MULTIPLYING_WARPS * gridDim.x) {
        const int n = tile_left<S>() + box % S::GROUPS * SIDE;
        const int k = (blockIdx.z * work.steps + box / S::GROUPS) * SIDE;
        tma_prefetch(work.b, work.op.b_transposed ? n : k, work.op.b_transposed ? k : n);
    }
}

/* The same for what the epilogue will read. */
template <typename S> DEVICE_FN void prefetch_for_epilogue(const SmallWork &work, int thread) {
    const Activation &activation = work.activation.forward;
    const int row = tile_top() + thread % SIDE, column = tile_left<S>() + thread / SIDE * SIDE;
    const auto prefetch = [](const void *array, int64_t index) {
        if (array)
            prefetch_line((const uint16_t *)array + index);
    };
    if (thread >= S::WIDTH || column >= work.op.n)
        return;
    if (thread % SIDE == 0)
        prefetch(work.epilogue == STORE ? work.op.bias : activation.bias, column);
    if (work.epilogue == ACTIVATE_BACKWARD && row < work.op.m)
        prefetch(activation.x, row * work.op.n + column);
}

template <Inner A_INNER, Inner B_INNER, typename S>
DEVICE_FN void load_steps(const SmallWork &work, const Pipeline<S> &pipeline) {
    const int top = tile_top(), left = tile_left<S>();
    int k = pipeline.first_k;
    if (!work.operands_ready)
        await_previous_kernel();
#pragma unroll 1
    for (int step = 0, stage = 0, lap = 0; step < pipeline.steps;
         step++, k += S::PIPELINES * SIDE) {
        Barrier &full = pipeline.full[stage];
        if (lap > 0)
            pipeline.empty[stage].await(lap - 1);
        full.arrive_expecting(work.stage_bytes);
        tma_load(pipeline.stages[stage].a, work.a, A_INNER == ALONG_ROWS ? top : k,
                 A_INNER == ALONG_ROWS ? k : top, full);
        EACH(group, S::GROUPS) {
            const int n = left + group * SIDE;
            tma_load(pipeline.stages[stage].b[group], work.b, B_INNER == ALONG_ROWS ? n : k,
                     B_INNER == ALONG_ROWS ? k : n, full);
        }
        if (++stage == work.stages)
            stage = 0, lap++;
    }
}

/* ---- Multiplying ---- */

template <typename T, Inner A_INNER, Inner B_INNER, typename S>
DEVICE_FN void multiply_steps(const SmallWork &work, const Pipeline<S> &pipeline, int group,
                              Sums &sums) {
    constexpr int STAGE = sizeof *pipeline.stages / 16; /* descriptors count in 16 bytes */
    const uint64_t first_a = describe_boxes<A_INNER>(&pipeline.stages->a, 0);
    const uint64_t first_b = describe_boxes<B_INNER>(&pipeline.stages->b[group], 0);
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

template <typename T, Inner A_INNER, Inner B_INNER, typename S>
DEVICE_FN void run_pipeline(const SmallWork &work, const Pipeline<S> &pipeline, int warp,
                            Sums &sums) {
    if (warp < S::MULTIPLYING_WARPS)
        multiply_steps<T, A_INNER, B_INNER>(work, pipeline, warp / GROUP_WARPS % S::GROUPS, sums);
    else if (elect_one())
        load_steps<A_INNER, B_INNER>(work, pipeline);
    __syncwarp();
}

/* ---- The epilogues ---- */

/* The blocks of a cluster take the tile's rows in turn. */
template <typename S> DEVICE_FN float *sums_of(const SmallWork &work, int row_in_tile) {
    auto &sums = *(typename S::AllSums *)(&dynamic_shared<char>() + work.sums_offset);
    return sums[row_in_tile >> (__ffs(count_splits<S>()) - 1)];
}

template <typename S> DEVICE_FN int floats_between_parts() {
    return sizeof(typename S::AllSums) / sizeof(float) / S::PIPELINES >>
           (__ffs(count_splits<S>()) - 1);
}

template <typename S> DEVICE_FN void send_sums(const SmallWork &work, const Sums &sums, int warp) {
    const int part = blockIdx.z * S::PIPELINES + warp / GROUP_WARPS / S::GROUPS;
    const int column = warp / GROUP_WARPS % S::GROUPS * SIDE + threadIdx.x % 4 * 2;
    EACH(half, 2) {
        const int row = warp % GROUP_WARPS * 16 + half * 8 + threadIdx.x / 4;
        float *to = sums_of<S>(work, row) + part * floats_between_parts<S>() + column;
        if (count_splits<S>() > 1)
            to = (float *)__cluster_map_shared_rank(to, row & (count_splits<S>() - 1));
        if (tile_top() + row < work.op.m)
            EACH(n, SIDE / 8) {
                store_pack(to, 8 * n, Floats<2>{{sums[n][2 * half], sums[n][2 * half + 1]}});
            }
    }
}

/* The thread's columns of a row of the result, added up in the order of the parts. */
template <typename S>
DEVICE_FN Floats<S::COLUMNS> receive_sums(const SmallWork &work, const RowWalk &walk, int row) {
    Floats<S::COLUMNS> sum = {};
    if (!walk.has(row))
        return sum;
    const float *from = sums_of<S>(work, row - tile_top()) + threadIdx.x * S::COLUMNS;
#pragma unroll 1
    for (int block = 0; block < count_splits<S>(); block++)
        EACH(pipeline, S::PIPELINES) {
            sum = sum + load_pack<float, S::COLUMNS>(from, 0);
            from += floats_between_parts<S>();
        }
    return sum * work.op.scale;
}

template <typename T, typename S, typename Out>
DEVICE_FN void store_rows(const SmallWork &work, const RowWalk &walk) {
    const Matmul &op = work.op;
    const Held<T, S::COLUMNS> bias = load_if<T, S::COLUMNS>(walk.inside, op.bias, walk.column);
    const void *old_c = !op.add ? NULL : op.residual ? op.residual : op.c;
    Held<Out, S::COLUMNS> old[S::ROWS];
    EACH(r, S::ROWS) {
        const int row = walk.first_row + r * walk.step;
        old[r] = load_if<Out, S::COLUMNS>(walk.has(row), old_c, walk.at(row, op.c_stride));
    }
    EACH(r, S::ROWS) {
        const int row = walk.first_row + r * walk.step;
        if (!walk.has(row))
            break;
        store_floats<Out>(op.c, walk.at(row, op.c_stride),
                          receive_sums<S>(work, walk, row) + widen(bias) + widen(old[r]));
    }
}

/* An activation gets the result rounded to 16 bits, just as a separate op would. */
template <typename T, typename S, typename Form>
DEVICE_FN void activate_tile(const SmallWork &work, const RowWalk &walk) {
    constexpr int N = S::COLUMNS, ROWS = S::NARROW ? 8 : 1; /* at a time */
    const auto rounded = [&](int row) { return hold(narrow<T>(receive_sums<S>(work, walk, row))); };
    ActivationBackward back = work.activation;
    Activation &forward = back.forward;
    Form::fix(forward);
    if (work.epilogue == ACTIVATE) {
        activate_rows<T, N, ROWS>(forward, walk, [&](int row, int) {
            const Held<T, N> x = rounded(row);
            store_if(walk.has(row) && forward.x != forward.y, work.op.c,
                     walk.at(row, forward.width), x);
            return x;
        });
        return;
    }
    /* With one row at a time, x is loaded a row early to cover the latency. */
    const auto read_x = x_loader<T, N>(forward, walk);
    Held<T, N> next_x = ROWS == 1 ? read_x(walk.first_row, 0) : Held<T, N>{};
    const auto load_x = [&](int row, int) {
        const Held<T, N> x = ROWS == 1 ? next_x : read_x(row, 0);
        if (ROWS == 1)
            next_x = read_x(row + walk.step, 0);
        return x;
    };
    const Floats<N> dbias =
        activate_rows_backward<T, N, ROWS>(back, walk, load_x, rounded, dense_dx<T>(back));
    if (back.dbias)
        store_partial<N, S::WARPS * WARP>(
            work.partials + (blockIdx.x * count_splits<S>() + blockIdx.z) * forward.width, walk,
            dbias);
}

template <typename T, typename S> DEVICE_FN void run_epilogue(const SmallWork &work) {
    const Matmul &op = work.op;
    const int in_tile = threadIdx.x * S::COLUMNS, column = tile_left<S>() + in_tile;
    const RowWalk walk = {min((int)op.m, tile_top() + SIDE), column,
                          (int)(tile_top() + threadIdx.y * count_splits<S>() + blockIdx.z),
                          (int)(S::WARPS * count_splits<S>()), in_tile < S::WIDTH && column < op.n};
    const bool stores = S::NARROW && work.epilogue == STORE;
    if (stores && op.out_type == DTYPE_F32)
        store_rows<T, S, float>(work, walk);
    else if (stores)
        store_rows<T, S, T>(work, walk);
    else if (work.activation.forward.kind == ACTIVATION_GELU)
        activate_tile<T, S, Gelu>(work, walk);
    else
        activate_tile<T, S, ReluWithDropout>(work, walk);
}

#endif

template <typename T, typename S>
static __global__ void __launch_bounds__(S::WARPS *WARP, S::BLOCKS)
    small_matmul_kernel(const __grid_constant__ SmallWork work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const int warp = __shfl_sync(ALL_LANES, threadIdx.y, 0);
    const bool loads = warp >= S::MULTIPLYING_WARPS, splits = count_splits<S>() > 1;
    const Pipeline<S> pipeline =
        pipeline_of<S>(work, loads ? warp - S::MULTIPLYING_WARPS : warp / GROUP_WARPS / S::GROUPS);
    if (loads && elect_one()) {
        prefetch_tensor_map(work.a);
        prefetch_tensor_map(work.b);
        EACH(stage, MOST_STAGES) {
            pipeline.full[stage].init(1);
            pipeline.empty[stage].init(S::GROUPS * GROUP_WARPS);
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    /* A block may send its sums only to blocks that have started. */
    if (splits)
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    if (!loads && elect_one())
        prefetch_b<S>(work, warp);
    prefetch_for_epilogue<S>(work, warp * WARP + threadIdx.x);
    __syncwarp();

    Sums sums = {};
    if (S::NARROW && work.op.a_transposed)
        run_pipeline<T, DOWN_COLUMNS, DOWN_COLUMNS>(work, pipeline, warp, sums);
    else if (work.op.b_transposed)
        run_pipeline<T, ALONG_ROWS, ALONG_ROWS>(work, pipeline, warp, sums);
    else
        run_pipeline<T, ALONG_ROWS, DOWN_COLUMNS>(work, pipeline, warp, sums);

    /* A block that is alone puts its sums in the place of its stages. */
    if (splits)
        asm volatile("barrier.cluster.wait;" ::: "memory");
    else
        __syncthreads();
    if (!loads)
        send_sums<S>(work, sums, warp);
    if (splits)
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    else
        __syncthreads();
    await_previous_kernel();
    run_epilogue<T, S>(work);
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

/* How a matmul is divided. With no stages, it is not for this kernel. */
struct Division {
    bool wide;
    dim3 grid; /* its z splits k */
    int stages;
};

static bool suits(const GpuInfo &gpu, const Matmul &op) {
    return gpu.has_wgmma && dtype_size(op.type) == 2 && op.m > 0 && op.n > 0 && op.k > 0 &&
           !op.low_rank.rank && !(op.a_transposed && op.b_transposed) &&
           (op.n | op.a_stride | op.b_stride | op.c_stride) % PACK == 0 &&
           all_pack_aligned(op.a, op.b, op.c, op.bias, op.residual);
}

/* The counts of stages leave room on an SM for as many blocks as it will get. */
static Division divide(const GpuInfo &gpu, const Matmul &op, Epilogue epilogue) {
    const int sms = gpu.sm_count;
    const int64_t down = ceil_div(op.m, SIDE), steps = ceil_div(op.k, SIDE);
    int64_t across = ceil_div(op.n, NarrowTile::WIDTH), tiles = down * across;
    if (tiles * steps <= MOST_NARROW_STEPS_PER_SM * sms) {
        int splits = 1;
        while (steps >= FEWEST_STEPS_TO_SPLIT && splits < MOST_SPLITS &&
               2 * splits * tiles <= sms && 2 * splits * FEWEST_STEPS_OF_A_PART <= steps)
            splits *= 2;
        return {false, dim3(down, across, splits),
                tiles > 2 * sms             ? 2
                : tiles > sms || splits > 1 ? 3
                                            : MOST_STAGES};
    }
    across = ceil_div(op.n, WideTile::WIDTH), tiles = down * across;
    if (epilogue == STORE || op.a_transposed || steps > MOST_STEPS_OF_A_WIDE_TILE ||
        tiles * steps > MOST_WIDE_STEPS_PER_SM * sms)
        return {};
    return {true, dim3(down, across), tiles > sms ? 3 : 4};
}

template <typename S> static void launch(Device *device, const Division &division, SmallWork work) {
    work.stages = min64(ceil_div(work.steps, S::PIPELINES), division.stages);
    work.stage_bytes += sizeof S::Stage::b;
    const int ring_bytes = S::PIPELINES * work.stages * sizeof(typename S::Stage);
    work.sums_offset = division.grid.z > 1 ? ring_bytes : 0;
    launch_in_clusters(device,
                       work.op.type == DTYPE_F16 ? small_matmul_kernel<__half, S>
                                                 : small_matmul_kernel<__nv_bfloat16, S>,
                       division.grid, dim3(1, 1, division.grid.z), dim3(WARP, S::WARPS),
                       max(ring_bytes, work.sums_offset + (int)sizeof(typename S::AllSums)), work);
}

/* Returns false, with nothing queued, if the op does not suit. */
static bool multiply(Device *device, const Matmul &op, Epilogue epilogue,
                     const ActivationBackward &activation) {
    const Division division =
        suits(device->gpu, op) ? divide(device->gpu, op, epilogue) : Division{};
    if (division.stages == 0)
        return false;
    const int parts = division.grid.x * division.grid.z;
    const int64_t a_rows = op.a_transposed ? op.k : op.m, b_rows = op.b_transposed ? op.n : op.k;
    const int a_box_rows = op.a_transposed ? SIDE : min64(round_up(op.m, 8), SIDE);
    SmallWork work = {
        tensor_map(op.a, a_rows, op.a_transposed ? op.m : op.k, op.a_stride, a_box_rows),
        tensor_map(op.b, b_rows, op.b_transposed ? op.k : op.n, op.b_stride, SIDE), op};
    work.steps = ceil_div(ceil_div(op.k, SIDE), division.grid.z);
    work.stage_bytes = a_box_rows * SIDE * 2;
    work.operands_ready = is_ready(device, op.a, 2 * a_rows * op.a_stride) &&
                          is_ready(device, op.b, 2 * b_rows * op.b_stride);
    work.epilogue = epilogue;
    work.activation = activation;
    work.partials = activation.dbias ? partials_for(device, 1, parts, op.n) : NULL;
    if (division.wide)
        launch<WideTile>(device, division, work);
    else
        launch<NarrowTile>(device, division, work);
    if (epilogue == STORE)
        note_output(device, op.c, dtype_at(op.out_type, op.c, op.m * op.c_stride));
    add_partials(device, {op.type, op.n, {activation.dbias}}, parts);
    return true;
}

bool matmul_small(Device *device, const Matmul *op) {
    return multiply(device, matmul_with_strides(*op), STORE, {});
}

/* An activation's operands are dense, and it adds its own bias. */
static bool suits_activation(const Matmul &op, const Activation &activation) {
    return !op.bias && !op.add && op.c_stride == op.n && op.out_type == op.type &&
           (Gelu::matches(activation) || ReluWithDropout::matches(activation)) &&
           all_pack_aligned(activation.x, activation.bias);
}

bool matmul_small_activation(Device *device, const Matmul *args, const Activation *activation) {
    const Matmul op = matmul_with_strides(*args);
    return suits_activation(op, *activation) && activation->y && pack_aligned(activation->y) &&
           multiply(device, op, ACTIVATE, {*activation});
}

bool matmul_small_activation_backward(Device *device, const Matmul *args,
                                      const ActivationBackward *back) {
    const Matmul op = matmul_with_strides(*args);
    return suits_activation(op, back->forward) && back->dx && pack_aligned(back->dx) &&
           multiply(device, op, ACTIVATE_BACKWARD, *back);
}
