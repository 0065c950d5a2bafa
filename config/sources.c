/* Reads config files and text, and flattens all sources into one list of entries. */
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "config/entries.h"
#include "data/files/source.h"

enum { MOST_KEYS = 5000 }; /* about ten times the number of known keys */
enum { MOST_ITEMS = 200 }; /* of a list */

typedef struct {
    ConfigEntries *entries;
    int deepspeed_priority; /* of the last source that names a DeepSpeed file */
    int keys;               /* seen so far */
    Error *error;
} Flattener;

ConfigEntries *entries_new(void) {
    ConfigEntries *entries = NEW(ConfigEntries, 1);
    entries->names = key_names_list();
    arrsetcap(entries->list, 64); /* so that EACH_ENTRY never does arithmetic on NULL */
    return entries;
}

static void entry_free(ConfigEntry *entry) {
    free(entry->name);
    free(entry->place);
    free(entry->label);
}

void entries_free(ConfigEntries *entries) {
    if (!entries)
        return;
    EACH_ENTRY(entry, entries) {
        entry_free(entry);
    }
    for (ptrdiff_t i = 0; i < arrlen(entries->documents); i++)
        json_free(entries->documents[i]);
    for (ptrdiff_t i = 0; i < arrlen(entries->strings); i++)
        free(entries->strings[i]);
    arrfree(entries->list);
    arrfree(entries->sources);
    arrfree(entries->flags);
    arrfree(entries->deepspeed_flags);
    arrfree(entries->documents);
    arrfree(entries->strings);
    arrfree(entries->files);
    arrfree(entries->names);
    free(entries);
}

const char *entries_keep_string(ConfigEntries *entries, char *string) {
    arrput(entries->strings, string);
    return string;
}

const Json *entries_keep_document(ConfigEntries *entries, Json *document) {
    if (document)
        arrput(entries->documents, document);
    return document;
}

bool is_deepspeed_key(const char *name) {
    return strcmp(name, "deepspeed") == 0 || strcmp(name, "deepspeed_config") == 0;
}

const char *without_deepspeed_prefix(const char *name) {
    return strncmp(name, "deepspeed.", strlen("deepspeed.")) == 0 ? strchr(name, '.') + 1 : name;
}

/* Sets the members and the name of `source`. */
static bool read_source(ConfigEntries *entries, ConfigSource from, KeySource *source,
                        Error *error) {
    ASSERT(!from.path != !from.json);
    const char *name = from.path ? entries_keep_string(entries, xstrdup(from.path)) : "config text";
    const Json *root =
        entries_keep_document(entries, from.path ? json_load(name, JSON_LENIENT, error)
                                                 : json_parse(from.json, strlen(from.json),
                                                              JSON_LENIENT, name, 1, error));
    if (!root)
        return false;
    if (root->type != JSON_OBJECT)
        return input_error(error, "%s:%d: a config is one object in { }, but this is %s", name,
                           root->line, json_type_name(root));
    source->members = root->items;
    source->count = root->length;
    source->name = name;
    if (from.path)
        arrput(entries->files, name);
    return true;
}

bool entries_add_source(ConfigEntries *entries, ConfigSource from, Error *error) {
    KeySource source = {.priority = (int)arrlen(entries->sources)};
    if (!read_source(entries, from, &source, error))
        return false;
    arrput(entries->sources, source);
    return true;
}

void entries_drop_last_file(ConfigEntries *entries) {
    (void)arrpop(entries->sources);
    (void)arrpop(entries->files);
    json_free(arrpop(entries->documents));
}

void entries_add_flags(ConfigEntries *entries, const Json *flags) {
    const KeySource source = {flags, arrlenu(flags), .priority = (int)arrlen(entries->sources)};
    arrput(entries->sources, source);
}

/* A shell expands "~" neither in a file nor after "=", so we do. */
static const char *expand_home(Flattener *f, const char *path) {
    return entries_keep_string(f->entries, path_expand_home(path));
}

static char *place_of(const KeySource *source, const Json *value) {
    return source->name ? xformat("%s:%d", source->name, value->line) : xstrdup("command line");
}

static void add_entry(Flattener *f, const KeySource *source, const char *name, const ConfigKey *key,
                      const Json *value) {
    ConfigEntry entry = {.name = xstrdup(name),
                         .key = key,
                         .offset = key ? key->offset : 0,
                         .value = *value,
                         .place = place_of(source, value),
                         .priority = source->priority,
                         .deepspeed_key = source->deepspeed_key,
                         .is_flag = !source->name};
    entry.value.key = entry.name;
    if (key && key->path && value->type == JSON_STRING && strlen(value->text) == value->length) {
        entry.value.text = expand_home(f, value->text);
        entry.value.length = strlen(entry.value.text);
    }
    const bool has_text = value->type == JSON_STRING || value->type == JSON_NUMBER;
    entry.label = xformat("%s %.200s (%s)", name, has_text ? value->text : json_type_name(value),
                          entry.place);
    arrput(f->entries->list, entry);
}

/* A block that is null takes back what earlier sources put in it. */
static void remove_block(Flattener *f, const KeySource *source, const char *name) {
    ConfigEntry *list = f->entries->list;
    for (ptrdiff_t i = arrlen(list) - 1; i >= 0; i--) {
        if (list[i].priority < source->priority && key_name_is_within(list[i].name, name)) {
            entry_free(&list[i]);
            arrdel(list, i);
        }
    }
}

/* A list becomes one text, with commas between its items. An object is taken as the list
 * of its members, each as "name: value". */
static bool add_list(Flattener *f, const KeySource *source, const char *name, const ConfigKey *key,
                     const Json *items, const char *place) {
    if (items->length > MOST_ITEMS)
        return input_error(f->error, "%s: %s has more than %d items", place, name, MOST_ITEMS);
    const char *text = NULL;
    JSON_EACH(item, items) {
        if (item->type != JSON_STRING && item->type != JSON_NUMBER)
            return input_error(f->error, "%s: %s cannot hold %s", place, name,
                               json_type_name(item));
        const char *own =
            items->type == JSON_OBJECT
                ? entries_keep_string(f->entries, xformat("%s: %s", item->key, item->text))
                : item->text;
        text = text ? entries_keep_string(f->entries, xformat("%s,%s", text, own)) : own;
    }
    text = text ? text : "none";
    add_entry(f, source, name, key,
              &(Json){JSON_STRING, items->line, .length = strlen(text), .text = text});
    return true;
}

/* A list of paths becomes one text, with a line for each. */
static bool add_paths(Flattener *f, const KeySource *source, const char *name, const ConfigKey *key,
                      const Json *items, const char *place) {
    JSON_EACH(item, items) {
        if (!json_text(item) || item->length == 0 || strlen(item->text) != item->length)
            return input_error(f->error, "%s: each item of %s must be a path in quotes", place,
                               name);
    }
    char *joined = NULL;
    JSON_EACH(item, items) {
        buffer_append(&joined, slice_of(item > items->items ? SOURCE_SEPARATOR : ""));
        buffer_append(&joined, slice_of(expand_home(f, item->text)));
    }
    const Slice all = buffer_slice(joined);
    const char *text = entries_keep_string(f->entries, xstrndup(all.bytes, all.length));
    add_entry(f, source, name, key,
              &(Json){JSON_STRING, items->line, .length = all.length, .text = text});
    arrfree(joined);
    return true;
}

static bool add_members(Flattener *f, const KeySource *source, const char *block);

/* The Trainer also takes a block as a string that holds JSON. Returns NULL on error. */
static const Json *parse_if_quoted(Flattener *f, const char *name, const Json *value,
                                   const char *place) {
    if (value->type != JSON_STRING || value->text[0] != '{')
        return value;
    const Json *block =
        entries_keep_document(f->entries, json_parse(value->text, value->length, JSON_LENIENT, name,
                                                     value->line, f->error));
    if (!block)
        error_within(f->error, "%s", place);
    return block;
}

static bool add_deepspeed(Flattener *f, const KeySource *outer, const char *name, const Json *value,
                          const char *place) {
    if (outer->deepspeed_key)
        return input_error(f->error, "%s: a deepspeed config cannot name another; remove the key",
                           place);
    KeySource inner = *outer;
    inner.deepspeed_key = strcmp(name, "deepspeed") == 0 ? "deepspeed" : "deepspeed_config";
    if (value->type == JSON_NULL || json_spells(value, "true") || json_spells(value, "false") ||
        json_spells(value, ""))
        return true;
    if (outer->priority < f->deepspeed_priority) {
        log_note("deepspeed (%s) is replaced by a later one", place);
        return true;
    }
    if (value->type == JSON_OBJECT) {
        inner.members = value->items;
        inner.count = value->length;
    } else if (value->type != JSON_STRING) {
        return input_error(f->error, "%s: deepspeed must be a path or an object, not %s", place,
                           json_type_name(value));
    } else if (!read_source(f->entries, (ConfigSource){.path = expand_home(f, value->text)}, &inner,
                            f->error)) {
        return error_within(f->error, "%s: deepspeed", place);
    }
    return add_members(f, &inner, NULL);
}

static void warn_of_unknown_key(const Flattener *f, const char *name, const char *place) {
    char *nearest = key_names_nearest(f->entries->names, name);
    log_warning("%s: unknown key %.200s has no effect%s%s", place, name,
                nearest ? "; the nearest known key is " : "", nearest ? nearest : "");
    free(nearest);
}

static bool add_member(Flattener *f, const KeySource *source, const char *name, const Json *value,
                       const char *place) {
    if (++f->keys > MOST_KEYS)
        return input_error(f->error, "%s: more than %d keys; is this a config?", place, MOST_KEYS);
    const ConfigKey *key = key_names_find(f->entries->names, name);
    const bool is_block = key_names_have_block(f->entries->names, name);
    if (is_block || is_deepspeed_key(name))
        value = parse_if_quoted(f, name, value, place);
    if (!value)
        return false;
    if (is_deepspeed_key(name))
        return add_deepspeed(f, source, name, value, place);

    if (is_block && value->type == JSON_OBJECT) {
        KeySource inner = *source;
        inner.members = value->items;
        inner.count = value->length;
        add_entry(f, source, name, NULL, value);
        return add_members(f, &inner, name);
    }
    if (is_block && value->type == JSON_NULL) {
        remove_block(f, source, name);
    } else if (key && key->pair && value->type == JSON_ARRAY && value->length == 2) {
        add_entry(f, source, name, key, &value->items[0]);
        add_entry(f, source, name, key, &value->items[1]);
        arrlast(f->entries->list).offset += sizeof(double);
    } else if (key && key->pair && value->type != JSON_NULL && !json_spells(value, "auto")) {
        return input_error(f->error, "%s: %s must be a list of two numbers, such as [0.9, 0.999]",
                           place, name);
    } else if (key && key->list && (value->type == JSON_ARRAY || value->type == JSON_OBJECT)) {
        return add_list(f, source, name, key, value, place);
    } else if (key && key->source && value->type == JSON_ARRAY) {
        return add_paths(f, source, name, key, value, place);
    } else if (key) {
        add_entry(f, source, name, key, value);
    } else if (is_block) {
        return input_error(f->error, "%s: %s must be an object in { }, not %s", place, name,
                           json_type_name(value));
    } else {
        warn_of_unknown_key(f, name, place);
    }
    return true;
}

static bool add_members(Flattener *f, const KeySource *source, const char *block) {
    bool ok = true;
    for (size_t i = 0; ok && i < source->count; i++) {
        const Json *value = &source->members[i];
        /* A name with a zero byte in it must not pass for the known name that it starts with. */
        const char *cut = strlen(value->key) < value->key_length ? "\\u0000" : "";
        char *name = xformat("%s%s%s%s", block ? block : "", block ? "." : "", value->key, cut);
        char *place = place_of(source, value);
        ok = add_member(f, source, without_deepspeed_prefix(name), value, place);
        free(place);
        free(name);
    }
    return ok;
}

/* A DeepSpeed file replaces those of earlier sources, while an object merges with them. */
static int last_deepspeed_priority(const KeySource *sources) {
    int priority = 0;
    for (ptrdiff_t s = 0; s < arrlen(sources); s++) {
        for (size_t i = 0; i < sources[s].count; i++) {
            const Json *value = &sources[s].members[i];
            if (is_deepspeed_key(value->key) && value->type != JSON_OBJECT &&
                !json_spells(value, "true"))
                priority = sources[s].priority;
        }
    }
    return priority;
}

bool entries_flatten(ConfigEntries *entries, Error *error) {
    Flattener f = {entries, last_deepspeed_priority(entries->sources), .error = error};
    for (ptrdiff_t i = 0; i < arrlen(entries->sources); i++)
        if (!add_members(&f, &entries->sources[i], NULL))
            return false;
    return true;
}
