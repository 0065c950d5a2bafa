/* The two pre-training objectives. Each turns plain ids into an example, as a pure function of a
 * key. `storage` holds noise_storage(length) ids, and the example then points into it. */
#pragma once

#include "data/spec.h"
#include "data/token_file.h"

static inline int64_t noise_storage(int32_t length) {
    return 3 * (int64_t)length + 4;
}

/* BERT's: of the chosen tokens, 80% become the mask, 10% a random token, and 10% stay. */
void mask_tokens(const DataOptions *options, const Specials *specials, uint64_t key,
                 int32_t *storage, Example *example);
int32_t most_masked(const DataOptions *options, int32_t length);

/* T5's: each span gives way to a sentinel, and the target spells out what the sentinels hide. */
void corrupt_spans(const DataOptions *options, const Specials *specials, uint64_t key,
                   int32_t *storage, Example *example);
int32_t corrupted_spans(const DataOptions *options, int32_t length);
Lengths corrupted_lengths(const DataOptions *options, int32_t length);

/* The most tokens that, once corrupted, fit in max_seq_length. */
int32_t longest_uncorrupted(const DataOptions *options);
