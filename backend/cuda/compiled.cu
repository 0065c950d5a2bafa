#include "backend/cuda/compiled.h"

static __global__ void probe() {}

int compiled_capability(int index) {
    static const int architectures[] = {__CUDA_ARCH_LIST__};
    return index < COUNT_OF(architectures) ? architectures[index] / 10 : 0;
}

cudaError_t compiled_try_loading(int *capability) {
    cudaFuncAttributes attributes = {};
    const cudaError_t status = cudaFuncGetAttributes(&attributes, (const void *)probe);
    *capability = attributes.ptxVersion;
    return status;
}
