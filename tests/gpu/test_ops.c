/* Each CUDA op against the CPU's. */
#include <math.h>

#include "backend/cpu/cpu.h"
#include "tests/support/check.h"
#include "tests/support/gpu.h"
#include "tests/support/ops/cases.h"

static OpTest against_cpu(void) {
    Device *cuda = open_gpu();
    return op_test_open(cuda, cpu_open(), INT64_MAX);
}

TEST_EACH_FAMILY(against_cpu)

static OpTest in_tf32(void) {
    OpTest test = against_cpu();
    if (!gpu_supports(&test.subject->gpu, GPU_MATH_TF32))
        test_skip("this GPU has no TF32");
    test.subject->tf32 = true;
    return test;
}

FAMILY_TEST(matmul_tf32, in_tf32, try_matmul(&test))
FAMILY_TEST(attention_tf32, in_tf32, try_attention(&test, DTYPE_F32))

/* With a single SM even the smallest batch fills the GPU. So the backward pass carries dq from tile
 * to tile, as it does in real runs, where on the whole GPU these cases have their keys split. */
static void try_attention_on_one_sm(OpTest *test, DType type) {
    test->subject->gpu.sm_count = 1;
    try_attention(test, type);
}

FAMILY_TEST(attention_fp16_on_one_sm, against_cpu, try_attention_on_one_sm(&test, DTYPE_F16))
FAMILY_TEST(attention_bf16_on_one_sm, against_cpu, try_attention_on_one_sm(&test, DTYPE_BF16))
FAMILY_TEST(attention_tf32_on_one_sm, in_tf32, try_attention_on_one_sm(&test, DTYPE_F32))

/* With two SMs, small matmuls get Hopper's fused kernel, and each block takes several tiles. */
FAMILY_TEST(fused_matmuls_on_two_sms, against_cpu, test.subject->gpu.sm_count = 2;
            try_fused_matmuls(&test); try_matmul_rotary(&test))
FAMILY_TEST(fused_matmuls, against_cpu, try_fused_matmuls(&test))
FAMILY_TEST(fused_fp8_matmuls_on_two_sms, against_cpu, test.subject->gpu.sm_count = 2;
            try_fused_fp8_matmuls(&test))
FAMILY_TEST(fused_fp8_matmuls, against_cpu, try_fused_fp8_matmuls(&test))
FAMILY_TEST(residual_matmuls_on_two_sms, against_cpu, test.subject->gpu.sm_count = 2;
            try_matmul_residual(&test))
FAMILY_TEST(residual_matmuls, against_cpu, try_matmul_residual(&test))
FAMILY_TEST(matmul_on_two_sms, against_cpu, test.subject->gpu.sm_count = 2; try_matmul(&test))
FAMILY_TEST(weight_gradients_on_two_sms, against_cpu, test.subject->gpu.sm_count = 2;
            try_weight_gradients(&test))

/* There each block takes many tiles, and sums them into one share of a table's gradient. */
TEST(disentangled_fp16_on_one_sm) {
    OpTest test = against_cpu();
    test.subject->gpu.sm_count = 1;
    try_disentangled_attention(&test, DTYPE_F16);
    op_test_close(&test);
}

/* Past 2^31 elements. The CPU gets only the last rows; on the card, rows of zeros come first. */
enum { WIDTH = 32128, ROWS = 8, LEAD_ROWS = 67000 };

static int64_t lead_rows(const OpTest *test) {
    return test->device == test->subject ? LEAD_ROWS : 0;
}

static void huge_cross_entropy(OpTest *test) {
    static const int32_t LABELS[ROWS] = {0, WIDTH - 1, 5, -100, 31000, 17, 2, 9000};
    const double lead_loss = LEAD_ROWS * log(WIDTH);
    OP_CASE(test, 0, "cross_entropy past 2^31") {
        int64_t lead = lead_rows(test);
        CrossEntropy op = {
            .loss = {.rows = lead + ROWS, .width = WIDTH, .stride = WIDTH, .type = DTYPE_BF16}};
        op.loss.weight = INPUT(test, "weight", DTYPE_F32, 1, 1, .data = &(float){1});
        op.loss.logits = INPUT(test, "logits", DTYPE_F32, ROWS, WIDTH, .lead_rows = lead, .std = 3);
        op.loss.dlogits = OUTPUT(test, "dlogits", DTYPE_BF16, ROWS, WIDTH, .lead_rows = lead);
        op.loss.total =
            UPDATED(test, "total", DTYPE_F32, 1, 1, .holds = HOLDS_DOUBLES, .data = &(double){0});
        op.labels = INPUT(test, "labels", DTYPE_F32, ROWS, 1, .holds = HOLDS_INT32, .data = LABELS,
                          .lead_rows = lead);
        op.best = OUTPUT(test, "best", DTYPE_F32, ROWS, 1, .holds = HOLDS_INT32, .lead_rows = lead);
        if (!lead) /* each row of zeros costs log(WIDTH) */
            device_copy(test->device, STREAM_COMPUTE, op.loss.total, &lead_loss, sizeof lead_loss);
        op_cross_entropy(test->device, &op);
    }
}

static void huge_activation(OpTest *test) {
    OP_CASE(test, 0, "activation past 2^31") {
        int64_t lead = lead_rows(test);
        Activation op = {.type = DTYPE_F16,
                         .kind = ACTIVATION_GELU,
                         .rows = lead + ROWS,
                         .width = WIDTH,
                         .scale = 1};
        op.dropout = op_test_dropout(test, true, ROWS, lead);
        op.x = op.y = UPDATED(test, "y", op.type, ROWS, WIDTH, .lead_rows = lead);
        ActivationBackward back = {.forward = op};
        back.dy = back.dx = UPDATED(test, "dx", op.type, ROWS, WIDTH, .lead_rows = lead);
        back.dbias = OUTPUT(test, "dbias", op.type, 1, WIDTH);
        op_activation_backward(test->device, &back);
        op_activation(test->device, &op);
    }
}

static void huge_norm(OpTest *test) {
    enum { NARROW = 1024, FOLD = WIDTH / NARROW + 1 }; /* as many elements, in shorter rows */
    OP_CASE(test, 0, "add_norm past 2^31") {
        int64_t lead = FOLD * lead_rows(test);
        AddNorm op = {.type = DTYPE_F16,
                      .sum_type = DTYPE_F16,
                      .rows = lead + ROWS,
                      .width = NARROW,
                      .epsilon = 1e-5f};
        op.dropout = op_test_dropout(test, true, ROWS, lead);
        op.x = op.sum =
            UPDATED(test, "sum", op.type, ROWS, NARROW, .lead_rows = lead, .exact = true);
        op.gain = INPUT(test, "gain", op.type, 1, NARROW);
        op.y = OUTPUT(test, "y", op.type, ROWS, NARROW, .lead_rows = lead);
        op.stats = OUTPUT(test, "stats", DTYPE_F32, ROWS, 2, .lead_rows = lead);
        op_add_norm(test->device, &op);

        AddNormBackward back = {.type = op.type,
                                .sum_type = op.type,
                                .rows = op.rows,
                                .width = NARROW,
                                .sum = op.sum,
                                .gain = op.gain,
                                .stats = op.stats,
                                .dropout = op.dropout};
        back.dy = back.dx = UPDATED(test, "dx", op.type, ROWS, NARROW, .lead_rows = lead);
        back.dgain = OUTPUT(test, "dgain", op.type, 1, NARROW);
        op_add_norm_backward(test->device, &back);
    }
}

TEST(rows_past_2_to_the_31_elements) {
    OpTest test = against_cpu();
    int64_t used, unused;
    CHECK(test.subject->backend->usage(test.subject, &used, &unused));
    if (test.small || unused < 14 * GIB)
        test_skip(test.small ? "only small cases were asked for" : "needs 14 GiB on the card");
    huge_cross_entropy(&test);
    huge_activation(&test);
    huge_norm(&test);
    op_test_close(&test);
}
