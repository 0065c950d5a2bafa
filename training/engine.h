/* A model on a device, with all the memory that it will ever need. It packs batches and moves
 * them and their results across the bus, and leaves running them to its Executor, which the planner
 * also runs by itself on a dry device.
 *
 *     engine_forward(engine, examples, count, 1);
 *     parameters_set_scalars(engine_parameters(engine), &scalars);
 *     engine_backward(engine, (MicroStep){.first = true, .last = true});
 *     parameters_update(engine_parameters(engine), clip);
 *
 * Calls queue work and return, so the host packs the next batch while the device runs this one. A
 * rank with no examples passes a count of 0, and still takes part in every collective. */
#pragma once

#include "training/probe.h"

typedef struct Engine Engine;

/* Borrows the device and all that `plan` points to. NULL on error. */
Engine *engine_new(Device *device, const Plan *plan, Error *error);
void engine_free(Engine *engine); /* takes NULL */

/* What engine_new takes besides the parameters. */
Footprint engine_footprint(DeviceKind kind, const Plan *plan, Probe *probe);

/* The most bytes that have been in use at once. */
int64_t engine_peak(const Engine *engine, Place place);

Parameters *engine_parameters(Engine *engine);

/* The observer is borrowed until this is called again, with NULL. */
void engine_observe(Engine *engine, const UnitObserver *observer);

/* Runs a group of at most plan_group_size micro-batches, which take the examples in order. Those
 * for which none are left are empty. See executor_backward for `position`. */
void engine_forward(Engine *engine, const Example *examples, int32_t count, int32_t micro_batches);
void engine_backward(Engine *engine, MicroStep position);

/* For a head that embeds texts, these come before a step's first backward, as
 * training/embedding/gradient_cache.h explains. The first borrows the examples of all ranks until
 * the last. In between, either give each micro-batch to engine_embed, which keeps no activations,
 * or call engine_embed_group after the engine_forward of a group that has them all. */
void engine_begin_embedding(Engine *engine, const Example *examples, int32_t count);
void engine_embed(Engine *engine, const Example *examples, int32_t count);
void engine_embed_group(Engine *engine);
void engine_take_step_loss(Engine *engine);

/* Queues an evaluation. At most two may be waiting for engine_output, which gives the head's output
 * for the older, in host memory that is valid until the next call of either. */
void engine_evaluate(Engine *engine, const Example *examples, int32_t count);
const void *engine_output(Engine *engine);

/* Waits for the evaluations since the last call, and returns the sum of this rank's losses. */
double engine_take_loss(Engine *engine);

/* As generator_run in model/generate/generate.h, with the plan's search. Waits for the result. */
bool engine_generate(Engine *engine, const Example *examples, int32_t count, int32_t *ids,
                     int32_t *lengths, float *log_probs);
