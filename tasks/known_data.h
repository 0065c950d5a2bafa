/* The public data sets that a config may name, and the tasks that they imply. */
#pragma once

#include "base/error.h"
#include "data/options.h"

/* Sets `*task` to the name of the task that the key task_name implies, or refuses its value. */
MUST_CHECK bool task_of_task_name(const char *task_name, const char **task, Error *error);

/* The data set on the hub that task_name stands for, or NULL. `task_name` may be NULL. */
const char *dataset_of_task_name(const char *task_name);

/* The config of `dataset` that task_name stands for, or NULL. `task_name` may be NULL. */
const char *config_of_task_name(const char *dataset, const char *task_name);

/* A data set that is downloaded from its authors, and not from the hub. */
typedef struct {
    const char *name, *task;
    const char *files[SPLIT_COUNT]; /* as hub_fetch_squad takes them; NULL for a split it lacks */
    bool has_unanswerable;          /* it implies version_2_with_negative */
} OfficialDataset;

/* Returns NULL for any other data set. */
const OfficialDataset *official_dataset_find(const char *name);
