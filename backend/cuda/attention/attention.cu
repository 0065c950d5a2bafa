/* The attention ops: the choice of kernels, and the small passes before and after the backward. */
#include "backend/cuda/attention/attention.cuh"
#include "backend/cuda/attention/disentangled/passes.cuh"
#include "backend/cuda/launch.cuh"

enum { THREADS = 256, QUAD = 4 };

/* Each query's delta and dropout word; four lanes share a head of a row. */
template <typename T, int N> DEVICE_FN void prepare_queries(const Backward &op, int block) {
    const Attention &f = op.forward;
    const int head = block % f.heads;
    const int64_t row = (int64_t)(block / f.heads) * (THREADS / QUAD) + threadIdx.x / QUAD;
    const int64_t index = row * out_stride(f) + head * f.head_size;
    const float delta = find_delta<T, N>(op, index, f.head_size, row < f.q_rows);
    if (row < f.q_rows && threadIdx.x % QUAD == 0) {
        op.deltas[head * f.q_rows + row] = delta;
        op.words[head * f.q_rows + row] = query_word(f, row, head);
    }
}

DEVICE_FN int64_t count_scores(const Attention &f, int sequence) {
    const Pair pair = find_pair(f, sequence, 0);
    return (int64_t)pair.queries * pair.keys;
}

/* Sorts the sequences by their work. A warp finds its sequence's rank by counting those that go
 * before it. */
DEVICE_FN void place_in_order(const Backward &op, int sequence) {
    const int64_t own = count_scores(op.forward, sequence);
    int before = 0;
    for (int other = threadIdx.x % WARP; other < op.forward.sequences; other += WARP) {
        const int64_t theirs = count_scores(op.forward, other);
        before += theirs > own || (theirs == own && other < sequence);
    }
    before = warp_sum(before);
    if (threadIdx.x % WARP == 0)
        op.order[before] = sequence;
}

template <typename T, int N>
static __global__ void __launch_bounds__(THREADS) prepare_kernel(Backward op, int ordering_blocks) {
    const int sequence = blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
    if (blockIdx.x == 0 && threadIdx.x == 0)
        *op.taken = 0;
    if ((int)blockIdx.x >= ordering_blocks)
        prepare_queries<T, N>(op, blockIdx.x - ordering_blocks);
    else if (sequence < op.forward.sequences)
        place_in_order(op, sequence);
}

/* A block sums 32 elements of dbias, and its warps take the sequences in turn. If the shares are
 * `ready`, they come from the kernel before the previous one, whose last blocks need not be awaited
 * to read them. */
static __global__ void __launch_bounds__(THREADS) add_shares_kernel(Backward op, bool ready) {
    __shared__ float sums[THREADS / WARP][WARP];
    if (!ready)
        await_previous_kernel();
    const Attention &f = op.forward;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int64_t distances = count_distances(f), count = f.heads * distances;
    const int64_t at = (int64_t)blockIdx.x * WARP + lane;
    float sum = 0;
    for (int sequence = warp; sequence < f.sequences && at < count; sequence += THREADS / WARP) {
        const int queries = f.q_offsets[sequence + 1] - f.q_offsets[sequence];
        const int parts =
            op.part_queries ? (queries + op.part_queries - 1) / op.part_queries : op.parts;
#pragma unroll 8
        for (int part = 0; part < parts; part++)
            sum += op.shares[((int64_t)part * f.sequences + sequence) * count + at];
    }
    sums[warp][lane] = sum;
    __syncthreads();
    /* One block waits in any case, so that this kernel does not end before the previous one. */
    if (ready && blockIdx.x == gridDim.x - 1)
        await_previous_kernel();
    if (warp > 0 || at >= count)
        return;
    for (int other = 1; other < THREADS / WARP; other++)
        sum += sums[other][lane];
    op.dbias[at % distances * f.heads + at / distances] += sum * dropout_gain(f.dropout);
}

static bool has_tensor_core_kernels(const Device *device, const Attention *op) {
    if (device->gpu.code_capability < (op->type == DTYPE_F16 ? SM_TURING : SM_AMPERE))
        return false;
    const bool full_fp32 = op->type == DTYPE_F32 && !device->tf32;
    return op->head_size == 64 || (!full_fp32 && (op->head_size == 32 || op->head_size == 128));
}

/* The scale must be positive, because those kernels take the scores' maximum before they scale. */
static bool suits_tensor_cores(Device *device, const Attention *op) {
    return has_tensor_core_kernels(device, op) && op->scale > 0 && op->q_stride % PACK == 0 &&
           op->kv_stride % PACK == 0 && pack_aligned(op->q) && pack_aligned(op->k) &&
           pack_aligned(op->v) && pack_aligned(op->out);
}

/* These two are for an op that suits tensor cores. */
static bool suits_short(const Device *device, const Attention *op) {
    return device->gpu.code_capability >= SM_AMPERE && op->type != DTYPE_F32 &&
           op->head_size <= 64 && !op->bias && max(op->longest_q, op->longest_k) <= SHORT_SEQUENCE;
}

static bool suits_hopper(const Device *device, const Attention *op) {
    return device->gpu.has_wgmma && attention_suits_wgmma(op);
}

void cuda_attention(Device *device, const Attention *op) {
    if (op->q_rows == 0 || count_pairs(*op) == 0)
        return;
    if (is_disentangled(op))
        disentangled_attention_forward(device, op, suits_tensor_cores(device, op));
    else if (!suits_tensor_cores(device, op))
        attention_portable_forward(device, op);
    else if (suits_short(device, op))
        attention_short_forward(device, op);
    else if (suits_hopper(device, op))
        attention_hopper_forward(device, op);
    else
        attention_forward(device, op);
}

static int64_t shares_bytes(const Attention *op, int64_t parts) {
    return parts * count_pairs(*op) * count_distances(*op) * (int64_t)sizeof(float);
}

/* Orders the sequences, and finds the queries' deltas and words. */
static void prepare(Device *device, const Backward *op) {
    const Attention *f = &op->forward;
    const int ordering = (int)ceil_div(f->sequences, THREADS / WARP);
    const unsigned blocks = (unsigned)(ordering + f->heads * ceil_div(f->q_rows, THREADS / QUAD));
    const cudaStream_t stream = compute_stream(device);
    if (f->head_size % PACK == 0 && pack_aligned(f->out) && pack_aligned(op->dout))
        WITH_TYPE(f->type, T,
                  prepare_kernel<T, PACK><<<blocks, THREADS, 0, stream>>>(*op, ordering));
    else
        WITH_TYPE(f->type, T, prepare_kernel<T, 1><<<blocks, THREADS, 0, stream>>>(*op, ordering));
    CUDA_CHECK_LAUNCH();
    if (f->bias)
        CUDA_CHECK(
            cudaMemsetAsync(op->shares, 0, shares_bytes(f, attention_most_parts(f)), stream));
}

static bool suits_tensor_cores(Device *device, const Backward *op) {
    return op->forward.q_rows > 0 && suits_tensor_cores(device, &op->forward) &&
           pack_aligned(op->dout) && pack_aligned(op->dq) && pack_aligned(op->dk) &&
           pack_aligned(op->dv);
}

/* Hopper has a share of dbias for each tile of queries, and they must fit in the workspace. */
static bool suits_hopper_backward(Device *device, const Backward *op) {
    const Attention *f = &op->forward;
    const int64_t bytes = op->dbias ? shares_bytes(f, ceil_div(f->longest_q, HOPPER_TILE)) : 0;
    return suits_tensor_cores(device, op) && suits_hopper(device, f) && !is_disentangled(f) &&
           bytes <= device_workspace_bytes(DEVICE_CUDA);
}

static void hopper_backward(Device *device, Backward *op) {
    if (attention_suits_one_pass(&op->forward, device->gpu.sm_count))
        return attention_hopper_one_pass(device, op);
    op->shares = (float *)device->workspace;
    op->part_queries = HOPPER_TILE;
    attention_hopper_dq(device, op);
    attention_hopper_dk_dv(device, op);
}

static Backward lay_out(const AttentionBackward *args) {
    const AttentionScratch scratch = attention_scratch(&args->forward);
    Backward op = {*args};
    op.dbias = args->forward.bias ? args->dbias : NULL;
    op.deltas = (float *)bytes_after(args->scratch, scratch.deltas);
    op.words = (uint32_t *)bytes_after(args->scratch, scratch.words);
    op.taken = (int32_t *)bytes_after(args->scratch, scratch.queue);
    op.order = op.taken + 1;
    op.shares = (float *)bytes_after(args->scratch, scratch.shares);
    return op;
}

void cuda_attention_backward(Device *device, const AttentionBackward *args) {
    const Attention *f = &args->forward;
    if (count_pairs(*f) == 0 || f->longest_k == 0)
        return;
    Backward op = lay_out(args);
    const bool tensor_cores = suits_tensor_cores(device, &op);
    bool shares_are_ready = false;
    if (is_disentangled(f)) {
        prepare(device, &op);
        disentangled_attention_backward(device, &op, tensor_cores);
    } else if (tensor_cores && suits_short(device, f)) {
        attention_short_backward(device, &op);
    } else if (suits_hopper_backward(device, &op)) {
        hopper_backward(device, &op);
        shares_are_ready = op.part_queries > 0; /* the first of two kernels wrote them */
    } else {
        prepare(device, &op);
        if (tensor_cores)
            attention_backward(device, &op);
        else
            attention_portable_backward(device, &op);
    }
    if (op.dbias) {
        const unsigned blocks = (unsigned)ceil_div((int64_t)f->heads * count_distances(*f), WARP);
        launch_early(device, add_shares_kernel, blocks, THREADS, op, shares_are_ready);
    }
}

bool cuda_attention_backward_rotary(Device *device, const AttentionBackward *args,
                                    const Rotary *rotary) {
    Backward op = lay_out(args);
    if (op.dbias || count_pairs(op.forward) == 0 || !suits_hopper_backward(device, &op))
        return false;
    op.rotary = *rotary;
    hopper_backward(device, &op);
    return true;
}
