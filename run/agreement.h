/* The check that every rank has been given the same settings, model and data. */
#pragma once

#include "model/hf/weight_source.h"
#include "run/fingerprint.h"
#include "zero/comm/ranks.h"

/* Adds checksums of the data, of the model's config.json, and of the start of each tensor in
 * `source`, which may be NULL. */
MUST_CHECK bool agreement_add_inputs(Fingerprint *fingerprint, const Run *run,
                                     const WeightSource *source, Error *error);

/* Paths may differ between machines, so files are compared by what they hold. A rank that differs
 * from rank 0 is told how, and returns false; the others then never return. */
MUST_CHECK bool agreement_check(Ranks *ranks, const Run *run, const WeightSource *source,
                                DeviceKind kind, Error *error);
