/* Where a model's first weights come from: the files of a model folder, or a seed. Nothing is held
 * in memory, so a model of any size can be loaded a piece at a time. */
#pragma once

#include "model/hf/folder.h"
#include "model/model.h"

typedef struct WeightSource WeightSource;

typedef struct {
    uint64_t seed;
    bool ignore_mismatched_sizes; /* a head of another shape starts random, and is no error */
    bool must_be_trained; /* the model is to predict, so a head that is missing is an error */
} WeightSourceOptions;

/* Checks every tensor of the model against the files, and notes those that start random and those
 * that are not used. The folder and the model must outlive the source. NULL on error; free the
 * result with weight_source_close, which takes NULL. */
WeightSource *weight_source_open(const ModelFolder *folder, const Model *model,
                                 WeightSourceOptions options, Error *error);
void weight_source_close(WeightSource *source);

/* Whether the base model alone gives the tensor its values: it is not an adapter's, has not grown,
 * and is not a new head's. */
bool weight_source_is_from_base(const WeightSource *source, int span, int tensor);

/* "NUMBER values, CHECKSUM", by which a checkpoint or an adapter knows the weights that it lacks.
 */
typedef struct {
    char text[64];
} FrozenChecksum;

/* Reads every frozen tensor. The result does not depend on the files' format or the model's type.
 */
MUST_CHECK bool weight_source_frozen_checksum(const WeightSource *source, FrozenChecksum *checksum,
                                              Error *error);

/* Elements `first` to first + count - 1 of model->spans[span].tensors[tensor]. The values do not
 * depend on how a tensor is cut into reads. Safe from many threads. */
MUST_CHECK bool weight_source_read(const WeightSource *source, int span, int tensor, int64_t first,
                                   int64_t count, float *out, Error *error);
