/* Shares numbered jobs among child processes. A worker takes one job after another, so what it has
 * loaded, such as a GPU's context, serves them all. If a job ends its worker, only that job is
 * lost, and a new worker takes the next. */
#pragma once

#include "base/error.h"

typedef struct {
    /* Called in each worker before its first job. `worker` is in [0, count). May be NULL. */
    void (*prepare)(void *context, int worker);
    /* Called in a worker. Only what it writes to workers_share's memory reaches the parent. It
     * returns false to make the worker end, as after a failure that may have left it unfit. */
    bool (*run)(void *context, int64_t job);
    /* Called in the parent for a job that ended its worker, with the reason. */
    void (*on_lost)(void *context, int64_t job, const Error *reason);
    void *context;
    int count;
} Workers;

/* Does jobs 0 to job_count - 1, and returns 0 when all workers have ended. SIGHUP, SIGINT and
 * SIGTERM are passed on to them; no job starts after that, and the signal's number is returned.
 * The caller must not have started a thread or used a GPU. */
int workers_run(const Workers *workers, int64_t job_count);

/* Zeroed memory that the caller shares with the workers that it starts later. */
void *workers_share(size_t bytes);
void workers_unshare(void *memory, size_t bytes); /* takes NULL */
