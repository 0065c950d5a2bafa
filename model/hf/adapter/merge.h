/* Folds a model's adapters into its weights, as PEFT's merge_and_unload does, but always in fp32.
 */
#pragma once

#include "model/hf/weight_source.h"

#define MERGED_FOLDER "merged"

/* Borrows all that it points to. */
typedef struct {
    const ModelFolder *original;
    const Model *model;
    const WeightSource *source;
    const Safetensors *trained; /* optional: an adapter's weights, which replace the source's */
    const char *const *labels;  /* as model_writer_open takes them */
} Merge;

/* Writes a whole model's folder, but for its tokenizer. It holds one tensor at a time. */
MUST_CHECK bool adapter_merge(const Merge *merge, const char *path, Error *error);
