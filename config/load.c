/* Makes a Config from its sources: reads them, stores their keys, and works out the rest. */
#include <math.h>

#include "config/entries.h"

/* The defaults that no row can state: those that a whole struct shares with its other users, and
 * the mark for a dropout that is not given. */
static Config starting_config(ConfigEntries *entries) {
    return (Config){.data.hash = config_hash_data_options,
                    .dropout = -1,
                    .scaler = scaler_defaults(),
                    .optimizer = optimizer_defaults(RULE_ADAMW),
                    .schedule = schedule_defaults(),
                    .source_files = entries->files,
                    .entries = entries};
}

/* Takes over `entries`, whose sources were all added if `added` is true. */
static bool make_config(ConfigEntries *entries, bool added, Config *config, Error *error) {
    bool ok = added && entries_flatten(entries, error);
    *config = starting_config(entries);
    if (ok) {
        squad_flags_yield(config);
        ok = entries_store(config, error) && entries_check_refused(entries, error) &&
             squad_flags_resolve(config, error) && config_resolve(config, error);
    }
    if (ok)
        config_note_unmet(config);
    else
        config_free(config);
    return ok;
}

bool config_from_sources(const ConfigSource *sources, int count, Config *config, Error *error) {
    ConfigEntries *entries = entries_new();
    bool added = true;
    for (int i = 0; added && i < count; i++)
        added = entries_add_source(entries, sources[i], error);
    return make_config(entries, added, config, error);
}

bool config_load(int argc, char *const *argv, Config *config, Error *error) {
    ConfigEntries *entries = entries_new();
    const bool added = entries_add_command_line(entries, argc, argv, error);
    return make_config(entries, added, config, error);
}

void config_free(Config *config) {
    entries_free(config->entries);
    *config = (Config){0};
}

const char *config_keep_string(Config *config, char *string) {
    return entries_keep_string(config->entries, string);
}

void config_for_task(Config *config, const TaskData *task) {
    config->task = task->name;
    config_note_task(config, task);
}

int64_t cadence_steps(Cadence cadence, int64_t total_steps) {
    double steps = cadence.steps < 1 ? cadence.steps * (double)total_steps : cadence.steps;
    return max64(1, (int64_t)ceil(fmin(steps, 0x1p53))); /* 1e30 is a common way to say never */
}
