/* What lasts for one micro-batch from its forward pass to the end of its backward pass, and where
 * each part of that is kept. */
#pragma once

#include "checkpoint/activations.h"
#include "model/packing.h"

/* With no more micro-batches under way than this, each has slots of its own, and only the inputs
 * that wait for backward leave the device. */
enum { MICRO_BATCHES_ON_DEVICE = 4 };

typedef struct {
    int layers;   /* the first ones, with any other units before them */
    bool on_host; /* their inputs wait in host memory */
} Recompute;

/* What forward leaves for one unit's backward. */
typedef struct {
    Checkpoint input;                  /* with neither slot nor address until forward pushes it */
    int64_t below_output, below_saved; /* heights of the stack */
    /* In layer-major order, for a unit that uses a trainable tied table: copies of what its
     * backward read, so that it can be run again. They are on the host if checkpoints are. */
    void *kept_input, *kept_dhidden;
} UnitFrame;

typedef struct {
    Batch batch;
    double *loss;             /* on the device: where its loss is added */
    const float *loss_weight; /* on the device */
    Checkpoint shared, shared_gradients, dhidden;
    UnitFrame *frames; /* by unit */
    bool shares_slots; /* other micro-batches use its slots between its units */
} MicroBatch;

/* The micro-batches that are under way together, and how their activations are to be kept. */
typedef struct {
    const Model *model;
    MicroBatch *micro_batches; /* stb_ds */
    UnitFrame *frames;         /* stb_ds: those of all the micro-batches */
    bool layer_major;
    bool on_host;
    int recomputed_units; /* the first ones */
} MicroBatchGroup;

/* How many units, from the first, are recomputed when that many layers are. */
int units_to_recompute(const Model *model, int layers);

int64_t micro_batch_output_bytes(const Model *model, const MicroBatch *micro, int unit);

/* The largest output of the units first, first + step and so on that are below `end`. */
int64_t largest_output_bytes(const Model *model, const BatchShape *shape, int first, int end,
                             int step);

/* Whether the tied table's gradient is computed after all others: see training/executor.c. */
static inline bool group_defers_tied_gradient(const MicroBatchGroup *group) {
    return group->layer_major && model_trains_tied_span(group->model);
}

/* Before forward: gives a slot, or room on the stack, to all that does not come and go with a unit.
 * Returns the bytes of that which hold units' inputs. */
int64_t group_place_activations(MicroBatchGroup *group, Recompute recompute, Arena *arena,
                                Checkpoints *checkpoints);
