/* Turns a model's outputs into metrics and prediction files, by the Scoring of the dataset's task.
 *
 *     Scorer *scorer = scorer_open(validation);
 *     for each example, in order:
 *         scorer_add(scorer, &output);
 *     bool written = scorer_finish(scorer, output_dir, "eval", &metrics, error);
 *     scorer_close(scorer);
 */
#pragma once

#include "tasks/task.h"

typedef struct Scorer Scorer;

/* For one pass over `dataset`, which it borrows. Free it with scorer_close, which takes NULL. */
Scorer *scorer_open(const Dataset *dataset);
void scorer_close(Scorer *scorer);

/* Takes the output for the next example, in the form that the task's Scoring.output names. */
void scorer_add(Scorer *scorer, const ExampleOutput *output);

/* Scores the examples that were added, and may be called only once. A file without answers gives no
 * metrics. With a `folder`, it also writes the prediction files there, with names that start with
 * `prefix` ("eval" or "predict"). Only that writing can fail. */
MUST_CHECK bool scorer_finish(Scorer *scorer, const char *folder, const char *prefix,
                              Metrics *metrics, Error *error);

/* After scorer_finish: writes what the line of a row, counted from 0, has after its "id". */
void scorer_put_fields(const Scorer *scorer, int64_t row, JsonWriter *out);

/* The metrics of a model whose outputs are all zero. Their names are those that any model gets on
 * this dataset, so a name can be checked before there is a model. */
Metrics scorer_dry_run(const Dataset *dataset);
