/* The flags of two older scripts: Hugging Face's run_squad.py and DeepSpeed's BingBertSquad. Most
 * are just other names in the key table. These few mean different things in different company. */
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "config/entries.h"
#include "data/files/source.h"

/* Only BingBertSquad and its ancestors name the model this way. */
static bool is_bing_bert_squad(const Config *config) {
    return entry_named(config, "bert_model");
}

/* The entry of a DeepSpeed config that gives `field` a value, or NULL. */
static const ConfigEntry *deepspeed_entry(const Config *config, const void *field) {
    EACH_ENTRY(entry, config->entries) {
        if (entry->deepspeed_key && entry->key && entry->key->kind == KEY_SETS &&
            bytes_after(config, (int64_t)entry->offset) == field &&
            !json_spells(&entry->value, "auto"))
            return entry;
    }
    return NULL;
}

/* BingBertSquad replaces these flags by the values of its DeepSpeed config. That matters most for
 * --train_batch_size, which its launch scripts set to one GPU's share of the batch. */
void squad_flags_yield(Config *config) {
    if (!is_bing_bert_squad(config))
        return;
    const ConfigEntry *batch = deepspeed_entry(config, &config->batch.total.value);
    if (!batch)
        batch = deepspeed_entry(config, &config->batch.micro.value);
    const ConfigEntry *rate = deepspeed_entry(config, &config->schedule.rate);
    EACH_ENTRY(entry, config->entries) {
        const bool is_batch = strcmp(entry->name, "train_batch_size") == 0 ||
                              strcmp(entry->name, "gradient_accumulation_steps") == 0;
        const ConfigEntry *winner = is_batch                                    ? batch
                                    : strcmp(entry->name, "learning_rate") == 0 ? rate
                                                                                : NULL;
        if (winner && entry->is_flag && !entry->deepspeed_key) {
            log_note("%s overrides %s, as in BingBertSquad", winner->label, entry->label);
            entry->key = NULL;
        }
    }
}

/* --model_file holds the weights, and --bert_model then names only the tokenizer and the shape. */
static bool resolve_model_file(Config *config, Error *error) {
    const char *path = config->raw.model_file;
    if (!path || strcmp(path, "0") == 0) /* "0" is the script's own word for none */
        return true;
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *folder = path;
    if (!folder_exists(path)) {
        const char *label = entry_for_field(config, &config->raw.model_file)->label;
        if (!file_exists(path))
            return input_error(error, "%s: there is no such file", label);
        if (strcmp(name, "pytorch_model.bin") != 0 && strcmp(name, "model.safetensors") != 0)
            return input_error(error,
                               "%s: weights are read from a folder; move or link this file into "
                               "one of its own as pytorch_model.bin or model.safetensors",
                               label);
        folder = entries_keep_string(config->entries, xformat("%.*s.", (int)(name - path), path));
    }
    if (!config->tokenizer_name)
        config->tokenizer_name = config->model_name_or_path;
    if (!config->config_name)
        config->config_name = config->model_name_or_path;
    config->model_name_or_path = folder;
    return true;
}

/* BingBertSquad reads --predict_file under --do_predict, and run_squad.py under --do_eval. */
static void resolve_predict_file(Config *config) {
    const char *path = config->raw.predict_file, **files = config->data.files;
    if (!path)
        return;
    if (config->do_predict && !files[SPLIT_TEST])
        files[SPLIT_TEST] = path;
    if (!files[SPLIT_VALIDATION] &&
        (files[SPLIT_TEST] != path || config->do_eval || config->evaluation.unit != EVERY_NEVER))
        files[SPLIT_VALIDATION] = path;
    if (files[SPLIT_VALIDATION] != path && files[SPLIT_TEST] != path)
        config_note_no_effect(config, &config->raw.predict_file, "validation_file is given");
    if (config->data.doc_stride)
        log_note("doc_stride is the overlap of two windows, as in run_qa.py; in the scripts that "
                 "have predict_file it is the step between them");
}

/* run_squad.py looks for its files in --data_dir, and has default names for them. */
static void resolve_data_dir(Config *config) {
    if (!config->raw.data_dir)
        return;
    const bool second = config->data.version_2_with_negative, named = config->dataset_name;
    const char *const usual[SPLIT_COUNT] = {!config->do_train || named ? NULL
                                            : second                   ? "train-v2.0.json"
                                                                       : "train-v1.1.json",
                                            !config->do_eval || named ? NULL
                                            : second                  ? "dev-v2.0.json"
                                                                      : "dev-v1.1.json"};
    bool used = false;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const char *name = config->data.files[split] ? config->data.files[split] : usual[split];
        if (!name)
            continue;
        const char *path =
            entries_keep_string(config->entries, source_in_folder(name, config->raw.data_dir));
        if (strcmp(path, name) != 0 && source_exists(path)) {
            config->data.files[split] = path;
            used = true;
        }
    }
    if (!used)
        config_note_no_effect(config, &config->raw.data_dir, "none of the data files is in it");
}

bool squad_flags_resolve(Config *config, Error *error) {
    /* That script warms up over a tenth of the run, whatever its DeepSpeed config says. */
    if (is_bing_bert_squad(config) && !entry_for_field(config, &config->schedule.kind) &&
        !entry_for_field(config, &config->schedule.warmup_ratio) &&
        !entry_for_field(config, &config->raw.warmup_steps))
        config->schedule.warmup_ratio = 0.1;
    resolve_predict_file(config);
    resolve_data_dir(config);
    return resolve_model_file(config, error);
}
