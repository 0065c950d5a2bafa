#include "training/engine.h"

#include "backend/dry.h"
#include "base/alloc.h"
#include "training/attention.h"
#include "training/embedding/gradient_cache.h"

/* Pinned buffers that are filled in turn, so that the host can be a batch ahead of the device. */
typedef struct {
    void *buffers[2];
    Event *copied[2];
    int64_t filled;
} Mailbox;

/* On the device: where a filler batch adds its loss, and its loss weight, which stays zero. */
typedef struct {
    double total;
    float weight;
} FillerLoss;

struct Engine {
    Plan plan;
    Memory memory;
    Parameters *parameters;
    Probe *probe;
    Executor executor;
    GradientCache *cache; /* NULL unless the run trains embeddings */
    Mailbox batches, outputs;
    int64_t outputs_read;
    void *generation_staging;
    FillerLoss *filler;
    BatchShape *shapes; /* of the group under way */
};

static Mailbox mailbox_new(Memory *memory, int64_t bytes) {
    Mailbox mailbox = {0};
    for (int i = 0; i < 2; i++) {
        mailbox.buffers[i] = memory_pinned(memory, MEMORY_BUFFERS, bytes);
        mailbox.copied[i] = memory_event(memory);
    }
    return mailbox;
}

static Recompute most_recomputed(const Plan *plan) {
    return (Recompute){plan_recomputed_layers(plan), plan->memory.host_checkpoints};
}

static int64_t head_output_bytes(const Model *model, const BatchShape *shape) {
    return model_head_unit(model)->output_bytes(model, shape);
}

static void take_buffers(Engine *engine, Probe *probe) {
    const Plan *plan = &engine->plan;
    Memory *memory = &engine->memory;
    ActivationBytes bytes = {0};
    int64_t batch = 0, output = 0;
    if (plan_trains(plan)) {
        const BatchShape shape = plan_longest_batch(plan);
        bytes = probe_training(probe, group_shape(plan, &shape), most_recomputed(plan));
        batch = plan_group_size(plan) * batch_bytes(plan->model, &shape);
    }
    if (plan->eval_batch) {
        const BatchShape shape = plan_longest_eval_batch(plan);
        bytes.peak = max64(bytes.peak, probe_inference(probe, plan));
        batch = max64(batch, batch_bytes(plan->model, &shape));
        output = head_output_bytes(plan->model, &shape);
    }

    engine->executor.arena =
        (Arena){.base = memory_device(memory, MEMORY_WORKING, bytes.peak), .capacity = bytes.peak};
    memory->taken.bytes[PLACE_DEVICE][MEMORY_WORKING] -= bytes.saved; /* one stack, two parts */
    memory->taken.bytes[PLACE_DEVICE][MEMORY_SAVED] += bytes.saved;
    engine->executor.checkpoints.host =
        (Arena){.base = memory_pinned(memory, MEMORY_SAVED, bytes.host), .capacity = bytes.host};
    memory->device->workspace = memory_device(
        memory, MEMORY_BUFFERS,
        max64(device_workspace_bytes(memory->device->kind), attention_workspace_bytes(plan)));
    engine->filler = memory_device_zeros(memory, MEMORY_BUFFERS, sizeof(FillerLoss));
    engine->cache = gradient_cache_new(memory, plan);
    engine->batches = mailbox_new(memory, batch);
    engine->outputs = mailbox_new(memory, output);
    if (plan->eval_batch && plan->search.max_tokens)
        engine->generation_staging =
            memory_pinned(memory, MEMORY_BUFFERS,
                          generate_staging_bytes(plan->model, plan->search, plan->eval_batch,
                                                 plan->eval_longest.source));
}

Footprint engine_footprint(DeviceKind kind, const Plan *plan, Probe *probe) {
    Device dry = device_dry(kind);
    Engine engine = {.plan = *plan, .memory = {.device = &dry}};
    take_buffers(&engine, probe);
    gradient_cache_free(engine.cache);
    memory_close(&engine.memory);
    return engine.memory.taken;
}

Engine *engine_new(Device *device, const Plan *plan, Error *error) {
    Engine *engine = NEW(Engine, 1);
    engine->plan = *plan;
    engine->memory = (Memory){.device = device, .pins = plan->memory.pin_memory};
    engine->parameters = parameters_new(&engine->memory, plan, error);
    if (!engine->parameters) {
        engine_free(engine);
        return NULL;
    }
    engine->probe = probe_new(plan->model);
    engine->shapes = NEW(BatchShape, plan_group_size(plan));
    executor_init(&engine->executor, &engine->memory, plan->model, engine->parameters);
    take_buffers(engine, engine->probe);
    memory_pin_all(&engine->memory);
    return engine;
}

void engine_free(Engine *engine) {
    if (!engine)
        return;
    executor_free(&engine->executor);
    free(engine->shapes);
    probe_free(engine->probe);
    parameters_free(engine->parameters);
    memory_close(&engine->memory);
    gradient_cache_free(engine->cache);
    free(engine);
}

int64_t engine_peak(const Engine *engine, Place place) {
    const Arena *stack =
        place == PLACE_DEVICE ? &engine->executor.arena : &engine->executor.checkpoints.host;
    const int64_t unused = place == PLACE_DISK ? 0 : stack->capacity - stack->peak;
    return footprint_total(&engine->memory.taken, place) - unused;
}

Parameters *engine_parameters(Engine *engine) {
    return engine->parameters;
}

void engine_observe(Engine *engine, const UnitObserver *observer) {
    engine->executor.observer = observer;
}

/* Packs a micro-batch into `blob` and adds it to the executor's group. One with no examples is
 * replaced by a filler that adds nothing, as its rank must still take part in the collectives. */
static BatchShape add_micro_batch(Engine *engine, const Example *examples, int32_t count,
                                  void *blob) {
    static const int32_t zero[1];
    static const Example filler = {
        .length = 1, .ids = zero, .target_length = 1, .targets = zero, .masked = zero};
    const Model *model = engine->plan.model;
    const bool idle = count == 0;
    const BatchShape shape = batch_measure(model, idle ? &filler : examples, idle ? 1 : count);
    batch_pack(model, idle ? &filler : examples, &shape, blob);
    executor_add(&engine->executor, &shape, blob,
                 idle ? &engine->filler->total : parameters_loss(engine->parameters),
                 idle ? &engine->filler->weight : parameters_loss_weight(engine->parameters));
    return shape;
}

/* Cuts the examples into `micro_batches` of at most `size`. */
static void begin_group(Engine *engine, const Example *examples, int32_t count, int32_t size,
                        int32_t micro_batches) {
    Device *device = engine->memory.device;
    const int64_t turn = engine->batches.filled++ % 2;
    void *blob = engine->batches.buffers[turn];
    ASSERT(micro_batches <= plan_group_size(&engine->plan) &&
           count <= (int64_t)size * micro_batches);
    device_await(device, engine->batches.copied[turn]);
    executor_begin(&engine->executor, plan_is_layer_major(&engine->plan));
    for (int32_t i = 0; i < micro_batches; i++) {
        const int64_t first = min64((int64_t)i * size, count);
        engine->shapes[i] =
            add_micro_batch(engine, examples + first, (int32_t)min64(size, count - first), blob);
        blob = bytes_after(blob, batch_bytes(engine->plan.model, &engine->shapes[i]));
    }
    device_record(device, engine->batches.copied[turn], STREAM_COMPUTE);
}

/* As begin_group, for training. */
static void begin_training_group(Engine *engine, const Example *examples, int32_t count,
                                 int32_t micro_batches) {
    const int64_t size = engine->plan.micro_batch;
    begin_group(engine, examples, count, (int32_t)size, micro_batches);
    for (int32_t i = 0; engine->cache && i < micro_batches; i++) {
        const int64_t first = min64(i * size, count);
        const CachedRows rows = gradient_cache_rows(engine->cache, examples + first,
                                                    (int32_t)min64(size, count - first));
        Batch *batch = &engine->executor.group.micro_batches[i].batch;
        batch->embeddings = rows.embeddings;
        batch->dembeddings = rows.gradients;
    }
}

void engine_begin_embedding(Engine *engine, const Example *examples, int32_t count) {
    gradient_cache_begin(engine->cache, examples, count);
}

void engine_embed(Engine *engine, const Example *examples, int32_t count) {
    begin_training_group(engine, examples, count, 1);
    executor_forward_unsaved(&engine->executor);
}

void engine_embed_group(Engine *engine) {
    executor_forward_head(&engine->executor);
}

void engine_take_step_loss(Engine *engine) {
    gradient_cache_take_loss(engine->cache, parameters_loss(engine->parameters),
                             parameters_loss_weight(engine->parameters));
}

void engine_forward(Engine *engine, const Example *examples, int32_t count, int32_t micro_batches) {
    const Plan *plan = &engine->plan;
    begin_training_group(engine, examples, count, micro_batches);
    Recompute recompute = most_recomputed(plan);
    if (plan->adaptive) {
        const GroupShape group = {engine->shapes, micro_batches,
                                  .layer_major = plan_is_layer_major(plan)};
        recompute.layers = probe_fewest_recomputed(engine->probe, group, recompute,
                                                   engine->executor.arena.capacity);
    }
    executor_forward(&engine->executor, recompute);
}

void engine_backward(Engine *engine, MicroStep position) {
    executor_backward(&engine->executor, position);
}

void engine_evaluate(Engine *engine, const Example *examples, int32_t count) {
    ASSERT(engine->outputs.filled - engine->outputs_read < 2);
    begin_group(engine, examples, count, count, 1);
    const void *output = executor_evaluate(&engine->executor);

    const int64_t turn = engine->outputs.filled++ % 2;
    device_copy(engine->memory.device, STREAM_COMPUTE, engine->outputs.buffers[turn], output,
                head_output_bytes(engine->plan.model, &engine->shapes[0]));
    device_record(engine->memory.device, engine->outputs.copied[turn], STREAM_COMPUTE);
}

const void *engine_output(Engine *engine) {
    ASSERT(engine->outputs_read < engine->outputs.filled);
    const int64_t turn = engine->outputs_read++ % 2;
    device_await(engine->memory.device, engine->outputs.copied[turn]);
    return engine->outputs.buffers[turn];
}

double engine_take_loss(Engine *engine) {
    Device *device = engine->memory.device;
    double loss = 0, *total = parameters_loss(engine->parameters);
    device_copy(device, STREAM_COMPUTE, &loss, total, sizeof loss);
    device_zero(device, total, sizeof loss);
    device_finish(device);
    return loss;
}

static const void *run_units(void *context, Pass *pass, int first, int end) {
    Engine *engine = context;
    return executor_run_units(&engine->executor, pass, first, end);
}

static bool any_rank(void *context, bool has_more) {
    const Engine *engine = context;
    int64_t done = !has_more;
    ranks_min(engine->plan.ranks, &done, 1);
    return !done;
}

bool engine_generate(Engine *engine, const Example *examples, int32_t count, int32_t *ids,
                     int32_t *lengths, float *log_probs) {
    Generator generator = executor_generator(&engine->executor, engine->plan.search);
    generator.run_units = run_units;
    generator.context = engine;
    generator.log_probs = log_probs;
    generator.staging = engine->generation_staging;
    generator.weights_stay = weights_stay_on_device(engine->parameters);
    if (engine->plan.stage == 3 && engine->plan.ranks->count > 1)
        generator.any_rank = any_rank; /* each token needs every rank's weights */
    engine->executor.arena.top = 0;
    return generator_run(&generator, examples, count, ids, lengths);
}
