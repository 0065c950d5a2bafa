/* The rules that Hugging Face's logits processors apply to the scores of the next token.
 *
 * Each rule either forces a token or lowers the scores of a few. So they need not see the whole
 * vocabulary. A back end offers the tokens to a TokenShortlist, likeliest first, until that is
 * final. */
#pragma once

#include <math.h>

#include "backend/search/beams.h"

/* The beam that the next token will continue. */
typedef struct {
    int64_t beam;      /* its place in SearchState.beams */
    TokenList history; /* from the start token on; empty if its source is done */
    TokenList forced;  /* if there are any, all other tokens are banned */
} Hypothesis;

SHARED_FN Hypothesis hypothesis_in_row(const SearchState *search, int64_t row) {
    const SearchOptions *options = &search->options;
    const int64_t source = search->batch.sources[row / options->beams];
    const int32_t begin = search->batch.history_begin[row], end = search->batch.history_end[row];
    Hypothesis hypothesis = {source * options->beams + row % options->beams,
                             {search->tokens + begin, end - begin},
                             {NULL, 0}};
    if (end - begin == options->max_tokens && options->rules.forced_last.count > 0)
        hypothesis.forced = options->rules.forced_last;
    else if (end - begin == 1)
        hypothesis.forced = options->rules.forced_first;
    return hypothesis;
}

/* ---- What the rules say of one token ----
 *
 * Each of these questions is true if it is true for any lane. */

/* Whether the history followed by `id` would end in the `length` tokens of `sequence`. */
SHARED_FN bool completes(TokenList history, int32_t id, const int32_t *sequence, int32_t length) {
    bool equal = sequence[length - 1] == id && length <= history.count;
    for (int32_t back = 1; equal && back < length; back++)
        equal = sequence[length - 1 - back] == history.ids[history.count - back];
    return equal;
}

SHARED_FN bool repeats_an_ngram(TokenList history, int32_t id, int32_t size, Lane lane) {
    for (int32_t first = lane.index; size > 0 && first <= history.count - size; first += lane.count)
        if (completes(history, id, history.ids + first, size))
            return true;
    return false;
}

/* As in Hugging Face, an end token alone is never a bad word. */
SHARED_FN bool completes_a_bad_word(const SearchOptions *options, TokenList history, int32_t id,
                                    Lane lane) {
    const TokenList words = options->rules.bad_words;
    for (int32_t end = 1 + lane.index; end < words.count; end += lane.count) {
        if (words.ids[end] != END_OF_BAD_WORD || words.ids[end - 1] != id)
            continue;
        int32_t first = end - 1;
        while (first > 0 && words.ids[first - 1] != END_OF_BAD_WORD)
            first--;
        const bool is_end_token = end - first == 1 && list_has(options->end_ids, id, only_lane());
        if (!is_end_token && completes(history, id, words.ids + first, end - first))
            return true;
    }
    return false;
}

SHARED_FN bool is_suppressed(const LogitsRules *rules, TokenList history, int32_t id, Lane lane) {
    const bool is_first_free_token = history.count == 1 + (rules->forced_first.count > 0);
    return list_has(rules->suppressed, id, lane) ||
           (is_first_free_token && list_has(rules->suppressed_first, id, lane));
}

SHARED_FN bool token_is_banned(const SearchOptions *options, const Hypothesis *hypothesis,
                               int32_t id, Lane lane) {
    const LogitsRules *rules = &options->rules;
    const TokenList history = hypothesis->history;
    return hypothesis->forced.count > 0 ||
           (history.count <= rules->min_tokens && list_has(options->end_ids, id, lane)) ||
           repeats_an_ngram(history, id, rules->no_repeat_ngram_size, lane) ||
           completes_a_bad_word(options, history, id, lane) ||
           is_suppressed(rules, history, id, lane);
}

SHARED_FN bool token_is_penalized(const SearchOptions *options, const Hypothesis *hypothesis,
                                  int32_t id, Lane lane) {
    return options->rules.repetition_penalty > 1 && list_has(hypothesis->history, id, lane);
}

/* ---- The best tokens so far ---- */

/* A beam's continuations while they are being written. One lane keeps it. */
typedef struct {
    ScoredToken *tokens; /* best first */
    int32_t filled, places;
    bool is_forced;
    float penalty;
} TokenShortlist;

SHARED_FN void shortlist_insert(TokenShortlist *list, ScoredToken token) {
    int32_t place = list->filled;
    for (; place > 0 && token.score > list->tokens[place - 1].score; place--)
        if (place < list->places)
            list->tokens[place] = list->tokens[place - 1];
    if (place < list->places)
        list->tokens[place] = token;
    list->filled += list->filled < list->places;
}

/* It starts with the forced tokens. */
SHARED_FN TokenShortlist shortlist_for(const SearchState *search, const Hypothesis *hypothesis) {
    const LogitsRules *rules = &search->options.rules;
    const int32_t breadth = search_breadth(search);
    TokenShortlist list = {search->continuations + hypothesis->beam * breadth, 0, breadth,
                           hypothesis->forced.count > 0, rules->repetition_penalty};
    for (int32_t i = 0; i < hypothesis->forced.count; i++) {
        ScoredToken token = {hypothesis->forced.ids[i], 0};
        if (is_suppressed(rules, hypothesis->history, token.id, only_lane()))
            token.score = -INFINITY;
        shortlist_insert(&list, token);
    }
    return list;
}

/* `token` has the model's own score. Returns whether the list is final: no rule raises a score, so
 * it is once it is full of tokens that are at least as good. A NaN makes a full list final too. */
SHARED_FN bool shortlist_offer(TokenShortlist *list, ScoredToken token, bool banned,
                               bool penalized) {
    const float highest_to_come = list->is_forced ? -INFINITY : token.score;
    if (banned)
        token.score = -INFINITY;
    else if (penalized)
        token.score = token.score < 0 ? token.score * list->penalty : token.score / list->penalty;
    shortlist_insert(list, token);
    return list->filled == list->places &&
           !(highest_to_come > list->tokens[list->places - 1].score);
}
