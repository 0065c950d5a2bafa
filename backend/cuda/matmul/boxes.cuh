/* wgmma on operands that TMA has loaded: boxes of 64 x 64, which lie one after another. */
#pragma once

#include "backend/cuda/attention/wgmma.cuh"
#include "backend/cuda/matmul/tma.cuh"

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

/* A warpgroup's 64 x 128 sums. */
typedef float WideSums[128 / 8][4];

/* clang-format off */
#define SUMS_4(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define SUMS_16(n) SUMS_4(n), SUMS_4(n + 1), SUMS_4(n + 2), SUMS_4(n + 3)
#define SUMS_64 SUMS_16(0), SUMS_16(4), SUMS_16(8), SUMS_16(12)
#define TEN(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4," \
               "%" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9,"
#define WIDE_WGMMA(type)                                                                 \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %66, 0;"                            \
                 "wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type            \
                 "{" TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60, %61, %62, %63},"     \
                 "%64, %65, add, 1, 1, 0, %67; }"                                        \
                 : SUMS_64 : "l"(a), "l"(b), "r"((int)add), "n"((int)B_INNER))
/* clang-format on */

/* Starts c = a[64, 16] b[16, 128], plus c if `add`. */
template <typename T, Inner B_INNER>
DEVICE_FN void wide_wgmma(WideSums &c, uint64_t a, uint64_t b, bool add) {
    if constexpr (IS_BF16<T>)
        WIDE_WGMMA("bf16");
    else
        WIDE_WGMMA("f16");
}

/* Keeps the compiler from moving other work on `c` across this point. */
DEVICE_FN void fence_registers(WideSums &c) {
    asm volatile("" : SUMS_64::"memory");
}

#undef WIDE_WGMMA
#undef TEN
#undef SUMS_64
#undef SUMS_16
#undef SUMS_4
