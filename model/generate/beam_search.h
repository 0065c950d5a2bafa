/* The search for one source's best output, with the rules of Hugging Face's `generate`. With one
 * beam it is greedy search. It runs on the host and knows nothing of the model. */
#pragma once

#include "model/generate/logits_rules.h"

/* When beam search stops, once it has as many finished outputs as beams. */
typedef enum {
    STOP_WHEN_UNLIKELY, /* when no open beam is better than they are at its present length */
    STOP_AT_ONCE,
    STOP_WHEN_CERTAIN, /* when no open beam could be better at any length; "never" in a config */
} EarlyStopping;

/* A plain value, which borrows its lists. */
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

/* Owns its arrays. */
typedef struct {
    SearchOptions options;
    bool done;

    /* The open hypotheses, best first. */
    int32_t length;                /* without the start token */
    int32_t *tokens, *next_tokens; /* [beams, 1 + max_tokens], each row from the start token on */
    float *scores, *next_scores;   /* the sums of their log probabilities */
    ScoredToken *continuations;    /* each one's best next tokens under the rules */
    int32_t *taken;                /* [beams]: how many of those this step has used */

    int32_t finished;
    float *finished_scores; /* [beams], best first */
    int32_t *best;          /* [max_tokens] */
    int32_t best_length;
    float best_score; /* the sum of its tokens' scores, with no length penalty */
} Search;

/* Each hypothesis's `k` likeliest next tokens, best first: [beams, k]. */
typedef struct {
    int32_t k;
    const int32_t *ids;
    const float *scores; /* log probabilities, or logits where search_needs_logits says so */
} Continuations;

/* The `k` that is needed to choose token number `step`, from 0. It never falls from step to step.
 */
int32_t search_breadth(const SearchOptions *options, int32_t step, int32_t vocabulary);

/* Greedy search in Hugging Face applies the repetition penalty to logits, and beam search to log
 * probabilities, which gives another choice. */
bool search_needs_logits(const SearchOptions *options);

Search search_new(SearchOptions options);
void search_free(Search *search);

/* Makes every hypothesis one token longer. Unless that ends the search, new hypothesis b is old
 * hypothesis parents[b] followed by tokens[b]. */
void search_step(Search *search, Continuations next, int32_t *parents, int32_t *tokens);
