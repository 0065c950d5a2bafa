#include "model/post_norm.h"

const PostNormTraits BERT_POST_NORM = {
    .projection = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
    .drops_projection = true,
};

PostNorm post_norm_build(Builder *builder, const PostNormTraits *traits) {
    const Architecture *a = builder->architecture;
    float std = a->init_scale;
    PostNorm layer = {.drops_projection = traits->drops_projection};
    layer.projection = builder_linear(builder, traits->projection, a->width, a->width, std);
    layer.attention_norm = builder_norm(builder, traits->attention_norm, a->width, 1);
    layer.up = builder_linear(builder, traits->up, a->width, a->inner_width, std);
    layer.down = builder_linear(builder, traits->down, a->inner_width, a->width, std);
    layer.output_norm = builder_norm(builder, traits->output_norm, a->width, 1);
    layer.projection.fp8 = layer.up.fp8 = layer.down.fp8 = true;
    layer.projection.defers_bias = layer.down.defers_bias = true; /* to their Join */
    return layer;
}

PostNormCall post_norm_call(const Unit *unit, const Pass *pass, const PostNorm *layer,
                            const void *attended) {
    const Architecture *a = &pass->model->architecture;
    const Tokens *tokens = &pass->batch->source;
    DType type = pass->model->type;
    int64_t rows = tokens->rows;
    float projection_rate = layer->drops_projection ? a->dropout.hidden : 0;
    PostNormCall s;

    s.projection = linear_call(pass, &layer->projection, rows, attended);
    s.attention_join =
        (Join){&layer->projection, &layer->attention_norm,
               unit_dropout(unit, pass, SITE_PROJECTION, tokens->keys, projection_rate),
               norm_push_input(pass, type, rows, a->width)};

    s.feed_forward_mark = pass->arena->top;
    s.middle = pass_push(pass, rows, a->width);
    s.up = linear_call(pass, &layer->up, rows, s.middle);
    linear_add_activation(pass, &s.up, (Activation){.kind = a->activation});
    s.down = linear_call_after(pass, &layer->down, &s.up);
    s.output_join = (Join){&layer->down, &layer->output_norm,
                           unit_dropout(unit, pass, SITE_DOWN, tokens->keys, a->dropout.hidden),
                           norm_push_input(pass, type, rows, a->width)};
    return s;
}

static void join_forward(const Pass *pass, const Join *join, const void *residual, void *y) {
    AddNorm op = norm_op(pass, join->norm, &join->sum, y);
    op.x = join->sum.x;
    op.bias = param_values(pass, linear_bias(join->linear));
    op.dropout = join->dropout;
    op.residual = residual;
    op_add_norm(pass->device, &op);
}

/* Turns `dhidden` from the gradient of y into that of the residual, and gives the matmul's. */
static void join_backward(const Pass *pass, const Join *join, void *dmatmul) {
    AddNormBackward op =
        norm_backward_op(pass, join->norm, &join->sum, pass->dhidden, pass->dhidden);
    op.dropout = join->dropout;
    op.dx = dmatmul;
    op.dbias = param_gradient(pass, linear_bias(join->linear));
    op_add_norm_backward(pass->device, &op);
}

void post_norm_forward(const Pass *pass, const PostNormCall *call, void *output) {
    linear_forward(pass, &call->projection, call->attention_join.sum.x);
    join_forward(pass, &call->attention_join, pass->input, call->middle);

    linear_forward(pass, &call->up, call->down.x);
    linear_forward(pass, &call->down, call->output_join.sum.x);
    join_forward(pass, &call->output_join, call->middle, output);
}

/* A gradient takes the place of a saved tensor that has had its last use. */
void *post_norm_backward(const Pass *pass, const PostNormCall *call, WeightGradients *group) {
    int64_t rows = pass->batch->source.rows, width = pass->model->architecture.width;

    void *dlowered = pass_push(pass, rows, width);
    join_backward(pass, &call->output_join, dlowered);
    linear_pair_backward(
        pass, &call->up, &call->down,
        (LinearGradients){.dy = dlowered, .dx = pass->dhidden, .adds_to_dx = true});
    pass->arena->top = call->feed_forward_mark;

    void *dprojected = pass_push(pass, rows, width);
    void *dattended = call->attention_join.sum.x;
    join_backward(pass, &call->attention_join, dprojected);
    linear_backward(
        pass, &call->projection,
        (LinearGradients){.dy = dprojected, .dx = dattended, .group = group, .defers = true});
    return dattended;
}
