/* Bias, dropout, residual and normalisation, a row at a time. */
#include <math.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/vector.h"

/* Stores a row of y or dx, and its copies. Each is optional. */
static void store_result(DType type, void *matrix, const Fp8Matrix *copies, int64_t row,
                         float *values) {
    if (matrix)
        store_floats(type, matrix, row * copies->width, values, copies->width);
    if (copies->copies.plain) {
        cpu_round_to_fp16(values, copies->width);
        cpu_store_copies(copies, row, 0, values, copies->width);
    }
}

static void forward_rows(const void *args, RowBlock *block) {
    const AddNorm *op = args;
    int64_t width = op->width;
    float *x = thread_floats(5 * width), *room = x + width;
    const float *bias = view_floats(op->type, op->bias, 0, x + 2 * width, width);
    const float *gain = view_floats(op->type, op->gain, 0, x + 3 * width, width);
    const float *shift = view_floats(op->type, op->shift, 0, x + 4 * width, width);

    for (int64_t row = block->first; row < block->end; row++) {
        int64_t at = row * width;
        if (op->x) {
            load_floats(op->sum_type, op->x, at, x, width);
            if (bias)
                vector_add(x, bias, width);
            vector_dropout(x, op->dropout, row, 0, width);
            if (op->residual)
                vector_add(x, view_floats(op->sum_type, op->residual, at, room, width), width);
            store_floats(op->sum_type, op->sum, at, x, width);
        }
        if (!gain)
            continue;

        const float *sum = view_floats(op->sum_type, op->sum, at, x, width);
        float mean = op->rms ? 0 : vector_sum(sum, width) / (float)width;
        vector_affine(x, sum, -mean, 1, width);
        float inverse = 1 / sqrtf(vector_dot(x, x, width) / (float)width + op->epsilon);
        op->stats[2 * row] = mean;
        op->stats[2 * row + 1] = inverse;
        if (!op->y && !op->y_copies.plain)
            continue;

        vector_affine(x, x, 0, inverse, width);
        vector_multiply(x, gain, width);
        if (shift)
            vector_add(x, shift, width);
        store_result(op->type, op->y, &(Fp8Matrix){DTYPE_E4M3, op->rows, width, op->y_copies}, row,
                     x);
    }
}

void cpu_add_norm(const AddNorm *op) {
    rows_run(&(RowJob){.rows = op->rows, .width = op->width, .run = forward_rows, .op = op});
}

enum { DBIAS, DGAIN, DSHIFT };

/* Leaves in `d` the gradient of a row's sum through the norm. */
static void through_norm(const AddNormBackward *op, RowBlock *block, int64_t row, const float *gain,
                         float *d, float *normed) {
    int64_t width = op->width, at = row * width;
    float mean = op->stats[2 * row], inverse = op->stats[2 * row + 1];
    vector_affine(normed, view_floats(op->sum_type, op->sum, at, normed, width), -mean, inverse,
                  width);
    load_floats(op->type, op->dy, at, d, width);
    if (op->dgain)
        vector_add_product(block->column_sums[DGAIN], d, normed, width);
    if (op->dshift)
        vector_add(block->column_sums[DSHIFT], d, width);

    vector_multiply(d, gain, width);
    float along_mean = op->rms ? 0 : vector_sum(d, width) / (float)width;
    float along_normed = vector_dot(d, normed, width) / (float)width;
    vector_add_scaled(d, normed, -along_normed, width);
    vector_affine(d, d, -along_mean, inverse, width);
}

static void backward_rows(const void *args, RowBlock *block) {
    const AddNormBackward *op = args;
    int64_t width = op->width;
    float *d = thread_floats(3 * width), *room = d + width;
    const float *gain = view_floats(op->type, op->gain, 0, d + 2 * width, width);

    for (int64_t row = block->first; row < block->end; row++) {
        int64_t at = row * width;
        if (op->dy)
            through_norm(op, block, row, gain, d, room);
        else
            vector_fill(d, 0, width);
        if (op->dsum_in)
            vector_add(d, view_floats(op->sum_type, op->dsum_in, at, room, width), width);
        if (op->dsum)
            store_floats(op->sum_type, op->dsum, at, d, width);
        if (!op->dx && !op->dx_copies.plain && !op->dbias)
            continue;

        vector_dropout(d, op->dropout, row, 0, width);
        if (op->dbias)
            vector_add(block->column_sums[DBIAS], d, width);
        store_result(op->type, op->dx, &(Fp8Matrix){DTYPE_E5M2, op->rows, width, op->dx_copies},
                     row, d);
    }
}

void cpu_add_norm_backward(const AddNormBackward *op) {
    rows_run(&(RowJob){
        op->rows, op->width, backward_rows, op, .type = op->type,
        .column_sums = {[DBIAS] = op->dbias, [DGAIN] = op->dgain, [DSHIFT] = op->dshift}});
}
