/* Adds up the partial sums of the adapters' matmuls, in a fixed order. */
#pragma once

#include "backend/cuda/lora/parts.cuh"

enum { EACH = 4 }; /* neighbouring sums of the projection that a thread takes */

template <typename T> DEVICE_FN void finish_projection(const Work &work, int64_t block) {
    const AdapterMatmuls &op = work.op;
    const int64_t count = op.rows * thin_width(&op.adapters);
    const int64_t at = (block * THREADS + threadIdx.x) * EACH;
    if (at >= count)
        return;
    Floats<EACH> sum = {};
#pragma unroll 8
    for (int slab = 0; slab < work.slabs; slab++) {
        const Floats<EACH> part = load_pack<float, EACH>(work.projection_parts, slab * count + at);
#pragma unroll
        for (int i = 0; i < EACH; i++)
            sum.at[i] += part.at[i];
    }
#pragma unroll
    for (int i = 0; i < EACH; i++)
        ((T *)op.projection)[at + i] =
            from_float<T>(sum.at[i] * op.projection_scale * dropout_gain(op.dropout));
}

/* There are few sums, of many parts each, so the warps of a block share the parts of 32 sums. */
template <typename T> DEVICE_FN void finish_gradient(const Work &work, int64_t block) {
    enum { WARPS = THREADS / WARP };
    __shared__ float shares[WARPS][WARP];
    const AdapterMatmuls &op = work.op;
    const Adapters &adapters = op.adapters;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int64_t count = thin_width(&adapters) * adapters.width, at = block * WARP + lane;
    float sum = 0;
    if (at < count) {
#pragma unroll 8
        for (int run = warp; run < work.runs; run += WARPS)
            sum += work.gradient_parts[run * count + at];
    }
    shares[warp][lane] = sum;
    __syncthreads();
    if (warp > 0 || at >= count)
        return;
    for (int other = 1; other < WARPS; other++)
        sum += shares[other][lane];

    const int thin_column = (int)(at / adapters.width), padded = (int)padded_rank(adapters.rank);
    if (thin_column % padded >= adapters.rank)
        return;
    T *to = (T *)op.gradients[thin_column / padded] +
            adapter_weight_index(&adapters, thin_column % padded, at % adapters.width);
    const float old = op.adds_to_gradients ? to_float(*to) : 0;
    *to = from_float<T>(old + sum * op.gradient_scale * dropout_gain(op.dropout));
}

template <typename T>
static __global__ void __launch_bounds__(THREADS)
    adapter_finish_kernel(const __grid_constant__ Work work, int64_t gradient_blocks) {
    await_previous_kernel();
    if (blockIdx.x < gradient_blocks)
        finish_gradient<T>(work, blockIdx.x);
    else
        finish_projection<T>(work, blockIdx.x - gradient_blocks);
}
