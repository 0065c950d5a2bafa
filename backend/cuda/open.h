/* All that the rest of the program sees of the CUDA back end. */
#pragma once

#include "backend/backend.h"

/* Returns NULL, with the reason, when no GPU can be used. Free the result with device_close. */
Device *cuda_open(Error *error);

/* The GPUs that are visible; 0 if there is no driver. A process cannot fork after this call. */
int cuda_gpu_count(void);

/* The CUDA libraries and GPUs that this build is for, in words. The caller frees it. */
char *cuda_describe_build(void);
