/* The two units before DeBERTa's layers. Neither saves anything, as backward can look the rows up
 * again. */
#include "base/alloc.h"
#include "model/deberta/deberta.h"

/* The relative embeddings, which every layer reads: shared = norm(table[bucket of each distance]).
 * The norm is optional. */

typedef struct {
    EmbeddingTable table;
    bool norms;
    Norm norm;
} Relative;

static int64_t count_distances(const Pass *pass) {
    return deberta_distances(&pass->model->architecture, &pass->batch->shape);
}

static void look_up_distances(const Relative *r, const Pass *pass, void *y) {
    gather_rows(pass, pass->model->type, count_distances(pass), r->table.width,
                param_values(pass, r->table.weight), pass->batch->source.buckets.ids, y);
}

/* With no `y`, it stops at the norm's statistics. */
static NormInput norm_distances(const Relative *r, const Pass *pass, void *y) {
    NormInput rows =
        norm_push_input(pass, pass->model->type, count_distances(pass), r->table.width);
    look_up_distances(r, pass, rows.x);
    norm_forward(pass, &r->norm, &rows, y);
    return rows;
}

static void relative_forward(const Unit *unit, const Pass *pass) {
    const Relative *r = unit->layout;
    int64_t mark = pass->arena->top;
    if (!pass->output)
        return;
    if (r->norms)
        norm_distances(r, pass, pass->shared);
    else
        look_up_distances(r, pass, pass->shared);
    pass->arena->top = mark;
}

static void relative_backward(const Unit *unit, const Pass *pass) {
    const Relative *r = unit->layout;
    int64_t rows = count_distances(pass), width = r->table.width;
    void *dy = pass_push(pass, rows, width);
    round_to_model_type(pass, rows * width, pass->shared_gradients, dy);
    if (r->norms) {
        NormInput input = norm_distances(r, pass, NULL);
        norm_backward(pass, &r->norm, &input, dy, dy);
    }
    embedding_backward(pass, &r->table, pass->batch->source.buckets, -1, pass->model->type, rows,
                       dy);
}

static int64_t no_bytes(const Model *model, const BatchShape *shape) {
    return 0;
}

Unit deberta_relative_unit(Builder *builder) {
    const Architecture *a = builder->architecture;
    const DebertaSettings settings = deberta_settings(a);
    Relative *r = NEW(Relative, 1);
    builder_prefix(builder, "%sencoder.", a->family->names.body_prefix);
    r->table = builder_table(builder, "rel_embeddings", deberta_table_rows(settings), a->width,
                             a->init_scale);
    r->norms = settings.norms_relative;
    if (r->norms)
        r->norm = builder_norm(builder, "LayerNorm", a->width, 1);
    return (Unit){.name = "relative embeddings",
                  .layer = -1,
                  .layout = r,
                  .writes_shared = true,
                  .output_bytes = no_bytes,
                  .forward = relative_forward,
                  .backward = relative_backward};
}

/* The tokens' embeddings: output = dropout(norm(projection(word + position + type))). The published
 * models have only the words and the norm. */

typedef struct {
    EmbeddingTable words, positions, types;
    bool projects;
    Linear projection;
    Norm norm;
} Embeddings;

typedef struct {
    LinearCall projection;
    NormInput norm;
} Embedded;

/* Everything but the dropout. With no `y`, it stops at the norm's statistics. */
static Embedded embed(const Embeddings *e, const Pass *pass, void *y) {
    const Batch *batch = pass->batch;
    DType type = pass->model->type;
    int64_t rows = batch->source.rows;

    Embedded s = {.norm = norm_push_input(pass, type, rows, e->norm.width)};
    void *sum = e->projects ? pass_push(pass, rows, e->words.width) : s.norm.x;
    op_gather(pass->device,
              &(Gather){.type = type,
                        .out_type = type,
                        .rows = rows,
                        .width = e->words.width,
                        .from = {{param_values(pass, e->words.weight), batch->source.words.ids},
                                 {param_values(pass, e->positions.weight), batch->positions.ids},
                                 {param_values(pass, e->types.weight), batch->types.ids}},
                        .out = sum});
    if (e->projects) {
        s.projection = linear_call(pass, &e->projection, rows, sum);
        linear_forward(pass, &s.projection, s.norm.x);
    }
    norm_forward(pass, &e->norm, &s.norm, y);
    return s;
}

static void embeddings_forward(const Unit *unit, const Pass *pass) {
    const Embeddings *e = unit->layout;
    int64_t mark = pass->arena->top;
    if (!pass->output)
        return;
    embed(e, pass, pass->output);
    dropout_apply(pass, embeddings_dropout(unit, pass), pass->model->type, pass->batch->source.rows,
                  e->norm.width, pass->output, pass->output);
    pass->arena->top = mark;
}

static void embeddings_backward(const Unit *unit, const Pass *pass) {
    const Embeddings *e = unit->layout;
    const Batch *batch = pass->batch;
    DType type = pass->model->type;
    int64_t rows = batch->source.rows;
    void *dy = pass->dhidden;

    const Embedded s = embed(e, pass, NULL);
    dropout_apply(pass, embeddings_dropout(unit, pass), type, rows, e->norm.width, dy, dy);
    norm_backward(pass, &e->norm, &s.norm, dy, dy);
    void *dsum = e->projects ? s.projection.x : dy;
    if (e->projects)
        linear_backward(pass, &s.projection, (LinearGradients){.dy = dy, .dx = dsum});

    int32_t pad_id = pass->model->architecture.pad_id;
    embedding_backward(pass, &e->words, batch->source.words, pad_id, type, rows, dsum);
    embedding_backward(pass, &e->positions, batch->positions, -1, type, rows, dsum);
    embedding_backward(pass, &e->types, batch->types, -1, type, rows, dsum);
}

Unit deberta_embeddings_unit(Builder *builder) {
    const Architecture *a = builder->architecture;
    int64_t width = a->embedding_width;
    float std = a->init_scale;
    Embeddings *e = NEW(Embeddings, 1);

    e->words = builder_words(builder, a->family->names.words);
    builder_prefix(builder, "%sembeddings.", a->family->names.body_prefix);
    if (deberta_settings(a).absolute_positions)
        e->positions = builder_table(builder, "position_embeddings", a->max_length, width, std);
    if (a->token_types > 0)
        e->types = builder_table(builder, "token_type_embeddings", a->token_types, width, std);
    e->projects = width != a->width;
    if (e->projects)
        e->projection = builder_dense(builder, "embed_proj", width, a->width, std, false);
    e->norm = builder_norm(builder, "LayerNorm", a->width, 1);

    return (Unit){.name = "embeddings",
                  .layer = -1,
                  .layout = e,
                  .output_bytes = model_source_bytes,
                  .forward = embeddings_forward,
                  .backward = embeddings_backward};
}
