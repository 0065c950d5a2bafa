/* Copies of a matrix in 8 bits. */
#include <string.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/vector.h"

static void quantize_rows(const void *args, RowBlock *block) {
    const Quantize *op = args;
    const int64_t width = op->width, stride = transposed_width(op->rows);
    float *z = thread_floats(4 * width), *slopes = z + width, *room = z + 2 * width;
    const float *bias = view_floats(DTYPE_F16, op->bias, 0, z + 3 * width, width);
    for (int64_t row = block->first; row < block->end; row++) {
        load_floats(DTYPE_F16, op->x, row * width, z, width);
        if (bias)
            vector_add(z, bias, width);
        if (op->activates)
            cpu_activate(op->kind, z, slopes, width);
        if (op->dy) {
            load_floats(DTYPE_F16, op->dy, row * width, z, width);
            vector_multiply(z, slopes, width);
        }
        if (op->sums)
            vector_add(block->column_sums[0], z, width);
        vector_affine(z, z, 0, op->scale, width);

        uint8_t *bytes = op->plain ? bytes_after(op->plain, row * width) : (void *)room;
        dtype_from_floats(op->type, z, bytes, width);
        for (int64_t column = 0; op->transposed && column < width; column++)
            ((uint8_t *)op->transposed)[column * stride + row] = bytes[column];
    }
}

void cpu_quantize(const Quantize *op) {
    rows_run(&(RowJob){op->rows, op->width, quantize_rows, op, .type = DTYPE_F16,
                       .column_sums = {op->sums}});
    const int64_t stride = transposed_width(op->rows);
    for (int64_t column = 0; op->transposed && column < op->width; column++)
        memset(bytes_after(op->transposed, column * stride + op->rows), 0,
               (size_t)(stride - op->rows));
}
