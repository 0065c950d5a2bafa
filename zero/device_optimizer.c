#include "zero/device_optimizer.h"

#include "base/alloc.h"

typedef struct {
    Shard shard;
    void *weights;
    bool has_whole_gradient;
    void *whole_gradient;
    void *gradient; /* the shard's: in the compute type, or its sum in fp32 */
    float *master, *factors;
    void *moments[2];
    uint16_t *moment_scales;
} ShardState;

struct DeviceOptimizer {
    Device *device;
    RuleKind rule;
    DType type, gradient_type, moment_type;
    void *scratch;
    ShardState *states; /* by span */
    int count;
};

static float *push_floats(Arena *arena, int64_t count) {
    return arena_matrix(arena, DTYPE_F32, 1, count);
}

static void carve_master(void *context, Arena *arena) {
    const DeviceOptimizer *optimizer = context;
    for (ShardState *state = optimizer->states; state < optimizer->states + optimizer->count;
         state++) {
        bool is_weights = state->weights && optimizer->type == DTYPE_F32;
        state->master = is_weights ? state->weights : push_floats(arena, state->shard.range.count);
    }
}

static void carve_moments(void *context, Arena *arena) {
    const DeviceOptimizer *optimizer = context;
    for (ShardState *state = optimizer->states; state < optimizer->states + optimizer->count;
         state++) {
        for (int i = 0; i < rule_moments(optimizer->rule); i++)
            state->moments[i] =
                arena_matrix(arena, optimizer->moment_type, 1, state->shard.range.count);
        if (!state->shard.run.count)
            continue;
        const Span *span = state->shard.span;
        state->factors = push_floats(arena, rule_factor_count(optimizer->rule, span));
        state->moment_scales = arena_push(
            arena, rule_moment_scale_bytes(optimizer->rule, optimizer->moment_type, span));
    }
}

static void carve_gradients(void *context, Arena *arena) {
    const DeviceOptimizer *optimizer = context;
    const DType type = optimizer->gradient_type;
    for (ShardState *state = optimizer->states; state < optimizer->states + optimizer->count;
         state++) {
        if (state->has_whole_gradient) {
            state->whole_gradient = arena_matrix(arena, type, 1, state->shard.span->count);
            state->gradient = dtype_at(type, state->whole_gradient, state->shard.range.first);
        } else {
            state->gradient = arena_matrix(arena, type, 1, state->shard.range.count);
        }
    }
}

DeviceOptimizer *device_optimizer_new(Memory *memory, const StateSpec *spec,
                                      const DevicePlacement *placements) {
    DeviceOptimizer *optimizer = NEW(DeviceOptimizer, 1);
    *optimizer = (DeviceOptimizer){.device = memory->device,
                                   .rule = spec->rule,
                                   .type = spec->type,
                                   .gradient_type = spec->accumulates ? DTYPE_F32 : spec->type,
                                   .moment_type = spec->moment_type,
                                   .states = NEW(ShardState, spec->shard_count),
                                   .count = spec->shard_count};
    int64_t scratch_bytes = 0;
    for (int span = 0; span < spec->shard_count; span++) {
        const Shard *shard = &spec->shards[span];
        optimizer->states[span] =
            (ShardState){.shard = *shard,
                         .weights = placements[span].weights,
                         .has_whole_gradient = placements[span].whole_gradient};
        if (shard->span)
            scratch_bytes = max64(scratch_bytes, rule_scratch_bytes(spec->rule, shard->span));
    }
    optimizer->scratch = memory_device(memory, MEMORY_BUFFERS, scratch_bytes);
    memory_carve(memory, MEMORY_MASTER, carve_master, optimizer);
    memory_carve(memory, MEMORY_MOMENTS, carve_moments, optimizer);
    memory_carve(memory, MEMORY_GRADIENTS, carve_gradients, optimizer);
    return optimizer;
}

void device_optimizer_free(DeviceOptimizer *optimizer) {
    if (optimizer)
        free(optimizer->states);
    free(optimizer);
}

void *device_optimizer_whole_gradient(const DeviceOptimizer *optimizer, int span) {
    return optimizer->states[span].whole_gradient;
}

void device_optimizer_collect(DeviceOptimizer *optimizer, int span, const void *gradient,
                              MicroStep micro_step) {
    const ShardState *state = &optimizer->states[span];
    if (state->shard.run.count && gradient != state->gradient)
        op_convert(optimizer->device, &(Convert){.from_type = optimizer->type,
                                                 .to_type = optimizer->gradient_type,
                                                 .count = state->shard.range.count,
                                                 .from = gradient,
                                                 .to = state->gradient,
                                                 .add = !micro_step.first});
}

/* One span is too little work to reach a GPU's bandwidth, so they all go together. */
void device_optimizer_sum_squares(DeviceOptimizer *optimizer, double *squares) {
    SquareSums *ops = NEW(SquareSums, optimizer->count);
    int count = 0;
    for (const ShardState *state = optimizer->states; state < optimizer->states + optimizer->count;
         state++)
        if (state->shard.run.count)
            ops[count++] = (SquareSums){.run = state->shard.run,
                                        .type = optimizer->gradient_type,
                                        .gradient = state->gradient,
                                        .squares = squares + state->shard.square};
    op_all_square_sums(optimizer->device, ops, count);
    free(ops);
}

void device_optimizer_update(DeviceOptimizer *optimizer, int span, const Rule *rule,
                             const GradStats *grad_stats) {
    const ShardState *state = &optimizer->states[span];
    if (!state->shard.run.count)
        return;
    Update update = {.rule = {.kind = optimizer->rule},
                     .step_rule = rule,
                     .run = state->shard.run,
                     .grad_stats = grad_stats,
                     .gradient_type = optimizer->gradient_type,
                     .gradient = state->gradient,
                     .master = state->master,
                     .moment_type = optimizer->moment_type,
                     .moments = {state->moments[0], state->moments[1]},
                     .moment_scales = state->moment_scales,
                     .factors = state->factors,
                     .scratch = optimizer->scratch,
                     .type = optimizer->type,
                     .weights = state->weights == state->master ? NULL : state->weights};
    for (; update.pass < rule_passes(optimizer->rule); update.pass++) {
        op_update(optimizer->device, &update);
        if (update.pass + 1 < rule_passes(optimizer->rule))
            op_combine(optimizer->device, &update);
    }
}

float *device_optimizer_array(const DeviceOptimizer *optimizer, int span, StateArray array) {
    const ShardState *state = &optimizer->states[span];
    if (array == ARRAY_FACTORS)
        return state->factors;
    return array == ARRAY_MASTER ? state->master : state->moments[array - ARRAY_MOMENT_1];
}

StoredMoment device_optimizer_moment(const DeviceOptimizer *optimizer, int span, StateArray array,
                                     ChunkRun host_run) {
    const ShardState *state = &optimizer->states[span];
    return (StoredMoment){.device = optimizer->device,
                          .rule = optimizer->rule,
                          .type = optimizer->moment_type,
                          .span = span,
                          .range = state->shard.range,
                          .run = host_run,
                          .values = state->moments[array - ARRAY_MOMENT_1],
                          .scales = state->moment_scales};
}
