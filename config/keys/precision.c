/* The keys that choose the compute type, and those of fp16's loss scaler. */
#include "config/keys/row.h"

static const KeyRange POWER = {0, 126, "a whole number from 0 to 126", false};

static const char *uses_fp16(const Config *config) {
    return unless(config->precision == DTYPE_F16, "fp16 is off");
}

static const char *scale_is_dynamic(const Config *config) {
    return unless(config->scaler.fixed_scale == 0, "the loss scale is fixed");
}

/* clang-format off */
const ConfigKey precision_keys[] = {
    SET("precision", raw.precision, NOTED, RUN | PLAN | SWEEP | PREDICT,
        "the compute type; auto takes the GPU's best 16-bit type (fp32)",
        CHOICES({"auto", PRECISION_AUTO}, {"fp32", PRECISION_FP32}, {"fp16", PRECISION_FP16},
                {"bf16", PRECISION_BF16}, ALSO, {"float32", PRECISION_FP32}, {"32",
        PRECISION_FP32},
                {"float16", PRECISION_FP16}, {"16", PRECISION_FP16}, {"16-mixed", PRECISION_FP16},
                {"bfloat16", PRECISION_BF16}, {"bf16-mixed", PRECISION_BF16}),
        THROUGH("precision")),
    SET("tf32", tf32, NOTED, RUN | PLAN | SWEEP | PREDICT,
        "in fp32, run matmuls and attention on tensor cores, with a 10-bit mantissa (false)"),
    SET("fp16 fp16.enabled", raw.fp16, NOTED, RUN | PLAN | SWEEP | PREDICT,
        "compute in fp16, with loss scaling (false)", THROUGH("precision")),
    SET("bf16 bf16.enabled bfloat16 bfloat16.enabled", raw.bf16, NOTED,
        RUN | PLAN | SWEEP | PREDICT,
        "compute in bf16 (false)", THROUGH("precision")),
    SET("fp8 fp8.enabled", fp8, NOTED, RUN | PLAN | SWEEP,
        "fp16, but the layers train with 8-bit matmuls (false)", THROUGH("precision")),
    SET("fp16.loss_scale loss_scale", scaler.fixed_scale, NOTED, TRAIN | SWEEP,
        "a fixed scale, or 0 for one that adapts (0)", RANGE(NOT_NEGATIVE), WHEN(uses_fp16),
        THROUGH("fixed loss scale")),
    SET("fp16.initial_scale_power", scaler.initial_power, NOTED, TRAIN,
        "the scale starts at 2 to this (16)", RANGE(POWER), WHEN(uses_fp16, scale_is_dynamic)),
    SET("fp16.loss_scale_window", scaler.window, NOTED, TRAIN,
        "clean steps between doublings (1000)", RANGE(LONG_COUNT),
        WHEN(uses_fp16, scale_is_dynamic)),
    SET("fp16.hysteresis", scaler.hysteresis, NOTED, TRAIN,
        "overflows that it takes to start halving (2)", RANGE(COUNT),
        WHEN(uses_fp16, scale_is_dynamic)),
    SET("fp16.consecutive_hysteresis", scaler.consecutive, NOTED, TRAIN,
        "a clean step forgives earlier overflows (false)", WHEN(uses_fp16, scale_is_dynamic)),
    SET("fp16.min_loss_scale", scaler.min_scale, NOTED, TRAIN,
        "the floor; overflow there ends the run (1)", RANGE(NOT_NEGATIVE),
        WHEN(uses_fp16, scale_is_dynamic)),
    {0},
};
/* clang-format on */
