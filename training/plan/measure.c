/* Counts the bytes of a plan by building the real engine on a dry device. */
#include "training/plan/measure.h"

#include <string.h>

#include "backend/dry.h"

static Footprint footprint_sum(Footprint a, const Footprint *b) {
    for (Place place = 0; place < PLACE_COUNT; place++)
        for (MemoryCategory category = 0; category < MEMORY_CATEGORY_COUNT; category++)
            a.bytes[place][category] += b->bytes[place][category];
    return a;
}

static Footprint state_of_rank(const Planner *planner, const Plan *plan, int rank) {
    Device dry = device_dry(planner->kind);
    Memory memory = {.device = &dry};
    Plan as_rank = *plan;
    as_rank.ranks = &(Ranks){.rank = rank, .count = plan->ranks->count};
    Error error;
    Parameters *parameters = parameters_new(&memory, &as_rank, &error);
    ASSERT(parameters); /* a dry run opens no file */
    parameters_free(parameters);
    memory_close(&memory);
    return memory.taken;
}

/* The fullest rank need not be the same one in each place. */
Footprint planner_state_footprint(const Planner *planner, const Plan *plan) {
    Footprint most = state_of_rank(planner, plan, 0);
    for (int rank = 1; rank < plan->partition->owners; rank++) {
        const Footprint state = state_of_rank(planner, plan, rank);
        for (Place place = 0; place < PLACE_COUNT; place++)
            if (footprint_total(&state, place) > footprint_total(&most, place))
                memcpy(most.bytes[place], state.bytes[place], sizeof most.bytes[place]);
    }
    return most;
}

static Footprint with_activations(const Planner *planner, const Plan *plan,
                                  const Footprint *state) {
    return footprint_sum(engine_footprint(planner->kind, plan, planner->probe), state);
}

Footprint planner_measure_rank(const Planner *planner, const Plan *plan, int rank) {
    const Footprint state = state_of_rank(planner, plan, rank);
    return with_activations(planner, plan, &state);
}

Footprint planner_measure(const Planner *planner, const Plan *plan) {
    const Footprint state = planner_state_footprint(planner, plan);
    return with_activations(planner, plan, &state);
}

bool planner_fits(const Planner *planner, const Footprint *footprint) {
    for (Place place = 0; place < PLACE_COUNT; place++)
        if (footprint_total(footprint, place) > planner->hardware.limits.bytes[place])
            return false;
    return footprint_total(footprint, PLACE_DEVICE) + footprint_total(footprint, PLACE_HOST) <=
           planner->hardware.limits.device_and_host;
}

bool planner_fits_with(const Planner *planner, const Plan *plan, const Footprint *state) {
    const Footprint footprint = with_activations(planner, plan, state);
    return planner_fits(planner, &footprint);
}

void planner_drop_useless(const Planner *planner, Plan *plan) {
    if (!plan->memory.host_checkpoints || !plan_trains(plan))
        return;
    const BatchShape shape = plan_longest_batch(plan);
    const int layers = plan_recomputed_layers(plan);
    plan->memory.host_checkpoints =
        probe_training(planner->probe, group_shape(plan, &shape), (Recompute){layers, true}).peak <=
        probe_training(planner->probe, group_shape(plan, &shape), (Recompute){layers, false}).peak;
}

int32_t planner_largest_batch(const Planner *planner, const Plan *plan) {
    if (planner->hardware.limits.bytes[PLACE_DEVICE] == NO_LIMIT &&
        planner->hardware.limits.device_and_host == NO_LIMIT)
        return -1;
    Plan trial = *plan;
    trial.eval_batch = plan_trains(plan) ? 0 : 1;
    if (plan->adaptive)
        trial.memory.recompute_layers = ALL_LAYERS;
    const Footprint state = planner_state_footprint(planner, plan);
    int32_t *size = plan_trains(plan) ? &trial.micro_batch : &trial.eval_batch;
    const int64_t length = max64(
        batch_longest(plan->model, 1, plan->longest.source, plan->longest.target).tokens,
        batch_longest(plan->model, 1, plan->eval_longest.source, plan->eval_longest.target).tokens);
    const int32_t group = plan_group_size(plan);
    int64_t low = 0, high = MOST_BATCH_TOKENS / max64(length, plan->longest.target) / group;
    if (!plan_trains(plan))
        high = min64(high, most_searched_sources(&plan->search));
    while (low < high) {
        *size = (int32_t)((low + high + 1) / 2);
        if (group > 1) /* the activations depend on how many micro-batches there are */
            trial.share = group * *size;
        if (planner_fits_with(planner, &trial, &state))
            low = *size;
        else
            high = *size - 1;
    }
    return (int32_t)low;
}
