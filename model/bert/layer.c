/* One layer of BERT and its relatives: attention(qkv(input)), and then model/post_norm.h. */
#include <math.h>

#include "base/alloc.h"
#include "model/bert/bert.h"

typedef struct {
    Linear qkv;
    PostNorm rest;
} Layer;

/* What forward leaves for backward, in the order of pushing. */
typedef struct {
    LinearCall to_qkv;
    void *qkv;
    Attention attention;
    PostNormCall rest;
} Saved;

static Saved push_saved(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const Tokens *tokens = &pass->batch->source;
    int64_t rows = tokens->rows;
    Saved s;

    s.to_qkv = linear_call(pass, &layer->qkv, rows, pass->input);
    s.qkv = pass_push(pass, rows, layer->qkv.out);
    s.attention = self_attention_push(pass, tokens, s.qkv);
    s.attention.scale = 1 / sqrtf((float)a->head_size);
    s.attention.bias = bert_has_relative_bias(a) ? pass->shared : NULL;
    s.attention.dropout =
        unit_dropout(unit, pass, SITE_ATTENTION, tokens->keys, a->dropout.attention);
    s.rest = post_norm_call(unit, pass, &layer->rest, s.attention.out);
    return s;
}

static void forward(const Unit *unit, const Pass *pass) {
    Saved s = push_saved(unit, pass);

    linear_forward(pass, &s.to_qkv, s.qkv);
    op_attention(pass->device, &s.attention);
    post_norm_forward(pass, &s.rest, pass->output);
}

static void backward(const Unit *unit, const Pass *pass) {
    Saved s = push_saved(unit, pass);

    WeightGradients group = {0};
    const void *dattended = post_norm_backward(pass, &s.rest, &group);
    void *dqkv = pass_push(pass, s.to_qkv.rows, s.to_qkv.linear->out);
    self_attention_backward(pass, &s.attention, dattended, dqkv,
                            s.attention.bias ? pass->shared_gradients : NULL);
    linear_backward(
        pass, &s.to_qkv,
        (LinearGradients){.dy = dqkv, .dx = pass->dhidden, .adds_to_dx = true, .group = &group});
}

Unit bert_layer_unit(Builder *builder, int index) {
    const Architecture *a = builder->architecture;
    const BertLayerTraits *names = bert_variant(a)->layer;
    float std = a->init_scale;
    FusedPart qkv[] = {{names->query, std}, {names->key, std}, {names->value, std}};
    Layer *layer = NEW(Layer, 1);

    builder_prefix(builder, "%s%s.%d.", a->family->names.body_prefix, names->stack, index);
    layer->qkv = builder_fused_linear(builder, qkv, COUNT_OF(qkv), a->width, a->width);
    layer->qkv.fp8 = true;
    builder_end_attention(builder, index);
    layer->rest = post_norm_build(builder, names->rest);
    return encoder_layer_unit(a, index, layer, forward, backward);
}
