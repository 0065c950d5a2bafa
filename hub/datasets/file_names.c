#include "hub/datasets/file_names.h"

#include <fnmatch.h>
#include <string.h>

#include "base/containers.h"
#include "base/glob.h"

#define GAP "[-._ 0-9]" /* what may stand beside a split's keyword in a name */
#define SHARD_ENDING "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*"

/* The first keyword of each row is the split's name. */
static const char *const KEYWORDS[][4] = {
    {"train", "training"},
    {"validation", "valid", "dev", "val"},
    {"test", "testing", "eval", "evaluation"},
};

/* A glob with a gap for a keyword. A list of them ends in zeros. */
typedef struct {
    const char *before, *after;
} KeywordPattern;

static const KeywordPattern IN_FOLDER_NAME[] = {
    {"**/", "/**"}, {"**/", GAP "*/**"}, {"**/*" GAP, "/**"}, {"**/*" GAP, GAP "*/**"}, {0}};
static const KeywordPattern IN_FILE_NAME[] = {{"**/", GAP "*"}, {"**/*" GAP, GAP "*"}, {0}};

void split_patterns_free(SplitPatterns *splits) {
    for (int64_t i = 0; i < arrlen(splits); i++) {
        free(splits[i].name);
        paths_free(splits[i].patterns);
    }
    arrfree(splits);
}

/* Counts the parts of a path that start with a dot, and the folders that start with "__". */
static int count_hidden_parts(const char *path) {
    int count = 0;
    for (const char *part = path; part;) {
        const char *slash = strchr(part, '/');
        count += part[0] == '.' || (slash && strncmp(part, "__", 2) == 0);
        part = slash ? slash + 1 : NULL;
    }
    return count;
}

bool pattern_takes(const char *pattern, const char *path) {
    static const char NOT_DATA[] = "@(README.md|config.json|dataset_info?(s).json|"
                                   "dataset_dict.json|dummy_data.zip)";
    const char *name = path_base_name(path);
    return glob_matches(pattern, path) && count_hidden_parts(path) == count_hidden_parts(pattern) &&
           (fnmatch(NOT_DATA, name, FNM_EXTMATCH) != 0 ||
            strcmp(name, path_base_name(pattern)) == 0);
}

static bool any_is_taken(char *const *patterns, char *const *files) {
    for (int64_t p = 0; p < arrlen(patterns); p++)
        for (int64_t f = 0; f < arrlen(files); f++)
            if (pattern_takes(patterns[p], files[f]))
                return true;
    return false;
}

static SplitPatterns *splits_by_keywords(char *const *files, const char *folder,
                                         const KeywordPattern *forms) {
    SplitPatterns *splits = NULL;
    for (int s = 0; s < COUNT_OF(KEYWORDS); s++) {
        char **patterns = NULL;
        for (int k = 0; k < COUNT_OF(KEYWORDS[s]) && KEYWORDS[s][k]; k++)
            for (const KeywordPattern *form = forms; form->before; form++)
                arrput(patterns,
                       xformat("%s%s%s%s", folder, form->before, KEYWORDS[s][k], form->after));
        if (any_is_taken(patterns, files))
            arrput(splits, ((SplitPatterns){xstrdup(KEYWORDS[s][0]), patterns}));
        else
            paths_free(patterns);
    }
    return splits;
}

static SplitPatterns one_pattern(char *name, char *pattern) {
    SplitPatterns split = {.name = name};
    arrput(split.patterns, pattern);
    return split;
}

/* push_to_hub writes data/SPLIT-00000-of-00002.parquet, for a split of any name. */
static SplitPatterns *splits_by_shards(char *const *files, const char *folder) {
    SplitPatterns *splits = NULL;
    char *any_shard = xformat("%sdata/*" SHARD_ENDING, folder);
    for (int64_t f = 0; f < arrlen(files); f++) {
        bool is_new = pattern_takes(any_shard, files[f]);
        for (int64_t s = 0; is_new && s < arrlen(splits); s++)
            is_new = !pattern_takes(splits[s].patterns[0], files[f]);
        if (!is_new)
            continue;
        const char *start = path_base_name(files[f]), *end = start;
        while (*end && fnmatch(SHARD_ENDING, end, 0) != 0)
            end++;
        char *name = xstrndup(start, (size_t)(end - start));
        arrput(splits, one_pattern(name, xformat("%sdata/%s" SHARD_ENDING, folder, name)));
    }
    free(any_shard);
    return splits;
}

SplitPatterns *splits_by_file_names(char *const *files, const char *folder) {
    SplitPatterns *splits = splits_by_shards(files, folder);
    if (!splits)
        splits = splits_by_keywords(files, folder, IN_FOLDER_NAME);
    if (!splits)
        splits = splits_by_keywords(files, folder, IN_FILE_NAME);
    if (!splits)
        arrput(splits, one_pattern(xstrdup("train"), xformat("%s**", folder)));
    return splits;
}

const char *split_in_path(const char *path) {
    char **files = NULL;
    arrput(files, xstrdup(path));
    SplitPatterns *splits = splits_by_keywords(files, "", IN_FOLDER_NAME);
    if (!splits)
        splits = splits_by_keywords(files, "", IN_FILE_NAME);
    const char *name = NULL;
    for (int s = 0; splits && s < COUNT_OF(KEYWORDS); s++)
        if (strcmp(splits[0].name, KEYWORDS[s][0]) == 0)
            name = KEYWORDS[s][0];
    split_patterns_free(splits);
    paths_free(files);
    return name;
}

FileFormat format_in_name(const char *path) {
    static const char *const NAMES[FORMAT_COUNT] = {
        [FORMAT_PACKED] = "*.@(zip|tar|tgz|tar.gz|7z|zst|zstd|xz|bz2|lz4)",
        [FORMAT_TEXT] = "*.txt?(.gz)",
        [FORMAT_CONLL] = "*.conll?(u)?(.gz)",
        [FORMAT_CSV] = "*.[ct]sv?(.gz)",
        [FORMAT_JSON] = "*.@(json|jsonl|ndjson)?(.gz)",
        [FORMAT_ARROW] = "*.arrow",
        [FORMAT_PARQUET] = "*.parquet",
    };
    FileFormat format = FORMAT_COUNT - 1;
    while (format > FORMAT_NONE && fnmatch(NAMES[format], path, FNM_EXTMATCH | FNM_CASEFOLD) != 0)
        format--;
    return format;
}
