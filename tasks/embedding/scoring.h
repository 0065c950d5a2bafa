/* Scores embeddings as sentence-transformers' evaluators do, and writes them. */
#pragma once

#include "tasks/task.h"

/* These are the Scoring's functions. A Prediction's detail is freed with free. */
void embedding_add_output(Predictions *predictions, int64_t index, const ExampleOutput *output);
void embedding_add_metrics(const Predictions *predictions, Metrics *metrics);
PutFieldsFn embedding_put_fields;
