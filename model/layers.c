#include "model/layers.h"

enum { SITES_PER_UNIT = 8 };

const void *weight(const Pass *pass, int64_t offset) {
    return offset == NO_TENSOR ? NULL : dtype_at(pass->model->type, pass->weights, offset);
}

void *gradient(const Pass *pass, int64_t offset) {
    return offset == NO_TENSOR ? NULL : dtype_at(pass->model->type, pass->gradients, offset);
}

void *push(const Pass *pass, int64_t rows, int64_t width) {
    return arena_matrix(pass->arena, pass->model->type, rows, width);
}

float *push_floats(const Pass *pass, int64_t rows, int64_t width) {
    return arena_matrix(pass->arena, DTYPE_F32, rows, width);
}

float *push_zeros(const Pass *pass, int64_t rows, int64_t width) {
    float *sums = push_floats(pass, rows, width);
    device_zero(pass->device, sums, rows * width * (int64_t)sizeof(float));
    return sums;
}

void narrow(const Pass *pass, int64_t count, const float *from, void *to) {
    op_convert(pass->device,
               &(Convert){DTYPE_F32, pass->model->type, count, from, to, .add = false});
}

Dropout dropout_at(const Unit *unit, const Pass *pass, int site, const uint64_t *keys, float rate) {
    ASSERT(site < SITES_PER_UNIT);
    return (Dropout){.keys = keys,
                     .site = (uint32_t)(unit->span * SITES_PER_UNIT + site),
                     .rate = pass->training ? rate : 0};
}

void drop(const Pass *pass, Dropout dropout, DType type, int64_t rows, int64_t width, const void *x,
          void *y) {
    if (dropout.rate == 0 && x == y)
        return;
    op_add_norm(pass->device, &(AddNorm){.type = pass->model->type,
                                         .sum_type = type,
                                         .rows = rows,
                                         .width = width,
                                         .x = x,
                                         .dropout = dropout,
                                         .sum = y});
}

static void product(const Pass *pass, const Linear *linear, int64_t rows, const void *x,
                    const void *bias, void *y) {
    op_matmul(pass->device, &(Matmul){.type = pass->model->type,
                                      .out_type = linear->y_type,
                                      .m = rows,
                                      .n = linear->out,
                                      .k = linear->in,
                                      .a = x,
                                      .b = weight(pass, linear->weight),
                                      .b_transposed = true,
                                      .bias = bias,
                                      .scale = linear->y_scale / linear->x_scale,
                                      .c = y});
}

void linear_forward(const Pass *pass, const Linear *linear, int64_t rows, const void *x, void *y) {
    product(pass, linear, rows, x, weight(pass, linear->bias), y);
}

void linear_product(const Pass *pass, const Linear *linear, int64_t rows, const void *x, void *y) {
    product(pass, linear, rows, x, NULL, y);
}

void linear_dweight(const Pass *pass, const Linear *linear, int64_t rows, const void *x,
                    const void *dy) {
    op_matmul(pass->device, &(Matmul){.type = pass->model->type,
                                      .out_type = pass->model->type,
                                      .m = linear->out,
                                      .n = linear->in,
                                      .k = rows,
                                      .a = dy,
                                      .a_transposed = true,
                                      .b = x,
                                      .scale = 1 / linear->x_scale,
                                      .c = gradient(pass, linear->weight)});
}

void linear_dbias(const Pass *pass, const Linear *linear, int64_t rows, const void *dy) {
    op_column_sum(pass->device, &(ColumnSum){.type = pass->model->type,
                                             .rows = rows,
                                             .width = linear->out,
                                             .stride = linear->out,
                                             .x = dy,
                                             .sums = gradient(pass, linear->bias)});
}

static void product_dx(const Pass *pass, const Linear *linear, int64_t rows, const void *dy,
                       DType dx_type, void *dx, bool add) {
    op_matmul(pass->device, &(Matmul){.type = pass->model->type,
                                      .out_type = dx_type,
                                      .m = rows,
                                      .n = linear->in,
                                      .k = linear->out,
                                      .a = dy,
                                      .b = weight(pass, linear->weight),
                                      .scale = 1,
                                      .c = dx,
                                      .add = add});
}

void linear_dx(const Pass *pass, const Linear *linear, int64_t rows, const void *dy, void *dx) {
    product_dx(pass, linear, rows, dy, pass->model->type, dx, false);
}

void linear_add_dx(const Pass *pass, const Linear *linear, int64_t rows, const void *dy,
                   DType dx_type, void *dx) {
    product_dx(pass, linear, rows, dy, dx_type, dx, true);
}

NormInput push_norm_input(const Pass *pass, DType type, int64_t rows, int64_t width) {
    return norm_input_at(pass, type, rows, arena_matrix(pass->arena, type, rows, width));
}

NormInput norm_input_at(const Pass *pass, DType type, int64_t rows, const void *x) {
    return (NormInput){rows, type, (void *)x, push_floats(pass, rows, 2)};
}

AddNorm norm_op(const Pass *pass, const Norm *norm, const NormInput *input, void *y) {
    return (AddNorm){.type = pass->model->type,
                     .sum_type = input->type,
                     .rows = input->rows,
                     .width = norm->width,
                     .sum = input->x,
                     .rms = norm->shift == NO_TENSOR,
                     .epsilon = pass->model->architecture.epsilon,
                     .gain = weight(pass, norm->gain),
                     .shift = weight(pass, norm->shift),
                     .y = y,
                     .stats = input->stats};
}

AddNormBackward norm_backward_op(const Pass *pass, const Norm *norm, const NormInput *input,
                                 const void *dy, void *dx) {
    return (AddNormBackward){.type = pass->model->type,
                             .sum_type = input->type,
                             .rows = input->rows,
                             .width = norm->width,
                             .dy = dy,
                             .rms = norm->shift == NO_TENSOR,
                             .sum = input->x,
                             .gain = weight(pass, norm->gain),
                             .stats = input->stats,
                             .dsum = dx,
                             .dgain = gradient(pass, norm->gain),
                             .dshift = gradient(pass, norm->shift)};
}

void norm_forward(const Pass *pass, const Norm *norm, const NormInput *input, void *y) {
    AddNorm op = norm_op(pass, norm, input, y);
    op_add_norm(pass->device, &op);
}

void norm_backward(const Pass *pass, const Norm *norm, const NormInput *input, const void *dy,
                   void *dx) {
    AddNormBackward op = norm_backward_op(pass, norm, input, dy, dx);
    op_add_norm_backward(pass->device, &op);
}

void pick_rows(const Pass *pass, Lookup lookup, int64_t rows, int64_t width, const void *x,
               void *y) {
    op_gather(pass->device, &(Gather){.type = pass->model->type,
                                      .out_type = pass->model->type,
                                      .rows = rows,
                                      .width = width,
                                      .from = {{x, lookup.ids}},
                                      .out = y});
}

void pick_rows_backward(const Pass *pass, Lookup lookup, int64_t rows, int64_t width,
                        const void *dy, int64_t x_rows, void *dx) {
    op_scatter(pass->device, &(Scatter){.type = pass->model->type,
                                        .table_type = pass->model->type,
                                        .rows = rows,
                                        .width = width,
                                        .table_rows = x_rows,
                                        .dy = dy,
                                        .lookup = lookup,
                                        .frozen_id = -1,
                                        .dtable = dx});
}

Attention push_self_attention(const Pass *pass, const Tokens *tokens, const void *qkv) {
    const Architecture *architecture = &pass->model->architecture;
    DType type = pass->model->type;
    int64_t width = attention_width(architecture);
    void *out = push(pass, tokens->rows, width);
    return (Attention){.type = type,
                       .sequences = pass->batch->shape.sequences,
                       .heads = architecture->heads,
                       .head_size = architecture->head_size,
                       .q_rows = tokens->rows,
                       .k_rows = tokens->rows,
                       .longest_q = tokens->longest,
                       .longest_k = tokens->longest,
                       .q_offsets = tokens->offsets,
                       .k_begin = tokens->offsets,
                       .k_end = tokens->offsets + 1,
                       .q = qkv,
                       .k = dtype_at(type, qkv, width),
                       .v = dtype_at(type, qkv, 2 * width),
                       .q_stride = 3 * width,
                       .kv_stride = 3 * width,
                       .scale = 1,
                       .out = out,
                       .log_sums = push_floats(pass, architecture->heads, tokens->rows)};
}

void self_attention_backward(const Pass *pass, const Attention *attention, const void *dout,
                             void *dqkv, float *dbias) {
    int64_t width = attention_width(&pass->model->architecture);
    int64_t mark = pass->arena->top;
    void *scratch = arena_push(pass->arena, attention_scratch_bytes(attention));
    op_attention_backward(pass->device,
                          &(AttentionBackward){.forward = *attention,
                                               .dout = dout,
                                               .dq = dqkv,
                                               .dk = dtype_at(attention->type, dqkv, width),
                                               .dv = dtype_at(attention->type, dqkv, 2 * width),
                                               .dbias = dbias,
                                               .scratch = scratch});
    pass->arena->top = mark;
}

Loss loss_of(const Pass *pass, int64_t rows, int64_t width, const float *logits, void *dlogits) {
    return (Loss){.rows = rows,
                  .width = width,
                  .stride = round_up(width, FAST_MULTIPLE),
                  .logits = logits,
                  .total = pass->loss,
                  .dlogits = dlogits,
                  .type = pass->model->type,
                  .weight = pass->loss_weight};
}
