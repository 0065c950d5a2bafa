#include "training/executor.h"

#include "backend/stopwatch.h"
#include "base/containers.h"

void executor_init(Executor *executor, Memory *memory, const Model *model, Parameters *parameters) {
    *executor = (Executor){.device = memory->device,
                           .model = model,
                           .parameters = parameters,
                           .arena = arena_dry(),
                           .checkpoints = checkpoints_new(memory),
                           .group = {.model = model}};
}

void executor_free(Executor *executor) {
    arrfree(executor->group.micro_batches);
    arrfree(executor->group.frames);
}

void executor_begin(Executor *executor, bool layer_major) {
    executor->arena.top = 0;
    executor->pass =
        (Pass){.device = executor->device, .model = executor->model, .arena = &executor->arena};
    executor->group.layer_major = layer_major;
    arrsetlen(executor->group.micro_batches, 0);
}

void executor_add(Executor *executor, const BatchShape *shape, const void *blob, double *loss,
                  const float *loss_weight) {
    ASSERT(executor->group.layer_major || arrlen(executor->group.micro_batches) == 0);
    const int64_t bytes = batch_bytes(executor->model, shape);
    void *uploaded = arena_push(&executor->arena, bytes);
    device_copy(executor->device, STREAM_COMPUTE, uploaded, blob, bytes);
    const MicroBatch micro = {.batch = batch_view(executor->model, shape, uploaded),
                              .loss = loss,
                              .loss_weight = loss_weight};
    arrput(executor->group.micro_batches, micro);
}

/* ---- Weights ---- */

/* Puts the unit's weights in the pass, and starts fetching those of `next`, which may be NULL. */
static void open_unit(Executor *executor, Pass *pass, const Unit *unit, const Unit *next) {
    pass->trainable = weights_open(executor->parameters, unit->trainable_span,
                                   next ? next->trainable_span : NO_SPAN);
    pass->frozen =
        weights_open(executor->parameters, unit->frozen_span, next ? next->frozen_span : NO_SPAN);
}

static void close_unit(Executor *executor, const Unit *unit) {
    weights_close(executor->parameters, unit->trainable_span);
    weights_close(executor->parameters, unit->frozen_span);
}

/* ---- One unit on one micro-batch ---- */

static Pass pass_for(const Executor *executor, const MicroBatch *micro) {
    Pass pass = executor->pass;
    pass.batch = &micro->batch;
    pass.loss = micro->loss;
    pass.loss_weight = micro->loss_weight;
    return pass;
}

static void run_forward(Executor *executor, int index, const Pass *pass) {
    const Unit *unit = &executor->model->units[index];
    unit->forward(unit, pass);
    if (executor->observer)
        executor->observer->after_forward(executor->observer->context, index, pass);
}

/* The head's forward waits until here, as its loss needs the step's loss scale and nothing else
 * needs its output. */
static void run_backward(Executor *executor, int index, const Pass *pass) {
    const Unit *unit = &executor->model->units[index];
    const int64_t height = executor->arena.top;
    if (unit->loss) {
        run_forward(executor, index, pass);
        executor->arena.top = height;
        unit->loss(unit, pass);
        executor->arena.top = height;
    }
    unit->backward(unit, pass);
    if (executor->observer)
        executor->observer->after_backward(executor->observer->context, index, pass);
}

/* Starts to bring back what a later call will read. `direction` is 1 in forward and -1 in backward,
 * and the micro-batches run against it. Those with slots of their own are fetched a whole unit
 * ahead, and the others one call ahead. */
static void prefetch(Executor *executor, int index, const MicroBatch *micro, int direction) {
    const MicroBatch *all = executor->group.micro_batches;
    const ptrdiff_t count = arrlen(all);
    ptrdiff_t next = micro - all;
    if (count > MICRO_BATCHES_ON_DEVICE)
        next -= direction;
    if (count <= MICRO_BATCHES_ON_DEVICE || next < 0 || next == count) {
        next = next < 0 ? count - 1 : next == count ? 0 : next;
        index += direction;
    }
    if (direction < 0 && index < executor->model->first_trainable_unit)
        return;
    checkpoint_prefetch(&executor->checkpoints, &all[next].frames[index].input);
    checkpoint_prefetch(&executor->checkpoints, &all[next].shared);
    checkpoint_prefetch(&executor->checkpoints, &all[next].shared_gradients);
    checkpoint_prefetch(&executor->checkpoints, &all[next].dhidden);
}

static void forward_unit(Executor *executor, int index, MicroBatch *micro) {
    const Unit *unit = &executor->model->units[index];
    const int first_trainable = executor->model->first_trainable_unit;
    Checkpoints *checkpoints = &executor->checkpoints;
    Arena *arena = &executor->arena;
    UnitFrame *frame = &micro->frames[index];
    Checkpoint *output = &micro->frames[index + 1].input;

    frame->below_output = arena->top;
    if (!output->slot && !output->device)
        output->device = arena_push(arena, output->bytes);
    frame->below_saved = arena->top;

    Pass pass = pass_for(executor, micro);
    pass.input = checkpoint_read(checkpoints, &frame->input);
    pass.output = checkpoint_write(checkpoints, output);
    pass.shared =
        (unit->writes_shared ? checkpoint_write : checkpoint_read)(checkpoints, &micro->shared);
    prefetch(executor, index, micro, 1);

    const Lap lap = lap_begin(executor->device, PHASE_FORWARD, unit->name);
    run_forward(executor, index, &pass);
    lap_end(executor->device, lap);

    if (index + 1 >= first_trainable || micro->shares_slots)
        checkpoint_send(checkpoints, output, output->bytes);
    if (unit->writes_shared)
        checkpoint_send(checkpoints, &micro->shared, micro->shared.bytes);
    if (index < executor->group.recomputed_units || index < first_trainable)
        arena->top = frame->below_saved;
}

static void keep_for_tied_gradient(const Pass *pass, const MicroBatch *micro, int index) {
    const UnitFrame *frame = &micro->frames[index];
    if (frame->kept_input)
        device_copy(pass->device, STREAM_COMPUTE, frame->kept_input, pass->input,
                    frame->input.bytes);
    if (frame->kept_dhidden)
        device_copy(pass->device, STREAM_COMPUTE, frame->kept_dhidden, pass->dhidden,
                    micro_batch_output_bytes(pass->model, micro, index));
}

/* The height of the stack from which the unit's backward runs. One that first runs forward again
 * saved nothing, and may use the room of its outputs too. */
static int64_t backward_height(const Executor *executor, int index, const MicroBatch *micro) {
    const MicroBatchGroup *group = &executor->group;
    if (index < group->recomputed_units || executor->model->units[index].loss)
        return arrlast(group->micro_batches).frames[index].below_output;
    return micro->frames[index].below_saved;
}

/* Only layers hold this buffer, so it adds nothing to the head's peak. */
static int64_t dbranch_bytes(const Model *model, const Unit *unit, const UnitFrame *frame) {
    if (unit->layer < 0 || !model->architecture.traits.fp32_residual)
        return 0;
    return frame->input.bytes / dtype_size(DTYPE_F32) * dtype_size(model->type);
}

static void backward_unit(Executor *executor, int index, MicroBatch *micro, MicroStep position) {
    const Unit *unit = &executor->model->units[index];
    const int64_t height = backward_height(executor, index, micro);
    Checkpoints *checkpoints = &executor->checkpoints;
    const UnitFrame *frame = &micro->frames[index];

    Pass pass = pass_for(executor, micro);
    pass.input = checkpoint_read(checkpoints, &frame->input);
    pass.shared = checkpoint_read(checkpoints, &micro->shared);
    pass.shared_gradients = checkpoint_write(checkpoints, &micro->shared_gradients);
    pass.dhidden = checkpoint_write(checkpoints, &micro->dhidden);
    executor->arena.top = height;
    pass.dbranch = arena_hold_end(&executor->arena, dbranch_bytes(executor->model, unit, frame));
    /* In layer-major order the other micro-batches use the buffer before the next layer does. */
    pass.keeps_dbranch = !executor->group.layer_major;
    prefetch(executor, index, micro, -1);
    if (unit->loss)
        device_zero(executor->device, pass.shared_gradients, micro->shared_gradients.bytes);
    keep_for_tied_gradient(&pass, micro, index);

    if (index < executor->group.recomputed_units) {
        const Lap lap = lap_begin(executor->device, PHASE_RECOMPUTE, unit->name);
        run_forward(executor, index, &pass);
        lap_end(executor->device, lap);
    }

    pass.gradients = gradient_open(executor->parameters, unit->trainable_span);
    const Lap lap = lap_begin(executor->device, PHASE_BACKWARD, unit->name);
    executor->arena.top = height;
    run_backward(executor, index, &pass);
    executor->arena.held = 0;
    if (index > executor->model->first_trainable_unit) {
        checkpoint_send(checkpoints, &micro->dhidden, frame->input.bytes);
        checkpoint_send(checkpoints, &micro->shared_gradients, micro->shared_gradients.bytes);
    }
    /* Closing queues the next unit's gather, which should not wait behind this reduction. */
    if (micro == &arrlast(executor->group.micro_batches))
        close_unit(executor, unit);
    gradient_hand_off(executor->parameters, unit->trainable_span, position);
    lap_end(executor->device, lap);
}

/* ---- The tied table's gradient ---- */

static int64_t tied_gradient_bytes(const Model *model) {
    return model->spans[model->tied_span].count * dtype_size(DTYPE_F32);
}

/* Like any other gradient, a micro-batch's is rounded to the model's type before it is summed. */
static void hand_off_tied(Executor *executor, const float *sum, MicroStep position) {
    const Model *model = executor->model;
    op_convert(executor->device,
               &(Convert){.from_type = DTYPE_F32,
                          .to_type = model->type,
                          .count = model->spans[model->tied_span].count,
                          .from = sum,
                          .to = gradient_open(executor->parameters, model->tied_span)});
    gradient_hand_off(executor->parameters, model->tied_span, position);
}

static void *push_copy(const Pass *pass, const void *from, int64_t bytes, int64_t room) {
    void *copy = arena_push(pass->arena, room);
    if (from)
        device_copy(pass->device, STREAM_COMPUTE, copy, from, bytes);
    return copy;
}

/* A micro-batch's tied gradient is summed in fp32 from the head down to the embeddings. In
 * layer-major order that would take a table for each micro-batch. So those few units leave it out
 * the first time, and at the end run backward again for it alone, one micro-batch at a time. */
static void replay_tied_units(Executor *executor, const MicroBatch *micro, MicroStep position) {
    const Model *model = executor->model;
    Pass pass = pass_for(executor, micro);
    const Lap lap = lap_begin(executor->device, PHASE_BACKWARD, "tied table");
    executor->arena.top = executor->below_units;
    pass.tied_gradients = arena_push(pass.arena, tied_gradient_bytes(model));
    pass.loss = arena_push(pass.arena, sizeof *pass.loss); /* it was counted the first time */
    device_zero(executor->device, pass.tied_gradients, tied_gradient_bytes(model));
    device_zero(executor->device, pass.loss, sizeof *pass.loss);
    const int64_t height = executor->arena.top;

    for (int i = model->unit_count - 1; i >= 0; i--) {
        const UnitFrame *frame = &micro->frames[i];
        if (!model->units[i].uses_tied)
            continue;
        executor->arena.top = height;
        pass.input = push_copy(&pass, frame->kept_input, frame->input.bytes, frame->input.bytes);
        pass.dhidden = push_copy(&pass, frame->kept_dhidden,
                                 micro_batch_output_bytes(model, micro, i), micro->dhidden.bytes);
        open_unit(executor, &pass, &model->units[i], NULL);
        run_backward(executor, i, &pass);
        close_unit(executor, &model->units[i]);
    }
    hand_off_tied(executor, pass.tied_gradients, position);
    lap_end(executor->device, lap);
}

/* ---- The order of the calls ---- */

void executor_forward(Executor *executor, Recompute recompute) {
    const Model *model = executor->model;
    MicroBatchGroup *group = &executor->group;
    Arena *arena = &executor->arena;
    Pass *pass = &executor->pass;
    const int head = model->unit_count - 1;

    pass->training = true;
    if (model_trains_tied_span(model) && !group_defers_tied_gradient(group))
        pass->tied_gradients = arena_push(arena, tied_gradient_bytes(model));
    executor->saved_bytes =
        group_place_activations(group, recompute, arena, &executor->checkpoints);
    executor->below_units = arena->top;

    pass->tied = weights_open(executor->parameters, model->tied_span, NO_SPAN);
    for (int i = 0; i < head; i++) {
        open_unit(executor, pass, &model->units[i], &model->units[i + 1]);
        /* Backward must sum the micro-batches from first to last, and it pops the stack. */
        for (ptrdiff_t m = arrlen(group->micro_batches) - 1; m >= 0; m--)
            forward_unit(executor, i, &group->micro_batches[m]);
        close_unit(executor, &model->units[i]);
    }
    arrlast(group->micro_batches).frames[head].below_output = arena->top;
    executor->saved_bytes += arena->top - executor->below_units;
}

void executor_forward_head(Executor *executor) {
    const Model *model = executor->model;
    const Unit *head = model_head_unit(model);
    const MicroBatchGroup *group = &executor->group;
    const int64_t height = executor->arena.top;
    const Lap lap = lap_begin(executor->device, PHASE_FORWARD, head->name);
    open_unit(executor, &executor->pass, head, NULL);
    for (ptrdiff_t m = 0; m < arrlen(group->micro_batches); m++) {
        const MicroBatch *micro = &group->micro_batches[m];
        Pass pass = pass_for(executor, micro);
        pass.input =
            checkpoint_read(&executor->checkpoints, &micro->frames[model->unit_count - 1].input);
        head->forward(head, &pass);
        executor->arena.top = height;
    }
    close_unit(executor, head);
    lap_end(executor->device, lap);
}

void executor_forward_unsaved(Executor *executor) {
    const Unit *head = model_head_unit(executor->model);
    Pass pass = pass_for(executor, &executor->group.micro_batches[0]);
    const Lap lap = lap_begin(executor->device, PHASE_RECOMPUTE, "gradient cache");
    pass.training = true;
    pass.shared = arena_push(pass.arena, model_shared_bytes(pass.model, &pass.batch->shape));
    pass.input = executor_run_units(executor, &pass, 0, pass.model->unit_count - 1);
    open_unit(executor, &pass, head, NULL);
    head->forward(head, &pass);
    close_unit(executor, head);
    lap_end(executor->device, lap);
}

static MicroStep position_in(MicroStep group, ptrdiff_t micro_batch, ptrdiff_t count) {
    return (MicroStep){group.first && micro_batch == 0, group.last && micro_batch == count - 1};
}

void executor_backward(Executor *executor, MicroStep position) {
    const Model *model = executor->model;
    MicroBatchGroup *group = &executor->group;
    const ptrdiff_t count = arrlen(group->micro_batches);
    Pass *pass = &executor->pass;
    if (pass->tied_gradients)
        device_zero(executor->device, pass->tied_gradients, tied_gradient_bytes(model));

    for (int i = model->unit_count - 1; i >= model->first_trainable_unit; i--) {
        const Unit *unit = &model->units[i];
        open_unit(executor, pass, unit, i > model->first_trainable_unit ? unit - 1 : NULL);
        for (ptrdiff_t m = 0; m < count; m++)
            backward_unit(executor, i, &group->micro_batches[m], position_in(position, m, count));
    }

    for (ptrdiff_t m = 0; m < count && group_defers_tied_gradient(group); m++)
        replay_tied_units(executor, &group->micro_batches[m], position_in(position, m, count));
    if (pass->tied_gradients)
        hand_off_tied(executor, pass->tied_gradients, position);
    weights_close(executor->parameters, model->tied_span);
    gradients_flush(executor->parameters);
    checkpoints_clear(&executor->checkpoints);
}

/* ---- Outside training ---- */

const void *executor_run_units(void *context, Pass *pass, int first, int end) {
    Executor *executor = context;
    const Model *model = pass->model;
    void *outputs[2];
    for (int turn = 0; turn < 2; turn++)
        outputs[turn] = arena_push(
            pass->arena, largest_output_bytes(model, &pass->batch->shape, first + turn, end, 2));

    pass->tied = weights_open(executor->parameters, model->tied_span, NO_SPAN);
    for (int i = first; i < end; i++) {
        const Unit *unit = &model->units[i];
        open_unit(executor, pass, unit, i + 1 < end ? unit + 1 : NULL);
        pass->output = outputs[(i - first) % 2];
        range_begin(pass->device, unit->name);
        unit_evaluate(unit, pass);
        range_end(pass->device);
        close_unit(executor, unit);
        pass->input = pass->output;
    }
    weights_close(executor->parameters, model->tied_span);
    return pass->output;
}

const void *executor_evaluate(Executor *executor) {
    Pass pass = pass_for(executor, &executor->group.micro_batches[0]);
    pass.shared = arena_push(pass.arena, model_shared_bytes(pass.model, &pass.batch->shape));
    return executor_run_units(executor, &pass, 0, pass.model->unit_count);
}

Generator executor_generator(Executor *executor, SearchOptions search) {
    return (Generator){.device = executor->device,
                       .model = executor->model,
                       .arena = &executor->arena,
                       .run_units = executor_run_units,
                       .context = executor,
                       .search = search};
}
