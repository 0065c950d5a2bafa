#include "hub/datasets/splits.h"

#include <fnmatch.h>
#include <string.h>

#include "base/containers.h"
#include "base/glob.h"
#include "base/log.h"

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

/* ---- Configs ---- */

/* Takes over `name`. */
static CardConfig *find_or_add_config(CardConfig **configs, char *name) {
    for (int64_t i = arrlen(*configs) - 1; i >= 0; i--) {
        if (strcmp((*configs)[i].name, name) == 0) {
            free(name);
            return &(*configs)[i];
        }
    }
    arrput(*configs, ((CardConfig){.name = name, .folder = xstrdup("")}));
    return &arrlast(*configs);
}

/* Takes over `split` and `pattern`. */
static void add_pattern(CardConfig *config, char *split, char *pattern) {
    int64_t at = 0;
    while (at < arrlen(config->splits) && strcmp(config->splits[at].name, split) != 0)
        at++;
    if (at == arrlen(config->splits))
        arrput(config->splits, ((SplitPatterns){.name = xstrdup(split)}));
    arrput(config->splits[at].patterns, pattern);
    free(split);
}

/* What save_to_disk wrote has a state.json beside each split's shards. The other Arrow files there
 * are the results of `map`, and are no part of the split. */
CardConfig *configs_without_card(char *const *files) {
    CardConfig *configs = NULL, *config = find_or_add_config(&configs, xstrdup("default"));
    bool is_dictionary = false, is_one_split = false;
    for (int64_t i = 0; i < arrlen(files); i++) {
        is_dictionary |= strcmp(files[i], "dataset_dict.json") == 0;
        is_one_split |= strcmp(files[i], "state.json") == 0;
    }
    for (int64_t i = 0; i < arrlen(files); i++) {
        if (is_dictionary && glob_matches("*/data*.arrow", files[i]))
            add_pattern(config, xstrndup(files[i], strcspn(files[i], "/")), xstrdup(files[i]));
        else if (is_one_split && glob_matches("data*.arrow", files[i]))
            add_pattern(config, xstrdup("train"), xstrdup(files[i]));
    }
    return configs;
}

/* Cuts `text` where its rest first matches `ending`. */
static void cut_ending(char *text, const char *ending) {
    while (*text && fnmatch(ending, text, FNM_EXTMATCH) != 0)
        text++;
    *text = '\0';
}

/* A file is CONFIG/SPLIT/0000.parquet, and the folder may be called partial-SPLIT or SPLIT-part0.
 * Conversions from before 2023 have CONFIG/NAME-SPLIT.parquet, with a shard's number or without.
 * `path` is the part after CONFIG. The caller frees the result. */
static char *converted_split(const char *path) {
    char *text = xstrndup(path, strcspn(path, "/"));
    cut_ending(text, "@(-part+([0-9])|?(-" DIGITS "-of-" DIGITS ").parquet)");
    const char *dash = strrchr(text, '-');
    char *split = xstrdup(dash ? dash + 1 : text);
    free(text);
    return split;
}

CardConfig *configs_of_conversion(char *const *files) {
    CardConfig *configs = NULL;
    for (int64_t i = 0; i < arrlen(files); i++) {
        const char *path = files[i], *slash = strchr(path, '/');
        if (slash && format_in_name(path) == FORMAT_PARQUET)
            add_pattern(find_or_add_config(&configs, xstrndup(path, (size_t)(slash - path))),
                        converted_split(slash + 1), xstrdup(path));
    }
    return configs;
}

static void append_name(char **list, int64_t index, const char *name) {
    enum { MOST_SHOWN = 40 };
    if (index > MOST_SHOWN)
        return;
    char *longer =
        xformat("%s%s%.60s", *list, index ? ", " : "", index < MOST_SHOWN ? name : "...");
    free(*list);
    *list = longer;
}

char *list_config_names(const CardConfig *configs) {
    char *list = xstrdup("");
    for (int64_t i = 0; i < arrlen(configs); i++)
        append_name(&list, i, configs[i].name);
    return list;
}

char *list_split_names(const CardConfig *config) {
    char *list = xstrdup("");
    for (int64_t i = 0; i < arrlen(config->splits); i++)
        append_name(&list, i, config->splits[i].name);
    return list;
}

const CardConfig *configs_choose(CardConfig *configs, const char *name, char *const *files,
                                 Error *error) {
    CardConfig *chosen = NULL;
    int count = 0;
    for (int64_t i = 0; i < arrlen(configs); i++) {
        if (strcmp(configs[i].name, name ? name : "default") == 0 ||
            (!name && (configs[i].is_default || arrlen(configs) == 1))) {
            chosen = &configs[i];
            count++;
        }
    }
    if (chosen && (name || count == 1)) {
        if (!chosen->splits)
            chosen->splits = splits_by_file_names(files, chosen->folder);
        return chosen;
    }
    char *names = list_config_names(configs);
    if (name)
        input_error(error, "it has no config \"%.200s\"; set dataset_config_name to one of: %s",
                    name, names);
    else
        input_error(error, "it has several configs; set dataset_config_name to one of: %s", names);
    free(names);
    return NULL;
}

/* ---- A split's files ---- */

static int by_bytes(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* A file that several patterns match is taken once. */
static bool add_matches(const char *pattern, char *const *files, bool *taken, char ***matches,
                        Error *error) {
    if (strstr(pattern, "://"))
        return input_error(error,
                           "its card names %.200s, which is outside the data set; download "
                           "that, and give it as train_file",
                           pattern);
    const size_t count = arrlenu(files);
    char *const *named = files ? (char *const *)bsearch((const void *)&pattern, (const void *)files,
                                                        count, sizeof *files, by_bytes)
                               : NULL;
    if (!named && !glob_has_wildcard(pattern))
        return input_error(error, "its card names the file %.200s, which is not there", pattern);
    const size_t first = named ? (size_t)(named - files) : 0, end = named ? first + 1 : count;
    for (size_t i = first; i < end; i++) {
        if (!taken[i] && (named || pattern_takes(pattern, files[i]))) {
            taken[i] = true;
            arrput(*matches, files[i]);
        }
    }
    return true;
}

static FileFormat commonest_format(char *const *paths) {
    int64_t counts[FORMAT_COUNT] = {0};
    for (int64_t i = 0; i < arrlen(paths); i++)
        counts[format_in_name(paths[i])]++;
    FileFormat commonest = FORMAT_NONE;
    for (FileFormat format = FORMAT_NONE + 1; format < FORMAT_COUNT; format++)
        if (counts[format] > 0 && (commonest == FORMAT_NONE || counts[format] >= counts[commonest]))
            commonest = format;
    return commonest;
}

FileFormat split_files(const SplitPatterns *split, char *const *files, char ***chosen,
                       Error *error) {
    char **matches = NULL;
    bool *taken = NEW(bool, arrlen(files)), ok = true;
    for (int64_t i = 0; ok && i < arrlen(split->patterns); i++)
        ok = add_matches(split->patterns[i], files, taken, &matches, error);
    const FileFormat format = ok ? commonest_format(matches) : FORMAT_NONE;
    if (ok && format == FORMAT_NONE)
        input_error(error, "its split %.200s has no files of Parquet, Arrow, JSON, CSV or text",
                    split->name);
    *chosen = NULL;
    const char *passed_over = NULL;
    for (int64_t i = 0; format != FORMAT_NONE && i < arrlen(matches); i++) {
        const FileFormat own = format_in_name(matches[i]);
        if (own == format)
            arrput(*chosen, matches[i]);
        else if (own != FORMAT_NONE && !passed_over)
            passed_over = matches[i];
    }
    if (passed_over && *chosen && format != FORMAT_PACKED)
        log_warning("the split %s is read from files such as %s, and not from those of another "
                    "format, such as %s",
                    split->name, (*chosen)[0], passed_over);
    arrfree(matches);
    free(taken);
    return format;
}

const char *split_find_gap(char *const *chosen) {
    for (int64_t first = 0, next = 1; first < arrlen(chosen); first = next++) {
        const char *path = chosen[first], *ending = path;
        while (*ending && fnmatch("-" DIGITS "-of-" DIGITS "*", ending, 0) != 0)
            ending++;
        if (!*ending)
            continue;
        while (next < arrlen(chosen) &&
               strncmp(chosen[next], path, (size_t)(ending + 1 - path)) == 0)
            next++;
        if (next - first < strtoll(ending + strlen("-00000-of-"), NULL, 10))
            return path;
    }
    return NULL;
}
