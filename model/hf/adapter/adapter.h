/* A LoRA adapter's folder, as PEFT saves it: adapter_config.json, and the weights of the adapters
 * and of the modules that trained whole. model/hf/folder.h puts one on its base model. */
#pragma once

#include "base/json.h"
#include "checkpoint/formats/safetensors.h"
#include "model/tuning/tuning.h"

#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"
#define ADAPTER_TENSOR_PREFIX "base_model.model."

/* Ballast adds the config.json of the adapted model, which has its labels. Under that name it would
 * make transformers look for the base model's weights in the adapter's folder. */
#define ADAPTED_CONFIG_FILE "adapted_config.json"
#define FROZEN_WEIGHTS_KEY "frozen_weights_checksum" /* in that file */

/* Owns all that it points to. */
typedef struct {
    char *path;
    Json *config;
    const char *base_name, *base_revision; /* either may be NULL */
    const char *class_ending;              /* "ForTokenClassification", or NULL if it is not said */
    LoraSettings lora; /* its targets are the modules that the weights have adapters for */
    Safetensors *weights;
} AdapterFolder;

/* Whether the folder has an adapter's config and no whole model. */
bool folder_is_adapter(const char *path);

/* Refuses whatever is not plain LoRA. NULL on error; free the result with adapter_folder_close,
 * which takes NULL. */
AdapterFolder *adapter_folder_open(const char *path, Error *error);
void adapter_folder_close(AdapterFolder *adapter);

/* PEFT's task_type for a Hugging Face class that ends so; NULL if it has none. */
const char *peft_task_type(const char *class_ending);

/* The names of the weight files that a whole model may have, in the order of preference. */
extern const char *const MODEL_WEIGHT_FILES[4];
