#include "model/hf/folder.h"

#include <string.h>

#include "base/alloc.h"
#include "base/folder.h"
#include "base/log.h"
#include "model/hf/config.h"
#include "model/hf/names.h"

static bool compare_tensors(const StoredTensor *a, const StoredTensor *b, bool *same,
                            Error *error) {
    enum { PIECE = 8192 };
    float x[PIECE], y[PIECE];
    *same = a->readable && b->readable && a->count == b->count;
    for (int64_t first = 0; *same && first < a->count; first += PIECE) {
        int64_t count = min64(PIECE, a->count - first);
        if (!safetensors_read(a, first, count, x, error) ||
            !safetensors_read(b, first, count, y, error))
            return false;
        for (int64_t i = 0; i < count; i++)
            *same &= x[i] == y[i];
    }
    return true;
}

/* A config that says "tied" is believed only if the file holds one table, or two equal ones. */
static bool check_tying(ModelFolder *folder, Error *error) {
    Architecture *architecture = &folder->architecture;
    const Family *family = architecture->family;
    const StoredTensor *words = hf_find_weight(folder->weights, family, family->names.words);
    const StoredTensor *output = hf_find_weight(folder->weights, family, family->names.output);
    if (!output || !words || !architecture->tied_output)
        return true;
    return compare_tensors(words, output, &architecture->tied_output, error);
}

/* A file may repeat the word table under other names. We keep one table, so they must agree. */
static bool check_copies_of_words(const ModelFolder *folder, Error *error) {
    const Family *family = folder->architecture.family;
    const StoredTensor *words = hf_find_weight(folder->weights, family, family->names.words);
    for (const Respelling *name = family->names.respellings; words && name->ours; name++) {
        const StoredTensor *copy = safetensors_find(folder->weights, name->stored);
        bool same = true;
        if (copy && copy != words && strcmp(name->ours, words->name) == 0 &&
            !compare_tensors(words, copy, &same, error))
            return false;
        if (!same)
            return input_error(error,
                               "%s: tensor %s differs from %s; a model with several word tables "
                               "is not supported",
                               copy->path, copy->name, words->name);
    }
    return true;
}

static bool open_weights(ModelFolder *folder, Error *error) {
    const Json *named = json_get(folder->config, "transformers_weights");
    if (json_text(named) && strcmp(named->text, MODEL_WEIGHT_FILES[0]) != 0)
        return input_error(error,
                           "%s:%d: transformers_weights is not supported; rename %.200s to %s, and "
                           "remove the key",
                           folder->config_path, named->line, named->text,
                           MODEL_WEIGHT_FILES[strstr(named->text, ".index.json") != NULL]);
    bool ok = true;
    for (int i = 0; ok && !folder->weights && i < COUNT_OF(MODEL_WEIGHT_FILES); i++) {
        char *path = xformat("%s/%s", folder->path, MODEL_WEIGHT_FILES[i]);
        if (file_exists(path)) {
            folder->weights = safetensors_open(path, error);
            ok = folder->weights && check_tying(folder, error) &&
                 check_copies_of_words(folder, error);
        }
        free(path);
    }
    return ok;
}

static bool read_label_names(ModelFolder *folder, Error *error) {
    const Json *names = json_get(folder->config, "id2label");
    if (folder->architecture.label_count == 0 || !json_is(names, JSON_OBJECT) || names->length == 0)
        return true;

    folder->label_count = folder->architecture.label_count;
    folder->labels = NEW(const char *, folder->label_count);
    JSON_EACH(name, names) {
        char *end;
        long id = strtol(name->key, &end, 10);
        bool named = json_is(name, JSON_STRING) || json_is(name, JSON_NUMBER);
        if (!named || end == name->key || *end || id < 0 || id >= folder->label_count ||
            folder->labels[id])
            return input_error(error, "%s:%d: id2label must give one name to each of 0 to %d",
                               folder->config_path, name->line, folder->label_count - 1);
        folder->labels[id] = name->text;
    }
    return true;
}

static bool read_config(ModelFolder *folder, Error *error) {
    folder->config = json_load(folder->config_path, JSON_STRICT, error);
    if (!folder->config ||
        !architecture_read(folder->config, folder->config_path, &folder->architecture, error))
        return false;

    const Json *classes = json_get(folder->config, "architectures");
    if (json_is(classes, JSON_ARRAY) && classes->length > 0)
        folder->class_name = json_text(&classes->items[0]);
    return read_label_names(folder, error);
}

/* Without a `path`, reads the generation keys of config.json. */
static bool read_generation_file(ModelFolder *folder, const char *path, Error *error) {
    generation_config_free(&folder->generation);
    return generation_config_read(&folder->generation, path, folder->config, folder->config_path,
                                  &folder->architecture, error);
}

static bool read_generation_config(ModelFolder *folder, const char *source, Error *error) {
    if (!is_encoder_decoder(&folder->architecture))
        return true;
    char *path = xformat("%s/" GENERATION_CONFIG_FILE, source);
    const bool ok = read_generation_file(folder, file_exists(path) ? path : NULL, error);
    free(path);
    return ok;
}

bool model_folder_use_generation_config(ModelFolder *folder, const char *path, Error *error) {
    char *file = xformat("%s%s", path, folder_exists(path) ? "/" GENERATION_CONFIG_FILE : "");
    const bool ok = read_generation_file(folder, file, error);
    free(file);
    return ok;
}

static bool refuse_name(const char *key, const char *name, Error *error) {
    if (file_exists(name))
        return input_error(error, "%s: %s is a file; give the folder that holds it", key, name);
    return input_error(
        error,
        "%s: there is no folder %s; give a model's folder, or its name on the Hugging "
        "Face hub (scripts/fetch.sh NAME fills models/)",
        key, name);
}

static Path config_file(const char *name) {
    Path path;
    (void)snprintf(path.text, sizeof path.text, "%s%s", name,
                   folder_exists(name) ? "/config.json" : "");
    const Path adapted = path_in(name, ADAPTED_CONFIG_FILE);
    return file_exists(adapted.text) && folder_is_adapter(name) ? adapted : path;
}

ModelFolder *model_folder_open(const char *model_name_or_path, const char *config_name,
                               Error *error) {
    ASSERT(model_name_or_path || config_name);
    if (model_name_or_path && !folder_exists(model_name_or_path)) {
        refuse_name("model_name_or_path", model_name_or_path, error);
        return NULL;
    }
    if (config_name && !folder_exists(config_name) && !file_exists(config_name)) {
        refuse_name("config_name", config_name, error);
        return NULL;
    }

    ModelFolder *folder = NEW(ModelFolder, 1);
    if (model_name_or_path && !sentence_modules_open(model_name_or_path, &folder->modules, error)) {
        model_folder_close(folder);
        return NULL;
    }
    if (folder->modules)
        model_name_or_path = folder->modules->encoder_path;
    const char *config = config_name ? config_name : model_name_or_path;
    folder->path = model_name_or_path ? xstrdup(model_name_or_path) : NULL;
    folder->config_path = xstrdup(config_file(config).text);
    if (read_config(folder, error) &&
        read_generation_config(folder, folder->path ? folder->path : config, error) &&
        (!folder->path || open_weights(folder, error)))
        return folder;
    model_folder_close(folder);
    return NULL;
}

static int64_t rows_in_adapter(const ModelFolder *folder, const char *module) {
    char *name = xformat("%s.weight", module ? module : "");
    const StoredTensor *table =
        hf_find_in_adapter(folder->adapter->weights, folder->architecture.family, name);
    free(name);
    return table && table->rank == 2 && table->shape[0] <= MOST_WORDS ? table->shape[0] : 0;
}

/* PEFT saves no config of the adapted model, so its sizes are read off the adapter's tensors. */
static void describe_adapted_model(ModelFolder *folder) {
    Architecture *a = &folder->architecture;
    if (folder->adapter->class_ending)
        folder->class_name = folder->adapter->class_ending;
    if (a->token_types > 1 && folder->adapter->class_ending &&
        strcmp(folder->adapter->class_ending, "ForQuestionAnswering") == 0)
        log_warning(
            "PEFT's model for question answering drops token_type_ids, and Ballast does not; "
            "if %s was trained in that model, it may score lower here",
            folder->adapter->path);
    a->vocabulary = (int32_t)max64(a->vocabulary, rows_in_adapter(folder, a->family->names.words));
    const int64_t labels =
        max64(rows_in_adapter(folder, a->head.class_out), rows_in_adapter(folder, "classifier"));
    if (labels == 0 || labels == a->label_count)
        return;
    a->label_count = (int32_t)labels;
    a->regression = labels == 1;
    free((void *)folder->labels);
    folder->labels = NULL;
    folder->label_count = 0;
}

static bool take_files_of_adapter(ModelFolder *folder, Error *error) {
    const char *path = folder->adapter->path;
    if (file_exists(path_in(path, MODULES_FILE).text)) {
        sentence_modules_close(folder->modules);
        if (!sentence_modules_open(path, &folder->modules, error))
            return false;
    }
    return !file_exists(path_in(path, GENERATION_CONFIG_FILE).text) ||
           read_generation_config(folder, path, error);
}

ModelFolder *model_folder_open_adapter(const char *path, const char *base, const char *config_name,
                                       Error *error) {
    AdapterFolder *adapter = adapter_folder_open(path, error);
    if (!config_name && file_exists(config_file(path).text))
        config_name = path;
    ModelFolder *folder = adapter ? model_folder_open(base, config_name, error) : NULL;
    if (!folder) {
        adapter_folder_close(adapter);
        return NULL;
    }
    folder->adapter = adapter;
    if (!config_name)
        describe_adapted_model(folder);
    if (take_files_of_adapter(folder, error))
        return folder;
    model_folder_close(folder);
    return NULL;
}

void model_folder_close(ModelFolder *folder) {
    if (!folder)
        return;
    adapter_folder_close(folder->adapter);
    safetensors_close(folder->weights);
    sentence_modules_close(folder->modules);
    free((void *)folder->labels);
    generation_config_free(&folder->generation);
    json_free(folder->config);
    free(folder->config_path);
    free(folder->path);
    free(folder);
}
