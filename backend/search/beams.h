/* One step of one source's beam search, with the rules of Hugging Face's `generate`.
 *
 *     chosen = beams_choose(...)      by one lane
 *     beams_inherit(..., chosen)      by all lanes, once that one has finished
 *     beams_enter_batch(...)          by all lanes
 */
#pragma once

#include <math.h>

#include "backend/search/ops.h"

/* One of the threads that share a piece of work. The CPU has one for each, and a GPU a block. */
typedef struct {
    int32_t index, count;
} Lane;

SHARED_FN Lane only_lane(void) {
    const Lane lane = {0, 1};
    return lane;
}

/* Whether the lane's share of the list has the id. */
SHARED_FN bool list_has(TokenList list, int32_t id, Lane lane) {
    for (int32_t i = lane.index; i < list.count; i += lane.count)
        if (list.ids[i] == id)
            return true;
    return false;
}

/* A beam, followed by a token. */
typedef struct {
    int32_t parent, token;
    float score;
} BeamCandidate;

enum { NO_PARENT = -1 };

/* What beams_choose did. */
typedef struct {
    SourceSearch source;    /* as it is now */
    BeamCandidate new_best; /* an output that beats all before it, or NO_PARENT */
} ChosenBeams;

/* Where a beam of this length is in SearchState.tokens and SearchState.history. */
SHARED_FN int64_t beam_place(const SearchState *search, int64_t source, int32_t beam,
                             int32_t length) {
    const int64_t half = length % 2 * (int64_t)search->source_count;
    return ((half + source) * search->options.beams + beam) * search->options.max_tokens;
}

/* ---- Choosing ---- */

/* The best continuation that is left: one step of a merge of the beams' sorted lists. */
SHARED_FN BeamCandidate take_best(const SearchState *search, int64_t source) {
    const int32_t count = search->options.beams, breadth = search_breadth(search);
    Beam *beams = search->beams + source * count;
    BeamCandidate best = {NO_PARENT, 0, 0};
    for (int32_t b = 0; b < count; b++) {
        if (beams[b].taken == breadth)
            continue;
        const ScoredToken token =
            search->continuations[(source * count + b) * breadth + beams[b].taken];
        const BeamCandidate candidate = {b, token.id, beams[b].score + token.score};
        if (best.parent == NO_PARENT || candidate.score > best.score)
            best = candidate;
    }
    beams[best.parent].taken++;
    return best;
}

/* Only the best output is kept. The others' scores decide when to stop. */
SHARED_FN void add_finished(const SearchState *search, int64_t source, BeamCandidate candidate,
                            ChosenBeams *chosen) {
    SourceSearch *state = &chosen->source;
    const int32_t count = search->options.beams;
    const float score = candidate.score / search->length_divisors[state->length - 1];
    float *scores = search->finished_scores + source * count;
    int32_t place = state->finished;
    for (; place > 0 && score > scores[place - 1]; place--)
        if (place < count)
            scores[place] = scores[place - 1];
    if (place < count)
        scores[place] = score;
    state->finished += state->finished < count;

    if (place == 0) {
        chosen->new_best = candidate;
        state->best_length = state->length;
        state->best_score = candidate.score;
    }
}

SHARED_FN bool may_stop(const SearchState *search, int64_t source, const SourceSearch *state) {
    const SearchOptions *options = &search->options;
    if (state->finished < options->beams)
        return false;
    if (options->beams == 1 || options->early_stopping == STOP_AT_ONCE)
        return true;
    const bool longer_is_better =
        options->early_stopping == STOP_WHEN_CERTAIN && options->length_penalty > 0;
    const int32_t length = longer_is_better ? options->max_tokens : state->length;
    const int64_t first = source * options->beams;
    return search->beams[first].score / search->length_divisors[length - 1] <=
           search->finished_scores[first + options->beams - 1];
}

/* Gives each beam its new parent, token and score, unless the source is done. */
SHARED_FN ChosenBeams beams_choose(const SearchState *search, int64_t source) {
    const SearchOptions *options = &search->options;
    ChosenBeams chosen = {search->sources[source], {NO_PARENT, 0, 0}};
    SourceSearch *state = &chosen.source;
    if (state->done)
        return chosen;
    const bool is_last_step = ++state->length == options->max_tokens;
    const int32_t count = options->beams;
    const int64_t candidates =
        min64(search_candidates(options), (int64_t)count * search_breadth(search));
    Beam *beams = search->beams + source * count;

    int32_t open = 0;
    for (int64_t rank = 0; rank < candidates && open < count; rank++) {
        const BeamCandidate candidate = take_best(search, source);
        if (is_last_step || list_has(options->end_ids, candidate.token, only_lane())) {
            const bool is_banned = candidate.score == -INFINITY;
            if (rank < count && (!is_banned || (is_last_step && state->finished == 0)))
                add_finished(search, source, candidate, &chosen);
        } else {
            beams[open].parent = candidate.parent;
            beams[open].token = candidate.token;
            beams[open++].next_score = candidate.score;
        }
    }
    for (int32_t b = 0; b < open; b++) {
        beams[b].score = beams[b].next_score;
        beams[b].taken = 0;
    }

    state->done = open < count || may_stop(search, source, state);
    search->endings[(int64_t)(state->length - 1) * search->source_count + source] = state->done;
    search->sources[source] = *state;
    return chosen;
}

/* ---- Copying ---- */

/* The new best output and the new beams take all but their last token from their parents. */
SHARED_FN void beams_inherit(const SearchState *search, int64_t source, const ChosenBeams *chosen,
                             Lane lane) {
    const int32_t length = chosen->source.length, count = search->options.beams;
    if (chosen->new_best.parent != NO_PARENT) {
        const int32_t *parent =
            search->tokens + beam_place(search, source, chosen->new_best.parent, length - 1);
        int32_t *best = search->best + source * search->options.max_tokens;
        for (int32_t i = lane.index; i < length; i += lane.count)
            best[i] = i + 1 < length ? parent[i + 1] : chosen->new_best.token;
    }
    for (int32_t i = lane.index; !chosen->source.done && i < count * length; i += lane.count) {
        const int32_t beam = i / length, parent = search->beams[source * count + beam].parent;
        const int64_t from = beam_place(search, source, parent, length - 1) + i % length;
        const int64_t to = beam_place(search, source, beam, length) + i % length;
        const int32_t token = search->tokens[from], cache_row = search->history[from];
        search->tokens[to] = token;
        search->history[to] = cache_row;
    }
}

/* Writes the batch's arrays for the source in this slot. Each beam's last token gets a row of the
 * self cache that no other token has had. */
SHARED_FN void beams_enter_batch(const SearchState *search, int32_t slot, const SourceSearch *state,
                                 Lane lane) {
    const SearchBatch *batch = &search->batch;
    const int32_t count = search->options.beams, source = batch->sources[slot];
    if (lane.index == 0) {
        batch->source_begin[slot] = state->begin;
        batch->source_end[slot] = state->done ? state->begin : state->end;
    }
    for (int32_t beam = lane.index; beam < count; beam += lane.count) {
        const int32_t row = slot * count + beam, token = search->beams[source * count + beam].token;
        const int32_t place = (int32_t)beam_place(search, source, beam, state->length);
        batch->tokens[row] = token;
        batch->history_begin[row] = place;
        batch->history_end[row] = state->done ? place : place + state->length + 1;
        if (state->done)
            continue;
        search->tokens[place + state->length] = token;
        search->history[place + state->length] =
            (state->length * search->source_count + source) * count + beam;
    }
}
