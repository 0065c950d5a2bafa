#include <inttypes.h>
#include <math.h>

#include "tests/support/check.h"
#include "tests/support/ops/cases.h"

/* The copies that the options name. */
static Fp8Copies copies_of(OpTest *test, DType type, RowShape shape, const char *options,
                           bool exact) {
    /* The last place of an 8-bit value is a tenth of the value, so only a few may round the other
     * way. */
    Operand copy = {.type = type, .role = ROLE_OUTPUT, .exact = exact};
    copy.whole_noise = shape.rows * shape.width > 10000 ? roundoff(type) / 16 : 0;
    Fp8Copies copies = {0};
    copy.name = "plain", copy.rows = shape.rows, copy.width = shape.width;
    if (has(options, "plain"))
        copies.plain = op_test_operand(test, copy);
    copy.name = "transposed", copy.rows = shape.width, copy.width = transposed_width(shape.rows);
    if (has(options, "transposed"))
        copies.transposed = op_test_operand(test, copy);
    return copies;
}

static void *sums_of(OpTest *test, RowShape shape, const char *options) {
    return has(options, "sums") ? OUTPUT(test, "sums", DTYPE_F16, 1, shape.width,
                                         .typical = sqrt((double)shape.rows))
                                : NULL;
}

static const char *label_of(DType type, RowShape shape) {
    return case_label((TypePair){type, type}, shape);
}

static void quantize_case(OpTest *test, DType type, RowShape shape, const char *options) {
    const int64_t rows = shape.rows, width = shape.width;
    Quantize op = {type, rows, width, .scale = has(options, "scale") ? 16 : 1};
    OP_CASE(test, rows * width, "quantize %s %s", label_of(type, shape), options) {
        op.x = INPUT(test, "x", DTYPE_F16, rows, width,
                     .std = has(options, "huge")   ? 30000
                            : has(options, "tiny") ? 0.01f
                                                   : 1);
        op.copies = copies_of(test, type, shape, options, true);
        op.sums = sums_of(test, shape, options);
        op_quantize(test->device, &op);
    }
}

/* The norm's y and then its dx, or if "huge" a dx without a norm, some of which overflows fp16. */
static void norm_case(OpTest *test, RowShape shape, const char *options) {
    const int64_t rows = shape.rows, width = shape.width;
    const DType sum_type = has(options, "fp32") ? DTYPE_F32 : DTYPE_F16;
    const bool huge = has(options, "huge");
    OP_CASE(test, rows * width, "add_norm %s %s", label_of(DTYPE_E4M3, shape), options) {
        AddNorm op = {DTYPE_F16, sum_type, rows, width, .epsilon = 1e-5f};
        AddNormBackward back = {DTYPE_F16, sum_type, rows, width,
                                .dropout = op_test_dropout(test, true, rows, 0)};
        back.dsum_in = INPUT(test, "dsum_in", sum_type, rows, width, .std = huge ? 32768 : 1);
        if (!huge) {
            back.sum = op.sum = INPUT(test, "sum", sum_type, rows, width, .mean = 0.5f);
            back.gain = op.gain = INPUT(test, "gain", DTYPE_F16, 1, width, .mean = 1, .std = 0.25f);
            back.stats = op.stats = OUTPUT(test, "stats", DTYPE_F32, rows, 2);
            op.y = has(options, "y") ? OUTPUT(test, "y", op.type, rows, width, .typical = 1) : NULL;
            op.y_copies = copies_of(test, DTYPE_E4M3, shape, options, false);
            op_add_norm(test->device, &op);
            back.dy = INPUT(test, "dy", DTYPE_F16, rows, width);
        }
        back.dx_copies = copies_of(test, DTYPE_E5M2, shape, options, huge);
        back.dbias = sums_of(test, shape, options);
        op_add_norm_backward(test->device, &back);
    }
}

static Activation activation_of(OpTest *test, RowShape shape, const char *options) {
    return (Activation){
        .type = DTYPE_F16,
        .kind = activation_kind_in(options),
        .gated = has(options, "gated"),
        .rows = shape.rows,
        .width = shape.width,
        .bias = has(options, "bias") ? INPUT(test, "bias", DTYPE_F16, 1, shape.width) : NULL,
        .dropout = op_test_dropout(test, has(options, "dropout"), shape.rows, 0),
        .scale = has(options, "scale") ? 0.375f : 1};
}

/* With "huge", the gate takes some of dx past the range of fp16. */
static void activation_case(OpTest *test, RowShape shape, const char *options) {
    const RowShape x_shape = {.rows = shape.rows, .width = shape.width << has(options, "gated")};
    const float std = has(options, "huge") ? 256 : 1;
    const bool exact = has(options, "relu") && !has(options, "gated");
    OP_CASE(test, shape.rows * x_shape.width, "activation %s %s", label_of(DTYPE_E4M3, shape),
            options) {
        Activation op = activation_of(test, shape, options);
        op.x = INPUT(test, "x", DTYPE_F16, shape.rows, x_shape.width, .std = std);
        op.y_copies = copies_of(test, DTYPE_E4M3, shape, options, exact);
        op_activation(test->device, &op);

        ActivationBackward back = {op, .dbias = sums_of(test, shape, options)};
        back.dy = INPUT(test, "dy", DTYPE_F16, shape.rows, shape.width, .std = std);
        back.dx_copies = copies_of(test, DTYPE_E5M2, x_shape, options, exact);
        op_activation_backward(test->device, &back);
    }
}

static void product_case(OpTest *test, DType type, int64_t m, int64_t n, int64_t k,
                         const char *options) {
    Matmul op = {type, DTYPE_F16, m, n, k, .b_transposed = true, .scale = 0.0625f};
    op.add = has(options, "add");
    op.b_stride = has(options, "strided") ? transposed_width(k) : 0;
    /* Hopper's tensor cores keep 13 bits of a running sum, and add it to an fp32 sum every 128
     * terms. That gives an error near 2^-10.5 of a typical result, and the worst of a million is
     * five times that. */
    const bool cut_short = test->subject->kind == DEVICE_CUDA;
    OP_CASE(test, m * n * k / 10 + m * n, "matmul %s k=%" PRId64 " %s",
            case_label((TypePair){type, DTYPE_F16}, (RowShape){.rows = m, .width = n}), k,
            options) {
        op.a = INPUT(test, "a", type, m, k);
        op.b = INPUT(test, "b", DTYPE_E4M3, n, k, .stride = op.b_stride,
                     .std = 16 / sqrtf((float)k + 1));
        op.bias = has(options, "bias") ? INPUT(test, "bias", DTYPE_F16, 1, n) : NULL;
        op.c = op_test_operand(test,
                               (Operand){"c", DTYPE_F16, m, n, op.add ? ROLE_UPDATED : ROLE_OUTPUT,
                                         .typical = 1, .noise = cut_short ? 0x1p-7 : 0,
                                         .whole_noise = cut_short ? 0x1p-9 : 0});
        op_matmul(test->device, &op);
    }
}

static void require_fp8(const OpTest *test) {
    if (!device_supports(test->subject, DTYPE_E4M3))
        test_skip("this GPU has no 8-bit matmuls");
}

void try_fp8(OpTest *test) {
    require_fp8(test);
    static const RowShape SHAPES[] = {
        {.rows = 0, .width = 64},     {.rows = 1, .width = 16},     {.rows = 37, .width = 48},
        {.rows = 128, .width = 128},  {.rows = 261, .width = 272},  {.rows = 4603, .width = 768},
        {.rows = 601, .width = 3072}, {.rows = 70001, .width = 16}, {.rows = 5, .width = 4112}};
    static const char *const OPTIONS[] = {"plain scale", "plain transposed scale tiny",
                                          "plain transposed huge", "plain transposed sums"};
    static const char *const NORMS[] = {"plain transposed y sums", "plain fp32",
                                        "plain transposed fp32 huge"};
    static const char *const ACTIVATIONS[] = {
        "plain transposed gelu bias sums", "plain relu dropout",
        "plain transposed gelu_new gated dropout scale", "plain transposed relu gated huge"};
    static const int64_t SIZES[][3] = {{0, 16, 16},      {16, 32, 0},       {1, 16, 16},
                                       {37, 48, 64},     {64, 256, 128},    {131, 64, 272},
                                       {1371, 768, 768}, {768, 1024, 2816}, {513, 1024, 4096}};
    static const char *const PASSES[] = {"", "bias", "strided", "strided add"};
    for (DType type = DTYPE_E4M3; type <= DTYPE_E5M2; type++) {
        EACH(shape, SHAPES) {
            EACH(options, OPTIONS) {
                quantize_case(test, type, *shape, *options);
            }
        }
        for (int i = 0; i < COUNT_OF(SIZES); i++) {
            EACH(options, PASSES) {
                product_case(test, type, SIZES[i][0], SIZES[i][1], SIZES[i][2], *options);
            }
        }
    }
    EACH(shape, SHAPES) {
        EACH(options, NORMS) {
            norm_case(test, *shape, *options);
        }
        EACH(options, ACTIVATIONS) {
            activation_case(test, *shape, *options);
        }
    }
}

/* The operands are so coarse that every sum is exact in 13 bits, and both devices give the
 * activation the same x. */
static void matmul_activation_case(OpTest *test, RowShape shape, int64_t k, const char *options) {
    const bool backward = has(options, "backward"), in_fp16 = has(options, "fp16");
    const RowShape x_shape = {.rows = shape.rows, .width = shape.width << has(options, "gated")};
    const int64_t m = shape.rows, n = backward ? shape.width : x_shape.width;
    const DType type = in_fp16 ? DTYPE_F16 : backward ? DTYPE_E5M2 : DTYPE_E4M3;
    OP_CASE(test, m * n * k / 10, "matmul_activation %s k=%" PRId64 " %s", label_of(type, shape), k,
            options) {
        Matmul op = {type,           DTYPE_F16, m, n, k, .b_transposed = !(in_fp16 && backward),
                     .scale = 0.125f};
        op.a = INPUT(test, "a", type, 1, m * k, .step = 1);
        op.b = INPUT(test, "b", matmul_b_type(type), 1, n * k, .step = 0.5f);
        Activation activation = activation_of(test, shape, options);
        if (backward) {
            activation.x = INPUT(test, "x", DTYPE_F16, m, x_shape.width, .std = 2);
            ActivationBackward back = {activation, .dbias = sums_of(test, shape, options)};
            back.dy = op.c =
                op_test_operand(test, (Operand){"dy", DTYPE_F16, m, n, .role = ROLE_SCRATCH});
            back.dx_copies = copies_of(test, DTYPE_E5M2, x_shape, options, false);
            if (!back.dx_copies.plain)
                back.dx = OUTPUT(test, "dx", DTYPE_F16, m, x_shape.width, .typical = 1);
            op_matmul_activation_backward(test->device, &op, &back, NULL);
        } else {
            activation.y_copies = copies_of(test, DTYPE_E4M3, shape, options, false);
            if (!activation.y_copies.plain)
                activation.y = OUTPUT(test, "y", DTYPE_F16, m, shape.width, .typical = 1);
            activation.x = op.c = has(options, "y=x")
                                      ? activation.y
                                      : OUTPUT(test, "x", DTYPE_F16, m, n, .exact = true);
            op_matmul_activation(test->device, &op, &activation);
        }
    }
}

void try_fused_fp8_matmuls(OpTest *test) {
    require_fp8(test);
    static const int64_t SIZES[][3] = {
        {130, 272, 16}, {19, 336, 144}, {700, 528, 528}, {270, 4368, 128}};
    static const char *const OPTIONS[] = {"gelu bias plain transposed",
                                          "gelu bias plain",
                                          "gelu bias",
                                          "gelu gated scale",
                                          "relu dropout y=x",
                                          "gelu_new gated dropout scale",
                                          "backward gelu bias plain transposed sums",
                                          "backward gelu bias plain",
                                          "backward gelu bias sums",
                                          "backward fp16 gelu bias plain transposed sums",
                                          "backward fp16 gelu gated plain transposed",
                                          "backward fp16 relu dropout plain transposed",
                                          "backward fp16 gelu_new gated dropout plain transposed"};
    for (int i = 0; i < COUNT_OF(SIZES); i++) {
        EACH(options, OPTIONS) {
            matmul_activation_case(test, (RowShape){.rows = SIZES[i][0], .width = SIZES[i][1]},
                                   SIZES[i][2], *options);
        }
    }
}
