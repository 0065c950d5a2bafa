/* Splits a command line into config files and flags. */
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "config/entries.h"
#include "data/files/source.h"
#include "hub/datasets/file_names.h"

static const char COMMAND_LINE[] = "command line";

typedef struct {
    ConfigEntries *entries;
    int argc, at; /* `at` is the word being read */
    char *const *argv;
    /* If the word before this one was a flag's value: that flag, and whether it takes data files.
     */
    const char *last_flag;
    bool takes_files;
    Error *error;
} Parser;

static bool is_flag(const char *word) {
    return strncmp(word, "--", 2) == 0;
}

static bool ends_with(const char *word, const char *end) {
    return strlen(word) >= strlen(end) && strcmp(strchr(word, '\0') - strlen(end), end) == 0;
}

static bool has_config_extension(const char *word) {
    return ends_with(word, ".json") || ends_with(word, ".hjson");
}

/* Flags */

/* Python's argparse takes the start of a flag for the flag, so Hugging Face's scripts do too.
 * Replaces `*name` if it is the start of exactly one key, and fails if it could be several. */
static bool complete_name(const Parser *p, const char **name) {
    const KeyName *names = p->entries->names, *found = NULL;
    const size_t length = strlen(*name);
    if (length >= strlen("deep") && strncmp(*name, "deepspeed", length) == 0) {
        *name = "deepspeed";
        return true;
    }
    for (const KeyName *n = names; length && n < names + arrlen(names); n++) {
        if (n->key->kind != KEY_SETS || strncmp(n->name, *name, length) != 0)
            continue;
        if (!found)
            found = n;
        else if (n->key != found->key && !key_name_is_within(n->name, found->name))
            return input_error(p->error, "%s: --%s could be --%s or --%s; write it in full",
                               COMMAND_LINE, *name, found->name, n->name);
    }
    if (found) {
        log_note("--%s is taken as --%s", *name, found->name);
        *name = found->name;
    }
    return true;
}

static bool is_known(const Parser *p, const char *name) {
    const KeyName *names = p->entries->names;
    name = without_deepspeed_prefix(name);
    return is_deepspeed_key(name) || key_names_find(names, name) ||
           key_names_have_block(names, name);
}

/* A flag's value stays text, which every type can be read from, unless it is null or JSON. */
static bool add_flag(Parser *p, const ConfigKey *key, const char *name, const char *text) {
    const bool lists_paths =
        key && key->source && text[0] == '[' && ends_with(text, "]") && !source_exists(text);
    const bool wants_text =
        key && key->kind == KEY_SETS && key->type == VALUE_TEXT && !key->list && !lists_paths;
    Json value = {.type = JSON_STRING, .text = text, .length = strlen(text)};
    if (strcmp(text, "null") == 0 || strcmp(text, "None") == 0) {
        value = (Json){.type = JSON_NULL};
    } else if ((text[0] == '{' || text[0] == '[') && !wants_text) {
        const Json *parsed = entries_keep_document(
            p->entries, json_parse(text, strlen(text), JSON_LENIENT, name, 1, p->error));
        if (!parsed)
            return error_within(p->error, COMMAND_LINE);
        value = *parsed;
    }
    value.key = name;
    value.key_length = strlen(name);
    if (is_deepspeed_key(name))
        arrput(p->entries->deepspeed_flags, value);
    else
        arrput(p->entries->flags, value);
    return true;
}

/* The word after the current one, unless there is none or it is a flag. */
static const char *next_word(const Parser *p) {
    return p->at + 1 < p->argc && !is_flag(p->argv[p->at + 1]) ? p->argv[p->at + 1] : NULL;
}

/* Whether "--name x.json" gives the flag a value. If not, the flag is a switch before a config. */
static bool takes_json_file(const Parser *p, const ConfigKey *key, const char *name) {
    if (!key)
        return is_deepspeed_key(name) || !is_known(p, name);
    if (key->kind == KEY_SETS)
        return !key_is_switch(key) && !key->list;
    return ends_with(name, "_config") || ends_with(name, "_file");
}

/* Takes the flag's value from the words after it. Returns NULL if there is none. */
static const char *read_value(Parser *p, const ConfigKey *key, const char *name) {
    const char *word = next_word(p);
    if (!word || (has_config_extension(word) && !takes_json_file(p, key, name)))
        return NULL;
    const char *text = p->argv[++p->at];

    /* A list goes on, as in --batch_sizes 8 16, and so may a flag that we know nothing about. */
    const bool goes_on = key ? key->kind != KEY_SETS || key->list : !is_known(p, name);
    while (goes_on && (word = next_word(p)) && !has_config_extension(word) &&
           (key || !file_exists(word))) {
        if (key && key->list)
            text = entries_keep_string(p->entries, xformat("%s,%s", text, word));
        p->at++;
    }
    return text;
}

static bool read_flag(Parser *p) {
    const char *word = p->argv[p->at] + 2, *equals = strchr(word, '=');
    char *spelt = xstrndup(word, strcspn(word, "="));
    for (char *dash = spelt; (dash = strchr(dash, '-'));)
        *dash = '_';
    const char *name = entries_keep_string(p->entries, spelt), *text = equals ? equals + 1 : NULL;

    if (!is_known(p, name)) {
        if (!text && strncmp(name, "no_", 3) == 0 && key_names_find(p->entries->names, name + 3)) {
            name += 3;
            text = "false";
        } else if (!complete_name(p, &name)) {
            return false;
        }
    }
    const ConfigKey *key = key_names_find(p->entries->names, without_deepspeed_prefix(name));
    const bool needs_value = key && key->kind == KEY_SETS && !key_is_switch(key);
    if (!text)
        text = read_value(p, key, name);
    if (!text && needs_value)
        return input_error(p->error, "%s: --%s needs a value after it", COMMAND_LINE, name);
    if (text && !equals && has_config_extension(text) && !is_known(p, name))
        log_warning("%s is taken as the value of --%s, and not as a config", text, name);
    p->last_flag = text && needs_value ? name : NULL;
    p->takes_files = p->last_flag && key->source;
    return add_flag(p, key, name, text ? text : "true");
}

/* The words that are not flags */

static bool has_data_extension(const char *word) {
    static const char *const EXTENSIONS[] = {".csv",     ".tsv",      ".jsonl",
                                             ".parquet", ".arrow",    ".tokens",
                                             ".csv.gz",  ".jsonl.gz", ".tsv.gz"};
    for (int i = 0; i < COUNT_OF(EXTENSIONS); i++)
        if (ends_with(word, EXTENSIONS[i]))
            return true;
    return false;
}

/* A SQuAD file, or a JSON Lines file of one row, is as good an object as a config is. */
static bool holds_data(const Parser *p, const KeySource *source, bool follows_file) {
    bool has_rows = false;
    for (const Json *member = source->members; member < source->members + source->count; member++) {
        if (is_known(p, member->key))
            return false;
        has_rows |= member->type == JSON_ARRAY && member->length > 0 &&
                    member->items[0].type == JSON_OBJECT;
    }
    return has_rows || (follows_file && source->count > 0);
}

static bool refuse_data(const Parser *p, const char *word) {
    return input_error(p->error,
                       "%s: %s holds data and is not a config; put --train_file, "
                       "--validation_file or --test_file before it",
                       COMMAND_LINE, word);
}

static bool refuse_stray_word(const Parser *p, const char *word) {
    if (word[0] == '-')
        return input_error(p->error, "%s: %s is neither a config nor a flag; flags start with --",
                           COMMAND_LINE, word);
    if (p->last_flag)
        return input_error(p->error,
                           "%s: stray word \"%s\": it is no config file, and --%s takes one "
                           "value; remove the word, or put quotes round a value with spaces",
                           COMMAND_LINE, word, p->last_flag);
    return input_error(p->error,
                       "%s: stray word \"%s\": it is no config file, command or flag; see --help",
                       COMMAND_LINE, word);
}

/* Whether a file that cannot be read as a config is more likely data than a config with a mistake,
 * given the data file before it. */
static bool is_named_as_data(const char *word, const char *previous) {
    const char *own = strrchr(path_base_name(word), '.');
    const char *other = strrchr(path_base_name(previous), '.');
    return strcasecmp(own ? own : "", other ? other : "") == 0 ||
           (format_in_name(word) != FORMAT_NONE && !has_config_extension(word));
}

/* The shell turns a glob into several words, so a flag for data takes all that follow it. */
static bool add_data_file(Parser *p, const char *word) {
    Json *value = p->takes_files ? &arrlast(p->entries->flags) : NULL;
    if (!value || value->type != JSON_STRING)
        return refuse_data(p, word);
    value->text =
        entries_keep_string(p->entries, xformat("%s" SOURCE_SEPARATOR "%s", value->text, word));
    value->length = strlen(value->text);
    return true;
}

/* A word that is no flag and no flag's value is a config, or a further file of data. */
static bool read_word(Parser *p) {
    const char *word = p->argv[p->at];
    const bool is_many = folder_exists(word) || (glob_has_wildcard(word) && !file_exists(word));
    if (has_data_extension(word) || (p->takes_files && is_many))
        return add_data_file(p, word);
    if (entries_add_source(p->entries, (ConfigSource){.path = word}, p->error)) {
        if (holds_data(p, &arrlast(p->entries->sources), p->takes_files)) {
            entries_drop_last_file(p->entries);
            return add_data_file(p, word);
        }
        p->last_flag = NULL;
        p->takes_files = false;
        return true;
    }
    if (!file_exists(word))
        return has_config_extension(word) ? false : refuse_stray_word(p, word);
    if (!p->takes_files)
        return false;
    if (is_named_as_data(word, p->argv[p->at - 1]))
        return add_data_file(p, word);
    return error_within(p->error, "%s: this file after --%s was read as a config", COMMAND_LINE,
                        p->last_flag);
}

bool entries_add_command_line(ConfigEntries *entries, int argc, char *const *argv, Error *error) {
    Parser p = {.entries = entries, .argc = argc, .argv = argv, .error = error};
    for (; p.at < argc; p.at++) {
        if (!(is_flag(argv[p.at]) ? read_flag(&p) : read_word(&p)))
            return false;
    }
    entries_add_flags(entries, entries->deepspeed_flags);
    entries_add_flags(entries, entries->flags);
    return true;
}
