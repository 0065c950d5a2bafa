#include "model/layers.h"

#include <stdio.h>

Unit encoder_layer_unit(const Architecture *architecture, int index, void *layout,
                        void (*forward)(const Unit *, const Pass *),
                        void (*backward)(const Unit *, const Pass *)) {
    const bool is_last = index == architecture->layers - 1;
    Unit unit = {.layer = index,
                 .layout = layout,
                 .output_bytes = is_last ? model_output_bytes : model_source_bytes,
                 .forward = forward,
                 .backward = backward};
    (void)snprintf(unit.name, sizeof unit.name, "layer %d", index);
    return unit;
}

const void *param_values(const Pass *pass, Param param) {
    const void *const spans[] = {[PARAM_TRAINABLE] = pass->trainable,
                                 [PARAM_FROZEN] = pass->frozen,
                                 [PARAM_TIED] = pass->tied};
    const void *span = spans[param.kind];
    return span ? dtype_at(pass->model->type, span, param.offset) : NULL;
}

void *param_gradient(const Pass *pass, Param param) {
    if (param.kind == PARAM_TIED && pass->tied_gradients)
        return pass->tied_gradients + param.offset;
    if (param.kind == PARAM_TRAINABLE && pass->gradients)
        return dtype_at(pass->model->type, pass->gradients, param.offset);
    return NULL;
}

int64_t pass_rows(const Pass *pass, RowKind kind) {
    return model_rows(pass->model, &pass->batch->shape, kind);
}

const uint64_t *pass_keys(const Pass *pass, RowKind kind) {
    const Batch *batch = pass->batch;
    const uint64_t *const keys[] = {[ROWS_OF_SOURCE] = batch->source.keys,
                                    [ROWS_OF_TARGET] = batch->target.keys,
                                    [ROWS_OF_SEQUENCES] = batch->head_keys,
                                    [ROWS_PICKED] = batch->picked.keys};
    return keys[kind];
}

void *pass_push(const Pass *pass, int64_t rows, int64_t width) {
    return arena_matrix(pass->arena, pass->model->type, rows, width);
}

float *pass_push_floats(const Pass *pass, int64_t rows, int64_t width) {
    return arena_matrix(pass->arena, DTYPE_F32, rows, width);
}

float *pass_push_zeros(const Pass *pass, int64_t rows, int64_t width) {
    float *sums = pass_push_floats(pass, rows, width);
    device_zero(pass->device, sums, rows * width * (int64_t)sizeof(float));
    return sums;
}

void round_to_model_type(const Pass *pass, int64_t count, const float *from, void *to) {
    op_convert(pass->device,
               &(Convert){DTYPE_F32, pass->model->type, count, from, to, .add = false});
}

Dropout unit_dropout(const Unit *unit, const Pass *pass, int site, const uint64_t *keys,
                     float rate) {
    ASSERT(site < DROPOUT_SITES_PER_UNIT);
    return (Dropout){.keys = keys,
                     .site = unit->first_dropout_site + (uint32_t)site,
                     .rate = pass->training ? rate : 0};
}

Dropout embeddings_dropout(const Unit *unit, const Pass *pass) {
    const float rate = pass->model->architecture.dropout.hidden;
    return unit_dropout(unit, pass, 0, pass->batch->source.keys, rate);
}

void dropout_apply(const Pass *pass, Dropout dropout, DType type, int64_t rows, int64_t width,
                   const void *x, void *y) {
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

void embedding_backward(const Pass *pass, const EmbeddingTable *table, Lookup lookup,
                        int32_t padding_id, DType dy_type, int64_t rows, const void *dy) {
    const bool tied = table->weight.kind == PARAM_TIED;
    void *dtable = param_gradient(pass, table->weight);
    if (dtable)
        op_scatter(pass->device, &(Scatter){.type = dy_type,
                                            .table_type = tied ? DTYPE_F32 : pass->model->type,
                                            .rows = rows,
                                            .width = table->width,
                                            .table_rows = table->rows,
                                            .dy = dy,
                                            .lookup = lookup,
                                            .frozen_id = padding_id,
                                            .add = tied,
                                            .dtable = dtable});
}

NormInput norm_push_input(const Pass *pass, DType type, int64_t rows, int64_t width) {
    return norm_input_at(pass, type, rows, arena_matrix(pass->arena, type, rows, width));
}

NormInput norm_input_at(const Pass *pass, DType type, int64_t rows, const void *x) {
    return (NormInput){rows, type, (void *)x, pass_push_floats(pass, rows, 2)};
}

AddNorm norm_op(const Pass *pass, const Norm *norm, const NormInput *input, void *y) {
    return (AddNorm){.type = pass->model->type,
                     .sum_type = input->type,
                     .rows = input->rows,
                     .width = norm->width,
                     .sum = input->x,
                     .rms = pass->model->architecture.traits.norm == NORM_RMS,
                     .epsilon = pass->model->architecture.epsilon,
                     .gain = param_values(pass, norm->gain),
                     .shift = param_values(pass, norm->shift),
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
                             .rms = pass->model->architecture.traits.norm == NORM_RMS,
                             .sum = input->x,
                             .gain = param_values(pass, norm->gain),
                             .stats = input->stats,
                             .dsum = dx,
                             .dgain = param_gradient(pass, norm->gain),
                             .dshift = param_gradient(pass, norm->shift)};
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

void gather_rows(const Pass *pass, DType type, int64_t rows, int64_t width, const void *x,
                 const int32_t *ids, void *y) {
    op_gather(pass->device, &(Gather){.type = type,
                                      .out_type = type,
                                      .rows = rows,
                                      .width = width,
                                      .from = {{x, ids}},
                                      .out = y});
}

Attention self_attention_push(const Pass *pass, const Tokens *tokens, const void *qkv) {
    const Architecture *architecture = &pass->model->architecture;
    DType type = pass->model->type;
    int64_t width = attention_width(architecture);
    void *out = pass_push(pass, tokens->rows, width);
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
                       .log_sums = pass_push_floats(pass, architecture->heads, tokens->rows)};
}

AttentionBackward self_attention_backward_op(const Pass *pass, const Attention *attention,
                                             const void *dout, void *dqkv) {
    int64_t width = attention_width(&pass->model->architecture);
    return (AttentionBackward){.forward = *attention,
                               .dout = dout,
                               .dq = dqkv,
                               .dk = dtype_at(attention->type, dqkv, width),
                               .dv = dtype_at(attention->type, dqkv, 2 * width),
                               .scratch =
                                   arena_push(pass->arena, attention_scratch_bytes(attention))};
}

void self_attention_backward(const Pass *pass, const Attention *attention, const void *dout,
                             void *dqkv, float *dbias) {
    int64_t mark = pass->arena->top;
    AttentionBackward op = self_attention_backward_op(pass, attention, dout, dqkv);
    op.dbias = dbias;
    op_attention_backward(pass->device, &op);
    pass->arena->top = mark;
}

Loss loss_op(const Pass *pass, int64_t rows, int64_t width, const float *logits, void *dlogits) {
    return (Loss){.rows = rows,
                  .width = width,
                  .stride = round_up(width, FAST_MULTIPLE),
                  .logits = logits,
                  .total = pass->loss,
                  .dlogits = dlogits,
                  .type = pass->model->type,
                  .weight = pass->loss_weight};
}
