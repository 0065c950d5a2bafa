#include "hub/datasets/listing.h"

#include <string.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/folder.h"
#include "base/glob.h"
#include "hub/environment.h"
#include "hub/http.h"

enum { LIST_FORMAT = 1, MOST_PAGES = 2000 }; /* The hub puts 1,000 files on a page. */

/* Returns the JSON at api/datasets/NAME/`ending`, or NULL on error. The caller frees it. */
static Json *ask(const Repository *repository, const char *ending, HttpReply *reply, Error *error) {
    char *hub = hub_address(), *token = hub_token();
    char *url = xformat("%s/api/datasets/%s/%s", hub, repository->name, ending);
    char *body = NULL;
    const bool answered = http_get(url, token, repository->name, &body, reply, error);
    Json *answer = NULL;
    if (!answered || repository_check_access(repository, reply, error)) {
        if (answered && (reply->status == 200 || http_status_error(reply, error)))
            answer =
                json_parse(body ? body : "", arrlenu(body), JSON_STRICT, "its answer", 1, error);
        if (!answer) {
            error->status = EXIT_FAILED;
            error_within(error, "the hub cannot be asked for the list of files (HF_HUB_OFFLINE=1 "
                                "uses those that the cache has)");
        }
    }
    arrfree(body);
    free(url);
    free(token);
    free(hub);
    return answer;
}

static bool find_commit(Repository *repository, Error *error) {
    char *revision = url_escape(repository->revision, ""),
         *ending = xformat("revision/%s", revision);
    HttpReply reply;
    Json *info = ask(repository, ending, &reply, error);
    const bool ok =
        info && repository_record_commit(repository, json_text(json_get(info, "sha")), error);
    json_free(info);
    free(ending);
    free(revision);
    return ok;
}

static void put_if_present(JsonWriter *out, const char *key, const Json *value) {
    if (json_is(value, JSON_STRING) || json_is(value, JSON_NUMBER))
        json_put_value(out, key, value);
}

bool listing_add_page(const Json *page, char ***files, JsonWriter *out, Error *error) {
    if (!json_is(page, JSON_ARRAY))
        return input_error(error, "the server's list of files is not a list; check HF_ENDPOINT");
    JSON_EACH(entry, page) {
        const char *type = json_text(json_get(entry, "type"));
        const char *path = json_text(json_get(entry, "path"));
        if (!type || !path || !is_inner_path(path))
            return input_error(error,
                               "the server lists a file without a valid name; check HF_ENDPOINT");
        if (strcmp(type, "file") != 0)
            continue;
        arrput(*files, xstrdup(path));
        const Json *large = json_get(entry, "lfs");
        json_begin_object(out, path);
        put_if_present(out, "size", json_get(entry, "size"));
        put_if_present(out, "blob_id", json_get(entry, "oid"));
        put_if_present(out, "lfs_sha256", json_get(large, "oid"));
        put_if_present(out, "lfs_size", json_get(large, "size"));
        put_if_present(out, "xet_hash", json_get(entry, "xetHash"));
        json_end(out);
    }
    return true;
}

/* Only the query of the link to the next page is used, so the token never goes to another host. */
static bool ask_for_pages(const Repository *repository, char ***files, JsonWriter *out,
                          Error *error) {
    HttpReply reply = {.has_next_page = true, .next_query = "recursive=true&expand=false"};
    bool ok = true;
    for (int count = 0; ok && reply.has_next_page; count++) {
        if (count == MOST_PAGES || !*reply.next_query)
            return system_error(error, "the hub's list of files cannot be followed past page %d",
                                count);
        char *ending = xformat("tree/%s?%s", repository->commit, reply.next_query);
        Json *page = ask(repository, ending, &reply, error);
        ok = page && listing_add_page(page, files, out, error);
        json_free(page);
        free(ending);
    }
    return ok;
}

static bool download_list(const Repository *repository, const char *path, char ***files,
                          Error *error) {
    char *text = NULL;
    size_t length = 0;
    JsonWriter out = {.stream = open_memstream(&text, &length), .indent = 1};
    if (!out.stream)
        fatal_error("no memory for a stream");
    json_begin_object(&out, NULL);
    json_put_int(&out, "format_version", LIST_FORMAT);
    json_begin_object(&out, "files");
    const bool ok = ask_for_pages(repository, files, &out, error);
    json_end(&out);
    json_end(&out);
    /* If the list cannot be kept, the hub is simply asked again next time. */
    Error ignored;
    if (fclose(out.stream) == 0 && ok && folder_create(path_parent(path).text, &ignored))
        (void)!file_write(path, text, length, &ignored);
    free(text);
    return ok;
}

/* Returns false if the list is missing, damaged or of a later format. */
static bool read_cached_list(const char *path, char ***files) {
    Json *root = json_load(path, JSON_STRICT, &(Error){0});
    const Json *entries = json_get(root, "files");
    int64_t format;
    bool ok = json_to_int(json_get(root, "format_version"), &format) && format == LIST_FORMAT &&
              json_is(entries, JSON_OBJECT);
    for (size_t i = 0; ok && i < entries->length; i++)
        ok = is_inner_path(entries->items[i].key);
    for (size_t i = 0; ok && i < entries->length; i++)
        arrput(*files, xstrdup(entries->items[i].key));
    json_free(root);
    return ok;
}

bool listing_read(Repository *repository, char ***files, bool *is_whole, Error *error) {
    *files = NULL;
    if (!repository->commit && repository->offline)
        return input_error(error,
                           "there is no such folder, and the cache (%s) lacks revision %s; unset "
                           "HF_HUB_OFFLINE to download it",
                           repository->folder, repository->revision);
    if (!repository->commit && !find_commit(repository, error))
        return false;
    char *path = xformat("%s/trees/%s.json", repository->folder, repository->commit);
    const bool is_cached = read_cached_list(path, files);
    *is_whole = is_cached || !repository->offline;
    const bool ok =
        is_cached || (repository->offline ? folder_walk(repository->snapshot, files, error)
                                          : download_list(repository, path, files, error));
    paths_sort(*files, arrlen(*files));
    free(path);
    return ok;
}
