/* Rotary position embeddings, a row at a time. */
#include <math.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"

static void rotate_rows(const void *args, RowBlock *block) {
    const Rotary *op = args;
    const int64_t half = op->head_size / 2, width = (int64_t)op->heads * op->head_size;
    float *x = thread_floats(width + 2 * half), *cosines = x + width, *sines = cosines + half;
    for (int64_t row = block->first; row < block->end; row++) {
        for (int64_t i = 0; i < half; i++) {
            const float angle = (float)op->positions[row] * op->frequencies[i];
            cosines[i] = cosf(angle);
            sines[i] = op->inverse ? -sinf(angle) : sinf(angle);
        }
        load_floats(op->type, op->x, row * op->stride, x, width);
        for (float *head = x; head < x + width; head += op->head_size)
            for (int64_t i = 0; i < half; i++) {
                const float low = head[i], high = head[half + i];
                head[i] = low * cosines[i] - high * sines[i];
                head[half + i] = high * cosines[i] + low * sines[i];
            }
        store_floats(op->type, op->x, row * op->stride, x, width);
    }
}

void cpu_rotary(const Rotary *op) {
    rows_run(&(RowJob){.rows = op->rows,
                       .width = (int64_t)op->heads * op->head_size,
                       .run = rotate_rows,
                       .op = op});
}
