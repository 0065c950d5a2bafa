/* Cases of rotary position embeddings. */
#include <math.h>

#include "tests/support/ops/cases.h"

enum { MOST_ROWS = 4096, LARGEST_HEAD = 128, LAST_POSITION = 8191 };

typedef struct {
    int32_t rows, heads, head_size;
    int32_t gap; /* between rows, where the values of attention would be */
    bool skewed;
} RotaryShape;

Rotary rotary_of(OpTest *test, DType type, int32_t rows, int32_t heads, int32_t head_size) {
    int32_t positions[MOST_ROWS];
    ASSERT(rows <= MOST_ROWS);
    float frequencies[LARGEST_HEAD / 2];
    for (int32_t row = 0; row < rows; row++)
        positions[row] = row % 2 ? row / 2 : (LAST_POSITION - 5 * row) & LAST_POSITION;
    for (int32_t i = 0; i < head_size / 2; i++)
        frequencies[i] = powf(160000, -2.0f * (float)i / (float)head_size);
    Rotary op = {.type = type, .rows = rows, .heads = heads, .head_size = head_size};
    op.positions = op_test_ints(test, "positions", positions, rows);
    op.frequencies = INPUT(test, "frequencies", DTYPE_F32, 1, head_size / 2, .data = frequencies);
    return op;
}

static Rotary rotary_of_shape(OpTest *test, DType type, RotaryShape shape) {
    Rotary op = rotary_of(test, type, shape.rows, shape.heads, shape.head_size);
    op.stride = (int64_t)shape.heads * shape.head_size + shape.gap;
    return op;
}

static void rotary_case(OpTest *test, DType type, RotaryShape shape, bool inverse) {
    const int64_t width = (int64_t)shape.heads * shape.head_size;
    OP_CASE(test, shape.rows * width, "rotary %s %d rows of %dx%d gap %d%s%s", dtype_name(type),
            shape.rows, shape.heads, shape.head_size, shape.gap, shape.skewed ? " skewed" : "",
            inverse ? " inverse" : "") {
        Rotary op = rotary_of_shape(test, type, shape);
        op.inverse = inverse;
        test->skewed = shape.skewed;
        /* An angle that was reduced carelessly would be off by 1e-4 at the last position. */
        op.x = UPDATED(test, "x", type, op.rows, width, .stride = op.stride, .typical = 1,
                       .noise = 1e-6);
        op_rotary(test->device, &op);
    }
}

void try_rotary(OpTest *test) {
    static const RotaryShape SHAPES[] = {
        {.rows = 0, .heads = 2, .head_size = 64},
        {.rows = 1, .heads = 1, .head_size = 2},
        {.rows = 37, .heads = 6, .head_size = 10, .gap = 30},
        {.rows = 19, .heads = 5, .head_size = 16, .gap = 3},
        {.rows = 9, .heads = 4, .head_size = 64, .skewed = true},
        {.rows = 21, .heads = 7, .head_size = LARGEST_HEAD},
        {.rows = 33, .heads = 24, .head_size = 64, .gap = 768},
        {.rows = 700, .heads = 2, .head_size = 32, .gap = 32},
    };
    EACH_TYPE(type) {
        EACH(shape, SHAPES) {
            rotary_case(test, type, *shape, false);
            rotary_case(test, type, *shape, true);
        }
    }
}

/* Coarse operands make every sum exact, so that both devices rotate the same values. */
static void matmul_rotary_case(OpTest *test, DType type, RotaryShape shape) {
    const int64_t m = shape.rows, n = (int64_t)shape.heads * shape.head_size + shape.gap, k = 80;
    const bool in_fp8 = type == DTYPE_E4M3;
    const DType out_type = matmul_bias_type(type);
    OP_CASE(test, m * n * k / 10, "matmul_rotary %s %d rows of %dx%d gap %d", dtype_name(type),
            shape.rows, shape.heads, shape.head_size, shape.gap) {
        Rotary rotary = rotary_of_shape(test, out_type, shape);
        Matmul op = {type, out_type, m, n, k, .b_transposed = true, .scale = 0.5f};
        op.a = INPUT(test, "a", type, m, k, .step = in_fp8 ? 0.5f : 0.25f);
        op.b = INPUT(test, "b", type, n, k, .std = 0.25f, .step = in_fp8 ? 0.25f : 0.0625f);
        rotary.x = op.c = OUTPUT(test, "x", out_type, m, n, .typical = 1, .noise = 1e-6);
        op_matmul_rotary(test->device, &op, &rotary);
    }
}

void try_matmul_rotary(OpTest *test) {
    static const RotaryShape SHAPES[] = {
        {.rows = 19, .heads = 4, .head_size = 64, .gap = 128},
        {.rows = 300, .heads = 24, .head_size = 64, .gap = 768},
        {.rows = 130, .heads = 6, .head_size = 64, .gap = 192},
    };
    const DType last = device_supports(test->subject, DTYPE_E4M3) ? DTYPE_E4M3 : DTYPE_BF16;
    for (DType type = DTYPE_F16; type <= last; type++)
        EACH(shape, SHAPES) {
            matmul_rotary_case(test, type, *shape);
        }
}
