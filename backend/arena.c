#include "backend/arena.h"

Arena arena_dry(void) {
    /* Not NULL, which ops take to mean that an optional tensor is absent. */
    return (Arena){.base = (void *)ARENA_ALIGNMENT, .capacity = INT64_MAX / 2};
}

static void note_use(Arena *arena) {
    ASSERT(arena->top + arena->held <= arena->capacity);
    arena->peak = max64(arena->peak, arena->top + arena->held);
}

void *arena_push(Arena *arena, int64_t bytes) {
    /* An arena of no bytes has no base, and C allows no offset from NULL. */
    void *block = arena->base ? bytes_after(arena->base, arena->top) : NULL;
    arena->top += round_up(bytes, ARENA_ALIGNMENT);
    note_use(arena);
    return block;
}

void *arena_hold_end(Arena *arena, int64_t bytes) {
    const int64_t end = arena->capacity / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    arena->held = round_up(bytes, ARENA_ALIGNMENT);
    note_use(arena);
    return bytes ? bytes_after(arena->base, end - arena->held) : NULL;
}
