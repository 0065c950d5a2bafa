/* Takes each span's gradient from backward to its optimizer, and ends the step. */
#include "backend/stopwatch.h"
#include "training/parameters/parameters_internal.h"

double *parameters_loss(const Parameters *parameters) {
    return parameters->totals;
}

const float *parameters_loss_weight(const Parameters *parameters) {
    return parameters->step ? &parameters->step->scalars.loss_weight : NULL;
}

static double *squares_of(const Parameters *parameters) {
    return parameters->totals + 1;
}

void *gradient_open(Parameters *parameters, int span) {
    if (span == NO_SPAN)
        return NULL;
    PendingGradient *gradient = &parameters->open;
    ParamState *state = &parameters->states[span];
    *gradient = (PendingGradient){.state = state, .reduced = gradient->reduced};
    if (state->has_whole_gradient) {
        gradient->values = device_optimizer_whole_gradient(parameters->device_optimizer, span);
        return gradient->values;
    }
    /* The ring holds any two spans, but in layer-major order it may be asked for the largest twice.
     */
    const int64_t bytes = span_bytes(parameters, state);
    if (parameters->reducing.state == state && 2 * bytes > parameters->gradient_ring.capacity)
        gradients_flush(parameters);
    gradient->slot = ring_take(&parameters->gradient_ring, bytes, STREAM_COMPUTE);
    gradient->values = gradient->slot->memory;
    return gradient->values;
}

/* Every micro-batch's gradient is reduced by itself, in either order of accumulation. Reducing only
 * their sum would round differently, and batch-major order has no room for a whole sum. */
static void reduce(Parameters *parameters, const PendingGradient *gradient) {
    Ranks *ranks = parameters->ranks;
    const Partition *partition = parameters->partition;
    const int span = span_index(parameters, gradient->state);
    stream_follow(parameters->device, STREAM_COLLECTIVE, STREAM_COMPUTE, gradient->reduced);
    if (partition->owners == 1)
        ranks_all_reduce(ranks, parameters->type, gradient->values, partition->spans[span].count);
    else
        ranks_reduce_scatter(ranks, parameters->type, gradient->values,
                             partition->cuts[span].ranges);
    device_record(parameters->device, gradient->reduced, STREAM_COLLECTIVE);
}

static void sum_squares(Parameters *parameters, const Shard *shard, DType type,
                        const void *values) {
    op_square_sums(parameters->device,
                   &(SquareSums){.run = shard->run,
                                 .type = type,
                                 .gradient = values,
                                 .squares = squares_of(parameters) + shard->square});
}

/* Adds a hosted shard's gradient to its sum on the device, and sends the step's total down. */
static void sum_for_host(Parameters *parameters, const PendingGradient *gradient, const void *own) {
    const Shard *shard = &gradient->state->shard;
    if (gradient->micro_step.first)
        parameters->sum_slot = ring_take(
            &parameters->sum_ring,
            round_up(shard->range.count * dtype_size(DTYPE_F32), ARENA_ALIGNMENT), STREAM_COMPUTE);
    Slot *slot = parameters->sum_slot;
    op_convert(parameters->device, &(Convert){.from_type = parameters->type,
                                              .to_type = DTYPE_F32,
                                              .count = shard->range.count,
                                              .from = own,
                                              .to = slot->memory,
                                              .add = !gradient->micro_step.first});
    if (!gradient->micro_step.last)
        return;
    device_record(parameters->device, slot->filled, STREAM_COMPUTE);
    host_optimizer_collect(parameters->host_optimizer, span_index(parameters, gradient->state),
                           slot->memory, slot, (MicroStep){true, true});
    sum_squares(parameters, shard, DTYPE_F32, slot->memory);
}

/* The device's share of the work on a gradient that is final for its micro-batch. */
static void collect(Parameters *parameters, const PendingGradient *gradient) {
    const ParamState *state = gradient->state;
    const void *own = own_part(parameters, state, gradient->values);
    if (!state->shard.run.count)
        return;
    if (!state->hosted)
        device_optimizer_collect(parameters->device_optimizer, span_index(parameters, state), own,
                                 gradient->micro_step);
    else if (parameters->sums_on_device)
        sum_for_host(parameters, gradient, own);
    else if (!parameters->accumulates) /* this saves the host a pass */
        sum_squares(parameters, &state->shard, parameters->type, own);
}

void gradients_flush(Parameters *parameters) {
    if (!parameters->reducing.state)
        return;
    device_wait(parameters->device, STREAM_COMPUTE, parameters->reducing.reduced);
    collect(parameters, &parameters->reducing);
    parameters->reducing.state = NULL;
}

void gradient_hand_off(Parameters *parameters, int span, MicroStep micro_step) {
    if (span == NO_SPAN)
        return;
    PendingGradient gradient = parameters->open;
    const bool alone = parameters->ranks->count == 1;
    ASSERT(gradient.state == &parameters->states[span]);
    gradient.micro_step = micro_step;
    if (!alone)
        reduce(parameters, &gradient);
    if (gradient.state->hosted && !parameters->sums_on_device) {
        device_record(parameters->device, gradient.slot->filled,
                      alone ? STREAM_COMPUTE : STREAM_COLLECTIVE);
        host_optimizer_collect(parameters->host_optimizer, span,
                               own_part(parameters, gradient.state, gradient.values), gradient.slot,
                               micro_step);
    }
    if (alone) {
        collect(parameters, &gradient);
        return;
    }
    /* It is collected one hand-off late, so that compute never waits for a reduction that it has
     * only just started. */
    gradients_flush(parameters);
    parameters->open = parameters->reducing;
    parameters->reducing = gradient;
}

void parameters_set_scalars(Parameters *parameters, const StepScalars *scalars) {
    device_await(parameters->device, parameters->scalars_sent);
    join_optimizer_stream(parameters); /* the last update reads the scalars and the gradients */
    parameters->host_step->scalars = *scalars;
    device_copy(parameters->device, STREAM_COMPUTE, &parameters->step->scalars,
                &parameters->host_step->scalars, sizeof *scalars);
    device_record(parameters->device, parameters->scalars_sent, STREAM_COMPUTE);
}

/* The update has a stream of its own, and the next forward pass waits for each span by itself. So
 * that pass, whose small kernels leave the memory idle, runs beside the update of later spans.
 * Weights that are gathered or cast for each use must wait anyway, and phases that are being timed
 * must follow one another. */
static void update_on_device(Parameters *parameters) {
    Device *device = parameters->device;
    const StepValues *step = parameters->step;
    const bool beside = parameters->partition->owners == 1 && weights_stay_on_device(parameters) &&
                        !device->stopwatch;
    const Lap lap = lap_begin(device, PHASE_DEVICE_OPTIMIZER, "update");
    if (beside) {
        device_wait(device, STREAM_OPTIMIZER, parameters->grad_checked);
        device->op_stream = STREAM_OPTIMIZER;
    }
    for (int span = 0; span < parameters->trainable_count; span++) {
        ParamState *state = &parameters->states[span];
        device_optimizer_update(parameters->device_optimizer, span, &step->scalars.rule,
                                &step->grad_stats);
        if (beside && !state->hosted) {
            device_record(device, state->arrived, STREAM_OPTIMIZER);
            state->is_on_its_way = true;
        }
    }
    device->op_stream = STREAM_COMPUTE;
    lap_end(device, lap);
}

void parameters_update(Parameters *parameters, double clip) {
    StepValues *step = parameters->step, *host_step = parameters->host_step;
    Device *device = parameters->device;
    const int64_t chunks = parameters->partition->chunk_count;
    const bool partitioned = parameters->partition->owners > 1;
    const Lap lap = lap_begin(device, PHASE_DEVICE_OPTIMIZER, "gradient norm");
    device_optimizer_sum_squares(parameters->device_optimizer, squares_of(parameters));
    lap_end(device, lap);
    if (parameters->host_optimizer && parameters->accumulates && !parameters->sums_on_device)
        host_optimizer_report_squares(parameters->host_optimizer, squares_of(parameters));
    if (parameters->ranks->count > 1) { /* each square is one rank's, and zero on the rest */
        stream_follow(device, STREAM_COLLECTIVE, STREAM_COMPUTE, parameters->grad_checked);
        ranks_sum_doubles(parameters->ranks, parameters->totals, partitioned ? 1 + chunks : 1);
        stream_follow(device, STREAM_COMPUTE, STREAM_COLLECTIVE, parameters->grad_checked);
    }
    op_grad_check(device, &(GradCheck){.squares = squares_of(parameters),
                                       .count = chunks,
                                       .loss = parameters_loss(parameters),
                                       .loss_scale = &step->scalars.loss_scale,
                                       .clip = clip,
                                       .grad_stats = &step->grad_stats});
    if (partitioned)
        device_zero(device, squares_of(parameters), chunks * (int64_t)sizeof(double));
    device_copy(device, STREAM_COMPUTE, &host_step->grad_stats, &step->grad_stats,
                sizeof(GradStats));
    device_record(device, parameters->grad_checked, STREAM_COMPUTE);

    if (parameters->host_optimizer)
        host_optimizer_update(parameters->host_optimizer, &host_step->scalars.rule,
                              &step->grad_stats);
    update_on_device(parameters);
    weights_mark_stale(parameters, parameters->trainable_count);
}

GradStats parameters_grad_stats(Parameters *parameters) {
    device_await(parameters->device, parameters->grad_checked);
    return parameters->host_step->grad_stats;
}
