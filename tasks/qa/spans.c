#include "tasks/qa/spans.h"

#include <math.h>

#include "base/containers.h"

/* Fills `top` with the positions of the `count` highest logits, highest first. */
static void find_top(const float *logits, int64_t stride, int32_t length, int32_t *top,
                     int32_t count) {
    for (int32_t i = 0; i < length; i++) {
        int32_t at = (int32_t)min64(i, count);
        for (; at > 0 && logits[i * stride] >= logits[top[at - 1] * stride]; at--)
            if (at < count)
                top[at] = top[at - 1];
        if (at < count)
            top[at] = i;
    }
}

/* Of equal scores, the earlier offer stays ahead. Returns whether the candidate got a place. */
static bool offer(Shortlist *list, int64_t places, Candidate candidate) {
    int64_t at = arrlen(list->best);
    while (at > 0 && candidate_score(&candidate) > candidate_score(&list->best[at - 1]))
        at--;
    if (at == places)
        return false;
    if (arrlen(list->best) < places)
        arrput(list->best, candidate);
    memmove(&list->best[at + 1], &list->best[at],
            (size_t)(arrlen(list->best) - 1 - at) * sizeof candidate);
    list->best[at] = candidate;
    return true;
}

static double log_sum_of_exponentials(const Record *record, const float *logits, int64_t stride) {
    const float *context = logits + record->context_start * stride;
    double highest = logits[0];
    for (int32_t i = 0; i < record->context_length; i++)
        highest = fmax(highest, context[i * stride]);
    double sum = exp(logits[0] - highest);
    for (int32_t i = 0; i < record->context_length; i++)
        sum += exp(context[i * stride] - highest);
    return highest + log(sum);
}

double candidate_probability(const Candidate *candidate) {
    return exp((double)candidate->start_logit + candidate->end_logit - candidate->log_total);
}

void shortlist_add(Shortlist *list, const DataOptions *options, const Record *record,
                   int64_t window, const float *logits, int64_t stride) {
    const double log_total = log_sum_of_exponentials(record, logits, stride) +
                             log_sum_of_exponentials(record, logits + 1, stride);
    Candidate null = {
        .window = -1, .start_logit = logits[0], .end_logit = logits[1], .log_total = log_total};
    if (list->windows++ == 0 || candidate_score(&null) < candidate_score(&list->null))
        list->null = null;

    int32_t length = record->example.length, count = (int32_t)min64(options->n_best_size, length);
    int32_t *starts = NEW(int32_t, 2 * count), *ends = starts + count;
    find_top(logits, stride, length, starts, count);
    find_top(logits + 1, stride, length, ends, count);
    for (int32_t s = 0; s < count; s++)
        for (int32_t e = 0; e < count; e++) {
            int32_t start = starts[s], end = ends[e];
            if (start >= record->context_start && start <= end &&
                end < record->context_start + record->context_length &&
                end - start < options->max_answer_length)
                offer(list, options->n_best_size,
                      (Candidate){window, start, end, logits[start * stride],
                                  logits[end * stride + 1], log_total});
        }
    free(starts);
}

void shortlist_add_null(Shortlist *list, const DataOptions *options) {
    /* With one place, the best span must stay: its score decides whether to abstain. */
    if (!offer(list, max64(options->n_best_size, 2), list->null))
        arrput(list->best, list->null);
}
