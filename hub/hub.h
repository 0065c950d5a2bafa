/* Models and data by name: from a cache if they are there, and else downloaded into it. Any number
 * of processes may ask at once. docs/models.md has the variables that steer it. */
#pragma once

#include "base/error.h"

enum { HUB_CONFIG = 1, HUB_TOKENIZER = 2, HUB_WEIGHTS = 4 };

typedef struct {
    const char *cache_dir, *revision; /* NULL for the usual cache, and for "main" */
} HubOptions;

/* Whether `name` is one for the hub: no file or folder, nor likely to be a mistyped path. */
bool hub_is_name(const char *name);

/* A folder with those `parts` of the model; of a tokenizer, only if the model has one. NULL on
 * error. The caller frees the result. */
char *hub_fetch_model(const char *name, HubOptions options, int parts, Error *error);

/* The path of one of SQuAD's official files, such as "dev-v1.1.json". Likewise. */
char *hub_fetch_squad(const char *file, HubOptions options, Error *error);
