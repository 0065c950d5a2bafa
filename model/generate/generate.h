/* Generation for T5: a batch of sources is encoded once, and then decoded a token at a time over a
 * key-value cache, by greedy or beam search. The search runs on the device too. */
#pragma once

#include "backend/search/options.h"
#include "model/packing.h"

/* Runs units `first` to end - 1 forward, with their weights. It may leave things on the arena. */
typedef const void *RunUnitsFn(void *context, Pass *pass, int first, int end);

/* Borrows all that it points to. The arena is left at the height where it was found. */
typedef struct {
    Device *device;
    const Model *model;
    Arena *arena;
    RunUnitsFn *run_units;
    /* Optional, for ranks that must run the same units: returns whether any of them has more to do.
     */
    bool (*any_rank)(void *context, bool has_more);
    void *context;
    SearchOptions search;
    /* Whether run_units finds all weights on the device, and so queues nothing but ops. */
    bool weights_stay;
    void *staging; /* pinned host memory, of generate_staging_bytes */
    /* Optional, [count], on the host: gets the log probability of each output under the search's
     * rules. It is NaN where search_needs_logits holds, since that search never sees any. */
    float *log_probs;
} Generator;

/* For batches of at most `sequences` sources of at most `length` tokens. */
int64_t generate_staging_bytes(const Model *model, SearchOptions search, int32_t sequences,
                               int32_t length);

/* On a dry device, takes the arena as high as any such batch can. Needs no staging. */
void generate_rehearse(const Generator *generator, int32_t sequences, int32_t length);

/* Row i of `ids`, which is [count, search.max_tokens], gets lengths[i] tokens: what follows the
 * start token, with the end token if it was reached. The examples' targets are not read.
 * `count` may be 0. Returns false if the score of some token was not finite. */
bool generator_run(const Generator *generator, const Example *examples, int32_t count, int32_t *ids,
                   int32_t *lengths);
