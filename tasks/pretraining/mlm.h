/* What masked language modelling shares with the filling of masks, which is how such a model
 * predicts. One engine serves both in a run, so they must agree on the head and its limits. */
#pragma once

#include "tasks/task.h"

enum { MLM_DEFAULT_LENGTH = 1024 };

extern const Task FILL_MASK_TASK;

/* The most masks in an example. */
int32_t mlm_longest_target(const DataOptions *options, Split split);

/* How many tokens are predicted for each mask. */
int32_t mlm_top_k(const DataSpec *spec);

void mlm_shape_head(const DataSpec *spec, Architecture *architecture, ModelOptions *options);
