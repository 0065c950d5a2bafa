/* Disentangled attention: the choice of kernels, and the sum of the tables' gradients. */
#include "backend/cuda/attention/disentangled/disentangled.cuh"
#include "backend/cuda/attention/disentangled/passes.cuh"

enum { THREADS = 256 };

/* Where element `e` of a square's `at`th float4 belongs. On tensor cores 128 threads each have two
 * columns of two rows; elsewhere the square is row-major. */
DEVICE_FN int2 place_in_square(bool tensor_cores, int at, int e) {
    if (!tensor_cores)
        return {(4 * at + e) / TILE, (4 * at + e) % TILE};
    const int warp = at / WARP % 4, lane = at % WARP;
    return {16 * warp + 8 * (e / 2) + lane / 4, 8 * (at / (4 * WARP)) + 2 * (lane % 4) + e % 2};
}

template <typename T>
static __global__ void __launch_bounds__(THREADS)
    sum_shares_kernel(Sweep sweep, bool tensor_cores) {
    const Attention &op = sweep.forward;
    const int64_t each = sweep.share_floats / 4,
                  index = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    const int head = (int)(index / each), at = (int)(index % each);
    Floats<4> sum = {};
#pragma unroll 4
    for (int part = head * sweep.parts; part < (head + 1) * sweep.parts; part++) {
        const Floats<4> share = load_pack<float, 4>(sweep.shares, 4 * (part * each + at));
        EACH(e, 4) {
            sum.at[e] += share.at[e];
        }
    }
    const int tiles = count_tiles(op.longest_k), square = at / (SQUARE_FLOATS / 4);
    EACH(e, 4) {
        const int2 place = place_in_square(tensor_cores, at % (SQUARE_FLOATS / 4), e);
        const int ahead = (square % (2 * tiles) - tiles) * TILE + place.x;
        const int column = square / (2 * tiles) * TILE + place.y;
        if (abs(ahead) < op.longest_k && column < op.head_size)
            ((T *)sweep.kept.dtable)[table_index(op, sweep.kept, head, ahead) + column] =
                from_float<T>(sum.at[e] * op.scale * dropout_gain(op.dropout));
    }
}

void disentangled_deal(Device *device, Sweep *sweep, int64_t resident) {
    const Attention *op = &sweep->forward;
    sweep->parts = (int32_t)min64(max64(resident / op->heads, 1), disentangled_most_parts(op));
    const int64_t floats = (int64_t)op->heads * sweep->parts * sweep->share_floats;
    CUDA_CHECK(cudaMemsetAsync(sweep->shares, 0, floats * sizeof(float), compute_stream(device)));
}

static Sweep sweep_of(const Backward &op, bool keeps_keys) {
    const Attention &f = op.forward;
    const Side queries = {false,         f.q_offsets,      f.q,   op.dout,          f.q_stride,
                          out_stride(f), f.positions.keys, op.dq, op.dposition_keys};
    const Side keys = {
        true,  f.k_begin,           f.k, f.v, f.kv_stride, f.kv_stride, f.positions.queries,
        op.dk, op.dposition_queries};
    return {op, keeps_keys ? keys : queries, keeps_keys ? queries : keys,
            disentangled_share_floats(&f)};
}

static bool tables_suit_tensor_cores(const Attention *op) {
    return op->type != DTYPE_F32 && op->head_size == TILE && op->positions.stride % PACK == 0 &&
           pack_aligned(op->positions.keys) && pack_aligned(op->positions.queries);
}

void disentangled_attention_forward(Device *device, const Attention *op, bool tensor_cores) {
    const Sweep sweep = sweep_of(Backward{{*op}}, false);
    if (tensor_cores && tables_suit_tensor_cores(op))
        disentangled_forward_on_tensor_cores(device, &sweep);
    else
        disentangled_portable_forward(device, &sweep);
}

void disentangled_attention_backward(Device *device, const Backward *op, bool tensor_cores) {
    const Attention *f = &op->forward;
    tensor_cores = tensor_cores && tables_suit_tensor_cores(f);
    for (int keeps_keys = 0; keeps_keys < 2; keeps_keys++) {
        Sweep sweep = sweep_of(*op, keeps_keys);
        if (tensor_cores)
            disentangled_sweep_on_tensor_cores(device, &sweep);
        else
            disentangled_portable_sweep(device, &sweep);
        if (!sweep.kept.table)
            continue;
        const unsigned blocks = (unsigned)(f->heads * sweep.share_floats / 4 / THREADS);
        const cudaStream_t stream = compute_stream(device);
        WITH_TYPE(f->type, T,
                  sum_shares_kernel<T><<<blocks, THREADS, 0, stream>>>(sweep, tensor_cores));
        CUDA_CHECK_LAUNCH();
    }
}
