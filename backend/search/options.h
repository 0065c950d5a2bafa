/* The settings of generation, with the meanings that they have in Hugging Face's `generate`. */
#pragma once

#include "base/common.h"

/* Borrows its ids. */
typedef struct {
    const int32_t *ids;
    int32_t count;
} TokenList;

enum { END_OF_BAD_WORD = -1 };

/* What Hugging Face's logits processors do. All zeros stands for no rules. */
typedef struct {
    int32_t min_tokens; /* an end token may come only after this many others */
    int32_t no_repeat_ngram_size;
    float repetition_penalty; /* it has an effect above 1 */
    TokenList forced_first, forced_last;
    TokenList suppressed, suppressed_first;
    TokenList bad_words; /* sequences of tokens, each followed by END_OF_BAD_WORD */
} LogitsRules;

/* When beam search stops, once it has as many finished outputs as beams. */
typedef enum {
    STOP_WHEN_UNLIKELY, /* when no open beam is better than they are at its present length */
    STOP_AT_ONCE,
    STOP_WHEN_CERTAIN, /* when no open beam could be better at any length; "never" in a config */
} EarlyStopping;

/* A plain value, which borrows its lists. With one beam the search is greedy. */
typedef struct {
    int32_t beams;
    int32_t max_tokens;   /* the end token counts; the start token does not */
    float length_penalty; /* a finished output's score is divided by its length to this power */
    EarlyStopping early_stopping;
    /* A search needs at least one end token. Given none, a Generator uses the model's own two. */
    int32_t start_id;
    TokenList end_ids;
    LogitsRules rules;
} SearchOptions;

/* Greedy search in Hugging Face applies the repetition penalty to logits, and beam search to log
 * probabilities, which gives another choice. */
SHARED_FN bool search_needs_logits(const SearchOptions *options) {
    return options->beams == 1 && options->rules.repetition_penalty > 1;
}
