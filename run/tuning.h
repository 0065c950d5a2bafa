/* What a run trains: joins the config's keys for freezing and LoRA with an adapter that is loaded.
 */
#pragma once

#include "config/config.h"
#include "model/hf/adapter/modules.h"
#include "model/hf/weight_source.h"

/* Starts as zeros, and is freed with run_tuning_free after the model. */
typedef struct {
    LoraModules modules;   /* which the model borrows */
    FrozenChecksum frozen; /* empty until the weights are found, and if nothing is frozen */
} RunTuning;

/* Whether the run's model has adapters, new or loaded. */
bool run_has_lora(const Config *config, const ModelFolder *folder);

/* Sets options->tuning, given the rest of the options, and notes the keys that have no effect. */
MUST_CHECK bool run_tuning_settle(RunTuning *tuning, const Config *config,
                                  const ModelFolder *folder, const Architecture *architecture,
                                  ModelOptions *options, Error *error);

/* Takes the checksum of the frozen weights, and warns if a loaded adapter was trained on others. */
MUST_CHECK bool run_tuning_check_base(RunTuning *tuning, const ModelFolder *folder,
                                      const Model *model, const WeightSource *source, Error *error);

void run_tuning_free(RunTuning *tuning);
