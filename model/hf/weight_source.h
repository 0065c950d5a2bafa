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

/* Elements `first` to first + count - 1 of model->spans[span].tensors[tensor]. The values do not
 * depend on how a tensor is cut into reads. Safe from many threads. */
MUST_CHECK bool weight_source_read(const WeightSource *source, int span, int tensor, int64_t first,
                                   int64_t count, float *out, Error *error);
