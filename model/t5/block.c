/* One block of T5's encoder or decoder. Each of its branches reads the normed stream and adds to
 * it:
 *
 *     stream += dropout(self_out(attention(qkv(norm(stream)))))
 *     stream += dropout(cross_out(attention(query(norm(stream)), kv(encoded))))    decoder only
 *     stream += dropout(down(dropout(f(up(norm(stream))))))
 *
 * One op does a branch's sum and the next branch's norm. */
#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "model/decoding.h"
#include "model/linear.h"
#include "model/t5/t5.h"

typedef struct {
    T5Stack stack;
    int index; /* in its stack */
    Norm self_norm, cross_norm, feed_norm;
    Linear qkv, self_out;
    Linear query, kv, cross_out;
    Linear up, down;
} Block;

/* Where a branch starts. */
typedef struct {
    const Norm *norm;
    NormInput stream; /* the branch before writes here, and the sum replaces its result */
    Dropout dropout;  /* of that result */
    void *normed;
    int64_t mark; /* the arena's height below this branch's tensors */
} Fork;

/* What forward leaves for backward, in the order of pushing. */
typedef struct {
    Fork self;
    LinearCall to_qkv;
    void *qkv;
    Attention self_attention;
    LinearCall self_out;

    Fork cross;
    LinearCall to_query, to_kv;
    void *query, *kv;
    Attention cross_attention;
    LinearCall cross_out;

    Fork feed;
    LinearCall up, down;
    Dropout output_dropout;
} Saved;

enum { SITE_SELF, SITE_CROSS, SITE_CROSS_FORK, SITE_FEED_FORK, SITE_HIDDEN, SITE_OUTPUT };

static Dropout dropout(const Unit *unit, const Pass *pass, int site) {
    const Block *block = unit->layout;
    const DropoutRates *rates = &pass->model->architecture.dropout;
    float rate = site == SITE_SELF || site == SITE_CROSS ? rates->attention : rates->hidden;
    return unit_dropout(unit, pass, site, t5_tokens(pass, block->stack)->keys, rate);
}

static Fork push_fork(const Pass *pass, const Norm *norm, int64_t rows, Dropout dropout) {
    Fork fork = {.norm = norm, .dropout = dropout, .mark = pass->arena->top};
    fork.normed = pass_push(pass, rows, norm->width);
    fork.stream = norm_push_input(pass, DTYPE_F32, rows, norm->width);
    return fork;
}

static Attention push_cross_attention(const Pass *pass, const void *query, const void *kv) {
    const Tokens *source = &pass->batch->source, *target = &pass->batch->target;
    int64_t width = attention_width(&pass->model->architecture);

    Attention attention = self_attention_push(pass, target, query);
    attention.q_stride = width;
    attention.k_rows = source->rows;
    attention.longest_k = source->longest;
    attention.k_begin = source->offsets;
    attention.k_end = source->offsets + 1;
    attention.k = kv;
    attention.v = dtype_at(attention.type, kv, width);
    attention.kv_stride = 2 * width;
    return attention;
}

static Saved push_saved(const Unit *unit, const Pass *pass) {
    const Block *block = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const Decoding *decoding = pass->batch->decoding;
    const Tokens *tokens = t5_tokens(pass, block->stack);
    int64_t rows = tokens->rows;
    Saved s = {0};

    s.self.norm = &block->self_norm;
    s.self.stream = norm_input_at(pass, DTYPE_F32, rows, pass->input);
    s.self.normed = pass_push(pass, rows, a->width);
    s.to_qkv = linear_call(pass, &block->qkv, rows, s.self.normed);
    s.qkv = pass_push(pass, rows, block->qkv.out);
    s.self_attention = self_attention_push(pass, tokens, s.qkv);
    s.self_attention.causal = block->stack == T5_DECODER;
    s.self_attention.bias = t5_shared(pass).bias[block->stack];
    s.self_attention.dropout = dropout(unit, pass, SITE_SELF);
    s.self_out = linear_call(pass, &block->self_out, rows, s.self_attention.out);

    if (block->stack == T5_DECODER) {
        s.cross = push_fork(pass, &block->cross_norm, rows, dropout(unit, pass, SITE_CROSS_FORK));
        s.to_query = linear_call(pass, &block->query, rows, s.cross.normed);
        s.to_kv = linear_call(pass, &block->kv, pass->batch->source.rows, t5_shared(pass).encoded);
        s.query = pass_push(pass, rows, block->query.out);
        s.kv = decoding ? decoding->cross_cache[block->index]
                        : pass_push(pass, pass->batch->source.rows, block->kv.out);
        s.cross_attention = push_cross_attention(pass, s.query, s.kv);
        s.cross_attention.dropout = dropout(unit, pass, SITE_CROSS);
        s.cross_out = linear_call(pass, &block->cross_out, rows, s.cross_attention.out);
    }

    s.feed = push_fork(pass, &block->feed_norm, rows, dropout(unit, pass, SITE_FEED_FORK));
    s.up = linear_call(pass, &block->up, rows, s.feed.normed);
    linear_add_activation(pass, &s.up,
                          (Activation){.kind = a->activation,
                                       .gated = a->gated,
                                       .dropout = dropout(unit, pass, SITE_HIDDEN),
                                       .scale = block->down.x_scale / block->up.y_scale});
    s.down = linear_call_after(pass, &block->down, &s.up);
    s.output_dropout = dropout(unit, pass, SITE_OUTPUT);
    return s;
}

/* Ends the branch that started at `before` with its layer `out`, and returns the op that starts the
 * next. Generation has no dropout, so there the matmul adds to the stream, which leaves less for
 * the norm to do. */
static AddNorm end_branch(const Pass *pass, const LinearCall *out, const Fork *before,
                          const Fork *fork) {
    AddNorm op = norm_op(pass, fork->norm, &fork->stream, fork->normed);
    if (pass->batch->decoding) {
        linear_forward_onto(pass, out, before->stream.x, fork->stream.x);
        return op;
    }
    op.x = fork->stream.x;
    op.dropout = fork->dropout;
    op.residual = before->stream.x;
    return linear_forward_before_sum(pass, out, op);
}

/* What both attentions have in common in a step of generation. */
static CachedAttention cached_like(const Attention *attention, void *cache, int32_t group_size) {
    return (CachedAttention){.type = attention->type,
                             .groups = (int32_t)(attention->q_rows / group_size),
                             .group_size = group_size,
                             .heads = attention->heads,
                             .head_size = attention->head_size,
                             .q = attention->q,
                             .q_stride = attention->q_stride,
                             .cache = cache,
                             .bias = attention->bias,
                             .longest_k = attention->longest_k,
                             .out = attention->out};
}

static void attend_to_self(const Pass *pass, const Block *block, const Attention *attention) {
    const Decoding *decoding = pass->batch->decoding;
    if (!decoding || block->stack == T5_ENCODER) {
        op_attention(pass->device, attention);
        return;
    }
    CachedAttention op = cached_like(attention, decoding->self_cache[block->index], 1);
    op.k_begin = decoding->search->batch.history_begin;
    op.k_end = decoding->search->batch.history_end;
    op.k_rows = decoding->search->history;
    op.newest = attention->k;
    op.cache_is_settled = true;
    op_cached_attention(pass->device, &op);
}

static void attend_to_source(const Pass *pass, const Saved *s) {
    const Decoding *decoding = pass->batch->decoding;
    if (!decoding || decoding->is_first_step)
        linear_forward(pass, &s->to_kv, s->kv);
    if (!decoding) {
        op_attention(pass->device, &s->cross_attention);
        return;
    }
    CachedAttention op = cached_like(&s->cross_attention, s->kv, decoding->search->options.beams);
    op.k_begin = decoding->search->batch.source_begin;
    op.k_end = decoding->search->batch.source_end;
    op.cache_is_settled = !decoding->is_first_step;
    op_cached_attention(pass->device, &op);
}

static void forward(const Unit *unit, const Pass *pass) {
    const Block *block = unit->layout;
    bool decoder = block->stack == T5_DECODER;
    int64_t rows = t5_tokens(pass, block->stack)->rows;
    Saved s = push_saved(unit, pass);

    linear_norm_input(pass, &s.to_qkv, norm_op(pass, s.self.norm, &s.self.stream, s.self.normed));
    linear_forward(pass, &s.to_qkv, s.qkv);
    attend_to_self(pass, block, &s.self_attention);
    AddNorm next = end_branch(pass, &s.self_out, &s.self, decoder ? &s.cross : &s.feed);

    if (decoder) {
        linear_norm_input(pass, &s.to_query, next);
        linear_forward(pass, &s.to_query, s.query);
        attend_to_source(pass, &s);
        next = end_branch(pass, &s.cross_out, &s.cross, &s.feed);
    }

    linear_norm_input(pass, &s.up, next);
    linear_forward(pass, &s.up, s.down.x);
    if (!pass->output) {
        linear_save_only(pass, &s.down);
        return;
    }
    if (pass->batch->decoding) {
        linear_forward_onto(pass, &s.down, s.feed.stream.x, pass->output);
        return;
    }
    const AddNorm sum = {.type = pass->model->type,
                         .sum_type = DTYPE_F32,
                         .rows = rows,
                         .width = block->down.out,
                         .x = pass->output,
                         .dropout = s.output_dropout,
                         .residual = s.feed.stream.x,
                         .sum = pass->output};
    const AddNorm rest = linear_forward_before_sum(pass, &s.down, sum);
    if (rest.x)
        op_add_norm(pass->device, &rest);
}

/* Each branch finds the gradient of its result in `dbranch`, and leaves that of its input there. */

/* The op that adds the gradient of a branch's input to `dhidden`. */
static AddNormBackward into_stream(const Pass *pass, const Fork *fork) {
    AddNormBackward op =
        norm_backward_op(pass, fork->norm, &fork->stream, pass->dbranch, pass->dhidden);
    op.dsum_in = pass->dhidden;
    return op;
}

/* Leaves a branch, and pops it, for the one before. */
static void fork_backward(const Pass *pass, const Fork *fork) {
    AddNormBackward op = into_stream(pass, fork);
    op.dropout = fork->dropout;
    op.dx = pass->dbranch;
    op_add_norm_backward(pass->device, &op);
    pass->arena->top = fork->mark;
}

static void feed_forward_backward(const Pass *pass, const Block *block, const Saved *s) {
    const Architecture *a = &pass->model->architecture;
    const int blocks = block->stack == T5_DECODER ? a->decoder_layers : a->layers;
    void *dbranch = pass->dbranch;
    if (!pass->keeps_dbranch || block->index == blocks - 1)
        op_add_norm_backward(pass->device, &(AddNormBackward){.type = pass->model->type,
                                                              .sum_type = DTYPE_F32,
                                                              .rows = s->self.stream.rows,
                                                              .width = block->down.out,
                                                              .dsum_in = pass->dhidden,
                                                              .dropout = s->output_dropout,
                                                              .dx = dbranch});
    linear_pair_backward(pass, &s->up, &s->down, (LinearGradients){.dy = dbranch, .dx = dbranch});
}

static void cross_backward(const Pass *pass, const Block *block, const Saved *s) {
    const Attention *attention = &s->cross_attention;
    int64_t rows = attention->q_rows, source_rows = attention->k_rows, width = block->query.out;
    void *dattended = pass_push(pass, rows, width);
    void *dquery = pass_push(pass, rows, width);
    void *dkv = pass_push(pass, source_rows, 2 * width);
    void *scratch = arena_push(pass->arena, attention_scratch_bytes(attention));

    WeightGradients group = {0};
    linear_backward(
        pass, &s->cross_out,
        (LinearGradients){.dy = pass->dbranch, .dx = dattended, .group = &group, .defers = true});
    op_attention_backward(pass->device,
                          &(AttentionBackward){.forward = *attention,
                                               .dout = dattended,
                                               .dq = dquery,
                                               .dk = dkv,
                                               .dv = dtype_at(attention->type, dkv, width),
                                               .scratch = scratch});
    linear_backward(pass, &s->to_kv,
                    (LinearGradients){.dy = dkv,
                                      .dx = t5_shared_gradients(pass).encoded,
                                      .adds_to_dx = true,
                                      .dx_in_fp32 = true,
                                      .group = &group,
                                      .defers = true});
    linear_backward(pass, &s->to_query,
                    (LinearGradients){.dy = dquery, .dx = pass->dbranch, .group = &group});
}

static void self_backward(const Pass *pass, const Block *block, const Saved *s) {
    int64_t rows = s->self_attention.q_rows;
    void *dattended = pass_push(pass, rows, block->self_out.in);
    void *dqkv = pass_push(pass, rows, block->qkv.out);

    WeightGradients group = {0};
    linear_backward(
        pass, &s->self_out,
        (LinearGradients){.dy = pass->dbranch, .dx = dattended, .group = &group, .defers = true});
    self_attention_backward(pass, &s->self_attention, dattended, dqkv,
                            t5_shared_gradients(pass).bias[block->stack]);
    linear_backward(pass, &s->to_qkv,
                    (LinearGradients){.dy = dqkv, .dx = pass->dbranch, .group = &group});
}

static void backward(const Unit *unit, const Pass *pass) {
    const Block *block = unit->layout;
    const Saved s = push_saved(unit, pass);

    feed_forward_backward(pass, block, &s);
    fork_backward(pass, &s.feed);
    if (block->stack == T5_DECODER) {
        cross_backward(pass, block, &s);
        fork_backward(pass, &s.cross);
    }
    self_backward(pass, block, &s);

    AddNormBackward first = into_stream(pass, &s.self);
    if (pass->keeps_dbranch && block->index > 0) {
        first.dropout = dropout(unit - 1, pass, SITE_OUTPUT);
        first.dx = pass->dbranch;
    }
    op_add_norm_backward(pass->device, &first);
}

Unit t5_block_unit(Builder *builder, T5Stack stack, int index) {
    const Architecture *a = builder->architecture;
    const char *side = t5_stack_name(stack);
    bool decoder = stack == T5_DECODER;
    int64_t width = a->width, inner = a->inner_width, attended = attention_width(a);
    float wide = a->init_scale / sqrtf((float)width);
    float out = a->init_scale / sqrtf((float)attended);
    /* T5 does not scale its attention logits; it starts the queries small instead. */
    FusedPart qkv[] = {{"q", wide / sqrtf((float)a->head_size)}, {"k", wide}, {"v", wide}};
    FusedPart gates[] = {{"wi_0", wide}, {"wi_1", wide}};
    Block *block = NEW(Block, 1);
    block->stack = stack;
    block->index = index;

    builder_prefix(builder, "%s.block.%d.layer.0.", side, index);
    block->self_norm = builder_norm(builder, "layer_norm", width, a->init_scale);
    builder_prefix(builder, "%s.block.%d.layer.0.SelfAttention.", side, index);
    block->qkv = builder_fused_linear(builder, qkv, 3, width, attended);
    block->self_out = builder_linear(builder, "o", attended, width, out);

    if (decoder) {
        builder_prefix(builder, "decoder.block.%d.layer.1.", index);
        block->cross_norm = builder_norm(builder, "layer_norm", width, a->init_scale);
        builder_prefix(builder, "decoder.block.%d.layer.1.EncDecAttention.", index);
        block->query = builder_fused_linear(builder, qkv, 1, width, attended);
        builder->row_kind = ROWS_OF_SOURCE;
        block->kv = builder_fused_linear(builder, qkv + 1, 2, width, attended);
        builder->row_kind = ROWS_OF_TARGET;
        block->cross_out = builder_linear(builder, "o", attended, width, out);
    }

    builder_prefix(builder, "%s.block.%d.layer.%d.", side, index, decoder ? 2 : 1);
    block->feed_norm = builder_norm(builder, "layer_norm", width, a->init_scale);
    builder_prefix(builder, "%s.block.%d.layer.%d.DenseReluDense.", side, index, decoder ? 2 : 1);
    block->up = a->gated ? builder_fused_linear(builder, gates, 2, width, inner)
                         : builder_linear(builder, "wi", width, inner, wide);
    block->down = builder_linear(builder, "wo", inner, width, a->init_scale / sqrtf((float)inner));

    block->self_out.y_type = block->cross_out.y_type = block->down.y_type = DTYPE_F32;
    /* Only a norm's result is sure to fit e4m3: the activation's reaches thousands. A decoder
     * seldom has enough rows to pay for the copies of its weights. */
    block->qkv.fp8 = block->up.fp8 = !decoder;
    if (builder->type == DTYPE_F16) {
        block->down.x_scale = FP16_HEADROOM;
        /* A ReLU commutes with the scale, so its input gets the room too. */
        if (a->activation == ACTIVATION_RELU && !a->gated)
            block->up.y_scale = FP16_HEADROOM;
    }

    Unit unit = {.layer = decoder ? a->layers + index : index,
                 .layout = block,
                 .output_bytes = decoder ? model_target_bytes : model_source_bytes,
                 .forward = forward,
                 .backward = backward};
    (void)snprintf(unit.name, sizeof unit.name, "%s layer %d", side, index);
    return unit;
}
