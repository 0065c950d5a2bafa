/* wgmma on operands that TMA has loaded: boxes of 64 x 64, which lie one after another. */
#pragma once

#include <cuda_fp8.h>

#include "backend/cuda/attention/wgmma.cuh"
#include "backend/cuda/matmul/tma.cuh"

template <typename T> constexpr bool IS_E4M3 = false;
template <> constexpr bool IS_E4M3<__nv_fp8_e4m3> = true;

typedef uint16_t Box[BOX_WIDTH][BOX_WIDTH];

/* Describes to wgmma the `k`th 16 of the inner dimension. */
template <Inner INNER> DEVICE_FN uint64_t describe_boxes(const Box *boxes, int k) {
    constexpr uint64_t ROW = sizeof boxes[0][0] / 16; /* a descriptor counts in 16 bytes */
    constexpr uint64_t SWIZZLE_128 = 1ull << 62, NEXT_EIGHT_ROWS = 8 * ROW << 32,
                       NEXT_BOX = BOX_WIDTH * ROW << 16;
    /* In a cluster, the higher bits of an address say which block has it. */
    const uint32_t start = shared_address(boxes) % (1 << 18) / 16;
    return SWIZZLE_128 | NEXT_EIGHT_ROWS | NEXT_BOX |
           (start + k * (INNER == ALONG_ROWS ? 2 : 16 * (uint32_t)ROW));
}

/* A warpgroup's 64 x N sums. */
template <int N> using WideSums = float[N / 8][4];

/* The sums are the asm statement's operands from %0 on, and the other operands follow them. */
/* clang-format off */
#define SUMS_4(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define SUMS_16(n) SUMS_4(n), SUMS_4(n + 1), SUMS_4(n + 2), SUMS_4(n + 3)
#define SUMS_64 SUMS_16(0), SUMS_16(4), SUMS_16(8), SUMS_16(12)
#define SUMS_96 SUMS_64, SUMS_16(16), SUMS_16(20)
#define SUMS_128 SUMS_96, SUMS_16(24), SUMS_16(28)
#define FOUR(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3"
#define TEN(t) FOUR(t) ", %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9,"
#define SIXTY TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5)
#define NINETY SIXTY TEN(6) TEN(7) TEN(8)
#define NAMES_64 SIXTY FOUR(6)
#define NAMES_96 NINETY FOUR(9) ", %94, %95"
#define NAMES_128 NINETY TEN(9) TEN(10) TEN(11) FOUR(12) ", %124, %125, %126, %127"
#define WGMMA_AS(type, n, count, add_name, descriptors, transposes)                       \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, " add_name ", 0;"                    \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type          \
                 "{" NAMES_##count "}," descriptors ", add, 1, 1," transposes "; }"       \
                 : SUMS_##count                                                           \
                 : "r"((int)add), "l"(a), "l"(b), "n"((int)A_INNER), "n"((int)B_INNER))
#define WGMMA(...)                     \
    if constexpr (IS_BF16<T>)          \
        WGMMA_AS("bf16", __VA_ARGS__); \
    else                               \
        WGMMA_AS("f16", __VA_ARGS__)
#define FP8_WGMMA(type)                                                            \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %64, 0;"                      \
                 "wgmma.mma_async.sync.aligned.m64n128k32.f32." type ".e4m3"       \
                 "{" NAMES_64 "}, %65, %66, add, 1, 1; }"                          \
                 : SUMS_64 : "r"((int)add), "l"(a), "l"(b))
/* clang-format on */

/* Starts c = a[64, 16] b[16, N], plus c if `add`. With an 8-bit T, b is e4m3, and the same
 * bytes are an inner dimension of 32. */
template <typename T, Inner A_INNER, Inner B_INNER, int EIGHTS>
DEVICE_FN void wide_wgmma(float (&c)[EIGHTS][4], uint64_t a, uint64_t b, bool add) {
    constexpr int N = 8 * EIGHTS;
    if constexpr (sizeof(T) == 1) {
        static_assert(N == 128 && A_INNER == ALONG_ROWS && B_INNER == ALONG_ROWS);
        if constexpr (IS_E4M3<T>)
            FP8_WGMMA("e4m3");
        else
            FP8_WGMMA("e5m2");
    } else if constexpr (N == 128) {
        WGMMA(128, 64, "%64", "%65, %66", "%67, %68");
    } else if constexpr (N == 192) {
        WGMMA(192, 96, "%96", "%97, %98", "%99, %100");
    } else {
        static_assert(N == 256);
        WGMMA(256, 128, "%128", "%129, %130", "%131, %132");
    }
}

#undef FP8_WGMMA
#undef WGMMA
#undef WGMMA_AS
#undef NAMES_128
#undef NAMES_96
#undef NAMES_64
#undef NINETY
#undef SIXTY
#undef TEN
#undef FOUR
#undef SUMS_128
#undef SUMS_96
#undef SUMS_64
#undef SUMS_16
#undef SUMS_4

/* Rounds N columns of a warp's 16 rows of sums into shared memory. Each lane gives the start of the
 * row with its own number, modulo 16. */
template <typename T, int N>
DEVICE_FN void stash_sums(uint16_t *row, const float (*sums)[4], float scale) {
    const uint32_t start = shared_address(row + lane_id() / 16 * 8);
    EACH(n, N / 16) {
        uint32_t words[4];
        EACH(i, 4) {
            const float *pair = &sums[2 * n + i / 2][i % 2 * 2];
            words[i] = round_two<T>(scale * pair[0], scale * pair[1]);
        }
        stmatrix(start + sizeof(T) * 16 * n, words);
    }
}
