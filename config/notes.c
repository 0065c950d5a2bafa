/* Keeps the promise that no key is silently ignored. */
#include <string.h>

#include "base/log.h"
#include "config/entries.h"

/* Whether a block has "enabled" switches at any depth; `*on` is set if one is true. */
static bool has_switches(const Json *block, bool *on) {
    if (block->type != JSON_OBJECT)
        return false;
    const Json *enabled = json_get(block, "enabled");
    if (enabled) {
        *on |= json_spells(enabled, "true") || json_spells(enabled, "1");
        return true;
    }
    bool found = false;
    JSON_EACH(member, block) {
        found |= has_switches(member, on);
    }
    return found;
}

/* `off` is the one value besides the usual ones that counts as off, or NULL. If it is "true", the
 * key is on by default, so it is any other value that asks for something. */
static bool is_on(const Json *value, const char *off) {
    bool on = false;
    if (value->type == JSON_NULL || json_spells(value, "auto") || has_switches(value, &on))
        return on;
    if (value->type == JSON_OBJECT || value->type == JSON_ARRAY) {
        JSON_EACH(member, value) {
            on |= is_on(member, off);
        }
        return on;
    }
    if (off && json_spells(value, off))
        return false;
    if (off && strcmp(off, "true") == 0)
        return true;
    return !(json_spells(value, "false") || json_spells(value, "no") ||
             json_spells(value, "none") || json_spells(value, "") || json_spells(value, "0"));
}

bool entries_check_refused(const ConfigEntries *entries, Error *error) {
    EACH_ENTRY(entry, entries) {
        if (entry->stands && entry->key->kind == KEY_REFUSED_WHEN_ON &&
            is_on(&entry->value, entry->key->off))
            return input_error(error, "%s: %s is refused: %s", entry->place, entry->name,
                               entry->key->text);
    }
    return true;
}

/* Returns why an entry that stands has no effect, or NULL if it has one. */
typedef const char *Explainer(const ConfigEntry *entry, const Config *config, const void *context);

static void note_entries(const ConfigEntries *entries, const char *const *reasons,
                         ptrdiff_t first) {
    char *names = xstrdup(entries->list[first].name);
    const char *previous = entries->list[first].name;
    for (ptrdiff_t i = first; i < arrlen(entries->list); i++) {
        ConfigEntry *entry = &entries->list[i];
        if (!reasons[i] || strcmp(reasons[i], reasons[first]) != 0)
            continue;
        entry->noted = true;
        if (strcmp(entry->name, previous) == 0) /* a pair makes two entries of one name */
            continue;
        char *longer = xformat("%s, %s", names, entry->name);
        free(names);
        names = longer;
        previous = entry->name;
    }
    log_note("no effect: %s: %s", names, reasons[first]);
    free(names);
}

/* Prints a line for each reason, with all the keys that it applies to. No key is noted twice. */
static void note_all(const Config *config, Explainer *explain, const void *context) {
    const ConfigEntries *entries = config->entries;
    const char **reasons = NEW(const char *, arrlen(entries->list));
    EACH_ENTRY(entry, entries) {
        if (entry->stands && !entry->noted)
            reasons[entry - entries->list] = explain(entry, config, context);
    }
    for (ptrdiff_t i = 0; i < arrlen(entries->list); i++)
        if (reasons[i] && !entries->list[i].noted)
            note_entries(entries, reasons, i);
    free(reasons);
}

static const char *explain_by_key(const ConfigEntry *entry, const Config *config,
                                  const void *unused) {
    (void)unused;
    const ConfigKey *key = entry->key;
    const Json *value = &entry->value;
    if (key->kind == KEY_IGNORED)
        return value->type == JSON_NULL || json_spells(value, "auto") ? NULL : key->text;
    if (key->kind == KEY_IGNORED_WHEN_ON)
        return is_on(value, key->off) ? key->text : NULL;
    const char *reason = NULL;
    for (int i = 0; i < COUNT_OF(key->conditions) && key->conditions[i] && !reason; i++)
        reason = key->conditions[i](config);
    return reason;
}

void config_note_unmet(const Config *config) {
    note_all(config, explain_by_key, NULL);
}

static const char *explain_by_command(const ConfigEntry *entry, const Config *config,
                                      const void *context) {
    const ConfigCommand command = *(const ConfigCommand *)context;
    const unsigned uses = entry->key->uses;
    if (entry->key->kind != KEY_SETS)
        return NULL;
    if (command == COMMAND_SWEEP)
        return uses & USED_IN_SWEEP ? NULL : "not used in a sweep's timing";
    if (command == COMMAND_TOKENIZE)
        return uses & USED_IN_TOKENIZE ? NULL : "not used in tokenizing";
    if (command == COMMAND_SEARCH && (uses & USED_IN_SEARCH))
        return NULL;
    /* A plan tokenizes the data if it is there. */
    if (command == COMMAND_PLAN && (uses & USED_IN_TOKENIZE))
        return NULL;
    if (command == COMMAND_PLAN && !(uses & USED_IN_PLAN))
        return "not used in a plan";
    if (!(uses & (USED_IN_TRAINING | USED_IN_EVALUATION)))
        return command == COMMAND_PLAN ? NULL : "used only by another command";

    /* A config without any data is planned as one that trains. */
    const bool evaluates = config->do_eval || config->do_predict;
    if (!(uses & USED_IN_EVALUATION) && !config->do_train && evaluates)
        return "do_train is off";
    if (!(uses & USED_IN_TRAINING) && !evaluates)
        return "do_eval and do_predict are off";
    return NULL;
}

void config_note_command(const Config *config, ConfigCommand command) {
    note_all(config, explain_by_command, &command);
}

static const char *explain_by_task(const ConfigEntry *entry, const Config *config,
                                   const void *task) {
    const unsigned missing = entry->key->task_feature & ~((const TaskData *)task)->features;
    return missing ? "not used by this task with this model" : NULL;
}

void config_note_task(const Config *config, const TaskData *task) {
    note_all(config, explain_by_task, task);
}

bool config_is_given(const Config *config, const void *field) {
    return config->entries && entry_for_field(config, field);
}

static const char *explain_by_token_ids(const ConfigEntry *entry, const Config *config,
                                        const void *unused) {
    (void)config;
    (void)unused;
    return entry->key->reads_text ? "the data is token ids already" : NULL;
}

void config_note_token_ids(const Config *config) {
    if (config->entries)
        note_all(config, explain_by_token_ids, NULL);
}

void config_note_no_effect(const Config *config, const void *field, const char *reason) {
    ConfigEntry *entry = config->entries ? entry_for_field(config, field) : NULL;
    if (entry && !entry->noted) {
        entry->noted = true;
        log_note("no effect: %s: %s", entry->name, reason);
    }
}
