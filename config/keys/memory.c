/* The keys that say where a run keeps its state and what it recomputes. */
#include "config/keys/row.h"

static const KeyRange LAYERS = {0, INT32_MAX, "a whole number of layers, or all", false};
static const KeyRange BYTES = {KIB, 0x1p62, "a size with a unit, such as \"7.25GiB\"", true};

/* clang-format off */
#define PLACES CHOICES({"none", PLACE_DEVICE}, {"cpu", PLACE_HOST}, {"nvme", PLACE_DISK})
#define ON_HOST CHOICES({"true", PLACE_HOST}, {"false", PLACE_DEVICE})
/* clang-format on */

static const char *recomputes(const Config *config) {
    return unless(config->memory.recompute, "recomputation is off");
}

static const char *offloads_optimizer(const Config *config) {
    return unless(config->memory.optimizer_place != PLACE_DEVICE,
                  "the offload block names no device");
}

static const char *offloads_weights(const Config *config) {
    return unless(config->memory.weight_place != PLACE_DEVICE, "the offload block names no device");
}

static const char *offloads_to_disk(const Config *config) {
    return unless(config->memory.optimizer_place == PLACE_DISK ||
                      config->memory.weight_place == PLACE_DISK,
                  "no offload device is nvme");
}

/* clang-format off */
const ConfigKey memory_keys[] = {
    SET("memory", memory_mode, FREE, RUN | PLAN | PREDICT,
        "auto adds the settings that make the run fit (auto)",
        CHOICES({"auto", MEMORY_AUTO}, {"manual", MEMORY_MANUAL})),
    SET("device_memory_limit", device_memory_limit, FREE, RUN | PLAN | SWEEP | PREDICT,
        "such as 7.25GiB (what is free)", RANGE(BYTES)),
    SET("card", card, FREE, PLAN, "plan for this GPU, such as \"RTX 3060\" (the one that is here)"),
    SET("host_memory_limit", host_memory_limit, FREE, RUN | PLAN | SWEEP | PREDICT,
        "such as 32GiB (what is free)", RANGE(BYTES)),
    SET("gradient_checkpointing activation_checkpointing activation_checkpointing.enabled",
        memory.recompute, FREE, TRAIN | PLAN,
        "recompute layers in the backward pass (true if the block is there)"),
    SET("activation_checkpointing.layers", memory.recompute_layers, FREE, TRAIN | PLAN,
        "how many to recompute (all)", RANGE(LAYERS), CHOICES({"all", ALL_LAYERS}),
        WHEN(recomputes), DEFAULT(all)),
    SET("activation_checkpointing.cpu_checkpointing", memory.host_checkpoints, FREE, TRAIN | PLAN,
        "keep recomputed layers' inputs in host memory (false)", WHEN(recomputes)),
    SET("accumulation_order", memory.accumulation_order, FREE, TRAIN | PLAN,
        "layer_major moves offloaded weights and gradients once a step (auto)",
        CHOICES({"auto", ORDER_AUTO}, {"batch_major", ORDER_BATCH_MAJOR},
                {"layer_major", ORDER_LAYER_MAJOR})),
    SET("zero_optimization.stage", zero_stage, FREE, TRAIN | PLAN,
        "share out over ranks: 1 optimizer state, 2 also gradients, 3 also weights (0)",
        CHOICES({"0", 0}, {"1", 1}, {"2", 2}, {"3", 3})),
    SET("zero_optimization", zero_stage, FREE, TRAIN | PLAN, NULL,
        CHOICES({"true", 1}, {"false", 0})),
    SET("zero_optimization.offload_optimizer.device", memory.optimizer_place, FREE, TRAIN | PLAN,
        "where master weights and moments live (none: on the device)", PLACES),
    SET("zero_optimization.cpu_offload", memory.optimizer_place, FREE, TRAIN | PLAN, NULL, ON_HOST),
    SET("zero_optimization.offload_optimizer.ratio", memory.ratio, FREE, TRAIN | PLAN,
        "the share of them that is offloaded (1)", RANGE(SHARE), WHEN(offloads_optimizer),
        DEFAULT(1)),
    SET("zero_optimization.offload_optimizer.delayed_update", memory.delayed_update, NOTED,
        TRAIN | PLAN,
        "overlap the update with the next step, one step stale (false)", WHEN(offloads_optimizer),
        THROUGH("delayed_update")),
    SET("zero_optimization.offload_optimizer.nvme_path", memory.optimizer_path, FREE, RUN | PLAN,
        "the folder for nvme (offload_param's)", WHEN(offloads_to_disk), PATH),
    SET("zero_optimization.offload_optimizer.pin_memory", raw.pin_optimizer, FREE, TRAIN,
        "pin host buffers (true)", WHEN(offloads_optimizer), DEFAULT(true)),
    SET("zero_optimization.offload_param.device", memory.weight_place, FREE, RUN | PLAN | PREDICT,
        "where weights wait between uses (none: on the device)", PLACES),
    SET("zero_optimization. cpu_offload_param cpu_offload_params", memory.weight_place, FREE,
        RUN | PLAN, NULL, ON_HOST),
    SET("zero_optimization.offload_param.nvme_path", memory.weight_path, FREE,
        RUN | PLAN | PREDICT,
        "the folder for nvme (offload_optimizer's)", WHEN(offloads_to_disk), PATH),
    SET("zero_optimization.offload_param.pin_memory", raw.pin_weights, FREE, RUN,
        "pin host buffers (true)", WHEN(offloads_weights), DEFAULT(true)),
    {0},
};
/* clang-format on */
