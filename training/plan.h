/* Everything that decides how much memory a run takes: its batch sizes and lengths, and where its
 * state is kept. The planner tries many plans, and the engine is built from the one that it chose.
 * A plan is a plain value that borrows all it points to. */
#pragma once

#include "backend/search/options.h"
#include "config/memory_settings.h"
#include "data/spec.h"
#include "model/packing.h"
#include "zero/partition.h"

/* Rows of a batch are numbered in 32 bits. */
enum { MOST_BATCH_TOKENS = 1 << 30 };

typedef struct {
    const Model *model;
    const Partition *partition;
    Ranks *ranks;
    int stage; /* ZeRO's */

    RuleKind rule;
    DType moment_type;
    int32_t share;       /* of a step's samples, on each rank; 0 when the run does not train */
    int32_t micro_batch; /* at most `share` */
    Lengths longest;

    int32_t eval_batch; /* 0 when the run neither evaluates nor predicts */
    Lengths eval_longest;
    SearchOptions search; /* max_tokens is 0 when nothing is generated */

    bool cudnn, deterministic; /* of attention */

    MemorySettings memory;
    bool adaptive; /* a batch recomputes only as many of the layers as it needs to fit */
    /* All of a step's micro-batches go through a unit before the next unit, so that weights and
     * gradients cross the bus once a step. Otherwise each goes through the whole model in turn. */
    bool layer_major;
} Plan;

/* Each token of each beam is a row of the decoder's cache, numbered in 32 bits. */
static inline int64_t most_searched_sources(const SearchOptions *search) {
    return INT32_MAX / max64((int64_t)search->beams * search->max_tokens, 1);
}

/* Where a rank's part of a step of `count` examples starts. */
static inline int32_t rank_first_example(int32_t count, int rank, int ranks) {
    return (int32_t)((int64_t)count * rank / ranks);
}

static inline bool plan_trains(const Plan *plan) {
    return plan->share > 0;
}

static inline int32_t plan_micro_batches(const Plan *plan) {
    return plan_trains(plan) ? (int32_t)ceil_div(plan->share, plan->micro_batch) : 0;
}

/* With one micro-batch the two orders are the same. */
static inline bool plan_is_layer_major(const Plan *plan) {
    return plan->layer_major && plan_micro_batches(plan) > 1;
}

/* The value of accumulation_order that the plan amounts to. */
static inline const char *plan_order_name(const Plan *plan) {
    return plan_is_layer_major(plan) ? "layer_major" : "batch_major";
}

/* How many micro-batches are under way together. */
static inline int32_t plan_group_size(const Plan *plan) {
    return plan_is_layer_major(plan) ? plan_micro_batches(plan) : 1;
}

/* Of the longest batch. */
static inline int plan_recomputed_layers(const Plan *plan) {
    return plan->memory.recompute
               ? (int)min64(plan->memory.recompute_layers, plan->model->layer_count)
               : 0;
}

static inline BatchShape plan_longest_batch(const Plan *plan) {
    return batch_longest(plan->model, plan->micro_batch, plan->longest.source,
                         plan->longest.target);
}

static inline BatchShape plan_longest_eval_batch(const Plan *plan) {
    return batch_longest(plan->model, plan->eval_batch, plan->eval_longest.source,
                         plan->eval_longest.target);
}
