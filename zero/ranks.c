#include "zero/ranks.h"

#include "base/alloc.h"

void ranks_broadcast(Ranks *ranks, void *message, int64_t bytes) {
    if (ranks->rank > 0)
        ranks->collectives->receive(ranks, 0, message, bytes);
    for (int rank = 1; rank < ranks->count && ranks->rank == 0; rank++)
        ranks->collectives->send(ranks, rank, message, bytes);
}

void ranks_min(Ranks *ranks, int64_t *values, int count) {
    const int64_t bytes = count * (int64_t)sizeof *values;
    int64_t *theirs = NEW(int64_t, count);
    if (ranks->rank > 0)
        ranks->collectives->send(ranks, 0, values, bytes);
    for (int rank = 1; rank < ranks->count && ranks->rank == 0; rank++) {
        ranks->collectives->receive(ranks, rank, theirs, bytes);
        for (int i = 0; i < count; i++)
            values[i] = min64(values[i], theirs[i]);
    }
    free(theirs);
    ranks_broadcast(ranks, values, bytes);
}
