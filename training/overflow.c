#include "training/overflow.h"

#include <math.h>

#include "base/alloc.h"

/* A finding is one number that grows along the step, so the first on any rank is the least. It
 * counts passes of units, forward and then backward, and within one pass these checks: */
typedef enum { CHECK_TIED, CHECK_TRAINABLE, CHECK_FROZEN, CHECK_OUTPUT, CHECK_COUNT } Check;
enum { TENSORS_PER_CHECK = 1 << 10, FINDINGS_PER_PASS = CHECK_COUNT * TENSORS_PER_CHECK };
#define NOTHING INT64_MAX

struct OverflowWatch {
    Engine *engine;
    const Model *model;
    UnitObserver observer;
    int64_t first;
};

static int64_t finding_of(int64_t pass, Check check, int tensor) {
    return pass * FINDINGS_PER_PASS + (int64_t)check * TENSORS_PER_CHECK + tensor;
}

static int span_checked(const Model *model, const Unit *unit, Check check) {
    return check == CHECK_TIED        ? model->tied_span
           : check == CHECK_TRAINABLE ? unit->trainable_span
                                      : unit->frozen_span;
}

static bool is_finite(Device *device, DType type, const void *array, int64_t count) {
    enum { PIECE = 1 << 18 };
    void *raw = NEW(float, PIECE);
    float *values = NEW(float, PIECE);
    bool finite = true;
    for (int64_t done = 0; finite && done < count; done += PIECE) {
        const int64_t piece = min64(PIECE, count - done);
        device_copy(device, STREAM_COMPUTE, raw, dtype_at(type, array, done),
                    piece * dtype_size(type));
        device_finish(device);
        dtype_to_floats(type, raw, values, piece);
        for (int64_t i = 0; i < piece; i++)
            finite &= isfinite(values[i]) != 0;
    }
    free(values);
    free(raw);
    return finite;
}

static void check_array(OverflowWatch *watch, int64_t finding, const Pass *pass, DType type,
                        const void *array, int64_t count) {
    if (finding < watch->first && !is_finite(pass->device, type, array, count))
        watch->first = finding;
}

/* `array` is NULL if the pass has none. */
static void check_span(OverflowWatch *watch, int64_t finding, const Pass *pass, int span,
                       DType type, const void *array) {
    for (int t = 0; array && t < watch->model->spans[span].tensor_count; t++) {
        const Tensor *tensor = &watch->model->spans[span].tensors[t];
        check_array(watch, finding + t, pass, type, dtype_at(type, array, tensor->offset),
                    tensor->rows * tensor->columns);
    }
}

static void after_forward(void *context, int index, const Pass *pass) {
    OverflowWatch *watch = context;
    const Model *model = watch->model;
    const Unit *unit = &model->units[index];
    const void *const weights[] = {[CHECK_TIED] = index == 0 ? pass->tied : NULL,
                                   [CHECK_TRAINABLE] = pass->trainable,
                                   [CHECK_FROZEN] = pass->frozen};
    for (Check check = 0; check < CHECK_OUTPUT; check++)
        check_span(watch, finding_of(index, check, 0), pass, span_checked(model, unit, check),
                   model->type, weights[check]);

    const DType type = unit->ends_residual ? model->type : model_residual_type(model);
    if (pass->output)
        check_array(watch, finding_of(index, CHECK_OUTPUT, 0), pass, type, pass->output,
                    unit->output_bytes(model, &pass->batch->shape) / dtype_size(type));
}

static void after_backward(void *context, int index, const Pass *pass) {
    OverflowWatch *watch = context;
    const Model *model = watch->model;
    const Unit *unit = &model->units[index];
    const int64_t number = 2 * (int64_t)model->unit_count - 1 - index;
    check_span(watch, finding_of(number, CHECK_TRAINABLE, 0), pass, unit->trainable_span,
               model->type, pass->gradients);
    if (unit->uses_tied)
        check_span(watch, finding_of(number, CHECK_TIED, 0), pass, model->tied_span, DTYPE_F32,
                   pass->tied_gradients);
}

OverflowWatch *overflow_watch_begin(Engine *engine, const Model *model) {
    OverflowWatch *watch = NEW(OverflowWatch, 1);
    *watch = (OverflowWatch){engine, model, {after_forward, after_backward, watch}, NOTHING};
    engine_observe(engine, &watch->observer);
    return watch;
}

static bool explain(const Model *model, int64_t finding, bool loss_was_finite, Error *error) {
    const char *cure = model->type == DTYPE_F16 ? "try bf16, whose range is that of fp32"
                                                : "try a lower learning_rate or more warmup_steps";
    const int64_t pass = finding / FINDINGS_PER_PASS, count = model->unit_count;
    const Check check = (Check)(finding % FINDINGS_PER_PASS / TENSORS_PER_CHECK);
    const bool forward = pass < count;
    if (!forward && !loss_was_finite)
        return system_error(error,
                            "the first overflow is in the loss, at the %s; check the labels, or %s",
                            model->units[count - 1].name, cure);
    if (finding == NOTHING)
        return system_error(error, "each layer is finite, but a sum of their gradients is not; %s",
                            cure);

    const Unit *unit = &model->units[forward ? pass : 2 * count - 1 - pass];
    if (check == CHECK_OUTPUT)
        return system_error(error, "the first overflow is in the output of %s; %s", unit->name,
                            cure);
    const Span *span = &model->spans[span_checked(model, unit, check)];
    const char *tensor = span->tensors[finding % TENSORS_PER_CHECK].name;
    if (forward)
        return system_error(
            error,
            "the first overflow is in the weights of %s, in %s, which is not finite in %s; "
            "check the model's file, or %s",
            unit->name, tensor, dtype_name(model->type), cure);
    return system_error(error, "the first overflow is in the gradient of %s, in %s; %s%s",
                        unit->name, tensor, cure,
                        model->type == DTYPE_F16 ? ", or a lower loss scale" : "");
}

bool overflow_watch_explain(OverflowWatch *watch, Ranks *ranks, bool loss_was_finite,
                            Error *error) {
    const Model *model = watch->model;
    int64_t finding = watch->first;
    engine_observe(watch->engine, NULL);
    free(watch);
    ranks_min(ranks, &finding, 1);
    return explain(model, finding, loss_was_finite, error);
}
