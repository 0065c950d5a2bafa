#include "base/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"

Path path_in(const char *folder, const char *name) {
    Path path;
    ASSERT(snprintf(path.text, sizeof path.text, "%s/%s", folder, name) > 0);
    return path;
}

Path path_parent(const char *path) {
    Path copy, parent;
    (void)snprintf(copy.text, sizeof copy.text, "%s", path);
    (void)snprintf(parent.text, sizeof parent.text, "%s", dirname(copy.text));
    return parent;
}

static Path last_name(const char *path) {
    Path copy, name;
    (void)snprintf(copy.text, sizeof copy.text, "%s", path);
    (void)snprintf(name.text, sizeof name.text, "%s", basename(copy.text));
    return name;
}

Path path_resolve(const char *path) {
    Path resolved;
    if (realpath(path, resolved.text))
        return resolved;
    /* Resolve the longest start that exists, and add the rest as it is written. */
    Path start = path_parent(path), rest = last_name(path);
    while (!realpath(start.text, resolved.text)) {
        const Path parent = path_parent(start.text);
        if (strcmp(parent.text, start.text) == 0)
            return path_in(start.text, rest.text);
        rest = path_in(last_name(start.text).text, rest.text);
        start = parent;
    }
    return path_in(strcmp(resolved.text, "/") == 0 ? "" : resolved.text, rest.text);
}

bool path_is_within(const char *inner, const char *outer) {
    const Path inside = path_resolve(inner), outside = path_resolve(outer);
    const size_t length = strcmp(outside.text, "/") == 0 ? 0 : strlen(outside.text);
    return strncmp(inside.text, outside.text, length) == 0 &&
           (inside.text[length] == '/' || inside.text[length] == '\0');
}

bool path_is_same(const char *a, const char *b) {
    return strcmp(path_resolve(a).text, path_resolve(b).text) == 0;
}

const char *paths_find_within(char *const *paths, const char *outer) {
    while (paths && *paths && !path_is_within(*paths, outer))
        paths++;
    return paths ? *paths : NULL;
}

bool path_is_taken(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

bool folder_check_writable(const char *folder, Error *error) {
    Path nearest = path_resolve(folder);
    struct stat status;
    while (lstat(nearest.text, &status) != 0) {
        const Path parent = path_parent(nearest.text);
        if ((errno != ENOENT && errno != ENOTDIR) || strcmp(parent.text, nearest.text) == 0)
            return input_error(error, "%s: cannot write there: %s", folder, strerror(errno));
        nearest = parent;
    }
    if (!S_ISDIR(status.st_mode))
        return input_error(error, "%s: cannot write there, as %s is not a folder", folder,
                           nearest.text);
    return access(nearest.text, W_OK | X_OK) == 0 ||
           input_error(error, "%s: cannot write there: %s", folder, strerror(errno));
}

bool path_move_aside(const char *path, const char *why, Error *error) {
    const Path parent = path_parent(path), name = last_name(path);
    char *aside = xformat("%s/moved-%s", parent.text, name.text);
    for (int number = 2; path_is_taken(aside); number++) {
        free(aside);
        aside = xformat("%s/moved-%d-%s", parent.text, number, name.text);
    }
    const bool ok = rename(path, aside) == 0 || system_error(error, "%s: cannot rename to %s: %s",
                                                             path, aside, strerror(errno));
    if (ok)
        log_warning("%s %s, so it has been moved to %s", path, why, aside);
    free(aside);
    return ok;
}

static int is_member(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

bool folder_list(const char *folder, Names *names, Error *error) {
    *names = (Names){0};
    const int count = scandir(folder, &names->items, is_member, alphasort);
    names->count = count < 0 ? 0 : count;
    return count >= 0 || errno == ENOENT || errno == ENOTDIR ||
           system_error(error, "%s: cannot list: %s", folder, strerror(errno));
}

void names_free(Names *names) {
    for (int i = 0; i < names->count; i++)
        free(names->items[i]);
    free((void *)names->items);
}

bool folder_sync(const char *folder, Error *error) {
    const int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* EINVAL means that this file system cannot sync a folder, which is not an error. */
    const bool ok = (descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL)) ||
                    system_error(error, "%s: cannot sync: %s", folder, strerror(errno));
    if (descriptor >= 0)
        (void)close(descriptor); /* It was only read. */
    return ok;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    return remove(path);
}

bool folder_remove(const char *folder, Error *error) {
    enum { MOST_OPEN = 8 };
    return nftw(folder, remove_entry, MOST_OPEN, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           system_error(error, "%s: cannot remove: %s", folder, strerror(errno));
}

bool folder_create_plain(const char *path, Error *error) {
    struct stat status;
    return (lstat(path, &status) != 0 || S_ISDIR(status.st_mode) ||
            path_move_aside(path, "is not a plain folder", error)) &&
           folder_create(path, error);
}
