/* Evaluation and prediction. Ranks take batches in turn, and rank 0 scores them in order. */
#pragma once

#include "data/dataset.h"
#include "reports/results.h"
#include "tasks/scorer.h"
#include "training/engine.h"

/* Every rank calls it and gets the same results, under `prefix`. With a `folder`, rank 0 also
 * writes the prediction files there. */
MUST_CHECK bool evaluation_run(Engine *engine, const Plan *plan, const Dataset *dataset,
                               const char *prefix, const char *folder, Results *results,
                               Error *error);

/* For one rank: only gives the output of each example to `scorer`. Returns whether all the outputs
 * were finite. */
bool evaluation_predict(Engine *engine, const Plan *plan, const Dataset *dataset, Scorer *scorer);

/* The results that a model with outputs of zero would get. Any evaluation of this dataset has just
 * these keys, so the name of a metric can be checked before training starts. */
Results evaluation_dry_run(const Dataset *dataset, const char *prefix);
