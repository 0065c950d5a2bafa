/* One layer of BERT and its relatives:
 *
 *     middle = norm(input + dropout(projection(attention(qkv(input)))))
 *     output = norm(middle + dropout(down(f(up(middle)))))
 */
#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "model/family.h"
#include "model/layers.h"
#include "model/units.h"

typedef struct {
    Linear qkv, projection;
    Norm attention_norm;
    Linear up, down;
    Norm output_norm;
} Layer;

/* The step that ends each half: norm(residual + dropout(product + bias)). */
typedef struct {
    const Linear *linear;
    const Norm *norm;
    Dropout dropout;
    NormInput sum; /* the product is written here, and the sum over it */
} Join;

/* What forward leaves for backward, in the order of pushing. */
typedef struct {
    void *qkv;
    Attention attention;
    Join attention_join;
    int64_t feed_forward_mark; /* backward is done with what follows before it needs most room */
    void *middle;
    void *raised; /* up(middle), without its bias */
    Activation activation;
    Join output_join;
} Saved;

enum { SITE_ATTENTION, SITE_PROJECTION, SITE_DOWN };

static Saved push_saved(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const Tokens *tokens = &pass->batch->source;
    DType type = pass->model->type;
    int64_t rows = tokens->rows;
    float projection_rate =
        family_traits(a->family)->layer->drops_projection ? a->dropout.hidden : 0;
    Saved s;

    s.qkv = push(pass, rows, layer->qkv.out);
    s.attention = push_self_attention(pass, tokens, s.qkv);
    s.attention.scale = 1 / sqrtf((float)a->head_size);
    s.attention.dropout =
        dropout_at(unit, pass, SITE_ATTENTION, tokens->keys, a->dropout.attention);
    s.attention_join =
        (Join){&layer->projection, &layer->attention_norm,
               dropout_at(unit, pass, SITE_PROJECTION, tokens->keys, projection_rate),
               push_norm_input(pass, type, rows, a->width)};

    s.feed_forward_mark = pass->arena->top;
    s.middle = push(pass, rows, a->width);
    s.raised = push(pass, rows, a->inner_width);
    s.activation = (Activation){.type = type,
                                .kind = a->activation,
                                .rows = rows,
                                .width = a->inner_width,
                                .x = s.raised,
                                .bias = weight(pass, layer->up.bias),
                                .scale = 1,
                                .y = pass->training ? push(pass, rows, a->inner_width) : s.raised};
    s.output_join = (Join){&layer->down, &layer->output_norm,
                           dropout_at(unit, pass, SITE_DOWN, tokens->keys, a->dropout.hidden),
                           push_norm_input(pass, type, rows, a->width)};
    return s;
}

static void join_forward(const Pass *pass, const Join *join, const void *residual, void *y) {
    AddNorm op = norm_op(pass, join->norm, &join->sum, y);
    op.x = join->sum.x;
    op.bias = weight(pass, join->linear->bias);
    op.dropout = join->dropout;
    op.residual = residual;
    op_add_norm(pass->device, &op);
}

/* Turns `flow` from the gradient of y into that of the residual, and gives the product's. */
static void join_backward(const Pass *pass, const Join *join, void *dproduct) {
    AddNormBackward op = norm_backward_op(pass, join->norm, &join->sum, pass->flow, pass->flow);
    op.dropout = join->dropout;
    op.dx = dproduct;
    op.dbias = gradient(pass, join->linear->bias);
    op_add_norm_backward(pass->device, &op);
}

static void forward(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    int64_t rows = pass->batch->source.rows;
    Saved s = push_saved(unit, pass);

    linear_forward(pass, &layer->qkv, rows, pass->input, s.qkv);
    op_attention(pass->device, &s.attention);
    linear_product(pass, &layer->projection, rows, s.attention.out, s.attention_join.sum.x);
    join_forward(pass, &s.attention_join, pass->input, s.middle);

    linear_product(pass, &layer->up, rows, s.middle, s.raised);
    op_activation(pass->device, &s.activation);
    linear_product(pass, &layer->down, rows, s.activation.y, s.output_join.sum.x);
    join_forward(pass, &s.output_join, s.middle, pass->output);
}

/* A gradient takes the place of a saved tensor that has had its last use. */
static void backward(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    DType type = pass->model->type;
    int64_t rows = pass->batch->source.rows, width = pass->model->architecture.width;
    Saved s = push_saved(unit, pass);

    void *dlowered = push(pass, rows, width);
    void *draised = s.activation.y;
    join_backward(pass, &s.output_join, dlowered);
    linear_dweight(pass, &layer->down, rows, s.activation.y, dlowered);
    linear_dx(pass, &layer->down, rows, dlowered, draised);
    op_activation_backward(pass->device,
                           &(ActivationBackward){.forward = s.activation,
                                                 .dy = draised,
                                                 .dx = draised,
                                                 .dbias = gradient(pass, layer->up.bias)});
    linear_dweight(pass, &layer->up, rows, s.middle, draised);
    linear_add_dx(pass, &layer->up, rows, draised, type, pass->flow);
    pass->arena->top = s.feed_forward_mark;

    void *dprojected = push(pass, rows, width);
    void *dattended = s.attention_join.sum.x;
    void *dqkv = push(pass, rows, layer->qkv.out);
    join_backward(pass, &s.attention_join, dprojected);
    linear_dweight(pass, &layer->projection, rows, s.attention.out, dprojected);
    linear_dx(pass, &layer->projection, rows, dprojected, dattended);
    self_attention_backward(pass, &s.attention, dattended, dqkv, NULL);
    linear_dbias(pass, &layer->qkv, rows, dqkv);
    linear_dweight(pass, &layer->qkv, rows, pass->input, dqkv);
    linear_add_dx(pass, &layer->qkv, rows, dqkv, type, pass->flow);
}

int64_t hidden_bytes(const Model *model, const BatchShape *shape) {
    return shape->tokens * model->architecture.width * dtype_size(model->type);
}

Unit encoder_layer_unit(Builder *builder, int index) {
    const Architecture *a = &builder->model->architecture;
    const FamilyTraits *family = family_traits(a->family);
    const LayerTraits *names = family->layer;
    float deviation = a->init_scale;
    Part qkv[] = {{names->query, deviation}, {names->key, deviation}, {names->value, deviation}};
    Layer *layer = NEW(Layer, 1);

    lay_under(builder, "%s%s.%d.", family->body, names->stack, index);
    layer->qkv = lay_fused(builder, qkv, COUNT_OF(qkv), a->width, a->width);
    layer->projection = lay_linear(builder, names->projection, a->width, a->width, deviation);
    layer->attention_norm = lay_norm(builder, names->attention_norm, a->width);
    layer->up = lay_linear(builder, names->up, a->width, a->inner_width, deviation);
    layer->down = lay_linear(builder, names->down, a->inner_width, a->width, deviation);
    layer->output_norm = lay_norm(builder, names->output_norm, a->width);

    Unit unit = {.layer = index,
                 .layout = layer,
                 .output_bytes = hidden_bytes,
                 .forward = forward,
                 .backward = backward};
    (void)snprintf(unit.name, sizeof unit.name, "layer %d", index);
    return unit;
}
