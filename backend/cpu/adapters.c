/* The thin matmuls of LoRA adapters. A rank is small, so plain loops over rows serve. */
#include <string.h>

#include "backend/cpu/kernels.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/vector.h"
#include "base/alloc.h"
#include "base/system/threads.h"

enum { GRADIENT_COLUMNS = 256 }; /* that one thread sums at a time */

/* An op, with its adapters' weights as fp32 [count, rank, width]. */
typedef struct {
    const void *op;
    float *weights;
} WidenedOp;

static WidenedOp widen_weights(const void *op, const Adapters *adapters) {
    const int64_t size = adapters->rank * adapters->width;
    float *weights = NEW(float, (adapters->count + 1) * size);
    float *stored = weights + adapters->count * size;
    for (int i = 0; i < adapters->count; i++) {
        load_floats(adapters->type, adapters->weights[i], 0, stored, size);
        for (int64_t k = 0; k < adapters->rank; k++)
            for (int64_t column = 0; column < adapters->width; column++)
                weights[i * size + k * adapters->width + column] =
                    stored[adapter_weight_index(adapters, k, column)];
    }
    return (WidenedOp){op, weights};
}

/* `count` of the columns that an adapter sees, from `first` on, after its dropout. */
static void load_dropped(const AdapterMatmuls *op, int adapter, int64_t row, int64_t first,
                         int64_t count, float *to) {
    const int64_t start = row * op->wide_stride + op->adapters.first_columns[adapter];
    load_floats(op->adapters.type, op->wide, start + first, to, count);
    vector_dropout_from(to, adapter_dropout(op->dropout, adapter), row, 0, first, count);
}

static void project_rows(const void *args, RowBlock *block) {
    const WidenedOp *widened = args;
    const AdapterMatmuls *op = widened->op;
    const Adapters *adapters = &op->adapters;
    const int64_t width = adapters->width, padded = padded_rank(adapters->rank);
    float *wide = thread_floats(width + padded), *thin = wide + width;
    vector_fill(thin, 0, padded);
    for (int64_t row = block->first; row < block->end; row++)
        for (int i = 0; i < adapters->count; i++) {
            const float *weight = widened->weights + i * adapters->rank * width;
            load_dropped(op, i, row, 0, width, wide);
            for (int64_t k = 0; k < adapters->rank; k++)
                thin[k] = op->projection_scale * vector_dot(wide, weight + k * width, width);
            store_floats(adapters->type, op->projection, row * thin_width(adapters) + i * padded,
                         thin, padded);
        }
}

static void sum_gradient_columns(void *context, int64_t block, int thread) {
    const AdapterMatmuls *op = context;
    const Adapters *adapters = &op->adapters;
    const DType type = adapters->type;
    const int adapter = (int)(block % adapters->count);
    const int64_t rank = adapters->rank, first = block / adapters->count * GRADIENT_COLUMNS;
    const int64_t count = min64(GRADIENT_COLUMNS, adapters->width - first);
    float *sums = thread_floats((rank + 1) * count + rank);
    float *wide = sums + rank * count, *thin = wide + count;

    vector_fill(sums, 0, rank * count);
    for (int64_t row = 0; row < op->rows; row++) {
        load_dropped(op, adapter, row, first, count, wide);
        load_floats(type, op->thin, row * thin_width(adapters) + adapter * padded_rank(rank), thin,
                    rank);
        for (int64_t k = 0; k < rank; k++)
            vector_add_scaled(sums + k * count, wide, thin[k], count);
    }
    for (int64_t k = 0; k < rank; k++)
        for (int64_t column = 0; column < count; column++) {
            const int64_t at = adapter_weight_index(adapters, k, first + column);
            float value = 0;
            if (op->adds_to_gradients)
                load_floats(type, op->gradients[adapter], at, &value, 1);
            value += op->gradient_scale * sums[k * count + column];
            store_floats(type, op->gradients[adapter], at, &value, 1);
        }
}

void cpu_adapter_matmuls(const AdapterMatmuls *op) {
    const Adapters *adapters = &op->adapters;
    if (op->projection) {
        WidenedOp widened = widen_weights(op, adapters);
        rows_run(&(RowJob){
            .rows = op->rows, .width = adapters->width, .run = project_rows, .op = &widened});
        free(widened.weights);
    }
    if (op->thin)
        threads_run(adapters->count * ceil_div(adapters->width, GRADIENT_COLUMNS),
                    sum_gradient_columns, (void *)op);
}

static void expand_rows(const void *args, RowBlock *block) {
    const WidenedOp *widened = args;
    const AdapterExpand *op = widened->op;
    const Adapters *adapters = &op->adapters;
    const int64_t width = adapters->width, rank = adapters->rank;
    float *sum = thread_floats(2 * width + thin_width(adapters));
    float *term = sum + width, *thin = term + width;
    for (int64_t row = block->first; row < block->end; row++) {
        load_floats(op->wide_type, op->wide, row * width, sum, width);
        load_floats(adapters->type, op->thin, row * thin_width(adapters), thin,
                    thin_width(adapters));
        for (int i = 0; i < adapters->count; i++) {
            vector_fill(term, 0, width);
            for (int64_t k = 0; k < rank; k++)
                vector_add_scaled(term, widened->weights + (i * rank + k) * width,
                                  thin[i * padded_rank(rank) + k], width);
            vector_dropout(term, adapter_dropout(op->dropout, i), row, 0, width);
            vector_add_scaled(sum, term, op->scale, width);
        }
        store_floats(op->wide_type, op->wide, row * width, sum, width);
    }
}

void cpu_adapter_expand(const AdapterExpand *op) {
    WidenedOp widened = widen_weights(op, &op->adapters);
    rows_run(&(RowJob){
        .rows = op->rows, .width = op->adapters.width, .run = expand_rows, .op = &widened});
    free(widened.weights);
}

void cpu_block_diagonal(const BlockDiagonal *op) {
    const Adapters *adapters = &op->adapters;
    const DType type = adapters->type;
    const int64_t rank = adapters->rank, stride = thin_width(adapters);
    memset(op->out, 0, (size_t)(op->rows * stride * dtype_size(type)));
    for (int i = 0; i < adapters->count; i++)
        for (int64_t row = 0; row < adapters->width; row++)
            memcpy(dtype_at(type, op->out,
                            (adapters->first_columns[i] + row) * stride + i * padded_rank(rank)),
                   dtype_at(type, adapters->weights[i], row * rank),
                   (size_t)(rank * dtype_size(type)));
}
