#include "model/deberta/convolution.h"

#include "model/deberta/deberta.h"

Convolution convolution_build(Builder *builder) {
    const Architecture *a = builder->architecture;
    const DebertaSettings settings = deberta_settings(a);
    Convolution c = {.taps = settings.conv_taps, .activation = settings.conv_activation};
    builder_prefix(builder, "%sencoder.conv.", a->family->names.body_prefix);
    c.linear = builder_convolution(builder, "conv", a->width, a->width, c.taps, a->init_scale);
    c.norm = builder_norm(builder, "LayerNorm", a->width, 1);
    return c;
}

ConvolutionCall convolution_call(const Pass *pass, const Convolution *convolution,
                                 Dropout dropout) {
    const RowKind kind = convolution->linear.row_kind;
    int64_t rows = pass_rows(pass, kind), width = convolution->norm.width;
    ConvolutionCall call = {.convolution = convolution, .dropout = dropout};
    void *unfolded = pass_push(pass, rows, convolution->linear.in);
    call.unfolded = pick_into(pass, kind, pass->model->type, convolution->linear.in, unfolded);
    call.linear = linear_call(pass, &convolution->linear, rows, unfolded);
    call.dropped = pass_push(pass, rows, width);
    call.sum = norm_push_input(pass, pass->model->type, rows, width);
    return call;
}

static Unfold unfold_op(const Pass *pass, const ConvolutionCall *call) {
    return (Unfold){.type = pass->model->type,
                    .sequences = pass->batch->shape.sequences,
                    .longest = pass->batch->source.longest,
                    .taps = call->convolution->taps,
                    .rows = pass->batch->source.rows,
                    .width = call->convolution->norm.width,
                    .offsets = pass->batch->source.offsets,
                    .x = pass->input,
                    .y = call->unfolded.all};
}

static Activation activation_op(const Pass *pass, const ConvolutionCall *call, void *y) {
    return (Activation){.type = pass->model->type,
                        .kind = call->convolution->activation,
                        .rows = call->linear.rows,
                        .width = call->convolution->norm.width,
                        .x = call->dropped,
                        .scale = 1,
                        .y = y};
}

void convolution_forward(const Pass *pass, const ConvolutionCall *call) {
    const int64_t mark = pass->arena->top;
    const Unfold unfold = unfold_op(pass, call);
    const Activation f =
        activation_op(pass, call, pass_push(pass, call->linear.rows, unfold.width));
    op_unfold(pass->device, &unfold);
    pick_forward(pass, &call->unfolded);
    linear_forward(pass, &call->linear, call->dropped);
    dropout_apply(pass, call->dropout, f.type, f.rows, f.width, call->dropped, call->dropped);
    op_activation(pass->device, &f);

    AddNorm join = norm_op(pass, &call->convolution->norm, &call->sum, pass->output);
    join.x = f.y;
    join.residual = call->sum.x;
    op_add_norm(pass->device, &join);
    pass->arena->top = mark;
}

/* The unfolded input's gradient takes its place, and waits there. */
void convolution_backward(const Pass *pass, const ConvolutionCall *call) {
    const Activation f = activation_op(pass, call, NULL);
    void *dconvolved = call->sum.x;
    norm_backward(pass, &call->convolution->norm, &call->sum, pass->dhidden, pass->dhidden);
    op_activation_backward(
        pass->device, &(ActivationBackward){.forward = f, .dy = pass->dhidden, .dx = dconvolved});
    dropout_apply(pass, call->dropout, f.type, f.rows, f.width, dconvolved, dconvolved);
    linear_backward(pass, &call->linear, (LinearGradients){.dy = dconvolved, .dx = call->linear.x});
    pick_backward(pass, &call->unfolded);
}

void convolution_add_input_gradient(const Pass *pass, const ConvolutionCall *call) {
    op_unfold_backward(pass->device, &(UnfoldBackward){.forward = unfold_op(pass, call),
                                                       .dy = call->unfolded.all,
                                                       .dx = pass->dhidden});
}
