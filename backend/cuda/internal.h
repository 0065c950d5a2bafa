/* What the files of the CUDA back end share. Valid as C and as CUDA. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/backend.h"

typedef struct Cublas Cublas;

/* All that a kernel writes. One that follows at once and reads none of it can run beside it, and
 * wait for it only before it writes. */
typedef struct {
    int64_t call; /* its place in `compute_calls` */
    const void *begin, *end;
} KernelOutput;

typedef struct {
    Device base;
    int ordinal;
    int link_slowdown;
    cudaStream_t streams[STREAM_COUNT];
    Cublas *cublas;
    int64_t compute_calls; /* counts the ops, copies and memsets queued on the compute stream */
    KernelOutput latest_output;
} Cuda;

static inline Cuda *cuda_of(Device *device) {
    return (Cuda *)device;
}

static inline cudaStream_t compute_stream(Device *device) {
    return cuda_of(device)->streams[device->op_stream];
}

/* For the kernel just launched, which must wait for the previous one before it lets the next start.
 */
static inline void note_output(Device *device, const void *begin, const void *end) {
    Cuda *cuda = cuda_of(device);
    cuda->latest_output = (KernelOutput){cuda->compute_calls, begin, end};
}

/* Whether an op's first kernel may read these bytes before the previous kernel has ended. */
static inline bool is_ready(Device *device, const void *array, int64_t bytes) {
    const Cuda *cuda = cuda_of(device);
    const KernelOutput *previous = &cuda->latest_output;
    return previous->call + 1 == cuda->compute_calls &&
           (array >= previous->end || bytes_after(array, bytes) <= previous->begin);
}

static inline void cuda_check(cudaError_t status, const char *call, const char *file, int line) {
    if (status != cudaSuccess)
        fatal_error("CUDA: %s, in %s at %s:%d", cudaGetErrorString(status), call, file, line);
}

/* Also clears the error, which the check after the next launch would otherwise report. */
static inline bool cuda_succeeded(cudaError_t status) {
    if (status != cudaSuccess)
        (void)cudaGetLastError();
    return status == cudaSuccess;
}

#define CUDA_CHECK(call) cuda_check((call), #call, __FILE__, __LINE__)
#define CUDA_CHECK_LAUNCH() cuda_check(cudaGetLastError(), "a kernel launch", __FILE__, __LINE__)

#define OP(name, Args) void cuda_##name(Device *device, const Args *args);
FOR_EACH_OP(OP)
#undef OP

bool cuda_attention_backward_rotary(Device *device, const AttentionBackward *op,
                                    const Rotary *rotary);
bool cuda_all_square_sums(Device *device, const SquareSums *ops, int count);

#ifdef __cplusplus
}
#endif
