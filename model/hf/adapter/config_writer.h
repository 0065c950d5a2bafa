/* Writes adapter_config.json, with only the keys that every recent version of PEFT knows. */
#pragma once

#include <stdio.h>

#include "model/model.h"

/* What an adapter says of its base model. It borrows its strings. */
typedef struct {
    const char *name;            /* on the hub, or an absolute path; NULL for random weights */
    const char *revision;        /* on the hub, or NULL */
    const char *frozen_checksum; /* see weight_source_frozen_checksum */
} AdapterBase;

void adapter_config_write(FILE *stream, const Model *model, AdapterBase base);

/* Changes one of our tensor names to the one that it has in an adapter's weights. */
void adapter_rename_tensor(const Model *model, Tensor *tensor);
