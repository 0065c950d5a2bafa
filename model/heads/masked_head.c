/* The head for masked language modelling. It runs on the masked positions alone:
 *
 *     logits = transform(masked) words' + bias
 */
#include "base/alloc.h"
#include "model/heads/transform.h"
#include "model/heads/vocabulary.h"

typedef struct {
    Transform transform;
    Linear logits;
} Head;

static TransformCall push_saved(const Head *head, const Pass *pass) {
    return transform_call(pass, &head->transform, pass_rows(pass, ROWS_PICKED), pass->input,
                          (Dropout){0});
}

static void forward(const Unit *unit, const Pass *pass) {
    const TransformCall s = push_saved(unit->layout, pass);
    transform_forward(pass, &s);
}

/* In training it replaces the transform's output with that output's gradient. */
static void loss(const Unit *unit, const Pass *pass) {
    const Head *head = unit->layout;
    const TransformCall s = push_saved(head, pass);
    vocabulary_loss(pass, &head->logits, s.dense.rows, s.y, pass->output);
    const int64_t rows = s.dense.rows;
    const int32_t k = pass->model->top_k;
    if (pass->training || k == 0)
        return;
    int32_t *ids = (int32_t *)pass->output + rows;
    vocabulary_top(pass, &head->logits, rows, s.y, k, ids,
                   bytes_after(ids, rows * k * (int64_t)sizeof *ids));
}

static void backward(const Unit *unit, const Pass *pass) {
    const TransformCall s = push_saved(unit->layout, pass);
    transform_backward(pass, &s, pass->dhidden);
}

static int64_t output_bytes(const Model *model, const BatchShape *shape) {
    return shape->target_tokens * (1 + 2 * (int64_t)model->top_k) * (int64_t)sizeof(int32_t);
}

static Unit build(Builder *builder) {
    const Architecture *a = builder->architecture;
    const char *bias = a->head.vocabulary_bias;
    Head *head = NEW(Head, 1);
    builder->row_kind = ROWS_PICKED;
    head->transform = transform_build(builder, &a->head.masked_transform, a->embedding_width);
    const EmbeddingTable words = builder_words(builder, a->family->names.words);
    head->logits = builder_logits(builder, words,
                                  bias ? builder_bias(builder, bias, a->vocabulary) : (Param){0});
    return (Unit){.name = "masked-word head",
                  .layer = -1,
                  .layout = head,
                  .output_bytes = output_bytes,
                  .forward = forward,
                  .loss = loss,
                  .backward = backward};
}

static bool check(const Architecture *architecture, Error *error) {
    return architecture->tied_output ||
           input_error(error, "mlm needs the output table tied to the word embeddings, and this "
                              "model's is not; use one with tie_word_embeddings true");
}

static bool picks_rows(const Architecture *architecture) {
    return true;
}

static int64_t logit_width(const Architecture *architecture) {
    return architecture->vocabulary;
}

static int32_t target_rows(const Model *model, const Example *example) {
    return example->target_length;
}

static int64_t label_count(const Model *model, const Example *example) {
    return example->target_length;
}

static void carve(const Model *model, Arena *blob, Batch *batch) {
    batch->labels = BLOB_ARRAY(blob, int32_t, batch->shape.target_tokens);
}

static void pack(const Model *model, const Example *examples, const Batch *batch) {
    int32_t *picked = blob_writable(batch->picked.rows), *labels = blob_writable(batch->labels);
    int64_t rows = 0;
    for (int32_t i = 0; i < batch->shape.sequences; i++)
        for (int32_t t = 0; t < examples[i].target_length; t++, rows++) {
            picked[rows] = batch->source.offsets[i] + examples[i].masked[t];
            labels[rows] = examples[i].targets[t];
        }
}

const HeadKind MASKED_LM_HEAD = {
    .check = check,
    .build = build,
    .ties_words = true,
    .picks_rows = picks_rows,
    .logit_width = logit_width,
    .target_rows = target_rows,
    .label_count = label_count,
    .carve = carve,
    .pack = pack,
};
