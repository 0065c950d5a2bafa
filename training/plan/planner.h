/* Decides a run's Plan: finds this machine's limits, counts the bytes of the plan that the config
 * asks for, and adds memory settings if that does not fit. */
#pragma once

#include "data/dataset.h"
#include "training/engine.h"
#include "training/plan/hardware.h"

/* What is to be planned. The planner borrows the model and the ranks until it is closed. */
typedef struct {
    const Config *config;
    const Model *model;
    const DataSpec *spec;
    SearchOptions search; /* zeros unless the task generates */
    const Dataset *train; /* NULL when the training data is not open */
    Ranks *ranks;
    DeviceKind kind;
    Device *device;     /* NULL to plan for another machine */
    const GpuInfo *gpu; /* NULL for the CPU, or if nothing is known of the GPU */
} PlanRequest;

/* Starts as zeros. Call planner_close whether or not planner_open succeeded. */
typedef struct {
    DeviceKind kind;
    Hardware hardware;
    Lengths mean; /* of the training examples; the longest allowed if they were not read */
    bool mean_is_known;
    int64_t steps;   /* of the whole run; 0 if that depends on data that was not read */
    bool may_choose; /* "memory" is "auto" */
    Probe *probe;
    Partition *partition;
    BatchSize batch;     /* as the config gives it */
    Plan asked, chosen;  /* before and after the planner's additions */
    Footprint footprint; /* of `chosen`, on the fullest rank */
    bool fits;
} Planner;

/* A plan that does not fit is no error here: see `fits`. */
MUST_CHECK bool planner_open(Planner *planner, const PlanRequest *request, Error *error);
void planner_close(Planner *planner);

/* Logs a line on each setting that the planner added, or that has no effect. */
void planner_explain(const Planner *planner);

/* For a plan that does not fit: names the bytes needed, and settings that would fit. Returns false.
 */
bool planner_refuse(const Planner *planner, Error *error);

Footprint planner_measure_rank(const Planner *planner, const Plan *plan, int rank);

/* The most that any rank has in each place, so that all ranks decide alike. */
Footprint planner_measure(const Planner *planner, const Plan *plan);

bool planner_fits(const Planner *planner, const Footprint *footprint);

/* Whether the chosen plan takes most of some limit, or the one that was asked for would. */
bool planner_is_tight(const Planner *planner);

/* Drops host checkpoints where their two slots would take more of the device than they free. */
void planner_drop_useless(const Planner *planner, Plan *plan);

/* Keeps what the user gave in `asked`, and adds the fastest settings that make it fit: none, if it
 * fits already. False when there are no such settings. */
bool planner_choose(const Planner *planner, const Plan *asked, Plan *chosen);

/* Under accumulation_order auto, makes a plan layer-major where that fits and is faster. If the
 * planner may choose, it may also recompute more in order to make that fit. */
void planner_choose_order(const Planner *planner, Plan *plan);

/* The largest micro-batch that fits with these settings: 0 if none does, -1 with no limit. */
int32_t planner_largest_batch(const Planner *planner, const Plan *plan);

/* The estimated time of a training step with examples of the usual lengths. */
double planner_step_seconds(const Planner *planner, const Plan *plan);
