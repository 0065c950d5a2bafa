#include "model/generate/beam_search.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

/* At first all beams are the same, so all but one start with a score that cannot win. */
static const float HOPELESS = -1e9f;

typedef struct {
    int32_t parent, token;
    float score;
} Candidate;

/* Every beam may offer every end token, and there must still be enough others to go on with. */
static int64_t candidate_count(const SearchOptions *options) {
    return (1 + (int64_t)options->end_ids.count) * options->beams;
}

int32_t search_breadth(const SearchOptions *options, int32_t step, int32_t vocabulary) {
    int64_t lowered = logits_rules_reach(&options->rules, step + 1, options->end_ids.count);
    return (int32_t)min64(candidate_count(options) + lowered, vocabulary);
}

bool search_needs_logits(const SearchOptions *options) {
    return options->beams == 1 && options->rules.repetition_penalty > 1;
}

static int32_t *row_of(const Search *search, int32_t *tokens, int32_t beam) {
    return tokens + beam * (1 + (int64_t)search->options.max_tokens);
}

Search search_new(SearchOptions options) {
    int64_t cells = options.beams * (1 + (int64_t)options.max_tokens);
    Search search = {.options = options,
                     .tokens = NEW(int32_t, cells),
                     .next_tokens = NEW(int32_t, cells),
                     .scores = NEW(float, options.beams),
                     .next_scores = NEW(float, options.beams),
                     .continuations = NEW(ScoredToken, options.beams * candidate_count(&options)),
                     .taken = NEW(int32_t, options.beams),
                     .finished_scores = NEW(float, options.beams),
                     .best = NEW(int32_t, options.max_tokens)};
    for (int32_t beam = 0; beam < options.beams; beam++) {
        *row_of(&search, search.tokens, beam) = options.start_id;
        search.scores[beam] = beam > 0 ? HOPELESS : 0;
    }
    return search;
}

void search_free(Search *search) {
    free(search->tokens);
    free(search->next_tokens);
    free(search->scores);
    free(search->next_scores);
    free(search->continuations);
    free(search->taken);
    free(search->finished_scores);
    free(search->best);
}

/* Fills `continuations` with `width` tokens for each beam. */
static void apply_rules(Search *search, Continuations next, int32_t width, bool is_last_step) {
    for (int32_t beam = 0; beam < search->options.beams; beam++) {
        Hypothesis hypothesis = {{row_of(search, search->tokens, beam), search->length + 1},
                                 search->options.end_ids,
                                 is_last_step};
        int64_t first = (int64_t)beam * next.k;
        logits_rules_apply(&search->options.rules, &hypothesis, next.ids + first,
                           next.scores + first, next.k,
                           search->continuations + (int64_t)beam * width, width);
        search->taken[beam] = 0;
    }
}

/* The best continuation that is left: one step of a merge of the beams' sorted lists. */
static Candidate take_best(Search *search, int32_t width) {
    Candidate best = {.parent = -1};
    for (int32_t beam = 0; beam < search->options.beams; beam++) {
        if (search->taken[beam] == width)
            continue;
        ScoredToken token = search->continuations[(int64_t)beam * width + search->taken[beam]];
        float score = search->scores[beam] + token.score;
        if (best.parent < 0 || score > best.score)
            best = (Candidate){beam, token.id, score};
    }
    search->taken[best.parent]++;
    return best;
}

/* Writes the candidate's tokens, without the start token. */
static void copy_tokens(const Search *search, Candidate candidate, int32_t *to) {
    memcpy(to, row_of(search, search->tokens, candidate.parent) + 1,
           (size_t)search->length * sizeof *to);
    to[search->length] = candidate.token;
}

static float length_normalized(const Search *search, float score, int32_t length) {
    return score / (float)pow(length, search->options.length_penalty);
}

/* Only the best output is kept. The others' scores decide when to stop. */
static void add_finished(Search *search, Candidate candidate) {
    int32_t beams = search->options.beams, place = search->finished;
    float *scores = search->finished_scores;
    float score = length_normalized(search, candidate.score, search->length + 1);
    for (; place > 0 && score > scores[place - 1]; place--)
        if (place < beams)
            scores[place] = scores[place - 1];
    if (place < beams)
        scores[place] = score;
    if (search->finished < beams)
        search->finished++;

    if (place == 0) {
        copy_tokens(search, candidate, search->best);
        search->best_length = search->length + 1;
        search->best_score = candidate.score;
    }
}

static bool may_stop(const Search *search) {
    const SearchOptions *options = &search->options;
    if (search->finished < options->beams)
        return false;
    if (options->beams == 1 || options->early_stopping == STOP_AT_ONCE)
        return true;
    bool longer_is_better =
        options->early_stopping == STOP_WHEN_CERTAIN && options->length_penalty > 0;
    int32_t length = longer_is_better ? options->max_tokens : search->length + 1;
    return length_normalized(search, search->next_scores[0], length) <=
           search->finished_scores[options->beams - 1];
}

void search_step(Search *search, Continuations next, int32_t *parents, int32_t *tokens) {
    const SearchOptions *options = &search->options;
    const int32_t beams = options->beams, width = (int32_t)min64(candidate_count(options), next.k);
    const bool is_last_step = search->length + 1 == options->max_tokens;
    apply_rules(search, next, width, is_last_step);

    int32_t open = 0;
    int64_t candidates = min64(candidate_count(options), (int64_t)beams * width);
    for (int64_t rank = 0; rank < candidates && open < beams; rank++) {
        Candidate candidate = take_best(search, width);
        if (is_last_step || token_list_has(options->end_ids, candidate.token)) {
            bool is_banned = candidate.score == -INFINITY;
            if (rank < beams && (!is_banned || (is_last_step && search->finished == 0)))
                add_finished(search, candidate);
            continue;
        }
        int32_t *row = row_of(search, search->next_tokens, open);
        row[0] = options->start_id;
        copy_tokens(search, candidate, row + 1);
        search->next_scores[open] = candidate.score;
        parents[open] = candidate.parent;
        tokens[open++] = candidate.token;
    }

    search->done = open < beams || may_stop(search);
    search->length++;
    memcpy(search->scores, search->next_scores, (size_t)beams * sizeof *search->scores);
    int32_t *old_tokens = search->tokens;
    search->tokens = search->next_tokens;
    search->next_tokens = old_tokens;
}
