/* What a checkpoint holds: which arrays in which files, and the numbers in its state.json. */
#pragma once

#include "run/best.h"
#include "training/trainer.h"

typedef struct {
    StateArray array;
    const char *file;
} SavedArray;

typedef struct {
    SavedArray items[4]; /* the master weights first, and in the order for loading */
    int count;
} SavedArrays;

/* The arrays that a checkpoint of this config and model has. */
SavedArrays saved_arrays(const Config *config, const Model *model, bool only_model);

/* How a step's batch was divided. The rounding of its sums depends on that. */
typedef struct {
    int64_t ranks;
    int64_t asked, used; /* the micro-batch, before and after the planner */
} BatchSplit;

/* It holds no pointers. The loss scaler's settings come from the config, and are not saved. */
typedef struct {
    Progress progress;
    Best best;
    BatchSplit split;
    bool only_model;
    int64_t log_offset; /* the bytes at the start of the run's log that the checkpoint lacks */
} SavedState;

/* Writes the state as members of the JSON object that is open. */
void saved_state_put(JsonWriter *out, const SavedState *state);
MUST_CHECK bool saved_state_read(const Json *root, SavedState *state, Error *error);
