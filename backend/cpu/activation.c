/* Activations, plain and gated, a row at a time. */
#include "backend/cpu/functions.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/vector.h"

/* The slope shares nearly all its work with the value, so each function gives both. */
typedef struct {
    float value, slope;
} Point;

static inline Point gelu(float x) {
    Normal normal = fast_normal(x);
    return (Point){x * normal.below, normal.below + x * normal.density};
}

/* x sigmoid(u), where u has the slope `du`. */
static inline Point self_gated(float x, float u, float du) {
    float gate = fast_sigmoid(u);
    return (Point){x * gate, gate + gate * (1 - gate) * x * du};
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u). */
static inline Point gelu_tanh(float x) {
    const float linear = (float)(2 * M_2_SQRTPI * M_SQRT1_2), cubic = 0.044715f * linear;
    return self_gated(x, x * (linear + cubic * x * x), linear + 3 * cubic * x * x);
}

static inline Point relu(float x) {
    return (Point){pick(x < 0, 0, x), pick(x > 0, 1, 0)};
}

static inline Point silu(float x) {
    return self_gated(x, x, 1);
}

static inline Point hyperbolic_tangent(float x) {
    float value = fast_tanh(x);
    return (Point){value, 1 - value * value};
}

/* Replaces x by f(x). */
static void activate(ActivationKind kind, float *x, float *slopes, int64_t count);
VECTORISED(activate,
           (ActivationKind kind, float *restrict x, float *restrict slopes, int64_t count),
           (kind, x, slopes, count)) {
#define EACH(f)                           \
    for (int64_t i = 0; i < count; i++) { \
        Point point = f(x[i]);            \
        x[i] = point.value;               \
        slopes[i] = point.slope;          \
    }
    switch (kind) {
    case ACTIVATION_GELU: EACH(gelu) break;
    case ACTIVATION_GELU_TANH: EACH(gelu_tanh) break;
    case ACTIVATION_RELU: EACH(relu) break;
    case ACTIVATION_SILU: EACH(silu) break;
    case ACTIVATION_TANH: EACH(hyperbolic_tangent) break;
    }
#undef EACH
}

typedef struct {
    float *values, *slopes;
    const float *bias;
    const float *linear; /* the second half of a gated row, or NULL */
    float *linear_room, *gradient;
} Row;

static Row row_start(const Activation *op) {
    int64_t width = op->width;
    float *room = thread_floats(5 * width);
    return (Row){.values = room,
                 .slopes = room + width,
                 .bias = view_floats(op->type, op->bias, 0, room + 2 * width, width),
                 .linear_room = room + 3 * width,
                 .gradient = room + 4 * width};
}

static void row_activate(const Activation *op, int64_t index, Row *row) {
    int64_t width = op->width, at = index * (op->gated ? 2 * width : width);
    load_floats(op->type, op->x, at, row->values, width);
    if (op->bias)
        vector_add(row->values, row->bias, width);
    activate(op->kind, row->values, row->slopes, width);
    if (op->gated)
        row->linear = view_floats(op->type, op->x, at + width, row->linear_room, width);
}

static void forward_rows(const void *args, RowBlock *block) {
    const Activation *op = args;
    int64_t width = op->width;
    Row row = row_start(op);
    for (int64_t index = block->first; index < block->end; index++) {
        row_activate(op, index, &row);
        if (op->gated)
            vector_multiply(row.values, row.linear, width);
        vector_dropout(row.values, op->dropout, index, 0, width);
        if (op->scale != 1)
            vector_affine(row.values, row.values, 0, op->scale, width);
        if (op->y)
            store_floats(op->type, op->y, index * width, row.values, width);
        else
            cpu_store_copies(&(Fp8Matrix){DTYPE_E4M3, op->rows, width, op->y_copies}, index, 0,
                             row.values, width);
    }
}

void cpu_activation(const Activation *op) {
    rows_run(&(RowJob){.rows = op->rows, .width = op->width, .run = forward_rows, .op = op});
}

static void store_dx(const ActivationBackward *op, int64_t index, int half, float *values) {
    const Activation *forward = &op->forward;
    const int64_t width = forward->width, stride = width << forward->gated;
    if (op->dx) {
        store_floats(forward->type, op->dx, index * stride + half * width, values, width);
        return;
    }
    if (forward->gated)
        cpu_round_to_fp16(values, width);
    cpu_store_copies(&(Fp8Matrix){DTYPE_E5M2, forward->rows, stride, op->dx_copies}, index,
                     half * width, values, width);
}

static void backward_rows(const void *args, RowBlock *block) {
    const ActivationBackward *op = args;
    const Activation *forward = &op->forward;
    int64_t width = forward->width;
    Row row = row_start(forward);
    for (int64_t index = block->first; index < block->end; index++) {
        row_activate(forward, index, &row);
        load_floats(forward->type, op->dy, index * width, row.gradient, width);
        vector_dropout(row.gradient, forward->dropout, index, 0, width);
        if (forward->gated) {
            vector_multiply(row.values, row.gradient, width);
            vector_multiply(row.gradient, row.linear, width);
            store_dx(op, index, 1, row.values);
        }
        vector_multiply(row.gradient, row.slopes, width);
        store_dx(op, index, 0, row.gradient);
        if (op->dbias)
            vector_add(block->column_sums[0], row.gradient, width);
    }
}

void cpu_activation_backward(const ActivationBackward *op) {
    rows_run(&(RowJob){op->forward.rows, op->forward.width, backward_rows, op,
                       .type = op->forward.type, .column_sums = {op->dbias}});
}
