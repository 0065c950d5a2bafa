/* The optimizers' arithmetic, written once for the host and for kernels.
 *
 * A fp32 operation here is what x86 does with FTZ and DAZ set: denormal inputs count as zero, and
 * the result is rounded to 24 bits and becomes zero if it is then below FLT_MIN. Hopper's own
 * flushing is the same, and takes less than half the instructions. That of other processors may
 * differ just under FLT_MIN, so they get there in software.
 *
 * A long sum is made in fp64 lanes. Term i goes to lane i mod the number of lanes; then the upper
 * half of the lanes is added to the lower, until one is left. */
#pragma once

#include <float.h>
#include <math.h>

#include "backend/update.h"

enum { SUM_LANES = 1024, ROW_LANES = 128 }; /* the second for Adafactor's sums along a row */

#define ADAFACTOR_EPS 1e-30
#define CLIP_EPS 1e-6

/* nvcc would fuse plain operators; the host is compiled with -ffp-contract=off. */
#ifdef __CUDA_ARCH__
#define UNFUSED(intrinsic, plain) intrinsic
#else
#define UNFUSED(intrinsic, plain) (plain)
#endif

/* Where this is 0, whoever runs a pass must set FTZ and DAZ. */
#ifndef FLUSH_IN_SOFTWARE
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
#define FLUSH_IN_SOFTWARE 0
#else
#define FLUSH_IN_SOFTWARE 1
#endif
#endif

/* Inlined without fail, as the host's loops are vectorized only then. */
#define EXACT_FN SHARED_FN __attribute__((always_inline))

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900

EXACT_FN float exact_add(float a, float b) {
    asm("add.rn.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

EXACT_FN float exact_mul(float a, float b) {
    asm("mul.rn.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

EXACT_FN float flush_denormal(float x) {
    return exact_add(x, -0.0f);
}

#else

/* For what comes from memory. The operations below take only flushed values. */
EXACT_FN float flush_denormal(float x) {
    return FLUSH_IN_SOFTWARE && fabsf(x) < FLT_MIN ? copysignf(0, x) : x;
}

/* A sum below FLT_MIN is exact, so rounding cannot carry it across that limit. */
EXACT_FN float exact_add(float a, float b) {
    return flush_denormal(UNFUSED(__fadd_rn(a, b), a + b));
}

/* Near FLT_MIN, twice the result is still a normal number, so it shows how 24 bits would
 * round. A product that they round up to FLT_MIN gets there with a denormal's fewer bits too. */
EXACT_FN float exact_mul(float a, float b) {
    const float result = UNFUSED(__fmul_rn(a, b), a * b);
    if (!FLUSH_IN_SOFTWARE)
        return result;
    const float twice = UNFUSED(__fmul_rn(a + a, b), (a + a) * b);
    return fabsf(twice) < 2 * FLT_MIN ? copysignf(0, result) : result;
}

#endif

EXACT_FN float exact_sub(float a, float b) {
    return exact_add(a, -b);
}

/* No quotient below FLT_MIN is near enough to round up to it in 24 bits. */
EXACT_FN float exact_div(float a, float b) {
    const float result = UNFUSED(__fdiv_rn(a, b), a / b);
    return FLUSH_IN_SOFTWARE && fabsf(a) < fabsf(b) * FLT_MIN ? copysignf(0, result) : result;
}

EXACT_FN float exact_sqrt(float x) {
    return UNFUSED(__fsqrt_rn(x), sqrtf(x));
}

/* fp64 values come from floats and stay far from their own denormals. */

EXACT_FN double exact_mul64(double a, double b) {
    return UNFUSED(__dmul_rn(a, b), a * b);
}

/* Exact, so fusing it with a sum would change nothing. */
EXACT_FN double square64(float x) {
    return exact_mul64((double)x, (double)x);
}

/* For values that are not negative. The same in any mode of any processor. */
EXACT_FN float narrow_clamped(double x) {
    return x < FLT_MIN ? 0 : x > FLT_MAX ? FLT_MAX : (float)x;
}

EXACT_FN void grad_check_total(const GradCheck *grad_check, double total) {
    const double loss_scale = *grad_check->loss_scale;
    const bool finite = total <= DBL_MAX;
    const double norm = finite ? sqrt(total) / loss_scale : (double)INFINITY;
    const double excess = grad_check->clip > 0 ? (norm + CLIP_EPS) / grad_check->clip : 1;
    grad_check->grad_stats->loss = *grad_check->loss;
    grad_check->grad_stats->norm = norm;
    grad_check->grad_stats->factor =
        finite ? narrow_clamped(1 / exact_mul64(loss_scale, excess > 1 ? excess : 1)) : 0;
    grad_check->grad_stats->skip = !finite;
    *grad_check->loss = 0;
}

EXACT_FN float unscale(float gradient, float factor) {
    return exact_mul(flush_denormal(gradient), factor);
}

/* One element. Each rule updates its moments, finds a direction and moves the weight against it. */

typedef struct {
    float weight, moments[2];
    float gradient; /* unscaled; for Adafactor, after adafactor_scale too */
    float direction;
} Element;

EXACT_FN float average(const Rule *rule, int which, float old, float value) {
    return exact_add(exact_mul(rule->keep[which], old), exact_mul(rule->take[which], value));
}

EXACT_FN Element adam_moments(const Rule *rule, Element e) {
    e.moments[0] = average(rule, 0, e.moments[0], e.gradient);
    e.moments[1] = exact_add(exact_mul(rule->keep[1], e.moments[1]),
                             exact_mul(exact_mul(rule->take[1], e.gradient), e.gradient));
    return e;
}

EXACT_FN float over_root(const Rule *rule, float value, float square) {
    return exact_div(value, exact_add(exact_sqrt(square), rule->eps));
}

EXACT_FN float with_decay(const Rule *rule, float value, float weight) {
    return exact_add(value, exact_mul(rule->decay, weight));
}

EXACT_FN float sign_of(float x) {
    return (float)((x > 0) - (x < 0));
}

/* What the pass does not read may hold anything. */
EXACT_FN Element rule_step(const Rule *rule, int pass, Element e) {
    e.weight = flush_denormal(e.weight);
    e.moments[0] = flush_denormal(e.moments[0]);
    e.moments[1] = flush_denormal(e.moments[1]);
    if (rule->kind == RULE_ADAM || rule->kind == RULE_ADAGRAD)
        e.gradient = with_decay(rule, e.gradient, e.weight);

    switch (rule->kind) {
    case RULE_ADAM:
    case RULE_ADAMW:
        e = adam_moments(rule, e);
        e.direction = over_root(rule, e.moments[0], e.moments[1]);
        break;
    case RULE_LAMB:
        if (pass == 0)
            e = adam_moments(rule, e);
        e.direction = over_root(rule, e.moments[0], exact_add(e.moments[1], rule->eps_inside));
        e.direction = with_decay(rule, e.direction, e.weight);
        break;
    case RULE_ADAFACTOR: e.direction = e.gradient; break;
    case RULE_LION:
        e.direction = sign_of(average(rule, 0, e.moments[0], e.gradient));
        e.moments[0] = average(rule, 1, e.moments[0], e.gradient);
        break;
    case RULE_ADAGRAD:
        e.moments[0] = exact_add(e.moments[0], exact_mul(e.gradient, e.gradient));
        e.direction = over_root(rule, e.gradient, e.moments[0]);
        break;
    }

    if (pass == rule_passes(rule->kind) - 1)
        e.weight = exact_sub(e.weight, exact_add(exact_mul(rule->rate, e.direction),
                                                 exact_mul(rule->shrink, e.weight)));
    return e;
}

/* One tensor. LAMB and Adafactor measure its direction in their last pass but one, and scale the
 * learning rate by what they find. */

EXACT_FN bool pass_measures(RuleKind kind, int pass) {
    return pass == rule_passes(kind) - 2;
}

EXACT_FN ChunkSums *chunk_sums_at(const Update *update, int32_t chunk_index) {
    return (ChunkSums *)update->scratch + chunk_index;
}

/* From the sums of squares over the whole of the chunk's tensor. */
EXACT_FN float tensor_rate(const Rule *rule, const Chunk *chunk, double weights,
                           double directions) {
    double share = 1;
    if (rule->kind == RULE_ADAFACTOR) {
        const double rms =
            sqrt(directions / exact_mul64(chunk->tensor.rows, chunk->tensor.columns));
        share = rms > 1 ? 1 / rms : 1;
    } else if (weights > 0 && directions > 0) {
        share = sqrt(weights / directions);
        share = share < rule->min_trust ? rule->min_trust : share;
        share = share > rule->max_trust ? rule->max_trust : share;
    }
    return narrow_clamped(exact_mul64(rule->rate, share));
}

/* The kind always comes from the op, where a kernel can know it as a constant. */
EXACT_FN Rule update_rule(const Update *update) {
    Rule rule = update->step_rule ? *update->step_rule : update->rule;
    rule.kind = update->rule.kind;
    return rule;
}

/* The rule as this pass applies it to this chunk. */
EXACT_FN Rule chunk_rule(const Update *update, const Chunk *chunk) {
    Rule rule = update_rule(update);
    if (!chunk->decays)
        rule.decay = rule.shrink = 0;
    if (update->pass > 0 && pass_measures(rule.kind, update->pass - 1))
        rule.rate = chunk_sums_at(update, chunk->tensor.first_chunk)->rate;
    rule.rate = exact_mul(rule.rate, chunk->rate_scale);
    rule.shrink = exact_mul(rule.shrink, chunk->rate_scale);
    return rule;
}

/* Adafactor. The first pass leaves in scratch each row's mean square and each chunk's column sums.
 * Combining blends those into the factors, and puts scales in the place of the rows' means and of
 * the first chunk's sums. A vector is a matrix of one row: its row scale is exactly 1, and its
 * column factors are the full second moment. */

typedef struct {
    float *rows, *columns;
} RowsAndColumns;

EXACT_FN RowsAndColumns tensor_factors(const Update *update, const Chunk *chunk) {
    float *rows = update->factors + chunk->tensor.factors;
    const RowsAndColumns both = {rows, rows + chunk->tensor.rows};
    return both;
}

EXACT_FN RowsAndColumns tensor_scratch(const Update *update, const Chunk *chunk) {
    float *rows = (float *)update->scratch + chunk->tensor.scratch;
    const RowsAndColumns both = {rows, rows + chunk->tensor.rows};
    return both;
}

/* The part of tensor_scratch that the chunk's first pass fills. */
EXACT_FN RowsAndColumns chunk_scratch(const Update *update, const Chunk *chunk) {
    RowsAndColumns both = tensor_scratch(update, chunk);
    both.rows += chunk->first_row;
    both.columns += (int64_t)(chunk->index - chunk->tensor.first_chunk) * chunk->tensor.columns;
    return both;
}

EXACT_FN float adafactor_add_square(float sum, float gradient) {
    return exact_add(sum, exact_mul(gradient, gradient));
}

/* Never zero nor infinite, so no scale is either. */
EXACT_FN float adafactor_blend(const Rule *rule, float factor, double mean_square) {
    return narrow_clamped(exact_mul64(rule->keep[1], factor) +
                          exact_mul64(rule->take[1], mean_square + ADAFACTOR_EPS));
}

EXACT_FN float adafactor_row_scale(float factor, double mean_factor) {
    return narrow_clamped(sqrt(mean_factor / factor));
}

EXACT_FN float adafactor_column_scale(float factor) {
    return exact_div(1, exact_sqrt(factor));
}

EXACT_FN float adafactor_scale(float gradient, float row_scale, float column_scale) {
    return exact_mul(exact_mul(gradient, row_scale), column_scale);
}
