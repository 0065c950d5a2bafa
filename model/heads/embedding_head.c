/* The head that makes one fp32 embedding of each sequence:
 *
 *     embedding = normalize(dense(...dense(pool(hidden))))
 *
 * Its loss is over a whole step, so it is not computed here: see model/heads/similarity_loss.h. */
#include "base/alloc.h"
#include "model/linear.h"

typedef struct {
    Linear dense[MOST_DENSE_MODULES];
} Head;

typedef struct {
    Pool pool;
    int dense_count;
    float *embeddings;
    LinearCall dense[MOST_DENSE_MODULES];
    /* The pooled rows, and then each Dense module's output, in the model's type. Without a Dense
     * module there are none, as pooling then writes the embeddings itself. */
    void *features[MOST_DENSE_MODULES + 1];
} Saved;

static int64_t embedding_width(const Architecture *a) {
    return width_after_dense(&a->embedding, a->width, a->embedding.dense_count);
}

static Saved push_saved(const Unit *unit, const Pass *pass) {
    const Head *head = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const int32_t rows = pass->batch->shape.sequences;
    Saved s = {.dense_count = a->embedding.dense_count,
               .embeddings = pass->training ? pass->batch->embeddings : pass->output};
    if (s.dense_count > 0)
        s.features[0] = pass_push(pass, rows, a->width);
    for (int i = 0; i < s.dense_count; i++) {
        const DenseModule *module = &a->embedding.dense[i];
        s.dense[i] = linear_call(pass, &head->dense[i], rows, s.features[i]);
        if (module->activates)
            linear_add_activation(pass, &s.dense[i], (Activation){.kind = module->activation});
        s.features[i + 1] = pass_push(pass, rows, module->out);
    }
    s.pool = (Pool){.type = pass->model->type,
                    .y_type = s.dense_count > 0 ? pass->model->type : DTYPE_F32,
                    .sequences = rows,
                    .width = a->width,
                    .begin = pass->batch->pooled_begin,
                    .end = pass->batch->pooled_end,
                    .x = pass->input,
                    .y = s.dense_count > 0 ? s.features[0] : s.embeddings};
    return s;
}

static void forward(const Unit *unit, const Pass *pass) {
    const Architecture *a = &pass->model->architecture;
    const Saved s = push_saved(unit, pass);
    const int64_t rows = s.pool.sequences, width = embedding_width(a);
    op_pool(pass->device, &s.pool);
    for (int i = 0; i < s.dense_count; i++)
        linear_forward(pass, &s.dense[i], s.features[i + 1]);
    if (s.dense_count > 0)
        op_convert(pass->device, &(Convert){.from_type = pass->model->type,
                                            .to_type = DTYPE_F32,
                                            .count = rows * width,
                                            .from = s.features[s.dense_count],
                                            .to = s.embeddings});
    /* Every loss compares cosines, which normalizing does not change, so training leaves it out. */
    if (a->embedding.normalizes && !pass->training)
        op_normalize(
            pass->device,
            &(Normalize){.rows = rows, .width = width, .x = s.embeddings, .y = s.embeddings});
}

/* The step's loss has been taken by now, and its gradient is in pass->batch->dembeddings. */
static void loss(const Unit *unit, const Pass *pass) {}

static void backward(const Unit *unit, const Pass *pass) {
    const Saved s = push_saved(unit, pass);
    if (s.dense_count > 0)
        round_to_model_type(pass, s.pool.sequences * embedding_width(&pass->model->architecture),
                            pass->batch->dembeddings, s.features[s.dense_count]);
    for (int i = s.dense_count - 1; i >= 0; i--)
        linear_backward(pass, &s.dense[i],
                        (LinearGradients){.dy = s.features[i + 1], .dx = s.features[i]});
    const bool picked = pass->model->output_rows == ROWS_PICKED;
    op_pool_backward(
        pass->device,
        &(PoolBackward){.forward = s.pool,
                        .offsets = picked ? s.pool.begin : pass->batch->source.offsets,
                        .dy = s.dense_count > 0 ? s.features[0] : pass->batch->dembeddings,
                        .dx = pass->dhidden});
}

static int64_t output_bytes(const Model *model, const BatchShape *shape) {
    return shape->sequences * embedding_width(&model->architecture) * (int64_t)sizeof(float);
}

static Unit build(Builder *builder) {
    const Architecture *a = builder->architecture;
    Head *head = NEW(Head, 1);
    builder->row_kind = ROWS_OF_SEQUENCES;
    builder->takes_no_adapters = true; /* Dense modules lie outside the model that PEFT adapts */
    for (int i = 0; i < a->embedding.dense_count; i++) {
        const DenseModule *module = &a->embedding.dense[i];
        builder_prefix(builder, "%s.", dense_module_name(i));
        head->dense[i] =
            builder_dense(builder, "linear", width_after_dense(&a->embedding, a->width, i),
                          module->out, a->init_scale, module->has_bias);
    }
    return (Unit){.name = "pooling",
                  .layer = -1,
                  .layout = head,
                  .output_bytes = output_bytes,
                  .forward = forward,
                  .loss = loss,
                  .backward = backward};
}

static int64_t label_count(const Model *model, const Example *example) {
    return 1;
}

static bool picks_rows(const Architecture *architecture) {
    return architecture->embedding.pools_cls;
}

/* With one picked row for each sequence, the beginnings also serve as the sequences' offsets. */
static void carve(const Model *model, Arena *blob, Batch *batch) {
    batch->pooled_begin = BLOB_ARRAY(blob, int32_t, batch->shape.sequences + 1);
    batch->pooled_end = BLOB_ARRAY(blob, int32_t, batch->shape.sequences);
}

static void pack(const Model *model, const Example *texts, const Batch *batch) {
    const EmbeddingSettings *settings = &model->architecture.embedding;
    const int32_t *offsets = batch->source.offsets;
    for (int32_t i = 0; i < batch->shape.sequences; i++) {
        const int32_t begin = offsets[i] + (settings->skips_prompt ? *texts[i].prompt_lengths : 0);
        if (settings->pools_cls)
            blob_writable(batch->picked.rows)[i] = begin;
        blob_writable(batch->pooled_begin)[i] = settings->pools_cls ? i : begin;
        blob_writable(batch->pooled_end)[i] = settings->pools_cls ? i + 1 : offsets[i + 1];
    }
    blob_writable(batch->pooled_begin)[batch->shape.sequences] = batch->shape.sequences;
}

const HeadKind EMBEDDING_HEAD = {
    .build = build,
    .embeds_texts = true,
    .picks_rows = picks_rows,
    .logit_width = embedding_width,
    .label_count = label_count,
    .carve = carve,
    .pack = pack,
};
