/* The units before and after ModernBERT's layers. Neither saves anything, as what their backward
 * needs is cheaper to compute again than to hold. */
#include "base/alloc.h"
#include "model/layers.h"
#include "model/modernbert/modernbert.h"

/* The embeddings: output = dropout(norm(word)). */

typedef struct {
    EmbeddingTable words;
    Norm norm;
} Embeddings;

static Dropout dropout(const Unit *unit, const Pass *pass) {
    const float rate = pass->model->architecture.dropout.embedding;
    return unit_dropout(unit, pass, 0, pass->batch->source.keys, rate);
}

/* With no `y`, it stops at the norm's statistics. */
static NormInput embed(const Embeddings *e, const Pass *pass, void *y) {
    const Tokens *tokens = &pass->batch->source;
    const NormInput words = norm_push_input(pass, pass->model->type, tokens->rows, e->norm.width);
    gather_rows(pass, words.type, tokens->rows, e->norm.width, param_values(pass, e->words.weight),
                tokens->words.ids, words.x);
    norm_forward(pass, &e->norm, &words, y);
    return words;
}

static void embeddings_forward(const Unit *unit, const Pass *pass) {
    const Embeddings *e = unit->layout;
    const DType type = pass->model->type;
    const int64_t rows = pass->batch->source.rows, width = e->norm.width, mark = pass->arena->top;
    if (!pass->output)
        return;

    void *y = pass_push(pass, rows, width);
    embed(e, pass, y);
    dropout_apply(pass, dropout(unit, pass), type, rows, width, y, y);
    op_convert(pass->device,
               &(Convert){type, DTYPE_F32, rows * width, y, pass->output, .add = false});
    pass->arena->top = mark;
}

static void embeddings_backward(const Unit *unit, const Pass *pass) {
    const Embeddings *e = unit->layout;
    const Tokens *tokens = &pass->batch->source;
    const DType type = pass->model->type;
    const int64_t rows = tokens->rows, width = e->norm.width;

    const NormInput words = embed(e, pass, NULL);
    void *dy = pass_push(pass, rows, width);
    round_to_model_type(pass, rows * width, pass->dhidden, dy);
    dropout_apply(pass, dropout(unit, pass), type, rows, width, dy, dy);
    norm_backward(pass, &e->norm, &words, dy, dy);
    embedding_backward(pass, &e->words, tokens->words, pass->model->architecture.pad_id, type, rows,
                       dy);
}

Unit modernbert_embeddings_unit(Builder *builder) {
    const Architecture *a = builder->architecture;
    Embeddings *e = NEW(Embeddings, 1);
    e->words = builder_words(builder, a->family->names.words);
    e->norm = builder_norm(builder, "model.embeddings.norm", a->width, 1);
    return (Unit){.name = "embeddings",
                  .layer = -1,
                  .layout = e,
                  .output_bytes = model_source_bytes,
                  .forward = embeddings_forward,
                  .backward = embeddings_backward};
}

/* The final norm, which turns the fp32 stream into the head's input. */

static NormInput push_stream(const Pass *pass) {
    return norm_input_at(pass, DTYPE_F32, pass_rows(pass, pass->model->output_rows), pass->input);
}

static int64_t normed_bytes(const Model *model, const BatchShape *shape) {
    return model_rows(model, shape, model->output_rows) * model->architecture.width *
           dtype_size(model->type);
}

static void final_norm_forward(const Unit *unit, const Pass *pass) {
    const int64_t mark = pass->arena->top;
    if (!pass->output)
        return;
    const NormInput stream = push_stream(pass);
    norm_forward(pass, unit->layout, &stream, pass->output);
    pass->arena->top = mark;
}

/* The gradient grows wider in `dhidden`, where one row would overwrite the next before that is
 * read. So it is copied out first. */
static void final_norm_backward(const Unit *unit, const Pass *pass) {
    const int64_t bytes = normed_bytes(pass->model, &pass->batch->shape);
    const NormInput stream = push_stream(pass);
    void *dy = arena_push(pass->arena, bytes);
    device_copy(pass->device, STREAM_COMPUTE, dy, pass->dhidden, bytes);
    norm_forward(pass, unit->layout, &stream, NULL);
    norm_backward(pass, unit->layout, &stream, dy, pass->dhidden);
}

Unit modernbert_final_norm_unit(Builder *builder) {
    Norm *norm = NEW(Norm, 1);
    *norm = builder_norm(builder, "model.final_norm", builder->architecture->width, 1);
    return (Unit){.name = "final norm",
                  .layer = -1,
                  .layout = norm,
                  .ends_residual = true,
                  .output_bytes = normed_bytes,
                  .forward = final_norm_forward,
                  .backward = final_norm_backward};
}
