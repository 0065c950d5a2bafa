/* The matmuls of a step of generation, whose weights may be read early, against the CPU's. */
#include <inttypes.h>

#include "backend/cpu/cpu.h"
#include "tests/support/check.h"
#include "tests/support/gpu.h"
#include "tests/support/ops/cases.h"

typedef struct {
    int64_t rows, width, inner;
} FeedForward;

/* They reach every tile, tiles that overhang, warps with no share of k, and sizes that are left to
 * other kernels. */
static const FeedForward SIZES[] = {{1, 32, 64},     {3, 96, 288},    {7, 256, 3072},
                                    {32, 768, 768},  {29, 768, 3072}, {50, 512, 1000},
                                    {125, 768, 3072}};

static OpTest against_cpu(void) {
    Device *cuda = open_gpu();
    return op_test_open(cuda, cpu_open(), INT64_MAX);
}

/* Coarse values make every sum exact, whatever its order. */
#define COARSE(test, ...) INPUT(test, __VA_ARGS__, .std = 0.25f, .step = 0.25f)

/* The second matmul reads the first one's result, so it must wait for that. */
static void feed_forward(OpTest *test, DType type, FeedForward f, bool has_relu) {
    OP_CASE(test, f.rows * f.width * f.inner / 5,
            "feed-forward %s %" PRId64 " x %" PRId64 " x %" PRId64 "%s", dtype_name(type), f.rows,
            f.width, f.inner, has_relu ? " relu" : " strided") {
        const int64_t gap = has_relu ? 0 : 24;
        Matmul up = {type, type, f.rows, f.inner, f.width, .b_transposed = true, .scale = 0.5f};
        up.a_stride = up.b_stride = f.width + gap;
        up.c_stride = f.inner + gap;
        up.a = COARSE(test, "x", type, f.rows, f.width, .stride = up.a_stride);
        up.b = COARSE(test, "up", type, f.inner, f.width, .stride = up.b_stride);
        up.c = OUTPUT(test, "hidden", type, f.rows, f.inner, .stride = up.c_stride, .exact = true);

        Matmul down = {type,
                       DTYPE_F32,
                       f.rows,
                       f.width,
                       f.inner,
                       up.c,
                       .a_stride = up.c_stride,
                       .b_transposed = true,
                       .scale = 1,
                       .add = has_relu};
        down.b = COARSE(test, "down", type, f.width, f.inner);
        down.residual = has_relu ? INPUT(test, "residual", DTYPE_F32, f.rows, f.width) : NULL;
        down.c = OUTPUT(test, "y", DTYPE_F32, f.rows, f.width);

        up.b_is_settled = down.b_is_settled = true;
        if (has_relu)
            op_matmul_activation(test->device, &up,
                                 &(Activation){type, ACTIVATION_RELU, .rows = f.rows,
                                               .width = f.inner, .x = up.c, .scale = 2, .y = up.c});
        else
            op_matmul(test->device, &up);
        op_matmul(test->device, &down);
    }
}

TEST(a_feed_forward_layer_gives_the_result_of_the_cpu) {
    OpTest test = against_cpu();
    for (DType type = DTYPE_F16; type <= DTYPE_BF16; type++) {
        if (!device_supports(test.subject, type))
            continue;
        EACH(sizes, SIZES) {
            feed_forward(&test, type, *sizes, true);
            feed_forward(&test, type, *sizes, false);
        }
    }
    op_test_close(&test);
}
