#include "config/key.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/containers.h"
#include "base/random.h"

enum { LONGEST_NAME = sizeof((KeyName){0}).name - 1 };

static void add_names(KeyName **names, const ConfigKey *key) {
    const char *prefix = "";
    int prefix_length = 0;
    for (const char *word = key->names; *word; word += *word == ' ') {
        int length = (int)strcspn(word, " ");
        if (word[length - 1] == '.') {
            prefix = word;
            prefix_length = length;
        } else {
            KeyName name = {.key = key};
            ASSERT(snprintf(name.name, sizeof name.name, "%.*s%.*s", prefix_length, prefix, length,
                            word) <= LONGEST_NAME);
            arrput(*names, name);
        }
        word += length;
    }
}

KeyName *key_names_list(void) {
    KeyName *names = NULL;
    for (const ConfigKey *const *subject = config_key_table; *subject; subject++)
        for (const ConfigKey *key = *subject; key->names; key++)
            add_names(&names, key);
    return names;
}

KeyName *key_names_of_fields(void) {
    KeyName *names = key_names_list(), *firsts = NULL;
    bool seen[sizeof(Config)] = {0};
    for (const KeyName *name = names; name < names + arrlen(names); name++) {
        if (name->key->kind == KEY_SETS && !seen[name->key->offset]) {
            seen[name->key->offset] = true;
            arrput(firsts, *name);
        }
    }
    arrfree(names);
    return firsts;
}

bool key_name_is_within(const char *name, const char *block) {
    size_t length = strlen(block);
    return strncmp(name, block, length) == 0 && (name[length] == '\0' || name[length] == '.');
}

const ConfigKey *key_names_find(const KeyName *names, const char *name) {
    for (const KeyName *s = names; s < names + arrlen(names); s++)
        if (s->key->kind == KEY_SETS ? strcmp(name, s->name) == 0
                                     : key_name_is_within(name, s->name))
            return s->key;
    return NULL;
}

bool key_names_have_block(const KeyName *names, const char *name) {
    for (const KeyName *s = names; s < names + arrlen(names); s++)
        if (key_name_is_within(s->name, name) && strcmp(s->name, name) != 0)
            return true;
    return false;
}

/* The number of letters to insert, delete, replace or swap, ignoring letter case. */
static int edit_distance(const char *given, const char *known) {
    const int rows = (int)strnlen(given, LONGEST_NAME), columns = (int)strlen(known);
    uint8_t cost[LONGEST_NAME + 1][LONGEST_NAME + 1];
    for (int i = 0; i <= rows; i++) {
        for (int j = 0; j <= columns; j++) {
            int64_t least = i + j;
            if (i > 0 && j > 0) {
                const bool same = tolower((unsigned char)given[i - 1]) == known[j - 1];
                least =
                    min64(cost[i - 1][j - 1] + !same, min64(cost[i - 1][j], cost[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && given[i - 1] == known[j - 2] && given[i - 2] == known[j - 1])
                least = min64(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)least;
        }
    }
    return cost[rows][columns];
}

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* Ranks a known name as a guess for the given one: lower is better, and INT_MAX is no guess at all.
 * A typo is one slip for every five letters, and three at most. The right word in the wrong block
 * ranks just below two slips. */
static int remoteness(const char *given, const char *known) {
    const int distance = edit_distance(given, known);
    if (strcmp(last_part(given), last_part(known)) == 0 && distance > 2)
        return 2 * LONGEST_NAME + distance;
    const int64_t letters =
        min64((int64_t)strlen(last_part(given)), (int64_t)strlen(last_part(known)));
    return distance <= min64(max64(letters / 5, letters > 2), 3) ? distance * LONGEST_NAME
                                                                 : INT_MAX;
}

char *key_names_nearest(const KeyName *names, const char *name) {
    KeyName nearest = {0};
    int least = INT_MAX;
    for (ptrdiff_t i = 0; i < arrlen(names); i++) {
        KeyName known = names[i]; /* first the name, then each block that it lies in */
        for (char *cut = strchr(known.name, '\0'); cut; cut = strrchr(known.name, '.')) {
            *cut = '\0';
            int distance = remoteness(name, known.name);
            if (distance < least) {
                least = distance;
                nearest = known;
            }
        }
    }
    return least < INT_MAX ? xstrdup(nearest.name) : NULL;
}

bool key_is_switch(const ConfigKey *key) {
    return key->type == VALUE_BOOL || (key->choices && strcmp(key->choices[0].word, "true") == 0);
}

static bool is_offered(const KeyChoice *choice) {
    return choice->word && choice->word[0];
}

KeyText key_choices_text(const KeyChoice *choices) {
    KeyText list = {""};
    for (const KeyChoice *choice = choices; is_offered(choice); choice++) {
        const char *joint = is_offered(choice + 1) ? ", " : " or ";
        size_t used = strlen(list.text);
        (void)snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? joint : "",
                       choice->word);
    }
    return list;
}

/* A field may hold a choice of any row that sets it. NULL if no word gives the value. */
static const char *choice_word(size_t offset, unsigned value) {
    for (const ConfigKey *const *subject = config_key_table; *subject; subject++)
        for (const ConfigKey *key = *subject; key->names; key++)
            for (const KeyChoice *c = key->choices; key->offset == offset && c && c->word; c++)
                if (c->word[0] && (unsigned)c->value == value)
                    return c->word;
    return NULL;
}

KeyText key_value_text(const ConfigKey *key, const Config *config) {
    const void *field = bytes_after(config, (int64_t)key->offset);
    KeyText value = {""};
    const char *word = NULL;
    switch (key->type) {
    case VALUE_BOOL: word = *(const bool *)field ? "true" : "false"; break;
    case VALUE_INT:
        (void)snprintf(value.text, sizeof value.text, "%" PRId64, *(const int64_t *)field);
        break;
    case VALUE_REAL:
        (void)snprintf(value.text, sizeof value.text, "%.12g", *(const double *)field);
        break;
    case VALUE_TEXT:
        word = *(const char *const *)field ? *(const char *const *)field : "none";
        break;
    case VALUE_ENUM:
        word = choice_word(key->offset, *(const unsigned *)field);
        if (!word)
            (void)snprintf(value.text, sizeof value.text, "choice %u", *(const unsigned *)field);
        break;
    }
    if (word)
        (void)snprintf(value.text, sizeof value.text, "%s", word);
    return value;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    do
        hash = random_at(hash, (unsigned char)*text);
    while (*text++);
    return hash;
}

/* A key that is not set adds nothing, so a new key leaves existing token files valid. */
uint64_t config_hash_data_options(const DataOptions *options) {
    const Config config = {.data = *options}, unset = {0};
    KeyName *names = key_names_of_fields();
    /* These three change token files, but have no key. */
    uint64_t hash = options->labels_by_value + 2 * options->unify_line_breaks;
    if (options->leader_column_names)
        hash = hash_text(hash, options->leader_column_names);
    for (const KeyName *name = names; name < names + arrlen(names); name++) {
        const ConfigKey *key = name->key;
        if (key->impact != IMPACT_TOKENS || key->through)
            continue;
        ASSERT(key->offset - offsetof(Config, data) < sizeof *options);
        const KeyText value = key_value_text(key, &config);
        const char *text = value.text;
        if (key->type == VALUE_TEXT) /* in full, as KeyText cuts a long one short */
            text = *(const char *const *)bytes_after(&config, (int64_t)key->offset);
        else if (strcmp(text, key_value_text(key, &unset).text) == 0)
            text = NULL;
        if (text)
            hash = hash_text(hash_text(hash, name->name), text);
    }
    arrfree(names);
    return hash;
}

void config_print_keys(FILE *stream) {
    KeyName *names = key_names_list();
    const ConfigKey *described = NULL;
    for (ptrdiff_t i = 0, count = arrlen(names); i < count; i++) {
        const ConfigKey *key = names[i].key, *next = i + 1 < count ? names[i + 1].key : NULL;
        if (key->kind != KEY_SETS)
            continue;
        (void)fprintf(stream, "  --%s", names[i].name);
        if (key->type == VALUE_ENUM && next != key && !key_is_switch(key))
            (void)fprintf(stream, ": %s", key_choices_text(key->choices).text);
        if (key->list_words) {
            char *words = key->list_words();
            (void)fprintf(stream, ": %s", words);
            free(words);
        }
        (void)fputc('\n', stream);
        described = key->text ? key : described;
        if (described && (!next || (next != key && next->text)))
            (void)fprintf(stream, "        %s\n", described->text);
    }
    arrfree(names);
}
