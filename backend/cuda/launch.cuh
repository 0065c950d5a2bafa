/* Programmatic dependent launch. From Hopper on, a kernel's blocks may start while those of the
 * previous kernel finish, which saves a few microseconds hundreds of times a step. */
#pragma once

#include "backend/cuda/elements.cuh"

/* Lets the next kernel start where there is room, once each block of this one has said so. */
DEVICE_FN void admit_next_kernel(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* The first statement of every kernel that goes through launch_early. Unless `admit_next`, the
 * kernel calls admit_next_kernel itself, near its end. */
DEVICE_FN void await_previous_kernel(bool admit_next = true) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (admit_next)
        admit_next_kernel();
}

/* Brings an address's line to the L2 cache. A kernel may do this before it awaits the previous. */
DEVICE_FN void prefetch_line(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <typename... Parameters, typename... Arguments>
static inline void launch_early_with_shared(Device *device, void (*kernel)(Parameters...),
                                            dim3 grid, dim3 block, size_t shared_bytes,
                                            Arguments... arguments) {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const bool able = device->gpu.code_capability >= SM_HOPPER;
    const cudaLaunchConfig_t launch = {grid,   block, shared_bytes, compute_stream(device),
                                       &early, able};
    CUDA_CHECK(cudaLaunchKernelEx(&launch, kernel, arguments...));
    cuda_of(device)->latest_output.call = -1; /* unknown, unless the caller notes it */
}

template <typename... Parameters, typename... Arguments>
static inline void launch_early(Device *device, void (*kernel)(Parameters...), dim3 grid,
                                dim3 block, Arguments... arguments) {
    launch_early_with_shared(device, kernel, grid, block, 0, arguments...);
}
