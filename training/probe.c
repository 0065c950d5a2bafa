#include "training/probe.h"

#include "backend/dry.h"
#include "base/alloc.h"

/* Activations do not depend on where parameters live, so the probe's are the simplest. */
struct Probe {
    Device device;
    Memory memory;
    Ranks alone;
    Partition *partition;
    Parameters *parameters;
    Walk walk;
};

Probe *probe_new(const Model *model) {
    Probe *probe = NEW(Probe, 1);
    probe->device = device_dry(DEVICE_CPU);
    probe->memory.device = &probe->device;
    probe->alone.count = 1;
    probe->partition = partition_new(model->spans, model->span_count, 1, RULE_ADAMW);
    const Setup plain = {.model = model,
                         .partition = probe->partition,
                         .ranks = &probe->alone,
                         .rule = RULE_ADAMW,
                         .share = 1,
                         .micro_batch = 1};
    Error error;
    probe->parameters = parameters_new(&probe->memory, &plain, &error);
    ASSERT(probe->parameters);
    walk_init(&probe->walk, &probe->memory, model, probe->parameters);
    return probe;
}

void probe_free(Probe *probe) {
    if (!probe)
        return;
    walk_free(&probe->walk);
    parameters_free(probe->parameters);
    memory_close(&probe->memory);
    partition_free(probe->partition);
    free(probe);
}

static Walk *begin(Probe *probe, const BatchShape *shape) {
    probe->walk.arena = probe->walk.checkpoints.host = arena_dry();
    walk_begin(&probe->walk, shape, NULL, parameters_loss(probe->parameters));
    return &probe->walk;
}

ActivationBytes probe_training(Probe *probe, const BatchShape *shape, Recompute recompute) {
    Walk *walk = begin(probe, shape);
    walk_forward(walk, recompute);
    walk_backward(walk, 1, (Turn){true, true});
    return (ActivationBytes){walk->arena.peak, walk->saved_bytes, walk->checkpoints.host.peak};
}

int probe_fewest_recomputed(Probe *probe, const BatchShape *shape, Recompute most, int64_t room) {
    int low = 0, high = most.layers;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (probe_training(probe, shape, (Recompute){middle, most.on_host}).peak <= room)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

int64_t probe_inference(Probe *probe, const Setup *setup) {
    const BatchShape shape = setup_longest_eval_batch(setup);
    Walk *walk = begin(probe, &shape);
    walk_units(walk, &walk->pass, 0, setup->model->unit_count);
    if (setup->search.max_tokens) {
        walk->arena.top = 0;
        const Generator generator = walk_generator(walk, setup->search);
        generate_rehearse(&generator, setup->eval_batch, setup->eval_longest.source);
    }
    return walk->arena.peak;
}
