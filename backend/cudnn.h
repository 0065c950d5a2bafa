/* cuDNN's fused attention in place of our kernels, and the memory that it needs.
 *
 *     if (cudnn_attach(device, true, error))    // op_attention and its backward now use cuDNN
 *         device->workspace = ...;              // cudnn_workspace(...).bytes of the largest op
 *
 * It draws dropout masks of its own, from the first row's key, the site and the batch's shape.
 * An op with a bias, a causal mask, a sliding window, a cache or unaligned rows still runs on our
 * kernels. */
#pragma once

#include "backend/backend.h"

/* The reason that cuDNN cannot run such heads there, or NULL if it can. `gpu` may be NULL. */
const char *cudnn_objection(const GpuInfo *gpu, DType type, int32_t head_size);

/* Makes a CUDA device use cuDNN until it is closed; a second call does nothing. On failure the
 * device is left as it was. */
MUST_CHECK bool cudnn_attach(Device *device, bool deterministic, Error *error);

/* Sizes rounded up, so that batches of similar shapes share a plan. */
typedef struct {
    int32_t sequences, heads, head_size, queries, keys;
} CudnnBucket;

CudnnBucket cudnn_bucket(const Attention *op);

typedef enum {
    CUDNN_FORWARD,
    CUDNN_BACKWARD,           /* stores the gradient of every score, and then sums dq in order */
    CUDNN_BACKWARD_UNORDERED, /* adds to dq with atomics */
} CudnnPass;

static inline CudnnPass cudnn_backward_pass(bool deterministic) {
    return deterministic ? CUDNN_BACKWARD : CUDNN_BACKWARD_UNORDERED;
}

/* How a pass divides Device.workspace: offsets in bytes. */
typedef struct {
    int64_t seed, seed_offset;              /* an int64_t each, for Philox */
    int64_t q_lengths, k_lengths;           /* int32_t [sequences] */
    int64_t q_starts, k_starts, out_starts; /* int64_t [sequences + 1], in elements */
    int64_t log_sums, deltas;               /* float [sequences, heads, queries] */
    int64_t dq_sums;                        /* float [sequences, heads, queries, head_size] */
    int64_t library;                        /* the rest: an engine that needs more is not used */
    int64_t bytes;                          /* never falls as a size grows */
} CudnnWorkspace;

CudnnWorkspace cudnn_workspace(CudnnBucket bucket, CudnnPass pass);
