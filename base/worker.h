/* A thread that runs jobs in the order they were posted: the host's counterpart of a stream.
 *
 *     Ticket read = worker_post(disk, read_block, &job, sizeof job);
 *     ...
 *     worker_wait(disk, read);
 *
 * Any thread may post and wait. */
#pragma once

#include "base/common.h"

typedef struct Worker Worker;
typedef void JobFn(void *job);

/* Counts a worker's jobs from 1, so waiting for ticket 0 returns at once. */
typedef int64_t Ticket;

/* `name` shows in debuggers; at most 15 characters. Free the result with worker_stop. */
Worker *worker_start(const char *name);

/* Finishes the jobs, then frees the worker. Takes NULL. */
void worker_stop(Worker *worker);

/* Queues `run` on a copy of `job`. Never blocks. */
Ticket worker_post(Worker *worker, JobFn *run, const void *job, size_t bytes);

/* The ticket of the newest job. */
Ticket worker_latest(Worker *worker);

/* Returns once that job, and so each one before it, has finished. */
void worker_wait(Worker *worker, Ticket ticket);

static inline void worker_drain(Worker *worker) {
    worker_wait(worker, worker_latest(worker));
}
