#include "backend/backend.h"

#include "backend/cpu/cpu.h"
#include "backend/cuda/open.h"

Device *device_open(DeviceKind kind, Error *error) {
    return kind == DEVICE_CUDA ? cuda_open(error) : cpu_open();
}

bool device_supports(const Device *device, DType type) {
    return device->kind == DEVICE_CPU || gpu_supports(&device->gpu, gpu_math_of(type, false));
}

bool device_check_type(const Device *device, DType type, Error *error) {
    return device->kind == DEVICE_CPU || gpu_check_type(&device->gpu, type, error);
}

double device_peak_flops(const Device *device, DType type) {
    return gpu_peak_flops(&device->gpu, gpu_math_of(type, device->tf32));
}

void device_copy(Device *device, Stream stream, void *to, const void *from, int64_t bytes) {
    while (bytes > 0) {
        int64_t part = bytes;
        if (device->pinned_in_pieces) /* either end may be the host */
            part = min64(bytes, min64(bytes_left_in_piece(to), bytes_left_in_piece(from)));
        device->backend->copy(device, stream, to, from, part);
        to = bytes_after(to, part);
        from = bytes_after(from, part);
        bytes -= part;
    }
}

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
    const Matmul *op = &gradient->matmul;
    if (gradient->dbias)
        op_column_sum(device, &(ColumnSum){.type = op->type,
                                           .rows = op->k,
                                           .width = op->m,
                                           .stride = op->a_stride,
                                           .x = op->a,
                                           .sums = gradient->dbias});
    op_matmul(device, op);
}

void op_weight_gradients(Device *device, WeightGradients *gradients) {
    const Backend *backend = device->backend;
    const bool together = gradients->count > 0 && backend->weight_gradients &&
                          backend->weight_gradients(device, gradients);
    for (int i = 0; i < gradients->count && !together; i++)
        weight_gradient_alone(device, &gradients->of[i]);
    gradients->count = 0;
}
