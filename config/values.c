/* Reads each entry's value by its key's type, and decides between entries that set one field. */
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "config/entries.h"

/* What an entry's value means for its key. */
typedef struct {
    enum {
        MEANS_INVALID,
        MEANS_AUTO,    /* leaves the field to other keys, or to its default */
        MEANS_DEFAULT, /* null: takes back what earlier sources gave */
        MEANS_NOTHING, /* takes back only what this same key gave */
        MEANS_VALUE,
    } means;
    int64_t whole; /* also a boolean or an enum */
    double real;
    const char *text;
} Reading;

/* The value as text. Returns NULL for null, a list, an object, or text with a zero byte in it. */
static const char *text_of(const Json *value) {
    if (value->type == JSON_BOOL)
        return value->boolean ? "true" : "false";
    bool has_text = value->type == JSON_STRING || value->type == JSON_NUMBER;
    return has_text && strlen(value->text) == value->length ? value->text : NULL;
}

static double number_in(const char *text) {
    char *rest;
    double number = strtod(text, &rest);
    return rest > text && !*rest ? number : NAN;
}

bool json_spells(const Json *value, const char *word) {
    const char *text = text_of(value);
    return text && (strcasecmp(text, word) == 0 || number_in(text) == number_in(word));
}

static bool read_bool(const Json *value, Reading *reading) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (int i = 0; i < COUNT_OF(words); i++) {
        reading->whole = i % 2;
        if (json_spells(value, words[i]))
            return true;
    }
    return false;
}

static bool read_choice(const Json *value, const KeyChoice *choices, Reading *reading) {
    for (const KeyChoice *choice = choices; choice && choice->word; choice++) {
        if (choice->word[0] && json_spells(value, choice->word)) {
            reading->means = choice->value == CHOICE_NOTHING ? MEANS_NOTHING : MEANS_VALUE;
            reading->whole = choice->value;
            return true;
        }
    }
    return false;
}

/* "GB" is decimal; "GiB" and a bare "G" are binary. Returns NaN if `unit` is not a unit. */
static double unit_bytes(const char *unit) {
    static const char prefixes[] = "KMGT";
    unit += strspn(unit, " ");
    if (!*unit || strcasecmp(unit, "B") == 0)
        return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    bool decimal = strcasecmp(unit + 1, "B") == 0;
    if (!prefix || !(decimal || !unit[1] || strcasecmp(unit + 1, "iB") == 0))
        return NAN;
    return pow(decimal ? 1000 : 1024, (double)(prefix - prefixes + 1));
}

static bool read_number(const char *text, const ConfigKey *key, Reading *reading) {
    char *rest;
    double number = strtod(text, &rest);
    if (rest == text || (*rest && !key->range->has_unit))
        return false;
    if (key->range->has_unit)
        number = floor(number * unit_bytes(rest));
    if (!(number >= key->range->least && number <= key->range->most))
        return false;

    if (key->type == VALUE_REAL)
        reading->real = number;
    else if (key->range->has_unit)
        reading->whole = (int64_t)number;
    else
        return json_to_int(&(Json){.type = JSON_NUMBER, .text = text}, &reading->whole);
    return true;
}

static Reading read_entry(const ConfigEntry *entry) {
    const ConfigKey *key = entry->key;
    const Json *value = &entry->value;
    const char *text = text_of(value);
    Reading reading = {.means = MEANS_VALUE, .text = key->type == VALUE_TEXT ? text : NULL};
    if (value->type == JSON_NULL || (key->type == VALUE_TEXT && text && !*text))
        return (Reading){.means = MEANS_DEFAULT};
    if (read_choice(value, key->choices, &reading))
        return reading;
    if (key->type != VALUE_TEXT && json_spells(value, "auto"))
        return (Reading){.means = MEANS_AUTO};

    bool valid = false;
    switch (key->type) {
    case VALUE_BOOL: valid = read_bool(value, &reading); break;
    case VALUE_INT:
    case VALUE_REAL: valid = text && key->range && read_number(text, key, &reading); break;
    case VALUE_TEXT: valid = text && value->type != JSON_BOOL; break;
    case VALUE_ENUM: break;
    }
    return valid ? reading : (Reading){.means = MEANS_INVALID};
}

static bool refuse_value(const ConfigEntry *entry, Error *error) {
    const ConfigKey *key = entry->key;
    KeyText choices = {"true or false"};
    if (key->choices)
        choices = key_choices_text(key->choices);
    const char *wanted = key->type == VALUE_TEXT ? "text in quotes" : choices.text;
    const char *text = text_of(&entry->value);
    const char *quote = text && entry->value.type == JSON_STRING ? "\"" : "";
    return input_error(error, "%s: %s cannot be %s%.200s%s; use %s", entry->place, entry->name,
                       quote, text ? text : json_type_name(&entry->value), quote,
                       key->range ? key->range->wanted : wanted);
}

static bool readings_agree(Reading a, Reading b) {
    return a.means == b.means && a.whole == b.whole && a.real == b.real &&
           (!a.text || !b.text || strcmp(a.text, b.text) == 0);
}

static void store(const ConfigEntry *entry, Reading reading, Config *config) {
    void *field = bytes_after(config, (int64_t)entry->offset);
    switch (entry->key->type) {
    case VALUE_BOOL: *(bool *)field = reading.whole; break;
    case VALUE_INT: *(int64_t *)field = reading.whole; break;
    case VALUE_REAL: *(double *)field = reading.real; break;
    case VALUE_TEXT: *(const char **)field = reading.text; break;
    case VALUE_ENUM: *(unsigned *)field = (unsigned)reading.whole; break;
    }
}

bool entry_store(const ConfigEntry *entry, Config *config, Error *error) {
    const Reading reading = read_entry(entry);
    if (reading.means != MEANS_VALUE)
        return refuse_value(entry, error);
    store(entry, reading, config);
    return true;
}

void entry_override(ConfigEntry *loser, const ConfigEntry *winner) {
    log_note("%s overrides %s", winner->label, loser->label);
    loser->stands = false;
}

bool entry_conflict(const ConfigEntry *first, const ConfigEntry *second, Error *error) {
    return input_error(error, "%s and %s disagree; keep one of them", first->label, second->label);
}

static bool sets_field(const ConfigEntry *entry) {
    return entry->key && entry->key->kind == KEY_SETS;
}

static bool is_repeated_flag(const ConfigEntry *earlier, const ConfigEntry *later) {
    return earlier->is_flag && later->is_flag && strcmp(earlier->name, later->name) == 0;
}

static bool overrides(const ConfigEntry *later, const ConfigEntry *earlier) {
    if (!sets_field(later) || later->offset != earlier->offset ||
        (later->priority == earlier->priority && !is_repeated_flag(earlier, later)))
        return false;
    Reading reading = read_entry(later);
    return reading.means == MEANS_NOTHING ? later->key == earlier->key
                                          : reading.means != MEANS_AUTO;
}

/* Only an entry that stands has to be valid, so a flag can correct a bad value in a file. */
static bool decide_if_it_stands(ConfigEntry *entry, const ConfigEntry *end, Error *error) {
    Reading reading = read_entry(entry);
    if (reading.means != MEANS_VALUE && reading.means != MEANS_INVALID)
        return true;
    for (const ConfigEntry *later = end - 1; later > entry; later--) {
        if (overrides(later, entry)) {
            if (!readings_agree(reading, read_entry(later)))
                entry_override(entry, later);
            return true;
        }
    }
    entry->stands = true;
    return reading.means == MEANS_VALUE || refuse_value(entry, error);
}

static bool yields(const ConfigEntry *entry, const ConfigEntry *other) {
    for (int i = 0; i < COUNT_OF(entry->key->yields_to); i++)
        if (entry->key->yields_to[i] && strcmp(entry->key->yields_to[i], other->name) == 0)
            return true;
    return false;
}

/* If two entries for one field both still stand, they come from one source and must agree. */
static bool reconcile(ConfigEntry *first, ConfigEntry *second, Error *error) {
    if (!first->stands || !second->stands || !sets_field(second) ||
        first->offset != second->offset || readings_agree(read_entry(first), read_entry(second)))
        return true;
    if (yields(first, second))
        entry_override(first, second);
    else if (yields(second, first))
        entry_override(second, first);
    else
        return entry_conflict(first, second, error);
    return true;
}

/* Whether a later source replaces an entry that sets no field. A later "amp.enabled" replaces the
 * whole of "amp". */
static bool is_superseded(const ConfigEntry *entry, const ConfigEntry *end) {
    size_t length = strlen(entry->name);
    for (const ConfigEntry *later = entry + 1; later < end; later++)
        if (later->key == entry->key && (later->priority > entry->priority || later->is_flag) &&
            strncmp(later->name, entry->name, length) == 0 &&
            (!later->name[length] || strcmp(later->name + length, ".enabled") == 0))
            return true;
    return false;
}

ConfigEntry *entry_for_field(const Config *config, const void *field) {
    EACH_ENTRY(entry, config->entries) {
        if (entry->stands && sets_field(entry) &&
            bytes_after(config, (int64_t)entry->offset) == field)
            return entry;
    }
    return NULL;
}

ConfigEntry *entry_named(const Config *config, const char *name) {
    EACH_ENTRY(entry, config->entries) {
        if (key_name_is_within(entry->name, name))
            return entry;
    }
    return NULL;
}

static void store_defaults(const KeyName *names, Config *config) {
    for (const KeyName *name = names; name < names + arrlen(names); name++) {
        const char *text = name->key->default_value;
        if (!text)
            continue;
        const ConfigEntry entry = {.key = name->key,
                                   .offset = name->key->offset,
                                   .value = {JSON_STRING, .length = strlen(text), .text = text}};
        const Reading reading = read_entry(&entry);
        ASSERT(reading.means == MEANS_VALUE);
        store(&entry, reading, config);
    }
}

bool entries_store(Config *config, Error *error) {
    const ConfigEntries *entries = config->entries;
    store_defaults(entries->names, config);
    EACH_ENTRY(entry, entries) {
        const ConfigEntry *end = entries->list + arrlen(entries->list);
        if (!sets_field(entry))
            entry->stands = entry->key && !is_superseded(entry, end);
        else if (!decide_if_it_stands(entry, end, error))
            return false;
    }
    EACH_ENTRY(first, entries) {
        if (!sets_field(first))
            continue;
        EACH_ENTRY(second, entries) {
            if (second > first && !reconcile(first, second, error))
                return false;
        }
    }
    EACH_ENTRY(entry, entries) {
        if (entry->stands && sets_field(entry))
            store(entry, read_entry(entry), config);
    }
    return true;
}
