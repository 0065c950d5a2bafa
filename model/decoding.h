/* What turns the decoder's forward pass into one step of generation.
 *
 * The batch's target is then one token for each hypothesis, and `target.longest` is the most tokens
 * of an output. Only the first step differs from the others in its ops, which find all else that
 * changes in device memory. The arrays of pointers are on the host, with an entry for each decoder
 * layer. */
#pragma once

#include "model/batch.h"

struct Decoding {
    bool is_first_step;
    int32_t beams; /* hypotheses for each source, which are neighbours */

    /* A row of a cache holds a token's keys and values. The first step fills the cross cache. */
    void **self_cache, **cross_cache;

    /* Each source's rows of the cross cache. */
    const int32_t *source_begin, *source_end;
    /* Each hypothesis's part of `history`, which lists its tokens' rows of the self cache, this
     * step's last. So beams share what they have in common, and no cache is ever copied. */
    const int32_t *history_begin, *history_end, *history;

    /* The head writes the `k` likeliest next tokens of each hypothesis. */
    int32_t k;
    int32_t *next_ids;
    float *scores; /* their log probabilities, or with `wants_logits` their logits */
    bool wants_logits;
};
