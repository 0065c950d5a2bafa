/* The simplest possible implementation of backend/ops.h, in fp64. It shares no arithmetic with any
 * back end, except for the dropout masks and the conversions between types. */
#pragma once

#include "backend/backend.h"

/* Opens a device that runs each op at once, and has no events and no optimizer. Free it with
 * device_close. */
Device *reference_open(void);

/* The rest is for the files that implement the reference. */

static inline double reference_get(DType type, const void *array, int64_t index) {
    float value;
    dtype_to_floats(type, dtype_at(type, array, index), &value, 1);
    return value;
}

/* Does nothing if the array is NULL. */
static inline void reference_put(DType type, void *array, int64_t index, double value) {
    if (array)
        dtype_from_floats(type, &(float){(float)value}, dtype_at(type, array, index), 1);
}

/* Returns the factor by which dropout multiplies an element. */
static inline double reference_mask(Dropout dropout, int64_t row, int32_t head, int64_t column) {
    if (dropout.rate == 0)
        return 1;
    return dropout_keeps(dropout_row(dropout, row, (uint32_t)head),
                         dropout_column((uint32_t)column), dropout_threshold(dropout))
               ? dropout_gain(dropout)
               : 0;
}

/* If this is not NULL, it says which scores attention's dropout keeps, as [heads, q_rows,
 * longest_k]. */
extern const bool *reference_kept;

void reference_matmul(Device *device, const Matmul *op);
void reference_adapter_matmuls(Device *device, const AdapterMatmuls *op);
void reference_adapter_expand(Device *device, const AdapterExpand *op);
void reference_block_diagonal(Device *device, const BlockDiagonal *op);
void reference_attention(Device *device, const Attention *op);
void reference_attention_backward(Device *device, const AttentionBackward *op);
void reference_cached_attention(Device *device, const CachedAttention *op);
void reference_pool(Device *device, const Pool *op);
void reference_pool_backward(Device *device, const PoolBackward *op);
void reference_unfold(Device *device, const Unfold *op);
void reference_unfold_backward(Device *device, const UnfoldBackward *op);
void reference_normalize(Device *device, const Normalize *op);
void reference_normalize_backward(Device *device, const NormalizeBackward *op);
void reference_pair_loss(Device *device, const PairLoss *op);
