#include "config/writer.h"

#include <string.h>

#include "config/entries.h"
#include "config/grid.h"
#include "data/files/source.h"

/* A member of Config, which may be a struct. A list of them ends in zeros. */
typedef struct {
    size_t offset, size;
} Field;

#define FIELD(name) \
    { offsetof(Config, name), sizeof(((Config *)0)->name) }

static bool sets_one_of(const ConfigEntry *entry, const Field *fields) {
    while (fields->size && entry->offset - fields->offset >= fields->size)
        fields++;
    return fields->size;
}

/* A sweep's result sets these fields itself, or has no use for them. */
static bool is_set_by_sweep(const ConfigEntry *entry) {
    static const Field FIELDS[] = {FIELD(output_dir),        FIELD(batch),           FIELD(memory),
                                   FIELD(memory_mode),       FIELD(sweep),           FIELD(json),
                                   FIELD(raw.pin_optimizer), FIELD(raw.pin_weights), {0}};
    return sets_one_of(entry, FIELDS);
}

static bool is_of_search(const ConfigEntry *entry) {
    return config_field_is_of_search(entry->offset);
}

/* "auto" is kept too, because it chooses the Trainer's default over DeepSpeed's. */
static bool is_wanted(const ConfigEntry *entry) {
    return entry->key && entry->key->kind == KEY_SETS &&
           (entry->stands || json_spells(&entry->value, "auto"));
}

/* The halves of a pair may come from different sources, so each goes under its own name. */
static const char *name_of(const ConfigEntry *entry) {
    if (!entry->key->pair)
        return entry->name;
    return entry->offset == entry->key->offset ? "adam_beta1" : "adam_beta2";
}

/* A JSON object can hold a name only once, so the last entry that stands is the one written. */
static bool is_shadowed(const ConfigEntries *entries, const ConfigEntry *entry) {
    EACH_ENTRY(other, entries) {
        if (is_wanted(other) && strcmp(name_of(other), name_of(entry)) == 0 &&
            (other->stands == entry->stands ? other > entry : other->stands))
            return true;
    }
    return false;
}

/* A flag's value is text, even when it spells a number or a switch. */
static void put_value(JsonWriter *out, const char *name, const ConfigEntry *entry) {
    const Json *value = &entry->value;
    Json *parsed = value->type == JSON_STRING && entry->key->type != VALUE_TEXT
                       ? json_parse(value->text, value->length, JSON_STRICT, name, 1, &(Error){0})
                       : NULL;
    json_put_value(out, name, parsed ? parsed : value);
    json_free(parsed);
}

/* A name on the hub stays as it is. So does a data file if there is a data_dir to look for it in.
 */
static void put_absolute_path(const Config *config, const ConfigEntry *entry, JsonWriter *out) {
    const char *text = entry->value.text;
    const Path here = path_resolve(".");
    const bool is_source = entry->key->source;
    const bool is_local =
        is_source ? !config->raw.data_dir && source_exists(text) : path_is_taken(text);
    char *path = !is_local   ? xstrdup(text)
                 : is_source ? source_in_folder(text, here.text)
                             : xstrdup(*text == '/' ? text : path_in(here.text, text).text);
    const bool is_list = is_source && strstr(path, SOURCE_SEPARATOR);
    if (is_list)
        json_begin_array(out, entry->name);
    for (char *rest = path; rest;)
        json_put_string(out, entry->name, strsep(&rest, is_list ? SOURCE_SEPARATOR : ""));
    if (is_list)
        json_end(out);
    free(path);
}

static void put_entries(const Config *config, bool (*leaves_out)(const ConfigEntry *),
                        bool has_absolute_paths, JsonWriter *out) {
    EACH_ENTRY(entry, config->entries) {
        if (!is_wanted(entry) || leaves_out(entry) || is_shadowed(config->entries, entry))
            continue;
        if (entry->noted && entry->offset == offsetof(Config, raw.steps_per_print) &&
            entry->deepspeed_key)
            continue; /* at the top of a file it would take effect */
        /* At the top of a file, this key would also choose DeepSpeed's constant rate. */
        const bool nested =
            strcmp(entry->name, "optimizer.type") == 0 && (entry->deepspeed_key || entry->is_flag);
        if (nested)
            json_begin_object(out, "deepspeed");
        const bool may_be_path =
            entry->key->path || entry->offset == offsetof(Config, data.class_names);
        if (has_absolute_paths && may_be_path && json_text(&entry->value))
            put_absolute_path(config, entry, out);
        else
            put_value(out, name_of(entry), entry);
        if (nested)
            json_end(out);
    }
}

void config_put_work(const Config *config, JsonWriter *out) {
    put_entries(config, is_set_by_sweep, false, out);
}

void config_put_trial(const Config *config, JsonWriter *out) {
    put_entries(config, is_of_search, false, out);
}

const char *config_given_text(const Config *config, const void *field) {
    const ConfigEntry *entry = entry_for_field(config, field);
    return entry ? json_text(&entry->value) : NULL;
}

void config_put_field(const Config *config, const char *name, JsonWriter *out) {
    const ConfigKey *key = key_names_find(config->entries->names, name);
    ASSERT(key && key->kind == KEY_SETS);
    const void *field = bytes_after(config, (int64_t)key->offset);
    switch (key->type) {
    case VALUE_BOOL: json_put_bool(out, name, *(const bool *)field); break;
    case VALUE_INT: /* A field may hold -1 for a 0 that was given, as doc_stride does. */
        json_put_int(out, name, max64(*(const int64_t *)field, 0));
        break;
    case VALUE_REAL: json_put_double(out, name, *(const double *)field); break;
    case VALUE_TEXT: json_put_string(out, name, *(const char *const *)field); break;
    case VALUE_ENUM: json_put_string(out, name, key_value_text(key, config).text); break;
    }
}

/* The defaults that a resolved config states. Some of them follow from how the keys were spread
 * over several sources, which one file cannot show. */
static const char *const STATED[] = {
    "seed",         "num_train_epochs", "learning_rate", "lr_scheduler_type",
    "weight_decay", "adam_epsilon",     "max_grad_norm", NULL};

static bool is_settled_or_local(const ConfigEntry *entry) {
    static const Field FIELDS[] = {FIELD(task),
                                   FIELD(data.max_seq_length),
                                   FIELD(raw.precision),
                                   FIELD(raw.fp16),
                                   FIELD(raw.bf16),
                                   FIELD(batch),
                                   FIELD(eval_batch_size),
                                   FIELD(hub.revision),
                                   FIELD(output_dir),
                                   FIELD(overwrite_output_dir),
                                   FIELD(saves.resume),
                                   FIELD(local_rank),
                                   FIELD(rendezvous_port),
                                   FIELD(reports.logging_dir),
                                   FIELD(reports.tensorboard.output_path),
                                   FIELD(reports.csv.output_path),
                                   FIELD(reports.flops.output_file),
                                   FIELD(json),
                                   FIELD(search),
                                   {0}};
    bool is_stated = !entry->stands && strcmp(entry->name, "optim") == 0;
    for (const char *const *name = STATED; *name && !entry->stands; name++)
        is_stated |= strcmp(entry->name, *name) == 0;
    return is_stated || sets_one_of(entry, FIELDS);
}

static bool is_default_in_effect(const Config *config, const char *name) {
    const ConfigKey *key = key_names_find(config->entries->names, name);
    for (int i = 0; i < COUNT_OF(key->conditions) && key->conditions[i]; i++)
        if (key->conditions[i](config))
            return false;
    return !config_is_given(config, bytes_after(config, (int64_t)key->offset));
}

void config_put_resolved(const Config *config, JsonWriter *out) {
    static const char *const SETTLED[] = {"task", "max_seq_length", "train_batch_size",
                                          "per_device_train_batch_size"};
    put_entries(config, is_settled_or_local, true, out);
    if (config->hub.revision)
        config_put_field(config, "model_revision", out);
    json_put_string(out, "precision", dtype_name(config->precision));
    for (int i = 0; i < COUNT_OF(SETTLED); i++)
        config_put_field(config, SETTLED[i], out);
    if (config->batch.accumulation.value)
        config_put_field(config, "gradient_accumulation_steps", out);
    if (config->eval_batch_size)
        config_put_field(config, "per_device_eval_batch_size", out);
    if (!config_is_given(config, &config->optimizer.kind))
        json_put_string(out, "optim", "AdamW");
    for (const char *const *name = STATED; *name; name++)
        if (is_default_in_effect(config, *name))
            config_put_field(config, *name, out);
}
