/* Times our attention and cuDNN's. `cudnn NAME` takes only the shapes whose names hold NAME.
 *
 * A figure is the least of three rounds of calls queued back to back, so it includes the gaps
 * between kernels. Calls take turns on copies of random operands, so that none is in the cache. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "backend/arena.h"
#include "backend/cudnn.h"
#include "base/alloc.h"
#include "base/log.h"

enum { CALLS = 24, COPIES = 4 };
#define ARENA_BYTES (6 * GIB)

typedef enum { NATIVE, ORDERED, UNORDERED, KERNEL_COUNT } Kernel;

/* The first sequence is the longest, and the others lie evenly from `shortest` to `usual`. */
typedef struct {
    const char *name;
    DType type;
    int32_t heads, head_size;
    int32_t sequences, longest, shortest, usual;
    float dropout;
    int32_t window;
    bool bias, causal;
} Shape;

#define EACH_OF(sequences, length) sequences, length, length, length

static const Shape SHAPES[] = {
    {"BERT-large", DTYPE_F16, 16, 64, EACH_OF(32, 384), .dropout = 0.1f},
    {"BERT-large", DTYPE_F16, 16, 64, EACH_OF(32, 384), .dropout = 0},
    {"BERT-large, SQuAD", DTYPE_F16, 16, 64, 32, 384, 60, 270, .dropout = 0.1f},
    {"BERT-large, fp32", DTYPE_F32, 16, 64, EACH_OF(32, 384), .dropout = 0.1f},
    {"BERT-base, SST-2", DTYPE_F16, 12, 64, 32, 45, 4, 22, .dropout = 0.1f},
    {"ModernBERT-large, local", DTYPE_BF16, 16, 64, EACH_OF(32, 384), .window = 64},
    {"ModernBERT-base, global", DTYPE_BF16, 12, 64, EACH_OF(8, 2048), .window = 0},
    {"ModernBERT-base, global", DTYPE_BF16, 12, 64, EACH_OF(2, 8192), .window = 0},
    {"ModernBERT-base, local", DTYPE_BF16, 12, 64, EACH_OF(2, 8192), .window = 64},
    {"T5-large, encoder", DTYPE_BF16, 16, 64, EACH_OF(16, 512), 0.1f, .bias = true},
    {"T5-large, decoder", DTYPE_BF16, 16, 64, EACH_OF(16, 128), 0.1f, .bias = true, .causal = true},
    {"T5-3B, encoder", DTYPE_BF16, 32, 128, EACH_OF(16, 512), 0.1f, .bias = true},
};

typedef struct {
    Device *device;
    Arena arena;
    AttentionBackward ops[COPIES];
} Bench;

static bool bench_open(Bench *b, Kernel kernel, Error *error) {
    b->device = device_open(DEVICE_CUDA, error);
    if (!b->device || (kernel != NATIVE && !cudnn_attach(b->device, kernel == ORDERED, error)))
        return false;
    b->arena = (Arena){.base = b->device->backend->allocate(b->device, ARENA_BYTES),
                       .capacity = ARENA_BYTES};
    return b->arena.base || system_error(error, "the card has no room");
}

static void *copy_of(Bench *b, const void *from, int64_t bytes) {
    void *block = arena_push(&b->arena, bytes);
    device_copy(b->device, STREAM_COMPUTE, block, from, bytes);
    device_finish(b->device);
    return block;
}

/* Frees `host`. */
static void *upload(Bench *b, void *host, int64_t bytes) {
    void *block = copy_of(b, host, bytes);
    free(host);
    return block;
}

/* Of either sign, and between 1/8 and 2 in size. Two bf16 numbers make such an fp32 one. */
static void *random_numbers(Bench *b, DType type, int64_t count) {
    const uint64_t lanes = 0x0001000100010001, words = ceil_div(count * dtype_size(type), 8);
    const uint64_t random = type == DTYPE_F16 ? 0x8fff : 0x81ff,
                   set = type == DTYPE_F16 ? 0x3000 : 0x3e00;
    uint64_t *numbers = NEW(uint64_t, words);
    for (uint64_t i = 0; i < words; i++)
        numbers[i] = (random_at(b->arena.top, i) & random * lanes) | set * lanes;
    return upload(b, numbers, 8 * (int64_t)words);
}

static void lay_out(Bench *b, Shape shape) {
    int32_t *offsets = NEW(int32_t, shape.sequences + 1);
    offsets[1] = shape.longest;
    for (int32_t s = 1; s < shape.sequences; s++)
        offsets[s + 1] = offsets[s] + shape.shortest +
                         (int32_t)random_below(random_at(1, s), shape.usual - shape.shortest + 1);
    const int64_t rows = offsets[shape.sequences], width = (int64_t)shape.heads * shape.head_size;
    const int64_t biases = (2L * shape.longest - 1) * shape.heads;
    b->arena.top = 0;
    Attention op = {
        .type = shape.type,
        .sequences = shape.sequences,
        .heads = shape.heads,
        .head_size = shape.head_size,
        .q_rows = rows,
        .k_rows = rows,
        .longest_q = shape.longest,
        .longest_k = shape.longest,
        .q_offsets = upload(b, offsets, 4 * (shape.sequences + 1L)),
        .q_stride = 3 * width,
        .kv_stride = 3 * width,
        .scale = 0.125f,
        .causal = shape.causal,
        .window = shape.window,
        .bias = shape.bias ? random_numbers(b, DTYPE_F32, biases) : NULL,
        .dropout = {.keys = random_numbers(b, DTYPE_F32, 2 * rows), .rate = shape.dropout}};
    op.k_begin = op.q_offsets;
    op.k_end = op.q_offsets + 1;
    int64_t workspace = device_workspace_bytes(DEVICE_CUDA);
    for (CudnnPass pass = CUDNN_FORWARD; pass <= CUDNN_BACKWARD_UNORDERED; pass++)
        workspace = max64(workspace, cudnn_workspace(cudnn_bucket(&op), pass).bytes);
    b->device->workspace = arena_push(&b->arena, workspace);
    const void *numbers = random_numbers(b, op.type, rows * op.q_stride);
    for (int i = 0; i < COPIES; i++) {
        op.q = copy_of(b, numbers, rows * op.q_stride * dtype_size(op.type));
        op.k = dtype_at(op.type, op.q, width);
        op.v = dtype_at(op.type, op.k, width);
        op.out = arena_matrix(&b->arena, op.type, rows, width);
        op.log_sums = arena_matrix(&b->arena, DTYPE_F32, op.heads, rows);
        AttentionBackward *back = &b->ops[i];
        *back = (AttentionBackward){
            op, .dout = copy_of(b, numbers, rows * width * dtype_size(op.type))};
        back->dq = arena_matrix(&b->arena, op.type, rows, op.q_stride);
        back->dk = dtype_at(op.type, back->dq, width);
        back->dv = dtype_at(op.type, back->dk, width);
        back->dbias = shape.bias ? random_numbers(b, DTYPE_F32, biases) : NULL;
        back->scratch = arena_push(&b->arena, attention_scratch_bytes(&op));
    }
}

/* The first round also builds the plan. */
static double microseconds(const Bench *b, bool backward) {
    double least = INFINITY;
    for (int round = 0; round < 3; round++) {
        const double start = clock_seconds();
        for (int i = 0; i < CALLS; i++) {
            if (backward)
                op_attention_backward(b->device, &b->ops[i % COPIES]);
            else
                op_attention(b->device, &b->ops[i % COPIES].forward);
        }
        device_finish(b->device);
        least = fmin(least, (clock_seconds() - start) / CALLS * 1e6);
    }
    return least;
}

static void print_line(Bench *benches, Shape shape) {
    const bool suits_cudnn = !cudnn_objection(NULL, shape.type, shape.head_size) && !shape.window &&
                             !shape.bias && !shape.causal;
    printf("%-24s %2d x %4d to %4d, dropout %.1f", shape.name, shape.sequences, shape.shortest,
           shape.longest, shape.dropout);
    for (Kernel kernel = 0; kernel < (suits_cudnn ? KERNEL_COUNT : 1); kernel++) {
        lay_out(&benches[kernel], shape);
        const double forward = microseconds(&benches[kernel], false);
        printf("   %5.0f + %5.0f", forward, microseconds(&benches[kernel], true));
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    Error error;
    Bench benches[KERNEL_COUNT] = {0};
    for (Kernel kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        if (!bench_open(&benches[kernel], kernel, &error)) {
            printf("skipped: %s\n", error.message);
            return EXIT_DONE;
        }
    }
    printf("%s\n%-55s%16s%16s%16s\n", benches->device->name, "forward + backward, in us", "ours",
           "cuDNN", "with atomics");
    for (int i = 0; i < COUNT_OF(SHAPES); i++)
        if (argc == 1 || strstr(SHAPES[i].name, argv[1]))
            print_line(benches, SHAPES[i]);
    for (Kernel kernel = 0; kernel < KERNEL_COUNT; kernel++)
        device_close(benches[kernel].device); /* its memory goes with the process */
    return EXIT_DONE;
}
