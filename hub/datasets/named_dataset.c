#include "hub/datasets/named_dataset.h"

#include <string.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/folder.h"
#include "base/glob.h"
#include "base/log.h"
#include "hub/datasets/listing.h"
#include "hub/datasets/splits.h"
#include "hub/hub.h"

/* The branch on which the hub keeps its own conversion of a data set to Parquet. */
static const char CONVERSION[] = "refs/convert/parquet";

struct NamedDataset {
    DatasetName name;
    bool is_local;
    Repository repository; /* zeros if it is local */
    char **files;
    bool knows_all_files; /* false if `files` are only those that the cache has */
    CardConfig *configs;
    const CardConfig *config;
};

static bool lists(const NamedDataset *dataset, const char *file) {
    for (int64_t i = 0; i < arrlen(dataset->files); i++)
        if (strcmp(dataset->files[i], file) == 0)
            return true;
    return false;
}

/* Returns the path of a listed file, or NULL on error. The caller frees it. */
static char *fetch_file(NamedDataset *dataset, const char *file, Error *error) {
    if (dataset->is_local)
        return xstrdup(path_in(dataset->name.name, file).text);
    Repository *repository = &dataset->repository;
    const FileState state = repository_fetch(repository, file, error);
    if (state == FILE_PRESENT)
        return xformat("%s/%s", repository->snapshot, file);
    if (state != FILE_FAILED && repository->offline)
        input_error(error, "the cache (%s) lacks %s; unset HF_HUB_OFFLINE to download it",
                    repository->folder, file);
    else if (state != FILE_FAILED)
        system_error(error, "the hub lists %s, but does not serve it", file);
    return NULL;
}

/* As in `datasets`, a file of YAML alone comes before the README. */
static bool read_card(NamedDataset *dataset, Error *error) {
    static const char *const CARDS[] = {".huggingface.yaml", "README.md"};
    bool ok = true;
    for (int i = 0; ok && !dataset->configs && i < COUNT_OF(CARDS); i++) {
        if (dataset->is_local ? !file_exists(path_in(dataset->name.name, CARDS[i]).text)
                              : !lists(dataset, CARDS[i]))
            continue;
        char *path = fetch_file(dataset, CARDS[i], error);
        ok = path && card_read(path, &dataset->configs, error);
        free(path);
    }
    if (ok && !dataset->configs)
        dataset->configs = configs_without_card(dataset->files);
    return ok;
}

static bool choose_config(NamedDataset *dataset, Error *error) {
    dataset->config =
        configs_choose(dataset->configs, dataset->name.config_name, dataset->files, error);
    return dataset->config;
}

static void forget_revision(NamedDataset *dataset) {
    repository_close(&dataset->repository);
    paths_free(dataset->files);
    card_free(dataset->configs);
    *dataset = (NamedDataset){.name = dataset->name};
}

static bool open_revision(NamedDataset *dataset, const char *revision, Error *error) {
    const DatasetName *name = &dataset->name;
    dataset->repository = repository_open_dataset(name->name, revision, name->cache_dir);
    dataset->repository.offline |= name->offline;
    return listing_read(&dataset->repository, &dataset->files, &dataset->knows_all_files, error);
}

static bool open_conversion(NamedDataset *dataset, Error *error) {
    if (!open_revision(dataset, CONVERSION, error))
        return false;
    dataset->configs = configs_of_conversion(dataset->files);
    return (dataset->configs || input_error(error, "it has no Parquet files")) &&
           choose_config(dataset, error);
}

/* `reason` says why the data set's own files will not do. */
static bool fall_back_on_conversion(NamedDataset *dataset, const char *reason, Error *error) {
    const char *revision = dataset->name.revision;
    if (dataset->is_local)
        return input_error(error, "%s; save the data as Parquet, JSON Lines or CSV", reason);
    if (revision && strcmp(revision, "main") != 0)
        return input_error(error,
                           "%s, and the hub converts only the latest revision to Parquet; leave "
                           "out dataset_revision",
                           reason);
    forget_revision(dataset);
    if (!open_conversion(dataset, error))
        return error_within(error, "%s, so the hub's conversion to Parquet is needed", reason);
    log_note("%s: %s, so the hub's conversion to Parquet is read", dataset->name.name, reason);
    return true;
}

/* Python's loading script has the name of the data set. */
static bool has_script(const NamedDataset *dataset) {
    char *script = xformat("%s.py", path_base_name(dataset->name.name));
    const bool found = lists(dataset, script);
    free(script);
    return found;
}

static bool open_on_hub(NamedDataset *dataset, Error *error) {
    const char *revision = dataset->name.revision ? dataset->name.revision : "main";
    if (!hub_is_name(dataset->name.name))
        return input_error(error, "there is no such folder, and it is not a name on the hub; give "
                                  "a file as train_file");
    if (!is_plain_path(revision, MOST_REVISION_PARTS))
        return input_error(
            error, "dataset_revision cannot be \"%.200s\"; use a branch, tag or commit", revision);
    return strcmp(revision, CONVERSION) == 0 ? open_conversion(dataset, error)
                                             : open_revision(dataset, revision, error);
}

NamedDataset *named_dataset_open(const DatasetName *name, Error *error) {
    NamedDataset *dataset = NEW(NamedDataset, 1);
    dataset->name = *name;
    dataset->is_local = dataset->knows_all_files = folder_exists(name->name);
    bool ok = dataset->is_local ? folder_walk(name->name, &dataset->files, error)
                                : open_on_hub(dataset, error);
    if (ok && !dataset->config)
        ok = has_script(dataset)
                 ? fall_back_on_conversion(dataset, "it is loaded by a Python script", error)
                 : read_card(dataset, error) && choose_config(dataset, error);
    if (ok)
        return dataset;
    named_dataset_close(dataset);
    return NULL;
}

void named_dataset_close(NamedDataset *dataset) {
    if (dataset)
        forget_revision(dataset);
    free(dataset);
}

const CardConfig *named_dataset_config(const NamedDataset *dataset) {
    return dataset->config;
}

static const SplitPatterns *find_split(const NamedDataset *dataset, const char *name) {
    const SplitPatterns *splits = dataset->config->splits;
    for (int64_t i = 0; i < arrlen(splits); i++)
        if (strcmp(splits[i].name, name) == 0)
            return &splits[i];
    return NULL;
}

bool named_dataset_has_split(const NamedDataset *dataset, const char *split) {
    return find_split(dataset, split);
}

/* Training on a part of a split must not pass for training on all of it. */
static bool check_whole(const NamedDataset *dataset, const char *split, char *const *files,
                        Error *error) {
    const char *name = dataset->name.name, *gap = split_find_gap(files);
    if (gap && !dataset->knows_all_files)
        return input_error(error,
                           "the cache has only some of the shards that belong with %s; unset "
                           "HF_HUB_OFFLINE to download the rest",
                           gap);
    if (gap)
        log_warning("%s: its split %s lacks some of the shards that belong with %s", name, split,
                    gap);
    if (!dataset->knows_all_files)
        log_warning("%s: the hub is not asked, so the split %s is taken to be those of its files "
                    "that the cache has (%td)",
                    name, split, arrlen(files));
    if (glob_matches("*/partial-*/*.parquet", files[0]))
        log_warning("%s: the hub has converted only the start of the split %s", name, split);
    return true;
}

bool named_dataset_fetch(NamedDataset *dataset, const char *split, char ***paths, Error *error) {
    const SplitPatterns *patterns = find_split(dataset, split);
    if (!patterns) {
        char *names = list_split_names(dataset->config);
        input_error(error, "it has no split \"%.200s\", only %s", split, names);
        free(names);
        return false;
    }
    char **files;
    const FileFormat format = split_files(patterns, dataset->files, &files, error);
    if (format == FORMAT_PACKED) {
        arrfree(files);
        return fall_back_on_conversion(
                   dataset, "its files are packed with something other than gzip", error) &&
               named_dataset_fetch(dataset, split, paths, error);
    }
    bool ok = format != FORMAT_NONE && check_whole(dataset, split, files, error);
    for (int64_t i = 0; ok && i < arrlen(files); i++) {
        char *path = fetch_file(dataset, files[i], error);
        ok = path;
        if (ok)
            arrput(*paths, path);
    }
    arrfree(files);
    return ok;
}
