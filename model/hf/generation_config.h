/* What a model's files say about generation: generation_config.json, or the same keys in the
 * config.json of a model that is older than that file. */
#pragma once

#include "backend/search/options.h"
#include "base/json.h"
#include "model/architecture.h"

#define GENERATION_CONFIG_FILE "generation_config.json"

/* Owns all that it points to, the lists of `search` included. */
typedef struct {
    char *path; /* of the file that was read, which may be config.json */
    Json *file; /* generation_config.json, to be saved with the model; NULL if there is none */
    SearchOptions search; /* with Hugging Face's defaults, except that max_tokens is 0 */
    int32_t max_length, max_new_tokens; /* 0 where the file sets none */
    /* The keys that change the search, and those that ask for what we lack. Each is a list with
     * commas between the names, or NULL. */
    char *settings, *unsupported;
    int32_t **lists; /* an stb_ds array of stb_ds arrays */
} GenerationConfig;

/* Reads the file at `path`. If that is NULL, reads the generation keys of `model_config`, which
 * came from `config_path`. Free the result with generation_config_free, even on failure. */
MUST_CHECK bool generation_config_read(GenerationConfig *config, const char *path,
                                       const Json *model_config, const char *config_path,
                                       const Architecture *architecture, Error *error);
void generation_config_free(GenerationConfig *config);
