/* The process's one pool of compute threads.
 *
 * Work comes as numbered blocks whose bounds the caller fixes, so results never depend on how
 * many threads there are or on which took a block. */
#pragma once

#include "base/common.h"

/* `thread` is in [0, threads_count()), and no two blocks of one call run under it at once. */
typedef void BlockFn(void *context, int64_t block, int thread);

/* Runs blocks 0 to count - 1 and returns when all are done; the caller takes part. Calls from
 * several threads take turns. A block must not call it. */
void threads_run(int64_t count, BlockFn *run, void *context);

/* BALLAST_THREADS, else the cores that this process may use (affinity and cgroup quota). */
int threads_count(void);
