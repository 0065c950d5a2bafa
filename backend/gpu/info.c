#include "backend/gpu/info.h"

#include <stdio.h>
#include <string.h>

/* What one SM has, from NVIDIA's architecture papers. Rates are in FLOP a clock. */
typedef struct {
    int capability;
    int fp32, fp16;
    int shared_kib;
    bool sold_at_half_rate; /* some GPUs of this kind run matmuls with fp32 sums at half speed */
} SmKind;

/* Hopper's tensor cores do 4,096 FLOP a clock and Blackwell's 8,192, but NVIDIA rates them at a
 * lower clock than the one that the driver reports. */
static const SmKind SM_KINDS[] = {
    {70, 128, 1024, 96, false},  {75, 128, 1024, 64, true},    {80, 128, 2048, 164, false},
    {86, 256, 1024, 100, true},  {87, 256, 2048, 164, false},  {89, 256, 1024, 100, true},
    {90, 256, 3784, 228, false}, {100, 256, 7737, 228, false}, {120, 256, 1024, 100, true},
};

/* A capability that is not listed is taken to be like the one before it. */
static const SmKind *sm_kind_of(const GpuInfo *gpu) {
    int i = COUNT_OF(SM_KINDS) - 1;
    while (i > 0 && SM_KINDS[i].capability > gpu->capability)
        i--;
    return &SM_KINDS[i];
}

GpuMath gpu_math_of(const GpuInfo *gpu, DType type, bool tf32) {
    switch (type) {
    case DTYPE_F32:
        return tf32 ? GPU_MATH_TF32 : gpu->has_wgmma ? GPU_MATH_SPLIT_FP32 : GPU_MATH_FP32;
    case DTYPE_F16: return GPU_MATH_FP16;
    case DTYPE_BF16: return GPU_MATH_BF16;
    default: return GPU_MATH_FP8;
    }
}

bool gpu_supports(const GpuInfo *gpu, GpuMath math) {
    static const int SINCE[] = {
        [GPU_MATH_TF32] = SM_AMPERE, [GPU_MATH_BF16] = SM_AMPERE, [GPU_MATH_FP8] = SM_ADA};
    return math == GPU_MATH_SPLIT_FP32 ? gpu->has_wgmma : gpu->capability >= SINCE[math];
}

bool gpu_check_type(const GpuInfo *gpu, DType type, Error *error) {
    if (gpu_supports(gpu, gpu_math_of(gpu, type, false)))
        return true;
    if (type == DTYPE_BF16)
        return input_error(error,
                           "bf16 needs a GPU from Ampere on (RTX 30 series, A10, A100), and this "
                           "is the %s; use fp16 in its place",
                           gpu->name);
    return input_error(error,
                       "fp8 needs a GPU from Ada on (RTX 40 series, L4, H100), and this is the %s; "
                       "turn fp8 off",
                       gpu->name);
}

/* No property of the device tells these apart from the other GPUs of their architecture. */
static bool has_half_rate_tensor_cores(const GpuInfo *gpu) {
    const char *l40 = strstr(gpu->name, "L40");
    return sm_kind_of(gpu)->sold_at_half_rate &&
           (strstr(gpu->name, "GeForce") || strstr(gpu->name, "A10G") || (l40 && l40[3] != 'S'));
}

static double fp16_flops_per_clock(const GpuInfo *gpu) {
    const SmKind *kind = sm_kind_of(gpu);
    if (strstr(gpu->name, "GTX 16")) /* Turing without its tensor cores */
        return kind->fp32;
    return has_half_rate_tensor_cores(gpu) ? kind->fp16 / 2.0 : kind->fp16;
}

double gpu_peak_flops(const GpuInfo *gpu, GpuMath math) {
    static const double TIMES_FP16[] = {[GPU_MATH_TF32] = 0.5,
                                        [GPU_MATH_FP16] = 1,
                                        [GPU_MATH_BF16] = 1,
                                        [GPU_MATH_FP8] = 2,
                                        [GPU_MATH_SPLIT_FP32] = 1.0 / 6};
    if (!gpu_supports(gpu, math))
        return 0;
    const double per_clock = math == GPU_MATH_FP32 ? sm_kind_of(gpu)->fp32
                                                   : TIMES_FP16[math] * fp16_flops_per_clock(gpu);
    return per_clock * gpu->sm_count * gpu->clock_hz;
}

/* A PCIe 3 lane carries 0.985 GB/s, of which copies get about five sixths, and each generation
 * doubles that. */
double gpu_link_bandwidth(const GpuInfo *gpu) {
    return 0.82e9 * gpu->pcie_lanes * (1 << gpu->pcie_generation) / (1 << 3);
}

bool gpu_is_for_desktops(const GpuInfo *gpu) {
    return strstr(gpu->name, "RTX") || strstr(gpu->name, "GTX") || strstr(gpu->name, "TITAN");
}

/* From Ampere on, the driver keeps 1 KiB of each block's shared memory for itself. */
static int64_t reserved_per_block(const GpuInfo *gpu) {
    return gpu->capability >= SM_AMPERE ? KIB : 0;
}

int gpu_blocks_per_sm(const GpuInfo *gpu, int64_t bytes) {
    if (bytes > gpu->shared_per_block)
        return 0;
    return (int)(gpu->shared_per_sm / max64(bytes + reserved_per_block(gpu), 1));
}

void gpu_set_usual_shared_memory(GpuInfo *gpu) {
    gpu->shared_per_sm = sm_kind_of(gpu)->shared_kib * KIB;
    gpu->shared_per_block = gpu->shared_per_sm - reserved_per_block(gpu);
}

void gpu_restrict_to(GpuInfo *gpu, const GpuInfo *profile) {
    const GpuInfo real = *gpu;
    (void)snprintf(gpu->name, sizeof gpu->name, "%.60s as %.60s", real.name, profile->name);
    gpu->capability = (int)min64(real.capability, profile->capability);
    gpu->code_capability = (int)min64(real.code_capability, profile->capability);
    gpu->has_wgmma = real.has_wgmma && profile->has_wgmma;
    gpu->shared_per_sm = min64(real.shared_per_sm, profile->shared_per_sm);
    gpu->shared_per_block = min64(real.shared_per_block, profile->shared_per_block);
}
