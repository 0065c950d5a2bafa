/* What the large matmuls share. One block stays on each SM and takes tiles of the result in turn.
 * Blocks come in pairs with one tile above the other, and each loads half of their b, for both.
 *
 * The forward pass runs beside the previous step's update, which needs the memory's bandwidth and
 * no tensor cores. So its matmuls leave registers for one or two of the update's blocks on each SM.
 * They also admit the next kernel late, so that it does not queue ahead of those blocks. */
#pragma once

#include "backend/cuda/matmul/boxes.cuh"

enum { PAIR = 2, TILE_K = BOX_WIDTH };

/* The attributes of such a kernel. For other GPUs it is compiled with an empty body. */
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define IN_PAIRS(threads) __launch_bounds__(threads, 1) __cluster_dims__(PAIR)
#else
#define IN_PAIRS(threads)
#endif

/* The same, for one that starts with fewer registers than it could have. CUDA has that from 12.4.
 */
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) && defined(__maxnreg__)
#define IN_LEAN_PAIRS(threads, registers) __maxnreg__(registers) __cluster_dims__(PAIR)
#else
#define IN_LEAN_PAIRS(threads, registers) IN_PAIRS(threads)
#endif

/* A place in a ring of stages. */
template <int STAGES> struct RingCursor {
    int stage, lap;

    __device__ void advance() {
        if (++stage == STAGES)
            stage = 0, lap++;
    }
};

/* A tile's place in the result, counted in tiles. */
struct TilePlace {
    int down, across;
};

/* The block's tile of the pair with that number. Pairs go down a band of BAND columns of tiles, so
 * that those which run at one time find each other's operands in L2. */
template <int BAND> DEVICE_FN TilePlace tile_in_band(int number, int pairs_down, int tiles_across) {
    const int in_band = pairs_down * BAND;
    const int band_left = number / in_band * BAND, rest = number % in_band;
    const int across = min(BAND, tiles_across - band_left);
    return {rest / across * PAIR + (int)(blockIdx.x % PAIR), band_left + rest % across};
}

/* A block must not end while its twin has yet to arrive at its barriers. */
template <int STAGES> DEVICE_FN void await_twin(Barrier (&empty)[STAGES], RingCursor<STAGES> at) {
    for (int i = 0; i < STAGES; i++, at.advance())
        empty[at.stage].await(at.lap - 1);
}

template <typename... Parameters>
static inline void launch_pairs(Device *device, void (*kernel)(Parameters...), int pairs,
                                int threads, size_t shared_bytes, const Parameters &...arguments) {
    CUDA_CHECK(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    launch_early_with_shared(device, kernel, PAIR * min(pairs, device->gpu.sm_count / PAIR),
                             threads, shared_bytes, arguments...);
}
