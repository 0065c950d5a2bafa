/* The processes that train one model together, and what they can do as a group. Every rank makes
 * the same calls in the same order, from one thread. A call that fails ends the program. */
#pragma once

#include "backend/backend.h"

typedef struct Ranks Ranks;

typedef struct {
    int64_t first, count;
} Range;

/* NCCL between GPUs, MPI between CPU ranks. */
typedef struct {
    /* On device memory, in place, queued on STREAM_COLLECTIVE. `ranges` has an entry for each rank,
     * maybe empty, and outlives the ranks. */
    void (*all_reduce)(Ranks *, DType, void *array, int64_t count);
    void (*reduce_scatter)(Ranks *, DType, void *array, const Range *ranges);
    void (*all_gather)(Ranks *, DType, void *array, const Range *ranges);
    void (*sum_doubles)(Ranks *, double *array, int64_t count);

    /* On host memory; these return when they are done. Messages go to or from rank 0. */
    void (*send)(Ranks *, int to, const void *message, int64_t bytes);
    void (*receive)(Ranks *, int from, void *message, int64_t bytes);
} Collectives;

struct Ranks {
    int rank, count;
    int neighbours;                 /* ranks on this machine, this one included */
    const Collectives *collectives; /* NULL for a rank alone, or one that is only planned */
};

/* Replaces each value by its least over all ranks. */
void ranks_min(Ranks *ranks, int64_t *values, int count);

/* Gives every rank the bytes that rank 0 has. */
void ranks_broadcast(Ranks *ranks, void *message, int64_t bytes);
