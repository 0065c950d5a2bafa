#include "training/probe.h"

#include <math.h>

#include "backend/dry.h"
#include "base/alloc.h"

/* Activations do not depend on where parameters live, so the probe's are the simplest. */
struct Probe {
    Device device;
    Memory memory;
    Ranks alone;
    Partition *partition;
    Parameters *parameters;
    Executor executor;
};

Probe *probe_new(const Model *model) {
    Probe *probe = NEW(Probe, 1);
    probe->device = device_dry(DEVICE_CPU);
    probe->memory.device = &probe->device;
    probe->alone.count = 1;
    probe->partition = partition_new(model->spans, model->span_count, 1, RULE_ADAMW);
    const Plan plain = {.model = model,
                        .partition = probe->partition,
                        .ranks = &probe->alone,
                        .rule = RULE_ADAMW,
                        .share = 1,
                        .micro_batch = 1};
    Error error;
    probe->parameters = parameters_new(&probe->memory, &plain, &error);
    ASSERT(probe->parameters);
    executor_init(&probe->executor, &probe->memory, model, probe->parameters);
    return probe;
}

void probe_free(Probe *probe) {
    if (!probe)
        return;
    executor_free(&probe->executor);
    parameters_free(probe->parameters);
    memory_close(&probe->memory);
    partition_free(probe->partition);
    free(probe);
}

static Executor *begin(Probe *probe, GroupShape group) {
    static const float loss_weight = 1;
    Executor *executor = &probe->executor;
    executor->arena = executor->checkpoints.host = arena_dry();
    executor_begin(executor, group.layer_major);
    for (int32_t i = 0; i < group.count; i++)
        executor_add(executor, &group.shapes[group.alike ? 0 : i], arena_dry().base,
                     parameters_loss(probe->parameters), &loss_weight);
    return executor;
}

ActivationBytes probe_training(Probe *probe, GroupShape group, Recompute recompute) {
    Executor *executor = begin(probe, group);
    executor_forward(executor, recompute);
    executor_backward(executor, (MicroStep){true, true});
    return (ActivationBytes){executor->arena.peak, executor->saved_bytes,
                             executor->checkpoints.host.peak};
}

int probe_fewest_recomputed(Probe *probe, GroupShape group, Recompute most, int64_t room) {
    int low = 0, high = most.layers;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (probe_training(probe, group, (Recompute){middle, most.on_host}).peak <= room)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

int64_t probe_inference(Probe *probe, const Plan *plan) {
    const BatchShape shape = plan_longest_eval_batch(plan);
    Executor *executor = begin(probe, (GroupShape){&shape, .count = 1});
    executor_evaluate(executor);
    if (plan->search.max_tokens) {
        executor->arena.top = 0;
        const Generator generator = executor_generator(executor, plan->search);
        generate_rehearse(&generator, plan->eval_batch, plan->eval_longest.source);
    }
    return executor->arena.peak;
}

typedef struct {
    CostMeter meter;
    double launch_seconds;
    UnitCost *costs;
    bool in_backward;
} CostObserver;

static void charge_unit(void *context, int unit, const Pass *pass) {
    CostObserver *observer = context;
    CostMeter *meter = &observer->meter;
    UnitCost *cost = &observer->costs[unit];
    *(observer->in_backward ? &cost->backward : &cost->forward) +=
        fmax(meter->seconds, (double)meter->ops * observer->launch_seconds);
    *meter = (CostMeter){.rates = meter->rates};
}

UnitCost *probe_costs(Probe *probe, const BatchShape *shape, const DeviceRates *rates,
                      double launch_seconds) {
    Executor *executor = begin(probe, (GroupShape){shape, .count = 1});
    CostObserver observer = {
        {.rates = rates}, launch_seconds, NEW(UnitCost, executor->model->unit_count), false};
    const UnitObserver hooks = {charge_unit, charge_unit, &observer};
    probe->device.meter = &observer.meter;
    executor->observer = &hooks;
    executor_forward(executor, (Recompute){0});
    observer.in_backward = true;
    executor_backward(executor, (MicroStep){true, true});
    executor->observer = NULL;
    probe->device.meter = NULL;
    return observer.costs;
}
