/* The reference for the windows of a convolution. */
#include "base/alloc.h"
#include "tests/support/ops/reference.h"

/* The element of x that element `at` of y holds, or -1 for a zero. */
static int64_t source_of(const Unfold *op, int64_t at) {
    const int64_t row = at / op->taps / op->width, from = row + at % op->taps - op->taps / 2;
    int32_t s = 0;
    while (op->offsets[s + 1] <= row)
        s++;
    if (from < op->offsets[s] || from >= op->offsets[s + 1])
        return -1;
    return from * op->width + at / op->taps % op->width;
}

void reference_unfold(Device *device, const Unfold *op) {
    for (int64_t at = 0; at < op->rows * op->width * op->taps; at++) {
        const int64_t from = source_of(op, at);
        reference_put(op->type, op->y, at, from < 0 ? 0 : reference_get(op->type, op->x, from));
    }
}

void reference_unfold_backward(Device *device, const UnfoldBackward *op) {
    const Unfold *forward = &op->forward;
    const int64_t count = forward->rows * forward->width;
    double *sums = NEW(double, count + 1);
    for (int64_t at = 0; at < count * forward->taps; at++)
        if (source_of(forward, at) >= 0)
            sums[source_of(forward, at)] += reference_get(forward->type, op->dy, at);
    for (int64_t i = 0; i < count; i++)
        reference_put(forward->type, op->dx, i, reference_get(forward->type, op->dx, i) + sums[i]);
    free(sums);
}
