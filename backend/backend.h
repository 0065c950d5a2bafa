/* The one seam between the trainer and the hardware: memory, streams, events and a table of ops.
 *
 *     Device *device = device_open(DEVICE_CPU, error);
 *     op_matmul(device, &(Matmul){...});            // queued on the compute stream
 *     device_record(device, done, STREAM_COMPUTE);
 *     device_wait(device, STREAM_DOWNLOAD, done);
 *     device_copy(device, STREAM_DOWNLOAD, host, c, bytes);
 *     device_close(device);
 *
 * Everything is queued and returns at once, on the CPU as on a GPU. Ops come from one thread;
 * copies and events may come from any. A call that fails ends the program. */
#pragma once

#include "backend/gpu/info.h"
#include "backend/ops.h"
#include "backend/search/ops.h"
#include "backend/update.h"
#include "base/error.h"

typedef enum { DEVICE_CPU, DEVICE_CUDA } DeviceKind;
typedef enum {
    STREAM_COMPUTE,
    STREAM_UPLOAD,
    STREAM_DOWNLOAD,
    STREAM_COLLECTIVE,
    STREAM_OPTIMIZER, /* its ops get what room those of the compute stream leave */
    STREAM_COUNT,
} Stream;

typedef struct Device Device;
typedef struct Stopwatch Stopwatch;
typedef struct CostMeter CostMeter;

/* A point in a stream. Waiting means waiting for its latest record at the time of the call; one
 * that was never recorded has already happened. */
typedef struct Event Event;

#define FOR_EACH_OP(OP)                              \
    OP(matmul, Matmul)                               \
    OP(adapter_matmuls, AdapterMatmuls)              \
    OP(adapter_expand, AdapterExpand)                \
    OP(block_diagonal, BlockDiagonal)                \
    OP(column_sum, ColumnSum)                        \
    OP(add_norm, AddNorm)                            \
    OP(add_norm_backward, AddNormBackward)           \
    OP(activation, Activation)                       \
    OP(activation_backward, ActivationBackward)      \
    OP(quantize, Quantize)                           \
    OP(attention, Attention)                         \
    OP(attention_backward, AttentionBackward)        \
    OP(cached_attention, CachedAttention)            \
    OP(rotary, Rotary)                               \
    OP(gather, Gather)                               \
    OP(scatter, Scatter)                             \
    OP(convert, Convert)                             \
    OP(pool, Pool)                                   \
    OP(pool_backward, PoolBackward)                  \
    OP(unfold, Unfold)                               \
    OP(unfold_backward, UnfoldBackward)              \
    OP(normalize, Normalize)                         \
    OP(normalize_backward, NormalizeBackward)        \
    OP(pair_loss, PairLoss)                          \
    OP(cross_entropy, CrossEntropy)                  \
    OP(weighted_cross_entropy, WeightedCrossEntropy) \
    OP(binary_cross_entropy, BinaryCrossEntropy)     \
    OP(answer_loss, AnswerLoss)                      \
    OP(squared_error, SquaredError)                  \
    OP(top_k, TopK)                                  \
    OP(next_tokens, NextTokens)                      \
    OP(search_step, SearchStep)                      \
    OP(square_sums, SquareSums)                      \
    OP(grad_check, GradCheck)                        \
    OP(update, Update)                               \
    OP(combine, Combine)

typedef struct {
    void (*close)(Device *);

    void *(*allocate)(Device *, int64_t bytes); /* 256-byte aligned, not cleared; NULL when full */
    void (*release)(Device *, void *block);
    bool (*pin)(Device *, void *host, int64_t bytes); /* false if the system refuses */
    void (*unpin)(Device *, void *host);
    /* The GPU's used and free memory, as the driver reports it. False where there is no
     * driver. */
    bool (*usage)(Device *, int64_t *used, int64_t *free);

    void (*copy)(Device *, Stream, void *to, const void *from, int64_t bytes); /* any direction */
    void (*zero)(Device *, void *block, int64_t bytes); /* on the compute stream */

    Event *(*event_new)(Device *);
    void (*event_free)(Device *, Event *);
    void (*record)(Device *, Event *, Stream);
    void (*wait)(Device *, Stream, Event *); /* the stream waits */
    void (*await)(Device *, Event *);        /* the calling thread waits */
    void (*finish)(Device *);                /* the calling thread waits for every stream */

    Event *(*timer_new)(Device *); /* an event that also notes when it happens */
    /* The time between two timers that were recorded in this order in one stream. Returns false
     * without waiting if they have not both happened. */
    bool (*elapsed)(Device *, Event *from, Event *to, double *seconds);
    /* Nested ranges of the calling thread, for a profiler. NULL where there is none. */
    void (*range_begin)(const char *name);
    void (*range_end)(void);

    /* Optional: a CUDA graph, of which a device holds one. `capture` notes the ops that `queue`
     * calls, without running them, and each `replay` queues them all at once. `queue` may use no
     * event and no other stream. */
    void (*capture)(Device *, void (*queue)(void *context), void *context);
    void (*replay)(Device *);

#define OP(name, Args) void (*name)(Device *, const Args *);
    FOR_EACH_OP(OP)
#undef OP

    /* Optional. Each does several ops in one kernel, or returns false with nothing queued. */
    bool (*matmul_activation)(Device *, const Matmul *, const Activation *);
    bool (*matmul_activation_backward)(Device *, const Matmul *, const ActivationBackward *);
    bool (*matmul_residual)(Device *, const Matmul *, Dropout); /* drops the product, then adds */
    bool (*matmul_rotary)(Device *, const Matmul *, const Rotary *);
    bool (*attention_backward_rotary)(Device *, const AttentionBackward *, const Rotary *);
    bool (*weight_gradients)(Device *, const WeightGradients *);
    bool (*all_square_sums)(Device *, const SquareSums *, int count);
} Backend;

/* Each back end's own state has this as its first member. */
struct Device {
    const Backend *backend;
    DeviceKind kind;
    char name[128]; /* "NVIDIA H100 80GB HBM3" */
    GpuInfo gpu;    /* zeros unless it is a GPU that is open */
    /* Whether fp32 matmuls and attention round their inputs to TF32 and run on tensor cores.
     * Whoever opens the device may set it, if the GPU supports TF32. */
    bool tf32;
    bool pinned_in_pieces; /* so device_copy must split its copies */
    /* Where ops are queued. Only the optimizer's, which need no workspace, may leave the compute
     * stream. */
    Stream op_stream;
    /* Scratch for one op at a time, of device_workspace_bytes(kind). Whoever opens the device
     * provides it before the first op, so that it is counted like any other allocation. */
    void *workspace;
    Stopwatch *stopwatch; /* NULL unless laps are being timed: see backend/stopwatch.h */
    CostMeter *meter;     /* optional, for a dry device: see backend/cost.h */
};

/* NULL, with the reason, when this build or this machine has no such device. */
Device *device_open(DeviceKind kind, Error *error);

/* Whether a model can be computed in `type`. The CPU emulates every type. */
bool device_supports(const Device *device, DType type);

/* The same, with an error that names the cure. */
MUST_CHECK bool device_check_type(const Device *device, DType type, Error *error);

/* The peak rate of dense matmuls of `type`, in FLOP/s; 0 on the CPU. */
double device_peak_flops(const Device *device, DType type);

SHARED_FN int64_t device_workspace_bytes(DeviceKind kind) {
    return kind == DEVICE_CUDA ? 32 * MIB : 0; /* what cuBLASLt asks for on Hopper */
}

#define OP(name, Args)                                               \
    static inline void op_##name(Device *device, const Args *args) { \
        device->backend->name(device, args);                         \
    }
FOR_EACH_OP(OP)
#undef OP

/* A matmul whose c is the activation's x, and then the activation. */
void op_matmul_activation(Device *device, const Matmul *matmul, const Activation *activation);

/* A matmul whose c is the activation's dy, and then the activation's backward. Unless it is dx too,
 * c is only scratch space, which a fused kernel leaves alone. So gradients that read that space may
 * be `waiting`, which is optional: they are made first if c has to be stored. */
void op_matmul_activation_backward(Device *device, const Matmul *matmul,
                                   const ActivationBackward *activation, WeightGradients *waiting);

/* A matmul whose c is the x of `next`. Returns what is left to do of that op: all of it, or without
 * its x if the matmul has made the sum too. */
AddNorm op_matmul_before_sum(Device *device, const Matmul *matmul, AddNorm next);

/* A matmul whose c is the rotation's x, and then the rotation. */
void op_matmul_rotary(Device *device, const Matmul *matmul, const Rotary *rotary);

/* Self-attention's backward, and then a rotation of just dq and dk, which lie side by side. A fused
 * kernel does not round them in between. */
void op_attention_backward_rotary(Device *device, const AttentionBackward *attention,
                                  const Rotary *rotary);

/* Queues them all, and empties the list. */
void op_weight_gradients(Device *device, WeightGradients *gradients);

/* Those of many spans, which all have one type. */
void op_all_square_sums(Device *device, const SquareSums *ops, int count);

static inline void device_close(Device *device) {
    device->backend->close(device);
}

/* A buffer that cannot be pinned whole is pinned in pieces, which end where an address is a
 * multiple of this. CUDA refuses a copy that crosses the end of a piece. */
#define PIN_PIECE_BYTES (16 * MIB)

static inline int64_t bytes_left_in_piece(const void *address) {
    return PIN_PIECE_BYTES - (int64_t)((uintptr_t)address % PIN_PIECE_BYTES);
}

/* In any direction. */
void device_copy(Device *device, Stream stream, void *to, const void *from, int64_t bytes);

static inline void device_zero(Device *device, void *block, int64_t bytes) {
    device->backend->zero(device, block, bytes);
}

static inline void device_record(Device *device, Event *event, Stream stream) {
    device->backend->record(device, event, stream);
}

static inline void device_wait(Device *device, Stream stream, Event *event) {
    device->backend->wait(device, stream, event);
}

static inline void device_await(Device *device, Event *event) {
    device->backend->await(device, event);
}

static inline void device_finish(Device *device) {
    device->backend->finish(device);
}

static inline void range_begin(Device *device, const char *name) {
    if (device->backend->range_begin)
        device->backend->range_begin(name);
}

static inline void range_end(Device *device) {
    if (device->backend->range_end)
        device->backend->range_end();
}
