#include "training/micro_batch.h"

#include <string.h>

#include "base/containers.h"

/* What takes turns in a set of slots. A unit's input and output are in use together, so the inputs
 * of even and odd units have a set each. */
typedef enum {
    SLOTS_EVEN_INPUTS,
    SLOTS_ODD_INPUTS,
    SLOTS_DHIDDEN,
    SLOTS_SHARED,
    SLOTS_SHARED_GRADIENTS,
    SLOT_SET_COUNT,
} SlotSet;

_Static_assert(CHECKPOINT_SLOTS == SLOT_SET_COUNT * MICRO_BATCHES_ON_DEVICE, "a slot for each");

/* The first micro-batch has a slot of its own, and the others rotate through the rest. Two that run
 * one after the other then never share a slot, even where one unit ends and the next begins. */
static CheckpointSlot *slot_for(Checkpoints *checkpoints, SlotSet set, ptrdiff_t micro_batch) {
    const ptrdiff_t turn = micro_batch ? 1 + (micro_batch - 1) % (MICRO_BATCHES_ON_DEVICE - 1) : 0;
    return &checkpoints->slots[(ptrdiff_t)set * MICRO_BATCHES_ON_DEVICE + turn];
}

int64_t micro_batch_output_bytes(const Model *model, const MicroBatch *micro, int unit) {
    return model->units[unit].output_bytes(model, &micro->batch.shape);
}

int64_t largest_output_bytes(const Model *model, const BatchShape *shape, int first, int end,
                             int step) {
    int64_t largest = 0;
    for (int unit = first; unit < end; unit += step)
        largest = max64(largest, model->units[unit].output_bytes(model, shape));
    return largest;
}

int units_to_recompute(const Model *model, int layers) {
    int count = 0;
    for (int unit = 0; unit < model->unit_count; unit++)
        if (model->units[unit].layer >= 0 && model->units[unit].layer < layers)
            count = unit + 1;
    return count;
}

/* The inputs of the units below this go through slots. The input of the first unit that is not
 * recomputed is worth sending only when there is one for each of several micro-batches. */
static int first_unit_kept_on_device(const MicroBatchGroup *group) {
    if (!group->on_host || group->recomputed_units == 0)
        return 0;
    return group->recomputed_units + group->layer_major;
}

/* The buffers that a micro-batch carries from unit to unit. */
static void place_carried(const MicroBatchGroup *group, MicroBatch *micro, Arena *arena,
                          Checkpoints *checkpoints) {
    const Model *model = group->model;
    const BatchShape *shape = &micro->batch.shape;
    const struct {
        Checkpoint *checkpoint;
        SlotSet set;
        int64_t bytes;
    } carried[] = {
        {&micro->shared, SLOTS_SHARED, model_shared_bytes(model, shape)},
        {&micro->shared_gradients, SLOTS_SHARED_GRADIENTS,
         model_shared_gradient_bytes(model, shape)},
        {&micro->dhidden, SLOTS_DHIDDEN,
         largest_output_bytes(model, shape, 0, model->unit_count - 1, 1)},
    };
    for (int i = 0; i < COUNT_OF(carried); i++) {
        Checkpoint *checkpoint = carried[i].checkpoint;
        *checkpoint = (Checkpoint){.bytes = carried[i].bytes};
        if (micro->shares_slots)
            checkpoint_assign(checkpoint,
                              slot_for(checkpoints, carried[i].set, micro - group->micro_batches));
        if (!checkpoint->slot)
            checkpoint->device = arena_push(arena, checkpoint->bytes);
    }
}

static void place_inputs(const MicroBatchGroup *group, MicroBatch *micro, Arena *arena,
                         Checkpoints *checkpoints) {
    const Model *model = group->model;
    const int first_kept = first_unit_kept_on_device(group);

    /* Backward never reaches the units below the first trainable one, so their inputs take turns in
     * two buffers. */
    const int first_brief = (int)max64(first_kept, 1);
    void *brief[2];
    for (int unit = first_brief; unit < first_brief + 2; unit++)
        brief[unit % 2] =
            arena_push(arena, largest_output_bytes(model, &micro->batch.shape, unit - 1,
                                                   model->first_trainable_unit - 1, 2));

    for (int unit = 1; unit < model->unit_count; unit++) {
        Checkpoint *input = &micro->frames[unit].input;
        input->bytes = micro_batch_output_bytes(model, micro, unit - 1);
        if (unit < first_kept)
            checkpoint_assign(input,
                              slot_for(checkpoints, unit % 2 ? SLOTS_ODD_INPUTS : SLOTS_EVEN_INPUTS,
                                       micro - group->micro_batches));
        else if (unit < model->first_trainable_unit)
            input->device = brief[unit % 2];
    }
}

static void place_kept_copies(const Model *model, MicroBatch *micro, Arena *arena) {
    for (int unit = 0; unit < model->unit_count; unit++) {
        UnitFrame *frame = &micro->frames[unit];
        if (!model->units[unit].uses_tied)
            continue;
        if (frame->input.bytes > 0)
            frame->kept_input = arena_push(arena, frame->input.bytes);
        if (!model->units[unit].loss)
            frame->kept_dhidden = arena_push(arena, micro_batch_output_bytes(model, micro, unit));
    }
}

int64_t group_place_activations(MicroBatchGroup *group, Recompute recompute, Arena *arena,
                                Checkpoints *checkpoints) {
    const Model *model = group->model;
    const ptrdiff_t count = arrlen(group->micro_batches), frames = count * model->unit_count;
    group->recomputed_units = units_to_recompute(model, recompute.layers);
    group->on_host = recompute.on_host;
    arrsetlen(group->frames, frames);
    memset(group->frames, 0, (size_t)frames * sizeof *group->frames);

    for (ptrdiff_t i = 0; i < count; i++) {
        MicroBatch *micro = &group->micro_batches[i];
        micro->frames = group->frames + i * model->unit_count;
        micro->shares_slots = group->on_host && count > MICRO_BATCHES_ON_DEVICE && i > 0;
        place_carried(group, micro, arena, checkpoints);
    }
    const int64_t below_inputs = arena->top;
    for (ptrdiff_t i = 0; i < count; i++) {
        place_inputs(group, &group->micro_batches[i], arena, checkpoints);
        if (group_defers_tied_gradient(group))
            place_kept_copies(model, &group->micro_batches[i],
                              group->on_host ? &checkpoints->host : arena);
    }
    checkpoints_place(checkpoints, arena);
    return arena->top - below_inputs;
}
