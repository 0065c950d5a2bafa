/* A call of a linear layer: what it saves for backward, and where its weights are. */
#include "model/linear/internal.h"

static bool has_trainable_part(const FusedParam *fused) {
    bool any = false;
    for (int i = 0; i < fused->count; i++)
        any |= fused->parts[i].kind != PARAM_FROZEN;
    return any;
}

const void *fused_values(const Pass *pass, const FusedParam *fused, int64_t count) {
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

LinearCall linear_call_after(const Pass *pass, const Linear *linear, const LinearCall *before) {
    const Activation *activation = &before->activation;
    const void *x = NULL;
    if (!in_fp8(pass, linear) || !in_fp8(pass, before->linear))
        x = keeps_activation_input(pass, before) ? pass_push(pass, before->rows, linear->in)
                                                 : activation->x;
    return linear_call(pass, linear, before->rows, x);
}
