/* Ops that move rows or elements: lookups, conversion, pooling and a convolution's windows. */
#pragma once

#include "backend/dtype.h"

enum { GATHER_TABLES = 3 };

/* out[r] = the sum over the tables of table[ids[r]]: embeddings, or a choice of rows. */
typedef struct {
    DType type, out_type; /* out_type is `type` or fp32 */
    int64_t rows, width;
    int64_t table_stride, out_stride; /* 0 means dense */
    struct {
        const void *table;  /* NULL for an unused entry */
        const int32_t *ids; /* a negative one stands for a row of zeros */
    } from[GATHER_TABLES];
    void *out;
} Gather;

/* Row numbers, with the order that lets their gradients be summed without atomics. */
typedef struct {
    const int32_t *ids;
    const int32_t *order; /* 0 to rows - 1, sorted by id and then by itself */
} Lookup;

/* dtable[id] = the sum of the rows of dy that have that id, and zero for an id with none. */
typedef struct {
    DType type, table_type; /* of dy; of dtable; equal, or either is fp32 */
    int64_t rows, width, table_rows;
    const void *dy;
    Lookup lookup;
    int32_t frozen_id; /* a row that takes no gradient, as padding's does; -1 for none */
    bool add;
    void *dtable;
} Scatter;

/* to = from, in another type. With `add`, `to` is fp32 and gains `from`. */
typedef struct {
    DType from_type, to_type;
    int64_t count;
    const void *from;
    void *to;
    bool add;
} Convert;

/* y[s] = the mean of the rows begin[s] to end[s] - 1 of x, of which there is at least one. */
typedef struct {
    DType type, y_type; /* y_type is `type` or fp32 */
    int32_t sequences;
    int64_t width;
    const int32_t *begin, *end; /* [sequences] each */
    const void *x;
    void *y;
} Pool;

/* Writes dx for every row of every sequence, which is zero for a row that was not pooled. */
typedef struct {
    Pool forward;           /* its x and y are not read */
    const int32_t *offsets; /* [sequences + 1] */
    const void *dy;
    void *dx;
} PoolBackward;

/* The windows of a convolution along each sequence: y[r, c, t] = x[r + t - taps / 2, c], which is
 * zero outside the sequence of row r. */
typedef struct {
    DType type;
    int32_t sequences, longest;
    int32_t taps; /* odd */
    int64_t rows, width;
    const int32_t *offsets; /* [sequences + 1] */
    const void *x;
    void *y; /* [rows, width, taps] */
} Unfold;

typedef struct {
    Unfold forward; /* its x and y are not read */
    const void *dy;
    void *dx; /* added to */
} UnfoldBackward;
