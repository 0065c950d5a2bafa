/* Opens every trial's inputs before any trial runs, so that a mistake in the last is found at once.
 * A worker does it, because tokenizing starts threads, and a process that has them cannot fork. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "backend/cuda/open.h"
#include "base/containers.h"
#include "base/log.h"
#include "commands/search/search.h"
#include "commands/search/workers.h"
#include "config/key.h"
#include "run/agreement.h"
#include "run/fingerprint.h"
#include "run/saving/resume.h"
#include "training/evaluate.h"
#include "zero/comm/nccl.h"

/* What the worker tells its parent. */
typedef struct {
    GridSearch search; /* the worker's copy */
    bool ok;
    Error error;
} CheckOutcome;

/* ---- A trial's identity ---- */

/* Call it before run_open, which puts this machine's paths in the place of the hub's names. */
static void add_keys(Fingerprint *fingerprint, const Config *config) {
    KeyName *names = key_names_of_fields();
    for (const KeyName *name = names; name < names + arrlen(names); name++) {
        const ConfigKey *key = name->key;
        const void *field = bytes_after(config, (int64_t)key->offset);
        /* Adding either of the last two to a command leaves it the same run. */
        if (config_field_is_of_search(key->offset) || field == &config->data.overwrite_cache ||
            (field == &config->saves.resume &&
             (!config->saves.resume || resume_wants_newest(config))))
            continue;
        const KeyText value = key_value_text(key, config); /* this cuts a long text short */
        const char *text = key->type == VALUE_TEXT ? *(const char *const *)field : NULL;
        fingerprint_add(fingerprint, name->name, "%d %016" PRIx64, config_is_given(config, field),
                        fingerprint_hash_text(0, text ? text : value.text));
    }
    arrfree(names);
}

/* ---- The metric ---- */

/* Each task reports one of these, and the first that it has is the usual measure of that task. */
static const char *const USUAL_METRICS[] = {
    "f1", "spearmanr", "spearman_cosine", "ndcg@10", "cosine_accuracy", "rougeL", "loss"};

static bool choose_metric(GridSearch *search, const Run *run, Error *error) {
    const SaveSettings *saves = &run->config.saves;
    const Results reported = evaluation_dry_run(run->datasets[SPLIT_VALIDATION], "eval");
    const char *name = *search->metric.key   ? search->metric.key
                       : search->grid.metric ? search->grid.metric
                                             : saves->metric;
    for (int i = 0; !name && i < COUNT_OF(USUAL_METRICS); i++)
        if (best_find_metric(USUAL_METRICS[i], &reported) || i == COUNT_OF(USUAL_METRICS) - 1)
            name = USUAL_METRICS[i];
    const Result *result = best_find_metric(name, &reported);
    if (!result)
        return best_refuse_metric("search_metric", name, &reported, error);
    if (*search->metric.key)
        return true;
    memcpy(search->metric.key, result->key, sizeof result->key);
    search->metric.greater_is_better =
        saves->metric && best_find_metric(saves->metric, &reported) == result
            ? saves->greater_is_better
            : !is_an_error_measure(result->key);
    return true;
}

/* ---- Each trial ---- */

/* Whether no earlier point names the same files. */
static bool brings_new_inputs(const Grid *grid, int64_t point) {
    for (int axis = 0; axis < arrlen(grid->axes); axis++)
        if (!grid->axes[axis].names_inputs && grid_index(grid, point, axis) > 0)
            return false;
    return true;
}

static bool open_inputs(Run *run, Error *error) {
    const Config *config = &run->config;
    if (!run_open(run, error))
        return false;
    if (!config->do_eval)
        return input_error(error, "a search compares evaluations; give validation_file or "
                                  "validation_split_percentage, and leave do_eval on");
    if (!run_open_data(run, error))
        return false;
    log_set_quiet(true); /* the trial itself says which weights start at random */
    if (!run_build_model(run, error))
        return false;
    const WeightSourceOptions options = {
        .seed = (uint64_t)config->seed, .ignore_mismatched_sizes = config->ignore_mismatched_sizes};
    run->source = weight_source_open(run->folder, run->model, options, error);
    return run->source;
}

/* Leaves the run open as far as it came, for the caller to close. */
static bool identify(const Grid *grid, int64_t point, bool may_tokenize_again, Run *run,
                     uint64_t *identity, Error *error) {
    *run = run_new(INPUTS_ALL);
    if (!grid_config(grid, point, NULL, &run->config, error))
        return false;
    Fingerprint fingerprint = {0};
    add_keys(&fingerprint, &run->config);
    run->config.data.overwrite_cache &= may_tokenize_again;
    const bool ok =
        open_inputs(run, error) && agreement_add_inputs(&fingerprint, run, run->source, error);
    *identity = fingerprint_hash(&fingerprint);
    fingerprint_free(&fingerprint);
    return ok;
}

static bool check_trial(GridSearch *search, int64_t point, bool is_new, Error *error) {
    Run run;
    const bool ok =
        identify(&search->grid, point, is_new, &run, &search->trials[point].identity, error) &&
        choose_metric(search, &run, error);
    if (ok && run.config.device != USE_CPU && !search->gpu_count)
        search->gpu_count = cuda_gpu_count();
    run_close(&run);
    return ok;
}

bool search_recheck(const GridSearch *search, int64_t point, Error *error) {
    Run run;
    uint64_t identity;
    log_set_quiet(true);
    const bool ok = identify(&search->grid, point, false, &run, &identity, error);
    run_close(&run);
    log_set_quiet(false);
    return ok &&
           (identity == search->trials[point].identity ||
            input_error(error, "its config, data or model has changed since the search began"));
}

void search_stop_asking_hub(void) {
    CHECK_ERRNO(setenv("HF_HUB_OFFLINE", "1", 1) == 0 ? 0 : errno);
}

/* Only trials with new inputs may ask the hub, so it is asked once for each name. */
static bool check_trials(GridSearch *search, bool those_with_new_inputs, Error *error) {
    for (int64_t point = 0; point < search->grid.point_count; point++) {
        log_set_quiet(!those_with_new_inputs);
        if (brings_new_inputs(&search->grid, point) != those_with_new_inputs ||
            check_trial(search, point, those_with_new_inputs, error))
            continue;
        char *label = grid_label(&search->grid, point, true);
        error_within(error, "%.400s", label);
        free(label);
        return false;
    }
    return true;
}

static bool check_in_worker(void *context, int64_t job) {
    CheckOutcome *outcome = context;
    outcome->ok = check_trials(&outcome->search, true, &outcome->error);
    search_stop_asking_hub();
    outcome->ok = outcome->ok && check_trials(&outcome->search, false, &outcome->error);
    return true;
}

/* ---- The whole search ---- */

static void keep_reason(void *context, int64_t job, const Error *reason) {
    ((CheckOutcome *)context)->error = *reason;
}

/* Two such trials would share a folder. */
static bool refuse_twins(const GridSearch *search, Error *error) {
    for (int64_t point = 0; point < search->grid.point_count; point++)
        for (int64_t other = 0; other < point; other++) {
            if (search->trials[point].identity != search->trials[other].identity)
                continue;
            char *first = grid_label(&search->grid, other, true);
            char *second = grid_label(&search->grid, point, true);
            input_error(error, "%.400s and %.400s are the same run; remove one of the values",
                        first, second);
            free(first);
            free(second);
            return false;
        }
    return true;
}

static bool check_gpus(const GridSearch *search, Error *error) {
    return !search->gpu_count || search->grid.gpus <= search->gpu_count || nccl_may_share_gpus() ||
           input_error(error,
                       "gpus is %" PRId64 ", but there are only %d; give fewer, or set "
                       "BALLAST_SHARE_GPU=1 to let runs share one",
                       search->grid.gpus, search->gpu_count);
}

bool search_check(GridSearch *search, Error *error) {
    CheckOutcome *outcome = workers_share(sizeof *outcome);
    outcome->search = *search;
    const Workers worker = {
        .run = check_in_worker, .on_lost = keep_reason, .context = outcome, .count = 1};
    const int signal_number = workers_run(&worker, 1);
    const bool ok = outcome->ok;
    *search = outcome->search;
    *error = outcome->error;
    workers_unshare(outcome, sizeof *outcome);
    if (signal_number)
        return search_stopped_by(signal_number, error);
    return ok && refuse_twins(search, error) && check_gpus(search, error);
}
