#include "model/hf/adapter/adapter.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/folder.h"
#include "model/hf/config_reader.h"
#include "model/tuning/patterns.h"

const char *const MODEL_WEIGHT_FILES[4] = {"model.safetensors", "model.safetensors.index.json",
                                           "pytorch_model.bin", "pytorch_model.bin.index.json"};

static const struct {
    const char *task_type, *class_ending;
} TASK_TYPES[] = {
    {"SEQ_CLS", "ForSequenceClassification"}, {"TOKEN_CLS", "ForTokenClassification"},
    {"QUESTION_ANS", "ForQuestionAnswering"}, {"SEQ_2_SEQ_LM", "ForConditionalGeneration"},
    {"FEATURE_EXTRACTION", "Model"},
};

const char *peft_task_type(const char *class_ending) {
    for (int i = 0; i < COUNT_OF(TASK_TYPES); i++)
        if (strcmp(class_ending, TASK_TYPES[i].class_ending) == 0)
            return TASK_TYPES[i].task_type;
    return NULL;
}

bool folder_is_adapter(const char *path) {
    for (int i = 0; i < COUNT_OF(MODEL_WEIGHT_FILES); i++)
        if (file_exists(path_in(path, MODEL_WEIGHT_FILES[i]).text))
            return false;
    return file_exists(path_in(path, ADAPTER_CONFIG_FILE).text);
}

/* ---- adapter_config.json ---- */

static bool is_one_of(const char *word, const char *const *list) {
    while (*list && strcmp(word, *list) != 0)
        list++;
    return *list;
}

static bool is_off(const Json *value) {
    return value->type == JSON_NULL ||
           (value->type == JSON_BOOL ? !value->boolean : !value->length);
}

/* PEFT gains new variants of LoRA all the time, each behind a key that is off by default. So any
 * key that is on is refused, unless we read it or know that it changes nothing here. */
static void refuse_variants(ConfigReader *reader) {
    static const char *const KNOWN[] = {
        "peft_type", "base_model_name_or_path", "revision", "task_type", "auto_mapping", "r",
        "lora_alpha", "lora_dropout", "use_rslora", "modules_to_save", "bias", "init_lora_weights",
        /* These chose the modules, which the weights name. */
        "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
        /* These matter only to PEFT itself, or together with a key that is refused. */
        "peft_version", "inference_mode", "fan_in_fan_out", "merge_weights", "megatron_core",
        "qalora_group_size", "eva_config", "runtime_config", "ensure_weight_tying", NULL};
    /* The other ways to start an adapter also change the base model's weights. */
    static const char *const PLAIN_STARTS[] = {"gaussian", "eva", "orthogonal", NULL};

    const char *kind = hf_text(reader, "peft_type", NULL);
    if (!kind) {
        if (!reader->failed)
            reader->failed = !input_error(reader->error, "%s: no peft_type; save the adapter again",
                                          reader->path);
        return;
    }
    if (!reader->failed && strcmp(kind, "LORA") != 0)
        reader->failed = !input_error(
            reader->error,
            "%s: peft_type \"%.40s\" is not supported. Ballast takes LORA; merge any other adapter "
            "into its model with PEFT",
            reader->path, kind);
    if (reader->failed)
        return;
    JSON_EACH(item, reader->config) {
        const char *text = json_text(item);
        const bool is_refused = strcmp(item->key, "bias") == 0 ? text && strcmp(text, "none") != 0
                                : strcmp(item->key, "init_lora_weights") == 0
                                    ? text && !is_one_of(text, PLAIN_STARTS)
                                    : !is_off(item) && !is_one_of(item->key, KNOWN);
        if (is_refused && !reader->failed)
            reader->failed = !input_error(
                reader->error,
                "%s:%d: %.80s%s%.40s is not supported. Ballast takes plain LoRA and rsLoRA; merge "
                "this adapter into its model with PEFT's merge_and_unload",
                reader->path, item->line, item->key, text ? " " : "", text ? text : "");
    }
}

/* A list of module names as a list of patterns, which the caller frees. NULL if it is absent. */
static char *read_modules(ConfigReader *reader, const char *key) {
    const Json *names = hf_value(reader, key);
    char *list = NULL;
    if (names && !json_is(names, JSON_ARRAY))
        hf_refuse(reader, key, "must be a list of module names");
    for (size_t i = 0; !reader->failed && names && i < names->length; i++) {
        const char *name = json_text(&names->items[i]);
        if (!name || !*name || strpbrk(name, ", \t\n") || patterns_have_wildcards(name))
            hf_refuse(reader, key, "must be a list of module names");
        else
            patterns_add(&list, name);
    }
    return list;
}

static const char *read_class_ending(ConfigReader *reader) {
    const char *task_type = hf_text(reader, "task_type", "");
    for (int i = 0; i < COUNT_OF(TASK_TYPES); i++)
        if (strcmp(task_type, TASK_TYPES[i].task_type) == 0)
            return TASK_TYPES[i].class_ending;
    const char *name = json_text(json_get(hf_value(reader, "auto_mapping"), "base_model_class"));
    return name ? strstr(name, "For") : NULL;
}

static bool read_config(AdapterFolder *adapter, ConfigReader *reader) {
    LoraSettings *lora = &adapter->lora;
    refuse_variants(reader);
    adapter->base_name = hf_text(reader, "base_model_name_or_path", NULL);
    adapter->base_revision = hf_text(reader, "revision", NULL);
    adapter->class_ending = read_class_ending(reader);
    lora->rank = hf_int(reader, "r", LORA_DEFAULT_RANK, 1, LORA_MOST_RANK);
    lora->is_rank_stabilized = hf_bool(reader, "use_rslora", false);
    lora->modules_to_save = read_modules(reader, "modules_to_save");

    const Json *alpha = hf_value(reader, "lora_alpha"), *dropout = hf_value(reader, "lora_dropout");
    lora->alpha = LORA_DEFAULT_ALPHA;
    if (alpha && !(json_to_double(alpha, &lora->alpha) && fabs(lora->alpha) <= LORA_MOST_ALPHA))
        hf_refuse(reader, "lora_alpha", "must be a number of at most a million");
    if (dropout && !(json_to_double(dropout, &lora->dropout) && lora->dropout >= 0 &&
                     (float)lora->dropout < 1))
        hf_refuse(reader, "lora_dropout", "must be a number from 0 to below 1");
    return !reader->failed;
}

/* ---- The weights ---- */

/* Adds the module of a lora_A or lora_B tensor to the targets, once it has checked the pair. */
static bool add_target(AdapterFolder *adapter, const StoredTensor *tensor, Error *error) {
    const size_t prefix = strlen(ADAPTER_TENSOR_PREFIX);
    const NamePattern half = module_of(tensor->name), module = module_of(half.text);
    const char *ending = tensor->name + strlen(module.text);
    const bool is_a = strcmp(ending, "." LORA_A ".weight") == 0;
    if ((!is_a && strcmp(ending, "." LORA_B ".weight") != 0) ||
        strncmp(module.text, ADAPTER_TENSOR_PREFIX, prefix) != 0 || !module.text[prefix] ||
        strpbrk(module.text, ", \t\n") || patterns_have_wildcards(module.text))
        return input_error(error,
                           "%s: tensor %.200s is not supported. Ballast takes plain LoRA on linear "
                           "layers; merge this adapter into its model with PEFT's merge_and_unload",
                           tensor->path, tensor->name);

    char *other = xformat("%s.%s.weight", module.text, is_a ? LORA_B : LORA_A);
    const bool is_paired =
        safetensors_find(adapter->weights, other) ||
        input_error(error, "%s: no tensor %s; save the adapter again", tensor->path, other);
    free(other);
    if (!is_paired)
        return false;
    if (tensor->rank != 2 || tensor->shape[is_a ? 0 : 1] != adapter->lora.rank)
        return input_error(error,
                           "%s: tensor %s is not of rank %" PRId64 ", the r of " ADAPTER_CONFIG_FILE
                           "; use the two files of the same adapter",
                           tensor->path, tensor->name, adapter->lora.rank);
    patterns_add((char **)&adapter->lora.targets, module.text + prefix);
    return true;
}

static bool open_weights(AdapterFolder *adapter, Error *error) {
    Path path = path_in(adapter->path, ADAPTER_WEIGHTS_FILE);
    if (!file_exists(path.text))
        path = path_in(adapter->path, "adapter_model.bin");
    if (!file_exists(path.text))
        return input_error(error, "%s has no " ADAPTER_WEIGHTS_FILE " or adapter_model.bin",
                           adapter->path);
    if (!(adapter->weights = safetensors_open(path.text, error)))
        return false;
    for (int64_t i = 0; i < adapter->weights->count; i++) {
        const StoredTensor *tensor = &adapter->weights->tensors[i];
        if (strstr(tensor->name, "lora_") && !add_target(adapter, tensor, error))
            return false;
    }
    return adapter->lora.targets || input_error(error, "%s holds no LoRA weights", path.text);
}

/* PEFT would leave out an adapter that the list does not name, and we would apply it. A regular
 * expression in the list's place is not checked. */
static bool check_listed_targets(const AdapterFolder *adapter, ConfigReader *reader) {
    if (!json_is(hf_value(reader, "target_modules"), JSON_ARRAY))
        return true;
    char *listed = read_modules(reader, "target_modules");
    const char *rest = adapter->lora.targets;
    for (NamePattern module; !reader->failed && patterns_next(&rest, &module);)
        if (!patterns_end(listed, module.text))
            reader->failed = !input_error(reader->error,
                                          "%s: target_modules leaves out %s, which %s adapts; use "
                                          "the two files of the same adapter",
                                          reader->path, module.text, adapter->weights->path);
    free(listed);
    return !reader->failed;
}

AdapterFolder *adapter_folder_open(const char *path, Error *error) {
    const Path config_path = path_in(path, ADAPTER_CONFIG_FILE);
    AdapterFolder *adapter = NEW(AdapterFolder, 1);
    adapter->path = xstrdup(path);
    adapter->config = json_load(config_path.text, JSON_STRICT, error);
    ConfigReader reader = {.config = adapter->config, .path = config_path.text, .error = error};
    if (adapter->config && read_config(adapter, &reader) && open_weights(adapter, error) &&
        check_listed_targets(adapter, &reader))
        return adapter;
    adapter_folder_close(adapter);
    return NULL;
}

void adapter_folder_close(AdapterFolder *adapter) {
    if (!adapter)
        return;
    safetensors_close(adapter->weights);
    free((char *)adapter->lora.targets);
    free((char *)adapter->lora.modules_to_save);
    json_free(adapter->config);
    free(adapter->path);
    free(adapter);
}
