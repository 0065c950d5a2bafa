/* From a model's outputs to metrics and prediction files.
 *
 *     Scorer *scorer = scorer_open(validation);
 *     for each example, in order:
 *         scorer_add_spans(scorer, logits, stride);
 *     bool written = scorer_finish(scorer, output_dir, "eval", &metrics, error);
 *     scorer_close(scorer);
 */
#pragma once

#include "data/dataset.h"
#include "data/metrics/list.h"

typedef struct Scorer Scorer;

/* For one pass over `dataset`, which it borrows. Free it with scorer_close, which takes NULL. */
Scorer *scorer_open(const Dataset *dataset);
void scorer_close(Scorer *scorer);

/* Each call gives the output for the next example. None keeps the pointer. */

/* Extractive qa: [length, stride], with the start's logit in column 0 and the end's in column 1. */
void scorer_add_spans(Scorer *scorer, const float *logits, int64_t stride);
/* Classification and regression: [label_count]. */
void scorer_add_class(Scorer *scorer, const float *logits);
/* mlm and span_corruption: [target_length], the likeliest id in the place of each target. */
void scorer_add_masked(Scorer *scorer, const int32_t *best);
/* seq2seq and text-to-text qa: what the model wrote after its start token, to its end token. */
void scorer_add_generated(Scorer *scorer, const int32_t *ids, int32_t count);

/* Scores the examples given so far, once; a file without answers gives no metrics. With a `folder`,
 * also writes Hugging Face's prediction files there, under `prefix` ("eval" or "predict"); only
 * that can fail. */
MUST_CHECK bool scorer_finish(Scorer *scorer, const char *folder, const char *prefix,
                              Metrics *metrics, Error *error);

/* `./train score`: prints SQuAD's metrics for a file of predictions, as JSON on standard output. */
MUST_CHECK bool score_command(const char *data_path, const char *predictions_path, Error *error);
