/* The ops of greedy and beam search, with a row or a source as the work of one thread. */
#include "backend/cpu/kernels.h"
#include "backend/search/rules.h"
#include "base/alloc.h"
#include "base/system/threads.h"

/* The row's k likeliest tokens. The caller frees `columns` and `scores`. */
static TopK likeliest(const NextTokens *op, int64_t row, int64_t k) {
    const TopK top = {.rows = 1,
                      .width = op->search.vocabulary,
                      .logits = op->logits + row * op->stride,
                      .k = (int32_t)k,
                      .columns = NEW(int32_t, k),
                      .scores = NEW(float, k),
                      .keeps_logits = search_needs_logits(&op->search.options)};
    if (!cpu_top_k_of_row(&top, 0))
        op->search.overflowed[hypothesis_in_row(&op->search, op->first_row + row).beam] = true;
    return top;
}

static void continue_row(void *context, int64_t row, int thread) {
    const NextTokens *op = context;
    const SearchState *search = &op->search;
    const SearchOptions *options = &search->options;
    const Hypothesis hypothesis = hypothesis_in_row(search, op->first_row + row);
    if (hypothesis.history.count == 0)
        return;

    /* One round is enough unless the rules lower many of the likeliest tokens. */
    TokenShortlist list = shortlist_for(search, &hypothesis);
    bool is_final = false;
    for (int64_t offered = 0; !is_final && offered < search->vocabulary;) {
        const TopK top = likeliest(op, row, min64(4 * (offered + list.places), search->vocabulary));
        for (; !is_final && offered < top.k; offered++) {
            const ScoredToken token = {top.columns[offered], top.scores[offered]};
            is_final = shortlist_offer(
                &list, token, token_is_banned(options, &hypothesis, token.id, only_lane()),
                token_is_penalized(options, &hypothesis, token.id, only_lane()));
        }
        free(top.columns);
        free(top.scores);
    }
}

void cpu_next_tokens(const NextTokens *op) {
    threads_run(op->rows, continue_row, (void *)op);
}

void cpu_search_step(const SearchStep *op) {
    const SearchState *search = &op->search;
    for (int32_t slot = 0; slot < search->batch.count; slot++) {
        const int32_t source = search->batch.sources[slot];
        if (op->advances) {
            const ChosenBeams chosen = beams_choose(search, source);
            beams_inherit(search, source, &chosen, only_lane());
        }
        beams_enter_batch(search, slot, &search->sources[source], only_lane());
    }
}
