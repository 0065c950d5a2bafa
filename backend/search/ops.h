/* The ops of greedy and beam search. All of a search's state is in device memory, so every step
 * queues the same ops, and the host need not see a token before the end:
 *
 *     the decoder turns SearchState.batch into logits
 *     op_next_tokens     finds each beam's best next tokens under the rules
 *     op_search_step     chooses the new beams among those, and writes SearchState.batch for them
 *
 * Both back ends run the logic in rules.h and beams.h. model/generate/search.h sets a search up. */
#pragma once

#include "backend/search/options.h"

typedef struct {
    int32_t id;
    float score;
} ScoredToken;

/* An output that is still being written. A source's beams are in order, best first. */
typedef struct {
    float score;   /* the sum of its tokens' scores */
    int32_t token; /* its last */
    /* These are used only within a step. */
    int32_t parent;
    int32_t taken; /* how many of its continuations have been considered */
    float next_score;
} Beam;

/* How far one source's search has come. */
typedef struct {
    int32_t begin, end; /* its rows of the cross cache */
    int32_t length;     /* of its beams, without the start token */
    int32_t finished;   /* outputs that have ended, up to the number of beams */
    int32_t best_length;
    float best_score; /* of the best of those, with no length penalty */
    bool done;
} SourceSearch;

/* The decoder's input for the next step. It has a row for each beam of each of its sources. A
 * source that is done has no keys, so it costs nothing in attention. */
typedef struct {
    int32_t count;
    const int32_t *sources;               /* [count] */
    int32_t *source_begin, *source_end;   /* [count]: rows of the cross cache */
    int32_t *tokens;                      /* [rows] */
    int32_t *history_begin, *history_end; /* [rows]: places in SearchState.history */
} SearchBatch;

/* Borrows its arrays, and the options' lists, all of which are in device memory. */
typedef struct {
    SearchOptions options;
    int32_t vocabulary, source_count;
    const float *length_divisors; /* [max_tokens]: (i + 1) ^ length_penalty */

    SourceSearch *sources;      /* [source_count] */
    Beam *beams;                /* [source_count, beams] */
    ScoredToken *continuations; /* [source_count, beams, search_breadth], best first */
    /* Each beam's tokens from the start token on, and their rows of the self cache. Beams list the
     * same rows for what they have in common, so no cache is ever copied. Both arrays are
     * [2, source_count, beams, max_tokens], and the steps write the two halves in turn. */
    int32_t *tokens, *history;

    float *finished_scores; /* [source_count, beams], best first */
    int32_t *best;          /* [source_count, max_tokens] */
    bool *overflowed;       /* [source_count, beams]: some logits had no finite softmax */
    /* [max_tokens, source_count]: whether that step ended that source's search. A step writes only
     * its own row, which the host can therefore read while later steps run. */
    bool *endings;

    SearchBatch batch;
} SearchState;

/* Every beam may offer every end token, and there must still be enough others to go on with. */
SHARED_FN int64_t search_candidates(const SearchOptions *options) {
    return (1 + (int64_t)options->end_ids.count) * options->beams;
}

/* How many continuations each beam offers. */
SHARED_FN int32_t search_breadth(const SearchState *search) {
    return (int32_t)min64(search_candidates(&search->options), search->vocabulary);
}

/* Writes the continuations of `rows` rows of the batch, from `first_row` on. A token's score is its
 * log-softmax, or where search_needs_logits holds its logit, as the rules leave it. A banned token
 * has -INFINITY. The higher logit wins a tie, and then the lower id. */
typedef struct {
    SearchState search;
    int64_t first_row, rows, stride;
    const float *logits; /* [rows, vocabulary] */
} NextTokens;

/* Makes the beams of the batch's sources one token longer, if it `advances`, and then writes the
 * batch's arrays. The second part alone starts a search, or follows a change of the sources. */
typedef struct {
    SearchState search;
    bool advances;
} SearchStep;
