/* Turns the names in a config into what they stand for: a model on the hub into a folder, and
 * dataset_name and task_name into files and a task. */
#pragma once

#include "config/config.h"

/* Starts as zeros, and owns the paths that were put into the config. */
typedef struct {
    char *model, *config, *tokenizer;
    char *adapter_base; /* the folder of the model under an adapter; NULL if the model is none */
    /* What an adapter that is saved calls that model, or the run's own if it loaded no adapter. */
    char *base_name, *base_revision;
    char *files[SPLIT_COUNT];
    char *earlier_token_file; /* stands for train_file: see run/saving/earlier_reading.h */
} NamedPaths;

typedef enum {
    INPUTS_ALL,
    INPUTS_NO_WEIGHTS,
    INPUTS_ONLY_CONFIG, /* the model's config.json; the data files need not exist */
} RunInputs;

/* Downloads what is needed and the caches lack. */
MUST_CHECK bool hub_names_resolve(Config *config, RunInputs inputs, NamedPaths *paths,
                                  Error *error);
void named_paths_free(NamedPaths *paths);
