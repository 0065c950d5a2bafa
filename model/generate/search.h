/* The host's side of a search that runs on the device (backend/search/ops.h): it lays out the
 * memory, starts the search, learns which sources are done, and fetches the outputs. */
#pragma once

#include "backend/arena.h"
#include "backend/backend.h"

/* Its memory is on two arenas of the caller's. */
typedef struct {
    Device *device;
    SearchState search; /* for the ops */
    /* The same arrays in pinned memory, as far as they pass between host and device. The batch's
     * list of sources has two halves there, so that one can be written while the other is sent. */
    SearchState staged;
    SearchOptions options; /* with its lists on the host */

    Event *stepped, *fetched[2];
    bool *done; /* [source_count], as far as the host has learnt */
    int32_t batches_sent;
} Searcher;

/* Takes the memory for `count` sources, and touches none of it, so the arenas may be dry. */
Searcher searcher_carve(Device *device, Arena *arena, Arena *staging, SearchOptions options,
                        int32_t vocabulary, int32_t count);

/* Queues the start, with all sources in the batch. Source i has the rows offsets[i] to
 * offsets[i + 1] - 1 of the cross cache. searcher_finish frees what this takes. */
void searcher_start(Searcher *searcher, const int32_t *offsets);

/* Call this once a step has been queued. It fetches which searches that step ends, beside the
 * later steps. */
void searcher_watch(Searcher *searcher, int32_t step);

/* Waits for that step alone, and returns how many searches go on after it. Call it for each step in
 * turn, before the step after the next is queued. */
int32_t searcher_await(Searcher *searcher, int32_t step);

/* Takes the sources that are known to be done out of the batch of the steps to come. Call it at
 * most once after each searcher_await. */
void searcher_shrink_batch(Searcher *searcher);

/* Waits for the device. Row i of `ids`, which is [count, max_tokens], gets lengths[i] tokens, and
 * the optional scores[i] the sum of their scores. Returns false if some logits were not finite. */
bool searcher_finish(Searcher *searcher, int32_t *ids, int32_t *lengths, float *scores);
