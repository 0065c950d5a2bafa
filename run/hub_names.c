#include "run/hub_names.h"

#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "model/hf/folder.h"
#include "run/named_data.h"
#include "tasks/known_data.h"

static bool resolve_model(const char *key, const char **name, int parts, HubOptions options,
                          char **path, Error *error) {
    if (!*name || !parts || !hub_is_name(*name))
        return true;
    *path = hub_fetch_model(*name, options, parts, error);
    if (!*path)
        return error_within(error, "%s %s", key, *name);
    *name = *path;
    return true;
}

/* So that a model that will be refused costs no download of its weights. */
static bool check_hub_model(const Config *config, Error *error) {
    const char *name = config->model_name_or_path;
    if (!name || !hub_is_name(name))
        return true;
    char *path = NULL;
    if (!resolve_model("model_name_or_path", &name, HUB_CONFIG, config->hub, &path, error))
        return false;
    ModelFolder *folder =
        model_folder_open(NULL, config->config_name ? config->config_name : name, error);
    const bool ok = folder;
    model_folder_close(folder);
    free(path);
    return ok;
}

static bool resolve_models(Config *config, RunInputs inputs, NamedPaths *paths, Error *error) {
    const int tokenizer = inputs == INPUTS_ONLY_CONFIG ? 0 : HUB_TOKENIZER;
    const int weights = inputs == INPUTS_ALL ? HUB_WEIGHTS : 0;
    const int own_tokenizer = config->tokenizer_name ? 0 : tokenizer;
    return resolve_model("config_name", &config->config_name,
                         HUB_CONFIG | (config->model_name_or_path ? 0 : own_tokenizer), config->hub,
                         &paths->config, error) &&
           check_hub_model(config, error) &&
           resolve_model("tokenizer_name", &config->tokenizer_name, tokenizer, config->hub,
                         &paths->tokenizer, error) &&
           resolve_model("model_name_or_path", &config->model_name_or_path,
                         HUB_CONFIG | own_tokenizer | weights, config->hub, &paths->model, error);
}

static bool resolve_task_name(Config *config, Error *error) {
    const char *implied;
    if (!task_of_task_name(config->data.glue_task, &implied, error))
        return false;
    config->task = config->task ? config->task : implied;
    return true;
}

bool hub_names_resolve(Config *config, RunInputs inputs, NamedPaths *paths, Error *error) {
    const bool only_planned = inputs == INPUTS_ONLY_CONFIG;
    const bool ok =
        (!config->data.glue_task || resolve_task_name(config, error)) &&
        (!config->dataset_name || named_data_resolve(config, only_planned, paths->files, error)) &&
        resolve_models(config, inputs, paths, error);
    const bool has_hub_model = paths->model || paths->config || paths->tokenizer;
    const char *revision = config->hub.revision;
    if (ok && !has_hub_model && revision && strcmp(revision, "main") != 0)
        log_note("no effect: model_revision: no model comes from the hub");
    if (ok && !has_hub_model && !config->dataset_name && config->hub.cache_dir)
        log_note("no effect: cache_dir: nothing comes from the hub");
    return ok;
}

void named_paths_free(NamedPaths *paths) {
    free(paths->earlier_token_file);
    free(paths->model);
    free(paths->config);
    free(paths->tokenizer);
    for (Split split = 0; split < SPLIT_COUNT; split++)
        free(paths->files[split]);
}
