#include "run/inputs/named_data.h"

#include "base/containers.h"
#include "base/file.h"
#include "base/log.h"
#include "data/files/source.h"
#include "hub/datasets/named_dataset.h"
#include "hub/datasets/splits.h"
#include "tasks/known_data.h"

static const char *const SPLIT_KEYS[SPLIT_COUNT] = {"train_split_name", "validation_split_name",
                                                    "test_split_name"};

/* What each split is called unless its key says otherwise: the first of these that exists. */
static const char *const USUAL_NAMES[SPLIT_COUNT][5] = {
    {"train"},
    {"validation", "validation_matched", "valid", "dev", "val"},
    {"test", "test_matched"},
};

static bool uses(const Config *config, Split split) {
    const bool holds_out = config->do_eval && config->data.validation_split_percentage > 0 &&
                           !config->data.files[SPLIT_VALIDATION];
    return split == SPLIT_TRAIN        ? config->do_train || holds_out
           : split == SPLIT_VALIDATION ? config->do_eval
                                       : config->do_predict;
}

/* Whether the data set has to supply the split. It tells the user if a file does instead. */
static bool is_wanted(const Config *config, Split split) {
    const char *given = config->data.files[split];
    if (given && uses(config, split)) {
        log_note("%s takes the place of the %s split of %s", source_label(given).text,
                 USUAL_NAMES[split][0], config->dataset_name);
        config_note_no_effect(config, &config->split_names[split], "a file takes its place");
    }
    return !given && uses(config, split);
}

/* ---- SQuAD ---- */

static const char *official_file(const OfficialDataset *official, const Config *config,
                                 Split split) {
    const char *name = config->split_names[split];
    for (Split named = 0; name && named < SPLIT_COUNT; named++)
        if (official->files[named] && strcmp(name, USUAL_NAMES[named][0]) == 0)
            return official->files[named];
    config_note_no_effect(config, &config->split_names[split],
                          "the splits are train and validation");
    return official->files[split];
}

static bool resolve_official(const OfficialDataset *official, Config *config, bool only_planned,
                             char *sources[SPLIT_COUNT], Error *error) {
    static const char REASON[] = "this data set comes from its authors' own files";
    if (config->dataset_config_name && strcmp(config->dataset_config_name, "plain_text") != 0)
        config_note_no_effect(config, &config->dataset_config_name, REASON);
    config_note_no_effect(config, &config->dataset_revision, REASON);
    config->task = config->task ? config->task : official->task;
    config->data.version_2_with_negative |= official->has_unanswerable;
    for (Split split = 0; split < SPLIT_COUNT && !only_planned; split++) {
        const char *file = official_file(official, config, split);
        if (!file || !is_wanted(config, split))
            continue;
        sources[split] = hub_fetch_squad(file, config->hub, error);
        if (!sources[split])
            return false;
    }
    return true;
}

/* ---- Any other data set ---- */

/* NULL if the data set has none of the usual names. */
static const char *usual_split(const NamedDataset *dataset, Split split) {
    for (int i = 0; i < COUNT_OF(USUAL_NAMES[split]) && USUAL_NAMES[split][i]; i++)
        if (named_dataset_has_split(dataset, USUAL_NAMES[split][i]))
            return USUAL_NAMES[split][i];
    return NULL;
}

/* Without a validation split, pre-training holds out a share by itself. The task is not known yet,
 * so an evaluation that was asked for is left for run_open_data to refuse. */
static void go_without_validation(const NamedDataset *dataset, Config *config) {
    if (config->data.validation_split_percentage > 0)
        return;
    char *names = list_split_names(named_dataset_config(dataset));
    log_note("%s has no validation split, only %s; validation_split_name chooses one to evaluate "
             "on, and validation_split_percentage holds out a share of the training data",
             config->dataset_name, names);
    free(names);
    config->do_eval = config_is_given(config, &config->do_eval) || config->eval_on_start ||
                      config->evaluation.unit != EVERY_NEVER;
}

/* `names` may be several splits with "+" between them. Returns their source, or NULL on error. */
static char *fetch_splits(NamedDataset *dataset, const char *names, Error *error) {
    if (strchr(names, '[')) {
        input_error(error, "a split cannot be sliced; use max_train_samples, max_eval_samples or "
                           "validation_split_percentage");
        return NULL;
    }
    char *copy = xstrdup(names), *rest = copy, **paths = NULL;
    bool ok = true;
    for (const char *name; ok && (name = strsep(&rest, "+"));)
        ok = named_dataset_fetch(dataset, name, &paths, error);
    char *source = ok ? source_of_files(paths) : NULL;
    paths_free(paths);
    free(copy);
    return source;
}

/* Returns the name of the data set's split that serves as `split`, or NULL for none. */
static const char *choose_split(const NamedDataset *dataset, Config *config, Split split) {
    const char *given = config->split_names[split];
    const char *name = given ? given : usual_split(dataset, split);
    if (split == SPLIT_VALIDATION && !name) {
        go_without_validation(dataset, config);
        return NULL;
    }
    if (split == SPLIT_VALIDATION)
        config_note_no_effect(config, &config->data.validation_split_percentage,
                              "the data set has a validation split");
    if (name && !given && strcmp(name, USUAL_NAMES[split][0]) != 0)
        log_note("%s is taken to be %s", SPLIT_KEYS[split], name);
    return name ? name : USUAL_NAMES[split][0];
}

/* The readers find a table's separator by themselves. The config outlives the card, and keeps its
 * own copy of a value. */
static void apply_settings(const ReaderSetting *settings, Config *config) {
    for (int64_t i = 0; i < arrlen(settings); i++) {
        const char *key = settings[i].key, *value = settings[i].value;
        const bool is_separator = strcmp(key, "sep") == 0 || strcmp(key, "delimiter") == 0;
        const bool is_names = strcmp(key, "column_names") == 0 || strcmp(key, "names") == 0;
        const char **option = is_names                       ? &config->data.column_names
                              : strcmp(key, "encoding") == 0 ? &config->data.encoding
                                                             : NULL;
        if (option && !*option && *value)
            *option = config_keep_string(config, xstrdup(value));
        else if (!option && !(is_separator && strlen(value) == 1 && strchr(",;|\t", *value)))
            log_warning("%s: its card sets %s to \"%.80s\", which is not applied; check the "
                        "examples with `tokenize --json`",
                        config->dataset_name, key, value);
    }
}

static bool fetch_wanted(NamedDataset *dataset, Config *config, const bool wanted[SPLIT_COUNT],
                         char *sources[SPLIT_COUNT], Error *error) {
    const char *names[SPLIT_COUNT];
    for (Split split = 0; split < SPLIT_COUNT; split++)
        names[split] = wanted[split] ? choose_split(dataset, config, split) : NULL;
    if (!config->do_train && names[SPLIT_TRAIN] && names[SPLIT_VALIDATION]) {
        names[SPLIT_TRAIN] = NULL; /* It was wanted only to hold out a share of it. */
        config_note_no_effect(config, &config->split_names[SPLIT_TRAIN],
                              "the data set has a validation split");
    }
    apply_settings(named_dataset_config(dataset)->settings, config);
    /* The training split is the largest, so a mistake in the others should show before it comes. */
    for (int split = SPLIT_COUNT - 1; split >= 0; split--) {
        if (!names[split])
            continue;
        sources[split] = fetch_splits(dataset, names[split], error);
        if (!sources[split])
            return named_dataset_has_split(dataset, names[split])
                       ? false
                       : error_within(error, "%s", SPLIT_KEYS[split]);
    }
    return true;
}

static bool resolve_other(Config *config, bool only_planned, char *sources[SPLIT_COUNT],
                          Error *error) {
    bool wanted[SPLIT_COUNT], any = false;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        wanted[split] = is_wanted(config, split);
        any |= wanted[split];
    }
    if (!any) {
        config_note_no_effect(config, &config->dataset_config_name, "files take its place");
        config_note_no_effect(config, &config->dataset_revision, "files take its place");
        return true;
    }
    const char *implied = config_of_task_name(config->dataset_name, config->data.glue_task);
    const DatasetName name = {
        .name = config->dataset_name,
        .config_name = config->dataset_config_name ? config->dataset_config_name : implied,
        .revision = config->dataset_revision,
        .cache_dir = config->hub.cache_dir,
        .offline = only_planned};
    if (implied && strcmp(implied, name.config_name) != 0)
        return input_error(error, "task_name and dataset_config_name disagree; remove one");
    if (folder_exists(name.name))
        config_note_no_effect(config, &config->dataset_revision, "the data set is a folder");
    NamedDataset *dataset = named_dataset_open(&name, error);
    const bool ok = dataset && fetch_wanted(dataset, config, wanted, sources, error);
    named_dataset_close(dataset);
    if (!ok && only_planned)
        log_note("planning without the data, since a plan downloads none");
    return ok || only_planned;
}

bool named_data_resolve(Config *config, bool only_planned, char *sources[SPLIT_COUNT],
                        Error *error) {
    const OfficialDataset *official = official_dataset_find(config->dataset_name);
    if (!(official ? resolve_official(official, config, only_planned, sources, error)
                   : resolve_other(config, only_planned, sources, error)))
        return error_within(error, "dataset_name %.200s", config->dataset_name);
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (sources[split])
            config->data.files[split] = sources[split];
    return true;
}
