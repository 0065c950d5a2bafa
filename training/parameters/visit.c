/* Loading and saving: each array passes through the host a piece at a time. */
#include "base/alloc.h"
#include "training/parameters/parameters_internal.h"

/* Where this rank's `range` of an array starts. */
static void *array_on_device(const Parameters *parameters, int span, StateArray array,
                             Range range) {
    const ParamState *state = &parameters->states[span];
    if (array == ARRAY_WEIGHTS)
        return state->is_resident ? own_part(parameters, state, state->resident)
                                  : state->frozen_shard;
    float *values = device_optimizer_array(parameters->device_optimizer, span,
                                           array == ARRAY_DELAYED ? ARRAY_MASTER : array);
    return array == ARRAY_FACTORS ? values + range.first : values;
}

static Range range_of(const Parameters *parameters, int span, int rank, StateArray array) {
    const Shard shard = partition_shard(parameters->partition, span, rank);
    return shard_range(&shard, array);
}

static bool visit_on_device(Parameters *parameters, int span, const Visitor *visitor,
                            Error *error) {
    Device *device = parameters->device;
    const Range shard = range_of(parameters, span, parameters->ranks->rank, visitor->array);
    /* An update on the device is never delayed, so its weights follow from its master weights. */
    if (!shard.count || (visitor->array == ARRAY_DELAYED && visitor->fills))
        return true;
    join_optimizer_stream(parameters);
    if (array_is_moment(visitor->array)) {
        const ChunkRun run =
            partition_shard(parameters->partition, span, parameters->ranks->rank).run;
        const StoredMoment moment =
            device_optimizer_moment(parameters->device_optimizer, span, visitor->array, run);
        if (moment.type != DTYPE_F32)
            return moment_visit(&moment, visitor, error);
    }
    const DType type = visitor->array == ARRAY_WEIGHTS ? parameters->type : DTYPE_F32;
    void *array = array_on_device(parameters, span, visitor->array, shard);

    const int64_t step = parameters->staging_bytes / dtype_size(type);
    for (int64_t done = 0; done < shard.count; done += step) {
        const Piece piece = {
            span, {shard.first + done, min64(step, shard.count - done)}, type, parameters->staging};
        void *there = dtype_at(type, array, done);
        const int64_t bytes = piece.range.count * dtype_size(type);
        if (!visitor->fills)
            device_copy(device, STREAM_COMPUTE, piece.values, there, bytes);
        device_finish(device);
        if (!visitor->visit(visitor->context, &piece, error))
            return false;
        if (visitor->fills)
            device_copy(device, STREAM_COMPUTE, there, piece.values, bytes);
    }
    return true;
}

static bool visit_span(Parameters *parameters, int span, const Visitor *visitor, Error *error) {
    return parameters->states[span].hosted
               ? host_optimizer_visit(host_of(parameters, span), span, visitor, error)
               : visit_on_device(parameters, span, visitor, error);
}

/* The spans that have the array. */
static Range spans_of(const Parameters *parameters, StateArray array) {
    const int trainable = parameters->trainable_count;
    return array == ARRAY_WEIGHTS ? (Range){trainable, parameters->count - trainable}
                                  : (Range){0, trainable};
}

bool parameters_visit(Parameters *parameters, const Visitor *visitor, Error *error) {
    const Range spans = spans_of(parameters, visitor->array);
    bool ok = true;
    for (int span = (int)spans.first; span < spans.first + spans.count && ok; span++)
        ok = visit_span(parameters, span, visitor, error);
    if (visitor->fills) {
        device_finish(parameters->device); /* the last piece has left the staging buffer */
        weights_mark_stale(parameters, parameters->count);
    }
    return ok;
}

static bool send_piece(void *context, const Piece *piece, Error *error) {
    Ranks *ranks = context;
    const int64_t header[] = {piece->range.count, piece->type};
    ranks_send(ranks, 0, header, sizeof header);
    ranks_send(ranks, 0, piece->values, piece->range.count * dtype_size(piece->type));
    return true;
}

/* Takes all of the owner's shard even after a failure, as the owner is waiting to be heard. */
static bool receive_shard(Ranks *ranks, int owner, int span, Range shard, const Visitor *visitor,
                          bool ok, Error *error) {
    for (int64_t done = 0; done < shard.count;) {
        int64_t header[2];
        ranks_receive(ranks, owner, header, sizeof header);
        const int64_t bytes = header[0] * dtype_size((DType)header[1]);
        const Piece piece = {
            span, {shard.first + done, header[0]}, (DType)header[1], xmalloc((size_t)bytes)};
        ranks_receive(ranks, owner, piece.values, bytes);
        ok = ok && visitor->visit(visitor->context, &piece, error);
        free(piece.values);
        done += piece.range.count;
    }
    return ok;
}

/* The rank whose part of the array starts at `element`; -1 at the array's end. */
static int owner_at(const Parameters *parameters, int span, StateArray array, int64_t element) {
    for (int owner = 0; owner < parameters->partition->owners; owner++) {
        const Range range = range_of(parameters, span, owner, array);
        if (range.first == element && range.count)
            return owner;
    }
    return -1;
}

bool parameters_gather(Parameters *parameters, const Visitor *visitor, Error *error) {
    Ranks *ranks = parameters->ranks;
    if (ranks->rank > 0)
        return parameters->partition->owners == 1 ||
               parameters_visit(parameters, &(Visitor){visitor->array, false, send_piece, ranks},
                                error);
    const Range spans = spans_of(parameters, visitor->array);
    bool ok = true;
    for (int span = (int)spans.first; span < spans.first + spans.count; span++) {
        int64_t at = 0;
        for (int owner; (owner = owner_at(parameters, span, visitor->array, at)) >= 0;) {
            const Range range = range_of(parameters, span, owner, visitor->array);
            ok = owner ? receive_shard(ranks, owner, span, range, visitor, ok, error)
                       : ok && visit_span(parameters, span, visitor, error);
            at += range.count;
        }
    }
    return ok;
}

void parameters_publish(Parameters *parameters) {
    join_optimizer_stream(parameters);
    if (parameters->host_optimizer)
        host_optimizer_publish(parameters->host_optimizer);
    for (int span = 0; span < parameters->trainable_count; span++)
        if (!parameters->states[span].hosted && parameters->states[span].is_resident)
            weights_from_master(parameters, span, parameters->states[span].resident);
    device_finish(parameters->device);
    weights_mark_stale(parameters, parameters->trainable_count);
}

void parameters_swap_delayed(Parameters *parameters) {
    if (parameters->host_optimizer)
        host_optimizer_swap_sides(parameters->host_optimizer);
    weights_mark_stale(parameters, parameters->trainable_count);
}
