/* Patterns of paths, and the files below a folder. */
#pragma once

#include "base/error.h"

/* Whether `text` has one of the wildcards *, ? and [. */
bool glob_has_wildcard(const char *text);

/* Matches as the shell does, and a part that is "**" stands for any number of folders. A name that
 * starts with a dot is like any other, so the caller leaves out hidden files. */
bool glob_matches(const char *pattern, const char *path);

/* These append to `*paths`, which is an stb_ds array that owns its strings, in the order of their
 * bytes. The first gives the files and folders that match, or only the files if the pattern has
 * "**". The second gives every file below a folder, by its path from there. Both follow links, and
 * leave out what is hidden. */
MUST_CHECK bool glob_expand(const char *pattern, char ***paths, Error *error);
MUST_CHECK bool folder_walk(const char *folder, char ***paths, Error *error);

void paths_sort(char **paths, int64_t count);
void paths_free(char **paths); /* takes NULL */

/* The part after the last slash. */
const char *path_base_name(const char *path);
