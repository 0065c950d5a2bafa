#include "run/saving/saver.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/system/machine.h"
#include "base/system/worker.h"
#include "checkpoint/directory.h"
#include "checkpoint/manifest.h"
#include "run/fingerprint.h"
#include "run/saving/model_io.h"
#include "training/interrupts.h"

/* Estimates for the check of the disk. */
#define SMALL_FILES_BYTES MIB /* the headers and the tokenizer of a model folder */
enum {
    LOG_BYTES_PER_STEP = 256,
    PREDICTION_BYTES = 128, /* for each example that is evaluated or predicted */
};

struct Saver {
    const Run *run;
    SavedArrays arrays;
    ArrayShape shapes[COUNT_OF((SavedArrays){0}.items)];

    float *copy; /* all the arrays, one after another; NULL until needed, or if it does not fit */
    int64_t copy_bytes;
    Worker *writer;
    int64_t last_serial; /* in output_dir; 0 until the folder has been listed */

    /* The checkpoint being written. Only the writer's thread may touch these until it is drained.
     */
    SavedState state;
    int64_t log_bytes;
    bool failed;
    Error error;
};

Cadence saver_cadence(const SaveSettings *settings) {
    return (Cadence){settings->strategy == SAVE_STEPS   ? EVERY_STEPS
                     : settings->strategy == SAVE_EPOCH ? EVERY_EPOCH
                                                        : EVERY_NEVER,
                     settings->steps};
}

static int64_t arrays_bytes(const Run *run, bool only_model) {
    const SavedArrays arrays = saved_arrays(&run->config, run->model, only_model);
    int64_t count = 0;
    for (int i = 0; i < arrays.count; i++) {
        ArrayShape shape = array_shape(run->model, arrays.items[i].array);
        count += shape.count;
        array_shape_free(&shape);
    }
    return count * (int64_t)sizeof(float);
}

static int64_t frozen_bytes(const Run *run) {
    return model_saved_frozen_values(run) * (int64_t)sizeof(float);
}

/* Whole copies of the log would make the disk that checkpoints take grow with the square of the
 * steps. This limit keeps each copy small beside the weights. */
static int64_t log_limit(const Run *run) {
    return max64(256 * KIB, arrays_bytes(run, run->config.saves.only_model) / 8);
}

/* The steps between the evaluations at which a new best model would be saved; 0 if none is. */
static int64_t best_period(const Trainer *trainer) {
    const SaveSettings *settings = &trainer->config->saves;
    return settings->load_best || settings->strategy == SAVE_BEST
               ? trainer_period(trainer, trainer->config->evaluation)
               : 0;
}

bool saver_may_save_at(const Trainer *trainer, int64_t step) {
    const SaveSettings *settings = &trainer->config->saves;
    const int64_t period = trainer_period(trainer, saver_cadence(settings));
    const int64_t evaluations =
        settings->metric ? trainer_period(trainer, trainer->config->evaluation) : 0;
    if (step <= trainer->progress.step || step > trainer->total_steps ||
        (settings->strategy == SAVE_NEVER && !settings->load_best))
        return false;
    return step == trainer->total_steps || (period && step % period == 0) ||
           (evaluations && step % evaluations == 0 && (best_period(trainer) || settings->patience));
}

/* How many of the steps to come, apart from the last, are multiples of `period`. */
static int64_t times_due(const Trainer *trainer, int64_t period) {
    return period ? (trainer->total_steps - 1) / period - trainer->progress.step / period : 0;
}

/* The most checkpoints that the rest of the run adds to the disk at one time. */
static int64_t checkpoints_to_come(const Trainer *trainer, int64_t removable) {
    const SaveSettings *settings = &trainer->config->saves;
    const int64_t period = trainer_period(trainer, saver_cadence(settings));
    const int64_t best = best_period(trainer);
    if ((settings->strategy == SAVE_NEVER && !best) ||
        trainer->progress.step >= trainer->total_steps)
        return 0;
    int64_t saves = 1 + times_due(trainer, period);
    if (!period || best % period) /* any evaluation may be a new best */
        saves += times_due(trainer, best) - (best && period % best == 0 ? saves - 1 : 0);
    if (!settings->limit)
        return saves;
    const int64_t kept = max64(settings->limit, settings->metric ? 2 : 1);
    return min64(saves, max64(kept - removable, 0) + 1);
}

/* Counts the checkpoints in output_dir that save_total_limit may delete to make room. */
static bool count_removable(const Run *run, int64_t *count, Error *error) {
    const char *folder = output_dir(&run->config);
    CheckpointDir directory;
    const bool ok = checkpoint_dir_list(folder, &directory, error);
    for (int i = 0; i < directory.count; i++)
        *count += checkpoint_is_removable(checkpoint_dir_path(folder, directory.items[i].step).text,
                                          run->output.inputs);
    free(directory.items);
    return ok;
}

/* The model, the log and the predictions. */
static int64_t final_files_bytes(const Run *run, int64_t log_bytes) {
    const Config *config = &run->config;
    int64_t bytes = log_bytes;
    if (config->do_train && config->save_model)
        bytes += arrays_bytes(run, true) + frozen_bytes(run) + SMALL_FILES_BYTES;
    if (run_merges(run))
        bytes += model_parameters(run->model) * (int64_t)sizeof(float) + SMALL_FILES_BYTES;
    for (Split split = SPLIT_VALIDATION; split < SPLIT_COUNT; split++)
        if (run->datasets[split])
            bytes += dataset_info(run->datasets[split])->count * PREDICTION_BYTES;
    return bytes;
}

bool saver_check_space(const Run *run, Error *error) {
    const Config *config = &run->config;
    const char *folder = output_dir(config);
    int64_t removable = 0;
    if (!count_removable(run, &removable, error))
        return false;
    const int64_t count = config->do_train ? checkpoints_to_come(&run->trainer, removable) : 0;
    /* A run that is meant to be stopped by a signal may ask for more steps than any disk can log.
     */
    const int64_t log_bytes = min64(run->trainer.total_steps, MIB) * LOG_BYTES_PER_STEP;
    const int64_t each = arrays_bytes(run, config->saves.only_model) + frozen_bytes(run) +
                         SMALL_FILES_BYTES + min64(log_bytes, log_limit(run));
    const int64_t rest = final_files_bytes(run, log_bytes);
    const int64_t free_bytes = machine_free_disk(folder);
    if (free_bytes < 0 || (free_bytes >= rest && (free_bytes - rest) / each >= count))
        return true;
    return input_error(
        error,
        "output_dir %s has %s free, but the run writes %s for the model, log and predictions, and "
        "keeps up to %" PRId64 " checkpoint%s of %s; free some space, or set save_total_limit, a "
        "larger save_steps, save_only_model or save_strategy no",
        folder, format_bytes(free_bytes).text, format_bytes(rest).text, count,
        count == 1 ? "" : "s", format_bytes(each).text);
}

Saver *saver_new(const Run *run) {
    Saver *saver = NEW(Saver, 1);
    *saver = (Saver){.run = run, .arrays = saved_arrays(&run->config, run->model, false)};
    for (int i = 0; i < saver->arrays.count; i++)
        saver->shapes[i] = array_shape(run->model, saver->arrays.items[i].array);
    return saver;
}

void saver_free(Saver *saver) {
    if (!saver)
        return;
    worker_stop(saver->writer);
    for (int i = 0; i < saver->arrays.count; i++)
        array_shape_free(&saver->shapes[i]);
    free(saver->copy);
    free(saver);
}

int64_t saver_copy_bytes(const Saver *saver) {
    return saver->copy_bytes;
}

static int array_count(const Saver *saver) {
    return saver->state.only_model ? 1 : saver->arrays.count;
}

/* The values come from `parameters`, or from the copy if that is NULL. */
static bool write_arrays(const Saver *saver, Parameters *parameters, const char *draft,
                         Error *error) {
    ArraySource source = {parameters, saver->copy};
    bool ok = model_save(source, saver->run, saver->run->tokenizer, draft, error);
    for (int i = 1; ok && i < array_count(saver); i++) {
        if (!parameters)
            source.copy += saver->shapes[i - 1].count;
        ok = array_save(source, &saver->shapes[i], path_in(draft, saver->arrays.items[i].file).text,
                        error);
    }
    return ok;
}

static void put_state(JsonWriter *out, const void *context) {
    const Saver *saver = context;
    saved_state_put(out, &saver->state);
    fingerprint_put(out, "run", saver->run);
}

/* Listing reads every checkpoint's manifest, so it is done once and not at each save. */
static bool find_last_serial(Saver *saver, Error *error) {
    if (saver->last_serial)
        return true;
    CheckpointDir directory;
    const bool ok = checkpoint_dir_list(saver->run->output_dir, &directory, error);
    saver->last_serial = directory.last_serial;
    free(directory.items);
    return ok;
}

static bool write_checkpoint(Saver *saver, Parameters *parameters, Error *error) {
    const char *folder = saver->run->output_dir;
    const int64_t step = saver->state.progress.step;
    const int64_t limit = saver->run->config.saves.limit;
    char *const *inputs = saver->run->output.inputs;
    Path draft;
    const bool ok = find_last_serial(saver, error) && checkpoint_dir_begin(folder, &draft, error) &&
                    write_arrays(saver, parameters, draft.text, error) &&
                    step_log_save(folder, saver->log_bytes, log_limit(saver->run), draft.text,
                                  &saver->state.log_offset, error) &&
                    manifest_write(draft.text, ++saver->last_serial, put_state, saver, error) &&
                    checkpoint_dir_commit(folder, step, inputs, error) &&
                    checkpoint_dir_prune(folder, limit, saver->state.best.step, inputs, error);
    if (ok) {
        log_note("saved %s", checkpoint_dir_path(folder, step).text);
        return true;
    }
    Error cleaning;
    if (!checkpoint_dir_remove_drafts(folder, &cleaning))
        log_warning("%s", cleaning.message);
    const Error cause = *error;
    return system_error(error,
                        "cannot save step %" PRId64
                        ": %s. Earlier checkpoints are whole; fix the cause, "
                        "then add --resume_from_checkpoint true",
                        step, cause.message);
}

static void write_copy(void *argument) {
    Saver *saver = *(Saver **)argument;
    saver->failed = !write_checkpoint(saver, NULL, &saver->error);
    if (saver->failed)
        interrupts_raise(INTERRUPT_SAVE);
}

/* A copy may take at most half of the host memory that the plan leaves free. A run that keeps its
 * state on the disk does so to spare host memory, and gets no copy. */
static bool has_room(const Planner *planner, int64_t bytes) {
    Footprint footprint = planner->footprint;
    footprint.bytes[PLACE_HOST][MEMORY_BUFFERS] += 2 * bytes;
    return !footprint_total(&footprint, PLACE_DISK) && planner_fits(planner, &footprint) &&
           2 * bytes <= machine_free_memory();
}

/* Allocates the copy the first time, at the size of the checkpoints that the config asks for.
 * Returns whether the checkpoint at hand fits in it. */
static bool reserve_copy(Saver *saver) {
    const Run *run = saver->run;
    const int64_t bytes = arrays_bytes(run, run->config.saves.only_model);
    ASSERT(bytes > 0);
    if (!saver->copy && has_room(&saver->run->planner, bytes) &&
        (saver->copy = malloc((size_t)bytes))) {
        saver->copy_bytes = bytes;
        saver->writer = worker_start("checkpoints");
        log_note("checkpoints are written while training goes on, from a copy that takes %s of "
                 "spare host memory beyond the plan",
                 format_bytes(bytes).text);
    }
    return arrays_bytes(run, saver->state.only_model) <= saver->copy_bytes;
}

static void put_in_copy(void *context, const float *values, int64_t count) {
    float **next = context;
    memcpy(*next, values, (size_t)count * sizeof *values);
    *next += count;
}

static bool await_writer(Saver *saver, Error *error) {
    if (saver->writer)
        worker_drain(saver->writer);
    if (saver->failed)
        *error = saver->error;
    return !saver->failed;
}

bool saver_save(Saver *saver, bool only_model, bool may_overlap, Error *error) {
    if (!await_writer(saver, error))
        return false;
    const Trainer *trainer = &saver->run->trainer;
    const Planner *planner = &saver->run->planner;
    Parameters *parameters = engine_parameters(trainer->engine);
    saver->state = (SavedState){.progress = trainer->progress,
                                .best = saver->run->best,
                                .split = {planner->chosen.ranks->count, planner->asked.micro_batch,
                                          planner->chosen.micro_batch},
                                .only_model = only_model};
    saver->log_bytes = step_log_bytes(saver->run->step_log);
    if (saver->run->output_dir && !(may_overlap && reserve_copy(saver)))
        return write_checkpoint(saver, parameters, error);

    float *next = saver->copy; /* NULL on the other ranks, which only send their shards */
    for (int i = 0; i < array_count(saver); i++)
        array_gather(parameters, &saver->shapes[i], (ArrayWriter){put_in_copy, (void *)&next});
    if (saver->run->output_dir)
        worker_post(saver->writer, write_copy, (const void *)&saver, sizeof(Saver *));
    return true;
}

bool saver_wait(Saver *saver, Error *error) {
    bool written = await_writer(saver, error);
    ranks_broadcast(saver->run->planner.chosen.ranks, &written, sizeof written);
    return written ||
           (!saver->run->output_dir && system_error(error, "rank 0 could not write a checkpoint"));
}
