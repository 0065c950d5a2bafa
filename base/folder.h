/* Paths, and the folders that they name. */
#pragma once

#include <dirent.h>
#include <limits.h>

#include "base/error.h"

/* A path that is returned by value, so that it can be used as an argument and need not be freed.
 * One that is too long for it is also too long for the system, which will report that. */
typedef struct {
    char text[PATH_MAX + 1];
} Path;

Path path_in(const char *folder, const char *name);
Path path_parent(const char *path); /* "." for a bare name */

/* The absolute path with every link followed. Its end need not exist yet. */
Path path_resolve(const char *path);

/* Whether `inner` is `outer` or lies in it, once both are resolved. */
bool path_is_within(const char *inner, const char *outer);
bool path_is_same(const char *a, const char *b);

/* The first of `paths` that is `outer` or lies in it, or NULL. The list ends in NULL, or is NULL.
 */
const char *paths_find_within(char *const *paths, const char *outer);

/* Whether anything has that name, even a link that leads nowhere. */
bool path_is_taken(const char *path);

/* Refuses a folder in which no file could be made, even after creating it. Writes nothing. */
MUST_CHECK bool folder_check_writable(const char *folder, Error *error);

/* Gives a file or folder the name "moved-NAME" beside its own, with a number if that is taken, and
 * says so in a warning. This clears a path without losing what somebody else put there. */
MUST_CHECK bool path_move_aside(const char *path, const char *why, Error *error);

/* Creates a folder, after moving aside a link or a file of that name. Writing through a link could
 * change a model that lies elsewhere. */
MUST_CHECK bool folder_create_plain(const char *path, Error *error);

typedef struct {
    struct dirent **items; /* sorted, without "." and ".." */
    int count;
} Names;

/* Lists a folder. One that does not exist counts as empty. Free the names, even after a failure. */
MUST_CHECK bool folder_list(const char *folder, Names *names, Error *error);
void names_free(Names *names);

/* Makes sure that files created or renamed in the folder survive a power cut. */
MUST_CHECK bool folder_sync(const char *folder, Error *error);

/* Removes a folder and all that it holds, without following links. The folder need not exist. */
MUST_CHECK bool folder_remove(const char *folder, Error *error);
