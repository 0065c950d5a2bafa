/* The words that units are written in. Each is one op, applied to parameters of the running unit.
 *
 * Throughout model/, `dx` is the gradient of the loss by `x`, and an output is overwritten unless
 * the function's name says that it adds. */
#pragma once

#include "model/layout.h"

/* Both give NULL for NO_TENSOR. */
const void *weight(const Pass *pass, int64_t offset);
void *gradient(const Pass *pass, int64_t offset);

/* Room on the arena: in the model's type, in fp32, and in fp32 for a sum that starts at zero. */
void *push(const Pass *pass, int64_t rows, int64_t width);
float *push_floats(const Pass *pass, int64_t rows, int64_t width);
float *push_zeros(const Pass *pass, int64_t rows, int64_t width);

/* Rounds a finished fp32 sum to the model's type. */
void narrow(const Pass *pass, int64_t count, const float *from, void *to);

/* The mask of one of a unit's dropouts, which it numbers from 0. Evaluation drops nothing. */
Dropout dropout_at(const Unit *unit, const Pass *pass, int site, const uint64_t *keys, float rate);

/* y = dropout(x), where y may be x. It is its own backward. */
void drop(const Pass *pass, Dropout dropout, DType type, int64_t rows, int64_t width, const void *x,
          void *y);

/* linear_product leaves the bias to the op that follows, which also takes its gradient. */
void linear_forward(const Pass *pass, const Linear *linear, int64_t rows, const void *x, void *y);
void linear_product(const Pass *pass, const Linear *linear, int64_t rows, const void *x, void *y);
void linear_dweight(const Pass *pass, const Linear *linear, int64_t rows, const void *x,
                    const void *dy);
void linear_dbias(const Pass *pass, const Linear *linear, int64_t rows, const void *dy);
void linear_dx(const Pass *pass, const Linear *linear, int64_t rows, const void *dy, void *dx);
void linear_add_dx(const Pass *pass, const Linear *linear, int64_t rows, const void *dy,
                   DType dx_type, void *dx);

/* A norm's input, and the statistics that forward leaves for backward. */
typedef struct {
    int64_t rows;
    DType type; /* of x and dx; y and dy are in the model's type */
    void *x;
    float *stats;
} NormInput;

/* Pushes both arrays; or only the statistics, for an x that exists and that is only read. */
NormInput push_norm_input(const Pass *pass, DType type, int64_t rows, int64_t width);
NormInput norm_input_at(const Pass *pass, DType type, int64_t rows, const void *x);

/* The ops of a plain norm, to which a caller may add a residual and a dropout. */
AddNorm norm_op(const Pass *pass, const Norm *norm, const NormInput *input, void *y);
AddNormBackward norm_backward_op(const Pass *pass, const Norm *norm, const NormInput *input,
                                 const void *dy, void *dx);

/* y may be NULL, for the statistics alone; dx may be dy. */
void norm_forward(const Pass *pass, const Norm *norm, const NormInput *input, void *y);
void norm_backward(const Pass *pass, const Norm *norm, const NormInput *input, const void *dy,
                   void *dx);

/* y[r] = x[lookup.ids[r]], and its backward into the `x_rows` rows of dx. */
void pick_rows(const Pass *pass, Lookup lookup, int64_t rows, int64_t width, const void *x,
               void *y);
void pick_rows_backward(const Pass *pass, Lookup lookup, int64_t rows, int64_t width,
                        const void *dy, int64_t x_rows, void *dx);

/* The attention of `tokens` to themselves, with no scale, mask, bias or dropout yet. A row of `qkv`
 * holds a token's query, key and value. Pushes the results. */
Attention push_self_attention(const Pass *pass, const Tokens *tokens, const void *qkv);
void self_attention_backward(const Pass *pass, const Attention *attention, const void *dout,
                             void *dqkv, float *dbias);

/* The loss of fp32 logits [rows, width], padded as a head is. `dlogits` is NULL in evaluation. */
Loss loss_of(const Pass *pass, int64_t rows, int64_t width, const float *logits, void *dlogits);
