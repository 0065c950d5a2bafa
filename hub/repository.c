#include "hub/repository.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "hub/digest.h"
#include "hub/download.h"
#include "hub/environment.h"
#include "hub/http.h"

enum { COMMIT_DIGITS = 40, LONGEST_NAME = 200 };

/* Backup programs skip a folder whose CACHEDIR.TAG starts with this standard signature. */
static const char CACHE_TAG[] = "Signature: 8a477f597d28d172789f06886806bc55\n"
                                "# This folder is a cache of files from the Hugging Face hub.\n";

bool is_plain_path(const char *path, int most_parts) {
    size_t length = 0;
    while (isalnum((unsigned char)path[length]) || (path[length] && strchr("._-", path[length])))
        length++;
    if (length == 0 || length > LONGEST_NAME || path[0] == '.')
        return false;
    return !path[length] || (path[length] == '/' && most_parts > 1 &&
                             is_plain_path(path + length + 1, most_parts - 1));
}

bool is_inner_path(const char *path) {
    for (const char *at = path; *at; at++)
        if (iscntrl((unsigned char)*at))
            return false;
    for (const char *part = path;; part++) {
        const size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

static char *with_slashes_as(const char *path, const char *replacement) {
    char *result = xmalloc(strlen(path) * strlen(replacement) + 1), *end = result;
    for (; *path; path++)
        if (*path == '/')
            end = stpcpy(end, replacement);
        else
            *end++ = *path;
    *end = '\0';
    return result;
}

static bool set_commit(Repository *repository, const char *commit) {
    if (!commit || !is_hex(commit, COMMIT_DIGITS))
        return false;
    repository->commit = xstrdup(commit);
    repository->snapshot = xformat("%s/snapshots/%s", repository->folder, commit);
    return true;
}

static Repository open_kind(bool is_dataset, const char *name, const char *revision,
                            const char *cache_dir) {
    const char *kind = is_dataset ? "datasets" : "models";
    char *cache = hub_cache_folder(cache_dir), *flat = with_slashes_as(name, "--");
    Repository repository = {.name = name,
                             .revision = revision,
                             .is_dataset = is_dataset,
                             .cache = cache,
                             .folder = xformat("%s/%s--%s", cache, kind, flat),
                             .locks = xformat("%s/.locks/%s--%s", cache, kind, flat),
                             .offline =
                                 is_dataset ? hub_is_offline_for_datasets() : hub_is_offline(),
                             .retries = true};
    if (!set_commit(&repository, revision)) {
        size_t length;
        char *path = xformat("%s/refs/%s", repository.folder, revision);
        char *commit = text_read(path, &length, &(Error){0}); /* without it, the hub is asked */
        if (commit)
            commit[strcspn(commit, "\r\n")] = '\0';
        set_commit(&repository, commit);
        free(commit);
        free(path);
    }
    free(flat);
    return repository;
}

Repository repository_open(const char *name, const char *revision, const char *cache_dir) {
    return open_kind(false, name, revision, cache_dir);
}

Repository repository_open_dataset(const char *name, const char *revision, const char *cache_dir) {
    return open_kind(true, name, revision, cache_dir);
}

void repository_close(Repository *repository) {
    free(repository->cache);
    free(repository->folder);
    free(repository->locks);
    free(repository->commit);
    free(repository->snapshot);
}

static char *absence_mark(const Repository *repository, const char *file) {
    return xformat("%s/.no_exist/%s/%s", repository->folder, repository->commit, file);
}

FileState repository_look(const Repository *repository, const char *file) {
    if (!repository->commit)
        return FILE_UNKNOWN;
    char *path = xformat("%s/%s", repository->snapshot, file);
    char *mark = absence_mark(repository, file);
    const FileState state = file_exists(path)   ? FILE_PRESENT
                            : file_exists(mark) ? FILE_ABSENT
                                                : FILE_UNKNOWN;
    free(mark);
    free(path);
    return state;
}

static bool create_parent(const char *path, Error *error) {
    char *folder = xstrndup(path, (size_t)(strrchr(path, '/') - path));
    const bool ok = folder_create(folder, error);
    free(folder);
    return ok;
}

/* Writes a small file and frees `path`. */
static bool write_note(char *path, const char *text, Error *error) {
    const bool ok = create_parent(path, error) && file_write(path, text, strlen(text), error);
    free(path);
    return ok;
}

/* Downloads work without the tag, so a failure to write it is ignored. */
static void tag_cache(const Repository *repository) {
    char *path = xformat("%s/CACHEDIR.TAG", repository->cache);
    if (file_exists(path))
        free(path);
    else
        (void)write_note(path, CACHE_TAG, &(Error){0});
}

bool repository_record_commit(Repository *repository, const char *commit, Error *error) {
    if (repository->commit)
        return true;
    if (!set_commit(repository, commit))
        return system_error(error, "the server names no valid commit; check HF_ENDPOINT");
    return write_note(xformat("%s/refs/%s", repository->folder, repository->revision),
                      repository->commit, error);
}

/* A mark lasts for ever and Python's libraries trust it, so it is written only when the hub says
 * that this very commit lacks the file. Any other 404 may come from a proxy or a mirror that is
 * briefly unwell. If the mark cannot be written, the hub is simply asked again next time. */
static void record_absence(Repository *repository, const char *file, const HttpReply *reply) {
    Error ignored;
    if (strcmp(reply->error_code, "EntryNotFound") == 0 &&
        repository_record_commit(repository, reply->commit, &ignored) &&
        strcmp(reply->commit, repository->commit) == 0)
        (void)write_note(absence_mark(repository, file), "", &ignored);
}

static void forget_absence(const Repository *repository, const char *file) {
    char *mark = absence_mark(repository, file);
    (void)unlink(mark); /* there is usually none */
    free(mark);
}

/* The relative path from a file in a snapshot to a blob. The caller frees it. */
static char *link_target(const char *file, const char *hash) {
    char *target = xformat("../../blobs/%s", hash);
    for (; (file = strchr(file, '/')); file++) {
        char *longer = xformat("../%s", target);
        free(target);
        target = longer;
    }
    return target;
}

static bool link_blob(const Repository *repository, const char *file, const Download *blob,
                      Error *error) {
    char *path = xformat("%s/%s", repository->snapshot, file);
    char *target = link_target(file, blob->hash);
    /* Another process may have made the link already. A copy is the last resort: it works on a
     * disk without links, and replaces a link that leads nowhere. */
    const bool ok = create_parent(path, error) &&
                    ((hub_uses_symlinks() && symlink(target, path) == 0) ||
                     linkat(AT_FDCWD, blob->path, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ||
                     file_exists(path) || file_copy(blob->path, path, error));
    free(target);
    free(path);
    return ok;
}

/* Once the commit is known, the URL names it, so that all files come from the same commit. */
static char *url_of(const Repository *repository, const char *file) {
    char *hub = hub_address();
    char *revision = url_escape(repository->commit ? repository->commit : repository->revision, "");
    char *escaped = url_escape(file, "/");
    char *url = xformat("%s/%s%s/resolve/%s/%s", hub, repository->is_dataset ? "datasets/" : "",
                        repository->name, revision, escaped);
    free(escaped);
    free(revision);
    free(hub);
    return url;
}

/* An ETag is written "abc", or W/"abc". */
static const char *unquote(char *tag) {
    tag += strncmp(tag, "W/", 2) == 0 ? 2 : 0;
    tag += *tag == '"';
    tag[strcspn(tag, "\"")] = '\0';
    return tag;
}

static bool store(const Repository *repository, const char *file, const char *token,
                  HttpReply *reply, Error *error) {
    const char *hash = unquote(*reply->linked_etag ? reply->linked_etag : reply->etag);
    if (!is_plain_path(hash, 1))
        return system_error(error, "the server gives %s no valid ETag; check HF_ENDPOINT", file);
    char *url = url_of(repository, file), *label = xformat("%s/%s", repository->name, file);
    char *path = xformat("%s/blobs/%s", repository->folder, hash);
    char *lock = xformat("%s/%s.lock", repository->locks, hash);
    const int64_t size = reply->linked_size >= 0 ? reply->linked_size : reply->length;
    const Download blob = {url, token, label, size, hash, path, lock};
    tag_cache(repository);
    const bool ok = hub_download(&blob, error) && link_blob(repository, file, &blob, error);
    if (ok)
        forget_absence(repository, file);
    free(lock);
    free(path);
    free(label);
    free(url);
    return ok;
}

bool repository_check_access(const Repository *repository, const HttpReply *reply, Error *error) {
    const char *kind = repository->is_dataset ? "data set" : "model";
    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
        return input_error(error,
                           "there is no such folder, and the hub has nothing under that name at "
                           "revision %s; check %s_revision",
                           repository->revision, repository->is_dataset ? "dataset" : "model");
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return input_error(
            error, "the %s is gated; accept its terms on its page of the hub, and set HF_TOKEN",
            kind);
    if (reply->status == 401 || reply->status == 403 ||
        strcmp(reply->error_code, "RepoNotFound") == 0)
        return input_error(error,
                           "there is no such folder, and the hub denies access; check the name, "
                           "and set HF_TOKEN if the %s is private or gated",
                           kind);
    return true;
}

/* Returns true if the hub says that the file exists (200) or that it does not (404). */
static bool fetch_metadata(const Repository *repository, const char *file, const char *token,
                           HttpReply *reply, Error *error) {
    char *url = url_of(repository, file);
    const HttpRequest request = {.url = url, .token = token};
    const bool answered = repository->retries
                              ? http_send_retrying(request, repository->name, reply, error)
                              : http_send(request, reply, error);
    free(url);
    if (answered && !repository_check_access(repository, reply, error))
        return false;
    return (answered &&
            (reply->status == 200 || reply->status == 404 || http_status_error(reply, error))) ||
           error_within(error, "there is no such folder, and the hub cannot be asked for %s", file);
}

FileState repository_fetch(Repository *repository, const char *file, Error *error) {
    FileState state = repository_look(repository, file);
    if (state == FILE_PRESENT || repository->offline)
        return state;

    HttpReply reply;
    char *token = hub_token();
    state = FILE_FAILED;
    repository->unreachable = !fetch_metadata(repository, file, token, &reply, error);
    if (!repository->unreachable) {
        if (reply.status == 404) {
            record_absence(repository, file, &reply);
            state = FILE_ABSENT;
        } else if (repository_record_commit(repository, reply.commit, error) &&
                   store(repository, file, token, &reply, error)) {
            state = FILE_PRESENT;
        }
    }
    free(token);
    return state;
}
