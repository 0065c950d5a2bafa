/* stb_ds's growing arrays and hash maps, on our checked allocator. Include it only from here. */
#pragma once

#include "base/alloc.h"

#define typeof __typeof__ /* stb_ds uses the GNU spelling, which C11 lacks */
#define STBDS_REALLOC(context, block, bytes) xrealloc(block, bytes)
#define STBDS_FREE(context, block) free(block)
#include <stb/stb_ds.h>
