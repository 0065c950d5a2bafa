/* One training example: where data/, which makes them, meets model/, which packs them. */
#pragma once

#include "base/random.h"

/* The arrays belong to whoever filled it in. What its task does not use is zero. */
typedef struct {
    int32_t length;
    const int32_t *ids;
    const uint8_t *types; /* [length]; NULL when all are 0 */

    /* The targets are what the model should write, ending in its end token; or what was masked.
     * An example for embeddings has none. Its ids are several texts end to end, and it uses the
     * same three fields under the second of their names. */
    union {
        int32_t target_length, text_count;
    };
    union {
        const int32_t *targets;
        const int32_t *prompt_lengths; /* how many tokens of each text come before its own words */
    };
    union {
        const int32_t *masked;      /* mlm: the position of each target, rising */
        const int32_t *text_starts; /* the position of each text, rising from 0 */
    };

    int32_t start, end; /* extractive qa: the answer's first and last token */
    int32_t label;      /* classification; -1 when the file has none */
    float value;        /* regression, or the score of a pair of texts */

    uint64_t key;      /* its dropout masks are drawn from this */
    uint64_t step_key; /* and those that it shares with all of its step's examples from this */
} Example;

/* One of an example's texts, as an example of its own. */
static inline Example example_text(const Example *example, int32_t text) {
    const int32_t start = example->text_starts[text];
    const bool is_last = text + 1 == example->text_count;
    return (Example){.length = (is_last ? example->length : example->text_starts[text + 1]) - start,
                     .ids = example->ids + start,
                     .prompt_lengths = example->prompt_lengths + text,
                     .key = random_at(example->key, (uint64_t)text),
                     .step_key = example->step_key};
}
