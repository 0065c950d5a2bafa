#include "config/writer.h"

#include <string.h>

#include "config/entries.h"
#include "config/grid.h"

/* A sweep's result sets these fields itself, or has no use for them. */
static bool is_set_by_sweep(const ConfigEntry *entry) {
#define FIELD(name) \
    { offsetof(Config, name), sizeof(((Config *)0)->name) }
    static const struct {
        size_t offset, size;
    } fields[] = {FIELD(output_dir),        FIELD(batch),          FIELD(memory),
                  FIELD(memory_mode),       FIELD(sweep),          FIELD(json),
                  FIELD(raw.pin_optimizer), FIELD(raw.pin_weights)};
#undef FIELD
    for (int i = 0; i < COUNT_OF(fields); i++)
        if (entry->offset - fields[i].offset < fields[i].size)
            return true;
    return false;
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

static void put_entries(const Config *config, bool (*leaves_out)(const ConfigEntry *),
                        JsonWriter *out) {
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
        put_value(out, name_of(entry), entry);
        if (nested)
            json_end(out);
    }
}

void config_put_work(const Config *config, JsonWriter *out) {
    put_entries(config, is_set_by_sweep, out);
}

void config_put_trial(const Config *config, JsonWriter *out) {
    put_entries(config, is_of_search, out);
}
