#include "run/output/guard.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/log.h"
#include "checkpoint/directory.h"
#include "checkpoint/run_record.h"
#include "data/files/source.h"
#include "offload/state_file.h"
#include "run/fingerprint.h"
#include "run/output/description.h"
#include "run/saving/saver.h"

/* ---- The run's inputs ---- */

static Path tokenizer_folder(const Run *run) {
    const Config *config = &run->config;
    const char *path = config->tokenizer_name       ? config->tokenizer_name
                       : config->model_name_or_path ? config->model_name_or_path
                       : config->config_name        ? config->config_name
                                                    : ".";
    return folder_exists(path) ? path_resolve(path) : path_parent(path);
}

bool output_has_tokenizer(const Run *run) {
    return run->tokenizer && path_is_same(tokenizer_folder(run).text, output_dir(&run->config));
}

static void protect_data(OutputDir *output, const char *source) {
    char **files = source ? source_files(source, &(Error){0}) : NULL;
    for (int64_t i = 0; i < arrlen(files); i++)
        output_dir_protect(output, files[i]);
    paths_free(files);
}

void output_protect_inputs(Run *run) {
    const Config *config = &run->config;
    OutputDir *output = &run->output;
    for (int i = 0; i < arrlen(config->source_files); i++)
        output_dir_protect(output, config->source_files[i]);
    for (Split split = 0; split < SPLIT_COUNT; split++)
        protect_data(output, config->data.files[split]);
    if (config->data.class_names && file_exists(config->data.class_names))
        output_dir_protect(output, config->data.class_names);
    if (run->folder) {
        output_dir_protect(output, run->folder->config_path);
        output_dir_protect(output, run->folder->generation.path);
        if (run->folder->path) /* a new one would also hide weights that are in other files */
            output_dir_protect(output, path_in(run->folder->path, "model.safetensors").text);
        if (run->folder->adapter) {
            output_dir_protect(output, path_in(run->folder->path, "config.json").text);
            output_dir_protect(output,
                               path_in(run->folder->adapter->path, ADAPTER_CONFIG_FILE).text);
            output_dir_protect(output, run->folder->adapter->weights->path);
        }
    }
    output_dir_protect(output, config->tokenizer_name);
    if (config->saves.resume && !resume_wants_newest(config))
        output_dir_protect(output, config->saves.resume);

    /* A tokenizer in output_dir itself is left alone, but one elsewhere may link to files there. */
    const Path tokenizer = tokenizer_folder(run);
    if (!path_is_same(tokenizer.text, output_dir(config)))
        for (const OutputFile *file = OUTPUT_FILES; file->name; file++)
            if (file->kind == OUTPUT_TOKENIZER)
                output_dir_protect(output, path_in(tokenizer.text, file->name).text);
}

/* ---- Checks ---- */

unsigned output_kinds_replaced(const Run *run) {
    const Config *config = &run->config;
    const unsigned merged = run_merges(run) ? OUTPUT_MERGED : 0;
    if (!config->do_train)
        return OUTPUT_LOG | OUTPUT_SUMMARY | merged | (config->do_eval ? OUTPUT_EVALUATION : 0) |
               (config->do_predict ? OUTPUT_PREDICTION : 0);
    const bool keeps_tokenizer = path_is_same(tokenizer_folder(run).text, output_dir(config));
    unsigned model = merged | (OUTPUT_MODEL_FOLDER & ~(keeps_tokenizer ? OUTPUT_TOKENIZER : 0U));
    if (run_has_lora(config, run->folder))
        model |= OUTPUT_ADAPTER;
    /* An adapter of our own goes with any new model, and so does what was merged from it. */
    if (file_exists(path_in(output_dir(config), ADAPTED_CONFIG_FILE).text))
        model |= OUTPUT_ADAPTER | OUTPUT_MERGED;
    return OUTPUT_LOG | OUTPUT_RESULTS | (config->save_model ? model : 0);
}

/* The run's disk tier and caches may lie in output_dir, and are made before it begins there. */
static bool is_working_file(const Config *config, const char *name) {
    if (strcmp(name, FOLDER_LOCK_NAME) == 0 || strcmp(name, RUN_RECORD_NAME) == 0 ||
        strcmp(name, DESCRIPTION_RECORD_FILE) == 0 || draft_has_name(name))
        return true;
    const char *folder = output_dir(config);
    const struct {
        const char *folder, *pattern;
    } kinds[] = {{config->memory.optimizer_path, STATE_FILE_PATTERN},
                 {config->memory.weight_path, STATE_FILE_PATTERN},
                 {config->data.token_cache_dir, "*.tokens"},
                 {config->hub.cache_dir, "@(models--*|.locks|squad)"}};
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].folder && (path_is_within(kinds[i].folder, path_in(folder, name).text) ||
                                (path_is_same(kinds[i].folder, folder) &&
                                 fnmatch(kinds[i].pattern, name, FNM_EXTMATCH) == 0)))
            return true;
    return false;
}

static bool may_resume(const Config *config) {
    return config->do_train && config->saves.resume;
}

/* A run that may be resuming is checked later, once it is known whose files these are. */
static bool check_empty(const Config *config, Error *error) {
    if (config->overwrite_output_dir || may_resume(config))
        return true;
    const char *folder = output_dir(config);
    Names names;
    bool ok = folder_list(folder, &names, error);
    for (int i = 0; ok && i < names.count; i++)
        ok = is_working_file(config, names.items[i]->d_name) ||
             input_error(
                 error, "output_dir %s is not empty; give another, or add --overwrite_output_dir%s",
                 folder,
                 config->do_train
                     ? ", or add --resume_from_checkpoint true to go on with the run that is there"
                     : "");
    names_free(&names);
    return ok;
}

/* The profile may lie anywhere, so only its contents tell whether it is an earlier profile. */
static bool check_profile_file(const Run *run, Error *error) {
    static const char START[] = "step ";
    const Config *config = &run->config;
    const char *path = config->reports.flops.output_file;
    if (!config->do_train || !config->reports.flops.enabled || !path)
        return true;
    if (!folder_check_writable(path_parent(path).text, error) ||
        !output_dir_check_file(&run->output, path, error))
        return error_within(error, "flops_profiler.output_file");
    Mapping file = {0};
    if (file_exists(path) && !file_map(path, &file, error))
        return false;
    const bool is_profile = file.size < KIB && file.size > (int64_t)strlen(START) &&
                            memcmp(file.bytes, START, strlen(START)) == 0 &&
                            memmem(file.bytes, (size_t)file.size, "FLOP", strlen("FLOP"));
    const bool ok = !file.size || is_profile ||
                    (config->overwrite_output_dir && path_is_within(path, output_dir(config)));
    file_unmap(&file);
    return ok || input_error(error,
                             "flops_profiler.output_file: %s exists, and is not a profile that "
                             "Ballast wrote; move it, or give another path",
                             path);
}

bool output_check_paths(Run *run, Error *error) {
    const Config *config = &run->config;
    if (!output_dir_open(&run->output, config, false, error) || !check_empty(config, error))
        return false;
    output_protect_inputs(run);
    const unsigned kinds = output_kinds_replaced(run);
    for (const OutputFile *file = OUTPUT_FILES; file->name; file++)
        if ((file->kind & kinds) &&
            !output_dir_check_file(&run->output, path_in(output_dir(config), file->name).text,
                                   error))
            return false;
    return check_profile_file(run, error) &&
           monitors_check_paths(&config->reports, output_dir(config), error);
}

/* ---- Whose folder it is ---- */

static RunRecord record_of(const Run *run) {
    Fingerprint fingerprint = fingerprint_of_run(run);
    const uint64_t hash = fingerprint_hash(&fingerprint);
    fingerprint_free(&fingerprint);
    RunRecord record = {0};
    (void)snprintf(record.fingerprint, sizeof record.fingerprint, "%016" PRIx64, hash);
    return record;
}

/* Whether the run that last trained in the folder had this one's model, data and settings. */
static bool repeats_recorded_run(const Run *run) {
    RunRecord recorded = run_record_read(output_dir(&run->config));
    const bool same = strcmp(recorded.fingerprint, record_of(run).fingerprint) == 0;
    run_record_free(&recorded);
    return same;
}

/* Refuses a folder that has anything under the names that the run writes. A log alone is all that
 * a run leaves if it dies before its first save, and output_begin moves that aside. */
static bool check_no_other_run(const Run *run, const Resume *resume, const CheckpointDir *directory,
                               Error *error) {
    const char *folder = output_dir(&run->config);
    const unsigned kinds = output_kinds_replaced(run) & ~(unsigned)OUTPUT_LOG;
    const OutputFile *file = OUTPUT_FILES;
    while (file->name && !((file->kind & kinds) && path_is_taken(path_in(folder, file->name).text)))
        file++;
    if (!file->name && (!directory->count || resume->is_in_output_dir))
        return true;
    const Path path = file->name ? path_in(folder, file->name)
                                 : checkpoint_dir_path(folder, directory->items[0].step);
    return input_error(error,
                       "%s was not written by the run that is being resumed; give another "
                       "output_dir, or add --overwrite_output_dir",
                       path.text);
}

/* Another program's checkpoint can be moved aside, but a restart would then not find an input. */
static bool check_checkpoint_names(const Run *run, const CheckpointDir *directory, Error *error) {
    for (int i = 0; i < directory->count; i++) {
        const Path path = checkpoint_dir_path(output_dir(&run->config), directory->items[i].step);
        const char *input = paths_find_within(run->output.inputs, path.text);
        if (input && saver_may_save_at(&run->trainer, directory->items[i].step))
            return input_error(error,
                               "%s is an input, and writing %s would replace it; move it, or give "
                               "another output_dir",
                               input, path.text);
    }
    return true;
}

bool output_check_owner(Run *run, const Resume *resume, Error *error) {
    const Config *config = &run->config;
    OutputDir *output = &run->output;
    /* Another run may have made the folder since the first check. */
    if (!output->is_open &&
        !(output_dir_open(output, config, true, error) && check_empty(config, error)))
        return false;
    const char *folder = output_dir(config);
    const bool has_log = path_is_taken(path_in(folder, "log.jsonl").text);
    const bool may_replace =
        config->overwrite_output_dir ||
        (may_resume(config) && has_log && (resume->is_in_output_dir || repeats_recorded_run(run)));
    output->inherits_logs = may_replace && has_log;
    if (!config->do_train)
        return true;

    CheckpointDir directory;
    const bool ok = checkpoint_dir_list(folder, &directory, error) &&
                    (may_replace || check_no_other_run(run, resume, &directory, error)) &&
                    check_checkpoint_names(run, &directory, error);
    free(directory.items);
    return ok;
}

/* ---- Changes ---- */

/* A run keeps the checkpoint that it resumes and those that led to it. It replaces all others. */
static bool record_run(const Run *run, const Resume *resume, Error *error) {
    const char *folder = output_dir(&run->config);
    RunRecord record = record_of(run);
    CheckpointDir directory;
    bool ok = checkpoint_dir_list(folder, &directory, error);
    for (int i = 0; i < directory.count; i++) {
        const CheckpointEntry *entry = &directory.items[i];
        const bool is_resumed =
            resume->found &&
            path_is_same(resume->folder.text, checkpoint_dir_path(folder, entry->step).text);
        const bool is_earlier = resume->is_in_output_dir && !entry->is_replaced &&
                                entry->serial < resume->manifest.serial;
        if (entry->serial && !is_resumed && !is_earlier)
            arrput(record.replaced, entry->serial);
    }
    ok = ok && run_record_write(&record, folder, error);
    free(directory.items);
    run_record_free(&record);
    return ok;
}

static void warn_of_other_model(const Run *run) {
    const Config *config = &run->config;
    const Path model = path_in(output_dir(config), "model.safetensors");
    if ((config->do_train && config->save_model) || !file_exists(model.text))
        return;
    if (config->do_train || !paths_find_within(run->output.inputs, model.text))
        log_warning("%s is not the model that this run's results will describe", model.text);
}

/* Hugging Face's loaders would read these together with the new model. Ballast did not write them,
 * so it does not delete them either. */
static void warn_of_foreign_model_files(const Run *run) {
    static const char *const NAMES[] = {"adapter_config.json", "model.safetensors.index.json",
                                        "pytorch_model.bin", "special_tokens_map.json",
                                        "added_tokens.json"};
    const Config *config = &run->config;
    const bool replaces_the_first = output_kinds_replaced(run) & OUTPUT_ADAPTER;
    for (int i = replaces_the_first; i < COUNT_OF(NAMES); i++) {
        const Path path = path_in(output_dir(config), NAMES[i]);
        if (config->do_train && config->save_model && !output_has_tokenizer(run) &&
            file_exists(path.text))
            log_warning("%s belongs to an earlier model; remove it before loading the new one",
                        path.text);
    }
}

bool output_begin(Run *run, const Resume *resume, Error *error) {
    const Config *config = &run->config;
    const char *folder = output_dir(config);
    drafts_remove_abandoned(folder, is_output_file_name);
    warn_of_other_model(run);
    warn_of_foreign_model_files(run);
    if (!config->do_train)
        return true;

    const Path log = path_in(folder, "log.jsonl");
    if (!run->output.inherits_logs && path_is_taken(log.text) &&
        !path_move_aside(log.text, "is not this run's", error))
        return false;
    /* The record comes first, so that no kill leaves the old checkpoints passing for this run's. */
    return checkpoint_dir_remove_drafts(folder, error) && record_run(run, resume, error) &&
           (resume->found
                ? step_log_restore(resume->folder.text, resume->state.log_offset, folder, error)
                : file_write(log.text, "", 0, error));
}

/* A finished run that is resumed trains no step and writes the same model again. What was written
 * after its last checkpoint therefore still describes that model. */
static bool is_still_true(const Run *run, const Resume *resume, const struct stat *result) {
    struct stat saved;
    return resume->is_in_output_dir && resume->state.progress.step == run->trainer.progress.step &&
           stat(path_in(resume->folder.text, "state.json").text, &saved) == 0 &&
           (result->st_mtim.tv_sec != saved.st_mtim.tv_sec
                ? result->st_mtim.tv_sec > saved.st_mtim.tv_sec
                : result->st_mtim.tv_nsec > saved.st_mtim.tv_nsec);
}

bool output_remove_stale(const Run *run, const Resume *resume, Error *error) {
    /* A model and its log are replaced in one rename each, and so is the summary of a run that does
     * not train, which starts from the earlier one. */
    const unsigned model = model_has_lora(run->model) ? OUTPUT_ADAPTER : OUTPUT_MODEL;
    const unsigned kept = OUTPUT_LOG | model | (run->config.do_train ? 0 : OUTPUT_SUMMARY);
    const unsigned kinds = output_kinds_replaced(run) & ~kept;
    for (const OutputFile *file = OUTPUT_FILES; file->name; file++) {
        const Path path = path_in(output_dir(&run->config), file->name);
        struct stat status;
        if (!(file->kind & kinds) || lstat(path.text, &status) != 0 ||
            is_still_true(run, resume, &status))
            continue;
        /* A linked subfolder belongs to some other model. */
        if (!path_is_within(path_parent(path.text).text, output_dir(&run->config)))
            continue;
        if (unlink(path.text) != 0)
            return system_error(error, "%s: cannot remove: %s", path.text, strerror(errno));
    }
    return !run->config.do_train || !run->config.save_model || description_remove(run, error);
}
