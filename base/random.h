/* Counter-based randomness. A draw is a pure function of a key, and a key of what the draw is for,
 * so no generator state exists to save, share between threads or replay. */
#pragma once

#include "base/common.h"

/* What a seed's draws are for; the first thing mixed into a key. Values are part of the results. */
typedef enum { RANDOM_WEIGHTS = 1, RANDOM_ORDER, RANDOM_DROPOUT, RANDOM_MASKING } RandomPurpose;

/* A bijection in which each input bit flips about half of the output (SplitMix64's constants). */
SHARED_FN uint64_t random_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

/* The `index`th draw of `key`: 64 random bits, which also serve as a key for further draws. */
SHARED_FN uint64_t random_at(uint64_t key, uint64_t index) {
    return random_mix(random_mix(key) + (index + 1) * 0x9e3779b97f4a7c15u);
}

/* In [0, 1). */
SHARED_FN double random_unit(uint64_t bits) {
    return (double)(bits >> 11) / 9007199254740992.0;
}

/* In [0, limit), for limits far below 2^64. */
SHARED_FN int64_t random_below(uint64_t bits, int64_t limit) {
    return (int64_t)(bits % (uint64_t)limit);
}
