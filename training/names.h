/* Turns the names in a config into what they stand for: a model on the hub into a folder, and
 * dataset_name and task_name into files and a task. */
#pragma once

#include "training/config.h"

/* Starts as zeros, and owns the paths that were put into the config. */
typedef struct {
    char *model, *config, *tokenizer;
    char *files[SPLIT_COUNT];
} NamedPaths;

/* Downloads what the caches lack: for a plan, only a model's config.json. */
MUST_CHECK bool names_resolve(Config *config, bool only_planned, NamedPaths *paths, Error *error);
void named_paths_free(NamedPaths *paths);
