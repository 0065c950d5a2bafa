/* Finds our tensors in Hugging Face's files, which spell their names in several ways. Each family
 * gives its spellings in its TensorNames. */
#pragma once

#include "checkpoint/formats/safetensors.h"
#include "model/model.h"

/* The stored tensor that has one of our names, in any spelling; or NULL. */
const StoredTensor *hf_find_tensor(const Safetensors *files, const Architecture *architecture,
                                   const char *name);

/* The same for the weight of a module, without ever taking a tied table for its twin. */
const StoredTensor *hf_find_weight(const Safetensors *files, const Family *family,
                                   const char *module);

/* The same in an adapter's weights, which may be NULL. */
const StoredTensor *hf_find_in_adapter(const Safetensors *files, const Family *family,
                                       const char *name);

/* Whether a stored tensor that the model did not load is one that it never would: a buffer, or a
 * second name of a tied tensor. */
bool hf_tensor_is_redundant(const Model *model, const char *name);
