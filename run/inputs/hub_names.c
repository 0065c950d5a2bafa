#include "run/inputs/hub_names.h"

#include <string.h>

#include "base/alloc.h"
#include "base/folder.h"
#include "base/log.h"
#include "model/hf/folder.h"
#include "run/inputs/named_data.h"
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
    const bool is_adapter = !file_exists(path_in(name, "config.json").text);
    ModelFolder *folder =
        is_adapter
            ? NULL
            : model_folder_open(NULL, config->config_name ? config->config_name : name, error);
    const bool ok = is_adapter || folder;
    model_folder_close(folder);
    free(path);
    return ok;
}

/* A folder gets its absolute path, which holds wherever the adapter is taken. */
static void name_base(const char *name, const char *revision, NamedPaths *paths) {
    const bool is_on_hub = hub_is_name(name);
    free(paths->base_name);
    free(paths->base_revision);
    paths->base_name = xstrdup(is_on_hub ? name : path_resolve(name).text);
    paths->base_revision = is_on_hub && revision ? xstrdup(revision) : NULL;
}

static bool find_base(const Config *config, const AdapterFolder *adapter, int parts,
                      NamedPaths *paths, Error *error) {
    const char *given = config->base_model_name_or_path, *name = given ? given : adapter->base_name;
    const HubOptions options = {config->hub.cache_dir, given ? NULL : adapter->base_revision};
    if (!name || !*name)
        return input_error(error, "%s names no base model; give base_model_name_or_path",
                           adapter->path);
    if (!folder_exists(name) && !hub_is_name(name))
        return input_error(error,
                           "there is no folder %s, the base model of the adapter %s; give its "
                           "place as base_model_name_or_path",
                           name, adapter->path);
    if (folder_is_adapter(name))
        return input_error(error,
                           "%s, the base model of %s, is an adapter itself; give a whole model as "
                           "base_model_name_or_path",
                           name, adapter->path);
    name_base(name, options.revision, paths);
    if (!resolve_model("the adapter's base model", &name, parts, options, &paths->adapter_base,
                       error))
        return false;
    if (!paths->adapter_base)
        paths->adapter_base = xstrdup(name);
    return true;
}

static bool resolve_adapter_base(const Config *config, int parts, NamedPaths *paths, Error *error) {
    if (!config->model_name_or_path || !folder_is_adapter(config->model_name_or_path)) {
        config_note_no_effect(config, (const void *)&config->base_model_name_or_path,
                              "the model is no adapter");
        if (config->model_name_or_path &&
            file_exists(path_in(config->model_name_or_path, ADAPTER_CONFIG_FILE).text))
            log_warning("%s holds a whole model, so the adapter beside it is not loaded",
                        config->model_name_or_path);
        return true;
    }
    AdapterFolder *adapter = adapter_folder_open(config->model_name_or_path, error);
    const bool ok = adapter && find_base(config, adapter, parts, paths, error);
    adapter_folder_close(adapter);
    return ok;
}

static bool resolve_models(Config *config, RunInputs inputs, NamedPaths *paths, Error *error) {
    const int tokenizer = inputs == INPUTS_ONLY_CONFIG ? 0 : HUB_TOKENIZER;
    const int weights = inputs == INPUTS_ALL ? HUB_WEIGHTS : 0;
    const int own_tokenizer = config->tokenizer_name ? 0 : tokenizer;
    const int parts = HUB_CONFIG | own_tokenizer | weights;
    if (config->model_name_or_path)
        name_base(config->model_name_or_path, config->hub.revision, paths);
    return resolve_model("config_name", &config->config_name,
                         HUB_CONFIG | (config->model_name_or_path ? 0 : own_tokenizer), config->hub,
                         &paths->config, error) &&
           check_hub_model(config, error) &&
           resolve_model("tokenizer_name", &config->tokenizer_name, tokenizer, config->hub,
                         &paths->tokenizer, error) &&
           resolve_model("model_name_or_path", &config->model_name_or_path, parts, config->hub,
                         &paths->model, error) &&
           resolve_adapter_base(config, parts, paths, error);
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
    const bool has_hub_base = paths->adapter_base && hub_is_name(paths->base_name);
    const char *revision = config->hub.revision;
    if (ok && !has_hub_model && revision && strcmp(revision, "main") != 0)
        log_note("no effect: model_revision: no model comes from the hub");
    if (ok && !has_hub_model && !has_hub_base && !config->dataset_name && config->hub.cache_dir)
        log_note("no effect: cache_dir: nothing comes from the hub");
    return ok;
}

void named_paths_free(NamedPaths *paths) {
    free(paths->earlier_token_file);
    free(paths->model);
    free(paths->adapter_base);
    free(paths->base_name);
    free(paths->base_revision);
    free(paths->config);
    free(paths->tokenizer);
    for (Split split = 0; split < SPLIT_COUNT; split++)
        free(paths->files[split]);
}
