/* Which cards this build's kernels are for: only a file that nvcc compiled can tell. */
#pragma once

#include "backend/cuda/internal.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Compute capabilities, such as 90, from index 0; then 0. */
int compiled_capability(int index);

/* Loads a kernel onto the current card, and tells which capability its source was compiled for. */
cudaError_t compiled_try_loading(int *capability);

#ifdef __cplusplus
}
#endif
