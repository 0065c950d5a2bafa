#include <signal.h>
#include <unistd.h>

#include "commands/search/workers.h"
#include "tests/support/check.h"

enum { JOBS = 7, DIES = 1, ABORTS = 3, RETIRES = 5 };

typedef struct {
    int times_run;
    pid_t process;
    Error loss;
} JobRecord;

static bool do_job(void *context, int64_t job) {
    JobRecord *record = (JobRecord *)context + job;
    record->times_run++;
    record->process = getpid();
    if (job == DIES)
        (void)raise(SIGKILL);
    if (job == ABORTS)
        fatal_error("out of luck");
    return job != RETIRES;
}

static void keep_loss(void *context, int64_t job, const Error *reason) {
    ((JobRecord *)context)[job].loss = *reason;
}

TEST(each_job_runs_once_and_a_worker_that_ends_costs_only_its_own) {
    for (int count = 1; count <= 3; count += 2) {
        JobRecord *records = workers_share(JOBS * sizeof *records);
        const Workers workers = {NULL, do_job, keep_loss, records, count};
        CHECK_INT(workers_run(&workers, JOBS), 0);
        for (int job = 0; job < JOBS; job++) {
            CHECK_INT(records[job].times_run, 1);
            CHECK_INT(records[job].loss.status, job == DIES || job == ABORTS ? EXIT_FAILED : 0);
            if (count == 1 && job > 0) /* the job before an even one ended its worker */
                CHECK_INT(records[job].process == records[job - 1].process, job % 2);
        }
        CHECK_HOLDS(records[DIES].loss.message, "ended by a signal: Killed");
        CHECK_TEXT(records[ABORTS].loss.message, "out of luck");
        workers_unshare(records, JOBS * sizeof *records);
    }
}
