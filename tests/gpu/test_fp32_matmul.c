/* Hopper multiplies fp32 on tensor cores, in parts. That must lose nothing. */
#include <math.h>

#include "base/alloc.h"
#include "base/random.h"
#include "tests/support/check.h"
#include "tests/support/gpu.h"

enum { SIDE = 256, DEPTH = 4096 };

typedef struct {
    float a[SIDE][DEPTH], b[SIDE][DEPTH], c[SIDE][SIDE];
} Operands;

/* With two SMs, so small a result reaches the tensor cores. */
static Device *open_hopper(void) {
    Device *device = open_gpu();
    if (!device->gpu.has_wgmma)
        test_skip("this GPU multiplies fp32 as it is");
    device->gpu.sm_count = 2;
    return device;
}

/* c = a b' */
static void multiply(Device *device, Operands *host) {
    Operands *there = device->backend->allocate(device, sizeof *there);
    device->workspace = device->backend->allocate(device, device_workspace_bytes(DEVICE_CUDA));
    CHECK(there && device->workspace);
    device_copy(device, STREAM_COMPUTE, there, host, sizeof *host);
    op_matmul(device, &(Matmul){DTYPE_F32, DTYPE_F32, SIDE, SIDE, DEPTH, .a = there->a,
                                .b = there->b, .c = there->c, .b_transposed = true, .scale = 1});
    device_copy(device, STREAM_COMPUTE, host->c, there->c, sizeof host->c);
    device_finish(device);
    device->backend->release(device, there);
    device->backend->release(device, device->workspace);
}

/* Numbers from `least` to 1, each times a power of two within `binades` of 1. */
static void draw(float (*matrix)[DEPTH], uint64_t key, double least, int binades) {
    for (int i = 0; i < SIDE * DEPTH; i++) {
        const uint64_t bits = random_at(key, i);
        const int exponent = (int)random_below(random_mix(bits), 2 * binades + 1) - binades;
        matrix[i / DEPTH][i % DEPTH] =
            (float)ldexp(least + (1 - least) * random_unit(bits), exponent);
    }
}

TEST(a_product_with_the_identity_keeps_every_bit) {
    Device *device = open_hopper();
    for (int side = 0; side < 2; side++) {
        Operands *x = NEW(Operands, 1);
        float(*drawn)[DEPTH] = side ? x->b : x->a, (*identity)[DEPTH] = side ? x->a : x->b;
        draw(drawn, 1, -1, 60);
        for (int i = 0; i < SIDE; i++)
            identity[i][i] = 1;
        multiply(device, x);
        for (int i = 0; i < SIDE; i++)
            for (int j = 0; j < SIDE; j++)
                CHECK((side ? x->c[j][i] : x->c[i][j]) == drawn[i][j]);
        free(x);
    }
    device_close(device);
}

/* Tensor cores round toward zero, which shows most where all products have one sign. */
TEST(the_error_is_less_than_that_of_a_loop_in_fp32) {
    static const struct {
        double least;
        int binades;
    } KINDS[] = {{-1, 0}, {0, 0}, {-1, 12}};
    Device *device = open_hopper();
    Operands *x = NEW(Operands, 1);
    for (int kind = 0; kind < COUNT_OF(KINDS); kind++) {
        draw(x->a, 1, KINDS[kind].least, KINDS[kind].binades);
        draw(x->b, 2, KINDS[kind].least, KINDS[kind].binades);
        multiply(device, x);
        double squares = 0, ours = 0, plain = 0;
        for (int i = 0; i < SIDE; i++)
            for (int j = i % 8; j < SIDE; j += 8) {
                double truth = 0;
                float sum = 0;
                for (int k = 0; k < DEPTH; k++) {
                    truth += (double)x->a[i][k] * x->b[j][k];
                    sum = fmaf(x->a[i][k], x->b[j][k], sum);
                }
                squares += truth * truth;
                ours += pow(x->c[i][j] - truth, 2);
                plain += pow(sum - truth, 2);
            }
        printf("relative error %.1e, and %.1e in a loop\n", sqrt(ours / squares),
               sqrt(plain / squares));
        CHECK(ours < plain);
    }
    free(x);
    device_close(device);
}
