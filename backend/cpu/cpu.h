/* The CPU back end: a real trainer, and the reference for each CUDA op. */
#pragma once

#include "backend/backend.h"

/* Free the result with device_close. */
Device *cpu_open(void);
