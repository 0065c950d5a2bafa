/* The windows of a convolution over packed sequences. */
#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/vector.h"

static bool in_sequence(const Unfold *op, int64_t sequence, int64_t row) {
    return row >= op->offsets[sequence] && row < op->offsets[sequence + 1];
}

static void unfold_sequences(const void *args, RowBlock *block) {
    const Unfold *op = args;
    const int64_t width = op->width, taps = op->taps;
    float *window = thread_floats((taps + 1) * width), *room = window + taps * width;
    for (int64_t s = block->first; s < block->end; s++)
        for (int64_t row = op->offsets[s]; row < op->offsets[s + 1]; row++) {
            vector_fill(window, 0, taps * width);
            for (int64_t tap = 0, from = row - taps / 2; tap < taps; tap++, from++) {
                if (!in_sequence(op, s, from))
                    continue;
                const float *x = view_floats(op->type, op->x, from * width, room, width);
                for (int64_t j = 0; j < width; j++)
                    window[j * taps + tap] = x[j];
            }
            store_floats(op->type, op->y, row * taps * width, window, taps * width);
        }
}

void cpu_unfold(const Unfold *op) {
    rows_run(&(RowJob){.rows = op->sequences,
                       .width = op->width * op->longest,
                       .run = unfold_sequences,
                       .op = op});
}

static void fold_sequences(const void *args, RowBlock *block) {
    const UnfoldBackward *op = args;
    const Unfold *forward = &op->forward;
    const int64_t width = forward->width, taps = forward->taps;
    float *sum = thread_floats((taps + 1) * width), *room = sum + width;
    for (int64_t s = block->first; s < block->end; s++)
        for (int64_t row = forward->offsets[s]; row < forward->offsets[s + 1]; row++) {
            load_floats(forward->type, op->dx, row * width, sum, width);
            for (int64_t tap = 0, reader = row + taps / 2; tap < taps; tap++, reader--) {
                if (!in_sequence(forward, s, reader))
                    continue;
                const float *dy =
                    view_floats(forward->type, op->dy, reader * taps * width, room, taps * width);
                for (int64_t j = 0; j < width; j++)
                    sum[j] += dy[j * taps + tap];
            }
            store_floats(forward->type, op->dx, row * width, sum, width);
        }
}

void cpu_unfold_backward(const UnfoldBackward *op) {
    const Unfold *forward = &op->forward;
    rows_run(&(RowJob){.rows = forward->sequences,
                       .width = forward->width * forward->longest,
                       .run = fold_sequences,
                       .op = op});
}
