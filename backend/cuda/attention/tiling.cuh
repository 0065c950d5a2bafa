/* How a tensor-core kernel divides its work, and the choice of the tiling that suits a GPU. */
#pragma once

#include "backend/cuda/attention/attention.cuh"
#include "backend/cuda/attention/ptx.cuh"
#include "backend/cuda/launch.cuh"

/* Each warp keeps 16 M rows (queries, or keys) to itself, and the other side's rows stream past all
 * of them, `STREAMED` at a time. `BLOCKS` are meant to share an SM. `Mma` is from ptx.cuh. */
template <typename Mma, int HEAD_, int WARPS_, int M_, int STREAMED_, int BLOCKS_>
struct Tiling : Mma {
    static constexpr int HEAD = HEAD_, WARPS = WARPS_, M = M_, STREAMED = STREAMED_;
    static constexpr int BLOCKS = BLOCKS_, THREADS = WARPS * WARP;
    static constexpr int WARP_ROWS = 16 * M, KEPT = WARPS * WARP_ROWS;
    static constexpr bool WGMMA = Mma::SM == SM_HOPPER;
    /* Turing lacks cp.async, and TF32 must be rounded on its way in: see copies.cuh. */
    static constexpr bool ASYNC_COPIES = Mma::SM >= SM_AMPERE && Mma::TYPE != DTYPE_F32;
    static constexpr int STAGES = ASYNC_COPIES ? 2 : 1;
    static constexpr bool SHORT = false;
};

/* For sequences of at most SHORT_SEQUENCE tokens, such as sentences, where latency decides the
 * time. One block takes a whole pair, and it is so small that a batch's blocks all run at once. */
template <typename T, int HEAD>
struct ShortTiling : Tiling<AmpereMma<T>, HEAD, SHORT_SEQUENCE / 16, 1, 32, 3> {
    static constexpr bool SHORT = true;
};

/* Whether the architecture being compiled has the instructions of `sm`. If not, a kernel's body is
 * left out, and launch_first_fit never chooses it. */
static constexpr __host__ __device__ bool is_compiled_for(int sm) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
    return true;
#elif defined(__CUDA_ARCH__)
    return sm < SM_HOPPER && 10 * sm <= __CUDA_ARCH__;
#else
    return false;
#endif
}

/* The kernel of every tiling. Its body is the overload of run_block for its shared memory. */
template <template <typename> class Shared, typename S, typename Args>
static __global__ void __launch_bounds__(S::THREADS, S::BLOCKS)
    tiled_kernel(const __grid_constant__ Args args) {
    await_previous_kernel();
    if constexpr (is_compiled_for(S::SM))
        run_block(dynamic_shared<Shared<S>>(), args);
    else
        __trap();
}

template <template <typename> class Shared, typename S, typename Args>
static void launch_tiled(Device *device, int64_t blocks, const Args &args) {
    constexpr int BYTES = sizeof(Shared<S>);
    const auto kernel = tiled_kernel<Shared, S, Args>;
    ASSERT(gpu_blocks_per_sm(&device->gpu, BYTES) > 0); /* a profile's limit holds too */
    CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES));
    launch_early_with_shared(device, kernel, (unsigned)blocks, S::THREADS, BYTES, args);
}

/* Tilings in order of preference. */
template <typename... S> struct Tilings {};

template <typename T> using ShortTilings = Tilings<ShortTiling<T, 32>, ShortTiling<T, 64>>;

template <typename S> static bool tiling_applies(const Device *device, const Attention *op) {
    const int newest = device->gpu.code_capability >= SM_AMPERE ? SM_AMPERE : SM_TURING;
    const bool tf32 = op->type == DTYPE_F32 && device->tf32;
    return S::TYPE == op->type && S::ROUNDS_TO_TF32 == tf32 && S::HEAD == op->head_size &&
           (S::WGMMA ? device->gpu.has_wgmma : S::SM == newest);
}

template <template <typename> class Shared, typename Launch, typename... S>
static bool try_tilings(const Device *device, const Attention *op, bool all_blocks, Launch launch,
                        Tilings<S...>) {
    return ((tiling_applies<S>(device, op) &&
             gpu_blocks_per_sm(&device->gpu, sizeof(Shared<S>)) >= (all_blocks ? S::BLOCKS : 1) &&
             (launch(S()), true)) ||
            ...);
}

/* Calls launch(S()) with the first tiling for this type, head size and architecture of which all
 * `BLOCKS` fit in an SM's shared memory, or failing that with the first of which one block fits. */
template <template <typename> class Shared, typename Launch, typename... Lists>
static void launch_first_fit(const Device *device, const Attention *op, Launch launch,
                             Lists... lists) {
    const bool launched = (try_tilings<Shared>(device, op, true, launch, lists) || ...) ||
                          (try_tilings<Shared>(device, op, false, launch, lists) || ...);
    ASSERT(launched);
}
