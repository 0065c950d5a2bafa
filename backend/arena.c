#include "backend/arena.h"

Arena arena_dry(void) {
    /* Not NULL, which ops take to mean that an optional tensor is absent. */
    return (Arena){.base = (void *)ARENA_ALIGNMENT, .capacity = INT64_MAX / 2};
}

void *arena_push(Arena *arena, int64_t bytes) {
    /* An arena of no bytes has no base, and C allows no offset from NULL. */
    void *block = arena->base ? bytes_after(arena->base, arena->top) : NULL;
    arena->top += round_up(bytes, ARENA_ALIGNMENT);
    ASSERT(arena->top <= arena->capacity);
    arena->peak = max64(arena->peak, arena->top);
    return block;
}
