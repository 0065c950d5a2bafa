/* Where token files are kept, and which files there are ours. */
#pragma once

#include <time.h>

#include "base/error.h"

/* The folder in the user's cache, or NULL if the user has no home. The caller frees it. */
char *token_folder_usual(void);

/* A folder among the temporary files that no other user can have filled, for when the usual one
 * cannot be written. Returns NULL if there is none. The caller frees it. */
char *token_folder_private(bool create);

/* Removes what a killed run had half written. */
void token_folder_remove_drafts(const char *folder);

/* Records that a run has used the file just now. */
void token_folder_mark_used(const char *path);

typedef struct {
    char *path;
    int64_t bytes;
    time_t last_used;
} CachedFile;

/* Appends to an stb_ds array the token files that the cache has made in `folder`. Those are regular
 * files with both its form of name and a token file's first bytes, so a link or a renamed copy is
 * none of them. The caller frees each path. */
MUST_CHECK bool token_folder_list(const char *folder, CachedFile **files, Error *error);
