/* Times the CPU ops of one BERT layer, forward and backward, on 8 sequences of 171 tokens.
 *
 *     cpu_layer [fp32 | fp16 | bf16 [HIDDEN [HEAD_SIZE]]]
 *
 * Each figure is the best of several rounds, in processor time summed over the threads. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "backend/arena.h"
#include "backend/cpu/cpu.h"
#include "base/alloc.h"

enum { SEQUENCES = 8, LENGTH = 171, ROWS = SEQUENCES * LENGTH, ROUNDS = 7 };

typedef struct {
    Device *device;
    DType type;
    int64_t hidden, head_size;
    void *in[3], *out[3]; /* each large enough for any operand */
    Dropout dropout;
    int32_t offsets[SEQUENCES + 1];
} Layer;

static void products(const Layer *layer, bool a_transposed, bool b_transposed) {
    static const int WIDTHS[][2] = {{1, 3}, {1, 1}, {1, 4}, {4, 1}};
    for (int i = 0; i < COUNT_OF(WIDTHS); i++) {
        int64_t in = WIDTHS[i][0] * layer->hidden, out = WIDTHS[i][1] * layer->hidden;
        op_matmul(layer->device, &(Matmul){layer->type, layer->type, .m = a_transposed ? out : ROWS,
                                           .n = b_transposed ? out : in,
                                           .k = a_transposed   ? ROWS
                                                : b_transposed ? in
                                                               : out,
                                           .a = layer->in[0], .b = layer->in[1], .c = layer->out[0],
                                           .a_transposed = a_transposed,
                                           .b_transposed = b_transposed, .scale = 1});
    }
}

static void forward_products(const Layer *layer) {
    products(layer, false, true);
}

static void input_gradients(const Layer *layer) {
    products(layer, false, false);
}

static void weight_gradients(const Layer *layer) {
    products(layer, true, false);
}

static void attention(const Layer *layer) {
    int64_t hidden = layer->hidden;
    Attention op = {layer->type,
                    SEQUENCES,
                    (int32_t)(hidden / layer->head_size),
                    (int32_t)layer->head_size,
                    ROWS,
                    ROWS,
                    LENGTH,
                    LENGTH,
                    layer->offsets,
                    layer->offsets,
                    layer->offsets + 1,
                    .q = layer->in[0],
                    .k = dtype_at(layer->type, layer->in[0], hidden),
                    .v = dtype_at(layer->type, layer->in[0], 2 * hidden),
                    .q_stride = 3 * hidden,
                    .kv_stride = 3 * hidden,
                    .scale = 0.125f,
                    .dropout = layer->dropout,
                    .out = layer->out[0],
                    .log_sums = layer->out[1]};
    op_attention(layer->device, &op);
    op_attention_backward(
        layer->device,
        &(AttentionBackward){op, layer->in[1], .dq = layer->out[2],
                             .dk = dtype_at(layer->type, layer->out[2], hidden),
                             .dv = dtype_at(layer->type, layer->out[2], 2 * hidden)});
}

static void gelu(const Layer *layer) {
    Activation op = {
        layer->type,       ACTIVATION_GELU,      .rows = ROWS, .width = 4 * layer->hidden,
        .x = layer->in[0], .bias = layer->in[1], .scale = 1,   .y = layer->out[0]};
    op_activation(layer->device, &op);
    op_activation_backward(layer->device, &(ActivationBackward){op, layer->in[2], layer->out[0],
                                                                .dbias = layer->out[1]});
}

static void norms(const Layer *layer) {
    for (int i = 0; i < 2; i++) {
        AddNorm op = {layer->type,
                      layer->type,
                      ROWS,
                      layer->hidden,
                      .x = layer->in[0],
                      .bias = layer->in[2],
                      .residual = layer->in[1],
                      .dropout = layer->dropout,
                      .sum = layer->out[0],
                      .epsilon = 1e-12f,
                      .gain = layer->in[2],
                      .shift = layer->in[2],
                      .y = layer->out[1],
                      .stats = layer->out[2]};
        op_add_norm(layer->device, &op);
        op_add_norm_backward(
            layer->device, &(AddNormBackward){op.type, op.type, ROWS, op.width, .dy = layer->in[0],
                                              .sum = op.sum, .gain = op.gain, .stats = op.stats,
                                              .dropout = op.dropout, .dsum = op.sum, .dx = op.y,
                                              .dbias = op.y, .dgain = op.y, .dshift = op.y});
    }
}

static void report(const Layer *layer, const char *name, void (*run)(const Layer *), double flops) {
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        clock_t start = clock();
        run(layer);
        device_finish(layer->device);
        best = fmin(best, (double)(clock() - start) / CLOCKS_PER_SEC);
    }
    printf("%-18s %7.2f ms", name, best * 1e3);
    if (flops > 0)
        printf(" %6.1f GFLOP/s a core", flops / best / 1e9);
    printf("\n");
}

int main(int argc, char **argv) {
    Layer layer = {.device = cpu_open(),
                   .hidden = argc > 2 ? strtol(argv[2], NULL, 10) : 768,
                   .head_size = argc > 3 ? strtol(argv[3], NULL, 10) : 64};
    while (argc > 1 && layer.type <= DTYPE_BF16 && strcmp(argv[1], dtype_name(layer.type)) != 0)
        layer.type++;
    if (layer.type > DTYPE_BF16 || layer.head_size < 1 || layer.hidden < layer.head_size)
        fatal_error("use: cpu_layer [fp32 | fp16 | bf16 [HIDDEN [HEAD_SIZE]]]");

    static uint64_t keys[ROWS];
    layer.dropout = (Dropout){keys, .rate = 0.1f};
    for (int s = 0; s <= SEQUENCES; s++)
        layer.offsets[s] = s * LENGTH;
    int64_t count = 4 * layer.hidden * max64(ROWS, layer.hidden),
            bytes = 6 * round_up(count * 4, ARENA_ALIGNMENT);
    Arena arena = {.base = layer.device->backend->allocate(layer.device, bytes), .capacity = bytes};
    if (!arena.base)
        fatal_error("out of memory");
    for (int i = 0; i < 3; i++) {
        layer.in[i] = arena_matrix(&arena, DTYPE_F32, 1, count);
        layer.out[i] = arena_matrix(&arena, DTYPE_F32, 1, count);
        for (int64_t j = 0; j < count; j++) {
            float value = (float)random_unit(random_at((uint64_t)i, (uint64_t)j)) - 0.5f;
            dtype_from_floats(layer.type, &value, dtype_at(layer.type, layer.in[i], j), 1);
        }
    }

    double hidden = (double)layer.hidden, product_flops = 24 * hidden * hidden * ROWS;
    report(&layer, "forward products", forward_products, product_flops);
    report(&layer, "input gradients", input_gradients, product_flops);
    report(&layer, "weight gradients", weight_gradients, product_flops);
    report(&layer, "attention", attention, 14 * hidden * ROWS * LENGTH);
    report(&layer, "GELU", gelu, 0);
    report(&layer, "norms", norms, 0);
    layer.device->backend->release(layer.device, arena.base);
    device_close(layer.device);
    return EXIT_DONE;
}
