/* The units before and after T5's two stacks of blocks. Only the head saves anything: what the
 * backward of the others needs is cheaper to compute again than to hold through the whole model. */
#include <math.h>
#include <stdio.h>

#include "base/alloc.h"
#include "model/decoding.h"
#include "model/heads/vocabulary.h"
#include "model/t5/t5.h"

T5Shared t5_shared_at(const Model *model, const BatchShape *shape, DType encoded_type, void *base) {
    const Architecture *a = &model->architecture;
    Arena arena = {.base = base, .capacity = INT64_MAX};
    T5Shared shared;
    shared.encoded = arena_matrix(&arena, encoded_type, shape->tokens, a->width);
    shared.bias[T5_ENCODER] =
        arena_matrix(&arena, DTYPE_F32, distance_count(shape->longest), a->heads);
    shared.bias[T5_DECODER] =
        arena_matrix(&arena, DTYPE_F32, distance_count(shape->longest_target), a->heads);
    shared.bytes = arena.top;
    return shared;
}

static int64_t no_bytes(const Model *model, const BatchShape *shape) {
    return 0;
}

/* Each of these units has one dropout. */
static Dropout dropout(const Unit *unit, const Pass *pass, T5Stack stack) {
    float rate = pass->model->architecture.dropout.hidden;
    return unit_dropout(unit, pass, 0, t5_tokens(pass, stack)->keys, rate);
}

/* The embeddings of a stack: output = dropout(word). They also look up the stack's relative bias,
 * which Hugging Face keeps in the first block and every block uses. */

typedef struct {
    T5Stack stack;
    EmbeddingTable words, buckets;
} Embeddings;

static void embeddings_forward(const Unit *unit, const Pass *pass) {
    const Embeddings *e = unit->layout;
    const Tokens *tokens = t5_tokens(pass, e->stack);
    int64_t width = pass->model->architecture.width;
    if (!pass->output)
        return;

    const Decoding *decoding = pass->batch->decoding;
    if (!decoding || decoding->is_first_step)
        relative_bias_forward(pass, &e->buckets, tokens, t5_shared(pass).bias[e->stack]);
    op_gather(pass->device,
              &(Gather){.type = pass->model->type,
                        .out_type = DTYPE_F32,
                        .rows = tokens->rows,
                        .width = width,
                        .from = {{param_values(pass, e->words.weight), tokens->words.ids}},
                        .out = pass->output});
    dropout_apply(pass, dropout(unit, pass, e->stack), DTYPE_F32, tokens->rows, width, pass->output,
                  pass->output);
}

static void embeddings_backward(const Unit *unit, const Pass *pass) {
    const Embeddings *e = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const Tokens *tokens = t5_tokens(pass, e->stack);

    dropout_apply(pass, dropout(unit, pass, e->stack), DTYPE_F32, tokens->rows, a->width,
                  pass->dhidden, pass->dhidden);
    embedding_backward(pass, &e->words, tokens->words, -1, DTYPE_F32, tokens->rows, pass->dhidden);
    relative_bias_backward(pass, &e->buckets, tokens, t5_shared_gradients(pass).bias[e->stack]);
}

Unit t5_embeddings_unit(Builder *builder, T5Stack stack) {
    const Architecture *a = builder->architecture;
    Embeddings *e = NEW(Embeddings, 1);
    e->stack = stack;
    e->words = builder_words(builder, a->family->names.words);
    builder_prefix(builder, "%s.block.0.layer.0.SelfAttention.", t5_stack_name(stack));
    e->buckets =
        builder_bias_table(builder, "relative_attention_bias", t5_settings(a).buckets.count,
                           a->heads, a->init_scale / sqrtf((float)a->width));

    Unit unit = {.layer = -1,
                 .layout = e,
                 .writes_shared = true,
                 .output_bytes = stack == T5_DECODER ? model_target_bytes : model_source_bytes,
                 .forward = embeddings_forward,
                 .backward = embeddings_backward};
    (void)snprintf(unit.name, sizeof unit.name, "%s embeddings", t5_stack_name(stack));
    return unit;
}

/* Both stacks end in y = dropout(norm(input)). */

static NormInput push_stream(const Pass *pass, T5Stack stack) {
    return norm_input_at(pass, DTYPE_F32, t5_tokens(pass, stack)->rows, pass->input);
}

static void finish_forward(const Unit *unit, const Pass *pass, T5Stack stack, const Norm *norm,
                           const NormInput *stream, void *y) {
    norm_forward(pass, norm, stream, y);
    dropout_apply(pass, dropout(unit, pass, stack), pass->model->type, stream->rows, norm->width, y,
                  y);
}

static void finish_backward(const Unit *unit, const Pass *pass, T5Stack stack, const Norm *norm,
                            const NormInput *stream, void *dy) {
    dropout_apply(pass, dropout(unit, pass, stack), pass->model->type, stream->rows, norm->width,
                  dy, dy);
    norm_backward(pass, norm, stream, dy, pass->dhidden);
}

/* The end of the encoder, whose result goes to `shared` and not to the next unit. */

static void encoder_end_forward(const Unit *unit, const Pass *pass) {
    int64_t mark = pass->arena->top;
    NormInput stream = push_stream(pass, T5_ENCODER);
    finish_forward(unit, pass, T5_ENCODER, unit->layout, &stream, t5_shared(pass).encoded);
    pass->arena->top = mark;
}

static void encoder_end_backward(const Unit *unit, const Pass *pass) {
    const Norm *norm = unit->layout;
    NormInput stream = push_stream(pass, T5_ENCODER);
    norm_forward(pass, norm, &stream, NULL);
    void *dencoded = pass_push(pass, stream.rows, norm->width);
    round_to_model_type(pass, stream.rows * norm->width, t5_shared_gradients(pass).encoded,
                        dencoded);
    finish_backward(unit, pass, T5_ENCODER, norm, &stream, dencoded);
}

Unit t5_encoder_end_unit(Builder *builder) {
    const Architecture *a = builder->architecture;
    Norm *norm = NEW(Norm, 1);
    *norm = builder_norm(builder, "encoder.final_layer_norm", a->width, a->init_scale);
    return (Unit){.name = "encoder output",
                  .layer = -1,
                  .layout = norm,
                  .writes_shared = true,
                  .output_bytes = no_bytes,
                  .forward = encoder_end_forward,
                  .backward = encoder_end_backward};
}

/* The end of the decoder, and the logits. */

typedef struct {
    Norm norm;
    Linear logits;
} Head;

typedef struct {
    void *decoded; /* the loss replaces it with its gradient */
    NormInput stream;
} HeadSaved;

static HeadSaved push_head_saved(const Head *head, const Pass *pass) {
    void *decoded = pass_push(pass, pass->batch->target.rows, head->norm.width);
    return (HeadSaved){decoded, push_stream(pass, T5_DECODER)};
}

static void head_forward(const Unit *unit, const Pass *pass) {
    const Head *head = unit->layout;
    const Decoding *decoding = pass->batch->decoding;
    HeadSaved s = push_head_saved(head, pass);
    finish_forward(unit, pass, T5_DECODER, &head->norm, &s.stream, s.decoded);
    if (decoding)
        vocabulary_next_tokens(pass, &head->logits, s.stream.rows, s.decoded, decoding->search);
}

static void head_loss(const Unit *unit, const Pass *pass) {
    const Head *head = unit->layout;
    HeadSaved s = push_head_saved(head, pass);
    vocabulary_loss(pass, &head->logits, s.stream.rows, s.decoded, NULL);
}

static void head_backward(const Unit *unit, const Pass *pass) {
    const Head *head = unit->layout;
    HeadSaved s = push_head_saved(head, pass);
    finish_backward(unit, pass, T5_DECODER, &head->norm, &s.stream, s.decoded);
}

static Unit build_head(Builder *builder) {
    const Architecture *a = builder->architecture;
    const TensorNames *names = &a->family->names;
    Head *head = NEW(Head, 1);
    head->norm = builder_norm(builder, "decoder.final_layer_norm", a->width, a->init_scale);
    const EmbeddingTable table =
        a->tied_output
            ? builder_words(builder, names->words)
            : builder_table(builder, names->output, a->vocabulary, a->width, a->init_scale);
    head->logits = builder_logits(builder, table, (Param){0});
    if (t5_settings(a).scaled_output)
        head->logits.scale = 1 / sqrtf((float)a->width);
    return (Unit){.name = "vocabulary head",
                  .layer = -1,
                  .layout = head,
                  .output_bytes = no_bytes,
                  .forward = head_forward,
                  .loss = head_loss,
                  .backward = head_backward};
}

static int64_t logit_width(const Architecture *architecture) {
    return architecture->vocabulary;
}

static int64_t label_count(const Model *model, const Example *example) {
    return example->target_length;
}

static void carve_labels(const Model *model, Arena *blob, Batch *batch) {
    batch->labels = BLOB_ARRAY(blob, int32_t, batch->shape.target_tokens);
}

static void pack_labels(const Model *model, const Example *examples, const Batch *batch) {
    int32_t *labels = blob_writable(batch->labels);
    for (const Example *example = examples; example < examples + batch->shape.sequences; example++)
        for (int32_t t = 0; t < t5_target_rows(model, example); t++)
            *labels++ = t < example->target_length ? example->targets[t] : -1;
}

const HeadKind T5_HEAD = {
    .build = build_head,
    .logit_width = logit_width,
    .target_rows = t5_target_rows,
    .label_count = label_count,
    .carve = carve_labels,
    .pack = pack_labels,
};
