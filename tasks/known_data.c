#include "tasks/known_data.h"

#include "tasks/classification/glue.h"
#include "tasks/token_classification/rows.h"

static const char GLUE[] = "nyu-mll/glue";

static const OfficialDataset OFFICIAL[] = {
    {"rajpurkar/squad", "qa", {"train-v1.1.json", "dev-v1.1.json"}, false},
    {"rajpurkar/squad_v2", "qa", {"train-v2.0.json", "dev-v2.0.json"}, true},
};

/* The hub's oldest data sets are also known by their names without an owner. */
static bool is_called(const char *full_name, const char *name) {
    return strcmp(name, full_name) == 0 || strcmp(name, strchr(full_name, '/') + 1) == 0;
}

bool task_of_task_name(const char *task_name, const char **task, Error *error) {
    *task = tagged_rows_know_task_name(task_name) ? "token_classification"
            : glue_find(task_name)                ? "classification"
                                                  : NULL;
    return *task || input_error(error,
                                "task_name cannot be \"%.200s\"; use cola, mnli, mrpc, qnli, qqp, "
                                "rte, sst2, stsb or wnli; or ner, pos or chunk; or leave it out",
                                task_name);
}

const char *dataset_of_task_name(const char *task_name) {
    return glue_find(task_name) ? GLUE : NULL;
}

const char *config_of_task_name(const char *dataset, const char *task_name) {
    const GlueTask *glue = glue_find(task_name);
    return glue && is_called(GLUE, dataset) ? glue->name : NULL;
}

const OfficialDataset *official_dataset_find(const char *name) {
    for (int i = 0; i < COUNT_OF(OFFICIAL); i++)
        if (is_called(OFFICIAL[i].name, name))
            return &OFFICIAL[i];
    return NULL;
}
