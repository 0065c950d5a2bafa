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

/* Defines a function whose body, which follows, is compiled for each vector width and chosen at
 * each call. target_clones would say as much, but Clang 14 miscompiles calls to its functions from
 * other files, and it runs before a sanitizer has started. */
#define VECTORISED(name, parameters, arguments) FOR_EACH_WIDTH(void, , name, parameters, arguments)
#define VECTORISED_FLOAT(name, parameters, arguments) \
    FOR_EACH_WIDTH(float, return, name, parameters, arguments)

#ifdef __x86_64__
#define FOR_EACH_WIDTH(Result, give, name, parameters, arguments)                        \
    static Result name##_body parameters;                                                \
    __attribute__((target("avx512f"), flatten)) static Result name##_avx512 parameters { \
        give name##_body arguments;                                                      \
    }                                                                                    \
    __attribute__((target("avx2"), flatten)) static Result name##_avx2 parameters {      \
        give name##_body arguments;                                                      \
    }                                                                                    \
    Result name parameters {                                                             \
        give(__builtin_cpu_supports("avx512f") ? name##_avx512                           \
             : __builtin_cpu_supports("avx2")  ? name##_avx2                             \
                                               : name##_body) arguments;                  \
    }                                                                                    \
    static Result name##_body parameters
#else
#define FOR_EACH_WIDTH(Result, give, name, parameters, arguments) Result name parameters
#endif

/* x = value, x += y, x *= y, x += y z and x += scale y. */
void vector_fill(float *x, float value, int64_t count);
void vector_add(float *x, const float *y, int64_t count);
void vector_multiply(float *x, const float *y, int64_t count);
void vector_add_product(float *x, const float *y, const float *z, int64_t count);
void vector_add_scaled(float *x, const float *y, float scale, int64_t count);

/* to = (from + shift) * scale, and to = exp(from + shift). `to` may be `from`. */
void vector_affine(float *to, const float *from, float shift, float scale, int64_t count);
void vector_exp(float *to, const float *from, float shift, int64_t count);

float vector_sum(const float *x, int64_t count);
float vector_dot(const float *x, const float *y, int64_t count);
float vector_max(const float *x, int64_t count); /* NaN may or may not win */

/* Drops and rescales `count` columns of a row, of which x[0] is column `first`. */
void vector_dropout_from(float *x, Dropout dropout, int64_t row, int32_t head, int64_t first,
                         int64_t count);

static inline void vector_dropout(float *x, Dropout dropout, int64_t row, int32_t head,
                                  int64_t count) {
    vector_dropout_from(x, dropout, row, head, 0, count);
}
