/* The likeliest answers to a question over all its windows, chosen as run_qa chooses them. */
#pragma once

#include "data/options.h"
#include "data/record.h"

typedef struct {
    int64_t window; /* the example that it lies in; -1 for "no answer" */
    int32_t start, end;
    float start_logit, end_logit;
    double log_total; /* of the exponentials of all scores in its window */
} Candidate;

/* Starts as zeros; its owner frees `best` with arrfree. */
typedef struct {
    Candidate *best; /* at most n_best_size, likeliest first */
    Candidate null;  /* "no answer", from the window that gives it the lowest score */
    int32_t windows;
} Shortlist;

static inline float candidate_score(const Candidate *candidate) {
    return candidate->start_logit + candidate->end_logit;
}

/* The probability of its start times that of its end, each among the first token and the context of
 * its window. This is the score of the question-answering pipeline of transformers. */
double candidate_probability(const Candidate *candidate);

/* `logits` is [length, stride], with the start's logit in column 0 and the end's in column 1. */
void shortlist_add(Shortlist *list, const DataOptions *options, const Record *record,
                   int64_t window, const float *logits, int64_t stride);

/* Puts "no answer" among the best, after the last window. */
void shortlist_add_null(Shortlist *list, const DataOptions *options);
