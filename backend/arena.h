/* A stack allocator that records its peak use. The same pushes from the same height give the
 * same addresses, which is how a backward pass finds what its forward pass saved. */
#pragma once

#include "backend/dtype.h"
#include "base/error.h"

enum { ARENA_ALIGNMENT = 256 };

typedef struct {
    void *base; /* not owned */
    int64_t capacity;
    int64_t top; /* set it to an earlier value to pop */
    int64_t peak;
    int64_t held; /* bytes at the far end; set it to 0 to release them */
} Arena;

/* An arena with no memory behind it, for measuring. Its addresses must never be read. */
Arena arena_dry(void);

void *arena_push(Arena *arena, int64_t bytes);

/* Sets aside the arena's last bytes, for a buffer that outlives pops. The same size gives the same
 * address, and 0 gives NULL. */
void *arena_hold_end(Arena *arena, int64_t bytes);

static inline void *arena_matrix(Arena *arena, DType type, int64_t rows, int64_t columns) {
    return arena_push(arena, rows * columns * dtype_size(type));
}
