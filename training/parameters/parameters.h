/* The model's weights, gradients and optimizer state, wherever the settings put them: on the
 * device, on the host, on disk or on other ranks. The executor asks for a span and never learns
 * where it was. A frozen span has only weights, in the model's type.
 *
 *     const void *weights = weights_open(parameters, span, next_span);
 *     void *gradient = gradient_open(parameters, span);
 *     ... queue the unit's backward ...
 *     weights_close(parameters, span);
 *     gradient_hand_off(parameters, span, micro_step);
 *
 * Any span may be NO_SPAN. Everything is queued; a call waits only for work on the host. */
#pragma once

#include "backend/memory.h"
#include "training/plan.h"
#include "zero/state.h"

typedef struct Parameters Parameters;

/* The numbers that change from step to step. Ops read them from device memory, so that steps whose
 * batches have one shape queue exactly the same work. */
typedef struct {
    Rule rule;
    double loss_scale;
    float loss_weight; /* the loss scale over the count of labels in the step, on all ranks */
} StepScalars;

/* Takes its memory from `memory`, and is freed before that is closed. NULL on error. */
Parameters *parameters_new(Memory *memory, const Plan *plan, Error *error);
void parameters_free(Parameters *parameters); /* takes NULL */

/* The span's weights on the device, valid until weights_close. Starts fetching `next`, which must
 * be the next trainable or frozen span to be opened. One of each kind may be open beside the tied
 * span. */
const void *weights_open(Parameters *parameters, int span, int next);
void weights_close(Parameters *parameters, int span);

/* Whether opening a span for the second time since the last update queues nothing at all. */
bool weights_stay_on_device(const Parameters *parameters);

/* Where backward writes the span's gradient. One at a time, and each span once a micro-batch. In
 * layer-major order, all the micro-batches of one span come together. */
void *gradient_open(Parameters *parameters, int span);
void gradient_hand_off(Parameters *parameters, int span, MicroStep micro_step);
void gradients_flush(Parameters *parameters); /* after a micro-batch's last hand-off */

/* On the device: the head adds to it, and each update empties it. */
double *parameters_loss(const Parameters *parameters);

/* Uploads them, once a step and before its first backward pass. */
void parameters_set_scalars(Parameters *parameters, const StepScalars *scalars);

/* On the device; NULL when the run does not train. */
const float *parameters_loss_weight(const Parameters *parameters);

/* Checks the step's gradients and, unless one overflowed, applies the rule. */
void parameters_update(Parameters *parameters, double clip);

/* Waits for the last gradient check, but not for the update that follows it. */
GradStats parameters_grad_stats(Parameters *parameters);

/* The share of the parameters whose optimizer is off the device. */
double parameters_offloaded_share(const Parameters *parameters);

/* The bytes that this rank's collectives move in a training step, as Ranks counts them. */
int64_t parameters_traffic(const Parameters *parameters, const Plan *plan);

/* These wait for all queued work. */

/* Reads or fills this rank's shards of an array, span by span. After filling the master weights,
 * call parameters_publish, and only then fill ARRAY_DELAYED. ARRAY_WEIGHTS covers just the spans
 * that do not train, because they or the whole run are frozen, and the other arrays just the rest.
 */
MUST_CHECK bool parameters_visit(Parameters *parameters, const Visitor *visitor, Error *error);

/* Reads a whole array in order on rank 0. The other ranks send it their shards. */
MUST_CHECK bool parameters_gather(Parameters *parameters, const Visitor *visitor, Error *error);

/* Makes the weights those of the master weights: after loading, and to end a delayed update. */
void parameters_publish(Parameters *parameters);

/* Under delayed_update, a forward pass sees weights that are one update old. This swaps them for
 * the newest, and a second call swaps them back, which must happen before the next training step.
 */
void parameters_swap_delayed(Parameters *parameters);
