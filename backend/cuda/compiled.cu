#include "backend/cuda/compiled.h"

static __global__ void probe() {}

int compiled_capability(int index) {
    static const int architectures[] = {__CUDA_ARCH_LIST__};
    return index < COUNT_OF(architectures) ? architectures[index] / 10 : 0;
}

cudaError_t compiled_try_loading(void) {
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, (const void *)probe);
}
