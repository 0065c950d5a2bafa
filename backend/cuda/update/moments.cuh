/* Loading and storing a quad of moments, in each of their types. */
#pragma once

#include "backend/cuda/update/quads.cuh"
#include "backend/moments.h"

static_assert(MOMENT_BLOCK == QUAD * WARP, "a warp holds one block of each moment");

/* The same as load_quad, for unsigned integers that are not converted. */
template <typename T>
DEVICE_FN Pack<T, QUAD> load_codes(const void *array, int64_t at, int left, bool wide) {
    if (wide)
        return load_pack<T, QUAD>(array, at);
    Pack<T, QUAD> codes;
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        codes.at[k] = k < left ? ((const T *)array)[at + k] : 0;
    return codes;
}

template <typename T>
DEVICE_FN void store_codes(void *array, int64_t at, int left, bool wide, Pack<T, QUAD> codes) {
    if (wide) {
        store_pack(array, at, codes);
        return;
    }
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        if (k < left)
            ((T *)array)[at + k] = codes.at[k];
}

/* The greatest value in the warp. At a chunk's end only its first `threads` threads are running. */
DEVICE_FN int32_t running_warp_max(int32_t value, int threads) {
    const unsigned running = ALL_LANES >> (WARP - threads);
    const int lane = threadIdx.x % WARP;
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        const int32_t other = __shfl_down_sync(running, value, distance);
        if (lane + distance < threads)
            value = max(value, other);
    }
    return __shfl_sync(running, value, 0);
}

/* Moment `m` of the quad at element `i` of the chunk. */
DEVICE_FN Quad load_moment(const Update *op, int m, const Chunk *chunk, int i, bool wide) {
    const int64_t at = chunk->offset - op->run.origin + i;
    const int left = chunk->count - i;
    if (op->moment_type == DTYPE_F32)
        return load_quad<float>(op->moments[m], at, left, wide);
    if (op->moment_type == DTYPE_BF16)
        return load_quad<__nv_bfloat16>(op->moments[m], at, left, wide);
    const Pack<uint8_t, QUAD> codes = load_codes<uint8_t>(op->moments[m], at, left, wide);
    const uint32_t scale = *moment_scale_at(op, m, chunk, i);
    Quad quad;
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        quad.at[k] = moment_from_int8(codes.at[k], scale, moment_is_signed(op->rule.kind, m));
    return quad;
}

DEVICE_FN void store_moment(const Update *op, const Rule *rule, int m, const Chunk *chunk, int i,
                            bool wide, Quad quad) {
    const int64_t at = chunk->offset - op->run.origin + i;
    const int left = chunk->count - i;
    if (op->moment_type == DTYPE_F32) {
        store_quad<float>(op->moments[m], at, left, wide, quad);
        return;
    }
    const int in_block = i % MOMENT_BLOCK;
    const uint16_t seed = moment_noise_seed(rule->rounding_key, chunk->offset + i - in_block, m);
    uint32_t noise[QUAD];
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        noise[k] = moment_noise(seed, in_block + k);
    if (op->moment_type == DTYPE_BF16) {
        Pack<uint16_t, QUAD> codes;
#pragma unroll
        for (int k = 0; k < QUAD; k++)
            codes.at[k] = moment_to_bf16(quad.at[k], noise[k]);
        store_codes(op->moments[m], at, left, wide, codes);
        return;
    }
    int32_t levels[QUAD], highest = 0;
#pragma unroll
    for (int k = 0; k < QUAD; k++) {
        levels[k] = k < left ? moment_level(quad.at[k], noise[k]) : 0;
        highest = max(highest, levels[k]);
    }
    const int threads = min((int)WARP, (left + in_block + QUAD - 1) / QUAD);
    const bool is_signed = moment_is_signed(rule->kind, m);
    const int32_t scale = moment_scale(running_warp_max(highest, threads), is_signed);
    Pack<uint8_t, QUAD> codes;
#pragma unroll
    for (int k = 0; k < QUAD; k++)
        codes.at[k] = moment_to_int8(float_to_bits(quad.at[k]) >> 31, levels[k], scale, is_signed);
    store_codes(op->moments[m], at, left, wide, codes);
    __syncwarp(ALL_LANES >> (WARP - threads)); /* all have read the old scale */
    if (in_block == 0)
        *moment_scale_at(op, m, chunk, i) = scale;
}
