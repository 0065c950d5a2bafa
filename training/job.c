#include "training/job.h"

#include <string.h>

#include "base/file.h"

static const char *const FILE_KEYS[SPLIT_COUNT] = {"train_file", "validation_file", "test_file"};
static const char *const DO_KEYS[SPLIT_COUNT] = {"do_train", "do_eval", "do_predict"};

bool job_uses(const Job *job, Split split) {
    const Config *config = &job->config;
    return split == SPLIT_TRAIN        ? config->do_train
           : split == SPLIT_VALIDATION ? config->do_eval
                                       : config->do_predict;
}

/* With no data to look at, as in a plan, the model's own class is the best guide. */
static TaskKind task_of_model(const Job *job) {
    const char *name = job->folder && job->folder->class_name ? job->folder->class_name : "";
    if (job->spec.encoder_decoder)
        return TASK_SEQ2SEQ;
    return strstr(name, "SequenceClassification") ? TASK_CLASSIFICATION : TASK_QA;
}

static bool settle_task(Job *job, Error *error) {
    Config *config = &job->config;
    DataSpec *spec = &job->spec;
    bool has_data = false;
    for (Split split = 0; split < SPLIT_COUNT; split++)
        has_data |= config->data.files[split] != NULL;
    spec->options = config->data;
    spec->task = config->task_given ? config->task : task_of_model(job);
    if (!config->task_given && has_data && !spec_infer_task(spec, error)) {
        if (job->needs != NEEDS_ONLY_CONFIG)
            return false;
        spec->task = task_of_model(job);
    }
    config_for_task(config, spec->task, spec->encoder_decoder);
    spec->options = config->data;
    spec->evaluates = config->do_eval;
    return spec_resolve(spec, error);
}

bool job_open(Job *job, int argc, char *const *argv, Error *error) {
    Config *config = &job->config;
    if (!config_load(argc, argv, config, error) ||
        !names_resolve(config, job->needs, &job->paths, error))
        return false;
    job->spec = (DataSpec){.seed = (uint64_t)config->data_seed, .type_count = 2};
    if (config->model_name_or_path || config->config_name) {
        job->folder = model_folder_open(config->model_name_or_path, config->config_name, error);
        if (!job->folder)
            return false;
        const Architecture *architecture = &job->folder->architecture;
        job->spec.encoder_decoder = is_encoder_decoder(architecture);
        job->spec.vocabulary_size = architecture->vocabulary;
        job->spec.type_count = architecture->token_types;
        job->spec.most_positions = architecture->max_length;
        job->spec.label_names = job->folder->labels;
        job->spec.label_count = job->folder->labels ? job->folder->label_count : 0;
    }
    return settle_task(job, error);
}

/* Files of token ids need no tokenizer, so a model folder may lack one. */
static bool open_tokenizer(Job *job, Error *error) {
    const Config *config = &job->config;
    const char *path = config->tokenizer_name;
    if (!path && job->folder) {
        path = job->folder->path ? job->folder->path : config->config_name;
        if (!folder_exists(path) || !tokenizer_exists(path))
            return true;
    }
    if (!path)
        return reject(error, "there is no model or tokenizer; give model_name_or_path");
    job->spec.tokenizer = job->tokenizer = tokenizer_load(path, error);
    if (!job->tokenizer)
        return false;

    const int32_t size = tokenizer_vocabulary(job->tokenizer)->size;
    if (!job->folder)
        job->spec.vocabulary_size = size;
    else if (size > job->spec.vocabulary_size)
        return reject(error,
                      "%s has %d tokens, but %s has a vocab_size of %d; give the model's own "
                      "tokenizer as tokenizer_name",
                      path, size, job->folder->config_path, job->spec.vocabulary_size);
    return true;
}

bool job_open_data(Job *job, Error *error) {
    bool any = false;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        any |= job_uses(job, split);
        if (job_uses(job, split) && !spec_has_split(&job->spec, split))
            return reject(error, "%s is on, but there is no %s; give one, or turn %s off",
                          DO_KEYS[split], FILE_KEYS[split], DO_KEYS[split]);
    }
    if (!any)
        return reject(error,
                      "there is nothing to do; give train_file, validation_file or test_file");
    if (!open_tokenizer(job, error))
        return false;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        if (!job_uses(job, split))
            continue;
        job->datasets[split] = dataset_open(&job->spec, split, job->datasets[SPLIT_TRAIN], error);
        if (!job->datasets[split])
            return false;
    }
    return true;
}

/* The first split that knows its labels. */
static const DatasetInfo *labelled_data(const Job *job) {
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (job->datasets[split] && dataset_info(job->datasets[split])->label_count > 0)
            return dataset_info(job->datasets[split]);
    return NULL;
}

const char *const *job_label_names(const Job *job) {
    const DatasetInfo *info = labelled_data(job);
    return info ? info->label_names : NULL;
}

bool job_build_model(Job *job, Error *error) {
    const Config *config = &job->config;
    if (!job->folder)
        return reject(error, "there is no model; give model_name_or_path, or config_name for "
                             "random weights");
    Architecture architecture = job->folder->architecture;
    if (config->dropout >= 0)
        architecture_set_dropout(&architecture, (float)config->dropout);
    const DatasetInfo *info = labelled_data(job);
    if (info) {
        architecture.label_count = info->label_count;
        architecture.regression = info->regression;
    }
    job->model = model_new(&architecture, job->spec.task, config->precision,
                           (float)config->label_smoothing, error);
    return job->model && (!config->fp8 || model_use_fp8(job->model, error));
}

void job_close(Job *job) {
    if (job->model)
        model_free(job->model);
    for (Split split = 0; split < SPLIT_COUNT; split++)
        dataset_close(job->datasets[split]);
    tokenizer_free(job->tokenizer);
    model_folder_close(job->folder);
    named_paths_free(&job->paths);
    if (job->config.settings)
        config_free(&job->config);
}
