/* What the names of a data set's files say of their split and format, by the rules of the
 * `datasets` library. Paths are relative to the data set's folder. */
#pragma once

#include "base/common.h"

/* The files of one split, as globs. It owns its strings. */
typedef struct {
    char *name;
    char **patterns; /* an stb_ds array */
} SplitPatterns;

/* Frees an stb_ds array of them. */
void split_patterns_free(SplitPatterns *splits);

/* Whether a glob takes the file. Beyond matching, hidden files, folders such as __pycache__ and
 * files such as README.md are taken only if the glob spells them out. */
bool pattern_takes(const char *pattern, const char *path);

/* The splits of a data set whose card does not list them, from the paths in the stb_ds array
 * `files` that lie below `folder`, which is empty or ends in a slash. */
SplitPatterns *splits_by_file_names(char *const *files, const char *folder);

/* "train", "validation" or "test" if a part of the path says so, or else NULL. Equal results are
 * the same pointer. */
const char *split_in_path(const char *path);

/* If a split has as many files of two formats, the later one here is read. */
typedef enum {
    FORMAT_NONE,
    FORMAT_PACKED, /* data that Ballast cannot unpack, such as .jsonl.zst or .zip */
    FORMAT_TEXT,
    FORMAT_CONLL,
    FORMAT_CSV,
    FORMAT_JSON,
    FORMAT_ARROW,
    FORMAT_PARQUET,
    FORMAT_COUNT
} FileFormat;

FileFormat format_in_name(const char *path);
