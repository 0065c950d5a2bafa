/* Takes the memory for each span, where placement.c says that it lives. */
#include "base/alloc.h"
#include "training/parameters/parameters_internal.h"

#define STAGING_BYTES (8 * MIB)

static void carve_weights(void *context, Arena *arena) {
    const Parameters *parameters = context;
    for (int span = 0; span < parameters->count; span++) {
        ParamState *state = &parameters->states[span];
        if (state->is_resident)
            state->resident = arena_push(arena, span_bytes(parameters, state));
        else if (!state->hosted && span >= parameters->trainable_count)
            state->frozen_shard =
                arena_matrix(arena, parameters->type, 1, state->shard.range.count);
    }
}

static Ring weight_ring_new(const Parameters *parameters, Memory *memory, int first, int end) {
    RingSizes need = {0};
    for (int span = first; span < end; span++)
        if (!parameters->states[span].is_resident)
            ring_sizes_add(&need, span_bytes(parameters, &parameters->states[span]));
    return ring_new(memory, MEMORY_WEIGHTS, need.largest + need.second);
}

static void take_weights(Parameters *parameters, Memory *memory) {
    int64_t largest = 0;
    for (int span = 0; span < parameters->count; span++) {
        ParamState *state = &parameters->states[span];
        state->arrived = memory_event(memory);
        if (!state->hosted)
            largest = max64(largest, state->shard.range.count);
    }
    memory_carve(memory, MEMORY_WEIGHTS, carve_weights, parameters);
    parameters->trainable_weights.ring =
        weight_ring_new(parameters, memory, 0, parameters->first_frozen);
    parameters->frozen_weights.ring =
        weight_ring_new(parameters, memory, parameters->first_frozen, parameters->count);
    parameters->staging_bytes = min64(STAGING_BYTES, largest * dtype_size(DTYPE_F32));
    parameters->staging = memory_pinned(memory, MEMORY_BUFFERS, parameters->staging_bytes);
}

/* Two gradients need room at once only while the first is still being sent somewhere. */
static void take_gradient_rings(Parameters *parameters, Memory *memory) {
    RingSizes any = {0}, sent = {0}, sums = {0};
    for (int span = 0; span < parameters->trainable_count; span++) {
        const ParamState *state = &parameters->states[span];
        const bool summed = state->hosted && parameters->sums_on_device;
        if (state->has_whole_gradient)
            continue;
        ring_sizes_add(&any, span_bytes(parameters, state));
        if ((state->hosted && !summed) || parameters->ranks->count > 1)
            ring_sizes_add(&sent, span_bytes(parameters, state));
        if (summed)
            ring_sizes_add(&sums, state->shard.range.count * dtype_size(DTYPE_F32));
    }
    parameters->gradient_ring =
        ring_new(memory, MEMORY_GRADIENTS, max64(any.largest, sent.largest + sent.second));
    parameters->sum_ring =
        ring_new(memory, MEMORY_GRADIENTS,
                 round_up(sums.largest, ARENA_ALIGNMENT) + round_up(sums.second, ARENA_ALIGNMENT));
    parameters->open.reduced = memory_event(memory);
    parameters->reducing.reduced = memory_event(memory);
}

static void upload_chunks(Parameters *parameters, Memory *memory) {
    const Partition *partition = parameters->partition;
    const int64_t bytes = partition->table_count * (int64_t)sizeof(Chunk);
    Chunk *table = memory_device(memory, MEMORY_BUFFERS, bytes);
    device_copy(parameters->device, STREAM_COMPUTE, table, partition->table, bytes);
    for (ParamState *state = parameters->states; state < parameters->states + parameters->count;
         state++)
        state->shard.run.chunks = table + (state->shard.run.chunks - partition->table);
}

static void start_device_optimizer(Parameters *parameters, Memory *memory, StateSpec spec) {
    upload_chunks(parameters, memory);
    Shard *shards = NEW(Shard, parameters->count);
    DevicePlacement *placements = NEW(DevicePlacement, parameters->count);
    for (int span = 0; span < parameters->trainable_count; span++) {
        const ParamState *state = &parameters->states[span];
        if (state->hosted)
            continue;
        shards[span] = state->shard;
        placements[span].whole_gradient = state->has_whole_gradient;
        if (state->is_resident)
            placements[span].weights = own_part(parameters, state, state->resident);
    }
    spec.shards = shards;
    parameters->device_optimizer = device_optimizer_new(memory, &spec, placements);
    free(placements);
    free(shards);
}

/* For the hosted spans that train, or for those that do not, as the spec says. */
static bool start_host(Parameters *parameters, Memory *memory, const Plan *plan, StateSpec spec,
                       Error *error) {
    const MemorySettings *settings = &plan->memory;
    const bool state_on_disk = spec.trains && settings->optimizer_place == PLACE_DISK;
    HostPlacement placement = {
        .state_folder = state_on_disk ? settings->optimizer_path : NULL,
        .weight_folder = settings->weight_place == PLACE_DISK ? settings->weight_path : NULL,
        .delayed = settings->delayed_update && spec.trains};
    HostOptimizer **host = spec.trains ? &parameters->host_optimizer : &parameters->host_weights;
    Shard *shards = NEW(Shard, parameters->count);
    bool needed = false;
    for (int span = 0; span < parameters->count; span++)
        if (parameters->states[span].hosted &&
            (span < parameters->trainable_count) == spec.trains) {
            shards[span] = partition_shard(plan->partition, span, plan->ranks->rank);
            placement.streams |= !parameters->states[span].is_resident;
            needed = true;
        }
    spec.shards = shards;
    if (needed)
        *host = host_optimizer_new(memory, &spec, placement, error);
    free(shards);
    return !needed || *host;
}

Parameters *parameters_new(Memory *memory, const Plan *plan, Error *error) {
    const Model *model = plan->model;
    const StateSpec spec = {.rule = plan->rule,
                            .type = model->type,
                            .moment_type = plan->moment_type,
                            .trains = true,
                            .accumulates = plan_micro_batches(plan) > 1,
                            .summed_on_device = plan_is_layer_major(plan),
                            .shard_count = model->span_count};
    const StateSpec weights_only = {.type = model->type, .shard_count = model->span_count};
    const bool trains = plan_trains(plan);
    Parameters *parameters = NEW(Parameters, 1);
    *parameters = (Parameters){.device = memory->device,
                               .ranks = plan->ranks,
                               .partition = plan->partition,
                               .type = model->type,
                               .accumulates = spec.accumulates,
                               .sums_on_device = spec.summed_on_device,
                               .states = NEW(ParamState, model->span_count),
                               .count = model->span_count,
                               .first_frozen = model->trainable_span_count,
                               .trainable_count = trains ? model->trainable_span_count : 0,
                               .grad_checked = memory_event(memory),
                               .handed_over = memory_event(memory)};
    for (int span = 0; span < model->span_count; span++)
        parameters->states[span].shard = partition_shard(plan->partition, span, plan->ranks->rank);
    parameters_place(parameters, plan);
    take_weights(parameters, memory);

    const int64_t totals = 1 + (trains ? plan->partition->chunk_count : 0);
    parameters->totals =
        memory_device_zeros(memory, MEMORY_BUFFERS, totals * (int64_t)sizeof(double));
    if (trains) {
        parameters->step = memory_device_zeros(memory, MEMORY_BUFFERS, sizeof(StepValues));
        parameters->host_step = memory_pinned(memory, MEMORY_BUFFERS, sizeof(StepValues));
        parameters->scalars_sent = memory_event(memory);
        start_device_optimizer(parameters, memory, spec);
        take_gradient_rings(parameters, memory);
    }
    if (start_host(parameters, memory, plan, spec, error) &&
        start_host(parameters, memory, plan, weights_only, error))
        return parameters;
    parameters_free(parameters);
    return NULL;
}

void parameters_free(Parameters *parameters) {
    if (!parameters)
        return;
    host_optimizer_free(parameters->host_optimizer);
    host_optimizer_free(parameters->host_weights);
    device_optimizer_free(parameters->device_optimizer);
    free(parameters->states);
    free(parameters);
}

double parameters_offloaded_share(const Parameters *parameters) {
    int64_t all = 0, hosted = 0;
    for (const ParamState *state = parameters->states;
         state < parameters->states + parameters->trainable_count; state++) {
        all += state->shard.span->count;
        hosted += state->hosted ? state->shard.span->count : 0;
    }
    return (double)hosted / (double)all;
}

/* How often a step gathers the span's weights from the ranks. */
static int64_t gathers_in_a_step(const Parameters *parameters, const Plan *plan, int span) {
    const Model *model = plan->model;
    if (parameters->states[span].is_resident)
        return span < parameters->trainable_count;
    int unit = 0;
    while (model->units[unit].trainable_span != span && model->units[unit].frozen_span != span)
        unit++;
    /* The head's forward runs together with its backward. */
    const int passes = (unit < model->unit_count - 1) + (unit >= model->first_trainable_unit);
    return passes * (int64_t)(plan_micro_batches(plan) / plan_group_size(plan));
}

int64_t parameters_traffic(const Parameters *parameters, const Plan *plan) {
    if (!plan_trains(plan))
        return 0;
    const Ranks *ranks = parameters->ranks;
    const bool partitioned = parameters->partition->owners > 1;
    const int64_t totals = 1 + (partitioned ? parameters->partition->chunk_count : 0);
    int64_t bytes = all_reduce_traffic(ranks, totals * (int64_t)sizeof(double));
    for (int span = 0; span < parameters->count; span++) {
        const ParamState *state = &parameters->states[span];
        const int64_t whole = span_bytes(parameters, state);
        const int64_t others = whole - state->shard.range.count * dtype_size(parameters->type);
        const int64_t reductions =
            span < parameters->trainable_count ? plan_micro_batches(plan) : 0;
        bytes += partitioned ? (reductions + gathers_in_a_step(parameters, plan, span)) * others
                             : reductions * all_reduce_traffic(ranks, whole);
    }
    return bytes;
}
