/* The inside of Parameters, for the files that implement it. */
#pragma once

#include "offload/host_optimizer.h"
#include "training/parameters/parameters.h"
#include "zero/device_optimizer.h"

/* Where one span lives, and what is under way for it. */
typedef struct {
    Shard shard; /* this rank's, with its chunks on the device */
    bool hosted; /* its optimizer is off the device; or, if it does not train, its weights are */
    bool is_resident;        /* else its weights are on the device only while they are used */
    bool has_whole_gradient; /* backward writes it where it stays, and not in the ring */
    void *resident;          /* all its weights, if it is resident */
    void *frozen_shard;      /* this rank's weights, if they are nowhere else between uses */

    bool stale;    /* resident, but the last update has yet to reach all of it */
    void *weights; /* from the request until weights_close */
    Slot *weight_slot;
    Ticket sent;
    Event *arrived;
    bool is_on_its_way; /* the compute stream has yet to wait for `arrived` */
} ParamState;

/* A unit's trainable and frozen weights are needed together, so each kind has one of these. */
typedef struct {
    Ring ring;
    ParamState *arriving; /* requested, and not yet gathered */
} WeightQueue;

/* One micro-batch's gradient of a span, from gradient_open until it has been collected. */
typedef struct {
    ParamState *state; /* NULL when there is none */
    void *values;
    Slot *slot; /* NULL for a whole gradient */
    MicroStep micro_step;
    Event *reduced;
} PendingGradient;

/* What host and device tell each other at each step. Each has a copy. */
typedef struct {
    StepScalars scalars;
    GradStats grad_stats;
} StepValues;

struct Parameters {
    Device *device;
    Ranks *ranks;
    const Partition *partition;
    DType type;
    bool accumulates;
    bool sums_on_device; /* even the micro-batches' gradients of a hosted span */

    ParamState *states; /* by span */
    int count;
    int first_frozen;                  /* the model's frozen spans come last */
    int trainable_count;               /* the same, or 0 when the run does not train */
    DeviceOptimizer *device_optimizer; /* NULL when the run does not train */
    HostOptimizer *host_optimizer;     /* NULL when no span that trains is hosted */
    HostOptimizer *host_weights;       /* likewise for the others, of which it holds only weights */

    WeightQueue trainable_weights, frozen_weights;
    Ring gradient_ring;
    PendingGradient open;     /* being written by backward */
    PendingGradient reducing; /* handed off, and not yet collected */
    Ring sum_ring;            /* for `sums_on_device`: fp32 shards on their way to the host */
    Slot *sum_slot;           /* the one that is being added to */

    double *totals; /* the loss, then each chunk's sum of squares */
    StepValues *step, *host_step;
    Event *scalars_sent, *grad_checked;
    Event *handed_over; /* between the compute stream and the optimizer's */

    void *staging; /* pinned, for visits to the device */
    int64_t staging_bytes;
};

static inline int span_index(const Parameters *parameters, const ParamState *state) {
    return (int)(state - parameters->states);
}

/* Where a hosted span is kept. */
static inline HostOptimizer *host_of(const Parameters *parameters, int span) {
    return span < parameters->trainable_count ? parameters->host_optimizer
                                              : parameters->host_weights;
}

static inline int64_t span_bytes(const Parameters *parameters, const ParamState *state) {
    return state->shard.span->count * dtype_size(parameters->type);
}

/* This rank's part of an array that holds the whole span. */
static inline void *own_part(const Parameters *parameters, const ParamState *state,
                             const void *span) {
    return dtype_at(parameters->type, span, state->shard.range.first);
}

/* Makes `follower` wait for all that `leader` has been given. */
static inline void stream_follow(Device *device, Stream follower, Stream leader, Event *event) {
    device_record(device, event, leader);
    device_wait(device, follower, event);
}

/* Comes before any use of the optimizer's state, or of the weights other than by weights_open. */
static inline void join_optimizer_stream(Parameters *parameters) {
    stream_follow(parameters->device, STREAM_COMPUTE, STREAM_OPTIMIZER, parameters->handed_over);
}

/* Sets the three flags that say where each span lives. */
void parameters_place(Parameters *parameters, const Plan *plan);

void weights_from_master(Parameters *parameters, int span, void *whole_span);

/* The first `count` spans have changed, so their resident weights must be fetched again. */
void weights_mark_stale(Parameters *parameters, int count);
