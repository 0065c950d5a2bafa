#include "model/heads/transform.h"

Transform transform_build(Builder *builder, const TransformTraits *traits, int64_t out) {
    const Architecture *a = builder->architecture;
    Transform transform = {.activation = traits->activation, .has_norm = traits->norm != NULL};
    transform.dense = builder_linear(builder, traits->dense, a->width, out, a->head.transform_std);
    if (transform.has_norm)
        transform.norm = builder_norm(builder, traits->norm, out, 1);
    return transform;
}

TransformCall transform_call(const Pass *pass, const Transform *transform, int64_t rows,
                             const void *x, Dropout dropout) {
    const int64_t width = transform->dense.out;
    TransformCall call = {.transform = transform, .dropout = dropout};
    Activation activation = {.kind = transform->activation};
    if (!transform->has_norm)
        activation.dropout = dropout;
    call.dense = linear_call(pass, &transform->dense, rows, x);
    linear_add_activation(pass, &call.dense, activation);
    if (transform->has_norm)
        call.activated = norm_push_input(pass, pass->model->type, rows, width);
    call.y = pass_push(pass, rows, width);
    return call;
}

/* Without a norm, the activation applies the dropout instead. */
static void drop_after_norm(const Pass *pass, const TransformCall *call) {
    dropout_apply(pass, call->dropout, pass->model->type, call->dense.rows,
                  call->transform->norm.width, call->y, call->y);
}

void transform_forward(const Pass *pass, const TransformCall *call) {
    const Transform *transform = call->transform;
    linear_forward(pass, &call->dense, transform->has_norm ? call->activated.x : call->y);
    if (transform->has_norm) {
        norm_forward(pass, &transform->norm, &call->activated, call->y);
        drop_after_norm(pass, call);
    }
}

void transform_backward(const Pass *pass, const TransformCall *call, void *dx) {
    if (call->transform->has_norm) {
        drop_after_norm(pass, call);
        norm_backward(pass, &call->transform->norm, &call->activated, call->y, call->y);
    }
    linear_backward(pass, &call->dense, (LinearGradients){.dy = call->y, .dx = dx});
}
