/* Activation checkpoints on the host. The inputs of recomputed units take turns in two slots on the
 * device: each leaves while its unit runs, and comes back while the unit above it runs backward.
 * Device memory for them is then the same at any depth. */
#pragma once

#include "backend/memory.h"

typedef struct {
    Device *device;
    Arena host; /* pinned; the owner provides it */
    Event *computed;
    struct {
        Event *left, *back;
    } slots[2];
} Checkpoints;

/* One unit's input. */
typedef struct {
    void *device, *host;
    int64_t bytes;
    int slot;
} Checkpoint;

Checkpoints checkpoints_new(Memory *memory);

/* Forward: the compute stream may write the slot after `reserve`, and has done so before `send`. */
void checkpoint_reserve(Checkpoints *checkpoints, const Checkpoint *checkpoint);
void checkpoint_send(Checkpoints *checkpoints, Checkpoint *checkpoint);

/* Backward: the compute stream is done with the slot before `fetch`, and may read it after `use`.
 */
void checkpoint_fetch(Checkpoints *checkpoints, const Checkpoint *checkpoint);
void checkpoint_use(Checkpoints *checkpoints, const Checkpoint *checkpoint);

/* After backward: frees the host's copies and both slots. */
void checkpoints_clear(Checkpoints *checkpoints);
