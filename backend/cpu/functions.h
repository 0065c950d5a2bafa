/* Elementary functions with no branches or calls, so that a loop over them vectorises. Each is
 * within about 1e-7 of the truth, and turns NaN into NaN. */
#pragma once

#include <math.h>

#include "base/common.h"

typedef union {
    float value;
    uint32_t bits;
} FloatBits;

/* As ?:, which GCC would keep as a branch for fear of raising a floating-point exception. */
static inline float pick(bool first, float a, float b) {
    uint32_t mask = -(uint32_t)first;
    return (FloatBits){.bits = ((FloatBits){a}.bits & mask) | ((FloatBits){b}.bits & ~mask)}.value;
}

/* e^x = power (1 + rest). */
typedef struct {
    float power, rest;
} Exponential;

/* The power of two is 0 below -87, near where floats stop being normal. For x up to 88. */
static inline Exponential exponential(float x) {
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the lowest bits */
    const float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    bool vanishes = x < -87;
    x = pick(vanishes, 0, x);
    float shifted = x * (float)M_LOG2E + rounder, n = shifted - rounder;
    float r = x - n * ln2_high - n * ln2_low;
    float series = 1.0f / 720 + r * (1.0f / 5040);
    series = 1.0f / 2 + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * series)));
    FloatBits power = {.bits = ((FloatBits){shifted}.bits + 127) << 23};
    return (Exponential){pick(vanishes, 0, power.value), r + r * r * series};
}

static inline float fast_exp(float x) {
    Exponential e = exponential(x);
    return e.power * (1 + e.rest);
}

static inline float fast_tanh(float x) {
    Exponential e = exponential(-2 * fabsf(x));
    float less_one = e.power * e.rest + (e.power - 1); /* keeps its digits near 0 */
    return copysignf(less_one / (less_one + 2), x);
}

static inline float fast_sigmoid(float x) {
    float e = fast_exp(-fabsf(x));
    return pick(x < 0, e, 1) / (1 + e);
}

/* The standard normal distribution at a point. */
typedef struct {
    float below, density;
} Normal;

/* The tail beyond |x| is e^(-x^2 / 2) times a polynomial in t, which interpolates the ratio at
 * the Chebyshev points of t for |x| up to 13.2, where the exponential ends. */
static inline Normal fast_normal(float x) {
    float bell = fast_exp(-0.5f * x * x), t = 1 / (1 + 0.3f * fabsf(x));
    float fit = 0.195348069f + t * (-0.230815127f + t * (0.113509864f + t * -0.020815175f));
    fit = 0.0778089091f + t * (0.0978155881f + t * (-0.0824569389f + t * fit));
    fit = 0.119687453f + t * (0.1195568f + t * (0.110360555f + t * fit));
    float tail = bell * t * fit;
    return (Normal){pick(x < 0, tail, 1 - tail), bell * (float)(M_2_SQRTPI * M_SQRT1_2 / 2)};
}
