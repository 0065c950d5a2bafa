/* Cases of the ops that read logits. */
#include <inttypes.h>

#include "base/alloc.h"
#include "tests/support/ops/cases.h"

typedef struct {
    int64_t rows, width, stride;
} Logits;

static const Logits VOCABULARIES[] = {
    {0, 8, 8},         {5, 1, 1},         {67, 2, 8},          {33, 3, 3},      {9, 26, 32},
    {130, 37, 37},     {65, 312, 312},    {7, 1024, 1024},     {5, 8200, 8200}, {4, 30522, 30528},
    {3, 30522, 30522}, {3, 32128, 32128}, {2, 250112, 250112}, {70001, 5, 8},   {601, 2001, 2008},
};

/* Large logits overflow a naive exponential, and coarsely rounded ones produce ties. */
static const float *random_logits(OpTest *test, Logits shape, const char *options) {
    test->skewed = has(options, "skewed");
    return INPUT(test, "logits", DTYPE_F32, shape.rows, shape.width, .stride = shape.stride,
                 .mean = has(options, "high") ? 96 : 0, .std = 3,
                 .step = has(options, "ties") ? 2 : 0);
}

static const char *logits_label(DType type, Logits shape) {
    return case_label((TypePair){type, type}, (RowShape){.rows = shape.rows, .width = shape.width});
}

static Loss loss_of(OpTest *test, DType type, Logits shape, const char *options) {
    Loss loss = {.rows = shape.rows, .width = shape.width, .stride = shape.stride, .type = type};
    const float weight = 48;
    loss.weight = INPUT(test, "weight", DTYPE_F32, 1, 1, .data = &weight);
    loss.logits = random_logits(test, shape, options);
    loss.total =
        UPDATED(test, "total", DTYPE_F32, 1, 1, .holds = HOLDS_DOUBLES, .data = &(double){2.5});
    if (!has(options, "no-gradient"))
        loss.dlogits = OUTPUT(test, "dlogits", type, shape.rows, shape.stride,
                              .typical = weight / (double)shape.width);
    return loss;
}

/* The caller frees them. */
static int32_t *random_labels(Logits shape) {
    int32_t *labels = NEW(int32_t, shape.rows + 1);
    for (int64_t row = 0; row < shape.rows; row++) {
        int64_t any = random_below(random_at(1, (uint64_t)row), shape.width);
        labels[row] = (int32_t)(row == 0       ? shape.width - 1
                                : row % 5 == 2 ? -100
                                : row == 3     ? 0
                                               : any);
    }
    return labels;
}

static void cross_entropy_case(OpTest *test, DType type, Logits shape, const char *options) {
    int32_t *labels = random_labels(shape);
    OP_CASE(test, shape.rows * shape.width, "cross_entropy %s/%" PRId64 " %s",
            logits_label(type, shape), shape.stride, options) {
        CrossEntropy op = {.loss = loss_of(test, type, shape, options),
                           .smoothing = has(options, "smoothing") ? 0.1f : 0};
        op.labels = op_test_ints(test, "labels", labels, shape.rows);
        if (has(options, "best"))
            op.best = OUTPUT(test, "best", DTYPE_F32, shape.rows, 1, .holds = HOLDS_INT32);
        op_cross_entropy(test->device, &op);
    }
    free(labels);
}

/* From 0 to 1.5, and the second is 0. The caller frees them. */
static float *random_class_weights(int64_t count) {
    float *weights = NEW(float, count);
    for (int64_t c = 0; c < count; c++)
        weights[c] = c == 1 ? 0 : (float)(0.25 + 1.25 * random_unit(random_at(3, (uint64_t)c)));
    return weights;
}

static void weighted_entropy_case(OpTest *test, DType type, Logits shape, const char *options) {
    int32_t *labels = random_labels(shape);
    float *weights = random_class_weights(shape.width);
    OP_CASE(test, shape.rows * shape.width, "weighted_cross_entropy %s/%" PRId64 " %s",
            logits_label(type, shape), shape.stride, options) {
        WeightedCrossEntropy op = {.loss = loss_of(test, type, shape, options),
                                   .smoothing = has(options, "smoothing") ? 0.1f : 0};
        op.labels = op_test_ints(test, "labels", labels, shape.rows);
        op.class_weights = INPUT(test, "weights", DTYPE_F32, 1, shape.width, .data = weights);
        op_weighted_cross_entropy(test->device, &op);
    }
    free(labels);
    free(weights);
}

static void binary_entropy_case(OpTest *test, DType type, Logits shape, const char *options) {
    static const float TARGETS[] = {0, 1, 0, 1, 0.25f, -1};
    float *targets = NEW(float, shape.rows *shape.width + 1);
    for (int64_t i = 0; i < shape.rows * shape.width; i++)
        targets[i] = TARGETS[random_below(random_at(4, (uint64_t)i), COUNT_OF(TARGETS))];
    float *weights = random_class_weights(shape.width);
    OP_CASE(test, shape.rows * shape.width, "binary_cross_entropy %s/%" PRId64 " %s",
            logits_label(type, shape), shape.stride, options) {
        BinaryCrossEntropy op = {.loss = loss_of(test, type, shape, options)};
        op.targets = INPUT(test, "targets", DTYPE_F32, shape.rows, shape.width, .data = targets);
        if (has(options, "weighted"))
            op.positive_weights =
                INPUT(test, "weights", DTYPE_F32, 1, shape.width, .data = weights);
        op_binary_cross_entropy(test->device, &op);
    }
    free(targets);
    free(weights);
}

static void try_class_losses(OpTest *test, DType type) {
    static const Logits CLASSES[] = {{0, 8, 8},    {37, 1, 8},    {67, 2, 8},   {33, 3, 3},
                                     {16, 28, 32}, {9, 301, 304}, {70001, 2, 8}};
    static const char *const OPTIONS[] = {"", "smoothing weighted", "high skewed", "no-gradient"};
    EACH(shape, CLASSES) {
        EACH(options, OPTIONS) {
            if (shape->width > 1)
                weighted_entropy_case(test, type, *shape, *options);
            binary_entropy_case(test, type, *shape, *options);
        }
    }
}

static void span_loss_case(OpTest *test, DType type, int32_t sequences, int64_t stride,
                           const char *options) {
    static const int32_t LENGTHS[] = {129, 1, 7, 63, 64, 65, 384, 200, 512, 700, 1500};
    int32_t *offsets = NEW(int32_t, sequences + 1), *spans = NEW(int32_t, 2 * sequences + 1);
    for (int64_t s = 0; s < sequences; s++) {
        int32_t length = LENGTHS[s % COUNT_OF(LENGTHS)];
        offsets[s + 1] = offsets[s] + length;
        spans[2 * s] = s % 3 == 0 ? 0 : (int32_t)random_below(random_at(2, (uint64_t)s), length);
        spans[2 * s + 1] = s % 2 == 0 ? length - 1 : spans[2 * s];
    }
    Logits shape = {offsets[sequences], 2, stride};
    OP_CASE(test, shape.rows * stride, "span_loss %s/%" PRId64 " %s", logits_label(type, shape),
            stride, options) {
        AnswerLoss op = {.loss = loss_of(test, type, shape, options), .sequences = sequences};
        op.offsets = op_test_ints(test, "offsets", offsets, sequences + 1);
        op.spans = op_test_ints(test, "spans", spans, 2 * (int64_t)sequences);
        op_answer_loss(test->device, &op);
    }
    free(offsets);
    free(spans);
}

static void squared_error_case(OpTest *test, DType type, Logits shape, const char *options) {
    OP_CASE(test, shape.rows, "squared_error %s/%" PRId64 " %s", logits_label(type, shape),
            shape.stride, options) {
        SquaredError op = {.loss = loss_of(test, type, shape, options)};
        op.targets = INPUT(test, "targets", DTYPE_F32, shape.rows, 1);
        op_squared_error(test->device, &op);
    }
}

void try_losses(OpTest *test) {
    static const char *const ENTROPIES[] = {"", "smoothing best", "high skewed",
                                            "ties best no-gradient"};
    static const char *const SPANS[] = {"", "high skewed", "no-gradient"};
    static const int32_t SEQUENCES[] = {0, 1, 11, 300};
    static const Logits SCORES[] = {{0, 1, 1}, {1, 1, 1}, {37, 1, 8}, {3001, 1, 1}};
    EACH_TYPE(type) {
        EACH(shape, VOCABULARIES) {
            EACH(options, ENTROPIES) {
                cross_entropy_case(test, type, *shape, *options);
            }
        }
        try_class_losses(test, type);
        EACH(count, SEQUENCES) {
            EACH(options, SPANS) {
                span_loss_case(test, type, *count, 2, *options);
                span_loss_case(test, type, *count, 8, *options);
            }
        }
        EACH(shape, SCORES) {
            squared_error_case(test, type, *shape, "");
            squared_error_case(test, type, *shape, "no-gradient");
        }
    }
}

static void top_k_case(OpTest *test, Logits shape, int32_t k, const char *options) {
    OP_CASE(test, shape.rows * shape.width, "top_k %s/%" PRId64 " k=%d %s",
            logits_label(DTYPE_F32, shape), shape.stride, k, options) {
        TopK op = {.rows = shape.rows, .width = shape.width, .stride = shape.stride, .k = k};
        op.logits = random_logits(test, shape, options);
        op.columns = OUTPUT(test, "columns", DTYPE_F32, shape.rows, k, .holds = HOLDS_INT32);
        op.scores = OUTPUT(test, "scores", DTYPE_F32, shape.rows, k, .typical = 1);
        op.keeps_logits = has(options, "logits");
        op_top_k(test->device, &op);
    }
}

void try_top_k(OpTest *test) {
    EACH(shape, VOCABULARIES) {
        top_k_case(test, *shape, 1, "ties");
        top_k_case(test, *shape, (int32_t)min64(shape->width, 8), "high skewed");
        top_k_case(test, *shape, (int32_t)min64(shape->width, 40), "ties logits");
    }
}
