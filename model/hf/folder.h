/* A Hugging Face model folder, as far as it can be known without loading its weights.
 * model/hf/weight_source.h loads them, and model/hf/writer.h writes a new folder. */
#pragma once

#include "base/json.h"
#include "checkpoint/formats/safetensors.h"
#include "model/family.h"
#include "model/hf/adapter/adapter.h"
#include "model/hf/generation_config.h"
#include "model/hf/sentence_modules.h"

/* Owns all that it points to. */
typedef struct {
    char *path; /* of the folder; NULL when the weights are to be random */
    char *config_path;
    Json *config;
    Architecture architecture;
    const char *class_name; /* the first of `architectures`, or NULL: "BertForMaskedLM" */
    const char **labels;    /* id2label, [label_count]; NULL when the config has none */
    int32_t label_count;
    GenerationConfig generation; /* zeros for a model without a decoder */
    Safetensors *weights;        /* NULL when the folder has none, which is enough for a plan */
    SentenceModules *modules;    /* NULL unless sentence-transformers saved the folder */
    /* NULL unless the folder is an adapter's. Then `path` and `weights` are its base model's, and
     * the rest is the adapter's own where it has that. */
    AdapterFolder *adapter;
} ModelFolder;

/* Either name may be NULL, but not both. `config_name` is a folder or a file, and alone it means
 * random weights. NULL on error; free the result with model_folder_close, which takes NULL. */
ModelFolder *model_folder_open(const char *model_name_or_path, const char *config_name,
                               Error *error);
void model_folder_close(ModelFolder *folder);

/* The same for an adapter's folder, on the model in the folder `base`. `config_name` is optional.
 */
ModelFolder *model_folder_open_adapter(const char *path, const char *base, const char *config_name,
                                       Error *error);

/* Replaces the folder's generation settings with those of a file, or of another model's folder. */
MUST_CHECK bool model_folder_use_generation_config(ModelFolder *folder, const char *path,
                                                   Error *error);
