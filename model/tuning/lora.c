#include "model/tuning/lora.h"

static Adapters adapters_a(const Pass *pass, const Lora *lora) {
    Adapters adapters = {pass->model->type, lora->count, lora->rank, lora->in, .transposed = false};
    for (int i = 0; i < lora->count; i++)
        adapters.weights[i] = param_values(pass, lora->a[i]);
    return adapters;
}

static Adapters adapters_b(const Pass *pass, const Lora *lora) {
    Adapters adapters = {pass->model->type, lora->count, lora->rank, lora->out, .transposed = true};
    for (int i = 0; i < lora->count; i++) {
        adapters.weights[i] = param_values(pass, lora->b[i]);
        adapters.first_columns[i] = lora->first_columns[i];
    }
    return adapters;
}

static int64_t projection_width(const Lora *lora) {
    return lora->count * padded_rank(lora->rank);
}

LoraCall lora_call(const Pass *pass, const Lora *lora, RowKind row_kind, int64_t rows) {
    if (lora->count == 0)
        return (LoraCall){.lora = lora};
    const float rate = pass->training ? (float)pass->model->tuning.lora.dropout : 0;
    return (LoraCall){lora,
                      rows,
                      {pass_keys(pass, row_kind), lora->first_dropout_site, rate},
                      pass_push(pass, rows, projection_width(lora))};
}

static void run_matmuls(const Pass *pass, AdapterMatmuls op) {
    const int64_t mark = pass->arena->top;
    op.projection_scale = (float)lora_scale(&pass->model->tuning.lora);
    op.scratch = arena_push(pass->arena, adapter_scratch_bytes(&op));
    op_adapter_matmuls(pass->device, &op);
    pass->arena->top = mark;
}

static AdapterMatmuls pass_over_x(const Pass *pass, const LoraCall *call, const void *x) {
    return (AdapterMatmuls){.adapters = adapters_a(pass, call->lora),
                            .rows = call->rows,
                            .wide_stride = call->lora->in,
                            .wide = x,
                            .dropout = call->dropout};
}

void lora_project(const Pass *pass, const LoraCall *call, const void *x) {
    if (call->lora->count == 0)
        return;
    AdapterMatmuls op = pass_over_x(pass, call, x);
    op.projection = call->projection;
    run_matmuls(pass, op);
}

LowRank lora_output_term(const Pass *pass, const LoraCall *call, int64_t out) {
    const Lora *lora = call->lora;
    const int64_t width = projection_width(lora);
    if (lora->count == 0)
        return (LowRank){0};
    if (width == lora->rank && out == lora->out)
        return (LowRank){width, call->projection, param_values(pass, lora->b[0])};
    void *blocks = pass_push(pass, out, width);
    op_block_diagonal(pass->device, &(BlockDiagonal){adapters_b(pass, lora), out, blocks});
    return (LowRank){width, call->projection, blocks};
}

static AdapterMatmuls with_gradients(const Pass *pass, AdapterMatmuls op, const Param *weights,
                                     const void *thin, LoraGradients gradients) {
    op.thin = pass->gradients ? thin : NULL;
    op.gradient_scale = gradients.scale;
    op.adds_to_gradients = gradients.adds;
    for (int i = 0; i < op.adapters.count; i++)
        op.gradients[i] = param_gradient(pass, weights[i]);
    return op;
}

LowRank lora_backward(const Pass *pass, const LoraCall *call, LoraGradients gradients) {
    const Lora *lora = call->lora;
    if (lora->count == 0)
        return (LowRank){0};
    void *dprojection = pass_push(pass, call->rows, projection_width(lora));
    const AdapterMatmuls over_dy = {.adapters = adapters_b(pass, lora),
                                    .rows = call->rows,
                                    .wide_stride = gradients.out,
                                    .wide = gradients.dy,
                                    .projection = dprojection};
    const AdapterMatmuls over_x = pass_over_x(pass, call, gradients.x);
    run_matmuls(pass, with_gradients(pass, over_dy, lora->b, call->projection, gradients));
    run_matmuls(pass, with_gradients(pass, over_x, lora->a, dprojection, gradients));
    return (LowRank){projection_width(lora), dprojection, param_values(pass, lora->a[0])};
}

void lora_dropped_matmul(const Pass *pass, const LoraCall *call, Matmul dx) {
    const AdapterExpand term = {.adapters = adapters_a(pass, call->lora),
                                .rows = call->rows,
                                .thin = dx.low_rank.a,
                                .dropout = call->dropout,
                                .scale = dx.scale,
                                .wide_type = dx.out_type,
                                .wide = dx.c};
    dx.low_rank = (LowRank){0};
    op_matmul(pass->device, &dx);
    op_adapter_expand(pass->device, &term);
}
