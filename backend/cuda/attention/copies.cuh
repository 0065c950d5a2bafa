/* Copies from global to shared memory, and the loop that hides their latency behind arithmetic.
 *
 * With cp.async there are two stages in shared memory: a block computes from one while the other
 * arrives. Without it there is one stage, and the next waits in registers until that one is used.
 *
 * A kernel says once what a stage holds, in a function that takes any of the copiers below. A chunk
 * is 16 bytes of a tile and a word is 4 bytes of anything else. Unless `real`, `from` is not read
 * and zeros arrive; unless `wanted`, nothing happens. */
#pragma once

#include "backend/cuda/attention/tiling.cuh"

struct AsyncCopier {
    static constexpr bool STORES = true;
    __device__ void chunk(uint32_t to, const void *from, bool real) {
        cp_async_16_bytes(to, from, real);
    }
    __device__ void word(bool wanted, void *to, const void *from, bool real) {
        if (wanted)
            cp_async_4_bytes(shared_address(to), from, real);
    }
};

template <typename S> DEVICE_FN void store_chunk(uint32_t to, uint4 chunk) {
    if constexpr (S::ROUNDS_TO_TF32)
        chunk = {round_to_tf32(__uint_as_float(chunk.x)), round_to_tf32(__uint_as_float(chunk.y)),
                 round_to_tf32(__uint_as_float(chunk.z)), round_to_tf32(__uint_as_float(chunk.w))};
    store_shared(to, chunk);
}

/* Loads and stores at once, for the first tiles, before there is anything to compute. */
template <typename S> struct DirectCopier {
    static constexpr bool STORES = true;
    __device__ void chunk(uint32_t to, const void *from, bool real) {
        store_chunk<S>(to, real ? __ldg((const uint4 *)from) : uint4{});
    }
    __device__ void word(bool wanted, void *to, const void *from, bool real) {
        if (wanted)
            *(uint32_t *)to = real ? __ldg((const uint32_t *)from) : 0;
    }
};

/* A thread's part of a stage: two tiles and a few words. The counts in the next two copiers become
 * constants when the loops are unrolled, so this stays in registers provided that no copy comes
 * after one that is inside a branch. */
template <typename S> struct StageRegisters {
    uint4 chunks[2 * S::STREAMED * S::HEAD * sizeof(typename S::Stored) / 16 / S::THREADS];
    uint32_t words[3 + (S::KEPT + S::STREAMED + S::THREADS - 1) / S::THREADS];
};

template <typename S> struct ToRegisters {
    static constexpr bool STORES = false;
    StageRegisters<S> &held;
    int chunks, words;
    __device__ void chunk(uint32_t, const void *from, bool real) {
        held.chunks[chunks++] = real ? __ldg((const uint4 *)from) : uint4{};
    }
    __device__ void word(bool wanted, void *, const void *from, bool real) {
        held.words[words++] = wanted && real ? __ldg((const uint32_t *)from) : 0;
    }
};

template <typename S> struct FromRegisters {
    static constexpr bool STORES = true;
    const StageRegisters<S> &held;
    int chunks, words;
    __device__ void chunk(uint32_t to, const void *, bool) {
        store_chunk<S>(to, held.chunks[chunks++]);
    }
    __device__ void word(bool wanted, void *to, const void *, bool) {
        const uint32_t value = held.words[words++];
        if (wanted)
            *(uint32_t *)to = value;
    }
};

/* The copier for the tiles that a block keeps, and for its first stage. */
template <typename S> DEVICE_FN auto first_copier() {
    if constexpr (S::ASYNC_COPIES)
        return AsyncCopier();
    else
        return DirectCopier<S>();
}

/* A barrier after which wgmma sees what the whole block has copied and stored. */
DEVICE_FN void await_copies_for_wgmma() {
    cp_async_wait();
    fence_async_proxy();
    __syncthreads();
}

/* Returns once the copies of the whole block have arrived. */
template <typename S> DEVICE_FN void await_copies() {
    if constexpr (S::WGMMA) {
        await_copies_for_wgmma();
    } else {
        if constexpr (S::ASYNC_COPIES)
            cp_async_wait();
        __syncthreads();
    }
}

/* Calls compute(stage, row) for the streamed rows from `first` to `end`, while fetch(copier, stage,
 * row) brings the next. The caller has already fetched the first into stages[0]. */
template <typename S, typename Stage, typename Fetch, typename Compute>
DEVICE_FN void stream_stages(Stage (&stages)[S::STAGES], int first, int end, Fetch fetch,
                             Compute compute) {
    for (int row = first, turn = 0; row < end; row += S::STREAMED, turn ^= 1) {
        const int next = row + S::STREAMED;
        await_copies<S>();
        if constexpr (S::ASYNC_COPIES) {
            if (next < end)
                fetch(AsyncCopier(), stages[turn ^ 1], next);
            compute(stages[turn], row);
        } else {
            StageRegisters<S> held = {};
            if (next < end)
                fetch(ToRegisters<S>{held}, stages[0], next);
            compute(stages[0], row);
            if (next < end) {
                __syncthreads();
                fetch(FromRegisters<S>{held}, stages[0], next);
            }
        }
    }
}
