/* The ops that a back end may do in one kernel, and otherwise gets one by one. */
#include "backend/backend.h"

void op_matmul_activation(Device *device, const Matmul *matmul, const Activation *activation) {
    ASSERT(matmul->c == activation->x);
    const Backend *backend = device->backend;
    if (backend->matmul_activation && backend->matmul_activation(device, matmul, activation))
        return;
    op_matmul(device, matmul);
    op_activation(device, activation);
}

void op_matmul_activation_backward(Device *device, const Matmul *matmul,
                                   const ActivationBackward *activation, WeightGradients *waiting) {
    ASSERT(matmul->c == activation->dy);
    const Backend *backend = device->backend;
    if (backend->matmul_activation_backward &&
        backend->matmul_activation_backward(device, matmul, activation))
        return;
    if (waiting)
        op_weight_gradients(device, waiting);
    op_matmul(device, matmul);
    op_activation_backward(device, activation);
}

AddNorm op_matmul_before_sum(Device *device, const Matmul *matmul, AddNorm next) {
    ASSERT(matmul->c == next.x && !matmul->add);
    const Backend *backend = device->backend;
    Matmul adding = *matmul;
    adding.c = next.sum;
    adding.add = true;
    adding.residual = next.residual;
    if (backend->matmul_residual && next.sum_type == DTYPE_F32 && next.residual && !next.bias &&
        backend->matmul_residual(device, &adding, next.dropout))
        next.x = next.residual = NULL;
    else
        op_matmul(device, matmul);
    return next;
}

void op_matmul_rotary(Device *device, const Matmul *matmul, const Rotary *rotary) {
    ASSERT(matmul->c == rotary->x);
    const Backend *backend = device->backend;
    if (backend->matmul_rotary && backend->matmul_rotary(device, matmul, rotary))
        return;
    op_matmul(device, matmul);
    op_rotary(device, rotary);
}

void op_attention_backward_rotary(Device *device, const AttentionBackward *attention,
                                  const Rotary *rotary) {
    const int64_t heads = attention->forward.heads;
    ASSERT(rotary->x == attention->dq && rotary->heads == 2 * heads &&
           attention->dk == dtype_at(rotary->type, rotary->x, heads * rotary->head_size));
    const Backend *backend = device->backend;
    if (backend->attention_backward_rotary &&
        backend->attention_backward_rotary(device, attention, rotary))
        return;
    op_attention_backward(device, attention);
    op_rotary(device, rotary);
}

static void weight_gradient_alone(Device *device, const WeightGradient *gradient) {
    const ColumnSum bias = bias_gradient_of(gradient);
    if (bias.sums)
        op_column_sum(device, &bias);
    op_matmul(device, &gradient->matmul);
}

void op_weight_gradients(Device *device, WeightGradients *gradients) {
    const Backend *backend = device->backend;
    const bool together = gradients->count > 0 && backend->weight_gradients &&
                          backend->weight_gradients(device, gradients);
    for (int i = 0; i < gradients->count && !together; i++)
        weight_gradient_alone(device, &gradients->of[i]);
    gradients->count = 0;
}

void op_all_square_sums(Device *device, const SquareSums *ops, int count) {
    const Backend *backend = device->backend;
    const bool together = backend->all_square_sums && backend->all_square_sums(device, ops, count);
    for (int i = 0; i < count && !together; i++)
        op_square_sums(device, &ops[i]);
}
