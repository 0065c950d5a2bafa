/* Times each op that a model is written in, at the shapes of BERT-large and T5-large.
 *
 *     ops [WORD]    only the lines whose name holds WORD
 *
 * A figure is the median of three rounds of calls queued back to back, so it includes the gap
 * between kernels. Operands are random, and each call takes new ones from rings far larger than the
 * card's cache. Bytes count each operand once. */
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "tests/support/bench/operands.h"

enum { CALLS = 20, HIDDEN = 1024, INNER = 4096, HEADS = 16 };

typedef struct Case Case;
struct Case {
    const char *name;
    /* Queues the op once. Returns its floating-point operations, or 0 if memory bounds it. */
    double (*run)(Bench *, const Case *);
    int64_t in, out; /* widths */
    ActivationKind kind;
    bool backward, weights, gated, wide, causal, cross, disentangled, fused, drops, local;
};

static Dropout dropout(const Bench *b) {
    return (Dropout){.keys = b->batch->keys, .rate = 0.1f};
}

static DType stream_type(const Bench *b) {
    return b->t5 ? DTYPE_F32 : b->type;
}

/* BERT has biases, and T5 none. */
static void *bias(Bench *b, int64_t width) {
    return b->t5 ? NULL : bench_input(b, b->type, width);
}

static void *dbias(Bench *b, int64_t width) {
    return b->t5 ? NULL : bench_output(b, b->type, width);
}

/* A linear layer's output, or the gradient of its input or of its weights. */
static double product(Bench *b, const Case *c) {
    const int64_t rows = b->batch->rows;
    Matmul op = {.m = rows, .n = c->out, .k = c->in, .b_transposed = true};
    if (c->backward)
        op = (Matmul){.m = rows, .n = c->in, .k = c->out};
    if (c->weights)
        op = (Matmul){.m = c->out, .n = c->in, .k = rows, .a_transposed = true};
    op.type = b->type;
    op.out_type = c->wide && !c->backward && !c->weights ? stream_type(b) : b->type;
    op.scale = 1;
    op.a = bench_input(b, op.type, op.m * op.k);
    op.b = bench_input(b, op.type, op.k * op.n);
    op.c = bench_output(b, op.out_type, op.m * op.n);
    op.bias = op.b_transposed && c->out == 3L * HIDDEN ? bias(b, op.n) : NULL;
    op_matmul(b->device, &op);
    return 2.0 * (double)(op.m * op.n * op.k);
}

/* Operations are counted as if every sequence had the mean length, and no mask. */
static double attention(Bench *b, const Case *c) {
    const BenchBatch *queries = b->batch, *keys = c->cross ? b->encoded : b->batch;
    const int64_t stride = 3L * HIDDEN, distances = (2L * keys->longest - 1) * HEADS;
    void *(*result)(Bench *, DType, int64_t) = c->backward ? bench_input : bench_output;
    const void *qkv = bench_input(b, b->type, keys->rows * stride);
    const void *tables =
        c->disentangled ? bench_input(b, b->type, (2L * keys->longest - 1) * stride) : NULL;
    const Attention op = {
        .type = b->type,
        .sequences = queries->sequences,
        .heads = HEADS,
        .head_size = HIDDEN / HEADS,
        .q_rows = queries->rows,
        .k_rows = keys->rows,
        .longest_q = queries->longest,
        .longest_k = keys->longest,
        .q_offsets = queries->offsets,
        .k_begin = keys->offsets,
        .k_end = keys->offsets + 1,
        .q = qkv,
        .k = dtype_at(b->type, qkv, HIDDEN),
        .v = dtype_at(b->type, qkv, 2L * HIDDEN),
        .q_stride = stride,
        .kv_stride = stride,
        .scale = 0.125f,
        .causal = c->causal,
        .window = c->local ? 64 : 0,
        .bias = b->t5 && !c->cross ? bench_input(b, DTYPE_F32, distances) : NULL,
        .positions = {tables ? dtype_at(b->type, tables, HIDDEN) : NULL, tables, stride},
        .dropout = c->local ? (Dropout){0} : dropout(b),
        .out = result(b, b->type, queries->rows * HIDDEN),
        .log_sums = result(b, DTYPE_F32, queries->rows * HEADS),
    };
    const double flops = 4.0 * HIDDEN * (double)(queries->rows * keys->rows) / keys->sequences;
    if (!c->backward) {
        op_attention(b->device, &op);
        return flops;
    }
    void *dqkv = bench_output(b, b->type, keys->rows * stride);
    void *dtables = tables ? bench_output(b, b->type, (2L * keys->longest - 1) * stride) : NULL;
    op_attention_backward(b->device,
                          &(AttentionBackward){
                              .forward = op,
                              .dout = bench_input(b, b->type, queries->rows * HIDDEN),
                              .dq = dqkv,
                              .dk = dtype_at(b->type, dqkv, HIDDEN),
                              .dv = dtype_at(b->type, dqkv, 2L * HIDDEN),
                              .dbias = op.bias ? bench_output(b, DTYPE_F32, distances) : NULL,
                              .scratch = ring_take(&b->outputs, attention_scratch_bytes(&op)),
                              .dposition_keys = tables ? dtype_at(b->type, dtables, HIDDEN) : NULL,
                              .dposition_queries = dtables,
                          });
    return 2.5 * flops;
}

static double add_norm(Bench *b, const Case *c) {
    const int64_t rows = b->batch->rows, count = rows * c->in;
    const AddNorm op = {
        .type = b->type,
        .sum_type = stream_type(b),
        .rows = rows,
        .width = c->in,
        .x = bench_input(b, stream_type(b), count),
        .bias = bias(b, c->in),
        .residual = bench_input(b, stream_type(b), count),
        .dropout = dropout(b),
        .sum = bench_output(b, stream_type(b), count),
        .rms = b->t5,
        .epsilon = 1e-6f,
        .gain = bench_input(b, b->type, c->in),
        .shift = bias(b, c->in),
        .y = bench_output(b, b->type, count),
        .stats = bench_output(b, DTYPE_F32, 2 * rows),
    };
    op_add_norm(b->device, &op);
    return 0;
}

/* A branch's last matmul and its addition to an fp32 stream. */
static double product_and_sum(Bench *b, const Case *c) {
    const int64_t rows = b->batch->rows, count = rows * c->out;
    Matmul op = {b->type,
                 DTYPE_F32,
                 rows,
                 c->out,
                 c->in,
                 bench_input(b, b->type, rows * c->in),
                 bench_input(b, b->type, c->in * c->out),
                 bench_output(b, DTYPE_F32, count),
                 .b_transposed = !c->backward,
                 .scale = 1};
    AddNorm sum = {b->type,
                   DTYPE_F32,
                   rows,
                   c->out,
                   op.c,
                   .residual = bench_input(b, DTYPE_F32, count),
                   .dropout = dropout(b),
                   .sum = op.c};
    if (c->drops) {
        sum = op_matmul_before_sum(b->device, &op, sum);
        if (sum.x)
            op_add_norm(b->device, &sum);
    } else {
        op.add = true;
        op.residual = sum.residual;
        op_matmul(b->device, &op);
    }
    return 2.0 * (double)(count * c->in);
}

static double add_norm_backward(Bench *b, const Case *c) {
    const int64_t rows = b->batch->rows, count = rows * c->in;
    const AddNormBackward op = {
        .type = b->type,
        .sum_type = stream_type(b),
        .rows = rows,
        .width = c->in,
        .dy = bench_input(b, b->type, count),
        .dsum_in = b->t5 ? bench_input(b, DTYPE_F32, count) : NULL,
        .rms = b->t5,
        .sum = bench_input(b, stream_type(b), count),
        .gain = bench_input(b, b->type, c->in),
        .stats = bench_input(b, DTYPE_F32, 2 * rows),
        .dropout = dropout(b),
        .dsum = bench_output(b, stream_type(b), count),
        .dx = bench_output(b, b->type, count),
        .dbias = dbias(b, c->in),
        .dgain = bench_output(b, b->type, c->in),
        .dshift = dbias(b, c->in),
    };
    op_add_norm_backward(b->device, &op);
    return 0;
}

static Activation activation_op(Bench *b, const Case *c) {
    const int64_t count = b->batch->rows * c->in;
    return (Activation){
        .type = b->type,
        .kind = c->kind,
        .gated = c->gated,
        .rows = b->batch->rows,
        .width = c->in,
        .x = (c->backward || !c->out ? bench_input : bench_output)(b, b->type, count << c->gated),
        .bias = c->gated ? NULL : bias(b, c->in),
        .dropout = b->t5 ? dropout(b) : (Dropout){0},
        .scale = 1,
        .y = c->backward ? NULL : bench_output(b, b->type, count),
    };
}

static double activation(Bench *b, const Case *c) {
    const Activation op = activation_op(b, c);
    const int64_t count = op.rows * op.width;
    if (c->backward)
        op_activation_backward(b->device,
                               &(ActivationBackward){op, bench_input(b, b->type, count),
                                                     bench_output(b, b->type, count << c->gated),
                                                     .dbias = dbias(b, c->in)});
    else
        op_activation(b->device, &op);
    return 0;
}

/* An activation of width `in`, with the matmul from width `out` that feeds it in either pass. */
static double matmul_activation(Bench *b, const Case *c) {
    const Activation activation = activation_op(b, c);
    Matmul op = {b->type,
                 b->type,
                 .m = activation.rows,
                 .n = c->in << (c->gated && !c->backward),
                 .k = c->out,
                 .b_transposed = !c->backward,
                 .scale = 1};
    op.a = bench_input(b, op.type, op.m * op.k);
    op.b = bench_input(b, op.type, op.k * op.n);
    op.c = c->backward ? bench_output(b, op.type, op.m * op.n) : (void *)activation.x;
    if (c->backward)
        op_matmul_activation_backward(
            b->device, &op,
            &(ActivationBackward){activation, op.c,
                                  c->gated ? bench_output(b, op.type, 2 * op.m * op.n) : op.c,
                                  .dbias = c->gated ? NULL : dbias(b, c->in)},
            NULL);
    else
        op_matmul_activation(b->device, &op, &activation);
    return 2.0 * (double)(op.m * op.n * op.k);
}

/* The gradients of the two layers of a feed-forward block, or if `fused` of those round attention.
 */
static double weight_gradients(Bench *b, const Case *c) {
    const int64_t rows = b->batch->rows;
    const int64_t widths[][2] = {{c->in, c->out}, {c->fused ? c->in : c->out, c->in}};
    WeightGradients group = {.count = COUNT_OF(widths)};
    double flops = 0;
    for (int i = 0; i < group.count; i++) {
        const int64_t in = widths[i][0], out = widths[i][1];
        group.of[i].matmul = (Matmul){b->type,
                                      b->type,
                                      out,
                                      in,
                                      rows,
                                      bench_input(b, b->type, rows * out),
                                      bench_input(b, b->type, rows * in),
                                      bench_output(b, b->type, out * in),
                                      .a_transposed = true,
                                      .scale = 1};
        flops += 2.0 * (double)(rows * in * out);
    }
    group.of[0].dbias = c->fused ? dbias(b, c->out) : NULL;
    op_weight_gradients(b->device, &group);
    return flops;
}

static double column_sum(Bench *b, const Case *c) {
    const int64_t rows = b->batch->rows;
    op_column_sum(b->device,
                  &(ColumnSum){b->type, rows, c->in, c->in, bench_input(b, b->type, rows * c->in),
                               bench_output(b, b->type, c->in)});
    return 0;
}

enum { LORA_RANK = 16 };

static Adapters adapters(Bench *b, int64_t width, int32_t count, bool transposed) {
    Adapters all = {b->type, count, LORA_RANK, width, .transposed = transposed};
    for (int i = 0; i < count; i++) {
        all.weights[i] = bench_input(b, b->type, LORA_RANK * width);
        all.first_columns[i] = transposed ? i * width : 0;
    }
    return all;
}

/* The pass over x in forward or in backward, or with `out` the one over dy. */
static double lora(Bench *b, const Case *c) {
    const int64_t rows = b->batch->rows, width = c->out ? c->out : c->in;
    AdapterMatmuls op = {.adapters = adapters(b, width, c->fused ? 3 : 1, c->out > 0),
                         .rows = rows,
                         .dropout = c->drops ? dropout(b) : (Dropout){0},
                         .projection_scale = 1,
                         .gradient_scale = 1};
    op.wide_stride = op.adapters.first_columns[op.adapters.count - 1] + width;
    op.wide = bench_input(b, b->type, rows * op.wide_stride);
    if (!c->backward)
        op.projection = bench_output(b, b->type, rows * thin_width(&op.adapters));
    if (c->backward || c->out)
        op.thin = bench_input(b, b->type, rows * thin_width(&op.adapters));
    for (int i = 0; op.thin && i < op.adapters.count; i++)
        op.gradients[i] = bench_output(b, b->type, LORA_RANK * width);
    op.scratch = b->device->workspace; /* in a run too it is the same memory every time */
    ASSERT(adapter_scratch_bytes(&op) <= device_workspace_bytes(DEVICE_CUDA));
    op_adapter_matmuls(b->device, &op);
    return 0;
}

static double lora_expand(Bench *b, const Case *c) {
    AdapterExpand op = {adapters(b, c->in, c->fused ? 3 : 1, false), b->batch->rows,
                        .dropout = dropout(b), .scale = 1, .wide_type = b->type};
    op.thin = bench_input(b, b->type, op.rows * thin_width(&op.adapters));
    op.wide = bench_output(b, b->type, op.rows * c->in);
    b->bytes += op.rows * c->in * dtype_size(b->type);
    op_adapter_expand(b->device, &op);
    return 0;
}

static double gather(Bench *b, const Case *c) {
    const int64_t rows = b->batch->rows;
    Gather op = {.type = b->type, .out_type = stream_type(b), .rows = rows, .width = HIDDEN};
    op.from[0].table = ring_take(&b->inputs[b->type], c->in * HIDDEN * dtype_size(b->type));
    op.from[0].ids = b->batch->words.ids;
    b->bytes += rows * HIDDEN * dtype_size(b->type);
    op.out = bench_output(b, op.out_type, rows * HIDDEN);
    op_gather(b->device, &op);
    return 0;
}

static double scatter(Bench *b, const Case *c) {
    const Scatter op = {
        .type = stream_type(b),
        .table_type = b->type,
        .rows = b->batch->rows,
        .width = HIDDEN,
        .table_rows = c->in,
        .dy = bench_input(b, stream_type(b), b->batch->rows * HIDDEN),
        .lookup = c->in == WORDS ? b->batch->words : b->batch->types,
        .frozen_id = -1,
        .dtable = bench_output(b, b->type, c->in * HIDDEN),
    };
    op_scatter(b->device, &op);
    return 0;
}

static double accumulate(Bench *b, const Case *c) {
    const int64_t count = c->in * c->out;
    op_convert(b->device, &(Convert){b->type, DTYPE_F32, count, bench_input(b, b->type, count),
                                     bench_output(b, DTYPE_F32, count), .add = true});
    b->bytes += count * dtype_size(DTYPE_F32);
    return 0;
}

static Loss loss(Bench *b, int64_t width, int64_t stride) {
    const int64_t rows = b->batch->rows;
    return (Loss){rows,     width,
                  stride,   bench_input(b, DTYPE_F32, rows * stride),
                  b->total, bench_output(b, b->type, rows * stride),
                  b->type,  bench_input(b, DTYPE_F32, 1)};
}

static double cross_entropy(Bench *b, const Case *c) {
    op_cross_entropy(b->device,
                     &(CrossEntropy){loss(b, c->in, c->in), .labels = b->batch->words.ids});
    return 0;
}

static double answer_loss(Bench *b, const Case *c) {
    const BenchBatch *batch = b->batch;
    op_answer_loss(b->device,
                   &(AnswerLoss){loss(b, 2, 8), batch->sequences, batch->offsets, batch->zeros});
    return 0;
}

static double top_k(Bench *b, const Case *c) {
    const int64_t rows = 4L * b->batch->sequences, k = c->out;
    op_top_k(b->device, &(TopK){rows, c->in, c->in, bench_input(b, DTYPE_F32, rows * c->in),
                                (int32_t)k, bench_output(b, DTYPE_F32, rows * k),
                                .scores = bench_output(b, DTYPE_F32, rows * k)});
    return 0;
}

#define BOTH_WAYS(name, ...)                            \
    {name, __VA_ARGS__}, {                              \
        name " backward", __VA_ARGS__, .backward = true \
    }
#define LINEAR(name, ...)                                                  \
    {"product " name, product, __VA_ARGS__},                               \
        {"product " name " dx", product, __VA_ARGS__, .backward = true}, { \
        "product " name " dw", product, __VA_ARGS__, .weights = true       \
    }

static const Case LAYER[] = {
    LINEAR("qkv", .in = HIDDEN, .out = 3L * HIDDEN),
    LINEAR("out", .in = HIDDEN, .out = HIDDEN, .wide = true),
    LINEAR("up", .in = HIDDEN, .out = INNER),
    LINEAR("down", .in = INNER, .out = HIDDEN, .wide = true),
    {"dw of qkv and out", weight_gradients, .in = HIDDEN, .out = 3L * HIDDEN, .fused = true},
    {"dw of up and down", weight_gradients, .in = HIDDEN, .out = INNER},
    {"dw of qkv and out 768", weight_gradients, .in = 768, .out = 2304, .fused = true},
    {"dw of up and down 768", weight_gradients, .in = 768, .out = 3072},
    {"residual out", product_and_sum, .in = HIDDEN, .out = HIDDEN},
    {"residual down 2624", product_and_sum, .in = 2624, .out = HIDDEN},
    {"residual kv dx", product_and_sum, .in = 2L * HIDDEN, .out = HIDDEN, .backward = true},
    {"residual out dropout", product_and_sum, .in = HIDDEN, .out = HIDDEN, .drops = true},
    {"residual down dropout", product_and_sum, .in = INNER, .out = HIDDEN, .drops = true},
    {"add_norm", add_norm, .in = HIDDEN},
    {"add_norm backward", add_norm_backward, .in = HIDDEN},
    {"gather", gather, .in = WORDS},
    {"scatter words", scatter, .in = WORDS},
    {0},
};

static const Case BERT[] = {
    BOTH_WAYS("attention", .run = attention),
    BOTH_WAYS("local attention", attention, .local = true),
    BOTH_WAYS("disentangled", attention, .disentangled = true),
    BOTH_WAYS("gelu", activation, .in = INNER, .kind = ACTIVATION_GELU),
    BOTH_WAYS("product and gelu", matmul_activation, .in = INNER, .out = HIDDEN,
              .kind = ACTIVATION_GELU),
    BOTH_WAYS("product and geglu", matmul_activation, .in = 2624, .out = HIDDEN,
              .kind = ACTIVATION_GELU, .gated = true),
    BOTH_WAYS("product and gelu 768", matmul_activation, .in = 3072, .out = 768,
              .kind = ACTIVATION_GELU),
    {"column_sum", column_sum, .in = 3L * HIDDEN},
    BOTH_WAYS("lora x", lora, .in = HIDDEN),
    BOTH_WAYS("lora x qkv", lora, .in = HIDDEN, .fused = true),
    BOTH_WAYS("lora x 4096", lora, .in = INNER),
    BOTH_WAYS("lora x dropout", lora, .in = HIDDEN, .drops = true),
    {"lora dy", lora, .out = HIDDEN},
    {"lora dy qkv", lora, .out = HIDDEN, .fused = true},
    {"lora dy 4096", lora, .out = INNER},
    {"lora dx dropout", lora_expand, .in = HIDDEN},
    {"lora dx dropout qkv", lora_expand, .in = HIDDEN, .fused = true},
    {"scatter types", scatter, .in = 2},
    {"convert, adding", accumulate, .in = HIDDEN, .out = 12L * HIDDEN},
    {"span_loss", .run = answer_loss},
    {0},
};

static const Case ENCODER[] = {
    BOTH_WAYS("attention", .run = attention),
    BOTH_WAYS("relu", activation, .in = INNER, .kind = ACTIVATION_RELU),
    BOTH_WAYS("product and relu", matmul_activation, .in = INNER, .out = HIDDEN,
              .kind = ACTIVATION_RELU),
    BOTH_WAYS("product and geglu", matmul_activation, .in = 2816, .out = HIDDEN,
              .kind = ACTIVATION_GELU_TANH, .gated = true),
    BOTH_WAYS("gated gelu", activation, .in = 2816, .kind = ACTIVATION_GELU_TANH, .gated = true),
    {"add_norm 4096", add_norm, .in = 4096},
    {"add_norm 4096 backward", add_norm_backward, .in = 4096},
    {0},
};

static const Case DECODER[] = {
    BOTH_WAYS("causal attention", attention, .causal = true),
    BOTH_WAYS("cross attention", attention, .cross = true),
    BOTH_WAYS("relu", activation, .in = INNER, .kind = ACTIVATION_RELU),
    BOTH_WAYS("relu 65536", activation, .in = 65536, .kind = ACTIVATION_RELU),
    LINEAR("words", .in = HIDDEN, .out = WORDS, .wide = true),
    {"cross_entropy", cross_entropy, .in = WORDS},
    {"top_k", top_k, .in = WORDS, .out = 8},
    {0},
};

static double time_round(Bench *b, const Case *c) {
    device_finish(b->device);
    const double start = clock_seconds();
    for (int call = 0; call < CALLS; call++)
        c->run(b, c);
    device_finish(b->device);
    return (clock_seconds() - start) / CALLS;
}

static void time_cases(Bench *b, const Case *cases) {
    for (const Case *c = cases; c->name; c++) {
        if (!strstr(c->name, b->filter))
            continue;
        b->bytes = 0;
        const double flops = c->run(b, c), bytes = (double)b->bytes; /* warms up too */
        const double x = time_round(b, c), y = time_round(b, c), z = time_round(b, c);
        const double median = (x < y) == (y < z) ? y : (y < x) == (x < z) ? x : z;
        printf("  %-26s %7.1f us %6.0f %s\n", c->name, median * 1e6,
               flops > 0 ? flops / median / 1e12 : bytes / median / 1e9,
               flops > 0 ? "TFLOP/s" : "GB/s");
    }
}

static void time_batch(Bench *b, const char *title, const BenchBatch *batch, const Case *own) {
    printf("%s, %s, %s rows\n", title, dtype_name(b->type), format_count(batch->rows).text);
    b->batch = batch;
    time_cases(b, LAYER);
    time_cases(b, own);
}

/* The host's seconds a call, over products for token counts from `first` on. */
static double time_queueing(Bench *b, int64_t first) {
    enum { COUNTS = 40 };
    device_finish(b->device);
    const double start = clock_seconds();
    for (int64_t i = 0; i < COUNTS; i++) {
        b->batch = &(BenchBatch){.rows = first + 37 * i};
        product(b,
                &(Case){.in = HIDDEN, .out = INNER, .backward = i % 3 == 1, .weights = i % 3 == 2});
    }
    b->batch = NULL;
    return (clock_seconds() - start) / COUNTS;
}

int main(int argc, char **argv) {
    Error error;
    Device *device = device_open(DEVICE_CUDA, &error);
    if (!device) {
        printf("skipped: %s\n", error.message);
        return EXIT_DONE;
    }
    puts(device->name);
    Bench b = bench_new(device, argc > 1 ? argv[1] : "");

    const BenchBatch full = bench_batch(device, 32, 384, 0),
                     ragged = bench_batch(device, 32, 172, 110);
    time_batch(&b, "BERT-large", &full, BERT);
    time_batch(&b, "BERT-large", &ragged, BERT);
    if (strstr("product", b.filter)) {
        const double cold = time_queueing(&b, 4800), miss = time_queueing(&b, 4801);
        printf("The host's time a product: %.1f us for a known shape, %.1f for a new one, %.1f "
               "while kernels still load\n",
               time_queueing(&b, 4801) * 1e6, miss * 1e6, cold * 1e6);
    }

    b.type = DTYPE_F32;
    time_batch(&b, "BERT-large", &full, (const Case[]){{0}});

    const BenchBatch sources = bench_batch(device, 16, 512, 0),
                     targets = bench_batch(device, 16, 128, 0);
    b.type = DTYPE_BF16;
    b.t5 = true;
    b.encoded = &sources;
    time_batch(&b, "T5-large's encoder", &sources, ENCODER);
    time_batch(&b, "T5-large's decoder", &targets, DECODER);
    device_close(device); /* its memory goes with the process */
    return EXIT_DONE;
}
