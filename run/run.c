#include "run/run.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "config/writer.h"
#include "run/generation.h"
#include "run/inputs/tokenizer.h"
#include "tasks/infer.h"
#include "tasks/registry.h"

static const char *const FILE_KEYS[SPLIT_COUNT] = {"train_file", "validation_file", "test_file"};
static const char *const DO_KEYS[SPLIT_COUNT] = {"do_train", "do_eval", "do_predict"};

bool run_uses(const Run *run, Split split) {
    const Config *config = &run->config;
    return split == SPLIT_TRAIN        ? config->do_train
           : split == SPLIT_VALIDATION ? config->do_eval
                                       : config->do_predict;
}

bool run_merges(const Run *run) {
    const Config *config = &run->config;
    return config->merge_lora && run_has_lora(config, run->folder) &&
           (config->save_model || !config->do_train);
}

/* The data decides the task. The model's class decides if there is no data, or only a test file,
 * since that need not have the answers by which tasks are told apart. */
static const Task *infer_task(const Run *run, Error *error) {
    const char *const *files = run->config.data.files;
    const bool encoder_decoder = run->spec.encoder_decoder;
    const bool labelled = files[SPLIT_TRAIN] || files[SPLIT_VALIDATION];
    const bool has_data = labelled || files[SPLIT_TEST];
    const Task *by_data = task_from_data_for(&run->config.data, run->folder, error);
    const Task *by_model =
        task_from_model(run->folder ? run->folder->class_name : NULL, encoder_decoder);
    if (!by_data && has_data && (labelled || !by_model) && run->inputs != INPUTS_ONLY_CONFIG)
        return NULL;
    const Task *task = by_data ? by_data : by_model ? by_model : task_default(encoder_decoder);
    if (run->folder)
        log_note("the task is taken to be %s, from the %s; set task for another", task->data.name,
                 by_data ? "data" : "model");
    return task;
}

static bool settle_task(Run *run, Error *error) {
    Config *config = &run->config;
    DataSpec *spec = &run->spec;
    run->task =
        config->task ? task_find(config->task, spec->encoder_decoder) : infer_task(run, error);
    if (!run->task || (run->folder && !task_check_model(run->task, run->folder, error)))
        return false;
    if (spec->ignores_answers)
        run->task = task_for_prediction(run->task);
    config_for_task(config, &run->task->data);
    spec->options = config->data;
    spec->evaluates = config->do_eval;
    spec->predicts = config->do_predict;
    task_apply(run->task, spec);
    if (run->folder && run->task->take_defaults)
        run->task->take_defaults(run->folder, &spec->options);
    return spec_resolve(spec, error);
}

static bool settle_generation(Run *run, Error *error) {
    const Config *config = &run->config;
    if (!run->folder || !task_has(run->task, FEATURE_GENERATION))
        return true;
    if (config->generation_config &&
        !model_folder_use_generation_config(run->folder, config->generation_config, error))
        return error_within(error, "generation_config");
    run->search = generation_options(config, &run->folder->generation,
                                     spec_longest(&run->spec, SPLIT_VALIDATION).target);
    return true;
}

static void abbreviate_hub_path(const Config *config, const char *const *field, const char *path) {
    const char *name = path ? config_given_text(config, field) : NULL;
    if (name)
        log_abbreviate(path, name);
}

bool run_open_model(Run *run, Error *error) {
    Config *config = &run->config;
    if (!hub_names_resolve(config, run->inputs, &run->paths, error))
        return false;
    abbreviate_hub_path(config, &config->model_name_or_path, run->paths.model);
    abbreviate_hub_path(config, &config->config_name, run->paths.config);
    abbreviate_hub_path(config, &config->tokenizer_name, run->paths.tokenizer);
    run->spec = (DataSpec){
        .seed = (uint64_t)config->seed, .split_seed = (uint64_t)config->data_seed, .type_count = 2};
    if (config->model_name_or_path || config->config_name) {
        run->folder =
            run->paths.adapter_base
                ? model_folder_open_adapter(config->model_name_or_path, run->paths.adapter_base,
                                            config->config_name, error)
                : model_folder_open(config->model_name_or_path, config->config_name, error);
        if (!run->folder)
            return false;
        const Architecture *architecture = &run->folder->architecture;
        run->spec.encoder_decoder = is_encoder_decoder(architecture);
        run->spec.vocabulary_size = architecture->vocabulary;
        run->spec.type_count = architecture->token_types;
        run->spec.most_positions = architecture->max_length;
        run->spec.model_config = run->folder->config;
        run->spec.label_names = run->folder->labels;
        run->spec.label_count = run->folder->labels ? run->folder->label_count : 0;
    }
    return true;
}

bool run_open_task(Run *run, Error *error) {
    return settle_task(run, error) && settle_generation(run, error);
}

bool run_open(Run *run, Error *error) {
    return run_open_model(run, error) && run_open_task(run, error);
}

bool run_open_command(Run *run, ConfigCommand command, int argc, char *const *argv, Error *error) {
    if (!config_load(argc, argv, &run->config, error))
        return false;
    config_note_command(&run->config, command);
    return run_open(run, error);
}

static bool reads_text(const Run *run) {
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (run->datasets[split] && dataset_is_from_text(run->datasets[split]))
            return true;
    return false;
}

bool run_open_data(Run *run, Error *error) {
    bool any = false;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        any |= run_uses(run, split);
        if (run_uses(run, split) && !spec_has_split(&run->spec, split))
            return input_error(error, "%s is on, but there is no %s; give one, or turn %s off",
                               DO_KEYS[split], FILE_KEYS[split], DO_KEYS[split]);
    }
    if (!any)
        return input_error(error,
                           "there is nothing to do; give train_file, validation_file or test_file");
    if (!tokenizer_open_for_run(&run->config, run->folder, &run->spec, &run->tokenizer, error))
        return false;
    const Dataset *leader = NULL;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        if (!run_uses(run, split))
            continue;
        run->datasets[split] = dataset_open(&run->spec, split, leader, error);
        if (!run->datasets[split])
            return false;
        leader = leader ? leader : run->datasets[split];
    }
    if (!reads_text(run))
        config_note_token_ids(&run->config);
    return true;
}

/* The first split that knows its labels. */
static const DatasetInfo *labelled_data(const Run *run) {
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (run->datasets[split] && dataset_info(run->datasets[split])->label_count > 0)
            return dataset_info(run->datasets[split]);
    return NULL;
}

const char *const *run_label_names(const Run *run) {
    const DatasetInfo *info = labelled_data(run);
    return info ? info->label_names : NULL;
}

bool run_build_model(Run *run, Error *error) {
    const Config *config = &run->config;
    if (!run->folder)
        return input_error(error, "there is no model; give model_name_or_path, or config_name for "
                                  "random weights");
    Architecture architecture = run->folder->architecture;
    architecture.vocabulary = run->spec.vocabulary_size; /* with any added tokens */
    if (config->dropout >= 0)
        architecture_set_dropout(&architecture, (float)config->dropout);
    if (run->task->add_modules &&
        !run->task->add_modules(&run->spec, run->folder, &architecture, error))
        return false;
    ModelOptions options = {.head = run->task->head,
                            .class_ending = run->task->class_ending,
                            .type = config->precision,
                            .label_smoothing = (float)config->label_smoothing};
    if (run->task->shape_head)
        run->task->shape_head(&run->spec, &architecture, &options);
    const DatasetInfo *info = labelled_data(run);
    if (info) {
        options.multi_label = info->multi_label;
        options.class_weights = info->class_weights;
        architecture.label_count = info->label_count;
        architecture.regression = info->regression;
    }
    if (info && info->regression)
        config_note_no_effect(config, &config->label_smoothing, "the labels are numbers to fit");
    if (options.multi_label)
        config_note_no_effect(config, &config->label_smoothing, "the loss is binary cross entropy");
    if (!run_tuning_settle(&run->tuning, config, run->folder, &architecture, &options, error))
        return false;
    if (config->fp8 && options.tuning.lora.rank)
        log_note("fp8: a layer that has an adapter stays in fp16");
    run->model = model_new(&architecture, &options, error);
    return run->model && (!config->fp8 || model_use_fp8(run->model, error));
}

static bool open_device(Run *run, Error *error) {
    const DeviceChoice choice = run->config.device;
    run->device_kind = choice == USE_CPU ? DEVICE_CPU : DEVICE_CUDA;
    run->device = device_open(run->device_kind, error);
    if (run->device || choice == USE_CUDA)
        return run->device || error_within(error, "device is cuda");
    log_note("no GPU, so using the CPU (%s)", error->message);
    run->device_kind = DEVICE_CPU;
    run->device = device_open(DEVICE_CPU, error);
    return run->device;
}

bool run_open_device(Run *run, Error *error) {
    const bool opened = open_device(run, error);
    const bool on_gpu = opened && run->device_kind == DEVICE_CUDA;
    config_for_device(&run->config, run->device_kind, on_gpu ? &run->device->gpu : NULL);
    if (opened)
        run->device->tf32 = run->config.tf32;
    return opened;
}

bool run_plan(Run *run, Error *error) {
    const GpuInfo *gpu = run->device ? &run->device->gpu : &run->absent_gpu;
    const PlanRequest request = {.config = &run->config,
                                 .model = run->model,
                                 .spec = &run->spec,
                                 .search = run->search,
                                 .train = run->datasets[SPLIT_TRAIN],
                                 .ranks = &run->ranks,
                                 .kind = run->device_kind,
                                 .device = run->device,
                                 .gpu = gpu->sm_count ? gpu : NULL};
    run->trainer.config = &run->config;
    run->trainer.plan = &run->planner.chosen;
    if (!planner_open(&run->planner, &request, error))
        return false;
    const Config *config = &run->config;
    if (!config->deterministic && !run->planner.chosen.cudnn)
        config_note_no_effect(
            config, &config->deterministic,
            "only cuDNN's attention gains from it, and this run does not use that");
    if (config->zero_stage > 0 && run->ranks.count == 1)
        config_note_no_effect(config, &config->zero_stage, "there is one rank");
    return true;
}

void run_close(Run *run) {
    free(run->resume_command);
    free(run->measured.ranks);
    output_dir_close(&run->output);
    sampler_close(&run->trainer.sampler);
    engine_free(run->trainer.engine);
    planner_close(&run->planner);
    if (run->device)
        device_close(run->device);
    weight_source_close(run->source);
    if (run->model)
        model_free(run->model);
    run_tuning_free(&run->tuning);
    for (Split split = 0; split < SPLIT_COUNT; split++)
        dataset_close(run->datasets[split]);
    tokenizer_free(run->tokenizer);
    model_folder_close(run->folder);
    named_paths_free(&run->paths);
    config_free(&run->config);
}
