/* Opens a GPU, and gives it memory, streams and events. */
#include <pthread.h>
#include <stdio.h>

#include "backend/cuda/compiled.h"
#include "backend/cuda/library.h"
#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/open.h"
#include "backend/cuda/properties.h"
#include "base/alloc.h"
#include "base/log.h"

#if __has_include(<nvtx3/nvToolsExt.h>) /* a minimal toolkit lacks it */
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) 0
#define nvtxRangePop() 0
#endif

/* Waking a sleeping thread takes tens of microseconds, which matters only when the wait is
 * short. */
#define SPIN_SECONDS 2e-3

typedef struct {
    Cuda cuda;
    pthread_t opener;
    cudaGraphExec_t graph; /* NULL until one has been captured */
} OpenedCuda;

/* CUDA's current device is set for each thread, and calls may come from any thread. */
static Cuda *enter(Device *device) {
    Cuda *cuda = cuda_of(device);
    CUDA_CHECK(cudaSetDevice(cuda->ordinal));
    return cuda;
}

static void *allocate(Device *device, int64_t bytes) {
    enter(device);
    void *block = NULL;
    const cudaError_t allocation = cudaMalloc(&block, max64(bytes, 1));
    if (allocation != cudaErrorMemoryAllocation)
        CUDA_CHECK(allocation);
    return cuda_succeeded(allocation) ? block : NULL;
}

static void release(Device *device, void *block) {
    enter(device);
    CUDA_CHECK(cudaFree(block));
}

static bool pin(Device *device, void *host, int64_t bytes) {
    enter(device);
    return cuda_succeeded(cudaHostRegister(host, bytes, cudaHostRegisterDefault));
}

static void unpin(Device *device, void *host) {
    enter(device);
    CUDA_CHECK(cudaHostUnregister(host));
}

static bool usage(Device *device, int64_t *used, int64_t *unused) {
    enter(device);
    size_t available, total;
    CUDA_CHECK(cudaMemGetInfo(&available, &total));
    *used = (int64_t)(total - available);
    *unused = (int64_t)available;
    return true;
}

static void copy(Device *device, Stream stream, void *to, const void *from, int64_t bytes) {
    Cuda *cuda = enter(device);
    if (stream == STREAM_COMPUTE)
        cuda->compute_calls++;
    const int times =
        stream == STREAM_UPLOAD || stream == STREAM_DOWNLOAD ? cuda->link_slowdown : 1;
    for (int i = 0; bytes && i < times; i++)
        CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cuda->streams[stream]));
}

static void zero(Device *device, void *block, int64_t bytes) {
    enter(device)->compute_calls++;
    if (bytes)
        CUDA_CHECK(cudaMemsetAsync(block, 0, bytes, compute_stream(device)));
}

static Event *event_new(Device *device) {
    enter(device);
    cudaEvent_t event;
    CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync));
    return (Event *)event;
}

static void event_free(Device *device, Event *event) {
    enter(device);
    if (event)
        CUDA_CHECK(cudaEventDestroy((cudaEvent_t)event));
}

static void record(Device *device, Event *event, Stream stream) {
    const Cuda *cuda = enter(device);
    CUDA_CHECK(cudaEventRecord((cudaEvent_t)event, cuda->streams[stream]));
}

static void stream_wait(Device *device, Stream stream, Event *event) {
    const Cuda *cuda = enter(device);
    CUDA_CHECK(cudaStreamWaitEvent(cuda->streams[stream], (cudaEvent_t)event, 0));
}

/* The thread that launches the kernels spins for a while. Other threads sleep at once, and leave
 * their cores to the host optimizer. */
static void await(Device *device, Event *event) {
    enter(device);
    if (pthread_equal(pthread_self(), ((OpenedCuda *)device)->opener)) {
        const double deadline = clock_seconds() + SPIN_SECONDS;
        do {
            const cudaError_t query = cudaEventQuery((cudaEvent_t)event);
            if (query != cudaErrorNotReady)
                CUDA_CHECK(query);
            if (cuda_succeeded(query))
                return;
        } while (clock_seconds() < deadline);
    }
    CUDA_CHECK(cudaEventSynchronize((cudaEvent_t)event));
}

static void finish(Device *device) {
    const Cuda *cuda = enter(device);
    for (int s = 0; s < STREAM_COUNT; s++)
        CUDA_CHECK(cudaStreamSynchronize(cuda->streams[s]));
}

static Event *timer_new(Device *device) {
    enter(device);
    cudaEvent_t event;
    CUDA_CHECK(cudaEventCreate(&event));
    return (Event *)event;
}

static bool elapsed(Device *device, Event *from, Event *to, double *seconds) {
    enter(device);
    float ms = 0;
    const cudaError_t timing = cudaEventElapsedTime(&ms, (cudaEvent_t)from, (cudaEvent_t)to);
    if (timing != cudaErrorNotReady)
        CUDA_CHECK(timing);
    *seconds = ms / 1e3;
    return cuda_succeeded(timing);
}

/* NVTX returns the depth of the range, or that no profiler is listening. */
static void push_range(const char *name) {
    (void)nvtxRangePushA(name);
}

static void pop_range(void) {
    (void)nvtxRangePop();
}

static void drop_graph(Device *device) {
    OpenedCuda *opened = (OpenedCuda *)device;
    if (opened->graph)
        CUDA_CHECK(cudaGraphExecDestroy(opened->graph));
    opened->graph = NULL;
}

/* The relaxed mode lets other threads, and cuBLASLt when it loads a kernel, call CUDA meanwhile. */
static void capture(Device *device, void (*queue)(void *context), void *context) {
    cudaStream_t stream = enter(device)->streams[STREAM_COMPUTE];
    cudaGraph_t graph;
    drop_graph(device);
    CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    queue(context);
    CUDA_CHECK(cudaStreamEndCapture(stream, &graph));
    CUDA_CHECK(cudaGraphInstantiateWithFlags(&((OpenedCuda *)device)->graph, graph, 0));
    CUDA_CHECK(cudaGraphDestroy(graph));
}

static void replay(Device *device) {
    enter(device)->compute_calls++;
    CUDA_CHECK(cudaGraphLaunch(((OpenedCuda *)device)->graph, compute_stream(device)));
}

static void close_gpu(Device *device) {
    finish(device);
    drop_graph(device);
    Cuda *cuda = cuda_of(device);
    cublas_close(cuda->cublas);
    for (int s = 0; s < STREAM_COUNT; s++)
        CUDA_CHECK(cudaStreamDestroy(cuda->streams[s]));
    free(device);
}

#define OP(name, Args)                                           \
    static void queue_##name(Device *device, const Args *args) { \
        cuda_of(device)->compute_calls++;                        \
        cuda_##name(device, args);                               \
    }
FOR_EACH_OP(OP)
#undef OP

/* A call that queues nothing does not count. */
static bool count_if(Device *device, bool queued) {
    cuda_of(device)->compute_calls -= !queued;
    return queued;
}

static bool matmul_activation(Device *device, const Matmul *op, const Activation *activation) {
    cuda_of(device)->compute_calls++;
    return count_if(device, cuda_matmul_activation(device, op, activation) ||
                                matmul_skinny_activation(device, op, activation) ||
                                matmul_small_activation(device, op, activation));
}

static bool matmul_activation_backward(Device *device, const Matmul *op,
                                       const ActivationBackward *back) {
    cuda_of(device)->compute_calls++;
    return count_if(device, cuda_matmul_activation_backward(device, op, back) ||
                                matmul_small_activation_backward(device, op, back));
}

static bool weight_gradients(Device *device, const WeightGradients *gradients) {
    return cuda_weight_gradients(device, gradients) || weight_gradients_fp32(device, gradients);
}

static const Backend BACKEND = {.close = close_gpu,
                                .allocate = allocate,
                                .release = release,
                                .pin = pin,
                                .unpin = unpin,
                                .usage = usage,
                                .copy = copy,
                                .zero = zero,
                                .event_new = event_new,
                                .event_free = event_free,
                                .record = record,
                                .wait = stream_wait,
                                .await = await,
                                .finish = finish,
                                .timer_new = timer_new,
                                .elapsed = elapsed,
                                .range_begin = push_range,
                                .range_end = pop_range,
                                .capture = capture,
                                .replay = replay,
                                .matmul_activation = matmul_activation,
                                .matmul_activation_backward = matmul_activation_backward,
                                .matmul_residual = cuda_matmul_residual,
                                .matmul_rotary = cuda_matmul_rotary,
                                .attention_backward_rotary = cuda_attention_backward_rotary,
                                .weight_gradients = weight_gradients,
                                .all_square_sums = cuda_all_square_sums,
#define OP(name, Args) .name = queue_##name,
                                FOR_EACH_OP(OP)
#undef OP
};

Device *cuda_open(Error *error) {
    Cuda cuda = {.base = {.backend = &BACKEND, .kind = DEVICE_CUDA},
                 .link_slowdown = cuda_link_slowdown(),
                 .latest_output.call = -1};
    if (!cuda_find_gpu(&cuda.ordinal, &cuda.base.gpu, error))
        return NULL;
    (void)snprintf(cuda.base.name, sizeof cuda.base.name, "%s", cuda.base.gpu.name);
    cuda.cublas = cublas_open(error);
    if (!cuda.cublas)
        return NULL;
    int lowest, highest;
    CUDA_CHECK(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    for (int s = 0; s < STREAM_COUNT; s++)
        CUDA_CHECK(cudaStreamCreateWithPriority(&cuda.streams[s], cudaStreamNonBlocking,
                                                s == STREAM_OPTIMIZER ? lowest : highest));

    OpenedCuda *opened = NEW(OpenedCuda, 1);
    *opened = (OpenedCuda){cuda, pthread_self(), .graph = NULL};
    return &opened->cuda.base;
}

int cuda_gpu_count(void) {
    int count = 0;
    return cuda_succeeded(cudaGetDeviceCount(&count)) ? count : 0;
}

char *cuda_describe_build(void) {
    char *text = xformat("CUDA %d.%d for", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    for (int i = 0; compiled_capability(i); i++) {
        char *longer = xformat("%s%s sm_%d", text, i ? "," : "", compiled_capability(i));
        free(text);
        text = longer;
    }
    const struct {
        const char *title, *name;
        int major;
    } libraries[] = {{"cuBLASLt", "cublasLt", library_cublas_major()},
                     {"cuDNN", "cudnn", 9},
                     {"NCCL", "nccl", 2}};
    for (int i = 0; i < COUNT_OF(libraries); i++) {
        char *path = library_describe(libraries[i].name, libraries[i].major);
        char *longer = xformat("%s\n%s: %s", text, libraries[i].title, path);
        free(path);
        free(text);
        text = longer;
    }
    return text;
}
