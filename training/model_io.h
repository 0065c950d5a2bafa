/* Moves a whole model between its files and its Parameters, a piece at a time. */
#pragma once

#include "training/job.h"
#include "training/parameters.h"
#include "training/weight_source.h"

/* Each rank reads only its own shards. */
MUST_CHECK bool model_load(Parameters *parameters, const Setup *setup, const WeightSource *source,
                           Error *error);

/* Every rank calls it; rank 0 writes the master weights and the tokenizer to `folder`. */
MUST_CHECK bool model_save(Parameters *parameters, const Job *job, const Ranks *ranks,
                           const char *folder, Error *error);
