/* The pieces that units are written in, but for the linear layer of model/linear.h. Each is one op,
 * applied to parameters of the running unit.
 *
 * Throughout model/, `dx` is the gradient of the loss by `x`, and an output is overwritten unless
 * a name says that it is added to. */
#pragma once

#include "model/model.h"

/* The unit of an encoder's layer. The last layer puts out only the rows that the head reads. */
Unit encoder_layer_unit(const Architecture *architecture, int index, void *layout,
                        void (*forward)(const Unit *, const Pass *),
                        void (*backward)(const Unit *, const Pass *));

/* NULL for an absent tensor. */
const void *param_values(const Pass *pass, Param param);

/* NULL too for a frozen tensor, or when the pass does not want it. A tied tensor's is fp32 and is
 * added to. */
void *param_gradient(const Pass *pass, Param param);

/* How many rows of a kind the batch has, and their dropout keys. */
int64_t pass_rows(const Pass *pass, RowKind kind);
const uint64_t *pass_keys(const Pass *pass, RowKind kind);

/* Room on the arena: in the model's type, in fp32, and in fp32 for a sum that starts at zero. */
void *pass_push(const Pass *pass, int64_t rows, int64_t width);
float *pass_push_floats(const Pass *pass, int64_t rows, int64_t width);
float *pass_push_zeros(const Pass *pass, int64_t rows, int64_t width);

/* Rounds a finished fp32 sum to the model's type. */
void round_to_model_type(const Pass *pass, int64_t count, const float *from, void *to);

/* The mask of one of a unit's dropouts, which it numbers from 0. Evaluation drops nothing. */
Dropout unit_dropout(const Unit *unit, const Pass *pass, int site, const uint64_t *keys,
                     float rate);

/* The only mask of an encoder's embeddings, at the hidden rate. */
Dropout embeddings_dropout(const Unit *unit, const Pass *pass);

/* y = dropout(x), where y may be x. It is its own backward. */
void dropout_apply(const Pass *pass, Dropout dropout, DType type, int64_t rows, int64_t width,
                   const void *x, void *y);

/* The backward of looking up `rows` rows of a table. The row `padding_id` takes no gradient; -1
 * stands for none. */
void embedding_backward(const Pass *pass, const EmbeddingTable *table, Lookup lookup,
                        int32_t padding_id, DType dy_type, int64_t rows, const void *dy);

/* A norm's input, and the statistics that forward leaves for backward. */
typedef struct {
    int64_t rows;
    DType type; /* of x and dx; y and dy are in the model's type */
    void *x;
    float *stats;
} NormInput;

/* Pushes both arrays; or only the statistics, for an x that exists and that is only read. */
NormInput norm_push_input(const Pass *pass, DType type, int64_t rows, int64_t width);
NormInput norm_input_at(const Pass *pass, DType type, int64_t rows, const void *x);

/* The ops of a plain norm, to which a caller may add a residual and a dropout. */
AddNorm norm_op(const Pass *pass, const Norm *norm, const NormInput *input, void *y);
AddNormBackward norm_backward_op(const Pass *pass, const Norm *norm, const NormInput *input,
                                 const void *dy, void *dx);

/* y may be NULL, for the statistics alone; dx may be dy. */
void norm_forward(const Pass *pass, const Norm *norm, const NormInput *input, void *y);
void norm_backward(const Pass *pass, const Norm *norm, const NormInput *input, const void *dy,
                   void *dx);

/* y[r] = x[ids[r]], or zeros for a negative id. */
void gather_rows(const Pass *pass, DType type, int64_t rows, int64_t width, const void *x,
                 const int32_t *ids, void *y);

/* The attention of `tokens` to themselves, with no scale, mask, bias or dropout yet. A row of `qkv`
 * holds a token's query, key and value. Pushes the results. */
Attention self_attention_push(const Pass *pass, const Tokens *tokens, const void *qkv);
void self_attention_backward(const Pass *pass, const Attention *attention, const void *dout,
                             void *dqkv, float *dbias);

/* The op of that, to which a caller may add other gradients. Pushes its scratch. */
AttentionBackward self_attention_backward_op(const Pass *pass, const Attention *attention,
                                             const void *dout, void *dqkv);

/* The loss of fp32 logits [rows, width], padded as a head is. `dlogits` is NULL in evaluation. */
Loss loss_op(const Pass *pass, int64_t rows, int64_t width, const float *logits, void *dlogits);
