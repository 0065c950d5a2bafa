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
    const RowKind kind = layer->projection.row_kind;
    const uint64_t *keys = pass_keys(pass, kind);
    DType type = pass->model->type;
    int64_t rows = pass_rows(pass, kind);
    float projection_rate = layer->drops_projection ? a->dropout.hidden : 0;
    PostNormCall s;

    s.attended = pick_from(pass, kind, type, a->width, attended);
    s.projection = linear_call(pass, &layer->projection, rows, s.attended.picked);
    s.attention_join = (Join){&layer->projection, &layer->attention_norm,
                              unit_dropout(unit, pass, SITE_PROJECTION, keys, projection_rate),
                              norm_push_input(pass, type, rows, a->width)};

    s.feed_forward_mark = pass->arena->top;
    s.middle = pass_push(pass, rows, a->width);
    s.up = linear_call(pass, &layer->up, rows, s.middle);
    linear_add_activation(pass, &s.up, (Activation){.kind = a->activation});
    s.down = linear_call_after(pass, &layer->down, &s.up);
    s.output_join = (Join){&layer->down, &layer->output_norm,
                           unit_dropout(unit, pass, SITE_DOWN, keys, a->dropout.hidden),
                           norm_push_input(pass, type, rows, a->width)};
    return s;
}

static void join_forward(const Pass *pass, const Join *join, const void *residual, void *y,
                         Fp8Copies y_copies) {
    AddNorm op = norm_op(pass, join->norm, &join->sum, y);
    op.x = join->sum.x;
    op.bias = param_values(pass, linear_bias(join->linear));
    op.dropout = join->dropout;
    op.residual = residual;
    op.y_copies = y_copies;
    op_add_norm(pass->device, &op);
}

/* Pushes the matmul's gradient. That of y is in `dhidden`, which `dresidual` may be too. */
static LinearGradients join_backward(const Pass *pass, const Join *join, const LinearCall *call,
                                     void *dresidual) {
    AddNormBackward op = norm_backward_op(pass, join->norm, &join->sum, pass->dhidden, dresidual);
    op.dropout = join->dropout;
    op.dx_copies = linear_push_dy_copies(pass, call);
    op.dx = op.dx_copies.plain ? NULL : pass_push(pass, call->rows, call->linear->out);
    op.dbias = param_gradient(pass, linear_bias(join->linear));
    op_add_norm_backward(pass->device, &op);
    return (LinearGradients){.dy = op.dx, .dy_copies = op.dx_copies};
}

void post_norm_forward(const Pass *pass, const PostNormCall *call, void *output) {
    const RowKind kind = call->projection.linear->row_kind;
    const int64_t mark = pass->arena->top;
    const Pick input = pick_from(pass, kind, pass->model->type, call->attended.width, pass->input);
    pick_forward(pass, &input);
    pick_forward(pass, &call->attended);
    linear_forward(pass, &call->projection, call->attention_join.sum.x);

    LinearCall up = call->up;
    join_forward(pass, &call->attention_join, input.picked, call->middle,
                 linear_push_x_copies(pass, &up));
    linear_pair_forward(pass, &up, &call->down, call->output_join.sum.x);
    pass->arena->top = mark;
    join_forward(pass, &call->output_join, call->middle, output, (Fp8Copies){0});
}

/* A gradient takes the place of a saved tensor that has had its last use. */
void *post_norm_backward(const Pass *pass, const PostNormCall *call, WeightGradients *group) {
    LinearGradients lowered = join_backward(pass, &call->output_join, &call->down, pass->dhidden);
    lowered.dx = pass->dhidden;
    lowered.adds_to_dx = true;
    linear_pair_backward(pass, &call->up, &call->down, lowered);
    pass->arena->top = call->feed_forward_mark;

    const RowKind kind = call->projection.linear->row_kind;
    const DType type = pass->model->type;
    const int64_t width = pass->model->architecture.width;
    const Pick dattended = pick_into(pass, kind, type, width, call->attention_join.sum.x);
    const Pick dinput = pick_from(pass, kind, type, width, pass->dhidden);
    LinearGradients projected =
        join_backward(pass, &call->attention_join, &call->projection, dinput.picked);
    projected.dx = dattended.picked;
    projected.group = group;
    projected.defers = true;
    linear_backward(pass, &call->projection, projected);
    pick_backward(pass, &dinput);
    pick_backward(pass, &dattended);
    return dattended.all;
}
