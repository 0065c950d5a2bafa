#include "commands/search/workers.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"

enum { NO_JOB = -1 };

typedef struct {
    int64_t job;
    Error fatal; /* what fatal_error() said; its status is 0 if it was not called */
} WorkerSlot;

/* The parent and its workers all see this. */
typedef struct {
    _Atomic int64_t next_job;
    WorkerSlot slots[];
} JobBoard;

typedef struct {
    const Workers *workers;
    int64_t job_count;
    JobBoard *board;
    pid_t *processes; /* a worker's entry is 0 once it has ended */
    int running, stopped_by;
    sigset_t signals_before;
} WorkerPool;

void *workers_share(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        fatal_error("no memory to share with the workers: %s", strerror(errno));
    return memory;
}

void workers_unshare(void *memory, size_t bytes) {
    ASSERT(!memory || munmap(memory, bytes) == 0);
}

static WorkerSlot *own_slot; /* in a worker */

static void keep_fatal_error(const Error *error) {
    own_slot->fatal = *error;
}

__attribute__((noreturn)) static void work(const WorkerPool *pool, int worker) {
    const Workers *workers = pool->workers;
    own_slot = &pool->board->slots[worker];
    fatal_error_through(keep_fatal_error);
    if (workers->prepare)
        workers->prepare(workers->context, worker);
    for (bool fit = true; fit;) {
        const int64_t job = atomic_fetch_add(&pool->board->next_job, 1);
        if (job >= pool->job_count)
            break;
        own_slot->job = job;
        fit = workers->run(workers->context, job);
        own_slot->job = NO_JOB;
    }
    _exit(EXIT_DONE); /* the exit handlers are the parent's */
}

static void start_worker(WorkerPool *pool, int worker) {
    const pid_t parent = getpid();
    pool->board->slots[worker] = (WorkerSlot){.job = NO_JOB};
    (void)fflush(NULL); /* or both would write what is buffered; main() sees a failure */
    const pid_t child = fork();
    if (child < 0)
        fatal_error("cannot start a worker: %s", strerror(errno));
    if (child == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
            _exit(EXIT_FAILED);
        CHECK_ERRNO(pthread_sigmask(SIG_SETMASK, &pool->signals_before, NULL));
        work(pool, worker);
    }
    pool->processes[worker] = child;
    pool->running++;
}

static void report_loss(const WorkerPool *pool, WorkerSlot *slot, int wait_status) {
    if (WIFSIGNALED(wait_status))
        system_error(&slot->fatal, "its process was ended by a signal: %s",
                     strsignal(WTERMSIG(wait_status)));
    else if (!slot->fatal.status)
        system_error(&slot->fatal, "its process exited with status %d", WEXITSTATUS(wait_status));
    pool->workers->on_lost(pool->workers->context, slot->job, &slot->fatal);
}

static void reap_workers(WorkerPool *pool) {
    for (int worker = 0, wait_status; worker < pool->workers->count; worker++) {
        if (!pool->processes[worker] ||
            waitpid(pool->processes[worker], &wait_status, WNOHANG) <= 0)
            continue;
        pool->processes[worker] = 0;
        pool->running--;
        WorkerSlot *slot = &pool->board->slots[worker];
        if (slot->job != NO_JOB && !pool->stopped_by)
            report_loss(pool, slot, wait_status);
        if (pool->board->next_job < pool->job_count)
            start_worker(pool, worker);
    }
}

static void pass_on(WorkerPool *pool, const siginfo_t *signal_info) {
    const int number = signal_info->si_signo;
    if (number != SIGUSR1) {
        pool->stopped_by = number;
        pool->board->next_job = pool->job_count;
    }
    /* A terminal has sent its Ctrl-C to the workers too. */
    if (number == SIGINT && signal_info->si_code == SI_KERNEL)
        return;
    for (int worker = 0; worker < pool->workers->count; worker++)
        if (pool->processes[worker])
            (void)kill(pool->processes[worker], number); /* the pid is not reused before waitpid */
}

/* One that is ignored, as SIGHUP is under nohup, stays so. */
static sigset_t signals_to_await(void) {
    static const int PASSED_ON[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1};
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    for (int i = 0; i < COUNT_OF(PASSED_ON); i++) {
        struct sigaction action;
        ASSERT(sigaction(PASSED_ON[i], NULL, &action) == 0);
        if (action.sa_handler != SIG_IGN)
            sigaddset(&set, PASSED_ON[i]);
    }
    return set;
}

int workers_run(const Workers *workers, int64_t job_count) {
    const size_t board_bytes = sizeof(JobBoard) + (size_t)workers->count * sizeof(WorkerSlot);
    WorkerPool pool = {.workers = workers,
                       .job_count = job_count,
                       .board = workers_share(board_bytes),
                       .processes = NEW(pid_t, workers->count)};
    const sigset_t awaited = signals_to_await();
    ASSERT(signal(SIGCHLD, SIG_DFL) != SIG_ERR);
    CHECK_ERRNO(pthread_sigmask(SIG_BLOCK, &awaited, &pool.signals_before));
    for (int worker = 0; worker < min64(workers->count, job_count); worker++)
        start_worker(&pool, worker);
    while (pool.running > 0) {
        siginfo_t info;
        const int number = sigwaitinfo(&awaited, &info);
        if (number == SIGCHLD)
            reap_workers(&pool);
        else if (number > 0)
            pass_on(&pool, &info);
    }
    CHECK_ERRNO(pthread_sigmask(SIG_SETMASK, &pool.signals_before, NULL));
    free(pool.processes);
    workers_unshare(pool.board, board_bytes);
    return pool.stopped_by;
}
