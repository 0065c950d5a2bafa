#include "config/grid.h"

#include <string.h>

#include "base/json_writer.h"
#include "base/log.h"
#include "config/entries.h"

enum { MOST_POINTS = 10000 };

static const ConfigKey *key_named(const ConfigEntries *entries, const char *name) {
    return key_names_find(entries->names, without_deepspeed_prefix(name));
}

static bool sets(const ConfigKey *key, size_t offset) {
    return key && key->kind == KEY_SETS && key->offset == offset;
}

bool config_field_is_of_search(size_t offset) {
    return offset == offsetof(Config, output_dir) || offset == offsetof(Config, gpus) ||
           offset == offsetof(Config, overwrite_output_dir) || offset == offsetof(Config, json) ||
           offset == offsetof(Config, search.grid) || offset == offsetof(Config, search.metric);
}

static bool belongs_to_search(const ConfigKey *key) {
    return key && key->kind == KEY_SETS && config_field_is_of_search(key->offset);
}

/* The text that a flag needs after it to have this value. The caller frees it. */
static char *flag_text(const Json *value) {
    if (value->type == JSON_STRING)
        return xstrdup(value->text);
    char *text = NULL;
    size_t length = 0;
    JsonWriter out = {.stream = open_memstream(&text, &length)};
    if (out.stream)
        json_put_value(&out, NULL, value);
    if (!out.stream || fclose(out.stream) != 0)
        fatal_error("no memory for a command line");
    text[length - 1] = '\0'; /* the writer ends a value with a newline */
    return text;
}

static void words_free(char **words) {
    for (ptrdiff_t i = 0; i < arrlen(words); i++)
        free(words[i]);
    arrfree(words);
}

/* ---- Axes ---- */

static bool check_axis_key(const ConfigEntries *entries, const char *name, Error *error) {
    const ConfigKey *key = key_named(entries, name);
    if (is_deepspeed_key(name) ||
        key_names_have_block(entries->names, without_deepspeed_prefix(name)))
        return true;
    if (!key) {
        char *nearest = key_names_nearest(entries->names, name);
        input_error(error, "%.200s cannot be searched, as there is no such key%s%s", name,
                    nearest ? "; the nearest known key is " : "", nearest ? nearest : "");
        free(nearest);
        return false;
    }
    if (key->kind != KEY_SETS)
        return input_error(error, "%s cannot be searched: %s", name, key->text);
    return !belongs_to_search(key) ||
           input_error(error, "%s is for the whole search, so it takes one value", name);
}

static bool check_axis_values(const GridAxis *axis, const ConfigKey *key, Error *error) {
    const bool is_text = !key || key->type == VALUE_TEXT;
    if (arrlen(axis->values) == 0)
        return input_error(error, "%s has no values to search; give a list of them", axis->name);
    if (arrlen(axis->values) > MOST_POINTS)
        return input_error(error, "%s has more than %d values", axis->name, MOST_POINTS);
    for (ptrdiff_t i = 0; i < arrlen(axis->values); i++) {
        const char *text = axis->values[i];
        const Json value = {JSON_STRING, .length = strlen(text), .text = text};
        if (!*text)
            return input_error(error,
                               "%s has an empty value; remove the comma, write \\, for a comma "
                               "within a value, or write null for the default",
                               axis->name);
        for (ptrdiff_t j = 0; j < i; j++)
            if (is_text ? strcmp(text, axis->values[j]) == 0 : json_spells(&value, axis->values[j]))
                return input_error(error, "%s has the value %.200s twice", axis->name, text);
    }
    return true;
}

/* Takes over `values`. */
static bool add_axis(Grid *grid, const ConfigEntries *entries, const char *name, char **values,
                     Error *error) {
    const ConfigKey *key = key_named(entries, name);
    const GridAxis axis = {
        .name = xstrdup(name),
        .values = values,
        .is_seed = sets(key, offsetof(Config, seed)) || sets(key, offsetof(Config, data_seed)),
        .names_inputs = !key || key->type == VALUE_TEXT || key->impact == IMPACT_TOKENS};
    bool is_new = true;
    ptrdiff_t place = 0;
    for (const GridAxis *other = grid->axes; place < arrlen(grid->axes); other++, place++)
        is_new &= strcmp(other->name, name) != 0;
    while (!axis.is_seed && place > 0 && grid->axes[place - 1].is_seed)
        place--;
    arrins(grid->axes, place, axis);
    if (!is_new)
        return input_error(error, "%s has values both as a flag and in grid; keep one", name);
    if (!check_axis_key(entries, name, error) || !check_axis_values(&axis, key, error))
        return false;
    grid->point_count *= arrlen(values);
    grid->seed_count *= axis.is_seed ? arrlen(values) : 1;
    return grid->point_count <= MOST_POINTS ||
           input_error(error, "the grid has more than %d runs; give fewer values", MOST_POINTS);
}

/* ---- Flags ---- */

/* Splits at each comma that has no backslash before it, and drops the backslash of the others. */
static char **split_at_commas(const char *text) {
    char **values = NULL, *value = xmalloc(strlen(text) + 1), *end = value;
    for (const char *at = text;; at++) {
        if (*at == ',' || !*at) {
            arrput(values, xstrndup(value, (size_t)(end - value)));
            end = value;
        } else {
            at += at[0] == '\\' && at[1] == ',';
            *end++ = *at;
        }
        if (!*at)
            break;
    }
    free(value);
    return values;
}

/* The commas in a list, and in a key that has no effect, are part of its one value. */
static bool commas_separate(const ConfigKey *key, const Json *flag) {
    return flag->type == JSON_STRING && !sets(key, offsetof(Config, search.grid)) &&
           (!key || (key->kind == KEY_SETS && !key->list));
}

static bool is_repeated_later(const Json *flags, ptrdiff_t index) {
    for (ptrdiff_t later = index + 1; later < arrlen(flags); later++)
        if (strcmp(flags[later].key, flags[index].key) == 0)
            return true;
    return false;
}

/* Makes each flag an axis, a shared word, or one of the search's `own` flags. */
static bool add_flags(Grid *grid, const ConfigEntries *entries, const Json *flags, char ***own,
                      Error *error) {
    for (ptrdiff_t i = 0; i < arrlen(flags); i++) {
        const ConfigKey *key = key_named(entries, flags[i].key);
        char *text = flag_text(&flags[i]), **values = NULL;
        if (commas_separate(key, &flags[i]))
            values = split_at_commas(text);
        else
            arrput(values, xstrdup(text));
        free(text);
        if (arrlen(values) > 1 && !is_repeated_later(flags, i)) {
            if (!add_axis(grid, entries, flags[i].key, values, error))
                return error_within(error, "command line");
            continue;
        }
        char ***words = belongs_to_search(key) ? own : &grid->shared_words;
        if (arrlen(values) == 1 && !is_repeated_later(flags, i))
            arrput(*words, xformat("--%s=%s", flags[i].key, values[0]));
        words_free(values);
    }
    return true;
}

/* ---- The grid key ---- */

static bool add_grid_key(Grid *grid, const ConfigEntries *entries, const char *text, Error *error) {
    Json *root = text[0] == '{' ? json_parse(text, strlen(text), JSON_LENIENT, "grid", 1, error)
                                : json_load(text, JSON_LENIENT, error);
    bool ok = root && (root->type == JSON_OBJECT ||
                       input_error(error, "it must be an object with a list for each key"));
    for (size_t i = 0; ok && i < root->length; i++) {
        const Json *list = &root->items[i];
        char **values = NULL;
        for (size_t j = 0; list->type == JSON_ARRAY && j < list->length; j++)
            arrput(values, flag_text(&list->items[j]));
        ok = add_axis(grid, entries, list->key, values, error);
    }
    json_free(root);
    return ok || error_within(error, "grid");
}

/* The search's own keys may stand in a config too, so they are read from a whole one. */
static bool read_own_keys(Grid *grid, const ConfigEntries *entries, char *const *own_flags,
                          Error *error) {
    Config config;
    log_set_quiet(true); /* the runs will give their own notes */
    const bool loaded = grid_config(grid, 0, own_flags, &config, error);
    log_set_quiet(false);
    if (!loaded)
        return false;
    grid->output_dir = config.output_dir ? xstrdup(config.output_dir) : NULL;
    grid->metric = config.search.metric ? xstrdup(config.search.metric) : NULL;
    grid->gpus = config.gpus;
    grid->json = config.json;
    grid->overwrite_output_dir = config.overwrite_output_dir;
    for (ptrdiff_t i = 0; i < arrlen(config.source_files); i++)
        arrput(grid->source_files, xstrdup(config.source_files[i]));
    if (config.search.grid && config.search.grid[0] != '{')
        arrput(grid->source_files, xstrdup(config.search.grid));
    const bool ok = !config.search.grid || add_grid_key(grid, entries, config.search.grid, error);
    config_free(&config);
    return ok;
}

bool grid_read(int argc, char *const *argv, Grid *grid, Error *error) {
    *grid = (Grid){.point_count = 1, .seed_count = 1};
    ConfigEntries *entries = entries_new();
    char **own_flags = NULL;
    bool ok = entries_add_command_line(entries, argc, argv, error);
    for (ptrdiff_t i = 0; i < arrlen(entries->files); i++)
        arrput(grid->shared_words, xstrdup(entries->files[i]));
    ok = ok && add_flags(grid, entries, entries->deepspeed_flags, &own_flags, error) &&
         add_flags(grid, entries, entries->flags, &own_flags, error);
    arrput(own_flags, NULL);
    ok = ok && read_own_keys(grid, entries, own_flags, error);
    words_free(own_flags);
    entries_free(entries);
    return ok && (arrlen(grid->axes) > 0 ||
                  input_error(error, "no key has several values; give some with commas, as in "
                                     "--learning_rate 2e-5,5e-5 --seed 1,2,3, or give grid"));
}

void grid_free(Grid *grid) {
    for (ptrdiff_t i = 0; i < arrlen(grid->axes); i++) {
        free(grid->axes[i].name);
        words_free(grid->axes[i].values);
    }
    arrfree(grid->axes);
    words_free(grid->shared_words);
    words_free(grid->source_files);
    free(grid->output_dir);
    free(grid->metric);
}

/* ---- Points ---- */

int64_t grid_index(const Grid *grid, int64_t point, int axis) {
    for (ptrdiff_t last = arrlen(grid->axes) - 1;; last--) {
        ASSERT(last >= 0 && arrlen(grid->axes[last].values) > 0);
        const int64_t count = arrlen(grid->axes[last].values);
        if (last == axis)
            return point % count;
        point /= count;
    }
}

const char *grid_value(const Grid *grid, int64_t point, int axis) {
    return grid->axes[axis].values[grid_index(grid, point, axis)];
}

char *grid_label(const Grid *grid, int64_t point, bool with_seeds) {
    char *label = xstrdup("");
    for (int axis = 0; axis < arrlen(grid->axes); axis++) {
        if (grid->axes[axis].is_seed && !with_seeds)
            continue;
        char *longer = xformat("%s%s%s=%s", label, axis ? " " : "", grid->axes[axis].name,
                               grid_value(grid, point, axis));
        free(label);
        label = longer;
    }
    return label;
}

bool grid_config(const Grid *grid, int64_t point, char *const *more_flags, Config *config,
                 Error *error) {
    char **words = NULL;
    for (ptrdiff_t i = 0; i < arrlen(grid->shared_words); i++)
        arrput(words, xstrdup(grid->shared_words[i]));
    for (int axis = 0; axis < arrlen(grid->axes); axis++)
        arrput(words, xformat("--%s=%s", grid->axes[axis].name, grid_value(grid, point, axis)));
    for (; more_flags && *more_flags; more_flags++)
        arrput(words, xstrdup(*more_flags));

    const bool ok = config_load((int)arrlen(words), words, config, error);
    while (ok && arrlen(words) > 0) /* the config points into them */
        (void)entries_keep_string(config->entries, arrpop(words));
    words_free(words);
    return ok;
}
