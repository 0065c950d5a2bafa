#include "zero/optimizer.h"

#include <float.h>
#include <math.h>

#include "backend/moments.h"
#include "base/alloc.h"
#include "base/error.h"
#include "base/random.h"

/* Adafactor keeps a sum for each column of each chunk, so even the widest tensor's chunks have
 * LEAST_ROWS. Both values are part of the results. */
enum { CHUNK_ELEMENTS = 32768, LEAST_ROWS = 16 };

/* A second moment is flushed to zero long before the first, and their quotient must stay small. */
static const double LEAST_EPS = 1e-18;

static const double ADAFACTOR_DECAY_POWER = -0.8;

OptimizerSettings optimizer_defaults(RuleKind kind) {
    return (OptimizerSettings){.kind = kind,
                               .betas = {0.9, 0.999},
                               .eps = kind == RULE_ADAGRAD ? 1e-10 : 1e-8,
                               .bias_correction = true,
                               .min_trust = 0.01,
                               .max_trust = 10};
}

/* A denormal setting would count as zero on some processors only. */
static float setting(double value) {
    return fabs(value) < FLT_MIN ? 0 : (float)value;
}

Rule rule_for_update(const OptimizerSettings *settings, double rate, int64_t t) {
    ASSERT(t >= 1);
    const RuleKind kind = settings->kind;
    Rule rule = {.kind = kind,
                 .min_trust = setting(settings->min_trust),
                 .max_trust = setting(settings->max_trust),
                 .rounding_key = (uint32_t)random_mix((uint64_t)t)};

    if (kind == RULE_ADAM || kind == RULE_LAMB || kind == RULE_ADAGRAD)
        rule.decay = setting(settings->decay);
    else
        rule.shrink = setting(rate * settings->decay);

    for (int i = 0; i < 2; i++) {
        const double beta =
            kind == RULE_ADAFACTOR ? 1 - pow((double)t, ADAFACTOR_DECAY_POWER) : settings->betas[i];
        rule.keep[i] = setting(beta);
        rule.take[i] = setting(1 - beta);
    }

    /* Moving the corrections into the rate and eps leaves one division for each element. */
    double eps = settings->eps;
    if (settings->bias_correction && rule_moments(kind) == 2) {
        const double second = sqrt(1 - pow(settings->betas[1], (double)t));
        rate *= second / (1 - pow(settings->betas[0], (double)t));
        if (kind != RULE_LAMB)
            eps *= second;
    }
    if (kind == RULE_LAMB && settings->eps_inside_sqrt) {
        rule.eps_inside = setting(eps);
        eps = 0;
    }
    rule.eps = setting(fmax(eps, LEAST_EPS));
    rule.rate = setting(rate);
    return rule;
}

static int64_t chunk_rows(const Tensor *tensor) {
    ASSERT(tensor->rows > 0 && tensor->rows <= INT32_MAX);
    ASSERT(tensor->columns > 0 && tensor->columns <= INT32_MAX / (2 * LEAST_ROWS));
    return max64(CHUNK_ELEMENTS / tensor->columns, LEAST_ROWS);
}

static int64_t tensor_chunks(const Tensor *tensor) {
    return ceil_div(tensor->rows, chunk_rows(tensor));
}

static int64_t tensor_factor_count(const Tensor *tensor) {
    return tensor->rows + tensor->columns;
}

static int64_t tensor_scratch_floats(const Tensor *tensor) {
    return tensor->rows + tensor_chunks(tensor) * tensor->columns;
}

static int64_t span_total(const Span *span, int64_t (*of)(const Tensor *)) {
    int64_t total = 0;
    for (int i = 0; i < span->tensor_count; i++)
        total += of(&span->tensors[i]);
    return total;
}

int32_t chunks_count(const Span *span) {
    const int64_t count = span_total(span, tensor_chunks);
    ASSERT(count <= INT32_MAX);
    return (int32_t)count;
}

static int64_t chunk_sums_bytes(const Span *span) {
    return chunks_count(span) * (int64_t)sizeof(ChunkSums);
}

Chunk *chunks_cut(const Span *span, int32_t *count) {
    *count = chunks_count(span);
    Chunk *chunks = NEW(Chunk, *count);
    Chunk next = {.tensor.scratch = chunk_sums_bytes(span) / (int64_t)sizeof(float)};
    for (int i = 0; i < span->tensor_count; i++) {
        const Tensor *tensor = &span->tensors[i];
        const int64_t rows = chunk_rows(tensor);
        next.decays = tensor->decays;
        next.rate_scale = tensor->rate_scale > 0 ? tensor->rate_scale : 1;
        next.tensor.rows = (int32_t)tensor->rows;
        next.tensor.columns = (int32_t)tensor->columns;
        next.tensor.first_chunk = next.index;
        next.tensor.chunk_count = (int32_t)tensor_chunks(tensor);
        for (int64_t row = 0; row < tensor->rows; row += rows, next.index++) {
            next.offset = tensor->offset + row * tensor->columns;
            next.count = (int32_t)(min64(rows, tensor->rows - row) * tensor->columns);
            next.first_row = (int32_t)row;
            chunks[next.index] = next;
        }
        next.tensor.factors += tensor_factor_count(tensor);
        next.tensor.scratch += tensor_scratch_floats(tensor);
    }
    return chunks;
}

int64_t rule_factor_count(RuleKind kind, const Span *span) {
    return kind == RULE_ADAFACTOR ? span_total(span, tensor_factor_count) : 0;
}

int64_t rule_scratch_bytes(RuleKind kind, const Span *span) {
    if (kind == RULE_ADAFACTOR)
        return chunk_sums_bytes(span) +
               span_total(span, tensor_scratch_floats) * (int64_t)sizeof(float);
    return kind == RULE_LAMB ? chunk_sums_bytes(span) : 0;
}

int64_t rule_moment_scale_bytes(RuleKind kind, DType moment_type, const Span *span) {
    if (moment_type != DTYPE_INT8 || rule_moments(kind) == 0)
        return 0;
    return moment_scale_count(span->count, chunks_count(span)) * (int64_t)sizeof(uint16_t);
}
