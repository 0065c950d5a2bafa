/* The keys that choose what trains: freezing, layer-wise rates and LoRA. The LoRA keys have TRL's
 * names and PEFT's defaults. Whether they have an effect depends on whether the model is an
 * adapter, so run/tuning.c notes that. */
#include "config/keys/row.h"

static const KeyRange DECAY = {DBL_MIN, 1, "a number above 0, and at most 1", false};
static const KeyRange RANK = {1, LORA_MOST_RANK, "a whole number from 1 to 4096", false};
static const KeyRange ALPHA = {DBL_MIN, LORA_MOST_ALPHA, "a number above 0, and at most 1e6",
                               false};
static const KeyRange DROPOUT = {0, 1 - FLT_EPSILON, "a number from 0 to below 1", false};

static const char *saves_model(const Config *config) {
    return unless(config->save_model || !config->do_train, "save_model is off");
}

/* clang-format off */
const ConfigKey tuning_keys[] = {
    SET("freeze", tuning.freeze, BINDING, TRAIN | PLAN | SWEEP,
        "parts of the names of tensors that do not train, with * for any text", .list = true,
        THROUGH("trainable tensors")),
    SET("freeze_layers", tuning.frozen_layers, BINDING, TRAIN | PLAN | SWEEP,
        "freeze the embeddings and this many layers above them", RANGE(NATURAL),
        THROUGH("trainable tensors")),
    SET("layerwise_lr_decay", tuning.layerwise_lr_decay, NOTED, TRAIN | PLAN,
        "each layer's learning rate, as a share of that of the one above (1)", RANGE(DECAY),
        DEFAULT(1)),
    SET("use_peft", use_peft, BINDING, TRAIN | PLAN | SWEEP,
        "train LoRA adapters and the head, and freeze the rest (false)", THROUGH("LoRA")),
    SET("lora_r", tuning.lora.rank, BINDING, TRAIN | PLAN | SWEEP, "an adapter's rank (8)",
        RANGE(RANK), DEFAULT(8), THROUGH("LoRA")),
    SET("lora_alpha", tuning.lora.alpha, BINDING, TRAIN,
        "an adapter's output is scaled by this over lora_r (8)", RANGE(ALPHA), DEFAULT(8),
        THROUGH("LoRA")),
    SET("use_rslora", tuning.lora.is_rank_stabilized, BINDING, TRAIN,
        "divide by the square root of lora_r instead (false)", THROUGH("LoRA")),
    SET("lora_dropout", tuning.lora.dropout, NOTED, TRAIN | PLAN | SWEEP,
        "dropout on an adapter's input (0)", RANGE(DROPOUT)),
    SET("lora_target_modules", tuning.lora.targets, BINDING, TRAIN | PLAN | SWEEP,
        "the linear layers that get adapters, or all-linear (queries and values)", .list = true,
        THROUGH("trainable tensors")),
    SET("lora_modules_to_save", tuning.lora.modules_to_save, BINDING, TRAIN | PLAN | SWEEP,
        "modules that train whole beside the adapters and the head", .list = true,
        THROUGH("trainable tensors")),
    SET("merge_lora", merge_lora, FREE, RUN,
        "also write the whole model, with the adapters in it, to merged/ (false)",
        WHEN(saves_model)),
    SET("base_model_name_or_path", base_model_name_or_path, FREE, ALL | PREDICT,
        "the model under an adapter (the one that the adapter names)", PATH),
    IGNORE("lora_task_type", "the run's task decides it"),
    REFUSE("use_dora lora_target_parameters",
           "Ballast trains plain LoRA and rsLoRA on linear layers; remove the key"),
    {0},
};
/* clang-format on */
