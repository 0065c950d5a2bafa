/* Checks the promise that memory settings never change the result, on either back end. */
#pragma once

#include "base/common.h"

/* Trains in this process, with dropout, clipping and a step that is forced to overflow. Returns a
 * hash of each step's loss and of the bits of the final master weights. */
uint64_t trained_bits(const char *arguments);

/* Compares the plain run with every combination of recomputation, host checkpoints, optimizer
 * offload and weight offload, with one micro-batch and with three. */
void check_every_placement(const char *arguments);

/* Does the same for each optimizer, but only for two combinations, which include partial offload
 * and partial recomputation. */
void check_every_optimizer(const char *arguments);

/* Checks that a delayed update gives the same bits wherever the state lives, and that they differ
 * from the plain run's. */
void check_delayed_update(const char *arguments);

/* Layer-major accumulation against batch-major, with 3 and with 8 micro-batches, under the settings
 * that change what it does. */
void check_layer_major(const char *arguments);

/* Memory settings, for a run with the flags in `tuning`, which freeze tensors or add adapters. */
void check_tuning(const char *arguments, const char *tuning);
