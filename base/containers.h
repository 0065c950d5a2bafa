/* stb_ds's growing arrays and hash maps, on our checked allocator. Include it only from here. */
#pragma once

#include "base/alloc.h"

#define typeof __typeof__ /* stb_ds uses the GNU spelling, which C11 lacks */
#define STBDS_REALLOC(context, block, bytes) xrealloc(block, bytes)
#define STBDS_FREE(context, block) free(block)
#include <stb/stb_ds.h>

/* Given a key that the map already has, shputs can overwrite that key with another one. */
#undef shputs
#define shputs_if_new(map, item) \
    (shgeti(map, (item).key) < 0 ? (void)stbds_shputs(map, item) : (void)0)
