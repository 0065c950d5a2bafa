/* The backward pass of a linear layer. */
#include "model/linear/internal.h"

Fp8Copies linear_push_dy_copies(const Pass *pass, const LinearCall *call) {
    Fp8Copies copies = {0};
    if (in_fp8(pass, call->linear))
        copies.plain = push_bytes(pass, call->rows, call->linear->out);
    if (call->x_copies.transposed)
        copies.transposed = push_bytes(pass, call->linear->out, transposed_width(call->rows));
    return copies;
}

/* The gradient of the matmul's result, as the operand of the two matmuls of backward. */
typedef struct {
    DType type;
    const void *plain;
    const void *transposed; /* only in 8 bits */
} OutputGradient;

static void bias_backward(const Pass *pass, const LinearCall *call, const void *dy) {
    const Linear *linear = call->linear;
    const DType type = pass->model->type;
    for (int i = 0; i < linear->bias.count; i++) {
        const int64_t each = linear->out / linear->bias.count;
        void *dbias = param_gradient(pass, linear->bias.parts[i]);
        if (dbias)
            op_column_sum(pass->device, &(ColumnSum){.type = type,
                                                     .rows = call->rows,
                                                     .width = each,
                                                     .stride = linear->out,
                                                     .x = dtype_at(type, dy, i * each),
                                                     .sums = dbias});
    }
}

/* Its dx takes the place of x, unless x is also the activation's result, which is still needed. In
 * 8 bits there are only the copies, unless the bias's gradient is yet to be summed from dx. */
static ActivationBackward activation_backward_op(const Pass *pass, const LinearCall *call,
                                                 void *dy) {
    const Linear *linear = call->linear;
    ActivationBackward op = {.forward = call->activation, .dy = dy};
    if (in_fp8(pass, linear) && !(adds_bias(call) && linear->bias.count > 0))
        op.dx_copies = linear_push_dy_copies(pass, call);
    else
        op.dx = keeps_activation_input(pass, call) ? (void *)call->activation.x : dy;
    op.dbias = adds_bias(call) ? NULL : param_gradient(pass, linear_bias(linear));
    return op;
}

/* From that gradient in 16 bits, or from its copies. The pass that quantizes it also makes the
 * bias's gradient. */
static OutputGradient output_gradient(const Pass *pass, const LinearCall *call, const void *dy,
                                      Fp8Copies copies) {
    const Linear *linear = call->linear;
    if (!in_fp8(pass, linear))
        return (OutputGradient){.type = pass->model->type, .plain = dy};
    if (!copies.plain) {
        copies = linear_push_dy_copies(pass, call);
        Quantize op = {DTYPE_E5M2, call->rows, linear->out, dy, .scale = 1, .copies = copies};
        if (linear->bias.count > 1)
            bias_backward(pass, call, dy);
        else if (adds_bias(call))
            op.sums = param_gradient(pass, linear_bias(linear));
        op_quantize(pass->device, &op);
    }
    return (OutputGradient){DTYPE_E5M2, copies.plain, copies.transposed};
}

/* The matmul for one part of the weight. Its c is NULL if that gradient is not wanted. */
static Matmul weight_matmul(const Pass *pass, const LinearCall *call, OutputGradient dy, int part,
                            float *dweight_sum) {
    const Linear *linear = call->linear;
    const Param weight = linear->weight.parts[part];
    const bool sums = dweight_sum || weight.kind == PARAM_TIED;
    Matmul op = {.type = dy.type,
                 .out_type = sums ? DTYPE_F32 : pass->model->type,
                 .m = linear->out / linear->weight.count,
                 .n = linear->in,
                 .scale = linear->scale / linear->x_scale,
                 .c = dweight_sum ? dweight_sum : param_gradient(pass, weight),
                 .add = sums};
    if (dy.transposed) {
        op.k = transposed_width(call->rows);
        op.a = dtype_at(dy.type, dy.transposed, part * op.m * op.k);
        op.b = call->x_copies.transposed;
        op.b_transposed = true;
    } else {
        op.k = call->rows;
        op.a = dtype_at(dy.type, dy.plain, part * op.m);
        op.a_stride = linear->out;
        op.a_transposed = true;
        op.b = call->x;
    }
    return op;
}

/* Adds the gradients of the weight and the bias to the group, or makes those that cannot wait. */
static void parameters_backward(const Pass *pass, const LinearCall *call, OutputGradient dy,
                                LinearGradients gradients) {
    const Linear *linear = call->linear;
    const bool fp8 = in_fp8(pass, linear), owes_bias = adds_bias(call) && !fp8;
    const bool bias_joins = owes_bias && linear->weight.count == 1 && linear->bias.count == 1 &&
                            param_gradient(pass, linear->weight.parts[0]);
    ASSERT(!gradients.dweight_sum || linear->weight.count == 1);
    if (owes_bias && !bias_joins)
        bias_backward(pass, call, dy.plain);

    WeightGradients *group = gradients.group;
    for (int part = 0; part < linear->weight.count; part++) {
        const Matmul op = weight_matmul(pass, call, dy, part, gradients.dweight_sum);
        if (op.c && fp8) { /* its operands are about to be popped */
            op_matmul(pass->device, &op);
        } else if (op.c) {
            ASSERT(group->count < MOST_WEIGHT_GRADIENTS);
            group->of[group->count++] =
                (WeightGradient){op, bias_joins ? param_gradient(pass, linear_bias(linear)) : NULL};
        }
    }
}

/* Sees to the gradients of the parameters and the adapters, and returns the matmul for dx. */
static Matmul start_backward(const Pass *pass, const LinearCall *call, LinearGradients gradients) {
    const Linear *linear = call->linear;
    const OutputGradient dy = output_gradient(pass, call, gradients.dy, gradients.dy_copies);
    parameters_backward(pass, call, dy, gradients);
    if (!gradients.defers)
        op_weight_gradients(pass->device, gradients.group);

    Matmul dx = {.type = dy.type,
                 .out_type = gradients.dx_in_fp32 ? DTYPE_F32 : pass->model->type,
                 .m = call->rows,
                 .n = linear->in,
                 .k = linear->out,
                 .a = dy.plain,
                 .scale = linear->scale,
                 .c = gradients.dx,
                 .add = gradients.adds_to_dx};
    if (in_fp8(pass, linear)) {
        dx.b = call->weight_transposed;
        dx.b_stride = transposed_width(linear->out);
        dx.b_transposed = true;
        dx.scale /= weight_scale(pass);
    } else {
        dx.b = weight_values(pass, linear);
        dx.low_rank = lora_backward(pass, &call->lora,
                                    (LoraGradients){.x = call->x,
                                                    .dy = dy.plain,
                                                    .out = linear->out,
                                                    .scale = linear->scale / linear->x_scale});
    }
    return dx;
}

static void finish_backward(const Pass *pass, const LinearCall *call, Matmul dx) {
    if (lora_drops(&call->lora))
        lora_dropped_matmul(pass, &call->lora, dx);
    else
        op_matmul(pass->device, &dx);
}

void linear_backward(const Pass *pass, const LinearCall *call, LinearGradients gradients) {
    const int64_t mark = pass->arena->top;
    WeightGradients alone = {0};
    ASSERT(gradients.group || !gradients.defers);
    gradients.group = gradients.group ? gradients.group : &alone;
    if (call->activates) {
        const ActivationBackward activation = activation_backward_op(pass, call, gradients.dy);
        op_activation_backward(pass->device, &activation);
        gradients.dy = activation.dx;
        gradients.dy_copies = activation.dx_copies;
    }
    finish_backward(pass, call, start_backward(pass, call, gradients));
    pass->arena->top = mark;
}

/* Room for the gradient of the second layer's input: that input's own place, if nothing else needs
 * it. */
static void *push_dx(const Pass *pass, const LinearCall *first, const LinearCall *second) {
    const bool reusable = second->x && second->x != first->activation.x;
    return reusable ? second->x : pass_push(pass, second->rows, second->linear->in);
}

void linear_pair_backward(const Pass *pass, const LinearCall *first, const LinearCall *second,
                          LinearGradients gradients) {
    const int64_t mark = pass->arena->top;
    LinearGradients upper = {
        .dy = gradients.dy, .dy_copies = gradients.dy_copies, .dx = push_dx(pass, first, second)};
    if (lora_drops(&second->lora)) {
        /* The activation's backward must wait for the share of its dy that comes through the
         * adapter's dropout. */
        linear_backward(pass, second, upper);
        gradients.dy = upper.dx;
        linear_backward(pass, first, gradients);
    } else {
        WeightGradients both = {0};
        upper.group = gradients.group = &both;
        upper.defers = true;
        const ActivationBackward activation = activation_backward_op(pass, first, upper.dx);
        const Matmul dx = start_backward(pass, second, upper);
        op_matmul_activation_backward(pass->device, &dx, &activation, &both);
        gradients.dy = activation.dx;
        gradients.dy_copies = activation.dx_copies;
        finish_backward(pass, first, start_backward(pass, first, gradients));
    }
    pass->arena->top = mark;
}
