#include "commands/predict/arguments.h"

#include "base/containers.h"
#include "base/log.h"
#include "base/text.h"
#include "config/key.h"
#include "data/files/source.h"

/* In the order of their places in a row: of any two that are given, the earlier is its first text.
 */
static const char *const TEXT_FLAGS[] = {"question",  "query",   "text",
                                         "text_pair", "context", "document"};
enum { FIRST_OF_SECOND_TEXTS = 3 };

typedef struct {
    int argc, at; /* `at` is the word being read */
    char *const *argv;
    Arguments *arguments;
    TextFlag texts[COUNT_OF(TEXT_FLAGS)];
    KeyName *keys;
    Error *error;
} Parser;

static bool is_flag(const char *word) {
    return strncmp(word, "--", 2) == 0;
}

/* The next word is the value whatever it looks like, since a text may start with dashes. */
static bool take_value(Parser *p, const char *name, const char **value) {
    const char *equals = strchr(p->argv[p->at], '=');
    if (!equals && p->at + 1 == p->argc)
        return input_error(p->error, "command line: --%s needs a value after it", name);
    *value = equals ? equals + 1 : p->argv[++p->at];
    return true;
}

static bool take_text(Parser *p, int flag) {
    const char *text = "";
    if (!take_value(p, TEXT_FLAGS[flag], &text))
        return false;
    p->texts[flag].name = TEXT_FLAGS[flag];
    arrput(p->texts[flag].texts, text);
    return utf8_valid_length(text, strlen(text)) == strlen(text) ||
           input_error(p->error, "command line: the text after --%s is not UTF-8",
                       TEXT_FLAGS[flag]);
}

static void add_file(Arguments *arguments, const char *path) {
    char *longer = arguments->source ? xformat("%s" SOURCE_SEPARATOR "%s", arguments->source, path)
                                     : xstrdup(path);
    free(arguments->source);
    arguments->source = longer;
}

static bool spells_switch(const char *word) {
    static const char *const WORDS[] = {"true", "false", "yes", "no",   "on",
                                        "off",  "0",     "1",   "never"};
    for (int i = 0; i < COUNT_OF(WORDS); i++)
        if (slice_is_word(slice_of(word), WORDS[i]))
            return true;
    return false;
}

/* An unknown flag is refused, or else a slip such as --txt would leave us waiting for input. */
static bool refuse_flag(const Parser *p, const char *name) {
    char *nearest = key_names_nearest(p->keys, name);
    input_error(p->error, "command line: predict has no flag --%.100s%s%s; see --help", name,
                nearest ? ", and the nearest key is " : "", nearest ? nearest : "");
    free(nearest);
    return false;
}

/* A key takes the word after it, unless the key is a switch and the word is a file. Only those that
 * prediction uses are passed on, so no other can change the answers. */
static bool read_key(Parser *p, const char *name) {
    const ConfigKey *key = key_names_find(p->keys, name);
    if (!key)
        return refuse_flag(p, name);
    const int first = p->at;
    const char *next = p->at + 1 < p->argc ? p->argv[p->at + 1] : NULL;
    const bool is_switch = key->kind == KEY_SETS && key_is_switch(key);
    p->at += !strchr(p->argv[first], '=') && next && !is_flag(next) &&
             (!is_switch || spells_switch(next));
    const bool is_used = key->kind != KEY_SETS || key->uses & USED_IN_PREDICT;
    if (!is_used)
        log_note("no effect: %s: not used by predict", name);
    for (int i = first; is_used && i <= p->at; i++)
        arrput(p->arguments->config_words, p->argv[i]);
    return true;
}

static bool read_flag(Parser *p, const char *name) {
    Arguments *arguments = p->arguments;
    for (int flag = 0; flag < COUNT_OF(TEXT_FLAGS); flag++)
        if (strcmp(name, TEXT_FLAGS[flag]) == 0)
            return take_text(p, flag);
    if (strcmp(name, "line_by_line") == 0) {
        arguments->line_by_line = true;
        return !strchr(p->argv[p->at], '=') ||
               input_error(p->error, "command line: --line_by_line takes no value");
    }
    if (strcmp(name, "keep_columns") == 0)
        return take_value(p, name, &arguments->keep_columns);
    if (strcmp(name, "output_file") == 0)
        return take_value(p, name, &arguments->output_file);
    if (strcmp(name, "model_name_or_path") == 0 && !arguments->model)
        return take_value(p, name, &arguments->model);
    if (strcmp(name, "test_file") == 0) {
        const char *path = "";
        const bool ok = take_value(p, name, &path);
        add_file(arguments, path);
        return ok;
    }
    return read_key(p, name);
}

static bool read_word(Parser *p) {
    const char *word = p->argv[p->at];
    if (!is_flag(word)) {
        if (p->arguments->model)
            add_file(p->arguments, word);
        else
            p->arguments->model = word;
        return true;
    }
    char *name = xstrndup(word + 2, strcspn(word + 2, "="));
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    const bool ok = read_flag(p, name);
    free(name);
    return ok;
}

/* Moves the text flags that were given into the arguments. */
static bool place_texts(Parser *p) {
    Arguments *arguments = p->arguments;
    for (int flag = 0; flag < COUNT_OF(TEXT_FLAGS); flag++) {
        TextFlag *given = &p->texts[flag];
        if (!given->name)
            continue;
        if (arguments->second.name)
            return input_error(p->error,
                               "a row has at most two texts, but --%s, --%s and --%s are given",
                               arguments->first.name, arguments->second.name, given->name);
        if (!arguments->first.name && flag >= FIRST_OF_SECOND_TEXTS)
            return input_error(
                p->error, "--%s is a row's second text; give its first with --text or --question",
                given->name);
        *(arguments->first.name ? &arguments->second : &arguments->first) = *given;
        *given = (TextFlag){0};
    }
    return true;
}

static bool check_arguments(const Arguments *arguments, Error *error) {
    const ptrdiff_t firsts = arrlen(arguments->first.texts),
                    seconds = arrlen(arguments->second.texts);
    if (!arguments->model || !*arguments->model)
        return input_error(error, "predict needs a model: give its folder, or its name on the hub");
    if (arguments->source && firsts > 0)
        return input_error(error,
                           "both --%s and the file \"%s\" are given; keep one, or put quotes round "
                           "a text with spaces",
                           arguments->first.name, source_label(arguments->source).text);
    return firsts <= 1 || seconds <= 1 || firsts == seconds ||
           input_error(
               error,
               "there are %td of --%s and %td of --%s; give one of either, or as many of each",
               firsts, arguments->first.name, seconds, arguments->second.name);
}

bool arguments_read(int argc, char *const *argv, Arguments *arguments, Error *error) {
    *arguments = (Arguments){0};
    Parser p = {.argc = argc,
                .argv = argv,
                .arguments = arguments,
                .keys = key_names_list(),
                .error = error};
    bool ok = true;
    for (; ok && p.at < argc; p.at++)
        ok = read_word(&p);
    ok = ok && place_texts(&p) && check_arguments(arguments, error);
    arrput(arguments->config_words, "--do_predict");
    arrput(arguments->config_words, "--model_name_or_path");
    arrput(arguments->config_words, (char *)arguments->model);
    for (int flag = 0; flag < COUNT_OF(TEXT_FLAGS); flag++)
        arrfree(p.texts[flag].texts);
    arrfree(p.keys);
    return ok;
}

void arguments_free(Arguments *arguments) {
    free(arguments->source);
    arrfree(arguments->first.texts);
    arrfree(arguments->second.texts);
    arrfree(arguments->config_words);
}

int64_t arguments_row_count(const Arguments *arguments) {
    return max64(arrlen(arguments->first.texts), arrlen(arguments->second.texts));
}
