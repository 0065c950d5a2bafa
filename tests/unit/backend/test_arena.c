/* The stack allocator. */
#include "backend/arena.h"
#include "tests/support/check.h"

TEST(the_held_end_counts_toward_the_peak_and_meets_no_push) {
    static char bytes[4 * ARENA_ALIGNMENT + 5];
    Arena arena = {.base = bytes, .capacity = sizeof bytes};
    arena_push(&arena, 1);
    const char *end = arena_hold_end(&arena, ARENA_ALIGNMENT + 1);
    CHECK_INT(end - bytes, 2 * ARENA_ALIGNMENT);
    CHECK_INT(arena.peak, 3 * ARENA_ALIGNMENT);
    CHECK((char *)arena_push(&arena, ARENA_ALIGNMENT) + ARENA_ALIGNMENT == end);
    CHECK_INT(arena.peak, 4 * ARENA_ALIGNMENT);

    arena.top = 0;
    CHECK(arena_hold_end(&arena, ARENA_ALIGNMENT + 1) == end);
    CHECK(!arena_hold_end(&arena, 0));
    CHECK(arena_push(&arena, 4L * ARENA_ALIGNMENT) == bytes);
}
