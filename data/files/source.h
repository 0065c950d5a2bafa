/* A source is what a key such as train_file holds: one or more files, globs and folders, with a
 * line break between them. The rows of its files, in order, make up one split. */
#pragma once

#include "base/folder.h"
#include "base/glob.h"

#define SOURCE_SEPARATOR "\n"

/* Returns the source's files as an stb_ds array that is never empty, or NULL on error. Free it with
 * paths_free. A file that does not exist is listed too, and is left for its reader to report. */
char **source_files(const char *source, Error *error);

/* The source that lists these files, which are an stb_ds array. The caller frees it. */
char *source_of_files(char *const *files);

/* Whether the source names files that can all be read. */
bool source_exists(const char *source);

/* For messages: the source itself, or for a list "a.csv and 2 more". */
Path source_label(const char *source);

/* Returns the source with `folder` before each relative path. The caller frees it. */
char *source_in_folder(const char *source, const char *folder);

/* The first of `files` that is the same file as one of `others`, or NULL. */
const char *source_find_shared(char *const *files, char *const *others);

/* How many bytes at the start of all these paths are folders that they share. What follows is the
 * short name of a file in messages. */
size_t source_shared_length(char *const *files);
