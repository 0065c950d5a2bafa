#include "tests/support/runs/distance.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "checkpoint/formats/safetensors.h"
#include "tests/support/runs/runs.h"

/* Keeps the larger of the two, and returns whether that is `distance`. A NaN counts as largest. */
static bool worsen(double *worst, double distance) {
    const bool worse = !(distance <= *worst) && !isnan(*worst);
    *worst = worse ? distance : *worst;
    return worse;
}

static double log_distance(const Json *log, const Json *reference) {
    static const char *const exact[] = {"step", "samples", "tokens", "eval_samples"};
    static const char *const rounded[] = {"loss", "grad_norm", "eval_loss"};
    double worst = 0, b;
    CHECK_INT(log->length, reference->length);
    for (size_t line = 0; line < log->length; line++) {
        const Json *got = &log->items[line], *want = &reference->items[line];
        if (json_get(want, "skipped"))
            CHECK_INT(json_at(got, "skipped")->boolean, json_at(want, "skipped")->boolean);
        for (int i = 0; i < COUNT_OF(exact); i++)
            if (json_to_double(json_get(want, exact[i]), &b))
                CHECK_NEAR(number_at(got, exact[i]), b, 0);
        for (int i = 0; i < COUNT_OF(rounded); i++)
            if (json_to_double(json_get(want, rounded[i]), &b))
                worsen(&worst, fabs(number_at(got, rounded[i]) - b) / b);
    }
    return worst;
}

static Safetensors *open_model(const char *folder) {
    Safetensors *model = safetensors_open(test_format("%s/model.safetensors", folder), &test_error);
    CHECK_OK(model);
    return model;
}

/* The model's tensor of the same name as `like`, or zeros without a model. The caller frees it. */
static float *read_values(const Safetensors *model, const StoredTensor *like) {
    float *values = NEW(float, like->count);
    if (model) {
        const StoredTensor *tensor = safetensors_find(model, like->name);
        CHECK(tensor && tensor->count == like->count);
        CHECK_OK(safetensors_read(tensor, 0, tensor->count, values, &test_error));
    }
    return values;
}

/* These biases add a constant to the inputs of a softmax, which ignores it, so only rounding moves
 * them. One of them belongs to the last layer's norm, which is known by having no layer above. */
static bool has_no_true_gradient(const Safetensors *model, const char *name) {
    static const char layers[] = ".encoder.layer.";
    const bool is_modernbert = safetensors_find(model, "head.dense.weight") != NULL;
    const char *answer_bias = is_modernbert ? "classifier.bias" : "qa_outputs.bias";
    if (strstr(name, "key.bias") || strstr(name, "attn.k.bias") ||
        strstr(name, "pos_key_proj.bias") || strcmp(name, answer_bias) == 0)
        return true;
    const char *stack = strstr(name, layers);
    if (!stack)
        return false;
    char *rest;
    const int prefix = (int)(stack - name) + (int)strlen(layers);
    const long layer = strtol(name + prefix, &rest, 10);
    return strcmp(rest, ".output.LayerNorm.bias") == 0 &&
           !safetensors_find(model, test_format("%.*s%ld%s", prefix, name, layer + 1, rest));
}

static double relative(double difference_squares, double size_squares) {
    return difference_squares == 0 ? 0 : sqrt(difference_squares / size_squares);
}

Distance distance_between_updates(const char *folder, const char *reference, const char *start) {
    Distance distance = {.step = log_distance(read_log(folder), read_log(reference)),
                         .worst_tensor = "none"};
    Safetensors *got = open_model(folder), *want = open_model(reference);
    Safetensors *origin = start ? open_model(start) : NULL;
    CHECK_INT(got->count, want->count);
    double all_differences = 0, all_sizes = 0;
    for (const StoredTensor *t = want->tensors; t < want->tensors + want->count; t++) {
        if (has_no_true_gradient(want, t->name))
            continue;
        float *a = read_values(got, t), *b = read_values(want, t), *before = read_values(origin, t);
        double difference = 0, size = 0;
        for (int64_t i = 0; i < t->count; i++) {
            difference += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
            size += ((double)b[i] - before[i]) * ((double)b[i] - before[i]);
        }
        if (worsen(&distance.tensor, relative(difference, size)))
            distance.worst_tensor = test_format("%s", t->name);
        all_differences += difference;
        all_sizes += size;
        free(a);
        free(b);
        free(before);
    }
    distance.model = relative(all_differences, all_sizes);
    safetensors_close(got);
    safetensors_close(want);
    safetensors_close(origin);
    return distance;
}

Distance distance_between(const char *folder, const char *reference) {
    return distance_between_updates(folder, reference, NULL);
}
