/* One layer of BERT and its relatives:
 *
 *     middle = norm(input + dropout(projection(attention(qkv(input)))))
 *     output = norm(middle + dropout(down(f(up(middle)))))
 */
#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "model/bert/bert.h"
#include "model/linear.h"

typedef struct {
    Linear qkv, projection;
    Norm attention_norm;
    Linear up, down;
    Norm output_norm;
} Layer;

/* The step that ends each half: norm(residual + dropout(matmul + bias)). */
typedef struct {
    const Linear *linear;
    const Norm *norm;
    Dropout dropout;
    NormInput sum; /* the matmul writes here, and the sum then replaces its result */
} Join;

/* What forward leaves for backward, in the order of pushing. */
typedef struct {
    LinearCall to_qkv;
    void *qkv;
    Attention attention;
    LinearCall projection;
    Join attention_join;
    int64_t feed_forward_mark; /* backward pops to here before it runs the attention */
    void *middle;
    LinearCall up, down;
    Join output_join;
} Saved;

enum { SITE_ATTENTION, SITE_PROJECTION, SITE_DOWN };

static Saved push_saved(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const Tokens *tokens = &pass->batch->source;
    DType type = pass->model->type;
    int64_t rows = tokens->rows;
    float projection_rate = bert_variant(a)->layer->drops_projection ? a->dropout.hidden : 0;
    Saved s;

    s.to_qkv = linear_call(pass, &layer->qkv, rows, pass->input);
    s.qkv = pass_push(pass, rows, layer->qkv.out);
    s.attention = self_attention_push(pass, tokens, s.qkv);
    s.attention.scale = 1 / sqrtf((float)a->head_size);
    s.attention.dropout =
        unit_dropout(unit, pass, SITE_ATTENTION, tokens->keys, a->dropout.attention);
    s.projection = linear_call(pass, &layer->projection, rows, s.attention.out);
    s.attention_join =
        (Join){&layer->projection, &layer->attention_norm,
               unit_dropout(unit, pass, SITE_PROJECTION, tokens->keys, projection_rate),
               norm_push_input(pass, type, rows, a->width)};

    s.feed_forward_mark = pass->arena->top;
    s.middle = pass_push(pass, rows, a->width);
    s.up = linear_call(pass, &layer->up, rows, s.middle);
    linear_add_activation(pass, &s.up, (Activation){.kind = a->activation});
    s.down = linear_call_after(pass, &layer->down, &s.up);
    s.output_join = (Join){&layer->down, &layer->output_norm,
                           unit_dropout(unit, pass, SITE_DOWN, tokens->keys, a->dropout.hidden),
                           norm_push_input(pass, type, rows, a->width)};
    return s;
}

static void join_forward(const Pass *pass, const Join *join, const void *residual, void *y) {
    AddNorm op = norm_op(pass, join->norm, &join->sum, y);
    op.x = join->sum.x;
    op.bias = param_values(pass, linear_bias(join->linear));
    op.dropout = join->dropout;
    op.residual = residual;
    op_add_norm(pass->device, &op);
}

/* Turns `dhidden` from the gradient of y into that of the residual, and gives the matmul's. */
static void join_backward(const Pass *pass, const Join *join, void *dmatmul) {
    AddNormBackward op =
        norm_backward_op(pass, join->norm, &join->sum, pass->dhidden, pass->dhidden);
    op.dropout = join->dropout;
    op.dx = dmatmul;
    op.dbias = param_gradient(pass, linear_bias(join->linear));
    op_add_norm_backward(pass->device, &op);
}

static void forward(const Unit *unit, const Pass *pass) {
    Saved s = push_saved(unit, pass);

    linear_forward(pass, &s.to_qkv, s.qkv);
    op_attention(pass->device, &s.attention);
    linear_forward(pass, &s.projection, s.attention_join.sum.x);
    join_forward(pass, &s.attention_join, pass->input, s.middle);

    linear_forward(pass, &s.up, s.down.x);
    linear_forward(pass, &s.down, s.output_join.sum.x);
    join_forward(pass, &s.output_join, s.middle, pass->output);
}

/* A gradient takes the place of a saved tensor that has had its last use. */
static void backward(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    int64_t rows = pass->batch->source.rows, width = pass->model->architecture.width;
    Saved s = push_saved(unit, pass);

    void *dlowered = pass_push(pass, rows, width);
    join_backward(pass, &s.output_join, dlowered);
    linear_pair_backward(
        pass, &s.up, &s.down,
        (LinearGradients){.dy = dlowered, .dx = pass->dhidden, .adds_to_dx = true});
    pass->arena->top = s.feed_forward_mark;

    void *dprojected = pass_push(pass, rows, width);
    void *dattended = s.attention_join.sum.x;
    void *dqkv = pass_push(pass, rows, layer->qkv.out);
    join_backward(pass, &s.attention_join, dprojected);
    linear_backward(pass, &s.projection, (LinearGradients){.dy = dprojected, .dx = dattended});
    self_attention_backward(pass, &s.attention, dattended, dqkv, NULL);
    linear_backward(pass, &s.to_qkv,
                    (LinearGradients){.dy = dqkv, .dx = pass->dhidden, .adds_to_dx = true});
}

Unit bert_layer_unit(Builder *builder, int index) {
    const Architecture *a = builder->architecture;
    const BertLayerTraits *names = bert_variant(a)->layer;
    float std = a->init_scale;
    FusedPart qkv[] = {{names->query, std}, {names->key, std}, {names->value, std}};
    Layer *layer = NEW(Layer, 1);

    builder_prefix(builder, "%s%s.%d.", a->family->names.body_prefix, names->stack, index);
    layer->qkv = builder_fused_linear(builder, qkv, COUNT_OF(qkv), a->width, a->width);
    layer->projection = builder_linear(builder, names->projection, a->width, a->width, std);
    layer->attention_norm = builder_norm(builder, names->attention_norm, a->width, 1);
    layer->up = builder_linear(builder, names->up, a->width, a->inner_width, std);
    layer->down = builder_linear(builder, names->down, a->inner_width, a->width, std);
    layer->output_norm = builder_norm(builder, names->output_norm, a->width, 1);
    layer->qkv.fp8 = layer->projection.fp8 = layer->up.fp8 = layer->down.fp8 = true;
    layer->projection.defers_bias = layer->down.defers_bias = true; /* to their Join */

    Unit unit = {.layer = index,
                 .layout = layer,
                 .output_bytes = model_source_bytes,
                 .forward = forward,
                 .backward = backward};
    (void)snprintf(unit.name, sizeof unit.name, "layer %d", index);
    return unit;
}
