/* One layer of ModernBERT:
 *
 *     middle = input + dropout(projection(attention(rotate(qkv(norm(input))))))
 *     output = middle + down(dropout(geglu(up(norm(middle)))))
 *
 * The first layer lacks the first norm, as the embeddings end in one. From its projection on, the
 * last layer may run on the picked rows alone. */
#include "base/alloc.h"
#include "model/linear.h"
#include "model/modernbert/modernbert.h"
#include "model/picking.h"

typedef struct {
    Reach reach;
    int32_t window; /* 0 in a global layer */
    bool norms_input;
    Norm attention_norm, mlp_norm;
    Linear qkv, projection, up, down;
} Layer;

/* What forward leaves for backward, in the order of pushing. */
typedef struct {
    NormInput input;
    void *attention_input;
    LinearCall to_qkv;
    void *qkv; /* after the rotation */
    Attention attention;
    Pick attended;
    LinearCall projection;
    Dropout projection_dropout;
    int64_t mlp_mark; /* backward pops to here before it runs the attention */
    void *mlp_input;
    NormInput middle;
    LinearCall up, down;
} Saved;

enum { SITE_ATTENTION, SITE_PROJECTION, SITE_HIDDEN };

static Saved push_saved(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const Tokens *tokens = &pass->batch->source;
    const int64_t rows = tokens->rows;
    Saved s;

    s.input = norm_input_at(pass, DTYPE_F32, rows, pass->input);
    s.attention_input = pass_push(pass, rows, a->width);
    s.to_qkv = linear_call(pass, &layer->qkv, rows, s.attention_input);
    s.qkv = pass_push(pass, rows, layer->qkv.out);
    s.attention = self_attention_push(pass, tokens, s.qkv);
    s.attention.scale = 1 / sqrtf((float)a->head_size);
    s.attention.window = layer->window;
    s.attention.dropout =
        unit_dropout(unit, pass, SITE_ATTENTION, tokens->keys, a->dropout.attention);

    const RowKind kind = layer->projection.row_kind;
    const int64_t out_rows = pass_rows(pass, kind);
    const uint64_t *out_keys = pass_keys(pass, kind);
    s.attended = pick_from(pass, kind, pass->model->type, a->width, s.attention.out);
    s.projection = linear_call(pass, &layer->projection, out_rows, s.attended.picked);
    s.projection_dropout =
        unit_dropout(unit, pass, SITE_PROJECTION, out_keys, a->dropout.attention);

    s.mlp_mark = pass->arena->top;
    s.mlp_input = pass_push(pass, out_rows, a->width);
    s.middle = norm_push_input(pass, DTYPE_F32, out_rows, a->width);
    s.up = linear_call(pass, &layer->up, out_rows, s.mlp_input);
    linear_add_activation(
        pass, &s.up,
        (Activation){.kind = a->activation,
                     .gated = true,
                     .dropout = unit_dropout(unit, pass, SITE_HIDDEN, out_keys, a->dropout.hidden),
                     .scale = layer->down.x_scale});
    s.down = linear_call_after(pass, &layer->down, &s.up);
    return s;
}

/* Turns the queries and the keys, which lie side by side at the start of each row. */
static Rotary rotation(const Layer *layer, const Pass *pass, void *qkv, bool inverse) {
    const Architecture *a = &pass->model->architecture;
    const Batch *batch = pass->batch;
    return (Rotary){.type = pass->model->type,
                    .rows = batch->source.rows,
                    .stride = layer->qkv.out,
                    .heads = 2 * a->heads,
                    .head_size = a->head_size,
                    .positions = batch->positions.ids,
                    .frequencies = batch->frequencies + modernbert_frequencies_at(a, layer->reach),
                    .inverse = inverse,
                    .x = qkv};
}

static void forward(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    Saved s = push_saved(unit, pass);
    const int64_t rows = s.input.rows, width = layer->qkv.in;

    if (layer->norms_input)
        linear_norm_input(pass, &s.to_qkv,
                          norm_op(pass, &layer->attention_norm, &s.input, s.attention_input));
    else
        round_to_model_type(pass, rows * width, pass->input, s.attention_input);
    linear_forward_rotated(pass, &s.to_qkv, rotation(layer, pass, s.qkv, false));
    op_attention(pass->device, &s.attention);

    const int64_t mark = pass->arena->top;
    const Pick input = pick_from(pass, layer->projection.row_kind, DTYPE_F32, width, pass->input);
    pick_forward(pass, &input);
    pick_forward(pass, &s.attended);
    AddNorm norm = norm_op(pass, &layer->mlp_norm, &s.middle, s.mlp_input);
    if (s.projection_dropout.rate > 0) {
        norm.x = s.middle.x;
        norm.dropout = s.projection_dropout;
        norm.residual = input.picked;
        norm = linear_forward_before_sum(pass, &s.projection, norm);
    } else {
        linear_forward_onto(pass, &s.projection, input.picked, s.middle.x);
    }
    linear_norm_input(pass, &s.up, norm);
    pass->arena->top = mark;

    linear_forward(pass, &s.up, s.down.x);
    if (pass->output)
        linear_forward_onto(pass, &s.down, s.middle.x, pass->output);
    else
        linear_save_only(pass, &s.down);
}

/* The op that adds the gradient of a norm's input to `dhidden`. */
static AddNormBackward into_stream(const Pass *pass, const Norm *norm, const NormInput *input,
                                   const void *dy) {
    AddNormBackward op = norm_backward_op(pass, norm, input, dy, pass->dhidden);
    op.dsum_in = pass->dhidden;
    return op;
}

static void backward(const Unit *unit, const Pass *pass) {
    const Layer *layer = unit->layout;
    const Saved s = push_saved(unit, pass);
    const int64_t rows = s.input.rows, width = layer->qkv.in;
    const RowKind kind = layer->projection.row_kind;

    /* In turn the gradient of the MLP's output, of its input, and of the projection's output. */
    void *dbranch = pass->dbranch;
    if (!pass->keeps_dbranch || unit->layer == pass->model->architecture.layers - 1)
        round_to_model_type(pass, s.up.rows * width, pass->dhidden, dbranch);
    linear_pair_backward(pass, &s.up, &s.down, (LinearGradients){.dy = dbranch, .dx = dbranch});
    const Pick dmiddle = pick_from(pass, kind, DTYPE_F32, width, pass->dhidden);
    AddNormBackward second = into_stream(pass, &layer->mlp_norm, &s.middle, dbranch);
    second.dropout = s.projection_dropout;
    second.dsum = dmiddle.picked;
    second.dx = dbranch;
    op_add_norm_backward(pass->device, &second);
    pick_backward(pass, &dmiddle);
    pass->arena->top = s.mlp_mark;

    const Pick dattended =
        pick_from(pass, kind, pass->model->type, width, pass_push(pass, rows, width));
    void *dqkv = pass_push(pass, rows, layer->qkv.out);
    WeightGradients group = {0};
    linear_backward(
        pass, &s.projection,
        (LinearGradients){.dy = dbranch, .dx = dattended.picked, .group = &group, .defers = true});
    pick_backward(pass, &dattended);
    const AttentionBackward attention =
        self_attention_backward_op(pass, &s.attention, dattended.all, dqkv);
    const Rotary back = rotation(layer, pass, dqkv, true);
    op_attention_backward_rotary(pass->device, &attention, &back);
    void *dinput = dattended.all;
    linear_backward(pass, &s.to_qkv, (LinearGradients){.dy = dqkv, .dx = dinput, .group = &group});
    if (layer->norms_input) {
        AddNormBackward first = into_stream(pass, &layer->attention_norm, &s.input, dinput);
        first.dx = pass->keeps_dbranch ? dbranch : NULL;
        op_add_norm_backward(pass->device, &first);
    } else {
        op_convert(pass->device, &(Convert){pass->model->type, DTYPE_F32, rows * width, dinput,
                                            pass->dhidden, .add = true});
    }
}

Unit modernbert_layer_unit(Builder *builder, int index) {
    const Architecture *a = builder->architecture;
    const ModernBertSettings settings = modernbert_settings(a);
    const int64_t width = a->width, inner = a->inner_width;
    const float in_std = a->init_scale, out_std = modernbert_output_std(a);
    Layer *layer = NEW(Layer, 1);
    layer->reach = modernbert_reach(&settings, index);
    layer->window = layer->reach == REACH_LOCAL ? settings.window : 0;
    layer->norms_input = index > 0;

    builder_prefix(builder, "model.layers.%d.", index);
    if (layer->norms_input)
        layer->attention_norm = builder_norm(builder, "attn_norm", width, 1);
    layer->qkv =
        builder_dense(builder, "attn.Wqkv", width, 3 * width, in_std, settings.attention_bias);
    builder_end_attention(builder, index);
    layer->projection =
        builder_dense(builder, "attn.Wo", width, width, out_std, settings.attention_bias);
    layer->mlp_norm = builder_norm(builder, "mlp_norm", width, 1);
    layer->up = builder_dense(builder, "mlp.Wi", width, 2 * inner, in_std, settings.mlp_bias);
    layer->down = builder_dense(builder, "mlp.Wo", inner, width, out_std, settings.mlp_bias);
    layer->projection.y_type = layer->down.y_type = DTYPE_F32;
    /* Only a norm's result is sure to fit e4m3. The GeGLU's ranges from hundredths to thousands. */
    layer->qkv.fp8 = layer->up.fp8 = true;
    if (builder->type == DTYPE_F16)
        layer->down.x_scale = FP16_HEADROOM;
    return encoder_layer_unit(a, index, layer, forward, backward);
}
