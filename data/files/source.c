#include "data/files/source.h"

#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/file.h"
#include "data/files/saved_dataset.h"
#include "data/slice.h"
#include "hub/datasets/file_names.h"

/* The items of the source, for the caller to free with paths_free. */
static char **split_items(const char *source) {
    char **items = NULL;
    if (path_is_taken(source)) { /* A file's name may have a line break of its own. */
        arrput(items, xstrdup(source));
        return items;
    }
    for (const char *at = source;; at++) {
        const size_t length = strcspn(at, SOURCE_SEPARATOR);
        arrput(items, xstrndup(at, length));
        at += length;
        if (!*at)
            return items;
    }
}

/* What people and programs leave beside data, such as Spark's _SUCCESS. */
static bool is_paperwork(const char *path) {
    static const char NAMES[] = "@(_*|README?(.*)|LICEN[CS]E?(.*)|dataset_info?(s).json)";
    return fnmatch(NAMES, path_base_name(path), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static bool is_in_private_folder(const char *relative_path) {
    return relative_path[0] == '_' || strstr(relative_path, "/_");
}

/* The end of the name from its last dot on, without ".gz". It may be empty. */
static Slice extension_of(const char *path) {
    Slice name = slice_of(path_base_name(path));
    if (name.length > 3 && strcasecmp(name.bytes + name.length - 3, ".gz") == 0)
        name.length -= 3;
    const char *dot = memrchr(name.bytes, '.', name.length);
    return slice_between(name, dot ? (size_t)(dot - name.bytes) : name.length, name.length);
}

/* Nobody chose these files one by one, so they must look like the parts of one split. */
static bool check_belong_together(const char *folder, char *const *names, Error *error) {
    const char *of_a_split = NULL;
    for (int64_t i = 0; i < arrlen(names); i++) {
        const Slice a = extension_of(names[0]), b = extension_of(names[i]);
        if (a.length != b.length || strncasecmp(a.bytes, b.bytes, a.length) != 0)
            return input_error(error,
                               "%s: the folder has files of several kinds, such as %s and %s; "
                               "choose among them with a glob, such as '%s/*%.*s'",
                               folder, names[0], names[i], folder, SLICE_ARG(a));
        const char *split = split_in_path(names[i]);
        if (split && of_a_split && split != split_in_path(of_a_split))
            return input_error(error,
                               "%s: the folder has files of several splits, such as %s and %s; "
                               "choose among them with a glob, or give the folder as dataset_name",
                               folder, of_a_split, names[i]);
        of_a_split = split ? names[i] : of_a_split;
    }
    return true;
}

static bool add_plain_folder(const char *folder, char ***files, Error *error) {
    char **all = NULL, **names = NULL;
    bool ok = folder_walk(folder, &all, error);
    for (int64_t i = 0; i < arrlen(all); i++)
        if (!is_paperwork(all[i]) && !is_in_private_folder(all[i]))
            arrput(names, all[i]);
    ok = ok && (names || input_error(error, "%s: the folder has no data files", folder)) &&
         check_belong_together(folder, names, error);
    for (int64_t i = 0; ok && i < arrlen(names); i++)
        arrput(*files, xformat("%s/%s", folder, names[i]));
    arrfree(names);
    paths_free(all);
    return ok;
}

static bool add_path(const char *path, char ***files, Error *error) {
    if (!folder_exists(path)) {
        arrput(*files, xstrdup(path));
        return true;
    }
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    char *folder = xstrndup(path, length);
    const bool ok = is_saved_dataset(folder) ? saved_dataset_list(folder, files, error)
                                             : add_plain_folder(folder, files, error);
    free(folder);
    return ok;
}

static bool add_matches(const char *pattern, char ***files, Error *error) {
    const int64_t before = arrlen(*files);
    const bool takes_any_name = path_base_name(pattern)[0] == '*';
    char **matches = NULL;
    bool ok = glob_expand(pattern, &matches, error);
    for (int64_t i = 0; ok && i < arrlen(matches); i++)
        if (!takes_any_name || !is_paperwork(matches[i]))
            ok = add_path(matches[i], files, error);
    paths_free(matches);
    return ok && (arrlen(*files) > before || input_error(error, "%s: no file matches", pattern));
}

char **source_files(const char *source, Error *error) {
    char **items = split_items(source), **files = NULL;
    bool ok = true;
    for (int64_t i = 0; ok && i < arrlen(items); i++)
        ok = glob_has_wildcard(items[i]) && !path_is_taken(items[i])
                 ? add_matches(items[i], &files, error)
                 : add_path(items[i], &files, error);
    paths_free(items);
    if (ok)
        return files;
    paths_free(files);
    return NULL;
}

bool source_exists(const char *source) {
    char **files = source_files(source, &(Error){0});
    bool exists = files;
    for (int64_t i = 0; exists && i < arrlen(files); i++)
        exists = access(files[i], R_OK) == 0;
    paths_free(files);
    return exists;
}

Path source_label(const char *source) {
    char **items = split_items(source);
    Path label;
    if (arrlen(items) > 1)
        (void)snprintf(label.text, sizeof label.text, "%s and %td more", items[0],
                       arrlen(items) - 1);
    else
        (void)snprintf(label.text, sizeof label.text, "%s", source);
    paths_free(items);
    return label;
}

char *source_of_files(char *const *files) {
    char *joined = NULL;
    for (int64_t i = 0; i < arrlen(files); i++) {
        buffer_append(&joined, slice_of(i > 0 ? SOURCE_SEPARATOR : ""));
        buffer_append(&joined, slice_of(files[i]));
    }
    char *source = xstrndup(buffer_slice(joined).bytes, arrlenu(joined));
    arrfree(joined);
    return source;
}

char *source_in_folder(const char *source, const char *folder) {
    char **items = split_items(source), **paths = NULL;
    for (int64_t i = 0; i < arrlen(items); i++)
        arrput(paths, items[i][0] == '/' ? xstrdup(items[i]) : xformat("%s/%s", folder, items[i]));
    char *moved = source_of_files(paths);
    paths_free(paths);
    paths_free(items);
    return moved;
}

const char *source_find_shared(char *const *files, char *const *others) {
    struct stat *known = NULL, status;
    for (int64_t i = 0; i < arrlen(others); i++)
        if (stat(others[i], &status) == 0)
            arrput(known, status);
    const char *shared = NULL;
    for (int64_t i = 0; !shared && i < arrlen(files); i++) {
        const bool exists = stat(files[i], &status) == 0;
        for (int64_t k = 0; exists && k < arrlen(known); k++)
            if (known[k].st_dev == status.st_dev && known[k].st_ino == status.st_ino)
                shared = files[i];
    }
    arrfree(known);
    return shared;
}

size_t source_shared_length(char *const *files) {
    size_t length = (size_t)(path_base_name(files[0]) - files[0]);
    for (int64_t i = 1; i < arrlen(files); i++)
        while (length > 0 &&
               (strncmp(files[0], files[i], length) != 0 || files[0][length - 1] != '/'))
            length--;
    return length;
}
