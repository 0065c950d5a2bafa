/* Runs the trials, and remembers how each one ended. A trial's folder is named for its identity, so
 * a run is found again in any grid that holds it, and is never taken for one with other inputs. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/log.h"
#include "base/system/machine.h"
#include "commands/search/search.h"
#include "commands/search/workers.h"
#include "config/writer.h"
#include "run/execute.h"

typedef struct {
    const GridSearch *search;
    int64_t *pending; /* an stb_ds array: the point of each job */
    int workers;
} TrialQueue;

const char *trial_state_name(TrialState state) {
    static const char *const NAMES[] = {[TRIAL_PENDING] = "pending",
                                        [TRIAL_FINISHED] = "finished",
                                        [TRIAL_DIVERGED] = "diverged",
                                        [TRIAL_FAILED] = "failed"};
    return NAMES[state];
}

/* ---- What is on the disk ---- */

static bool outcome_save(TrialState state, const char *why_it_diverged, const Config *config,
                         const char *folder, Error *error) {
    Draft draft;
    if (!draft_open(&draft, path_in(folder, TRIAL_OUTCOME_FILE).text, error))
        return false;
    JsonWriter out = {.stream = draft.stream, .indent = 2};
    json_begin_object(&out, NULL);
    json_put_string(&out, "state", trial_state_name(state));
    if (why_it_diverged)
        json_put_string(&out, "error", why_it_diverged);
    json_begin_object(&out, "config");
    config_put_trial(config, &out);
    json_end(&out);
    json_end(&out);
    return draft_commit(&draft, error);
}

/* A trial whose outcome or results are missing or damaged stays pending. */
static void outcome_load(Trial *trial, const char *folder) {
    Json *root = json_load(path_in(folder, TRIAL_OUTCOME_FILE).text, JSON_STRICT, &(Error){0});
    const char *state = json_text(json_get(root, "state"));
    const char *why = json_text(json_get(root, "error"));
    if (state && strcmp(state, trial_state_name(TRIAL_FINISHED)) == 0 &&
        json_is(json_get(root, "config"), JSON_OBJECT) && results_load(folder, "all").count > 0)
        trial->state = TRIAL_FINISHED;
    if (state && strcmp(state, trial_state_name(TRIAL_DIVERGED)) == 0 && why) {
        trial->state = TRIAL_DIVERGED;
        system_error(&trial->error, "%s", why);
    }
    json_free(root);
}

/* The values lead, so that people can tell the folders apart. */
static void name_folder(const Grid *grid, int64_t point, Trial *trial) {
    char *label = grid_label(grid, point, true);
    for (char *c = label; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("=._+-", *c))
            *c = '_';
    (void)snprintf(trial->folder_name, sizeof trial->folder_name, "%.120s-%016" PRIx64, label,
                   trial->identity);
    free(label);
}

/* The folder of an earlier search may have other values before the identity. */
static bool adopt_folder(Trial *trial, const Names *names) {
    const char *identity = strrchr(trial->folder_name, '-');
    for (int i = 0; i < names->count; i++) {
        const char *name = names->items[i]->d_name, *ending = strrchr(name, '-');
        if (ending && strcmp(ending, identity) == 0 && strlen(name) < sizeof trial->folder_name) {
            memcpy(trial->folder_name, name, strlen(name) + 1);
            return true;
        }
    }
    return false;
}

bool trials_find(GridSearch *search, Error *error) {
    const Path runs = path_in(search->folder, "runs");
    Names names;
    const bool ok = folder_list(runs.text, &names, error);
    int64_t others = 0, done = 0;
    for (int i = 0; i < names.count; i++)
        others += folder_exists(path_in(runs.text, names.items[i]->d_name).text);
    for (int64_t point = 0; ok && point < search->grid.point_count; point++) {
        Trial *trial = &search->trials[point];
        name_folder(&search->grid, point, trial);
        others -= adopt_folder(trial, &names);
        outcome_load(trial, trial_folder(search, point).text);
        done += trial->state != TRIAL_PENDING;
    }
    names_free(&names);
    if (!ok)
        return false;
    if (others > 0)
        log_warning("%s holds %" PRId64 " runs with another grid, config, model or data; they are "
                    "kept, but left out of this search",
                    runs.text, others);
    log_note("search: %" PRId64 " runs, %" PRId64 " of them done already; the %s %s wins%s",
             search->grid.point_count, done,
             search->metric.greater_is_better ? "highest" : "lowest", search->metric.key,
             search->grid.metric ? "" : " (search_metric chooses another)");
    return true;
}

/* ---- In a worker ---- */

static void set_variable(const char *name, char *value) {
    if (setenv(name, value, 1) != 0)
        fatal_error("cannot set %s: %s", name, strerror(errno));
    free(value);
}

/* Leaves visible only one of the GPUs that are visible now. */
static void keep_one_gpu(int index) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; list && i < index && strchr(list, ','); i++)
        list = strchr(list, ',') + 1;
    set_variable("CUDA_VISIBLE_DEVICES",
                 list ? xstrndup(list, strcspn(list, ",")) : xformat("%d", index));
}

static bool redirect(int descriptor, const char *path, Error *error) {
    const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (file < 0)
        return system_error(error, "%s: cannot write: %s", path, strerror(errno));
    ASSERT(dup2(file, descriptor) >= 0 && close(file) == 0);
    return true;
}

static void prepare_worker(void *context, int worker) {
    const TrialQueue *queue = context;
    search_stop_asking_hub();
    if (queue->workers == 1)
        return;
    if (queue->search->gpu_count)
        keep_one_gpu(worker % queue->search->gpu_count);
    if (!getenv("BALLAST_THREADS"))
        set_variable("BALLAST_THREADS",
                     xformat("%" PRId64, max64(machine_cores() / queue->workers, 1)));
}

/* Loads the point's `config` again, with flags for one run among many. None changes the result. */
static bool load_config(const GridSearch *search, int64_t point, const Config *config,
                        Config *loaded, Error *error) {
    const Path folder = trial_folder(search, point);
    const SaveSettings *saves = &config->saves;
    const bool is_retried = folder_exists(folder.text);
    char *output_flag = xformat("--output_dir=%s", folder.text), **flags = NULL;
    arrput(flags, output_flag);
    if (config->gpus > 1)
        arrput(flags, "--gpus=1");
    if (config->data.overwrite_cache) /* search_check has done that */
        arrput(flags, "--overwrite_cache=false");
    if (is_retried)
        arrput(flags, "--overwrite_output_dir=true");
    if (is_retried && config->do_train && !saves->resume && !saves->only_model)
        arrput(flags, "--resume_from_checkpoint=true");
    /* The usual checkpoint every 500 steps, of every run, would soon fill a disk. */
    if (config->do_train && !config_is_given(config, &saves->strategy) &&
        !config_is_given(config, &saves->steps) && !config_is_given(config, &saves->limit))
        arrput(flags, "--save_strategy=no");
    arrput(flags, NULL);
    const bool ok = grid_config(&search->grid, point, flags, loaded, error);
    free(output_flag);
    arrfree(flags);
    return ok;
}

static TrialState execute(const GridSearch *search, int64_t point, Error *error) {
    Config given = {0};
    log_set_quiet(true);
    bool ok = grid_config(&search->grid, point, NULL, &given, error);
    log_set_quiet(false);

    Run run = run_new(INPUTS_ALL);
    run.resume_command = xstrdup("run the search again");
    ok = ok && search_recheck(search, point, error) &&
         load_config(search, point, &given, &run.config, error);
    if (ok)
        config_note_command(&run.config, COMMAND_SEARCH);
    ok = ok && run_open(&run, error) && run_execute(&run, error);
    TrialState state = ok ? TRIAL_FINISHED : run.trainer.diverged ? TRIAL_DIVERGED : TRIAL_FAILED;
    run_close(&run);
    if (state != TRIAL_FAILED &&
        !outcome_save(state, state == TRIAL_DIVERGED ? error->message : NULL, &given,
                      trial_folder(search, point).text, error))
        state = TRIAL_FAILED;
    config_free(&given);
    return state;
}

/* A run prints its results, which the search's table replaces. The notes of the first run are
 * shown, and the others, which mostly repeat them, go to files. */
static TrialState execute_aside(const TrialQueue *queue, int64_t job, Error *error) {
    const int64_t point = queue->pending[job];
    const Path folder = trial_folder(queue->search, point);
    char *log = xformat("%s.log", folder.text);
    const int terminal = dup(STDERR_FILENO);
    ASSERT(terminal >= 0);
    const bool ok = folder_create(path_parent(folder.text).text, error) &&
                    redirect(STDOUT_FILENO, "/dev/null", error) &&
                    (job == 0 || redirect(STDERR_FILENO, log, error));
    const TrialState state = ok ? execute(queue->search, point, error) : TRIAL_FAILED;
    ASSERT(dup2(terminal, STDERR_FILENO) >= 0 && close(terminal) == 0);
    free(log);
    return state;
}

/* Says how the trial stands. */
static void announce(const TrialQueue *queue, int64_t job) {
    const GridSearch *search = queue->search;
    const int64_t point = queue->pending[job];
    const Trial *trial = &search->trials[point];
    char *label = grid_label(&search->grid, point, true);
    char *run = xformat("run %" PRId64 " of %td (%.400s)", job + 1, arrlen(queue->pending), label);
    if (trial->state == TRIAL_PENDING) {
        log_note("%s starts", run);
    } else if (trial->state == TRIAL_FINISHED) {
        const Results results = results_load(trial_folder(search, point).text, "all");
        log_note("%s: %s %.4g", run, search->metric.key, results_get(&results, search->metric.key));
    } else {
        log_warning("%s %s: %s", run, trial_state_name(trial->state), trial->error.message);
    }
    free(run);
    free(label);
}

static bool run_trial(void *context, int64_t job) {
    const TrialQueue *queue = context;
    Trial *trial = &queue->search->trials[queue->pending[job]];
    announce(queue, job);
    trial->state = execute_aside(queue, job, &trial->error);
    announce(queue, job);
    return trial->state != TRIAL_FAILED;
}

/* ---- In the parent ---- */

static void record_loss(void *context, int64_t job, const Error *reason) {
    const TrialQueue *queue = context;
    Trial *trial = &queue->search->trials[queue->pending[job]];
    if (trial->state != TRIAL_PENDING)
        return;
    trial->state = TRIAL_FAILED;
    trial->error = *reason;
    announce(queue, job);
}

bool trials_run(GridSearch *search, Error *error) {
    TrialQueue queue = {.search = search};
    for (int64_t point = 0; point < search->grid.point_count; point++)
        if (search->trials[point].state == TRIAL_PENDING)
            arrput(queue.pending, point);
    queue.workers = (int)max64(min64(search->grid.gpus, arrlen(queue.pending)), 1);
    if (arrlen(queue.pending) > 1)
        log_note("%d at a time, on %s; runs after the first write their notes to %s/*.log",
                 queue.workers, search->gpu_count ? "a GPU each" : "the CPU",
                 path_in(search->folder, "runs").text);
    const Workers workers = {prepare_worker, run_trial, record_loss, &queue, queue.workers};
    const int signal_number = workers_run(&workers, arrlen(queue.pending));
    arrfree(queue.pending);
    /* A run that the signal stopped has not failed, but only has further to go. */
    for (Trial *trial = search->trials; trial < search->trials + search->grid.point_count; trial++)
        if (signal_number && trial->state == TRIAL_FAILED && trial->error.status > EXIT_BAD_INPUT)
            trial->state = TRIAL_PENDING;
    return !signal_number || search_stopped_by(signal_number, error);
}
