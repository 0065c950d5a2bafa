/* How a Config is made, for the files in this folder only. There are four stages:
 *
 *   1. command_line.c and sources.c flatten files, text and flags into one list of entries;
 *   2. values.c decides which entries stand, and stores their values in the Config's fields;
 *   3. resolve.c works out the fields that depend on several keys;
 *   4. notes.c tells the user which entries had no effect. */
#pragma once

#include "base/containers.h"
#include "base/json.h"
#include "config/key.h"

/* An object of keys, and where it came from. */
typedef struct {
    const Json *members;
    size_t count;
    const char *name; /* a file's path, "config text", or NULL for flags */
    int priority;     /* higher for a later source; a `deepspeed` file shares its config's */
    const char *deepspeed_key; /* "deepspeed" or "deepspeed_config" if it is that key's value */
} KeySource;

/* One key with its value, as one source gives it. */
typedef struct {
    char *name;           /* in full, without "deepspeed." */
    const ConfigKey *key; /* NULL for a block, whose members follow */
    size_t offset;        /* of its field in Config */
    Json value;
    char *place;  /* "ds.json:12" */
    char *label;  /* for messages: "fp16.enabled true (ds.json:12)" */
    int priority; /* its source's, like the next one */
    const char *deepspeed_key;
    bool is_flag;
    bool stands; /* it has a value, and nothing overrides it */
    bool noted;  /* the user has been told that it has no effect */
} ConfigEntry;

/* Each member is an stb_ds array, which owns what it points to unless that is const. */
struct ConfigEntries {
    ConfigEntry *list; /* in the order of the sources */
    KeySource *sources;
    Json *flags, *deepspeed_flags; /* the members of the last two sources of a command line */
    Json **documents;
    char **strings;
    const char **files;
    KeyName *names;
};

#define EACH_ENTRY(entry, entries)                                                                 \
    for (ConfigEntry *entry = (entries)->list; entry != (entries)->list + arrlen((entries)->list); \
         entry++)

/* Stage 1 */

ConfigEntries *entries_new(void);
void entries_free(ConfigEntries *entries);

/* These two take ownership of their argument, and return it. The document may be NULL. */
const char *entries_keep_string(ConfigEntries *entries, char *string);
const Json *entries_keep_document(ConfigEntries *entries, Json *document);

/* Each adds a source that overrides those added before. */
MUST_CHECK bool entries_add_source(ConfigEntries *entries, ConfigSource source, Error *error);
void entries_add_flags(ConfigEntries *entries, const Json *flags);

/* Takes back the last source, which was a file. */
void entries_drop_last_file(ConfigEntries *entries);

/* Adds the configs that a command line names, and then its flags. It borrows `argv`. */
MUST_CHECK bool entries_add_command_line(ConfigEntries *entries, int argc, char *const *argv,
                                         Error *error);

/* Fills `list` from the sources, and warns of unknown keys. */
MUST_CHECK bool entries_flatten(ConfigEntries *entries, Error *error);

/* Whether `name` is a key whose value is a DeepSpeed config. */
bool is_deepspeed_key(const char *name);

/* `name` without a leading "deepspeed.". */
const char *without_deepspeed_prefix(const char *name);

/* Stage 2 */

MUST_CHECK bool entries_store(Config *config, Error *error);

/* Stores the value of one entry that was added later, or refuses it. */
MUST_CHECK bool entry_store(const ConfigEntry *entry, Config *config, Error *error);

/* The entry that gave a field of `config` its value, or NULL. */
ConfigEntry *entry_for_field(const Config *config, const void *field);

/* The first entry that is `name` or lies in that block, whether or not it stands. */
ConfigEntry *entry_named(const Config *config, const char *name);

/* Notes that one entry has given way to another. */
void entry_override(ConfigEntry *loser, const ConfigEntry *winner);

/* Reports that two entries disagree, and returns false. */
bool entry_conflict(const ConfigEntry *first, const ConfigEntry *second, Error *error);

/* Whether a value is the word in any letter case, or the same number however it is written. */
bool json_spells(const Json *value, const char *word);

/* Stage 3 */

MUST_CHECK bool config_resolve(Config *config, Error *error);

MUST_CHECK bool precision_resolve(Config *config, Error *error); /* a part of config_resolve */

/* The flags of the older SQuAD scripts. The first is called before stage 2, and the second at the
 * start of stage 3. */
void squad_flags_yield(Config *config);
MUST_CHECK bool squad_flags_resolve(Config *config, Error *error);

/* Stage 4 */

/* Fails if a key that Ballast refuses is on. */
MUST_CHECK bool entries_check_refused(const ConfigEntries *entries, Error *error);

/* Notes the keys that are always ignored, and those whose conditions do not hold. */
void config_note_unmet(const Config *config);

/* Notes the keys that the run's task does not use. */
void config_note_task(const Config *config, const TaskData *task);
