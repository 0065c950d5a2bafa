#include "run/tuning.h"

#include <string.h>

#include "base/log.h"

/* A plan with no data at all is that of a training run. */
static bool trains(const Config *config) {
    return config->do_train || !(config->do_eval || config->do_predict);
}

bool run_has_lora(const Config *config, const ModelFolder *folder) {
    return (folder && folder->adapter) || (config->use_peft && trains(config));
}

static void note_lora_shape(const Config *config, const char *reason) {
    const LoraSettings *lora = &config->tuning.lora;
    const void *const fields[] = {&lora->rank, &lora->alpha, &lora->is_rank_stabilized,
                                  (const void *)&lora->targets,
                                  (const void *)&lora->modules_to_save};
    for (int i = 0; i < COUNT_OF(fields); i++)
        config_note_no_effect(config, fields[i], reason);
}

static Tuning asked_for(const Config *config) {
    static const char NO_LORA[] = "use_peft is off, and the model is no adapter";
    Tuning tuning = trains(config) ? config->tuning : (Tuning){0};
    tuning.freezes_layers =
        trains(config) && config_is_given(config, &config->tuning.frozen_layers);
    if (!run_has_lora(config, NULL)) {
        tuning.lora = (LoraSettings){0};
        note_lora_shape(config, NO_LORA);
        config_note_no_effect(config, &config->tuning.lora.dropout, NO_LORA);
        config_note_no_effect(config, &config->merge_lora, NO_LORA);
    }
    return tuning;
}

/* Only what leaves the adapter's tensors and function as they are can be changed. */
static Tuning of_adapter(const Config *config, const AdapterFolder *adapter) {
    static const char DECIDES[] = "the adapter that is loaded decides that";
    const Tuning *asked = &config->tuning;
    Tuning tuning = {.layerwise_lr_decay = trains(config) ? asked->layerwise_lr_decay : 1,
                     .lora = adapter->lora};
    if (config_is_given(config, &asked->lora.dropout) && trains(config))
        tuning.lora.dropout = asked->lora.dropout;
    note_lora_shape(config, DECIDES);
    config_note_no_effect(config, (const void *)&asked->freeze, DECIDES);
    config_note_no_effect(config, &asked->frozen_layers, DECIDES);
    return tuning;
}

bool run_tuning_settle(RunTuning *tuning, const Config *config, const ModelFolder *folder,
                       const Architecture *architecture, ModelOptions *options, Error *error) {
    if (folder->adapter && config->do_train && !config->use_peft &&
        config_is_given(config, &config->use_peft))
        return input_error(
            error,
            "use_peft is off, but %s is an adapter; to train every weight, write the "
            "whole model with merge_lora and start from that",
            folder->adapter->path);
    Tuning settled = folder->adapter ? of_adapter(config, folder->adapter) : asked_for(config);
    if (settled.lora.rank && !folder->path && config->do_train && config->save_model &&
        !config->merge_lora)
        log_warning("the base model is random and is not saved, so the adapter will be of no use "
                    "alone; add merge_lora");
    if (settled.lora.rank) {
        Model *plain = model_new(architecture, options, error);
        const bool ok =
            plain && lora_modules_settle(folder, plain, &settled.lora, &tuning->modules, error);
        model_free(plain);
        if (!ok)
            return false;
        settled.lora.targets = tuning->modules.targets;
        settled.lora.modules_to_save = tuning->modules.modules_to_save;
    }
    options->tuning = settled;
    return true;
}

bool run_tuning_check_base(RunTuning *tuning, const ModelFolder *folder, const Model *model,
                           const WeightSource *source, Error *error) {
    if (!model_has_frozen_tensors(model))
        return true;
    if (!weight_source_frozen_checksum(source, &tuning->frozen, error))
        return false;
    /* Another task freezes another number of values, and then the checksums say nothing. */
    const char *now = tuning->frozen.text;
    const char *then = json_text(json_get(folder->config, FROZEN_WEIGHTS_KEY));
    if (folder->adapter && then && strncmp(then, now, strcspn(now, ",") + 1) == 0 &&
        strcmp(then, now) != 0)
        log_warning("%s was trained on other weights than those that are now in %s, so its results "
                    "will differ; give its own base as base_model_name_or_path",
                    folder->adapter->path, folder->path);
    return true;
}

void run_tuning_free(RunTuning *tuning) {
    lora_modules_free(&tuning->modules);
}
