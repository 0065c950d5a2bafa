/* Opens a run's tokenizer, and fits it to the model and the task. */
#pragma once

#include "config/config.h"
#include "data/spec.h"
#include "model/hf/folder.h"

/* Loads the tokenizer that the config names, or else the model's own, into `*tokenizer`, which the
 * caller frees even on failure. Files of token ids need no tokenizer, so it stays NULL for a model
 * that has none. `folder` may be NULL. Updates the vocabulary's size and the lengths in `spec`. */
MUST_CHECK bool tokenizer_open_for_run(const Config *config, const ModelFolder *folder,
                                       DataSpec *spec, Tokenizer **tokenizer, Error *error);
