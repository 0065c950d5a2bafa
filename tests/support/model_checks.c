#include "tests/support/model_checks.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "tests/support/check.h"

double run_examples(ModelFixture *fixture, FixtureMode mode) {
    return model_fixture_run(fixture, mode, fixture->examples, FIXTURE_EXAMPLES);
}

float *copy_gradients(const ModelFixture *fixture) {
    const Model *model = fixture->model;
    float *all = NEW(float, model_parameters(model)), *to = all;
    for (int s = 0; s < model->trainable_span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &model->spans[s].tensors[t];
            int64_t count = tensor->rows * tensor->columns;
            dtype_to_floats(model->type,
                            dtype_at(model->type, fixture->gradients[s], tensor->offset), to,
                            count);
            to += count;
        }
    return all;
}

double vector_norm(const float *values, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    return sqrt(squares);
}

double gradient_error(const ModelFixture *fixture, float *got, float *want) {
    int64_t count = model_parameters(fixture->model);
    for (int64_t i = 0; i < count; i++)
        got[i] -= want[i];
    double result = vector_norm(got, count) / vector_norm(want, count);
    free(got);
    free(want);
    return result;
}

static double loss_along(ModelFixture *fixture, float *weights, const float *direction,
                         int64_t count, double step) {
    float *before = memcpy(NEW(float, count), weights, (size_t)count * sizeof(float));
    for (int64_t i = 0; i < count; i++)
        weights[i] += (float)(step * direction[i]);
    double loss = run_examples(fixture, FIXTURE_TRAIN);
    memcpy(weights, before, (size_t)count * sizeof(float));
    free(before);
    return loss;
}

/* The direction is half the gradient's own, so that the slope stands clear of rounding, and half
 * random, so that a missing part of the gradient shows. */
static void check_slope(ModelFixture *fixture, const Tensor *tensor, float *weights,
                        const float *gradient) {
    const double STEP = 4e-3;
    int64_t count = tensor->rows * tensor->columns;
    double length = vector_norm(gradient, count), claimed = 0;
    float *direction = NEW(float, count);
    for (int64_t i = 0; i < count; i++) {
        double sign = random_at((uint64_t)tensor->offset, (uint64_t)i) & 1 ? 1 : -1;
        direction[i] = (float)(gradient[i] / (length + 1e-9) + sign / sqrt((double)count)) / 2;
        claimed += (double)direction[i] * gradient[i];
    }
    double measured = (loss_along(fixture, weights, direction, count, STEP) -
                       loss_along(fixture, weights, direction, count, -STEP)) /
                      (2 * STEP);
    free(direction);
    if (!(fabs(measured - claimed) <= 0.01 * length + 2e-3))
        FAIL("%s, %s: the slope is %g, and backward says %g", tensor->name,
             family_name(fixture->model->architecture.family), measured, claimed);
}

void check_slopes(ModelFixture *fixture) {
    float *gradients = copy_gradients(fixture);
    const float *gradient = gradients;
    for (int s = 0; s < fixture->model->trainable_span_count; s++)
        for (int t = 0; t < fixture->model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &fixture->model->spans[s].tensors[t];
            check_slope(fixture, tensor, (float *)fixture->weights[s] + tensor->offset, gradient);
            gradient += tensor->rows * tensor->columns;
        }
    free(gradients);
}

void check_adds_nothing(ModelFixture *fixture, int32_t count) {
    CHECK_INT(batch_measure(fixture->model, fixture->examples, count).labels, 0);
    CHECK(model_fixture_run(fixture, FIXTURE_EVALUATE, fixture->examples, count) == 0);
    CHECK(model_fixture_run(fixture, FIXTURE_TRAIN, fixture->examples, count) == 0);
    float *gradients = copy_gradients(fixture);
    CHECK(vector_norm(gradients, model_parameters(fixture->model)) == 0);
    free(gradients);
}
