/* A model is a list of units, each a function from one activation to the next: the embeddings, a
 * layer, a head. A unit is handed its weights and a place for its gradients. It knows nothing of
 * where either lives, or of how often and in what order it is run. */
#pragma once

#include "backend/backend.h"
#include "model/batch.h"

typedef struct Model Model; /* in model/model.h */
typedef struct Unit Unit;

enum { NO_SPAN = -1, DROPOUT_SITES_PER_UNIT = 8 };

/* Which of a unit's spans holds a tensor. PARAM_ABSENT stands for one that the model lacks. */
typedef enum { PARAM_ABSENT, PARAM_TRAINABLE, PARAM_FROZEN, PARAM_TIED } ParamKind;

/* Where a tensor lies. The offset is in elements, and serves for weights and gradients alike. */
typedef struct {
    ParamKind kind;
    int64_t offset;
} Param;

/* One unit's work on one micro-batch. */
typedef struct {
    Device *device;
    const Model *model;
    const Batch *batch;
    /* A unit pushes what it saves and then its scratch; forward pops its scratch again. Loss and
     * backward start from the height that forward started from, and find the saved tensors by
     * pushing them again. */
    Arena *arena;
    bool training; /* dropout is on, and backward may follow */

    /* The unit's spans, and the tied one. */
    const void *trainable, *frozen, *tied;
    /* Backward overwrites every tensor in `gradients`, and adds to `tied_gradients`. Either is NULL
     * when it is not wanted. */
    void *gradients;
    float *tied_gradients;

    const void *input; /* the same in backward as in forward; never written */
    void *output;      /* NULL when only the saved tensors are wanted */

    /* In backward, one buffer carries the gradient down the model: a unit finds that of its output
     * there, and leaves that of its input. Until then the head may use it as scratch. */
    void *dhidden;
    /* In a layer with an fp32 stream, this carries the gradient through each branch, in the model's
     * type. It starts as `dhidden` through the last branch's dropout. If the buffer is kept between
     * layers, each writes that start for the layer below, which saves a pass. */
    void *dbranch;
    bool keeps_dbranch;

    /* Activations that several units share, such as T5's encoder output. */
    void *shared;
    void *shared_gradients; /* zero when backward starts */

    double *loss;             /* on the device; the head adds each label's loss to it */
    const float *loss_weight; /* on the device: the loss scale over the step's label count */
} Pass;

struct Unit {
    char name[32]; /* "layer 3" */
    int layer;     /* counts the model's repeated blocks from 0; -1 for any other unit */
    void *layout;  /* where its parameters lie; each kind of unit has its own type */
    bool writes_shared;
    bool ends_residual; /* its output has the model's type, as an encoder's head expects */

    /* The size of its output, and of that output's gradient. The head's output is what evaluation
     * reads, and is not written in training. */
    int64_t (*output_bytes)(const Model *, const BatchShape *);
    void (*forward)(const Unit *, const Pass *);
    /* The head's alone, after its forward. Adds the batch's loss, and in training leaves the loss's
     * gradient among the saved tensors. Logits over a vocabulary are too large to keep, so for
     * them this stage also runs their linear layer, forward and backward. */
    void (*loss)(const Unit *, const Pass *);
    void (*backward)(const Unit *, const Pass *);

    /* The builder fills in the rest. */
    int trainable_span, frozen_span; /* in Model.spans; NO_SPAN for one that would be empty */
    /* What such a unit adds to the tied gradient must follow from its weights, its input, `dhidden`
     * and the batch alone, as its backward may be run again for nothing else. */
    bool uses_tied;
    uint32_t first_dropout_site;
};
