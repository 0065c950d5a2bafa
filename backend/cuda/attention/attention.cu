/* The attention ops: the choice of kernels, and the small passes before and after the backward. */
#include "backend/cuda/attention/attention.cuh"

enum { THREADS = 256, QUAD = 4 };

/* Each query's delta and dropout word; four lanes share a head of a row. */
template <typename T, int N> DEVICE_FN void prepare_queries(const Backward &op, int block) {
    const Attention &f = op.forward;
    const int head = block % f.heads;
    const int64_t row = (int64_t)(block / f.heads) * (THREADS / QUAD) + threadIdx.x / QUAD;
    const int64_t index = row * out_stride(f) + head * f.head_size;
    const int end = row < f.q_rows ? f.head_size : 0;
    float sum = 0;
#pragma unroll 2
    for (int at = threadIdx.x % QUAD * N; at < end; at += QUAD * N) {
        const Floats<N> out = load_floats<T, N>(f.out, index + at);
        const Floats<N> dout = load_floats<T, N>(op.dout, index + at);
        EACH(i, N) {
            sum += out.at[i] * dout.at[i];
        }
    }
    sum = group_sum<QUAD>(sum);
    if (row < f.q_rows && threadIdx.x % QUAD == 0) {
        op.deltas[head * f.q_rows + row] = sum * (1 - f.dropout.rate);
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

static __global__ void __launch_bounds__(THREADS) add_shares_kernel(Backward op) {
    const Attention &f = op.forward;
    const int64_t distances = count_distances(f), count = f.heads * distances;
    const int64_t at = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    if (at >= count)
        return;
    float sum = 0;
#pragma unroll 8
    for (int share = 0; share < op.parts * f.sequences; share++)
        sum += op.shares[share * count + at];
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

void cuda_attention(Device *device, const Attention *op) {
    if (op->q_rows == 0 || count_pairs(*op) == 0)
        return;
    if (suits_tensor_cores(device, op))
        attention_forward(device, op);
    else
        attention_portable_forward(device, op);
}

/* Orders the sequences, and finds the deltas and words of the first `rows` queries. */
static void prepare(Device *device, const Backward *op, int64_t rows) {
    const Attention *f = &op->forward;
    const int ordering = (int)ceil_div(f->sequences, THREADS / WARP);
    const unsigned blocks = (unsigned)(ordering + f->heads * ceil_div(rows, THREADS / QUAD));
    const cudaStream_t stream = compute_stream(device);
    if (f->head_size % PACK == 0 && pack_aligned(f->out) && pack_aligned(op->dout))
        WITH_TYPE(f->type, T,
                  prepare_kernel<T, PACK><<<blocks, THREADS, 0, stream>>>(*op, ordering));
    else
        WITH_TYPE(f->type, T, prepare_kernel<T, 1><<<blocks, THREADS, 0, stream>>>(*op, ordering));
    CUDA_CHECK_LAUNCH();
    if (f->bias) {
        const int64_t shares = (int64_t)attention_most_parts(f) * count_pairs(*f);
        CUDA_CHECK(
            cudaMemsetAsync(op->shares, 0, shares * count_distances(*f) * sizeof(float), stream));
    }
}

static Backward lay_out(const AttentionBackward *args) {
    const AttentionScratch scratch = attention_scratch(&args->forward);
    Backward op = {*args};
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
    const bool tensor_cores = f->q_rows > 0 && suits_tensor_cores(device, f) &&
                              pack_aligned(op.dout) && pack_aligned(op.dq) && pack_aligned(op.dk) &&
                              pack_aligned(op.dv);
    const bool hopper = tensor_cores && suits_hopper_backward(device, f);
    prepare(device, &op, hopper ? 0 : f->q_rows);
    if (hopper)
        attention_hopper_backward(device, &op);
    else if (tensor_cores)
        attention_backward(device, &op);
    else
        attention_portable_backward(device, &op);
    if (f->bias && op.dbias) {
        const unsigned blocks =
            (unsigned)ceil_div((int64_t)f->heads * count_distances(*f), THREADS);
        add_shares_kernel<<<blocks, THREADS, 0, compute_stream(device)>>>(op);
        CUDA_CHECK_LAUNCH();
    }
}
