/* Dropout without a stored mask or a generator state, the same on every back end.
 *
 * Each token has a key, made on the host from seed, step, example and position, so its mask does
 * not depend on which batch it lands in. An element is kept when the product of two odd random
 * words, one for its row and one for its column, reaches a threshold. Both words are reused along
 * a tile, which leaves one multiplication and one comparison an element, in any layout. */
#pragma once

#include "base/random.h"

typedef struct {
    const uint64_t *keys; /* one a row, on the device; unread when `rate` is 0 */
    uint32_t site;        /* tells the model's dropouts apart */
    float rate;           /* in [0, 1) */
} Dropout;

/* In attention the row is the query, and the column is the key's position in its sequence.
 * Elsewhere `head` is 0. */
SHARED_FN uint32_t dropout_row(Dropout dropout, int64_t row, uint32_t head) {
    return (uint32_t)(random_at(dropout.keys[row], (uint64_t)dropout.site << 32 | head) >> 32) | 1;
}

SHARED_FN uint32_t dropout_column(uint32_t column) {
    uint32_t x = (column + 1) * 0x9e3779b9u;
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return (x ^ (x >> 16)) | 1;
}

SHARED_FN uint32_t dropout_threshold(Dropout dropout) {
    return (uint32_t)(dropout.rate * 4294967296.0f);
}

SHARED_FN bool dropout_keeps(uint32_t row, uint32_t column, uint32_t threshold) {
    return row * column >= threshold;
}

/* What a kept element is multiplied by. */
SHARED_FN float dropout_gain(Dropout dropout) {
    return 1.0f / (1.0f - dropout.rate);
}
