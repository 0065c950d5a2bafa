/* What the tasks share in which a decoder writes the answer. */
#pragma once

#include "data/record_builder.h"
#include "tasks/task.h"

/* Own token ids whose "labels" are the target, with its end token. */
extern const IdFormat TARGET_IDS;

/* Resolves max_target_length, whose default is `fallback`, and val_max_target_length. */
MUST_CHECK bool generation_resolve_lengths(DataOptions *options, int64_t fallback, Error *error);
int32_t generation_longest_target(const DataOptions *options, Split split);

/* Adds a record whose source is source_prefix and then `parts`, joined with nothing between. */
void generation_encode(RecordBuilder *builder, const Sample *sample, const Slice *parts, int count);
bool generation_is_well_formed(const Record *record);

/* Decodes the generated ids into the row's prediction, whose value is their probability, and counts
 * them in `tokens`. */
void generation_add_output(Predictions *predictions, int64_t index, const ExampleOutput *output);

/* The right answers to a prediction, as a list in a buffer that the caller frees with arrfree. If
 * the dataset has no text, the decoded target stands in for them. */
char *generation_answers(const Dataset *dataset, const Prediction *prediction);
