#include "tests/support/ops/reference.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"

/* Returns 0 if the array is NULL. */
static double get(DType type, const void *array, int64_t index) {
    return array ? reference_get(type, array, index) : 0;
}

/* Stores a row of sums, and frees it. */
static void put_sums(DType type, void *array, double *sums, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        reference_put(type, array, i, sums[i]);
    free(sums);
}

static void column_sum(Device *device, const ColumnSum *op) {
    double *sums = NEW(double, op->width);
    for (int64_t i = 0; i < op->rows; i++)
        for (int64_t j = 0; j < op->width; j++)
            sums[j] += get(op->type, op->x, i * (op->stride ? op->stride : op->width) + j);
    put_sums(op->type, op->sums, sums, op->width);
}

/* Rounds as a store in fp16 would. */
static double in_fp16(double value) {
    uint16_t half;
    reference_put(DTYPE_F16, &half, 0, value);
    return get(DTYPE_F16, &half, 0);
}

/* Element (i, j) of a matrix's copies. The last row brings the zeros that follow it. */
static void put_copies(DType type, Fp8Copies copies, int64_t rows, int64_t width, int64_t i,
                       int64_t j, double value) {
    const int64_t stride = transposed_width(rows);
    reference_put(type, copies.plain, i * width + j, value);
    reference_put(type, copies.transposed, j * stride + i, value);
    for (int64_t padding = rows; i == rows - 1 && padding < stride; padding++)
        reference_put(type, copies.transposed, j * stride + padding, 0);
}

static void add_norm(Device *device, const AddNorm *op) {
    int64_t width = op->width;
    double *sum = NEW(double, width);
    for (int64_t i = 0; i < op->rows; i++) {
        double mean = 0, variance = 0;
        for (int64_t j = 0, at = i * width; j < width; j++, at++) {
            if (op->x) {
                double x = get(op->sum_type, op->x, at) + get(op->type, op->bias, j);
                reference_put(op->sum_type, op->sum, at,
                              get(op->sum_type, op->residual, at) +
                                  x * reference_mask(op->dropout, i, 0, j));
            }
            sum[j] = get(op->sum_type, op->sum, at);
            mean += op->rms ? 0 : sum[j] / (double)width;
        }
        if (!op->gain)
            continue;
        for (int64_t j = 0; j < width; j++)
            variance += (sum[j] - mean) * (sum[j] - mean) / (double)width;
        double inverse = 1 / sqrt(variance + op->epsilon);
        op->stats[2 * i] = (float)mean;
        op->stats[2 * i + 1] = (float)inverse;
        for (int64_t j = 0; j < width; j++) {
            double y = (sum[j] - mean) * inverse * get(op->type, op->gain, j) +
                       get(op->type, op->shift, j);
            reference_put(op->type, op->y, i * width + j, y);
            if (op->y_copies.plain)
                put_copies(DTYPE_E4M3, op->y_copies, op->rows, width, i, j, in_fp16(y));
        }
    }
    free(sum);
}

static void add_norm_backward(Device *device, const AddNormBackward *op) {
    int64_t width = op->width;
    double *dbias = NEW(double, width), *dgain = NEW(double, width), *dshift = NEW(double, width);
    double *normed = NEW(double, width), *dnormed = NEW(double, width);
    for (int64_t i = 0; i < op->rows; i++) {
        double inverse = op->dy ? op->stats[2 * i + 1] : 0, dmean = 0, dspread = 0;
        for (int64_t j = 0, at = i * width; op->dy && j < width; j++, at++) {
            double dy = get(op->type, op->dy, at);
            normed[j] = (get(op->sum_type, op->sum, at) - op->stats[2 * i]) * inverse;
            dnormed[j] = dy * get(op->type, op->gain, j);
            dgain[j] += dy * normed[j];
            dshift[j] += dy;
            dmean += op->rms ? 0 : dnormed[j] / (double)width;
            dspread += dnormed[j] * normed[j] / (double)width;
        }
        for (int64_t j = 0, at = i * width; j < width; j++, at++) {
            double dsum = get(op->sum_type, op->dsum_in, at) +
                          inverse * (dnormed[j] - dmean - normed[j] * dspread);
            double dx = dsum * reference_mask(op->dropout, i, 0, j);
            reference_put(op->sum_type, op->dsum, at, dsum);
            reference_put(op->type, op->dx, at, dx);
            if (op->dx_copies.plain)
                put_copies(DTYPE_E5M2, op->dx_copies, op->rows, width, i, j, in_fp16(dx));
            dbias[j] += dx;
        }
    }
    put_sums(op->type, op->dbias, dbias, width);
    put_sums(op->type, op->dgain, dgain, width);
    put_sums(op->type, op->dshift, dshift, width);
    free(normed);
    free(dnormed);
}

static double activate(ActivationKind kind, double x) {
    switch (kind) {
    case ACTIVATION_GELU: return x * (1 + erf(x / sqrt(2))) / 2;
    case ACTIVATION_GELU_TANH:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case ACTIVATION_RELU: return x > 0 ? x : 0;
    case ACTIVATION_SILU: return x / (1 + exp(-x));
    default: return tanh(x);
    }
}

/* The slope is a finite difference, so that it cannot share a mistake with a back end's formula. It
 * is taken from the left, so that ReLU's slope at 0 is 0. */
static double slope(ActivationKind kind, double x) {
    const double step = 0x1p-26;
    return (activate(kind, x) - activate(kind, x - step)) / step;
}

static void activation(Device *device, const Activation *op) {
    int64_t width = op->width;
    for (int64_t i = 0; i < op->rows; i++)
        for (int64_t j = 0, at = i * width * (op->gated ? 2 : 1); j < width; j++, at++) {
            double y = activate(op->kind, get(op->type, op->x, at) + get(op->type, op->bias, j));
            y *= op->gated ? get(op->type, op->x, at + width) : 1;
            y *= op->scale * reference_mask(op->dropout, i, 0, j);
            if (op->y)
                reference_put(op->type, op->y, i * width + j, y);
            else
                put_copies(DTYPE_E4M3, op->y_copies, op->rows, width, i, j, y);
        }
}

static void put_dx(const ActivationBackward *back, int64_t i, int64_t j, double dx) {
    const Activation *op = &back->forward;
    const int64_t width = op->width << op->gated;
    if (back->dx)
        reference_put(op->type, back->dx, i * width + j, dx);
    else
        put_copies(DTYPE_E5M2, back->dx_copies, op->rows, width, i, j,
                   op->gated ? in_fp16(dx) : dx);
}

static void activation_backward(Device *device, const ActivationBackward *back) {
    const Activation *op = &back->forward;
    int64_t width = op->width;
    double *dbias = NEW(double, width);
    for (int64_t i = 0; i < op->rows; i++)
        for (int64_t j = 0, at = i * width * (op->gated ? 2 : 1); j < width; j++, at++) {
            double x = get(op->type, op->x, at) + get(op->type, op->bias, j);
            double dy =
                get(op->type, back->dy, i * width + j) * reference_mask(op->dropout, i, 0, j);
            double dx =
                dy * slope(op->kind, x) * (op->gated ? get(op->type, op->x, at + width) : 1);
            put_dx(back, i, j, dx);
            if (op->gated)
                put_dx(back, i, width + j, dy * activate(op->kind, x));
            dbias[j] += dx;
        }
    put_sums(op->type, back->dbias, dbias, width);
}

static void quantize(Device *device, const Quantize *op) {
    double *sums = NEW(double, op->width);
    for (int64_t i = 0; i < op->rows; i++)
        for (int64_t j = 0; j < op->width; j++) {
            double x = get(DTYPE_F16, op->x, i * op->width + j);
            put_copies(op->type, op->copies, op->rows, op->width, i, j, op->scale * x);
            sums[j] += x;
        }
    put_sums(DTYPE_F16, op->sums, sums, op->width);
}

static void rotary(Device *device, const Rotary *op) {
    const int64_t half = op->head_size / 2;
    for (int64_t row = 0; row < op->rows; row++)
        for (int64_t pair = 0; pair < op->heads * half; pair++) {
            const int64_t at = row * op->stride + pair / half * op->head_size + pair % half;
            const float rounded = (float)op->positions[row] * op->frequencies[pair % half];
            const double angle = op->inverse ? -rounded : rounded;
            const double low = get(op->type, op->x, at), high = get(op->type, op->x, at + half);
            reference_put(op->type, op->x, at, low * cos(angle) - high * sin(angle));
            reference_put(op->type, op->x, at + half, high * cos(angle) + low * sin(angle));
        }
}

static void gather(Device *device, const Gather *op) {
    int64_t stride = op->table_stride ? op->table_stride : op->width;
    for (int64_t i = 0; i < op->rows; i++)
        for (int64_t j = 0; j < op->width; j++) {
            double sum = 0;
            for (int t = 0; t < GATHER_TABLES; t++)
                if (op->from[t].table && op->from[t].ids[i] >= 0)
                    sum += get(op->type, op->from[t].table, op->from[t].ids[i] * stride + j);
            reference_put(op->out_type, op->out,
                          i * (op->out_stride ? op->out_stride : op->width) + j, sum);
        }
}

static void scatter(Device *device, const Scatter *op) {
    int64_t width = op->width, count = op->table_rows * width;
    double *sums = NEW(double, count);
    for (int64_t i = 0; op->add && i < count; i++)
        sums[i] = get(op->table_type, op->dtable, i);
    for (int64_t i = 0; i < op->rows; i++)
        for (int64_t j = 0; op->lookup.ids[i] != op->frozen_id && j < width; j++)
            sums[op->lookup.ids[i] * width + j] += get(op->type, op->dy, i * width + j);
    put_sums(op->table_type, op->dtable, sums, count);
}

static void convert(Device *device, const Convert *op) {
    for (int64_t i = 0; i < op->count; i++)
        reference_put(op->to_type, op->to, i,
                      get(op->from_type, op->from, i) +
                          get(op->to_type, op->add ? op->to : NULL, i));
}

static double log_sum(const float *logits, int64_t count, int64_t step) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += exp((double)logits[i * step]);
    return log(sum);
}

static void clear_gradient(const Loss *loss) {
    if (loss->dlogits)
        memset(loss->dlogits, 0, (size_t)(loss->rows * loss->stride * dtype_size(loss->type)));
}

/* Adds `share` of the cross entropy of `count` logits, which start at `first` and lie `step`
 * apart. */
static void add_entropy(const Loss *loss, int64_t first, int64_t count, int64_t step, int32_t label,
                        double smoothing, double share) {
    double log_total = log_sum(loss->logits + first, count, step);
    for (int64_t i = 0, at = first; i < count; i++, at += step) {
        double target = smoothing / (double)count + (i == label ? 1 - smoothing : 0);
        double log_chance = loss->logits[at] - log_total;
        *loss->total -= share * target * log_chance;
        reference_put(loss->type, loss->dlogits, at,
                      share * loss_weight(loss) * (exp(log_chance) - target));
    }
}

/* Returns the column that ranks next after `previous`, or the best column if `previous` is -1. */
static int32_t next_best(const float *logits, int64_t width, int32_t previous) {
    int32_t best = -1;
    for (int32_t j = 0; j < width; j++) {
        bool later = previous < 0 || logits[j] < logits[previous] ||
                     (logits[j] == logits[previous] && j > previous);
        if (later && (best < 0 || logits[j] > logits[best]))
            best = j;
    }
    return best;
}

static void cross_entropy(Device *device, const CrossEntropy *op) {
    const Loss *loss = &op->loss;
    clear_gradient(loss);
    for (int64_t i = 0; i < loss->rows; i++) {
        if (op->labels[i] >= 0)
            add_entropy(loss, i * loss->stride, loss->width, 1, op->labels[i], op->smoothing, 1);
        if (op->best)
            op->best[i] = next_best(loss->logits + i * loss->stride, loss->width, -1);
    }
}

/* A weighted row is a sum of plain cross entropies, one against each class. */
static void weighted_cross_entropy(Device *device, const WeightedCrossEntropy *op) {
    const Loss *loss = &op->loss;
    double *targets = NEW(double, loss->width);
    clear_gradient(loss);
    for (int64_t i = 0; i < loss->rows; i++) {
        if (op->labels[i] < 0)
            continue;
        const float *logits = loss->logits + i * loss->stride;
        double log_total = log_sum(logits, loss->width, 1), target_sum = 0;
        for (int64_t c = 0; c < loss->width; c++) {
            targets[c] = op->class_weights[c] * (op->smoothing / (double)loss->width +
                                                 (c == op->labels[i]) * (1.0 - op->smoothing));
            target_sum += targets[c];
            *loss->total += targets[c] * (log_total - logits[c]);
        }
        for (int64_t c = 0; c < loss->width; c++)
            reference_put(loss->type, loss->dlogits, i * loss->stride + c,
                          loss_weight(loss) *
                              (target_sum * exp(logits[c] - log_total) - targets[c]));
    }
    free(targets);
}

/* A sigmoid is the softmax of the logit and 0. */
static void binary_cross_entropy(Device *device, const BinaryCrossEntropy *op) {
    const Loss *loss = &op->loss;
    clear_gradient(loss);
    for (int64_t i = 0; i < loss->rows; i++)
        for (int64_t c = 0; c < loss->width; c++) {
            double target = op->targets[i * loss->width + c];
            if (target < 0)
                continue;
            float pair[2] = {loss->logits[i * loss->stride + c], 0};
            double log_no = -log_sum(pair, 2, 1), log_yes = pair[0] + log_no;
            double yes = target * (op->positive_weights ? op->positive_weights[c] : 1);
            *loss->total -= (yes * log_yes + (1 - target) * log_no) / (double)loss->width;
            reference_put(loss->type, loss->dlogits, i * loss->stride + c,
                          loss_weight(loss) * ((1 - target) * exp(log_yes) - yes * exp(log_no)) /
                              (double)loss->width);
        }
}

static void answer_loss(Device *device, const AnswerLoss *op) {
    const Loss *loss = &op->loss;
    clear_gradient(loss);
    for (int64_t s = 0; s < op->sequences; s++)
        for (int side = 0; side < 2; side++)
            add_entropy(loss, op->offsets[s] * loss->stride + side,
                        op->offsets[s + 1] - op->offsets[s], loss->stride, op->spans[2 * s + side],
                        0, 0.5);
}

static void squared_error(Device *device, const SquaredError *op) {
    const Loss *loss = &op->loss;
    clear_gradient(loss);
    for (int64_t i = 0; i < loss->rows; i++) {
        double error = (double)loss->logits[i * loss->stride] - op->targets[i];
        *loss->total += error * error;
        reference_put(loss->type, loss->dlogits, i * loss->stride, 2 * error * loss_weight(loss));
    }
}

static void top_k(Device *device, const TopK *op) {
    for (int64_t i = 0; i < op->rows; i++) {
        const float *logits = op->logits + i * op->stride;
        double log_total = log_sum(logits, op->width, 1);
        int32_t column = -1;
        for (int64_t at = i * op->k; at < (i + 1) * op->k; at++) {
            op->columns[at] = column = next_best(logits, op->width, column);
            op->scores[at] = (float)(logits[column] - (op->keeps_logits ? 0 : log_total));
        }
    }
}

static void *allocate(Device *device, int64_t bytes) {
    return malloc((size_t)bytes);
}

static void release(Device *device, void *block) {
    free(block);
}

static void copy(Device *device, Stream stream, void *to, const void *from, int64_t bytes) {
    memcpy(to, from, (size_t)bytes);
}

static void finish(Device *device) {}

static void close_reference(Device *device) {
    free(device);
}

Device *reference_open(void) {
    static const Backend BACKEND = {
        .close = close_reference,
        .allocate = allocate,
        .release = release,
        .copy = copy,
        .finish = finish,
        .matmul = reference_matmul,
        .adapter_matmuls = reference_adapter_matmuls,
        .adapter_expand = reference_adapter_expand,
        .block_diagonal = reference_block_diagonal,
        .column_sum = column_sum,
        .add_norm = add_norm,
        .add_norm_backward = add_norm_backward,
        .activation = activation,
        .activation_backward = activation_backward,
        .quantize = quantize,
        .attention = reference_attention,
        .attention_backward = reference_attention_backward,
        .cached_attention = reference_cached_attention,
        .rotary = rotary,
        .gather = gather,
        .scatter = scatter,
        .convert = convert,
        .pool = reference_pool,
        .pool_backward = reference_pool_backward,
        .unfold = reference_unfold,
        .unfold_backward = reference_unfold_backward,
        .normalize = reference_normalize,
        .normalize_backward = reference_normalize_backward,
        .pair_loss = reference_pair_loss,
        .cross_entropy = cross_entropy,
        .weighted_cross_entropy = weighted_cross_entropy,
        .binary_cross_entropy = binary_cross_entropy,
        .answer_loss = answer_loss,
        .squared_error = squared_error,
        .top_k = top_k,
    };
    Device *device = NEW(Device, 1);
    *device = (Device){.backend = &BACKEND, .kind = DEVICE_CPU, .name = "the reference"};
    return device;
}
