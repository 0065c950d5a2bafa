/* The step loop. */
#pragma once

#include "config/config.h"
#include "reports/step_log.h"
#include "training/engine.h"
#include "training/interrupts.h"
#include "training/loss_scaler.h"
#include "training/sampler.h"

/* How far a run has come. With the Parameters, it is all the state that there is. */
typedef struct {
    int64_t step;    /* steps done, skipped ones too */
    int64_t applied; /* those that changed the weights */
    int64_t skipped_in_a_row, bad_losses_in_a_row;
    LossScaler scaler;
    /* Sums over the steps done; the loss over those where it was finite. */
    double loss, flops, seconds;
    int64_t losses, samples;
} Progress;

/* Borrows all that it points to. */
typedef struct {
    const Config *config;
    const Plan *plan;
    Engine *engine;
    /* Optional. Called for each step, once its result is known and `progress` includes it. */
    bool (*on_step)(void *context, const StepRecord *record, Error *error);
    void *context;
    Sampler sampler;
    int64_t total_steps;
    Progress progress;
    Interrupt interrupt; /* that ended the last trainer_run */
    bool diverged;       /* training has failed because the loss or the gradients were not finite */
} Trainer;

/* Sets the sampler, the length of the run and the progress at its start, for steps of `batch`
 * examples. The caller sets `config` and `plan` before, and `engine` before the first step. */
MUST_CHECK bool trainer_prepare(Trainer *trainer, const Dataset *dataset, int64_t batch,
                                Error *error);

/* Trains until `until` steps are done, or one step past an interrupt, and returns when their
 * results are known and logged. */
MUST_CHECK bool trainer_run(Trainer *trainer, int64_t until, Error *error);

double trainer_epoch(const Trainer *trainer);

/* In steps; 0 if it is never due. */
int64_t trainer_period(const Trainer *trainer, Cadence cadence);

/* The first step after the current one at which `cadence` is due; INT64_MAX if it never is. */
int64_t trainer_next_due(const Trainer *trainer, Cadence cadence);
