/* One layer of DeBERTa: disentangled attention, and then the rest as in BERT.
 *
 * Attention's two tables are projections of dropout(the relative embeddings). The published models
 * use the tokens' own query and key layers for that. The distances then go through the one matmul
 * as extra rows after the tokens', so that the weights' gradients are summed like any others. */
#include <math.h>

#include "base/alloc.h"
#include "model/deberta/convolution.h"
#include "model/deberta/deberta.h"
#include "model/post_norm.h"

typedef struct {
    Linear qkv;
    Linear tables; /* without share_att_key: the queries, then the keys, of the terms in use */
    PostNorm rest;
    Convolution convolution;
} Layer;

/* What forward leaves for backward, in the order of pushing. */
typedef struct {
    ConvolutionCall convolution;
    LinearCall to_qkv;
    void *qkv;
    /* The call whose last rows are the distances, which may be a copy of to_qkv. Its input is cheap
     * to make again, so it is not saved. */
    LinearCall to_tables;
    void *tables; /* that call's output */
    Attention attention;
    PostNormCall rest;
} Saved;

enum { SITE_DISTANCES = POST_NORM_SITES, SITE_CONVOLUTION };

static int64_t count_distances(const Pass *pass) {
    return deberta_distances(&pass->model->architecture, &pass->batch->shape);
}

/* How many of the rows of `to_tables` are tokens. */
static int64_t leading_tokens(const Pass *pass, const Saved *s) {
    return s->to_tables.rows - count_distances(pass);
}

/* Finds attention's tables in the output of `to_tables`, or in its gradient. */
static PositionTables tables_in(const Pass *pass, const Saved *s, const void *output) {
    const Architecture *a = &pass->model->architecture;
    const DebertaSettings settings = deberta_settings(a);
    const DType type = pass->model->type;
    const int64_t stride = s->to_tables.linear->out;
    const void *queries = dtype_at(type, output, leading_tokens(pass, s) * stride);
    const void *keys = dtype_at(type, queries, stride > a->width ? a->width : 0);
    return (PositionTables){.keys = settings.content_to_position ? keys : NULL,
                            .queries = settings.position_to_content ? queries : NULL,
                            .stride = stride};
}

static Saved push_saved(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const DebertaSettings settings = deberta_settings(a);
    const Tokens *tokens = &pass->batch->source;
    const int64_t distances = count_distances(pass);
    Saved s = {0};

    if (layer->convolution.taps)
        s.convolution = convolution_call(
            pass, &layer->convolution,
            unit_dropout(unit, pass, SITE_CONVOLUTION,
                         pass_keys(pass, layer->convolution.linear.row_kind), a->dropout.hidden));
    const int64_t rows = tokens->rows + (settings.shares_projections ? distances : 0);
    s.to_qkv = linear_call(pass, &layer->qkv, rows, pass->input);
    s.qkv = pass_push(pass, rows, layer->qkv.out);
    const uint64_t *keys = pass->batch->token_and_distance_keys;
    if (settings.shares_projections) {
        linear_set_dropout_keys(&s.to_qkv, keys);
        s.to_tables = s.to_qkv;
        s.tables = s.qkv;
    } else if (settings.relative) {
        s.to_tables = linear_call(pass, &layer->tables, distances, pass->shared);
        linear_set_dropout_keys(&s.to_tables, keys + tokens->rows);
        s.tables = pass_push(pass, distances, layer->tables.out);
    }

    const int terms = 1 + settings.content_to_position + settings.position_to_content;
    s.attention = self_attention_push(pass, tokens, s.qkv);
    s.attention.scale = 1 / sqrtf((float)(terms * a->head_size));
    s.attention.dropout =
        unit_dropout(unit, pass, SITE_ATTENTION, tokens->keys, a->dropout.attention);
    if (settings.relative)
        s.attention.positions = tables_in(pass, &s, s.tables);
    s.rest = post_norm_call(unit, pass, &layer->rest, s.attention.out);
    return s;
}

static void drop_distances(const Unit *unit, const Pass *pass, const void *x, void *y) {
    const Architecture *a = &pass->model->architecture;
    const uint64_t *keys = pass->batch->token_and_distance_keys + pass->batch->source.rows;
    dropout_apply(pass, unit_dropout(unit, pass, SITE_DISTANCES, keys, a->dropout.hidden),
                  pass->model->type, count_distances(pass), a->width, x, y);
}

/* Makes the input of `to_tables` on the arena, and returns its first row that is a distance. */
static void *push_tables_input(const Unit *unit, const Pass *pass, Saved *s) {
    const DType type = pass->model->type;
    const int64_t width = pass->model->architecture.width, count = leading_tokens(pass, s) * width;
    s->to_tables.x = pass_push(pass, s->to_tables.rows, width);
    void *distances = dtype_at(type, s->to_tables.x, count);
    op_convert(pass->device,
               &(Convert){type, type, count, pass->input, s->to_tables.x, .add = false});
    drop_distances(unit, pass, pass->shared, distances);
    return distances;
}

static void forward(const Unit *unit, const Pass *pass) {
    const DebertaSettings settings = deberta_settings(&pass->model->architecture);
    Saved s = push_saved(unit, pass);
    const bool convolves = s.convolution.convolution;
    const int64_t mark = pass->arena->top;

    if (!settings.shares_projections)
        linear_forward(pass, &s.to_qkv, s.qkv);
    if (settings.relative) {
        push_tables_input(unit, pass, &s);
        linear_forward(pass, &s.to_tables, s.tables);
        pass->arena->top = mark;
    }
    op_attention(pass->device, &s.attention);
    post_norm_forward(pass, &s.rest, convolves ? s.convolution.sum.x : pass->output);
    if (convolves)
        convolution_forward(pass, &s.convolution);
}

/* Takes the gradient of the output of `to_tables` to `dhidden` and to the shared gradients. */
static void tables_backward(const Unit *unit, const Pass *pass, Saved *s, void *dtables,
                            WeightGradients *group) {
    const DType type = pass->model->type;
    const int64_t width = pass->model->architecture.width;
    void *ddistances = push_tables_input(unit, pass, s);
    linear_backward(pass, &s->to_tables,
                    (LinearGradients){.dy = dtables, .dx = s->to_tables.x, .group = group});
    op_add_norm(pass->device, &(AddNorm){.type = type,
                                         .sum_type = type,
                                         .rows = leading_tokens(pass, s),
                                         .width = width,
                                         .x = s->to_tables.x,
                                         .residual = pass->dhidden,
                                         .sum = pass->dhidden});
    drop_distances(unit, pass, ddistances, ddistances);
    op_convert(pass->device, &(Convert){type, DTYPE_F32, count_distances(pass) * width, ddistances,
                                        pass->shared_gradients, .add = true});
}

static void attention_backward(const Pass *pass, const Saved *s, const void *dattended, void *dqkv,
                               void *dtables) {
    const int64_t mark = pass->arena->top;
    AttentionBackward op = self_attention_backward_op(pass, &s->attention, dattended, dqkv);
    if (is_disentangled(&s->attention)) {
        const PositionTables gradients = tables_in(pass, s, dtables);
        op.dposition_keys = (void *)gradients.keys;
        op.dposition_queries = (void *)gradients.queries;
    }
    op_attention_backward(pass->device, &op);
    pass->arena->top = mark;
}

static void backward(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    const DebertaSettings settings = deberta_settings(&pass->model->architecture);
    const DType type = pass->model->type;
    Saved s = push_saved(unit, pass);
    const bool convolves = s.convolution.convolution;

    if (convolves)
        convolution_backward(pass, &s.convolution);
    WeightGradients group = {0};
    const void *dattended = post_norm_backward(pass, &s.rest, &group);

    const int64_t out = layer->qkv.out;
    void *dqkv = pass_push(pass, s.to_qkv.rows, out), *dtables = dqkv;
    if (settings.shares_projections) /* a distance has no value, and perhaps no query or key */
        device_zero(pass->device, dtype_at(type, dqkv, pass->batch->source.rows * out),
                    count_distances(pass) * out * dtype_size(type));
    else if (settings.relative)
        dtables = pass_push(pass, count_distances(pass), layer->tables.out);
    attention_backward(pass, &s, dattended, dqkv, dtables);

    if (!settings.shares_projections)
        linear_backward(pass, &s.to_qkv,
                        (LinearGradients){
                            .dy = dqkv, .dx = pass->dhidden, .adds_to_dx = true, .group = &group});
    if (settings.relative)
        tables_backward(unit, pass, &s, dtables, &group);
    if (convolves)
        convolution_add_input_gradient(pass, &s.convolution);
}

Unit deberta_layer_unit(Builder *builder, int index) {
    const Architecture *a = builder->architecture;
    const DebertaSettings settings = deberta_settings(a);
    const float std = a->init_scale;
    const FusedPart qkv[] = {{"attention.self.query_proj", std},
                             {"attention.self.key_proj", std},
                             {"attention.self.value_proj", std}};
    const FusedPart tables[] = {{"attention.self.pos_query_proj", std},
                                {"attention.self.pos_key_proj", std}};
    Layer *layer = NEW(Layer, 1);

    builder_prefix(builder, "%sencoder.layer.%d.", a->family->names.body_prefix, index);
    layer->qkv = builder_fused_linear(builder, qkv, COUNT_OF(qkv), a->width, a->width);
    layer->qkv.fp8 = true;
    if (settings.relative && !settings.shares_projections)
        layer->tables = builder_fused_linear(
            builder, &tables[!settings.position_to_content],
            settings.position_to_content + settings.content_to_position, a->width, a->width);
    builder_end_attention(builder, index);
    layer->rest = post_norm_build(builder, &BERT_POST_NORM);
    if (index == 0 && settings.conv_taps)
        layer->convolution = convolution_build(builder);
    return encoder_layer_unit(a, index, layer, forward, backward);
}
