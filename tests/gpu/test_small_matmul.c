/* Hopper's small matmul against the CPU's, in what the other cases of matmuls do not reach: long
 * runs of k that are split among blocks, wide tiles, and neighbouring matmuls that run side by
 * side. */
#include <inttypes.h>
#include <math.h>

#include "backend/cpu/cpu.h"
#include "tests/support/check.h"
#include "tests/support/gpu.h"
#include "tests/support/ops/cases.h"

typedef struct {
    int64_t rows, in, out;
} Layer;

/* They split k in 1, 2, 4 and 8 parts in each of the passes, and some leave a part empty. The last
 * two take wide tiles for their activations, with one block on an SM of an H100 and with two. */
static const Layer LAYERS[] = {{32, 768, 200}, {3, 3080, 72},    {130, 1544, 64},
                               {70, 64, 3136}, {3100, 72, 136},  {426, 384, 1536},
                               {900, 8, 8},    {190, 520, 4104}, {580, 200, 3072}};

static OpTest against_cpu(void) {
    Device *cuda = open_gpu();
    return op_test_open(cuda, cpu_open(), INT64_MAX);
}

/* Coarse values make every sum exact, whatever its order. */
static void *coarse(OpTest *test, Operand operand) {
    operand.std = operand.step = 0.25f;
    operand.exact = true;
    return op_test_operand(test, operand);
}

#define LAYER_CASE(test, name, type, layer)                                                  \
    OP_CASE(test, (layer).rows *(layer).in *(layer).out / 10,                                \
            name " %s %" PRId64 " x %" PRId64 " x %" PRId64, dtype_name(type), (layer).rows, \
            (layer).in, (layer).out)

/* The second matmul may start at once, but overwrites what the first reads. */
static void backward_in_place(OpTest *test, DType type, Layer l) {
    LAYER_CASE(test, "backward in place", type, l) {
        const void *dy = coarse(test, (Operand){"dy", type, l.rows, l.out, .role = ROLE_INPUT});
        const void *w = coarse(test, (Operand){"w", type, l.out, l.in, .role = ROLE_INPUT});
        void *x = coarse(test, (Operand){"x", type, l.rows, l.in, .role = ROLE_UPDATED});
        void *dw = OUTPUT(test, "dw", type, l.out, l.in, .exact = true);
        op_matmul(test->device, &(Matmul){type, type, l.out, l.in, l.rows, dy, x, dw,
                                          .a_transposed = true, .scale = 1});
        op_matmul(test->device, &(Matmul){type, type, l.rows, l.in, l.out, dy, w, x, .scale = 1});
    }
}

/* The second matmul must wait, as it reads the first one's result. */
static void one_after_another(OpTest *test, DType type, Layer l) {
    LAYER_CASE(test, "one after another", type, l) {
        const void *x = coarse(test, (Operand){"x", type, l.rows, l.in, .role = ROLE_INPUT});
        const void *w = coarse(test, (Operand){"w", type, l.out, l.in, .role = ROLE_INPUT});
        const float *residual = INPUT(test, "residual", DTYPE_F32, l.rows, l.in);
        void *y = OUTPUT(test, "y", type, l.rows, l.out, .exact = true);
        void *z = OUTPUT(test, "z", DTYPE_F32, l.rows, l.in);
        op_matmul(test->device, &(Matmul){type, type, l.rows, l.out, l.in, x, w, y,
                                          .b_transposed = true, .scale = 1});
        op_matmul(test->device, &(Matmul){type, DTYPE_F32, l.rows, l.in, l.out, y, w, z, .scale = 1,
                                          .add = true, .residual = residual});
    }
}

static void with_gelu(OpTest *test, DType type, Layer l) {
    LAYER_CASE(test, "with GELU", type, l) {
        const void *a = coarse(test, (Operand){"a", type, l.rows, l.in, .role = ROLE_INPUT});
        const void *w = coarse(test, (Operand){"w", type, l.out, l.in, .role = ROLE_INPUT});
        Matmul op = {type, type, l.rows, l.out, l.in, a, w, .b_transposed = true, .scale = 1};
        Activation gelu = {type, ACTIVATION_GELU, .rows = l.rows, .width = l.out, .scale = 1};
        gelu.bias = INPUT(test, "bias", type, 1, l.out);
        gelu.x = op.c = OUTPUT(test, "x", type, l.rows, l.out, .exact = true);
        gelu.y = OUTPUT(test, "y", type, l.rows, l.out, .typical = 1);
        ActivationBackward back = {.forward = gelu};
        back.dy = back.dx = OUTPUT(test, "dx", type, l.rows, l.out, .typical = 1);
        back.dbias = OUTPUT(test, "dbias", type, 1, l.out, .typical = sqrt((double)l.rows));
        op_matmul_activation(test->device, &op, &gelu);
        op.c = back.dx;
        op_matmul_activation_backward(test->device, &op, &back, NULL);
    }
}

static void try_layers(OpTest *test, void (*run)(OpTest *, DType, Layer)) {
    for (DType type = DTYPE_F16; type <= DTYPE_BF16; type++) {
        if (!device_supports(test->subject, type))
            continue;
        EACH(layer, LAYERS) {
            run(test, type, *layer);
        }
    }
}

FAMILY_TEST(a_gradient_may_replace_its_input, against_cpu, try_layers(&test, backward_in_place))
FAMILY_TEST(a_result_may_be_the_next_operand, against_cpu, try_layers(&test, one_after_another))
FAMILY_TEST(activations_see_whole_sums, against_cpu, try_layers(&test, with_gelu))
