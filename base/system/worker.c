#include "base/system/worker.h"

#include <pthread.h>
#include <string.h>

#include "base/alloc.h"
#include "base/error.h"

typedef struct Job {
    struct Job *next;
    JobFn *run;
    max_align_t payload[];
} Job;

struct Worker {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t posted, progressed;
    Job *first, *last;
    Ticket issued, done;
    Ticket awaited; /* the earliest that a sleeping thread waits for; 0 if none does */
    bool stopping;
};

/* Marks the previous job as done, and waits for the next. Returns NULL when the worker should
 * end. */
static Job *next_job(Worker *worker, bool finished_one) {
    CHECK_ERRNO(pthread_mutex_lock(&worker->lock));
    worker->done += finished_one;
    /* Waking a thread costs more than a small job does, so none is woken before its time. */
    if (worker->awaited && worker->done >= worker->awaited) {
        worker->awaited = 0;
        CHECK_ERRNO(pthread_cond_broadcast(&worker->progressed));
    }
    while (!worker->first && !worker->stopping)
        CHECK_ERRNO(pthread_cond_wait(&worker->posted, &worker->lock));
    Job *job = worker->first;
    if (job)
        worker->first = job->next;
    CHECK_ERRNO(pthread_mutex_unlock(&worker->lock));
    return job;
}

static void *work(void *worker) {
    for (Job *job = next_job(worker, false); job; job = next_job(worker, true)) {
        job->run(job->payload);
        free(job);
    }
    return NULL;
}

Worker *worker_start(const char *name) {
    Worker *worker = NEW(Worker, 1);
    CHECK_ERRNO(pthread_mutex_init(&worker->lock, NULL));
    CHECK_ERRNO(pthread_cond_init(&worker->posted, NULL));
    CHECK_ERRNO(pthread_cond_init(&worker->progressed, NULL));
    CHECK_ERRNO(pthread_create(&worker->thread, NULL, work, worker));
    /* The name only helps in debugging, and setting it fails without /proc. */
    (void)pthread_setname_np(worker->thread, name);
    return worker;
}

void worker_stop(Worker *worker) {
    if (!worker)
        return;
    CHECK_ERRNO(pthread_mutex_lock(&worker->lock));
    worker->stopping = true;
    CHECK_ERRNO(pthread_cond_signal(&worker->posted));
    CHECK_ERRNO(pthread_mutex_unlock(&worker->lock));
    CHECK_ERRNO(pthread_join(worker->thread, NULL));
    CHECK_ERRNO(pthread_cond_destroy(&worker->progressed));
    CHECK_ERRNO(pthread_cond_destroy(&worker->posted));
    CHECK_ERRNO(pthread_mutex_destroy(&worker->lock));
    free(worker);
}

Ticket worker_post(Worker *worker, JobFn *run, const void *job, size_t bytes) {
    Job *copy = xmalloc(sizeof *copy + bytes);
    copy->next = NULL;
    copy->run = run;
    memcpy(copy->payload, job, bytes);

    CHECK_ERRNO(pthread_mutex_lock(&worker->lock));
    *(worker->first ? &worker->last->next : &worker->first) = copy;
    worker->last = copy;
    Ticket ticket = ++worker->issued;
    CHECK_ERRNO(pthread_cond_signal(&worker->posted));
    CHECK_ERRNO(pthread_mutex_unlock(&worker->lock));
    return ticket;
}

Ticket worker_latest(Worker *worker) {
    CHECK_ERRNO(pthread_mutex_lock(&worker->lock));
    Ticket ticket = worker->issued;
    CHECK_ERRNO(pthread_mutex_unlock(&worker->lock));
    return ticket;
}

void worker_wait(Worker *worker, Ticket ticket) {
    CHECK_ERRNO(pthread_mutex_lock(&worker->lock));
    while (worker->done < ticket) {
        if (!worker->awaited || ticket < worker->awaited)
            worker->awaited = ticket;
        CHECK_ERRNO(pthread_cond_wait(&worker->progressed, &worker->lock));
    }
    CHECK_ERRNO(pthread_mutex_unlock(&worker->lock));
}
