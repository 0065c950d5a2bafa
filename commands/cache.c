/* `./train cache [prune]` lists the token files, or removes those that have gone unused. */
#include <errno.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/json_writer.h"
#include "base/log.h"
#include "commands/commands.h"
#include "data/files/token_folder.h"
#include "data/slice.h"

enum { USUAL_DAYS = 30, SECONDS_A_DAY = 24 * 60 * 60 };

typedef struct {
    bool prunes, is_dry_run, json;
    double days; /* only files that have been unused for this long count; negative if not given */
    const char *folder;
} CacheRequest;

/* Whether the word is that flag, with or without "=value". Like other flags, it may have dashes for
 * its underscores. */
static bool is_flag(const char *word, const char *flag) {
    for (; *flag; word++, flag++)
        if (*word != *flag && !(*word == '-' && *flag == '_'))
            return false;
    return !*word || *word == '=';
}

/* Returns "" if the flag at `*at` has no value. */
static const char *take_value(int argc, char *const *argv, int *at) {
    const char *equals = strchr(argv[*at], '=');
    return equals ? equals + 1 : *at + 1 < argc ? argv[++*at] : "";
}

static bool read_request(int argc, char *const *argv, CacheRequest *request, Error *error) {
    *request = (CacheRequest){.days = -1};
    for (int at = 0; at < argc; at++) {
        const char *word = argv[at];
        if (strcmp(word, "prune") == 0) {
            request->prunes = true;
        } else if (is_flag(word, "--dry_run") && !strchr(word, '=')) {
            request->is_dry_run = true;
        } else if (strcmp(word, "--json") == 0) {
            request->json = true;
        } else if (is_flag(word, "--token_cache_dir")) {
            request->folder = take_value(argc, argv, &at);
        } else if (is_flag(word, "--older_than")) {
            if (!slice_to_number(slice_of(take_value(argc, argv, &at)), &request->days) ||
                request->days < 0)
                return input_error(error, "--older_than needs a number of days, 0 or more");
        } else {
            return input_error(error,
                               "cache does not take \"%.200s\"; it takes prune, --older_than DAYS, "
                               "--dry_run, --token_cache_dir FOLDER and --json",
                               word);
        }
    }
    if (request->days < 0)
        request->days = request->prunes ? USUAL_DAYS : 0;
    return true;
}

/* Takes over `folder`, which may be NULL. */
static bool add_folder(char *folder, const CacheRequest *request, CachedFile **files,
                       Error *error) {
    if (folder && request->prunes && !request->is_dry_run)
        token_folder_remove_drafts(folder);
    const bool ok = !folder || token_folder_list(folder, files, error);
    free(folder);
    return ok;
}

static bool find_files(const CacheRequest *request, CachedFile **files, Error *error) {
    if (!request->folder)
        return add_folder(token_folder_usual(), request, files, error) &&
               add_folder(token_folder_private(false), request, files, error);
    char *folder = path_expand_home(request->folder);
    if (folder_exists(folder))
        return add_folder(folder, request, files, error);
    free(folder);
    return input_error(error, "--token_cache_dir %s: there is no such folder", request->folder);
}

static int by_last_use(const void *a, const void *b) {
    const CachedFile *x = a, *y = b;
    return x->last_used == y->last_used ? strcmp(x->path, y->path)
                                        : (x->last_used > y->last_used ? 1 : -1);
}

static void print_file(const CachedFile *file, bool json) {
    if (json) {
        JsonWriter out = {.stream = stdout};
        json_begin_object(&out, NULL);
        json_put_string(&out, "path", file->path);
        json_put_int(&out, "bytes", file->bytes);
        json_put_int(&out, "last_used", file->last_used);
        json_end(&out);
        return;
    }
    char date[32];
    struct tm parts;
    const bool has_date = localtime_r(&file->last_used, &parts) &&
                          strftime(date, sizeof date, "%Y-%m-%d %H:%M", &parts) > 0;
    printf("%10s  %16s  %s\n", format_bytes(file->bytes).text, has_date ? date : "?",
           text_escaped(file->path).text);
}

/* A run that has a removed file open goes on reading it. */
static bool go_through(const CachedFile *files, const CacheRequest *request, Error *error) {
    const time_t now = time(NULL);
    int64_t count = 0, bytes = 0;
    bool ok = true;
    for (int64_t i = 0; i < arrlen(files); i++) {
        if (request->days > 0 && difftime(now, files[i].last_used) < request->days * SECONDS_A_DAY)
            continue;
        if (request->prunes && !request->is_dry_run && unlink(files[i].path) != 0 &&
            errno != ENOENT) {
            ok = system_error(error, "%s: cannot remove: %s", files[i].path, strerror(errno));
            continue;
        }
        if (count++ == 0 && !request->json)
            printf("%10s  %-16s  %s\n", "size", "last used", "path");
        print_file(&files[i], request->json);
        bytes += files[i].bytes;
    }
    if (request->prunes)
        log_note("%s %s of %s token files (%s), as unused for %g days or more",
                 request->is_dry_run ? "would remove" : "removed", format_count(count).text,
                 format_count(arrlen(files)).text, format_bytes(bytes).text, request->days);
    else
        log_note("token files: %s (%s)", format_count(count).text, format_bytes(bytes).text);
    return ok;
}

bool command_cache(int argc, char *const *argv, Error *error) {
    CacheRequest request;
    CachedFile *files = NULL;
    bool ok = read_request(argc, argv, &request, error) && find_files(&request, &files, error);
    if (ok && request.is_dry_run && !request.prunes)
        log_note("no effect: dry_run: only `cache prune` removes files");
    if (ok && files)
        qsort(files, arrlenu(files), sizeof *files, by_last_use);
    ok = ok && go_through(files, &request, error);
    for (int64_t i = 0; i < arrlen(files); i++)
        free(files[i].path);
    arrfree(files);
    return ok;
}
