/* What turns the decoder's forward pass into one step of generation. The encoder's pass has it too,
 * and counts as part of the first step.
 *
 * The batch's target is then one token for each beam, and `target.longest` is the most tokens of an
 * output. Only the first step differs from the others in its ops, which find all else that changes
 * in device memory. */
#pragma once

#include "backend/search/ops.h"
#include "model/batch.h"

/* Borrows all that it points to. */
struct Decoding {
    bool is_first_step;
    /* Attention finds the rows of each beam's keys here, and the head writes its next tokens. */
    const SearchState *search;
    /* Each is an array on the host, with a cache for each decoder layer. A row of a cache holds a
     * token's keys and values. The first step fills the cross cache. */
    void **self_cache, **cross_cache;
};
