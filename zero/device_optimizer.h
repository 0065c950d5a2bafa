/* Master weights, moments and gradients that stay on the device, and their update. All its work is
 * queued on the compute stream. */
#pragma once

#include "backend/memory.h"
#include "zero/moment_visit.h"

typedef struct DeviceOptimizer DeviceOptimizer;

typedef struct {
    /* Where the shard's weights live; NULL if they are cast from the master weights when needed. In
     * fp32 the two are one. */
    void *weights;
    bool whole_gradient; /* backward writes the span's gradient where it stays; not for a sum */
} DevicePlacement;

/* Takes its tensors from `memory`. There is a placement for each span. */
DeviceOptimizer *device_optimizer_new(Memory *memory, const StateSpec *spec,
                                      const DevicePlacement *placements);
void device_optimizer_free(DeviceOptimizer *optimizer);

/* Where backward writes the gradient of a span that has a whole one. */
void *device_optimizer_whole_gradient(const DeviceOptimizer *optimizer, int span);

/* Takes a micro-batch's gradient of the shard, after which `gradient` is free. */
void device_optimizer_collect(DeviceOptimizer *optimizer, int span, const void *gradient,
                              MicroStep micro_step);

/* After a step's last gradient: writes every shard's part of the model's `squares`. */
void device_optimizer_sum_squares(DeviceOptimizer *optimizer, double *squares);

/* Does nothing if the span is not here. `rule` and `grad_stats` are on the device. */
void device_optimizer_update(DeviceOptimizer *optimizer, int span, const Rule *rule,
                             const GradStats *grad_stats);

/* The shard's part of the master weights or of an fp32 moment, or the whole span's factors. */
float *device_optimizer_array(const DeviceOptimizer *optimizer, int span, StateArray array);

/* The shard's part of a moment. `host_run` is the shard's chunks, in host memory. */
StoredMoment device_optimizer_moment(const DeviceOptimizer *optimizer, int span, StateArray array,
                                     ChunkRun host_run);
