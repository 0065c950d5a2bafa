/* Loops over arrays of floats, which the CPU ops are written in.
 *
 * A sum keeps 16 running totals whatever the processor's vectors hold, and nothing is fused, so
 * each gives the same bits everywhere. */
#pragma once

#include "backend/dropout.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif

/* Compiles a function for each vector width and lets the loader choose, which it would do
 * before a sanitizer has started. */
#if defined(__x86_64__) && defined(__GLIBC__) && !SANITIZED
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#endif

/* To link, Clang must see that on the declaration too, and GCC must not. */
#ifdef __clang__
#define VECTOR_FN VECTORISED
#else
#define VECTOR_FN
#endif

/* x = value, x += y, x *= y, x += y z and x += scale y. */
VECTOR_FN void vector_fill(float *x, float value, int64_t count);
VECTOR_FN void vector_add(float *x, const float *y, int64_t count);
VECTOR_FN void vector_multiply(float *x, const float *y, int64_t count);
VECTOR_FN void vector_add_product(float *x, const float *y, const float *z, int64_t count);
VECTOR_FN void vector_add_scaled(float *x, const float *y, float scale, int64_t count);

/* to = (from + shift) * scale, and to = exp(from + shift). `to` may be `from`. */
VECTOR_FN void vector_affine(float *to, const float *from, float shift, float scale, int64_t count);
VECTOR_FN void vector_exp(float *to, const float *from, float shift, int64_t count);

VECTOR_FN float vector_sum(const float *x, int64_t count);
VECTOR_FN float vector_dot(const float *x, const float *y, int64_t count);
VECTOR_FN float vector_max(const float *x, int64_t count); /* NaN may or may not win */

/* Drops and rescales the first `count` columns of a row. */
VECTOR_FN void vector_dropout(float *x, Dropout dropout, int64_t row, int32_t head, int64_t count);
