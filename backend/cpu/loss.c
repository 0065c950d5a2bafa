/* The ops that read logits: the losses, and the choice of the likeliest columns. */
#include <math.h>
#include <string.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/vector.h"

/* A logit's probability is exp(logit - most) / sum. */
typedef struct {
    float most;
    double sum;
} Softmax;

/* Leaves each exp(logit - most) in `weights`. */
static Softmax softmax(const float *logits, float *weights, int64_t count) {
    enum { PIECE = 512 }; /* a vocabulary is too many terms for a sum in fp32 */
    Softmax result = {.most = vector_max(logits, count)};
    vector_exp(weights, logits, -result.most, count);
    for (int64_t at = 0; at < count; at += PIECE)
        result.sum += vector_sum(weights + at, min64(PIECE, count - at));
    return result;
}

static double log_prob(Softmax softmax, double logit) {
    return logit - softmax.most - log(softmax.sum);
}

/* Returns one row's loss, and leaves `weight` times its gradient in `gradient`. */
static double cross_entropy(const float *logits, int64_t count, int32_t label, float smoothing,
                            float weight, float *gradient) {
    Softmax row = softmax(logits, gradient, count);
    double loss = -log_prob(row, logits[label]), spread = (double)smoothing / (double)count;
    if (smoothing > 0)
        loss += smoothing * logits[label] - spread * vector_sum(logits, count);
    double at_label = gradient[label] / row.sum - spread - (1 - smoothing);
    vector_affine(gradient, gradient, (float)(-spread * row.sum), (float)(weight / row.sum), count);
    gradient[label] = (float)(weight * at_label);
    return loss;
}

static int64_t stride_of(const Loss *loss) {
    return stride_or(loss->stride, loss->width);
}

/* Stores the first `count` columns of a row's gradient, and zeros in the rest. */
static void store_gradient(const Loss *loss, int64_t row, const float *gradient, int64_t count) {
    if (!loss->dlogits)
        return;
    int64_t stride = stride_of(loss);
    store_floats(loss->type, loss->dlogits, row * stride, gradient, count);
    memset(dtype_at(loss->type, loss->dlogits, row * stride + count), 0,
           (size_t)((stride - count) * dtype_size(loss->type)));
}

static int32_t first_highest(const float *logits, int64_t count) {
    float most = vector_max(logits, count);
    for (int64_t column = 0; column < count; column++)
        if (logits[column] == most)
            return (int32_t)column;
    return 0;
}

static void cross_entropy_rows(const void *args, RowBlock *block) {
    const CrossEntropy *op = args;
    const Loss *loss = &op->loss;
    float *gradient = thread_floats(loss->width);
    for (int64_t row = block->first; row < block->end; row++) {
        const float *logits = loss->logits + row * stride_of(loss);
        int32_t label = op->labels[row];
        if (op->best)
            op->best[row] = first_highest(logits, loss->width);
        if (label >= 0)
            block->total += cross_entropy(logits, loss->width, label, op->smoothing,
                                          loss_weight(loss), gradient);
        store_gradient(loss, row, gradient, label >= 0 ? loss->width : 0);
    }
}

void cpu_cross_entropy(const CrossEntropy *op) {
    rows_run(
        &(RowJob){op->loss.rows, op->loss.width, cross_entropy_rows, op, .total = op->loss.total});
}

static void weighted_cross_entropy_rows(const void *args, RowBlock *block) {
    const WeightedCrossEntropy *op = args;
    const Loss *loss = &op->loss;
    const double spread = (double)op->smoothing / (double)loss->width;
    double weight_sum = 0;
    for (int64_t c = 0; c < loss->width; c++)
        weight_sum += op->class_weights[c];
    float *gradient = thread_floats(loss->width);
    for (int64_t row = block->first; row < block->end; row++) {
        const float *logits = loss->logits + row * stride_of(loss);
        const int32_t label = op->labels[row];
        if (label >= 0) {
            const Softmax normalizer = softmax(logits, gradient, loss->width);
            const double on_label = (1 - (double)op->smoothing) * op->class_weights[label];
            const double target_sum = on_label + spread * weight_sum;
            for (int64_t c = 0; c < loss->width; c++) {
                const double target = spread * op->class_weights[c] + (c == label ? on_label : 0);
                if (target > 0)
                    block->total -= target * log_prob(normalizer, logits[c]);
                gradient[c] = (float)(loss_weight(loss) *
                                      (target_sum * gradient[c] / normalizer.sum - target));
            }
        }
        store_gradient(loss, row, gradient, label >= 0 ? loss->width : 0);
    }
}

void cpu_weighted_cross_entropy(const WeightedCrossEntropy *op) {
    rows_run(&(RowJob){op->loss.rows, op->loss.width, weighted_cross_entropy_rows, op,
                       .total = op->loss.total});
}

/* log(1 + exp(x)), in a form that cannot overflow. */
static double softplus(double x) {
    return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
}

static void binary_cross_entropy_rows(const void *args, RowBlock *block) {
    const BinaryCrossEntropy *op = args;
    const Loss *loss = &op->loss;
    const double share = 1 / (double)loss->width;
    float *gradient = thread_floats(loss->width);
    for (int64_t row = block->first; row < block->end; row++) {
        for (int64_t c = 0; c < loss->width; c++) {
            const double x = loss->logits[row * stride_of(loss) + c];
            const double target = op->targets[row * loss->width + c];
            gradient[c] = 0;
            if (target < 0)
                continue;
            const double yes = target * (op->positive_weights ? op->positive_weights[c] : 1);
            const double no = 1 - target;
            block->total += share * (yes * softplus(-x) + no * softplus(x));
            gradient[c] =
                (float)(loss_weight(loss) * share * (no / (1 + exp(-x)) - yes / (1 + exp(x))));
        }
        store_gradient(loss, row, gradient, loss->width);
    }
}

void cpu_binary_cross_entropy(const BinaryCrossEntropy *op) {
    rows_run(&(RowJob){op->loss.rows, op->loss.width, binary_cross_entropy_rows, op,
                       .total = op->loss.total});
}

static void span_sequences(const void *args, RowBlock *block) {
    const AnswerLoss *op = args;
    const Loss *loss = &op->loss;
    for (int64_t sequence = block->first; sequence < block->end; sequence++) {
        int64_t first = op->offsets[sequence], length = op->offsets[sequence + 1] - first;
        float *logits = thread_floats(3 * length), *gradients = logits + length;
        for (int side = 0; side < 2; side++) {
            for (int64_t i = 0; i < length; i++)
                logits[i] = loss->logits[(first + i) * stride_of(loss) + side];
            block->total += cross_entropy(logits, length, op->spans[2 * sequence + side], 0,
                                          loss_weight(loss) / 2, gradients + side * length) /
                            2;
        }
        for (int64_t i = 0; i < length; i++)
            store_gradient(loss, first + i, (float[]){gradients[i], gradients[length + i]}, 2);
    }
}

void cpu_answer_loss(const AnswerLoss *op) {
    int64_t each = 2 * op->loss.rows / max64(op->sequences, 1);
    rows_run(&(RowJob){op->sequences, each, span_sequences, op, .total = op->loss.total});
}

void cpu_squared_error(const SquaredError *op) {
    const Loss *loss = &op->loss;
    for (int64_t row = 0; row < loss->rows; row++) {
        float error = loss->logits[row * stride_of(loss)] - op->targets[row];
        *loss->total += (double)error * error;
        store_gradient(loss, row, &(float){2 * error * loss_weight(loss)}, 1);
    }
}

/* An insertion sort that forgets whatever falls off the end. */
static void choose_columns(const float *logits, int64_t width, int32_t k, int32_t *columns) {
    for (int32_t column = 0; column < width; column++) {
        int32_t place = column < k ? column : k;
        for (; place > 0 && logits[column] > logits[columns[place - 1]]; place--)
            if (place < k)
                columns[place] = columns[place - 1];
        if (place < k)
            columns[place] = column;
    }
}

bool cpu_top_k_of_row(const TopK *op, int64_t row) {
    const float *logits = op->logits + row * stride_or(op->stride, op->width);
    int32_t *columns = op->columns + row * op->k;
    choose_columns(logits, op->width, op->k, columns);
    const Softmax normalizer = softmax(logits, thread_floats(op->width), op->width);
    for (int32_t i = 0; i < op->k; i++) {
        const float logit = logits[columns[i]];
        op->scores[row * op->k + i] = op->keeps_logits ? logit : (float)log_prob(normalizer, logit);
    }
    return isfinite(log_prob(normalizer, 0));
}

static void top_k_rows(const void *op, RowBlock *block) {
    for (int64_t row = block->first; row < block->end; row++)
        cpu_top_k_of_row(op, row);
}

void cpu_top_k(const TopK *op) {
    rows_run(&(RowJob){.rows = op->rows, .width = op->width, .run = top_k_rows, .op = op});
}
