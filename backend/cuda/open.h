/* All that the rest of the program sees of the CUDA back end. */
#pragma once

#include "backend/backend.h"

/* NULL, with the reason, when no card can be used. Free the result with device_close. */
Device *cuda_open(Error *error);

/* The CUDA libraries and cards that this build is for, in words. The caller frees it. */
char *cuda_describe_build(void);
