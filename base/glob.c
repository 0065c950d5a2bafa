#include "base/glob.h"

#include <fnmatch.h>
#include <glob.h>
#include <string.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/folder.h"

/* Only a link that leads back to one of its own folders makes a tree this deep. */
enum { MOST_DEPTH = 32 };

static const char WILDCARDS[] = "*?[";

bool glob_has_wildcard(const char *text) {
    return strpbrk(text, WILDCARDS);
}

/* The part of a path after the one that `path` starts with, or NULL after the last. */
static const char *next_part(const char *path) {
    const char *slash = strchr(path, '/');
    return slash ? slash + 1 : NULL;
}

static bool starts_with_any_folders(const char *pattern) {
    return strncmp(pattern, "**", 2) == 0 && (!pattern[2] || pattern[2] == '/');
}

static bool first_parts_match(const char *pattern, const char *path) {
    char *wanted = xstrndup(pattern, strcspn(pattern, "/"));
    char *name = xstrndup(path, strcspn(path, "/"));
    const bool matches = fnmatch(wanted, name, FNM_NOESCAPE) == 0;
    free(wanted);
    free(name);
    return matches;
}

/* After a mismatch, the latest "**" takes one more folder. No earlier one need be tried again. */
bool glob_matches(const char *pattern, const char *path) {
    const char *retry_pattern = NULL, *retry_path = NULL;
    while (path) {
        if (pattern && starts_with_any_folders(pattern)) {
            retry_pattern = pattern = next_part(pattern);
            retry_path = path;
            if (!pattern)
                return true;
        } else if (pattern && first_parts_match(pattern, path)) {
            pattern = next_part(pattern);
            path = next_part(path);
        } else if (retry_pattern) {
            pattern = retry_pattern;
            retry_path = path = next_part(retry_path);
        } else {
            return false;
        }
    }
    return !pattern;
}

static int by_bytes(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void paths_sort(char **paths, int64_t count) {
    if (count > 1)
        qsort((void *)paths, (size_t)count, sizeof *paths, by_bytes);
}

/* `inner` is empty, or is the path from `top` to one of its folders, with a slash at the end. */
static bool walk(const char *top, const char *inner, int depth, char ***paths, Error *error) {
    char *folder = xformat("%s/%s", top, inner);
    Names names = {0};
    bool ok =
        depth < MOST_DEPTH
            ? folder_list(folder, &names, error)
            : input_error(error, "%s: its folders go too deep; remove any link that loops", top);
    for (int i = 0; ok && i < names.count; i++) {
        const char *name = names.items[i]->d_name;
        if (name[0] == '.')
            continue;
        if (folder_exists(path_in(folder, name).text)) {
            char *deeper = xformat("%s%s/", inner, name);
            ok = walk(top, deeper, depth + 1, paths, error);
            free(deeper);
        } else {
            arrput(*paths, xformat("%s%s", inner, name));
        }
    }
    names_free(&names);
    free(folder);
    return ok;
}

bool folder_walk(const char *folder, char ***paths, Error *error) {
    const int64_t before = arrlen(*paths);
    const bool ok = walk(folder, "", 0, paths, error);
    if (*paths)
        paths_sort(*paths + before, arrlen(*paths) - before);
    return ok;
}

/* The C library's glob does not know "**", so this walks the folder that comes before the first
 * wildcard. */
static bool expand_by_walking(const char *pattern, char ***paths, Error *error) {
    const char *rest = pattern + strcspn(pattern, WILDCARDS);
    while (rest > pattern && rest[-1] != '/')
        rest--;
    char *start = xstrndup(pattern, (size_t)(rest - pattern)), **found = NULL;
    const bool ok = folder_walk(*start ? start : ".", &found, error);
    for (int64_t i = 0; i < arrlen(found); i++)
        if (glob_matches(rest, found[i]))
            arrput(*paths, xformat("%s%s", start, found[i]));
    paths_free(found);
    free(start);
    return ok;
}

bool glob_expand(const char *pattern, char ***paths, Error *error) {
    if (strstr(pattern, "**"))
        return expand_by_walking(pattern, paths, error);
    glob_t found = {0};
    const int result = glob(pattern, GLOB_NOESCAPE, NULL, &found);
    for (size_t i = 0; result == 0 && i < found.gl_pathc; i++)
        arrput(*paths, xstrdup(found.gl_pathv[i]));
    globfree(&found);
    return result == 0 || result == GLOB_NOMATCH ||
           system_error(error, "%s: cannot list the files that match", pattern);
}

void paths_free(char **paths) {
    for (int64_t i = 0; i < arrlen(paths); i++)
        free(paths[i]);
    arrfree(paths);
}

const char *path_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
