/* The state of `./train search`, which the files of this folder share. A trial is the run of one
 * point of the grid. */
#pragma once

#include "base/folder.h"
#include "config/grid.h"
#include "reports/results.h"

typedef enum {
    TRIAL_PENDING,
    TRIAL_FINISHED,
    TRIAL_DIVERGED, /* It would do so again, so it is not repeated. */
    TRIAL_FAILED,   /* It is tried again when the search is. */
} TrialState;

/* It holds no pointers, so that a worker can fill it in. */
typedef struct {
    uint64_t identity;     /* a hash of its config, its data and its model */
    char folder_name[160]; /* within runs/ */
    TrialState state;
    Error error; /* why it diverged or failed */
} Trial;

/* What the trials are ranked by. */
typedef struct {
    char key[sizeof((Result){0}).key]; /* "eval_f1" */
    bool greater_is_better;
} SearchMetric;

typedef struct {
    Grid grid;
    const char *folder; /* output_dir */
    Trial *trials;      /* one for each point; shared with the workers */
    SearchMetric metric;
    int gpu_count; /* in this machine, or 0 if the trials use the CPU */
} GridSearch;

static inline Path trial_folder(const GridSearch *search, int64_t point) {
    return path_in(path_in(search->folder, "runs").text, search->trials[point].folder_name);
}

/* check.c. Downloads and tokenizes what the trials need, and refuses the search if any of them has
 * bad input. Sets their identities, `metric` and `gpu_count`. */
MUST_CHECK bool search_check(GridSearch *search, Error *error);

/* Opens the trial's inputs again, and fails if they are no longer those that search_check saw. */
MUST_CHECK bool search_recheck(const GridSearch *search, int64_t point, Error *error);

/* From now on, this process takes what the hub's names stand for from the cache alone. */
void search_stop_asking_hub(void);

/* Fills in the error with which a search ends at a signal, and returns false. */
bool search_stopped_by(int signal_number, Error *error);

/* trials.c. The first gives each trial its folder, and the state that an earlier search left there.
 * The second runs those that are pending, and fails only if a signal stops it. */
MUST_CHECK bool trials_find(GridSearch *search, Error *error);
MUST_CHECK bool trials_run(GridSearch *search, Error *error);

const char *trial_state_name(TrialState state);

/* The file in which a trial that has ended keeps its state, and as "config" the keys it was given.
 */
#define TRIAL_OUTCOME_FILE "search_outcome.json"

/* report.c. The names of the files that search_report writes in `folder`; the list ends in NULL. */
extern const char *const SEARCH_FILES[];

/* Writes search.json for the trials as they stand. A final report also writes the other files, and
 * prints the table. Sets `*has_best` to whether any trial has a score. */
MUST_CHECK bool search_report(const GridSearch *search, bool is_final, bool *has_best,
                              Error *error);
