/* Moves a model's weights and optimizer state between files and its Parameters, a piece at a time.
 * An array is one kind of state, such as the first moments. A file holds it as named tensors,
 * whichever ranks and memory settings it came from. */
#pragma once

#include "model/hf/weight_source.h"
#include "run/run.h"
#include "training/parameters/parameters.h"

/* The tensors of one array. Free it with array_shape_free. */
typedef struct {
    StateArray array;
    Span *spans;
    int span_count;
    int64_t count; /* of values, without padding */
} ArrayShape;

ArrayShape array_shape(const Model *model, StateArray array);
void array_shape_free(ArrayShape *shape);

/* Each rank reads only its own shards. Loading the master weights also sets the compute weights. */
MUST_CHECK bool model_load(Parameters *parameters, const Plan *plan, const WeightSource *source,
                           Error *error);

/* The part of model_load for the tensors that do not train, which a resumed run needs too. */
MUST_CHECK bool model_load_untrained(Parameters *parameters, const Model *model,
                                     const WeightSource *source, Error *error);

MUST_CHECK bool array_load(Parameters *parameters, const ArrayShape *shape, const char *path,
                           Error *error);

/* Receives an array's values in order, without the padding between tensors. With no `put` they are
 * dropped. */
typedef struct {
    void (*put)(void *context, const float *values, int64_t count);
    void *context;
} ArrayWriter;

/* Gathers an array from all ranks into rank 0's writer. Every rank calls it. */
void array_gather(Parameters *parameters, const ArrayShape *shape, ArrayWriter writer);

/* Where the values to save are: in the live parameters, for which the other ranks must call
 * array_gather too, or else in a copy on the host. */
typedef struct {
    Parameters *parameters;
    const float *copy;
} ArraySource;

/* Writes one array as a safetensors file. Only rank 0 calls it. */
MUST_CHECK bool array_save(ArraySource source, const ArrayShape *shape, const char *path,
                           Error *error);

/* Writes the master weights as a model folder, or with LoRA as an adapter's, with `tokenizer`
 * unless that is NULL. Ranks other than 0 give no `folder`. */
MUST_CHECK bool model_save(ArraySource source, const Run *run, const Tokenizer *tokenizer,
                           const char *folder, Error *error);

/* How many frozen values model_save writes beside the master weights. */
int64_t model_saved_frozen_values(const Run *run);

/* Writes merged/ in the output_dir. A run that trains must have saved its adapter there. Only rank
 * 0 calls it. */
MUST_CHECK bool model_save_merged(const Run *run, Error *error);
