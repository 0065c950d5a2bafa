#include "hub/hub.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "hub/download.h"
#include "hub/environment.h"
#include "hub/http.h"
#include "hub/repository.h"

/* Each list ends in NULL, and has the best choice first. */
static const char *const VOCABULARIES[] = {
    "tokenizer.json", "vocab.txt", "spiece.model", "sentencepiece.bpe.model", "vocab.json",
    "spm.model",      NULL};
static const char *const WEIGHTS[] = {"model.safetensors", "model.safetensors.index.json",
                                      "pytorch_model.bin", "pytorch_model.bin.index.json", NULL};
static const char *const MODULE_LIST[] = {"modules.json", NULL};

static bool ends_with(const char *text, const char *ending) {
    const size_t length = strlen(text), tail = strlen(ending);
    return length >= tail && strcmp(text + length - tail, ending) == 0;
}

bool hub_is_name(const char *name) {
    char *first = xstrndup(name, strcspn(name, "/"));
    const bool local = folder_exists(first) || file_exists(first) || strcmp(first, "models") == 0;
    free(first);
    return !local && is_plain_path(name, 2) && !ends_with(name, ".json");
}

/* The first of `files` that the cache has, or NULL. */
static const char *first_cached(const Repository *repository, const char *const *files) {
    while (*files && repository_look(repository, *files) != FILE_PRESENT)
        files++;
    return *files;
}

/* Sets `*found` to one of `files` that the cache has, or else to the first that the hub has, or
 * else to NULL. */
static bool fetch_one_of(Repository *repository, const char *const *files, const char **found,
                         Error *error) {
    const char *unknown = NULL;
    *found = first_cached(repository, files);
    if (*found)
        return true;
    for (const char *const *file = files; (*found = *file); file++) {
        const FileState state = repository_fetch(repository, *file, error);
        if (state == FILE_PRESENT || state == FILE_FAILED)
            return state == FILE_PRESENT;
        if (state == FILE_UNKNOWN && !unknown)
            unknown = *file;
    }
    return !unknown || input_error(error,
                                   "there is no such folder, and the cache (%s) lacks %s; unset "
                                   "HF_HUB_OFFLINE to download it",
                                   repository->folder, unknown);
}

static bool require_one_of(Repository *repository, const char *const *files, const char **found,
                           Error *error) {
    return fetch_one_of(repository, files, found, error) &&
           (*found ||
            input_error(error,
                        "there is no such folder, and the hub has no %s under that name at "
                        "revision %s; check model_revision and the name",
                        files[0], repository->revision));
}

static bool require(Repository *repository, const char *file, Error *error) {
    const char *found;
    return require_one_of(repository, (const char *const[]){file, NULL}, &found, error);
}

/* Fetches files that a model need not have, before the main file that they belong to. Because that
 * comes last, a download that was cut short never looks complete. Absence marks are trusted only if
 * the main file is cached: otherwise the hub is needed anyway, and a wrong mark gets corrected. */
static bool fetch_optional(Repository *repository, const char *const *files,
                           const char *const *main_files, Error *error) {
    const bool trusts_marks = first_cached(repository, main_files);
    for (; *files; files++) {
        if (trusts_marks && repository_look(repository, *files) == FILE_ABSENT)
            continue;
        if (repository_fetch(repository, *files, error) == FILE_FAILED)
            return false;
    }
    return true;
}

static bool fetch_tokenizer(Repository *repository, Error *error) {
    static const char *const SETTINGS[] = {"config.json", "tokenizer_config.json",
                                           "special_tokens_map.json", "added_tokens.json", NULL};
    const char *found;
    if (!fetch_optional(repository, SETTINGS, VOCABULARIES, error))
        return false;
    if (!fetch_one_of(repository, VOCABULARIES, &found, error))
        return false;
    if (!repository->commit)
        return require(repository, VOCABULARIES[0], error);
    return !found || strcmp(found, "vocab.json") != 0 || require(repository, "merges.txt", error);
}

static bool fetch_shards(Repository *repository, const char *path, const Json *index,
                         Error *error) {
    const Json *map = json_get(index, "weight_map");
    if (!json_is(map, JSON_OBJECT))
        return input_error(error, "%s: no weight_map object", path);
    JSON_EACH(entry, map) {
        const char *shard = json_text(entry);
        if (!shard || !is_plain_path(shard, 1))
            return input_error(error, "%s:%d: a shard's name must be a plain file name", path,
                               entry->line);
        if (!require(repository, shard, error))
            return false;
    }
    return true;
}

static bool fetch_weights(Repository *repository, Error *error) {
    static const char *const SETTINGS[] = {"generation_config.json", NULL};
    const char *found;
    /* Few models have this file, so cached weights are not held up by a question about it. */
    static const char *const FOR_PREDICT[] = {"task_config.json", NULL};
    if ((!first_cached(repository, WEIGHTS) &&
         !fetch_optional(repository, FOR_PREDICT, WEIGHTS, error)) ||
        !fetch_optional(repository, SETTINGS, WEIGHTS, error) ||
        !require_one_of(repository, WEIGHTS, &found, error))
        return false;
    if (!ends_with(found, ".json"))
        return true;
    char *path = xformat("%s/%s", repository->snapshot, found);
    Json *index = json_load(path, JSON_STRICT, error);
    const bool ok = index && fetch_shards(repository, path, index, error);
    json_free(index);
    free(path);
    return ok;
}

/* Fetches one of `files` from a module's folder, if it has any. */
static bool fetch_module_file(Repository *repository, const char *folder,
                              const char *const files[2], Error *error) {
    char *paths[] = {xformat("%s/%s", folder, files[0]),
                     files[1] ? xformat("%s/%s", folder, files[1]) : NULL, NULL};
    const char *found;
    const bool ok = fetch_one_of(repository, (const char *const *)paths, &found, error);
    free(paths[0]);
    free(paths[1]);
    return ok;
}

/* Fetches what a sentence-transformers model has beside its encoder. A list of modules that makes
 * no sense is left for the folder's reader to explain. */
static bool fetch_modules(Repository *repository, int parts, Error *error) {
    static const char *const SETTINGS[] = {"sentence_bert_config.json",
                                           "config_sentence_transformers.json",
                                           "tokenizer_config.json", NULL};
    static const char *const CONFIG[] = {"config.json", NULL};
    static const char *const TENSORS[] = {"model.safetensors", "pytorch_model.bin"};
    if (repository_look(repository, MODULE_LIST[0]) != FILE_PRESENT)
        return true;
    char *path = xformat("%s/%s", repository->snapshot, MODULE_LIST[0]);
    Json *list = json_load(path, JSON_STRICT, &(Error){0});
    bool ok = fetch_optional(repository, SETTINGS, CONFIG, error);
    for (size_t i = 0; ok && json_is(list, JSON_ARRAY) && i < list->length; i++) {
        const char *folder = json_text(json_get(&list->items[i], "path"));
        const char *type = json_text(json_get(&list->items[i], "type"));
        if (!folder || !type || !is_plain_path(folder, 1) || ends_with(type, ".Normalize"))
            continue;
        ok = fetch_module_file(repository, folder, CONFIG, error) &&
             (!(parts & HUB_WEIGHTS) || ends_with(type, ".Pooling") ||
              fetch_module_file(repository, folder, TENSORS, error));
    }
    json_free(list);
    free(path);
    return ok;
}

static bool fetch_settings(Repository *repository, int parts, Error *error) {
    static const char *const CONFIG[] = {"config.json", NULL};
    return fetch_optional(repository, MODULE_LIST, CONFIG, error) &&
           fetch_modules(repository, parts, error);
}

/* An adapter's weights are small, and say which layers it adapts, so even a plan needs them. */
static bool fetch_adapter(Repository *repository, int parts, Error *error) {
    static const char *const SETTINGS[] = {"adapted_config.json", "generation_config.json",
                                           "modules.json", NULL};
    static const char *const TENSORS[] = {"adapter_model.safetensors", "adapter_model.bin", NULL};
    const char *found;
    return fetch_optional(repository, SETTINGS, TENSORS, error) &&
           require_one_of(repository, TENSORS, &found, error) &&
           fetch_modules(repository, parts, error) &&
           (!(parts & HUB_TOKENIZER) || fetch_tokenizer(repository, error));
}

static bool fetch_parts(Repository *repository, int parts, Error *error) {
    static const char *const CONFIGS[] = {"config.json", "adapter_config.json", NULL};
    const char *config = NULL;
    if ((parts & HUB_CONFIG) && !require_one_of(repository, CONFIGS, &config, error))
        return false;
    if (config == CONFIGS[1])
        return fetch_adapter(repository, parts, error);
    return (!config || fetch_settings(repository, parts, error)) &&
           (!(parts & HUB_TOKENIZER) || fetch_tokenizer(repository, error)) &&
           (!(parts & HUB_WEIGHTS) || fetch_weights(repository, error));
}

static bool cache_has_parts(Repository repository, int parts) {
    repository.offline = true;
    return fetch_parts(&repository, parts, &(Error){0});
}

char *hub_fetch_model(const char *name, HubOptions options, int parts, Error *error) {
    const char *revision = options.revision ? options.revision : "main";
    ASSERT(parts && is_plain_path(name, 2));
    if (!is_plain_path(revision, MOST_REVISION_PARTS)) {
        input_error(error, "model_revision cannot be \"%.200s\"; use a branch, tag or commit",
                    revision);
        return NULL;
    }
    Repository repository = repository_open(name, revision, options.cache_dir);
    /* A cache that another program filled may lack only the absence marks of optional files. Like
     * huggingface_hub, we then prefer it to waiting for a hub that does not answer. */
    const bool cached = cache_has_parts(repository, parts);
    repository.retries = !cached;
    bool ok = fetch_parts(&repository, parts, error);
    if (!ok && repository.unreachable && cached) {
        log_note("%s: the hub gave no answer, so the cache is used as it is", name);
        ok = true;
    }
    char *folder = ok ? xstrdup(repository.snapshot) : NULL;
    repository_close(&repository);
    return folder;
}

static bool download_squad(const char *file, const char *path, Error *error) {
    if (hub_is_offline())
        return input_error(error, "there is no %s; unset HF_HUB_OFFLINE to download it", path);
    char *address = squad_address(), *url = xformat("%s/%s", address, file);
    char *lock = xformat("%s.lock", path);
    HttpReply reply;
    bool ok = http_send_retrying((HttpRequest){.url = url}, file, &reply, error) &&
              (reply.status == 200 || http_status_error(&reply, error));
    if (ok)
        ok = hub_download(&(Download){url, NULL, file, reply.length, NULL, path, lock}, error);
    else
        error_within(error, "cannot download %s to %s", url, path);
    free(lock);
    free(url);
    free(address);
    return ok;
}

char *hub_fetch_squad(const char *file, HubOptions options, Error *error) {
    char *folder = squad_folder(options.cache_dir), *path = xformat("%s/%s", folder, file);
    free(folder);
    if (file_exists(path) || download_squad(file, path, error))
        return path;
    free(path);
    return NULL;
}
