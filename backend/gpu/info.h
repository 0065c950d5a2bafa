/* The description of a GPU, from which kernels are chosen and runs are planned.
 *
 * The CUDA back end fills one in from the device's properties, and backend/gpu/catalog.h from a
 * name. It is a plain value that owns nothing, and it needs no CUDA header.
 *
 *     const double compute_seconds = flops / gpu_peak_flops(gpu, GPU_MATH_FP16);
 *     const double copy_seconds = bytes / gpu_link_bandwidth(gpu); */
#pragma once

#include "backend/dtype.h"
#include "base/error.h"

/* Compute capabilities are written as in nvcc's names: 86 is sm_86. */
enum { SM_TURING = 75, SM_AMPERE = 80, SM_ADA = 89, SM_HOPPER = 90 };

typedef struct {
    char name[128]; /* "NVIDIA H100 80GB HBM3" */
    /* The hardware's capability decides which types cuBLASLt can multiply. That of the loaded code
     * decides which of our kernels can run, and is lower when the build was for an older GPU. */
    int capability, code_capability;
    bool has_wgmma; /* the loaded code was compiled for sm_90a */
    int sm_count;
    int64_t shared_per_sm, shared_per_block; /* bytes of shared memory */
    int64_t memory_bytes;
    double clock_hz;         /* the boost clock */
    double memory_bandwidth; /* the peak, in bytes a second */
    int pcie_generation, pcie_lanes;
} GpuInfo;

/* The arithmetic of a matmul, whose sums are always fp32. */
typedef enum {
    GPU_MATH_FP32,
    GPU_MATH_TF32,
    GPU_MATH_FP16,
    GPU_MATH_BF16,
    GPU_MATH_FP8,
    GPU_MATH_SPLIT_FP32, /* fp32's precision from six matmuls of bf16, on Hopper */
} GpuMath;

/* The arithmetic of a matmul of `type`. With `tf32`, fp32 inputs are rounded to TF32. */
GpuMath gpu_math_of(const GpuInfo *gpu, DType type, bool tf32);

bool gpu_supports(const GpuInfo *gpu, GpuMath math);

/* Whether the GPU can multiply `type`. The error names the cure. */
MUST_CHECK bool gpu_check_type(const GpuInfo *gpu, DType type, Error *error);

/* The peak rate of dense matmuls in FLOP/s, or 0 if the GPU lacks that arithmetic. It follows from
 * the architecture, the SM count and the clock, so it is right for a GPU that no table lists. */
double gpu_peak_flops(const GpuInfo *gpu, GpuMath math);

/* What a copy from or to pinned host memory reaches, in bytes a second each way. */
double gpu_link_bandwidth(const GpuInfo *gpu);

/* Whether it is sold for desktops and laptops, and so may also drive a screen. */
bool gpu_is_for_desktops(const GpuInfo *gpu);

/* How many blocks that each take `bytes` of shared memory fit on one SM. */
int gpu_blocks_per_sm(const GpuInfo *gpu, int64_t bytes);

/* Sets the shared memory that GPUs of this capability have. */
void gpu_set_usual_shared_memory(GpuInfo *gpu);

/* Lowers the capability and shared memory of `gpu` to those of `profile`, so that it takes that
 * GPU's code paths. Its SMs, clock, memory and link stay its own. */
void gpu_restrict_to(GpuInfo *gpu, const GpuInfo *profile);
