/* The instructions that tensor-core attention needs and C lacks. A kernel uses only those of its
 * own architecture: see is_compiled_for in tiling.cuh. */
#pragma once

#include "backend/cuda/elements.cuh"

template <typename Layout> DEVICE_FN Layout &dynamic_shared() {
    extern __shared__ __align__(1024) unsigned char shared_memory[];
    return *(Layout *)shared_memory;
}

DEVICE_FN uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Starts a copy to shared memory. Unless `real`, `from` is not read and zeros arrive. */
DEVICE_FN void cp_async_16_bytes(uint32_t to, const void *from, bool real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(real ? 16 : 0));
}

DEVICE_FN void cp_async_4_bytes(uint32_t to, const void *from, bool real) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                 "r"(real ? 4 : 0));
}

/* Waits for the copies that this thread has started. */
DEVICE_FN void cp_async_wait() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Puts the thread's accesses to shared memory before those of wgmma and TMA. A barrier alone orders
 * only ordinary ones. */
DEVICE_FN void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Loads four matrices of 8 rows of 16 bytes. Lane i gives the address of row i % 8 of matrix i / 8.
 */
DEVICE_FN void ldmatrix(uint32_t (&to)[4], uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
}

DEVICE_FN void ldmatrix_transposed(uint32_t (&to)[4], uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
}

DEVICE_FN uint32_t load_shared(uint32_t from) {
    uint32_t word;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(from));
    return word;
}

DEVICE_FN void store_shared(uint32_t to, uint32_t word) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(word));
}

DEVICE_FN void store_shared(uint32_t to, uint2 words) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(words.x), "r"(words.y));
}

DEVICE_FN void store_shared(uint32_t to, uint4 words) {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words.x), "r"(words.y),
                 "r"(words.z), "r"(words.w));
}

/* Each kind of tensor core below has mma, which does c[16, 8] += a[16, DEPTH] b[DEPTH, 8]. DEPTH is
 * always 32 bytes' worth of elements, so that the operands of all kinds take the same registers. */
template <typename Element_, typename Stored_, DType TYPE_, int SM_> struct TensorCores {
    typedef Element_ Element; /* in global memory */
    typedef Stored_ Stored;   /* in shared memory */
    static constexpr DType TYPE = TYPE_;
    static constexpr int SM = SM_, DEPTH = 32 / sizeof(Element);
    static constexpr bool ROUNDS_TO_TF32 = false;
};

#define MMA(shape_and_types)                                                        \
    asm volatile("mma.sync.aligned." shape_and_types                                \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                   \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/* fp16 and bf16, from Ampere on. */
template <typename T, int SM = SM_AMPERE>
struct AmpereMma : TensorCores<T, uint16_t, IS_BF16<T> ? DTYPE_BF16 : DTYPE_F16, SM> {
    DEVICE_FN void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
        if constexpr (IS_BF16<T>)
            MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
        else
            MMA("m16n8k16.row.col.f32.f16.f16.f32");
    }
};

/* For kernels that use wgmma.cuh as well. */
template <typename T> using HopperMma = AmpereMma<T, SM_HOPPER>;

/* Turing has only fp16, and its instruction is half as deep. */
struct TuringMma : TensorCores<__half, uint16_t, DTYPE_F16, SM_TURING> {
    DEVICE_FN void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#pragma unroll
        for (int half = 0; half < 2; half++)
            asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                         "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                         : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                         : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
    }
};

/* fp32 with 10 bits of mantissa, from Ampere on. The instruction ignores the other 13 bits, which
 * would make every result too small, so operands go through round_to_tf32 first. */
struct Tf32Mma : TensorCores<float, float, DTYPE_F32, SM_AMPERE> {
    static constexpr bool ROUNDS_TO_TF32 = true;
    DEVICE_FN void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
        MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
    }
};

#undef MMA

/* fp32's own precision from three TF32 matmuls ("3xTF32"). Each operand is the sum of its nearest
 * TF32 and a remainder, and the product of two remainders is too small to count. */
struct Fp32Mma : TensorCores<float, float, DTYPE_F32, SM_AMPERE> {
    DEVICE_FN uint32_t big(uint32_t x) {
        return (x + 0x1000) & 0xffffe000;
    }
    DEVICE_FN uint32_t small(uint32_t x) {
        return __float_as_uint(__uint_as_float(x) - __uint_as_float(big(x)));
    }
    DEVICE_FN void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
        const uint32_t big_a[4] = {big(a[0]), big(a[1]), big(a[2]), big(a[3])};
        const uint32_t small_a[4] = {small(a[0]), small(a[1]), small(a[2]), small(a[3])};
        /* Tensor cores round their sums toward zero, so the long sum is kept outside them. */
        float product[4] = {};
        Tf32Mma::mma(product, small_a, big(b0), big(b1));
        Tf32Mma::mma(product, big_a, small(b0), small(b1));
        Tf32Mma::mma(product, big_a, big(b0), big(b1));
#pragma unroll
        for (int i = 0; i < 4; i++)
            c[i] += product[i];
    }
};

DEVICE_FN uint32_t round_to_tf32(float x) {
    uint32_t rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return rounded;
}

/* Two values, rounded to a 16-bit type, in one register. */
template <typename T> DEVICE_FN uint32_t round_two(float low, float high) {
    uint32_t both;
#if __CUDA_ARCH__ >= 800
    if constexpr (IS_BF16<T>)
        asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    else
        asm volatile("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
#else
    const Pack<T, 2> pair = narrow<T>(Floats<2>{{low, high}});
    memcpy(&both, &pair, sizeof both);
#endif
    return both;
}
