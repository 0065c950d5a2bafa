/* cuBLASLt's state, and our own matmuls for what it does not take. */
#pragma once

#include "backend/cuda/internal.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Loads cuBLASLt for the current GPU. Returns NULL, with the reason, if it is missing. Free the
 * result with cublas_close. */
Cublas *cublas_open(Error *error);
void cublas_close(Cublas *cublas);

/* A matmul without cuBLASLt, with one thread for each element. It is right for any shape, but
 * fast only when k is small. All three strides must be given. */
void matmul_plain(Device *device, const Matmul *op);

/* Our own kernels for large matmuls on Hopper: alone in 16 bits, and as Backend's fused ops. Each
 * returns false, with nothing queued, if the GPU or the op does not suit it. */
bool matmul_hopper(Device *device, const Matmul *op);
bool cuda_matmul_activation(Device *device, const Matmul *op, const Activation *activation);
bool cuda_matmul_activation_backward(Device *device, const Matmul *op,
                                     const ActivationBackward *back);
bool cuda_matmul_rotary(Device *device, const Matmul *op, const Rotary *rotary);
bool cuda_matmul_residual(Device *device, const Matmul *op, Dropout dropout);
bool cuda_weight_gradients(Device *device, const WeightGradients *gradients);

/* The first three again, for matmuls that take only a few microseconds. */
bool matmul_small(Device *device, const Matmul *op);
bool matmul_small_activation(Device *device, const Matmul *op, const Activation *activation);
bool matmul_small_activation_backward(Device *device, const Matmul *op,
                                      const ActivationBackward *back);

/* The first two again, for the few rows of a step of generation. */
bool matmul_skinny(Device *device, const Matmul *op);
bool matmul_skinny_activation(Device *device, const Matmul *op, const Activation *activation);

/* Large fp32 matmuls on Hopper's tensor cores, at full precision. */
bool matmul_fp32(Device *device, const Matmul *op);
bool weight_gradients_fp32(Device *device, const WeightGradients *gradients);

/* The same op with all three strides given. */
static inline Matmul matmul_with_strides(Matmul op) {
    op.a_stride = op.a_stride ? op.a_stride : op.a_transposed ? op.m : op.k;
    op.b_stride = op.b_stride ? op.b_stride : op.b_transposed ? op.k : op.n;
    op.c_stride = op.c_stride ? op.c_stride : op.n;
    return op;
}

#ifdef __cplusplus
}
#endif
