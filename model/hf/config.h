/* Hugging Face's config.json, as far as it is the same for all families. */
#pragma once

#include "model/model.h"

/* Refuses a model type or an option that we do not implement, and sizes that do not fit together.
 * `path` is for messages. */
MUST_CHECK bool architecture_read(const Json *config, const char *path, Architecture *architecture,
                                  Error *error);

/* Writes the model's config, with every key of `original` that still holds. `labels` names the
 * classes, or is NULL. */
void hf_config_write(FILE *stream, const Json *original, const Model *model,
                     const char *const *labels);

/* The same, as members of the JSON object that is open. */
void hf_config_put(JsonWriter *out, const Json *original, const Model *model,
                   const char *const *labels);

/* Writes id2label and label2id. With no `labels`, the classes get Hugging Face's default names. */
void hf_config_put_labels(JsonWriter *out, int32_t count, const char *const *labels);
