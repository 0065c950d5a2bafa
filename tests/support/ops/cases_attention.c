#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/ops/cases.h"

enum { MOST_SEQUENCES = 160, PATTERN = 10 };

/* The lists of lengths end at the first key count of 0, and are repeated until there are enough
 * sequences. */
typedef struct {
    const char *name;
    int32_t sequences, heads;
    int32_t keys[PATTERN];
    bool crossed; /* otherwise there are as many queries as keys */
    int32_t queries[PATTERN];
} Batch;

typedef struct {
    int32_t q_offsets[MOST_SEQUENCES + 1], k_begin[MOST_SEQUENCES + 1], k_end[MOST_SEQUENCES];
    int64_t scores; /* of one head */
} Layout;

/* In a key-value cache each sequence fills part of a slot of its own. The slots are in reverse
 * order. */
static Layout lay_out(const Batch *batch, bool cached, Attention *op) {
    enum { SLOT = 211 };
    Layout layout = {0};
    for (int32_t s = 0, at = 0; s < batch->sequences; s++, at++) {
        at = at < PATTERN && batch->keys[at] ? at : 0;
        int32_t keys = batch->keys[at], queries = batch->crossed ? batch->queries[at] : keys;
        layout.q_offsets[s + 1] = layout.q_offsets[s] + queries;
        layout.k_begin[s] = cached ? (batch->sequences - 1 - s) * SLOT : (int32_t)op->k_rows;
        layout.k_end[s] = layout.k_begin[s] + keys;
        layout.scores += (int64_t)queries * keys;
        op->q_rows += queries;
        op->k_rows += cached ? SLOT : keys;
        op->longest_q = (int32_t)max64(op->longest_q, queries);
        op->longest_k = (int32_t)max64(op->longest_k, keys);
    }
    return layout;
}

/* Tensor cores take probabilities and score gradients in 16 bits, and their backward pass reads the
 * rounded output. When only those roundings are put into the fp64 reference, they cost up to 1.1
 * roundoffs in the 2-norm, or 1.7 for dbias, whose terms cancel. They cost 8 in the worst element,
 * because a query with one key has terms near 1 and a gradient of 0. */
static Operand result(const OpTest *test, const Attention *op, Operand operand) {
    if (test->subject->kind == DEVICE_CUDA && (op->type != DTYPE_F32 || test->subject->tf32)) {
        const double unit = roundoff(op->type == DTYPE_F32 ? DTYPE_F16 : op->type); /* as TF32's */
        operand.noise = 12 * unit;
        operand.whole_noise = (strcmp(operand.name, "dbias") == 0 ? 3 : 2) * unit;
    }
    return operand;
}

/* The step between input values. TF32 gets inputs that it holds exactly, as the 16-bit types do,
 * unless the case is about their rounding. */
static float input_step(const OpTest *test, const char *options) {
    return test->subject->tf32 && !has(options, "unrounded") ? 0x1p-9f : 0;
}

typedef struct {
    void *q, *k, *v;
} Triple;

/* Makes q, k and v, or their gradients. The option "qkv" puts all three side by side in one matrix,
 * and "kv" the last two. */
static Triple triple(OpTest *test, const Attention *op, const char *options, OperandRole role) {
    bool read = role == ROLE_INPUT;
    int64_t width = (int64_t)op->heads * op->head_size;
    Operand q = result(test, op,
                       (Operand){read ? "q" : "dq", op->type, op->q_rows, width, role,
                                 .stride = op->q_stride, .typical = 1});
    Operand k = result(test, op,
                       (Operand){read ? "k" : "dk", op->type, op->k_rows, width, role,
                                 .stride = op->kv_stride, .typical = 1});
    q.step = k.step = input_step(test, options);
    Operand v = k;
    v.name = read ? "v" : "dv";
    Triple at;
    if (has(options, "qkv")) {
        q.name = read ? "qkv" : "dqkv";
        q.width = 3 * width;
        at.q = op_test_operand(test, q);
        at.k = dtype_at(op->type, at.q, width);
        at.v = dtype_at(op->type, at.k, width);
    } else if (has(options, "kv")) {
        k.name = read ? "kv" : "dkv";
        k.width = 2 * width;
        at.q = op_test_operand(test, q);
        at.k = op_test_operand(test, k);
        at.v = dtype_at(op->type, at.k, width);
    } else {
        at.q = op_test_operand(test, q);
        at.k = op_test_operand(test, k);
        at.v = op_test_operand(test, v);
    }
    return at;
}

/* Makes a table of positions, or its gradient. */
static void *position_table(OpTest *test, const Attention *op, const char *name, OperandRole role) {
    return op_test_operand(
        test, result(test, op,
                     (Operand){name, op->type, max64(2 * (int64_t)op->longest_k - 1, 0),
                               (int64_t)op->heads * op->head_size, role,
                               .stride = op->positions.stride, .typical = 1}));
}

static void backward(OpTest *test, const Attention *forward, const char *options) {
    AttentionBackward op = {.forward = *forward};
    op.dout =
        INPUT(test, "dout", forward->type, forward->q_rows,
              (int64_t)forward->heads * forward->head_size, .step = input_step(test, options));
    Triple gradients = triple(test, forward, options, ROLE_OUTPUT);
    op.dq = gradients.q;
    op.dk = gradients.k;
    op.dv = gradients.v;
    if (forward->bias)
        op.dbias = op_test_operand(
            test, result(test, forward,
                         (Operand){"dbias", DTYPE_F32, 2 * (int64_t)forward->longest_k - 1,
                                   forward->heads, ROLE_UPDATED, .std = 0.25f,
                                   .typical = sqrt(forward->head_size)}));
    if (forward->positions.keys)
        op.dposition_keys = position_table(test, forward, "dposition_keys", ROLE_OUTPUT);
    if (forward->positions.queries)
        op.dposition_queries = position_table(test, forward, "dposition_queries", ROLE_OUTPUT);
    op.scratch = op_test_operand(test, (Operand){"scratch", DTYPE_F32, 1,
                                                 ceil_div(attention_scratch_bytes(forward), 4),
                                                 .role = ROLE_SCRATCH});
    if (!has(options, "rotary")) {
        op_attention_backward(test->device, &op);
        return;
    }
    Rotary rotary = rotary_of(test, forward->type, (int32_t)forward->q_rows, 2 * forward->heads,
                              forward->head_size);
    rotary.stride = forward->q_stride;
    rotary.inverse = true;
    rotary.x = op.dq;
    op_attention_backward_rotary(test->device, &op, &rotary);
}

/* The option "window=N" gives a sliding window. */
static int32_t window_of(const char *options) {
    const char *at = strstr(options, "window=");
    return at ? (int32_t)strtol(at + strlen("window="), NULL, 10) : 0;
}

/* "steep" scores differ enough that a kernel must rescale what it has summed of earlier keys. */
static float sharpness_of(const char *options) {
    return has(options, "steep") ? 6 : has(options, "sharp") ? 1.5f : 1;
}

/* Tensor cores round each position term of a score to fp16, in bf16 too. */
static double log_sum_noise(const OpTest *test, const Attention *op, const char *options) {
    if (is_disentangled(op) && test->subject->kind == DEVICE_CUDA && op->type != DTYPE_F32)
        return roundoff(DTYPE_F16);
    return has(options, "unrounded") ? 4 * roundoff(DTYPE_F16) : 0;
}

static void attention_case(OpTest *test, DType type, int32_t head_size, const Batch *batch,
                           const char *options) {
    int64_t width = (int64_t)batch->heads * head_size, gap = has(options, "gaps")       ? 8
                                                             : has(options, "odd-gaps") ? 3
                                                                                        : 0;
    Attention op = {.type = type,
                    .sequences = batch->sequences,
                    .heads = batch->heads,
                    .head_size = head_size,
                    .q_stride = (has(options, "qkv") ? 3 : 1) * width + gap,
                    .kv_stride = (has(options, "qkv")  ? 3
                                  : has(options, "kv") ? 2
                                                       : 1) *
                                     width +
                                 gap,
                    .scale = sharpness_of(options) / sqrtf((float)head_size),
                    .causal = has(options, "causal"),
                    .window = window_of(options)};
    Layout layout = lay_out(batch, has(options, "cache"), &op);
    if (has(options, "roomy"))
        op.longest_k += 37;
    /* As in DeBERTa, the scale makes up for the terms that the tables add. */
    op.scale /= sqrtf((float)(1 + has(options, "c2p") + has(options, "p2c")));
    op.positions.stride = width + 2 * gap;

    OP_CASE(test, layout.scores * batch->heads * (head_size + 16) / 10, "attention %s %dx%d %s: %s",
            dtype_name(type), batch->heads, head_size, batch->name, options) {
        op.q_offsets = op_test_ints(test, "q_offsets", layout.q_offsets, op.sequences + 1);
        op.k_begin = op_test_ints(test, "k_begin", layout.k_begin, op.sequences);
        op.k_end = op_test_ints(test, "k_end", layout.k_end, op.sequences);
        if (has(options, "packed")) { /* A model passes them in one array. */
            layout.k_begin[op.sequences] = (int32_t)op.k_rows;
            op.k_begin = op_test_ints(test, "k_offsets", layout.k_begin, op.sequences + 1);
            op.k_end = op.k_begin + 1;
        }
        test->skewed = has(options, "skewed");
        Triple inputs = triple(test, &op, options, ROLE_INPUT);
        op.q = inputs.q;
        op.k = inputs.k;
        op.v = inputs.v;
        op.bias = has(options, "bias")
                      ? INPUT(test, "bias", DTYPE_F32, 2 * (int64_t)op.longest_k - 1, op.heads)
                      : NULL;
        if (has(options, "c2p"))
            op.positions.keys = position_table(test, &op, "position_keys", ROLE_INPUT);
        if (has(options, "p2c"))
            op.positions.queries = position_table(test, &op, "position_queries", ROLE_INPUT);
        op.dropout = op_test_dropout(test, has(options, "dropout"), op.q_rows, 0);
        op.out = op_test_operand(
            test, result(test, &op,
                         (Operand){"out", type, op.q_rows, width, ROLE_OUTPUT, .typical = 0.25}));
        op.log_sums = OUTPUT(test, "log_sums", DTYPE_F32, op.heads, op.q_rows, .typical = 1,
                             .noise = log_sum_noise(test, &op, options));
        op_attention(test->device, &op);
        if (!has(options, "cache") && !has(options, "forward"))
            backward(test, &op, options);
    }
}

static const Batch NONE = {"none", 0, 2, .keys = {1}};
static const Batch SHORT = {"1,7,33", 3, 3, .keys = {1, 7, 33}};
static const Batch EDGES = {"65,1,63,7,64", 5, 2, .keys = {65, 1, 63, 7, 64}};
static const Batch SENTENCES = {"64,1,33,16,49", 5, 3, .keys = {64, 1, 33, 16, 49}};
static const Batch SHORT_CROSSED = {"short, crossed", 4, 2, {7, 64, 20, 1}, true, {64, 2, 0, 35}};
static const Batch TWO_TILES = {"129,7", 2, 1, .keys = {129, 7}};
static const Batch MIXED = {"1..700", 10, 2, .keys = {200, 1, 700, 63, 384, 7, 64, 512, 65, 129}};
static const Batch ALONE = {"512", 1, 1, .keys = {512}};
static const Batch MANY = {"160 sequences", 160, 6, .keys = {129, 17, 64, 200, 1, 90, 33}};
static const Batch MANY_LONG = {"50 long", 50, 2, .keys = {512, 384, 257, 130, 65, 300, 449, 7}};
static const Batch MANY_CROSSED = {"50 crossed",           50,   2,
                                   {700, 129, 64, 333, 9}, true, {128, 512, 0, 1, 200}};
/* The longest that Hopper's backward pass takes in one kernel, and then many of a single tile. */
static const Batch LIMIT = {"768 and tiny", 14, 2, .keys = {768, 3, 768, 5, 64, 1, 2}};
static const Batch FEWER = {"fewer queries", 4, 2, {70, 9, 130, 1}, true, {5, 9, 66, 1}};
static const Batch FAR_FEWER = {"far fewer queries",      5,    2,
                                {700, 384, 200, 512, 65}, true, {129, 1, 200, 63, 64}};
static const Batch MORE = {"more queries", 5, 2, {7, 1, 64, 20, 33}, true, {130, 2, 65, 0, 7}};
static const Batch FAR_MORE = {"far more queries", 4,    2,
                               {129, 63, 512, 7},  true, {700, 384, 200, 512}};
static const Batch DECODING = {"one query",       6, 3, {1, 7, 64, 65, 200, 129}, true,
                               {1, 1, 1, 1, 1, 1}};

void try_attention(OpTest *test, DType type) {
    static const struct {
        const Batch *batch;
        const char *options;
    } CASES[] = {
        {&NONE, "qkv"},
        {&SHORT, "plain"},
        {&SHORT, "qkv causal bias dropout"},
        {&SHORT, "qkv skewed dropout"},
        {&SHORT, "odd-gaps bias"},
        {&SENTENCES, "qkv dropout"},
        {&SENTENCES, "causal dropout gaps"},
        {&SENTENCES, "qkv window=5"},
        {&SHORT_CROSSED, "kv dropout"},
        {&EDGES, "qkv"},
        {&EDGES, "dropout gaps"},
        {&EDGES, "causal"},
        {&EDGES, "bias sharp"},
        {&EDGES, "qkv bias dropout roomy"},
        {&EDGES, "qkv causal bias"},
        {&EDGES, "qkv causal dropout"},
        {&EDGES, "qkv window=1"},
        {&EDGES, "qkv bias dropout window=20"},
        {&TWO_TILES, "qkv dropout window=9"},
        {&TWO_TILES, "qkv causal bias dropout"},
        {&FEWER, "kv"},
        {&FEWER, "kv causal bias dropout"},
        {&FEWER, "kv causal window=3"},
        {&MORE, "kv dropout"},
        {&DECODING, "cache kv"},
        {&DECODING, "cache causal bias roomy"},
        {&DECODING, "cache kv window=50"},
        {&MIXED, "sharp"},
        {&MIXED, "steep forward"},
        {&MIXED, "qkv dropout window=64"},
        {&MIXED, "qkv bias window=150"},
        {&MIXED, "qkv dropout"},
        {&MIXED, "qkv bias dropout"},
        {&MIXED, "qkv causal bias dropout"},
        {&ALONE, "qkv bias"},
        {&FAR_FEWER, "kv dropout"},
        {&FAR_FEWER, "causal bias"},
        {&FAR_FEWER, "kv dropout window=30"},
        {&FAR_MORE, "kv dropout"},
    };
    static const int32_t HEAD_SIZES[] = {8, 26, 32, 64, 128};
    EACH(size, HEAD_SIZES) {
        EACH(each, CASES) {
            attention_case(test, type, *size, each->batch, each->options);
        }
        if (test->subject->tf32) {
            attention_case(test, type, *size, &EDGES, "qkv unrounded");
            attention_case(test, type, *size, &MIXED, "qkv causal bias dropout unrounded");
        }
    }

    /* This takes more blocks than a GPU has multiprocessors. */
    attention_case(test, type, 64, &MANY, "qkv dropout");
    attention_case(test, type, 64, &MANY_LONG, "qkv dropout");
    attention_case(test, type, 64, &MANY_CROSSED, "kv dropout");
    attention_case(test, type, 64, &LIMIT, "qkv causal dropout");
    attention_case(test, type, 32, &MANY, "qkv causal bias dropout");
    attention_case(test, type, 64, &MANY_LONG, "qkv bias window=64");
    attention_case(test, type, 128, &MANY_LONG, "qkv causal bias dropout");

    /* Only a GPU has a kernel that also rotates. */
    for (int32_t size = 64; size <= 128 && test->subject->kind == DEVICE_CUDA; size *= 2) {
        attention_case(test, type, size, &EDGES, "qkv rotary");
        attention_case(test, type, size, &MIXED, "qkv dropout window=64 rotary");
    }

    /* The fp64 reference is too slow for these. In the last, Hopper's shares of dbias do not fit in
     * the workspace. */
    if (test->subject->kind == DEVICE_CUDA && type == DTYPE_BF16) {
        static const Batch LONG = {"8192 and short", 5, 1, .keys = {3, 8192, 70, 1, 200}};
        attention_case(test, type, 64, &LONG, "qkv dropout");
        attention_case(test, type, 64, &LONG, "qkv dropout window=64");
        attention_case(test, type, 64, &LONG, "qkv bias window=64");
    }
}

void try_disentangled_attention(OpTest *test, DType type) {
    /* It has two tiles of 64, and is small enough for the sanitizers. */
    static const Batch SMALL_TILES = {"100,7", 2, 1, .keys = {100, 7}};
    static const struct {
        const Batch *batch;
        const char *options;
    } CASES[] = {
        {&NONE, "qkv c2p p2c"},
        {&SHORT, "qkv c2p p2c dropout"},
        {&SHORT, "odd-gaps c2p p2c"},
        {&SHORT, "qkv skewed c2p p2c dropout"},
        {&EDGES, "qkv c2p"},
        {&EDGES, "gaps p2c dropout"},
        {&EDGES, "qkv c2p p2c sharp roomy"},
        {&SMALL_TILES, "qkv c2p p2c dropout"},
        {&TWO_TILES, "qkv c2p p2c dropout"},
        {&MIXED, "qkv c2p p2c dropout"},
        {&ALONE, "qkv c2p p2c sharp"},
    };
    static const int32_t HEAD_SIZES[] = {26, 64, 72};
    EACH(size, HEAD_SIZES) {
        EACH(each, CASES) {
            attention_case(test, type, *size, each->batch, each->options);
        }
    }
    /* Here each block takes several tiles. */
    attention_case(test, type, 64, &MANY, "qkv c2p p2c dropout");
}

void try_cudnn_attention(OpTest *test, bool deterministic) {
    /* With only one tile of keys, even atomic additions give the same bits each time. */
    if (!deterministic) {
        attention_case(test, DTYPE_F16, 64, &EDGES, "packed qkv dropout");
        attention_case(test, DTYPE_F16, 32, &MORE, "packed kv");
        return;
    }
    attention_case(test, DTYPE_F16, 64, &MIXED, "packed qkv dropout rotary");
    attention_case(test, DTYPE_BF16, 32, &MORE, "packed kv");

    /* cuDNN must leave these cases to our own kernels. */
    attention_case(test, DTYPE_F32, 64, &SHORT, "packed qkv");
    attention_case(test, DTYPE_F16, 26, &SHORT, "packed qkv");
    attention_case(test, DTYPE_F16, 64, &SHORT, "packed qkv bias");
    attention_case(test, DTYPE_F16, 64, &SHORT, "packed qkv causal");
    attention_case(test, DTYPE_F16, 64, &SHORT, "packed qkv c2p p2c");
    attention_case(test, DTYPE_F16, 64, &SHORT, "packed qkv window=5");
    attention_case(test, DTYPE_F16, 64, &SHORT, "packed qkv skewed");
    attention_case(test, DTYPE_F16, 64, &SHORT, "packed odd-gaps");
    attention_case(test, DTYPE_F16, 64, &NONE, "packed qkv");
    attention_case(test, DTYPE_F16, 64, &DECODING, "cache kv");
}
