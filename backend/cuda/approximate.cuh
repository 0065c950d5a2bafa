/* The special-function unit's own instructions, good to about two units in the last place. The
 * intrinsics wrap them in code for denormals that costs more than they do. */
#pragma once

#include "backend/cuda/elements.cuh"

constexpr float LOG2_E = 1.4426950409f;

DEVICE_FN float quick_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

DEVICE_FN float quick_exp(float x) {
    return quick_exp2(x * LOG2_E);
}

DEVICE_FN float quick_reciprocal(float x) {
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

/* Within 1e-6, for angles up to millions of radians. Whole turns are taken off first, with 2 pi in
 * two parts, as the instructions are accurate only near zero. */
DEVICE_FN void quick_sincos(float angle, float *sine, float *cosine) {
    constexpr float TURN = 6.283185482f, REST_OF_TURN = -1.748455531e-7f;
    const float turns = rintf(angle * (1 / TURN));
    __sincosf(fmaf(turns, -REST_OF_TURN, fmaf(turns, -TURN, angle)), sine, cosine);
}
