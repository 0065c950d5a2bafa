/* The first unit of BERT and its relatives:
 *
 *     output = projection(dropout(norm(word + position + type)))
 *
 * Only ELECTRA has the projection. Nothing is saved, as backward can look the rows up again.
 * For MPNet it also looks up the relative bias that every layer uses. */
#include "base/alloc.h"
#include "model/bert/bert.h"
#include "model/linear.h"

typedef struct {
    EmbeddingTable words, positions, types, buckets;
    Norm norm;
    bool projects;
    Linear projection;
} Embeddings;

/* Everything but the projection. With no `y`, it stops at the norm's statistics. */
static NormInput embed(const Unit *unit, const Pass *pass, void *y) {
    const Embeddings *e = unit->layout;
    const Batch *batch = pass->batch;
    DType type = pass->model->type;
    int64_t rows = batch->source.rows, width = e->norm.width;

    NormInput sum = norm_push_input(pass, type, rows, width);
    op_gather(pass->device,
              &(Gather){.type = type,
                        .out_type = type,
                        .rows = rows,
                        .width = width,
                        .from = {{param_values(pass, e->words.weight), batch->source.words.ids},
                                 {param_values(pass, e->positions.weight), batch->positions.ids},
                                 {param_values(pass, e->types.weight), batch->types.ids}},
                        .out = sum.x});
    norm_forward(pass, &e->norm, &sum, y);
    if (y)
        dropout_apply(pass, embeddings_dropout(unit, pass), type, rows, width, y, y);
    return sum;
}

static void forward(const Unit *unit, const Pass *pass) {
    const Embeddings *e = unit->layout;
    int64_t rows = pass->batch->source.rows;
    int64_t mark = pass->arena->top;
    if (!pass->output)
        return;

    if (bert_has_relative_bias(&pass->model->architecture))
        relative_bias_forward(pass, &e->buckets, &pass->batch->source, pass->shared);
    void *y = e->projects ? pass_push(pass, rows, e->norm.width) : pass->output;
    embed(unit, pass, y);
    if (e->projects) {
        LinearCall projection = linear_call(pass, &e->projection, rows, y);
        linear_forward(pass, &projection, pass->output);
    }
    pass->arena->top = mark;
}

static void backward(const Unit *unit, const Pass *pass) {
    const Embeddings *e = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const Batch *batch = pass->batch;
    DType type = pass->model->type;
    int64_t rows = batch->source.rows, width = e->norm.width;

    void *y = e->projects ? pass_push(pass, rows, width) : NULL;
    NormInput sum = embed(unit, pass, y);
    void *dy = e->projects ? y : pass->dhidden;
    if (e->projects) {
        LinearCall projection = linear_call(pass, &e->projection, rows, y);
        linear_save_only(pass, &projection);
        linear_backward(pass, &projection, (LinearGradients){.dy = pass->dhidden, .dx = dy});
    }
    dropout_apply(pass, embeddings_dropout(unit, pass), type, rows, width, dy, dy);
    norm_backward(pass, &e->norm, &sum, dy, dy);

    int32_t pad_position = bert_first_position(a) - 1;
    embedding_backward(pass, &e->words, batch->source.words, a->pad_id, type, rows, dy);
    embedding_backward(pass, &e->positions, batch->positions, pad_position, type, rows, dy);
    embedding_backward(pass, &e->types, batch->types, -1, type, rows, dy);
    relative_bias_backward(pass, &e->buckets, &batch->source, pass->shared_gradients);
}

Unit bert_embeddings_unit(Builder *builder) {
    const Architecture *a = builder->architecture;
    const TensorNames *names = &a->family->names;
    int64_t width = a->embedding_width, positions = bert_first_position(a) + a->max_length;
    float std = a->init_scale;
    Embeddings *e = NEW(Embeddings, 1);

    e->words = builder_words(builder, names->words);
    builder_prefix(builder, "%sembeddings.", names->body_prefix);
    e->positions = builder_table(builder, "position_embeddings", positions, width, std);
    if (a->token_types > 0)
        e->types = builder_table(builder, "token_type_embeddings", a->token_types, width, std);
    e->norm = builder_norm(builder, "LayerNorm", width, 1);

    builder_prefix(builder, "%s", names->body_prefix);
    e->projects = width != a->width;
    if (e->projects)
        e->projection = builder_linear(builder, "embeddings_project", width, a->width, std);
    if (bert_has_relative_bias(a))
        e->buckets = builder_bias_table(builder, "encoder.relative_attention_bias",
                                        MPNET_BUCKETS.count, a->heads, std);

    return (Unit){.name = "embeddings",
                  .layer = -1,
                  .layout = e,
                  .writes_shared = bert_has_relative_bias(a),
                  .output_bytes = model_source_bytes,
                  .forward = forward,
                  .backward = backward};
}
