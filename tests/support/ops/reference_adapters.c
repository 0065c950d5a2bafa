/* The reference for the thin matmuls of LoRA adapters. */
#include "tests/support/ops/reference.h"

static int64_t stored_at(const Adapters *adapters, int64_t k, int64_t column) {
    return adapters->transposed ? column * adapters->rank + k : k * adapters->width + column;
}

static double weight_at(const Adapters *adapters, int i, int64_t k, int64_t column) {
    return reference_get(adapters->type, adapters->weights[i], stored_at(adapters, k, column));
}

static int64_t thin_at(const Adapters *adapters, int i, int64_t row, int64_t k) {
    return (row * adapters->count + i) * round_up(adapters->rank, RANK_MULTIPLE) + k;
}

static double mask_at(Dropout dropout, int i, int64_t row, int64_t column) {
    dropout.site += (uint32_t)i;
    return reference_mask(dropout, row, 0, column);
}

static double dropped_at(const AdapterMatmuls *op, int i, int64_t row, int64_t column) {
    const int64_t at = row * op->wide_stride + op->adapters.first_columns[i] + column;
    return mask_at(op->dropout, i, row, column) * reference_get(op->adapters.type, op->wide, at);
}

static void project(const AdapterMatmuls *op, int i) {
    const Adapters *adapters = &op->adapters;
    for (int64_t row = 0; row < op->rows; row++)
        for (int64_t k = 0; k < round_up(adapters->rank, RANK_MULTIPLE); k++) {
            double sum = 0;
            for (int64_t column = 0; k < adapters->rank && column < adapters->width; column++)
                sum += dropped_at(op, i, row, column) * weight_at(adapters, i, k, column);
            reference_put(adapters->type, op->projection, thin_at(adapters, i, row, k),
                          op->projection_scale * sum);
        }
}

static void sum_gradient(const AdapterMatmuls *op, int i) {
    const Adapters *adapters = &op->adapters;
    const DType type = adapters->type;
    for (int64_t k = 0; k < adapters->rank; k++)
        for (int64_t column = 0; column < adapters->width; column++) {
            const int64_t at = stored_at(adapters, k, column);
            const double old =
                op->adds_to_gradients ? reference_get(type, op->gradients[i], at) : 0;
            double sum = 0;
            for (int64_t row = 0; row < op->rows; row++)
                sum += reference_get(type, op->thin, thin_at(adapters, i, row, k)) *
                       dropped_at(op, i, row, column);
            reference_put(type, op->gradients[i], at, old + op->gradient_scale * sum);
        }
}

void reference_adapter_matmuls(Device *device, const AdapterMatmuls *op) {
    for (int i = 0; i < op->adapters.count; i++) {
        if (op->projection)
            project(op, i);
        if (op->thin)
            sum_gradient(op, i);
    }
}

void reference_adapter_expand(Device *device, const AdapterExpand *op) {
    const Adapters *adapters = &op->adapters;
    for (int64_t row = 0; row < op->rows; row++)
        for (int64_t column = 0; column < adapters->width; column++) {
            const int64_t at = row * adapters->width + column;
            double sum = reference_get(op->wide_type, op->wide, at);
            for (int i = 0; i < adapters->count; i++)
                for (int64_t k = 0; k < adapters->rank; k++)
                    sum += op->scale * mask_at(op->dropout, i, row, column) *
                           reference_get(adapters->type, op->thin, thin_at(adapters, i, row, k)) *
                           weight_at(adapters, i, k, column);
            reference_put(op->wide_type, op->wide, at, sum);
        }
}

void reference_block_diagonal(Device *device, const BlockDiagonal *op) {
    const Adapters *adapters = &op->adapters;
    for (int64_t row = 0; row < op->rows; row++)
        for (int i = 0; i < adapters->count; i++)
            for (int64_t k = 0; k < round_up(adapters->rank, RANK_MULTIPLE); k++) {
                const int64_t own = row - adapters->first_columns[i];
                const bool inside = k < adapters->rank && own >= 0 && own < adapters->width;
                reference_put(adapters->type, op->out, thin_at(adapters, i, row, k),
                              inside ? weight_at(adapters, i, k, own) : 0);
            }
}
