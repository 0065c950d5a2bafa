#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/ops/cases.h"

typedef struct {
    int64_t m, n, k;
} Sizes;

/* Pads a row so that an aligned width stays aligned and an unaligned one does not, and the same
 * kernel is chosen. */
static int64_t padded(int64_t width) {
    return width + (width % 8 == 0 ? 24 : 3);
}

static int64_t rank_in(const char *options) {
    const char *word = strstr(options, "rank-");
    return word ? strtol(word + strlen("rank-"), NULL, 10) : 0;
}

static void matmul_case(OpTest *test, TypePair types, Sizes sizes, const char *options) {
    int64_t m = sizes.m, n = sizes.n, k = sizes.k;
    const bool has_residual = has(options, "residual");
    if (has_residual && types.wide != DTYPE_F32)
        return;
    Matmul op = {.type = types.narrow,
                 .out_type = types.wide,
                 .m = m,
                 .n = n,
                 .k = k,
                 .a_transposed = has(options, "a'"),
                 .b_transposed = has(options, "b'"),
                 .scale = has(options, "scale") ? 0.37f : 1,
                 .add = has(options, "add"),
                 .low_rank.rank = rank_in(options)};
    int64_t rank = op.low_rank.rank;
    int64_t a_width = op.a_transposed ? m : k, b_width = op.b_transposed ? k : n;
    if (has(options, "strided")) {
        op.a_stride = padded(a_width);
        op.b_stride = padded(b_width);
        op.c_stride = padded(n);
    }
    /* Tensor cores truncate each partial sum instead of rounding it, so their error grows with k
     * and not with its square root. */
    bool cut_short = test->subject->kind == DEVICE_CUDA && op.type != DTYPE_F32;
    double noise = FP32_NOISE + (cut_short ? (double)k / 4 * roundoff(DTYPE_F32) : 0);

    /* That extra rounding is relative to the matmul's own result, which may be four standard
     * deviations from the final sum. */
    bool rounds_twice =
        cut_short && op.out_type != DTYPE_F32 && (op.add || rank || has(options, "bias"));
    noise += rounds_twice ? 4 * roundoff(op.out_type) : 0;
    double whole_noise = rounds_twice && m * n >= 64
                             ? roundoff(op.out_type) + (double)k / 4 * roundoff(DTYPE_F32)
                             : 0;

    /* Rounding both inputs to TF32, which has fp16's mantissa, costs 0.6 roundoffs on average.
     * Cutting them short instead would cost 1.6. */
    if (test->subject->tf32 && op.type == DTYPE_F32) {
        noise += 5 * roundoff(DTYPE_F16) + (double)k / 4 * roundoff(DTYPE_F32);
        whole_noise = m * n >= 64 ? roundoff(DTYPE_F16) + (double)k / 4 * roundoff(DTYPE_F32) : 0;
    }

    OP_CASE(test, m * n * k / 10 + m * n, "matmul %s k=%" PRId64 " %s",
            case_label(types, (RowShape){.rows = m, .width = n}), k, options) {
        test->skewed = has(options, "skewed");
        op.a = INPUT(test, "a", op.type, op.a_transposed ? k : m, a_width, .stride = op.a_stride);
        op.b = INPUT(test, "b", op.type, op.b_transposed ? n : k, b_width, .stride = op.b_stride,
                     .std = 1 / sqrtf((float)k + 1));
        op.bias = has(options, "bias") ? INPUT(test, "bias", op.type, 1, n) : NULL;
        if (rank) {
            op.low_rank.a = INPUT(test, "low-rank a", op.type, 1, m * rank);
            op.low_rank.b = INPUT(test, "low-rank b", op.type, 1, n * rank, .std = 0.05f);
        }
        op.residual = has_residual ? INPUT(test, "residual", DTYPE_F32, m, n) : NULL;
        op.c = op_test_operand(test, (Operand){"c", op.out_type, m, n,
                                               op.add && !has_residual ? ROLE_UPDATED : ROLE_OUTPUT,
                                               .stride = op.c_stride, .noise = noise, .typical = 1,
                                               .whole_noise = whole_noise});
        op_matmul(test->device, &op);
    }
}

void try_matmul(OpTest *test) {
    static const Sizes SMALL[] = {{0, 16, 8},     {16, 0, 8},    {24, 16, 0},   {1, 1, 1},
                                  {37, 2, 64},    {2, 64, 37},   {37, 64, 2},   {7, 1, 312},
                                  {1, 312, 26},   {26, 37, 19},  {64, 72, 40},  {65, 128, 96},
                                  {24, 16, 1101}, {267, 301, 9}, {260, 132, 68}};
    static const char *const OPTIONS[] = {"",
                                          "b'",
                                          "a'",
                                          "a' b'",
                                          "b' bias",
                                          "a' add",
                                          "add scale",
                                          "b' bias scale add",
                                          "b' bias strided",
                                          "strided add",
                                          "a' strided scale",
                                          "a' b' bias strided add",
                                          "b' bias skewed",
                                          "a' add skewed",
                                          "b' add residual scale",
                                          "b' add residual bias rank-3",
                                          "b' rank-48 scale",
                                          "a' rank-3 strided"};
    static const Sizes LARGE[] = {{300, 312, 312},   {1371, 768, 768}, {768, 1024, 2731},
                                  {513, 1024, 4096}, {35, 30522, 128}, {35, 128, 30522},
                                  {2, 1024, 12289}};
    /* These are the three matmuls of a linear layer: forward, input gradient and weight
     * gradient. */
    static const char *const PASSES[] = {"b' bias", "add", "a'"};

    EACH(types, TYPE_PAIRS) {
        if (test->subject->tf32 && types->narrow != DTYPE_F32)
            continue;
        EACH(sizes, SMALL) {
            EACH(options, OPTIONS) {
                matmul_case(test, *types, *sizes, *options);
            }
        }
        EACH(sizes, LARGE) {
            EACH(options, PASSES) {
                matmul_case(test, *types, *sizes, *options);
            }
        }
    }
}

static void column_sum_case(OpTest *test, DType type, RowShape shape, int64_t stride) {
    OP_CASE(test, shape.rows * shape.width, "column_sum %s stride=%" PRId64,
            case_label((TypePair){type, type}, shape), stride) {
        test->skewed = shape.skewed;
        ColumnSum op = {.type = type, .rows = shape.rows, .width = shape.width, .stride = stride};
        op.x = INPUT(test, "x", type, shape.rows, shape.width, .stride = stride);
        op.sums = OUTPUT(test, "sums", type, 1, shape.width, .typical = sqrt((double)shape.rows));
        op_column_sum(test->device, &op);
    }
}

void try_column_sum(OpTest *test) {
    EACH_TYPE(type) {
        EACH(shape, ROW_SHAPES) {
            column_sum_case(test, type, *shape, shape->large ? shape->width : 0);
            if (!shape->large)
                column_sum_case(test, type, *shape, padded(shape->width));
        }
        column_sum_case(test, type, (RowShape){.rows = 700, .width = 2}, 8);
        column_sum_case(test, type, (RowShape){.rows = 4, .width = 30522}, 30528);
    }
}

/* Coarse operands make every sum exact, so that both devices give the activation the same x. */
static void matmul_activation_case(OpTest *test, DType type, Sizes sizes, const char *options) {
    const bool backward = has(options, "backward"), gated = has(options, "gated");
    const int64_t rows = sizes.m, width = sizes.n, k = sizes.k, x_width = width << gated;
    OP_CASE(test, rows * x_width * k / 10, "matmul_activation %s k=%" PRId64 " %s",
            case_label((TypePair){type, type}, (RowShape){.rows = rows, .width = width}), k,
            options) {
        Matmul op = {
            type,         type, rows, backward ? width : x_width, k, .b_transposed = !backward,
            .scale = 0.5f};
        op.a = INPUT(test, "a", type, 1, op.m * k, .step = 0.25f);
        op.b = INPUT(test, "b", type, 1, op.n * k, .std = 0.25f, .step = 0.0625f);
        Activation activation = {.type = type,
                                 .kind = activation_kind_in(options),
                                 .gated = gated,
                                 .rows = rows,
                                 .width = width,
                                 .dropout = op_test_dropout(test, has(options, "dropout"), rows, 0),
                                 .scale = has(options, "scale") ? 0.375f : 1};
        activation.bias = has(options, "bias") ? INPUT(test, "bias", type, 1, width) : NULL;
        if (backward) {
            const bool in_place = has(options, "dx=x");
            void *x = op_test_operand(test, (Operand){"x", type, rows, x_width,
                                                      in_place ? ROLE_UPDATED : ROLE_INPUT,
                                                      .std = 2, .typical = 1});
            activation.x = x;
            ActivationBackward back = {
                activation,
                .dx = in_place ? x : OUTPUT(test, "dx", type, rows, x_width, .typical = 1)};
            back.dy = op.c = gated || in_place
                                 ? op_test_operand(test, (Operand){"dy", type, rows, width,
                                                                   .role = ROLE_SCRATCH})
                                 : back.dx;
            if (has(options, "dbias"))
                back.dbias = OUTPUT(test, "dbias", type, 1, width, .typical = sqrt((double)rows));
            op_matmul_activation_backward(test->device, &op, &back, NULL);
        } else {
            activation.y = OUTPUT(test, "y", type, rows, width, .typical = 1);
            activation.x = op.c = has(options, "y=x")
                                      ? activation.y
                                      : OUTPUT(test, "x", type, rows, x_width, .exact = true);
            op_matmul_activation(test->device, &op, &activation);
        }
    }
}

/* With coarse operands and a coarse residual, the sum is exact. */
static void matmul_sum_case(OpTest *test, DType type, Sizes sizes, const char *options) {
    const int64_t m = sizes.m, n = sizes.n, k = sizes.k;
    OP_CASE(test, m * n * k / 10, "matmul and sum %s k=%" PRId64 " %s",
            case_label((TypePair){type, DTYPE_F32}, (RowShape){.rows = m, .width = n}), k,
            options) {
        Matmul op = {type, DTYPE_F32, m, n, k, .b_transposed = has(options, "b'"), .scale = 0.5f};
        op.a = INPUT(test, "a", type, 1, m * k, .step = 0.25f);
        op.b = INPUT(test, "b", type, 1, n * k, .step = 0.25f);
        AddNorm sum = {.type = type, .sum_type = DTYPE_F32, .rows = m, .width = n};
        sum.dropout = op_test_dropout(test, has(options, "dropout"), m, 0);
        sum.residual = INPUT(test, "residual", DTYPE_F32, m, n, .step = 0.125f);
        sum.x = sum.sum = op.c = OUTPUT(test, "sum", DTYPE_F32, m, n, .exact = true);
        sum = op_matmul_before_sum(test->device, &op, sum);
        if (sum.x)
            op_add_norm(test->device, &sum);
    }
}

void try_matmul_residual(OpTest *test) {
    static const Sizes SIZES[] = {{3, 256, 8},      {11, 256, 456},   {130, 248, 72},
                                  {700, 512, 904},  {270, 2560, 448}, {2040, 1024, 64},
                                  {4090, 1024, 128}};
    for (DType type = DTYPE_F16; type <= DTYPE_BF16; type++)
        EACH(sizes, SIZES) {
            matmul_sum_case(test, type, *sizes, "b' dropout");
            matmul_case(test, (TypePair){type, DTYPE_F32}, *sizes, "b' add residual");
            matmul_case(test, (TypePair){type, DTYPE_F32}, *sizes, "add scale");
        }
}

void try_fused_matmuls(OpTest *test) {
    static const Sizes SIZES[] = {
        {130, 264, 8}, {19, 328, 72}, {700, 520, 264}, {270, 4360, 64}, {260, 2824, 456}};
    static const char *const ACTIVATIONS[] = {"gelu bias",
                                              "relu dropout scale y=x",
                                              "gelu_new gated dropout scale",
                                              "backward gelu bias dbias dx=x",
                                              "backward relu dropout",
                                              "gelu gated scale",
                                              "backward gelu gated dx=x",
                                              "silu bias",
                                              "backward silu gated dx=x",
                                              "backward gelu_new gated dropout"};
    static const char *const LOW_RANKS[] = {"b' rank-16 bias", "b' rank-48 scale strided",
                                            "rank-16 add strided", "rank-72"};
    for (DType type = DTYPE_F16; type <= DTYPE_BF16; type++)
        EACH(sizes, SIZES) {
            EACH(options, ACTIVATIONS) {
                matmul_activation_case(test, type, *sizes, *options);
            }
            EACH(options, LOW_RANKS) {
                matmul_case(test, (TypePair){type, type}, *sizes, *options);
            }
        }
}

/* Coarse operands make every sum exact, whatever its order. */
static WeightGradient weight_gradient(OpTest *test, DType type, Sizes sizes, bool biased) {
    const int64_t m = sizes.m, n = sizes.n, k = sizes.k;
    Matmul op = {type, type, m, n, k, .a_stride = padded(m), .a_transposed = true, .scale = 0.5f};
    op.a = INPUT(test, "dy", type, k, m, .stride = op.a_stride, .step = 0.25f);
    op.b = INPUT(test, "x", type, k, n, .step = 0.25f);
    op.c = OUTPUT(test, "dweight", type, m, n, .exact = true);
    return (WeightGradient){op, biased ? OUTPUT(test, "dbias", type, 1, m, .exact = true) : NULL};
}

/* Each of Hopper's shapes of tile suits some of these best, and a width of 37 suits none. */
void try_weight_gradients(OpTest *test) {
    static const Sizes GROUPS[][MOST_WEIGHT_GRADIENTS] = {
        {{8, 8, 1}},
        {{136, 72, 70}, {72, 264, 330}},
        {{248, 120, 70}, {72, 376, 300}},
        {{256, 256, 64}, {504, 248, 129}, {248, 512, 330}, {256, 2552, 5}},
        {{384, 192, 426}, {760, 376, 33}, {376, 568, 426}},
        {{248, 184, 200}, {256, 568, 65}},
        {{768, 3072, 130}, {3072, 768, 130}},
        {{1024, 1024, 700}, {3072, 1024, 700}},
        {{64, 64, 0}, {64, 37, 20}}};
    for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++)
        for (int number = 0; number < 2 * COUNT_OF(GROUPS); number++) {
            const Sizes *sizes = GROUPS[number / 2];
            const bool biased = number % 2;
            OP_CASE(test, sizes->m * sizes->n * sizes->k / 10, "weight_gradients %s group %d%s",
                    dtype_name(type), number / 2, biased ? " biased" : "") {
                WeightGradients group = {0};
                for (int i = 0; i < MOST_WEIGHT_GRADIENTS && sizes[i].m; i++)
                    group.of[group.count++] =
                        weight_gradient(test, type, sizes[i], biased && i != 2);
                op_weight_gradients(test->device, &group);
            }
        }
}
