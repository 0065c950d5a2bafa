/* Settles which modules of a model get adapters and which train whole, from what the user or a
 * loaded adapter asks for and from PEFT's defaults. */
#pragma once

#include "model/hf/folder.h"
#include "model/model.h"

/* Two lists of patterns, for LoraSettings. Free them with lora_modules_free, even after an error.
 */
typedef struct {
    char *targets, *modules_to_save;
} LoraModules;

/* `plain` is the model without LoRA. If the folder has an adapter, `asked` is that adapter's. */
MUST_CHECK bool lora_modules_settle(const ModelFolder *folder, const Model *plain,
                                    const LoraSettings *asked, LoraModules *modules, Error *error);
void lora_modules_free(LoraModules *modules);
