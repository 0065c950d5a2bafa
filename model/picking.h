/* Some heads read only a few rows of the body's output: each sequence's first, or the masked ones.
 * Attention is the last step that mixes rows, so after the last layer's attention the body goes on
 * with those picked rows alone, and they are all that its output holds. They keep their dropout
 * keys, so the result is the same up to rounding.
 *
 * A layer is written once, for rows of any kind. Unless the kind is ROWS_PICKED, the two matrices
 * of a Pick are one and the same, and these functions push nothing and do nothing. */
#pragma once

#include "model/layers.h"

typedef struct {
    bool picks;
    DType type;
    int64_t width;
    void *all;    /* a row for each of the source's tokens */
    void *picked; /* only the rows that go on */
} Pick;

/* Each is given one of the two matrices, and pushes the other. */
Pick pick_from(const Pass *pass, RowKind kind, DType type, int64_t width, const void *all);
Pick pick_into(const Pass *pass, RowKind kind, DType type, int64_t width, void *picked);

/* Fills `picked` from `all`. */
void pick_forward(const Pass *pass, const Pick *pick);

/* For gradients: fills `all` from `picked`, with zeros in the other rows. */
void pick_backward(const Pass *pass, const Pick *pick);
