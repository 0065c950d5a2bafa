#include "run/saving/saved_state.h"

#include <math.h>

#include "model/hf/adapter/adapter.h"

SavedArrays saved_arrays(const Config *config, const Model *model, bool only_model) {
    const char *weights = model_has_lora(model) ? ADAPTER_WEIGHTS_FILE : "model.safetensors";
    SavedArrays arrays = {{{ARRAY_MASTER, weights}}, 1};
    if (only_model)
        return arrays;
    const RuleKind rule = config->optimizer.kind;
    if (rule_moments(rule) > 0)
        arrays.items[arrays.count++] = (SavedArray){ARRAY_MOMENT_1, "moment-1.safetensors"};
    if (rule_moments(rule) > 1)
        arrays.items[arrays.count++] = (SavedArray){ARRAY_MOMENT_2, "moment-2.safetensors"};
    if (rule == RULE_ADAFACTOR)
        arrays.items[arrays.count++] = (SavedArray){ARRAY_FACTORS, "factors.safetensors"};
    if (config->memory.delayed_update)
        arrays.items[arrays.count++] = (SavedArray){ARRAY_DELAYED, "delayed.safetensors"};
    return arrays;
}

typedef struct {
    const char *key;
    int64_t offset;
    bool real;
} Field;

/* clang-format off */
#define FIELD(key, member) \
    {key, offsetof(SavedState, member), _Generic(((SavedState *)0)->member, double: 1, int64_t: 0)}
/* clang-format on */

static const Field FIELDS[] = {
    FIELD("step", progress.step),
    FIELD("applied", progress.applied),
    FIELD("skipped_in_a_row", progress.skipped_in_a_row),
    FIELD("bad_losses_in_a_row", progress.bad_losses_in_a_row),
    FIELD("loss_scale", progress.scaler.scale),
    FIELD("scaler_patience", progress.scaler.patience),
    FIELD("scaler_clean_steps", progress.scaler.clean_steps),
    FIELD("loss_sum", progress.loss),
    FIELD("loss_count", progress.losses),
    FIELD("samples", progress.samples),
    FIELD("flops", progress.flops),
    FIELD("seconds", progress.seconds),
    FIELD("best_step", best.step),
    FIELD("best_metric", best.value),
    FIELD("evaluations_without_gain", best.stale),
    FIELD("ranks", split.ranks),
    FIELD("micro_batch_asked", split.asked),
    FIELD("micro_batch", split.used),
};

void saved_state_put(JsonWriter *out, const SavedState *state) {
    json_put_bool(out, "only_model", state->only_model);
    if (state->log_offset)
        json_put_int(out, "log_offset", state->log_offset);
    for (const Field *field = FIELDS; field < FIELDS + COUNT_OF(FIELDS); field++) {
        const void *value = bytes_after(state, field->offset);
        if (field->real)
            json_put_double(out, field->key, *(const double *)value);
        else
            json_put_int(out, field->key, *(const int64_t *)value);
    }
}

static bool read_field(const Json *value, const Field *field, SavedState *state) {
    double *real = bytes_after(state, field->offset);
    int64_t *whole = bytes_after(state, field->offset);
    return field->real ? json_to_double(value, real) && isfinite(*real)
                       : json_to_int(value, whole) && *whole >= 0 && *whole < INT64_MAX / 2;
}

bool saved_state_read(const Json *root, SavedState *state, Error *error) {
    const Json *only_model = json_get(root, "only_model");
    *state = (SavedState){.only_model = json_is(only_model, JSON_BOOL) && only_model->boolean};
    for (const Field *field = FIELDS; field < FIELDS + COUNT_OF(FIELDS); field++)
        if (!read_field(json_get(root, field->key), field, state))
            return input_error(error, "its state.json has no valid %s", field->key);
    const Json *log_offset = json_get(root, "log_offset");
    if (log_offset && !(json_to_int(log_offset, &state->log_offset) && state->log_offset >= 0))
        return input_error(error, "its state.json has no valid log_offset");
    return json_is(json_get(root, "run"), JSON_OBJECT) ||
           input_error(error, "its state.json does not describe its run");
}
