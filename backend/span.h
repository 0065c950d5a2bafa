/* How parameters lie in memory. A span is a flat run of elements that holds the tensors of one
 * unit; weights, gradients, master weights and moments all share its offsets. */
#pragma once

#include "base/common.h"

/* A span's length is a multiple of this, so spans laid end to end stay 256-byte aligned. */
enum { SPAN_ALIGNMENT = 128 };

/* One Hugging Face tensor. Gaps between tensors hold zeros in the weights, and no optimizer sees
 * them. */
typedef struct {
    char name[96];
    int64_t offset; /* from the start of its span */
    int64_t rows, columns;
    bool vector;  /* one dimension, and rows == 1 */
    int32_t taps; /* if not 0, its columns are two dimensions: [columns / taps, taps] */
    bool decays;
    float rate_scale; /* its share of the learning rate; 0 stands for 1 */
    float mean, std;  /* of its random start */
    bool uniform;     /* that start is uniform, and not normal */
} Tensor;

enum { TENSOR_MOST_RANK = 3 };

/* Writes its shape as files have it, and returns the rank. */
static inline int tensor_shape(const Tensor *tensor, int64_t shape[TENSOR_MOST_RANK]) {
    int rank = 0;
    if (!tensor->vector)
        shape[rank++] = tensor->rows;
    const bool has_taps = tensor->taps && !tensor->vector;
    shape[rank++] = has_taps ? tensor->columns / tensor->taps : tensor->columns;
    if (has_taps)
        shape[rank++] = tensor->taps;
    return rank;
}

typedef struct {
    Tensor *tensors; /* by rising offset */
    int tensor_count;
    int64_t count; /* elements, gaps included */
} Span;
