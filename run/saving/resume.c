#include "run/saving/resume.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/log.h"
#include "checkpoint/directory.h"
#include "run/fingerprint.h"
#include "run/saving/model_io.h"

bool resume_wants_newest(const Config *config) {
    return config->saves.resume && strcasecmp(config->saves.resume, "true") == 0;
}

void resume_free(Resume *resume) {
    manifest_free(&resume->manifest);
}

static bool read_state(Resume *resume, Error *error) {
    resume_free(resume);
    if (!manifest_read(resume->folder.text, &resume->manifest, error))
        return false;
    if (resume->manifest.format > CHECKPOINT_FORMAT)
        return input_error(error,
                           "it is of format %" PRId64
                           ", and this Ballast reads up to format %d; use a "
                           "newer one",
                           resume->manifest.format, CHECKPOINT_FORMAT);
    return saved_state_read(resume->manifest.root, &resume->state, error);
}

static bool open_verified(Resume *resume, Error *error) {
    if (!read_state(resume, error))
        return false;
    if (resume->state.only_model)
        return input_error(error,
                           "it was written with save_only_model, and has no optimizer state");
    return resume->found = manifest_verify(&resume->manifest, resume->folder.text, error);
}

static bool find_named(Resume *resume, const char *path, Error *error) {
    (void)snprintf(resume->folder.text, sizeof resume->folder.text, "%s", path);
    if (open_verified(resume, error))
        return true;
    const Error cause = *error;
    return input_error(
        error,
        "cannot resume from %s: %s. Give another checkpoint, or true for the newest good "
        "one in output_dir; to start from a folder's weights, give it as "
        "model_name_or_path",
        path, cause.message);
}

/* The folder's record names the checkpoints of replaced runs. Where there is none, or a checkpoint
 * was copied in, the logs still show that it is not of the run that is there. */
static bool is_of_other_run(const CheckpointEntry *entry, const Resume *resume,
                            const char *folder) {
    return entry->is_replaced ||
           (!resume->state.log_offset && step_logs_differ(folder, resume->folder.text));
}

static bool find_newest(Resume *resume, const char *folder, Error *error) {
    CheckpointDir directory;
    bool ok = checkpoint_dir_list(folder, &directory, error);
    int others = 0;
    for (int i = 0; ok && !resume->found && i < directory.count; i++) {
        const CheckpointEntry *entry = &directory.items[i];
        resume->folder = checkpoint_dir_path(folder, entry->step);
        if (!entry->is_replaced && !open_verified(resume, error)) {
            /* One of a later format is not damaged, and going back further would lose its work. */
            if (resume->manifest.format > CHECKPOINT_FORMAT)
                ok = error_within(error, "cannot resume from %s", resume->folder.text);
            else
                log_warning("passing over %s: %s", resume->folder.text, error->message);
        } else if (is_of_other_run(entry, resume, folder)) {
            resume->found = false;
            if (!others++)
                log_note("passing over %s: a later run has taken the place of its run",
                         resume->folder.text);
        }
    }
    if (ok && directory.count == others)
        log_note("%s has no checkpoint%s, so the run starts from its first step", folder,
                 others ? " of its latest run" : "");
    else if (ok && !resume->found)
        ok = input_error(error,
                         "no checkpoint in %s can be resumed; to start again, remove them or give "
                         "another output_dir",
                         folder);
    free(directory.items);
    return ok;
}

static bool find_place_in_output_dir(Resume *resume, const char *folder, Error *error) {
    CheckpointDir directory;
    const bool ok = checkpoint_dir_list(folder, &directory, error);
    for (int i = 0; i < directory.count; i++)
        if (path_is_same(checkpoint_dir_path(folder, directory.items[i].step).text,
                         resume->folder.text))
            resume->is_in_output_dir = !is_of_other_run(&directory.items[i], resume, folder);
    free(directory.items);
    return ok;
}

static bool find_on_rank_0(Resume *resume, const Config *config, Error *error) {
    const char *folder = output_dir(config);
    return (resume_wants_newest(config) ? find_newest(resume, folder, error)
                                        : find_named(resume, config->saves.resume, error)) &&
           (!resume->found || find_place_in_output_dir(resume, folder, error));
}

/* Each rank loads its own shards, so each must see the checkpoint that rank 0 has verified. */
static bool open_on_every_rank(Resume *resume, Ranks *ranks, Error *error) {
    const bool readable = ranks->rank == 0 || read_state(resume, error);
    char own[16] = "", first[sizeof own];
    if (readable)
        (void)snprintf(own, sizeof own, "%s", manifest_checksum(&resume->manifest));
    memcpy(first, own, sizeof own);
    ranks_broadcast(ranks, first, sizeof first);
    return strcmp(own, first) == 0 ||
           input_error(error,
                       "%s is %s on this machine; every rank reads the checkpoint, so put it on a "
                       "file system that all machines share, or copy it to each",
                       resume->folder.text, readable ? "another checkpoint" : "not readable");
}

/* Gives every rank the outcome of rank 0's search. */
static bool share_outcome(Ranks *ranks, bool ok, Error *error) {
    ranks_broadcast(ranks, &ok, sizeof ok);
    if (!ok)
        ranks_broadcast(ranks, error, sizeof *error);
    return ok;
}

bool resume_find(Resume *resume, const Config *config, Ranks *ranks, Error *error) {
    if (!config->saves.resume)
        return true;
    if (!config->do_train) {
        log_note("no effect: resume_from_checkpoint: do_train is off; to evaluate a checkpoint, "
                 "give it as model_name_or_path");
        return true;
    }
    const bool ok = ranks->rank > 0 || find_on_rank_0(resume, config, error);
    if (!share_outcome(ranks, ok, error))
        return false;
    ranks_broadcast(ranks, &resume->found, sizeof resume->found);
    ranks_broadcast(ranks, &resume->folder, sizeof resume->folder);
    return !resume->found || open_on_every_rank(resume, ranks, error);
}

void resume_keep_split(const Resume *resume, const Config *config, Planner *planner) {
    const BatchSplit saved = resume->state.split;
    Plan wanted = planner->asked, chosen;
    if (!resume->found || config->memory_mode != MEMORY_AUTO ||
        saved.ranks != wanted.ranks->count || saved.asked != wanted.micro_batch ||
        saved.used == planner->chosen.micro_batch || saved.used < 1 || saved.used > saved.asked)
        return;
    wanted.micro_batch = (int32_t)saved.used;
    wanted.memory.given.accumulation = true; /* the planner then splits only as a last resort */
    planner_drop_useless(planner, &wanted);
    if (!planner_choose(planner, &wanted, &chosen) || chosen.micro_batch != saved.used)
        return;
    planner->chosen = chosen;
    planner->footprint = planner_measure(planner, &chosen);
    planner->fits = planner_fits(planner, &planner->footprint);
}

static void note_split(BatchSplit saved, const Planner *planner) {
    const Plan *plan = &planner->chosen;
    if (saved.ranks != plan->ranks->count || saved.used != plan->micro_batch)
        log_note("ranks x micro-batch was %" PRId64 " x %" PRId64 " and is now %d x %d: the "
                 "samples are the same, and the rounding differs",
                 saved.ranks, saved.used, plan->ranks->count, plan->micro_batch);
    else if (plan->micro_batch != planner->asked.micro_batch)
        log_note("keeping the saved run's micro-batches of %d", plan->micro_batch);
}

/* A checkpoint with the best step's name may be another run's, so its own state must agree. */
static bool is_best(Resume *candidate, Path path, const Best *best, Error *error) {
    const SavedState *its = &candidate->state;
    candidate->folder = path;
    return read_state(candidate, error) &&
           ((its->progress.step == best->step && its->best.step == best->step &&
             its->best.value == best->value) ||
            input_error(error, "%s is of another run", path.text));
}

/* Looks in output_dir, and then at the resumed checkpoint and beside it. */
static bool find_best(const Resume *resume, const Run *run, Resume *found, Error *error) {
    const Best *best = &run->best;
    const Path beside = checkpoint_dir_path(path_in(resume->folder.text, "..").text, best->step);
    return is_best(found, checkpoint_dir_path(output_dir(&run->config), best->step), best, error) ||
           (resume->found && (is_best(found, resume->folder, best, &(Error){0}) ||
                              is_best(found, beside, best, &(Error){0})));
}

/* If the best weights so far cannot be loaded at the end, later evaluations must not have to beat
 * them, or the final model would be the last one and not the best that there is. */
static void forget_best_if_lost(const Resume *resume, Run *run) {
    if (!run->config.saves.load_best || !run->best.step)
        return;
    Resume candidate = {0};
    Error cause;
    bool found = run->ranks.rank > 0 || find_best(resume, run, &candidate, &cause);
    resume_free(&candidate);
    if (!found)
        log_warning("the best model so far, of step %" PRId64 ", is gone (%s), so only the "
                    "evaluations still to come are compared",
                    run->best.step, cause.message);
    ranks_broadcast(&run->ranks, &found, sizeof found);
    if (!found)
        run->best = (Best){0};
}

bool resume_adopt(const Resume *resume, Run *run, Error *error) {
    const Planner *planner = &run->planner;
    Trainer *trainer = &run->trainer;
    const Json *fingerprint = json_get(resume->manifest.root, "run");
    const bool notes = planner->chosen.ranks->rank == 0;
    const Progress *saved = &resume->state.progress;
    if (!fingerprint_compare(fingerprint, run, notes, error))
        return error_within(error, "cannot resume from %s", resume->folder.text);
    if (saved->step > trainer->total_steps)
        return input_error(error,
                           "cannot resume from %s: the run is only %" PRId64 " steps long; raise "
                           "max_steps or num_train_epochs",
                           resume->folder.text, trainer->total_steps);

    const LossScaler fresh = trainer->progress.scaler;
    trainer->progress = *saved;
    trainer->progress.scaler.settings = fresh.settings;
    if (!fingerprint_keeps(fingerprint, run, "fixed loss scale"))
        trainer->progress.scaler = fresh;
    if (fingerprint_keeps(fingerprint, run, "best model"))
        run->best = resume->state.best;
    if (notes) {
        log_note("resuming from %s, after step %" PRId64 " of %" PRId64, resume->folder.text,
                 saved->step, trainer->total_steps);
        note_split(resume->state.split, planner);
        if (saved->step == trainer->total_steps)
            log_note("that was the last step, so nothing more is trained");
    }
    forget_best_if_lost(resume, run);
    return true;
}

static bool load_array(const Resume *from, SavedArray saved, const Model *model,
                       Parameters *parameters, Error *error) {
    if (!manifest_lists(&from->manifest, saved.file)) /* delayed_update may be new in this run */
        return saved.array == ARRAY_DELAYED ||
               input_error(error, "%s has no %s", from->folder.text, saved.file);
    ArrayShape shape = array_shape(model, saved.array);
    const bool ok =
        array_load(parameters, &shape, path_in(from->folder.text, saved.file).text, error);
    array_shape_free(&shape);
    return ok;
}

bool resume_load(const Resume *resume, const Run *run, Parameters *parameters, Error *error) {
    const SavedArrays arrays = saved_arrays(&run->config, run->model, false);
    bool ok = true;
    for (int i = 0; ok && i < arrays.count; i++)
        ok = load_array(resume, arrays.items[i], run->model, parameters, error);
    return ok;
}

bool resume_load_best(const Resume *resume, Run *run, Error *error) {
    const Best *best = &run->best;
    Ranks *ranks = &run->ranks;
    Resume source = {0};
    if (ranks->rank == 0) {
        source.found = find_best(resume, run, &source, error) &&
                       manifest_verify(&source.manifest, source.folder.text, error);
        if (source.found)
            log_note("loading the best model, %s, whose %s is %.5g", source.folder.text,
                     run->config.saves.metric, best->value);
        else
            log_warning("the best model cannot be loaded, so the last one stays: %s",
                        error->message);
    }
    ranks_broadcast(ranks, &source.found, sizeof source.found);
    ranks_broadcast(ranks, &source.folder, sizeof source.folder);
    const bool ok =
        !source.found || (read_state(&source, error) &&
                          load_array(&source, saved_arrays(&run->config, run->model, true).items[0],
                                     run->model, engine_parameters(run->trainer.engine), error));
    run->best_is_loaded = source.found;
    resume_free(&source);
    return ok;
}
