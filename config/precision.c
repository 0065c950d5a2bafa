/* Works out the compute type: first from the keys, and then again when the device is known. */
#include "base/log.h"
#include "config/entries.h"

static void set_precision(Config *config, DType type) {
    config->precision = type;
    if (type != DTYPE_F16)
        config->scaler.fixed_scale = 1;
}

static bool resolve_fp16_and_bf16(Config *config, Error *error) {
    if (!config->raw.fp16 || !config->raw.bf16)
        return true;
    ConfigEntry *fp16 = entry_for_field(config, &config->raw.fp16),
                *bf16 = entry_for_field(config, &config->raw.bf16);
    if (fp16->priority == bf16->priority)
        return entry_conflict(fp16, bf16, error);
    config->raw.fp16 = fp16->priority > bf16->priority;
    config->raw.bf16 = !config->raw.fp16;
    entry_override(config->raw.fp16 ? bf16 : fp16, config->raw.fp16 ? fp16 : bf16);
    return true;
}

/* Whether a later source turns off the type that `precision` names, as `--fp16 false` would. */
static bool turned_off_later(Config *config, ConfigEntry *named) {
    const PrecisionChoice choice = config->raw.precision;
    if (choice != PRECISION_FP16 && choice != PRECISION_BF16)
        return false;
    const ConfigEntry *off =
        entry_for_field(config, choice == PRECISION_FP16 ? &config->raw.fp16 : &config->raw.bf16);
    if (!off || off->priority <= named->priority)
        return false;
    entry_override(named, off);
    return true;
}

/* Of `precision` and a switch that is on, the later source wins. Within one source a switch wins
 * over "auto", and any other disagreement is an error. */
static bool resolve_precision_key(Config *config, Error *error) {
    PrecisionChoice *choice = &config->raw.precision;
    ConfigEntry *named = entry_for_field(config, choice);
    if (*choice == PRECISION_NOT_GIVEN)
        return true;
    if (config->raw.fp16 || config->raw.bf16) {
        const PrecisionChoice switched = config->raw.fp16 ? PRECISION_FP16 : PRECISION_BF16;
        ConfigEntry *on =
            entry_for_field(config, config->raw.fp16 ? &config->raw.fp16 : &config->raw.bf16);
        if (switched == *choice)
            return true;
        if (on->priority == named->priority && *choice != PRECISION_AUTO)
            return entry_conflict(named, on, error);
        if (on->priority >= named->priority) {
            entry_override(named, on);
            *choice = switched;
        } else {
            entry_override(on, named);
        }
    } else if (turned_off_later(config, named)) {
        *choice = PRECISION_FP32;
    }
    if (*choice == PRECISION_AUTO && config->fp8)
        *choice = PRECISION_FP16;
    /* "auto" counts as fp16 until the device is known, so that the loss scaler keeps its keys. */
    config->raw.fp16 = *choice == PRECISION_FP16 || *choice == PRECISION_AUTO;
    config->raw.bf16 = *choice == PRECISION_BF16;
    return true;
}

static bool resolve_fp8(Config *config, Error *error) {
    if (!config->fp8 || config->raw.fp16)
        return true;
    const bool other = config->raw.bf16 || config->raw.precision == PRECISION_FP32;
    if (other || entry_for_field(config, &config->raw.fp16))
        return input_error(error,
                           "fp8 needs fp16, whose loss scale keeps gradients in range; set %s",
                           config->raw.bf16 ? "it in place of bf16"
                           : other          ? "it in place of fp32"
                                            : "it too");
    log_note("fp8 turns fp16 on");
    config->raw.fp16 = true;
    return true;
}

bool precision_resolve(Config *config, Error *error) {
    if (!resolve_fp16_and_bf16(config, error) || !resolve_precision_key(config, error) ||
        !resolve_fp8(config, error))
        return false;
    set_precision(config, config->raw.fp16 ? DTYPE_F16 : config->raw.bf16 ? DTYPE_BF16 : DTYPE_F32);
    if (config->scaler.min_scale == 0) {
        log_note("%s is taken as 1, as the scale needs a floor",
                 entry_for_field(config, &config->scaler.min_scale)->label);
        config->scaler.min_scale = 1;
    }
    return true;
}

static void choose_precision(Config *config, DeviceKind kind, const GpuInfo *gpu) {
    const char *why = "which needs no loss scaling";
    if (kind == DEVICE_CPU) {
        set_precision(config, DTYPE_F32);
        why = "as the CPU is no faster in 16 bits";
    } else if (!gpu || gpu_supports(gpu, GPU_MATH_BF16)) {
        set_precision(config, DTYPE_BF16);
    } else {
        why = "as this GPU has no bf16";
    }
    log_note("precision auto chose %s, %s", dtype_name(config->precision), why);
    config_note_unmet(config);
}

static const char *objection_to_tf32(const Config *config, DeviceKind kind, const GpuInfo *gpu) {
    if (config->precision != DTYPE_F32)
        return "it speeds up fp32, and this run computes in 16 bits";
    if (kind == DEVICE_CPU)
        return "it needs a GPU";
    if (gpu && !gpu_supports(gpu, GPU_MATH_TF32))
        return "it needs a GPU from Ampere on (RTX 30 series, A10, A100)";
    return NULL;
}

static void suggest_16_bits(const Config *config, const GpuInfo *gpu) {
    const double gain = gpu_peak_flops(gpu, GPU_MATH_FP16) /
                        gpu_peak_flops(gpu, gpu_math_of(gpu, DTYPE_F32, config->tf32));
    if (gain >= 1.5)
        log_note("computing in fp32; with --precision auto, activations would take half the memory "
                 "and matmuls would be up to %.0f times as fast on this GPU",
                 gain);
    else
        log_note(
            "computing in fp32; with --precision auto, activations would take half the memory");
}

void config_for_device(Config *config, DeviceKind kind, const GpuInfo *gpu) {
    if (config->raw.precision == PRECISION_AUTO)
        choose_precision(config, kind, gpu);
    const char *objection = config->tf32 ? objection_to_tf32(config, kind, gpu) : NULL;
    if (objection) {
        config_note_no_effect(config, &config->tf32, objection);
        config->tf32 = false;
    }
    if (kind == DEVICE_CUDA && gpu && config->precision == DTYPE_F32 &&
        config->raw.precision == PRECISION_NOT_GIVEN)
        suggest_16_bits(config, gpu);
}
