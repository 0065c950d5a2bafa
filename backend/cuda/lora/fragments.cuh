/* Tensor-core operands that come straight from global memory, for the kernels of LoRA adapters.
 *
 * The order of a matmul's terms is free, and so is that of its columns. So a thread's 16 bytes of a
 * row serve as they are loaded, as its share of four 8 x 8 matrices, and nothing passes through
 * shared memory. A lane is (group, member) = (lane / 4, lane % 4): it holds row `group` of each
 * matrix, and the columns 2 member and 2 member + 1. */
#pragma once

#include "backend/cuda/elements.cuh"

enum { PAIRS = PACK / 2 }; /* the words of a pack, each with two elements */

/* c[16, 8] += a[16, 8] b[8, 8]. Every GPU from Turing on has this shape, and it is fast enough. */
template <typename T>
DEVICE_FN void mma(float (&c)[4], uint32_t upper, uint32_t lower, uint32_t b) {
#define MMA(type)                                                     \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 " \
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"         \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])              \
        : "r"(upper), "r"(lower), "r"(b))
    if constexpr (IS_FP16<T>) {
        MMA("f16");
    } else {
#if __CUDA_ARCH__ >= 800
        MMA("bf16");
#else
        __trap();
#endif
    }
#undef MMA
}

DEVICE_FN uint32_t transposed(uint32_t matrix) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
    return matrix;
}

/* Code for Turing has no mma for bf16, and a build for Turing alone meets it on a newer GPU. */
static inline bool has_mma(const Device *device, DType type) {
    return type != DTYPE_BF16 || device->gpu.code_capability >= SM_AMPERE;
}
