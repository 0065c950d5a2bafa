/* Cases of the windows of a convolution. */
#include <inttypes.h>

#include "tests/support/ops/cases.h"

static void unfold_case(OpTest *test, DType type, int32_t sequences, int64_t width, int32_t taps) {
    static const int32_t OFFSETS[] = {0, 19, 20, 22, 29};
    const int64_t rows = OFFSETS[sequences];
    OP_CASE(test, rows * width * taps, "unfold %s %" PRId64 "x%" PRId64 ", %d taps",
            dtype_name(type), rows, width, taps) {
        Unfold op = {.type = type,
                     .sequences = sequences,
                     .longest = sequences ? OFFSETS[1] : 0,
                     .taps = taps,
                     .rows = rows,
                     .width = width};
        op.offsets = op_test_ints(test, "offsets", OFFSETS, sequences + 1);
        op.x = INPUT(test, "x", type, rows, width);
        op.y = OUTPUT(test, "y", type, rows, width * taps, .exact = true);
        op_unfold(test->device, &op);

        UnfoldBackward backward = {.forward = op};
        backward.dy = INPUT(test, "dy", type, rows, width * taps);
        backward.dx = UPDATED(test, "dx", type, rows, width, .typical = 1);
        op_unfold_backward(test->device, &backward);
    }
}

void try_unfold(OpTest *test) {
    EACH_TYPE(type) {
        unfold_case(test, type, 0, 8, 3);
        unfold_case(test, type, 1, 1, 1);
        unfold_case(test, type, 4, 37, 5);
        unfold_case(test, type, 4, 312, 3);
    }
}
