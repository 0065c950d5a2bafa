/* The names and values in a checkpoint's fingerprint are part of the checkpoint format. */
#include "run/fingerprint.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/containers.h"
#include "base/log.h"
#include "base/random.h"
#include "config/key.h"
#include "training/schedule.h"

void fingerprint_add(Fingerprint *fingerprint, const char *name, const char *format, ...) {
    FingerprintEntry entry;
    memset(&entry, 0, sizeof entry);
    entry.binding = fingerprint->binding;
    memcpy(entry.name, name, strnlen(name, sizeof entry.name - 1));
    va_list args;
    va_start(args, format);
    (void)vsnprintf(entry.value, sizeof entry.value, format, args);
    va_end(args);
    arrput(fingerprint->entries, entry);
}

void fingerprint_free(Fingerprint *fingerprint) {
    arrfree(fingerprint->entries);
}

uint64_t fingerprint_hash_text(uint64_t hash, const char *text) {
    do
        hash = random_at(hash, (unsigned char)*text);
    while (*text++);
    return hash;
}

uint64_t fingerprint_hash(const Fingerprint *fingerprint) {
    uint64_t hash = 0;
    for (ptrdiff_t i = 0; i < arrlen(fingerprint->entries); i++) {
        hash = fingerprint_hash_text(hash, fingerprint->entries[i].name);
        hash = fingerprint_hash_text(hash, fingerprint->entries[i].value);
    }
    return hash;
}

/* Adds the keys of one impact, but for those that another entry stands for. */
static void add_keys(Fingerprint *fingerprint, const Config *config, KeyImpact impact) {
    KeyName *names = key_names_of_fields();
    for (const KeyName *name = names; name < names + arrlen(names); name++)
        if (name->key->impact == impact && !name->key->through)
            fingerprint_add(fingerprint, name->name, "%s", key_value_text(name->key, config).text);
    arrfree(names);
}

static void add_whole(Fingerprint *fingerprint, const char *name, int64_t value) {
    fingerprint_add(fingerprint, name, "%" PRId64, value);
}

static void add_switch(Fingerprint *fingerprint, const char *name, bool value) {
    fingerprint_add(fingerprint, name, "%s", value ? "true" : "false");
}

static void add_text(void *fingerprint, const char *name, const char *text) {
    fingerprint_add(fingerprint, name, "%s", text);
}

static void add_model(Fingerprint *fingerprint, const Model *model, const char *task) {
    const Architecture *a = &model->architecture;
    fingerprint_add(fingerprint, "task", "%s", task);
    fingerprint_add(fingerprint, "model_type", "%s", family_name(a->family));
    add_whole(fingerprint, "parameters", model_parameters(model));
    add_whole(fingerprint, "vocabulary", a->vocabulary);
    add_whole(fingerprint, "width", a->width);
    add_whole(fingerprint, "feed-forward width", a->inner_width);
    add_whole(fingerprint, "layers", model->layer_count);
    add_whole(fingerprint, "heads", a->heads);
    fingerprint_add(fingerprint, "activation", "%s%s", a->gated ? "gated-" : "",
                    hf_activation_name(a->activation));
    fingerprint_add(fingerprint, "norm epsilon", "%g", (double)a->epsilon);
    a->family->fingerprint(a, add_text, fingerprint);
}

static void add_since(Fingerprint *fingerprint, const char *name, const char *text,
                      const char *before) {
    fingerprint_add(fingerprint, name, "%s", *text ? text : before);
    FingerprintEntry *entry = &arrlast(fingerprint->entries);
    (void)snprintf(entry->before, sizeof entry->before, "%s", before);
}

static void add_tuning(Fingerprint *fingerprint, const Run *run) {
    const Model *model = run->model;
    const LoraSettings *lora = &model->tuning.lora;
    char trainable[64] = "", adapters[64] = "";
    uint64_t hash = 0;
    for (const Span *span = model->spans; span < model->spans + model->trainable_span_count; span++)
        for (int t = 0; t < span->tensor_count; t++)
            for (const char *letter = span->tensors[t].name; *letter; letter++)
                hash = random_at(hash, (uint64_t)*letter);
    if (model_has_frozen_tensors(model))
        (void)snprintf(trainable, sizeof trainable, "%" PRId64 " values, %016" PRIx64,
                       model_trainable_parameters(model), hash);
    if (model_has_lora(model))
        (void)snprintf(adapters, sizeof adapters, "of rank %" PRId64 " and scale %.9g", lora->rank,
                       lora_scale(lora));
    add_since(fingerprint, "LoRA", adapters, "off");
    add_since(fingerprint, "trainable tensors", trainable, "all");
    add_since(fingerprint, "the checksum of the frozen weights", run->tuning.frozen.text, "none");
}

static void add_data(Fingerprint *fingerprint, const Sampler *sampler) {
    const DatasetInfo *info = dataset_info(sampler->dataset);
    add_whole(fingerprint, "training examples", info->count);
    add_whole(fingerprint, "training tokens", info->tokens);
    fingerprint_add(fingerprint, "training data fingerprint", "%016" PRIx64, info->fingerprint);
    add_whole(fingerprint, "train_batch_size", sampler->batch);
}

/* The noted keys that count through something worked out from them. */
static void add_derived(Fingerprint *fingerprint, const Run *run) {
    const Config *config = &run->config;
    const DropoutRates *dropout = &run->model->architecture.dropout;
    const SaveSettings *saves = &config->saves;
    add_whole(fingerprint, "total steps", run->trainer.total_steps);
    fingerprint_add(fingerprint, "precision", "%s",
                    config->fp8 ? "fp8" : dtype_name(config->precision));
    fingerprint_add(fingerprint, "fixed loss scale", "%.12g", config->scaler.fixed_scale);
    fingerprint_add(
        fingerprint, "the rate in each quarter of the run", "%.6g, %.6g, %.6g, %.6g",
        schedule_rate(&config->schedule, run->trainer.total_steps, 0),
        schedule_rate(&config->schedule, run->trainer.total_steps, run->trainer.total_steps / 4),
        schedule_rate(&config->schedule, run->trainer.total_steps, run->trainer.total_steps / 2),
        schedule_rate(&config->schedule, run->trainer.total_steps,
                      run->trainer.total_steps * 3 / 4));
    fingerprint_add(fingerprint, "dropout", "%g, %g in attention", (double)dropout->hidden,
                    (double)dropout->attention);
    add_switch(fingerprint, "delayed_update", config->memory.delayed_update);
    /* Only the offloaded share is updated late, so here the ratio does change the weights. */
    if (config->memory.delayed_update)
        fingerprint_add(fingerprint, "the share of the update that is delayed", "%.12g",
                        config->memory.ratio);
    if (saves->metric)
        fingerprint_add(fingerprint, "best model", "%s %.60s on data %016" PRIx64,
                        saves->greater_is_better ? "greatest" : "least", saves->metric,
                        dataset_info(run->datasets[SPLIT_VALIDATION])->fingerprint);
}

Fingerprint fingerprint_of_run(const Run *run) {
    static const char *const RULES[] = {
        [RULE_ADAM] = "Adam",           [RULE_ADAMW] = "AdamW", [RULE_LAMB] = "Lamb",
        [RULE_ADAFACTOR] = "Adafactor", [RULE_LION] = "Lion",   [RULE_ADAGRAD] = "Adagrad"};
    const RuleKind rule = run->config.optimizer.kind;
    ASSERT((int)rule < COUNT_OF(RULES));
    Fingerprint fingerprint = {.binding = true};
    add_model(&fingerprint, run->model, run->spec.task->name);
    add_tuning(&fingerprint, run);
    add_data(&fingerprint, &run->trainer.sampler);
    fingerprint_add(&fingerprint, "optimizer", "%s", RULES[rule]);
    add_keys(&fingerprint, &run->config, IMPACT_BINDING);
    fingerprint.binding = false;
    add_derived(&fingerprint, run);
    add_keys(&fingerprint, &run->config, IMPACT_NOTED);
    return fingerprint;
}

void fingerprint_put(JsonWriter *out, const char *key, const Run *run) {
    Fingerprint fingerprint = fingerprint_of_run(run);
    json_begin_object(out, key);
    for (ptrdiff_t i = 0; i < arrlen(fingerprint.entries); i++)
        json_put_string(out, fingerprint.entries[i].name, fingerprint.entries[i].value);
    json_end(out);
    fingerprint_free(&fingerprint);
}

/* Returns NULL if nothing differs; otherwise the caller frees the text. An entry that the
 * checkpoint lacks, because an older version wrote it, counts as unchanged unless it says
 * otherwise. */
static char *list_differences(const Json *saved, const Fingerprint *fingerprint, bool binding) {
    char *list = NULL;
    for (ptrdiff_t i = 0; i < arrlen(fingerprint->entries); i++) {
        const FingerprintEntry *entry = &fingerprint->entries[i];
        const char *was = json_text(json_get(saved, entry->name));
        if (!was && *entry->before)
            was = entry->before;
        if (entry->binding != binding || !was || strcmp(was, entry->value) == 0)
            continue;
        char *longer = xformat("%s%s%s was %.160s and is now %s", list ? list : "",
                               list ? "; " : "", entry->name, was, entry->value);
        free(list);
        list = longer;
    }
    return list;
}

bool fingerprint_compare(const Json *saved, const Run *run, bool notes, Error *error) {
    Fingerprint fingerprint = fingerprint_of_run(run);
    char *refused = list_differences(saved, &fingerprint, true);
    char *allowed = list_differences(saved, &fingerprint, false);
    const bool ok =
        !refused || input_error(error,
                                "it is of another run: %s. Put that back, or give the "
                                "checkpoint as model_name_or_path to start from its weights",
                                refused);
    if (ok && allowed && notes)
        log_note("changed since the checkpoint: %s", allowed);
    free(allowed);
    free(refused);
    fingerprint_free(&fingerprint);
    return ok;
}

bool fingerprint_keeps(const Json *saved, const Run *run, const char *name) {
    Fingerprint fingerprint = fingerprint_of_run(run);
    const char *was = json_text(json_get(saved, name));
    bool same = false;
    for (ptrdiff_t i = 0; was && i < arrlen(fingerprint.entries); i++)
        if (strcmp(fingerprint.entries[i].name, name) == 0)
            same = strcmp(was, fingerprint.entries[i].value) == 0;
    fingerprint_free(&fingerprint);
    return same;
}
