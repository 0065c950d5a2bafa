/* The reference's matmuls and attention. */
#include <math.h>

#include "base/alloc.h"
#include "tests/support/ops/reference.h"

/* Returns a dense fp64 copy of the matrix with these row and column strides. The caller frees
 * it. */
static double *widened(DType type, const void *array, int64_t first, int64_t rows, int64_t columns,
                       int64_t down, int64_t across) {
    double *copy = NEW(double, rows *columns + 1);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            copy[i * columns + j] = reference_get(type, array, first + i * down + j * across);
    return copy;
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *to, double scale, const double *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] += scale * from[i];
}

static double *operand(DType type, const void *array, int64_t rows, int64_t columns, int64_t stride,
                       bool transposed) {
    return transposed ? widened(type, array, 0, rows, columns, 1, stride ? stride : rows)
                      : widened(type, array, 0, rows, columns, stride ? stride : columns, 1);
}

void reference_matmul(Device *device, const Matmul *op) {
    double *a = operand(op->type, op->a, op->m, op->k, op->a_stride, op->a_transposed);
    double *b =
        operand(matmul_b_type(op->type), op->b, op->n, op->k, op->b_stride, !op->b_transposed);
    int64_t rank = op->low_rank.rank;
    double *thin_a = operand(op->type, op->low_rank.a, op->m, rank, 0, op->a_transposed);
    double *thin_b = operand(op->type, op->low_rank.b, op->n, rank, 0, !op->b_transposed);
    for (int64_t i = 0; i < op->m; i++)
        for (int64_t j = 0; j < op->n; j++) {
            int64_t at = i * (op->c_stride ? op->c_stride : op->n) + j;
            double c = op->scale * (dot(a + i * op->k, b + j * op->k, op->k) +
                                    dot(thin_a + i * rank, thin_b + j * rank, rank));
            c += op->bias ? reference_get(matmul_bias_type(op->type), op->bias, j) : 0;
            c += op->add ? reference_get(op->out_type, op->residual ? op->residual : op->c, at) : 0;
            reference_put(op->out_type, op->c, at, c);
        }
    free(a);
    free(b);
    free(thin_a);
    free(thin_b);
}

/* One head of one sequence. */
typedef struct {
    const Attention *op;
    int32_t head;
    int64_t first_query, queries, first_key, keys;
    double *q, *k, *v;
    double *probabilities;                    /* of one query */
    double *position_keys, *position_queries; /* NULL for a table that the op lacks */
} Pair;

static double *head_of(const Pair *pair, const void *array, int64_t first, int64_t rows,
                       int64_t stride) {
    int64_t size = pair->op->head_size;
    return widened(pair->op->type, array, first * stride + pair->head * size, rows, size, stride,
                   1);
}

/* Stores one head's matrix where head_of would load it from, and frees it. */
static void put_head(const Pair *pair, void *array, int64_t first, int64_t rows, int64_t stride,
                     double *values) {
    int64_t size = pair->op->head_size;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < size; j++)
            reference_put(pair->op->type, array, (first + i) * stride + pair->head * size + j,
                          values[i * size + j]);
    free(values);
}

static int64_t count_distances(const Attention *op) {
    return max64(2 * (int64_t)op->longest_k - 1, 0);
}

static double *table_of(const Pair *pair, const void *table) {
    return table ? head_of(pair, table, 0, count_distances(pair->op), pair->op->positions.stride)
                 : NULL;
}

static Pair pair_load(const Attention *op, int32_t index) {
    int32_t s = index / op->heads;
    Pair pair = {op,
                 index % op->heads,
                 op->q_offsets[s],
                 op->q_offsets[s + 1] - op->q_offsets[s],
                 .first_key = op->k_begin[s],
                 .keys = op->k_end[s] - op->k_begin[s]};
    pair.q = head_of(&pair, op->q, pair.first_query, pair.queries, op->q_stride);
    pair.k = head_of(&pair, op->k, pair.first_key, pair.keys, op->kv_stride);
    pair.v = head_of(&pair, op->v, pair.first_key, pair.keys, op->kv_stride);
    pair.position_keys = table_of(&pair, op->positions.keys);
    pair.position_queries = table_of(&pair, op->positions.queries);
    pair.probabilities = NEW(double, pair.keys);
    return pair;
}

static void pair_free(Pair *pair) {
    free(pair->q);
    free(pair->k);
    free(pair->v);
    free(pair->position_keys);
    free(pair->position_queries);
    free(pair->probabilities);
}

static int64_t distance(const Pair *pair, int64_t i, int64_t j) {
    return j - i - (pair->keys - pair->queries);
}

static bool is_hidden(const Pair *pair, int64_t i, int64_t j) {
    const Attention *op = pair->op;
    int64_t d = distance(pair, i, j);
    return (op->causal && d > 0) || (op->window && (d > op->window || -d > op->window));
}

static int64_t bias_index(const Pair *pair, int64_t i, int64_t j) {
    return (distance(pair, i, j) + pair->op->longest_k - 1) * pair->op->heads + pair->head;
}

static int64_t table_index(const Pair *pair, int64_t i, int64_t j) {
    return (distance(pair, i, j) + pair->op->longest_k - 1) * pair->op->head_size;
}

const bool *reference_kept;

static double mask_of(const Pair *pair, int64_t i, int64_t j) {
    const Attention *op = pair->op;
    int64_t row = pair->first_query + i;
    if (!reference_kept)
        return reference_mask(op->dropout, row, pair->head, j);
    return reference_kept[(pair->head * op->q_rows + row) * op->longest_k + j]
               ? dropout_gain(op->dropout)
               : 0;
}

/* Fills in the attention probabilities of query i, and returns the log of their denominator. */
static double softmax(Pair *pair, int64_t i) {
    const Attention *op = pair->op;
    int64_t size = op->head_size;
    double sum = 0;
    for (int64_t j = 0; j < pair->keys; j++) {
        double score = op->scale * dot(pair->q + i * size, pair->k + j * size, size);
        if (pair->position_keys)
            score += op->scale *
                     dot(pair->q + i * size, pair->position_keys + table_index(pair, i, j), size);
        if (pair->position_queries)
            score += op->scale * dot(pair->k + j * size,
                                     pair->position_queries + table_index(pair, i, j), size);
        score += op->bias ? op->bias[bias_index(pair, i, j)] : 0;
        sum += pair->probabilities[j] = is_hidden(pair, i, j) ? 0 : exp(score);
    }
    for (int64_t j = 0; j < pair->keys; j++)
        pair->probabilities[j] /= sum;
    return log(sum);
}

void reference_attention(Device *device, const Attention *op) {
    int64_t size = op->head_size;
    for (int32_t index = 0; index < op->sequences * op->heads; index++) {
        Pair pair = pair_load(op, index);
        double *out = NEW(double, pair.queries *size + 1);
        for (int64_t i = 0, row = pair.first_query; i < pair.queries; i++, row++) {
            op->log_sums[pair.head * op->q_rows + row] = (float)softmax(&pair, i);
            for (int64_t j = 0; j < pair.keys; j++)
                add_scaled(out + i * size, pair.probabilities[j] * mask_of(&pair, i, j),
                           pair.v + j * size, size);
        }
        put_head(&pair, op->out, pair.first_query, pair.queries, op->heads * size, out);
        pair_free(&pair);
    }
}

/* The gradients that are summed over sequences. Those of the tables are one head's. */
typedef struct {
    double *dbias, *dposition_keys, *dposition_queries;
} Totals;

static void pair_backward(const AttentionBackward *op, Pair *pair, Totals totals) {
    const Attention *forward = pair->op;
    int64_t size = forward->head_size;
    double *dout = head_of(pair, op->dout, pair->first_query, pair->queries, forward->heads * size);
    double *dq = NEW(double, pair->queries *size + 1), *dprobabilities = NEW(double, pair->keys);
    double *dk = NEW(double, pair->keys *size), *dv = NEW(double, pair->keys *size);
    for (int64_t i = 0; i < pair->queries; i++) {
        softmax(pair, i);
        for (int64_t j = 0; j < pair->keys; j++) {
            double mask = mask_of(pair, i, j);
            add_scaled(dv + j * size, mask * pair->probabilities[j], dout + i * size, size);
            dprobabilities[j] = mask * dot(dout + i * size, pair->v + j * size, size);
        }
        double expected = dot(pair->probabilities, dprobabilities, pair->keys);
        for (int64_t j = 0; j < pair->keys; j++) {
            double dscore = pair->probabilities[j] * (dprobabilities[j] - expected);
            add_scaled(dq + i * size, forward->scale * dscore, pair->k + j * size, size);
            add_scaled(dk + j * size, forward->scale * dscore, pair->q + i * size, size);
            if (forward->bias)
                totals.dbias[bias_index(pair, i, j)] += dscore;
            const int64_t at = table_index(pair, i, j);
            const double dproduct = forward->scale * dscore;
            if (pair->position_keys) {
                add_scaled(dq + i * size, dproduct, pair->position_keys + at, size);
                add_scaled(totals.dposition_keys + at, dproduct, pair->q + i * size, size);
            }
            if (pair->position_queries) {
                add_scaled(dk + j * size, dproduct, pair->position_queries + at, size);
                add_scaled(totals.dposition_queries + at, dproduct, pair->k + j * size, size);
            }
        }
    }
    put_head(pair, op->dq, pair->first_query, pair->queries, forward->q_stride, dq);
    put_head(pair, op->dk, pair->first_key, pair->keys, forward->kv_stride, dk);
    put_head(pair, op->dv, pair->first_key, pair->keys, forward->kv_stride, dv);
    free(dout);
    free(dprobabilities);
}

void reference_attention_backward(Device *device, const AttentionBackward *op) {
    const Attention *forward = &op->forward;
    int64_t bias_count = forward->bias ? (2 * (int64_t)forward->longest_k - 1) * forward->heads : 0;
    double *dbias = NEW(double, bias_count + 1);
    const int64_t rows = count_distances(forward), stride = forward->positions.stride;
    const int64_t count = rows * forward->head_size;
    for (int32_t head = 0; head < forward->heads; head++) {
        Totals totals = {dbias, NEW(double, count + 1), NEW(double, count + 1)};
        for (int32_t s = 0; s < forward->sequences; s++) {
            Pair pair = pair_load(forward, s * forward->heads + head);
            pair_backward(op, &pair, totals);
            pair_free(&pair);
        }
        const Pair any = {.op = forward, .head = head};
        put_head(&any, op->dposition_keys, 0, rows, stride, totals.dposition_keys);
        put_head(&any, op->dposition_queries, 0, rows, stride, totals.dposition_queries);
    }
    for (int64_t i = 0; i < bias_count; i++)
        op->dbias[i] += (float)dbias[i];
    free(dbias);
}
