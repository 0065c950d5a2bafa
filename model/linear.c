/* The scales of the 8-bit copies are fixed, so they need no state, and recomputing or resuming
 * gives the same bits. A family states that of its weights, and gives 8 bits only to layers whose
 * inputs fit as they are. The loss scale places the gradients, whose e5m2 has the exponents of
 * fp16. */
#include "model/linear.h"

/* An adapter needs x and dy in 16 bits, so its layer gains too little from 8. */
static bool in_fp8(const Pass *pass, const Linear *linear) {
    return linear->fp8 && linear->lora.count == 0 && pass->model->fp8 && pass->training;
}

static void *push_bytes(const Pass *pass, int64_t rows, int64_t width) {
    return arena_push(pass->arena, rows * width);
}

static bool has_trainable_part(const FusedParam *fused) {
    bool any = false;
    for (int i = 0; i < fused->count; i++)
        any |= fused->parts[i].kind != PARAM_FROZEN;
    return any;
}

/* The `count` elements of a fused tensor in one piece. Parts that lie apart are copied together on
 * the arena, so that freezing some of them does not change the matmul or its rounding. */
static const void *fused_values(const Pass *pass, const FusedParam *fused, int64_t count) {
    if (fused->count <= 1)
        return param_values(pass, fused->parts[0]);
    const DType type = pass->model->type;
    const int64_t each = count / fused->count;
    void *whole = pass_push(pass, 1, count);
    for (int i = 0; i < fused->count; i++)
        device_copy(pass->device, STREAM_COMPUTE, dtype_at(type, whole, i * each),
                    param_values(pass, fused->parts[i]), each * dtype_size(type));
    return whole;
}

static const void *weight_values(const Pass *pass, const Linear *linear) {
    return fused_values(pass, &linear->weight, linear->out * linear->in);
}

/* Whether the matmul adds the bias, and not the op that follows it. */
static bool adds_bias(const LinearCall *call) {
    return call->activates ? call->activation.gated : !call->linear->defers_bias;
}

/* ---- What backward needs ---- */

LinearCall linear_call(const Pass *pass, const Linear *linear, int64_t rows, const void *x) {
    LinearCall call = {.linear = linear, .rows = rows, .x = (void *)x};
    if (in_fp8(pass, linear) && has_trainable_part(&linear->weight))
        call.x_copies.transposed = push_bytes(pass, linear->in, transposed_width(rows));
    if (in_fp8(pass, linear))
        call.weight_transposed = push_bytes(pass, linear->in, transposed_width(linear->out));
    call.lora = lora_call(pass, &linear->lora, linear->row_kind, rows);
    return call;
}

void linear_add_activation(const Pass *pass, LinearCall *call, Activation activation) {
    const Linear *linear = call->linear;
    activation.type = pass->model->type;
    activation.rows = call->rows;
    activation.width = activation.gated ? linear->out / 2 : linear->out;
    activation.x = pass_push(pass, call->rows, linear->out);
    activation.bias = activation.gated ? NULL : param_values(pass, linear_bias(linear));
    activation.scale = activation.scale == 0 ? 1 : activation.scale;
    call->activates = true;
    call->activation = activation;
}

/* If not, the activation's result replaces its input. Backward can work from the result of a ReLU
 * that has no bias. */
static bool keeps_activation_input(const Pass *pass, const LinearCall *call) {
    const Activation *activation = &call->activation;
    const bool needed = activation->kind != ACTIVATION_RELU || call->linear->bias.count > 0;
    return activation->gated || (pass->training && needed);
}

LinearCall linear_call_after(const Pass *pass, const Linear *linear, const LinearCall *before) {
    const Activation *activation = &before->activation;
    const void *x = NULL;
    if (!in_fp8(pass, linear) || !in_fp8(pass, before->linear))
        x = keeps_activation_input(pass, before) ? pass_push(pass, before->rows, linear->in)
                                                 : activation->x;
    return linear_call(pass, linear, before->rows, x);
}

/* ---- Operands in 8 bits ---- */

static float weight_scale(const Pass *pass) {
    return pass->model->architecture.traits.fp8_weight_scale;
}

Fp8Copies linear_push_x_copies(const Pass *pass, LinearCall *call) {
    if (in_fp8(pass, call->linear))
        call->x_copies.plain = push_bytes(pass, call->rows, call->linear->in);
    return call->x_copies;
}

void linear_norm_input(const Pass *pass, LinearCall *call, AddNorm norm) {
    ASSERT(norm.y == call->x);
    if (in_fp8(pass, call->linear)) {
        call->x_copies.plain = call->x;
        norm.y_copies = call->x_copies;
        norm.y = NULL;
    }
    op_add_norm(pass->device, &norm);
}

Fp8Copies linear_push_dy_copies(const Pass *pass, const LinearCall *call) {
    Fp8Copies copies = {0};
    if (in_fp8(pass, call->linear))
        copies.plain = push_bytes(pass, call->rows, call->linear->out);
    if (call->x_copies.transposed)
        copies.transposed = push_bytes(pass, call->linear->out, transposed_width(call->rows));
    return copies;
}

static const void *quantized_x(const Pass *pass, LinearCall call) {
    if (!call.x_copies.plain)
        op_quantize(pass->device,
                    &(Quantize){DTYPE_E4M3, call.rows, call.linear->in, call.x, .scale = 1,
                                .copies = linear_push_x_copies(pass, &call)});
    return call.x_copies.plain;
}

/* Returns the plain copy, and saves the other. */
static const void *quantize_weight(const Pass *pass, const LinearCall *call) {
    const Linear *linear = call->linear;
    Quantize op = {DTYPE_E4M3, linear->out, linear->in, weight_values(pass, linear),
                   .scale = weight_scale(pass)};
    op.copies = (Fp8Copies){push_bytes(pass, linear->out, linear->in), call->weight_transposed};
    op_quantize(pass->device, &op);
    return op.copies.plain;
}

/* ---- Forward ---- */

void linear_save_only(const Pass *pass, const LinearCall *call) {
    ASSERT(!call->activates);
    lora_project(pass, &call->lora, call->x);
}

/* Returns the matmul that writes c. Pushes and makes whichever operands it needs. */
static Matmul start_forward(const Pass *pass, const LinearCall *call, void *c) {
    const Linear *linear = call->linear;
    Matmul op = {.type = pass->model->type,
                 .out_type = linear->y_type,
                 .m = call->rows,
                 .n = linear->out,
                 .k = linear->in,
                 .b_transposed = true,
                 .b_is_settled = pass->batch->decoding != NULL,
                 .bias = adds_bias(call) ? fused_values(pass, &linear->bias, linear->out) : NULL,
                 .scale = linear->scale * linear->y_scale / linear->x_scale,
                 .c = c};
    if (in_fp8(pass, linear)) {
        op.type = DTYPE_E4M3;
        op.a = quantized_x(pass, *call);
        op.b = quantize_weight(pass, call);
        op.scale /= weight_scale(pass);
    } else {
        op.a = call->x;
        op.b = weight_values(pass, linear);
        lora_project(pass, &call->lora, call->x);
        op.low_rank = lora_output_term(pass, &call->lora, linear->out);
    }
    return op;
}

void linear_forward(const Pass *pass, const LinearCall *call, void *y) {
    const int64_t mark = pass->arena->top;
    const Matmul op = start_forward(pass, call, call->activates ? (void *)call->activation.x : y);
    Activation activation = call->activation;
    activation.y = y;
    if (call->activates)
        op_matmul_activation(pass->device, &op, &activation);
    else
        op_matmul(pass->device, &op);
    pass->arena->top = mark;
}

void linear_forward_onto(const Pass *pass, const LinearCall *call, const void *residual, void *y) {
    ASSERT(!call->activates && call->linear->y_type == DTYPE_F32);
    const int64_t mark = pass->arena->top;
    Matmul op = start_forward(pass, call, y);
    op.add = true;
    op.residual = residual;
    op_matmul(pass->device, &op);
    pass->arena->top = mark;
}

AddNorm linear_forward_before_sum(const Pass *pass, const LinearCall *call, AddNorm next) {
    ASSERT(!call->activates);
    const int64_t mark = pass->arena->top;
    const Matmul op = start_forward(pass, call, (void *)next.x);
    next = op_matmul_before_sum(pass->device, &op, next);
    pass->arena->top = mark;
    return next;
}

void linear_forward_rotated(const Pass *pass, const LinearCall *call, Rotary rotary) {
    ASSERT(!call->activates);
    const int64_t mark = pass->arena->top;
    const Matmul op = start_forward(pass, call, rotary.x);
    op_matmul_rotary(pass->device, &op, &rotary);
    pass->arena->top = mark;
}

void linear_pair_forward(const Pass *pass, const LinearCall *first, const LinearCall *second,
                         void *y) {
    const int64_t mark = pass->arena->top;
    LinearCall lower = *first, upper = *second;
    if (!second->x)
        lower.activation.y_copies = linear_push_x_copies(pass, &upper);
    linear_forward(pass, &lower, second->x);
    linear_forward(pass, &upper, y);
    pass->arena->top = mark;
}

/* ---- Backward ---- */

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
