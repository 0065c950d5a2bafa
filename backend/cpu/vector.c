#include "backend/cpu/vector.h"

#include "backend/cpu/functions.h"

enum { LANES = 16 };

VECTORISED(vector_fill, (float *x, float value, int64_t count), (x, value, count)) {
    for (int64_t i = 0; i < count; i++)
        x[i] = value;
}

VECTORISED(vector_add, (float *x, const float *y, int64_t count), (x, y, count)) {
    for (int64_t i = 0; i < count; i++)
        x[i] += y[i];
}

VECTORISED(vector_multiply, (float *x, const float *y, int64_t count), (x, y, count)) {
    for (int64_t i = 0; i < count; i++)
        x[i] *= y[i];
}

VECTORISED(vector_add_product, (float *x, const float *y, const float *z, int64_t count),
           (x, y, z, count)) {
    for (int64_t i = 0; i < count; i++)
        x[i] += y[i] * z[i];
}

VECTORISED(vector_add_scaled, (float *x, const float *y, float scale, int64_t count),
           (x, y, scale, count)) {
    for (int64_t i = 0; i < count; i++)
        x[i] += scale * y[i];
}

VECTORISED(vector_affine, (float *to, const float *from, float shift, float scale, int64_t count),
           (to, from, shift, scale, count)) {
    for (int64_t i = 0; i < count; i++)
        to[i] = (from[i] + shift) * scale;
}

VECTORISED(vector_exp, (float *to, const float *from, float shift, int64_t count),
           (to, from, shift, count)) {
    for (int64_t i = 0; i < count; i++)
        to[i] = fast_exp(from[i] + shift);
}

static inline float sum_of_lanes(float lanes[LANES]) {
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++)
            lanes[lane] += lanes[lane + half];
    return lanes[0];
}

VECTORISED_FLOAT(vector_sum, (const float *x, int64_t count), (x, count)) {
    float lanes[LANES] = {0}, rest = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += x[i + lane];
    for (; i < count; i++)
        rest += x[i];
    return sum_of_lanes(lanes) + rest;
}

VECTORISED_FLOAT(vector_dot, (const float *x, const float *y, int64_t count), (x, y, count)) {
    float lanes[LANES] = {0}, rest = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += x[i + lane] * y[i + lane];
    for (; i < count; i++)
        rest += x[i] * y[i];
    return sum_of_lanes(lanes) + rest;
}

/* Flips a negative float's magnitude, so that floats order as integers do; its own inverse. */
static inline uint32_t ordered(uint32_t bits) {
    return bits ^ (-(bits >> 31) >> 1);
}

/* Compilers vectorise the maximum of integers, but not of floats. */
VECTORISED_FLOAT(vector_max, (const float *x, int64_t count), (x, count)) {
    int32_t most = (int32_t)ordered((FloatBits){-INFINITY}.bits);
    for (int64_t i = 0; i < count; i++) {
        int32_t next = (int32_t)ordered((FloatBits){x[i]}.bits);
        most = next > most ? next : most;
    }
    return (FloatBits){.bits = ordered((uint32_t)most)}.value;
}

VECTORISED(vector_dropout_from,
           (float *x, Dropout dropout, int64_t row, int32_t head, int64_t first, int64_t count),
           (x, dropout, row, head, first, count)) {
    if (dropout.rate == 0)
        return;
    uint32_t word = dropout_row(dropout, row, (uint32_t)head);
    uint32_t threshold = dropout_threshold(dropout);
    float gain = dropout_gain(dropout);
    for (int32_t i = 0; i < (int32_t)count; i++) {
        uint32_t column_word = dropout_column((uint32_t)first + (uint32_t)i);
        x[i] = pick(dropout_keeps(word, column_word, threshold), x[i] * gain, 0);
    }
}
