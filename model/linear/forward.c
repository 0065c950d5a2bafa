/* The forward pass of a linear layer, with the 8-bit copies of its operands. */
#include "model/linear/internal.h"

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
