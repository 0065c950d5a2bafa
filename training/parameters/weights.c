/* Brings a span's weights to the device. This rank's shard is already there, or is cast from its
 * master weights, or comes up from the host; the other ranks' shards are then gathered round it. */
#include "training/parameters/parameters_internal.h"

void weights_from_master(Parameters *parameters, int span, void *whole_span) {
    const ParamState *state = &parameters->states[span];
    const float *master = device_optimizer_array(parameters->device_optimizer, span, ARRAY_MASTER);
    void *own = own_part(parameters, state, whole_span);
    if (own != master)
        op_convert(parameters->device, &(Convert){.from_type = DTYPE_F32,
                                                  .to_type = parameters->type,
                                                  .count = state->shard.range.count,
                                                  .from = master,
                                                  .to = own});
}

void weights_mark_stale(Parameters *parameters, int count) {
    for (ParamState *state = parameters->states; state < parameters->states + count; state++)
        state->stale = state->hosted || parameters->partition->owners > 1;
}

static WeightQueue *queue_of(Parameters *parameters, int span) {
    return span < parameters->first_frozen ? &parameters->trainable_weights
                                           : &parameters->frozen_weights;
}

/* Ends the request that is under way, so that its `arrived` event may be waited for. */
static void complete_request(Parameters *parameters, WeightQueue *queue) {
    ParamState *state = queue->arriving;
    if (!state)
        return;
    const int span = span_index(parameters, state);
    queue->arriving = NULL;
    if (state->hosted)
        host_optimizer_await_sent(host_of(parameters, span), state->sent);
    if (parameters->partition->owners > 1) {
        device_wait(parameters->device, STREAM_COLLECTIVE, state->arrived);
        ranks_all_gather(parameters->ranks, parameters->type, state->weights,
                         parameters->partition->cuts[span].ranges);
        device_record(parameters->device, state->arrived, STREAM_COLLECTIVE);
    }
}

/* Puts this rank's shard in a span's slot from elsewhere on the device. */
static void fill_from_device(Parameters *parameters, int span) {
    const ParamState *state = &parameters->states[span];
    if (span < parameters->trainable_count)
        weights_from_master(parameters, span, state->weights);
    else
        device_copy(parameters->device, STREAM_COMPUTE, own_part(parameters, state, state->weights),
                    state->frozen_shard, state->shard.range.count * dtype_size(parameters->type));
}

static void request(Parameters *parameters, int span) {
    Device *device = parameters->device;
    ParamState *state = &parameters->states[span];
    WeightQueue *queue = queue_of(parameters, span);
    if (state->weights)
        return;
    state->weights = state->resident;
    if (state->is_resident && !state->stale)
        return;

    complete_request(parameters, queue);
    const Stream filler = state->hosted ? STREAM_UPLOAD : STREAM_COMPUTE;
    if (state->is_resident) {
        /* After the gradient check, backward has no more use for the old weights. */
        device_wait(device, filler, parameters->grad_checked);
    } else {
        state->weight_slot = ring_take(&queue->ring, span_bytes(parameters, state), filler);
        state->weights = state->weight_slot->memory;
    }
    if (state->hosted) {
        state->sent =
            host_optimizer_send(host_of(parameters, span), span,
                                own_part(parameters, state, state->weights), state->arrived);
    } else {
        if (!state->is_resident)
            fill_from_device(parameters, span);
        device_record(device, state->arrived, STREAM_COMPUTE);
    }
    state->stale = false;
    state->is_on_its_way = state->hosted || parameters->partition->owners > 1;
    queue->arriving = state;
}

const void *weights_open(Parameters *parameters, int span, int next) {
    const void *weights = NULL;
    if (span != NO_SPAN) {
        ParamState *state = &parameters->states[span];
        request(parameters, span);
        complete_request(parameters, queue_of(parameters, span));
        if (state->is_on_its_way)
            device_wait(parameters->device, STREAM_COMPUTE, state->arrived);
        state->is_on_its_way = false;
        weights = state->weights;
    }
    if (next != NO_SPAN)
        request(parameters, next);
    return weights;
}

bool weights_stay_on_device(const Parameters *parameters) {
    for (int span = 0; span < parameters->count; span++)
        if (!parameters->states[span].is_resident)
            return false;
    return true;
}

void weights_close(Parameters *parameters, int span) {
    if (span != NO_SPAN) {
        ParamState *state = &parameters->states[span];
        if (!state->is_resident)
            device_record(parameters->device, state->weight_slot->freed, STREAM_COMPUTE);
        state->weights = NULL;
    }
    /* The next gathers must be queued ahead of this unit's reduction, which waits for the unit. */
    if (parameters->partition->owners > 1) {
        complete_request(parameters, &parameters->trainable_weights);
        complete_request(parameters, &parameters->frozen_weights);
    }
}
