/* Copies of a matrix in 8 bits. */
#include <string.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/vector.h"

enum { CHUNK = 256 };

void cpu_round_to_fp16(float *values, int64_t count) {
    for (int64_t done = 0; done < count; done += CHUNK) {
        uint16_t halves[CHUNK];
        dtype_from_floats(DTYPE_F16, values + done, halves, min64(CHUNK, count - done));
        dtype_to_floats(DTYPE_F16, halves, values + done, min64(CHUNK, count - done));
    }
}

void cpu_store_copies(const Fp8Matrix *to, int64_t row, int64_t left, const float *values,
                      int64_t count) {
    const int64_t stride = transposed_width(to->rows);
    store_floats(to->type, to->copies.plain, row * to->width + left, values, count);

    for (int64_t done = 0; to->copies.transposed && done < count; done += CHUNK) {
        uint8_t bytes[CHUNK];
        dtype_from_floats(to->type, values + done, bytes, min64(CHUNK, count - done));
        for (int64_t i = 0; i < min64(CHUNK, count - done); i++) {
            uint8_t *line = bytes_after(to->copies.transposed, (left + done + i) * stride);
            line[row] = bytes[i];
            if (row == to->rows - 1)
                memset(line + to->rows, 0, (size_t)(stride - to->rows));
        }
    }
}

static void quantize_rows(const void *args, RowBlock *block) {
    const Quantize *op = args;
    const int64_t width = op->width;
    const Fp8Matrix to = {op->type, op->rows, width, op->copies};
    float *x = thread_floats(width);
    for (int64_t row = block->first; row < block->end; row++) {
        load_floats(DTYPE_F16, op->x, row * width, x, width);
        if (op->sums)
            vector_add(block->column_sums[0], x, width);
        vector_affine(x, x, 0, op->scale, width);
        cpu_store_copies(&to, row, 0, x, width);
    }
}

void cpu_quantize(const Quantize *op) {
    rows_run(&(RowJob){op->rows, op->width, quantize_rows, op, .type = DTYPE_F16,
                       .column_sums = {op->sums}});
}
