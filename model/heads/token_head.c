/* The heads that end in a linear layer on every token, after a transform or else a dropout. That
 * for extractive question answering has a logit for the answer's start and one for its end, and
 * that for token classification has one for each class. */
#include "base/alloc.h"
#include "model/heads/transform.h"
#include "model/hf/config.h"

enum { START_AND_END = 2 };

typedef struct {
    bool transforms;
    Transform transform;
    Linear linear;
    const float *dropout_rate; /* in the model's architecture */
} Head;

typedef struct {
    Dropout dropout;
    TransformCall transform;
    LinearCall call;
    float *logits;
    void *dlogits; /* NULL in evaluation */
} Saved;

static Saved push_saved(const Unit *unit, const Pass *pass) {
    const Head *head = unit->layout;
    const Linear *linear = &head->linear;
    const Tokens *tokens = &pass->batch->source;
    Saved s = {.dropout = unit_dropout(unit, pass, 0, tokens->keys, *head->dropout_rate)};
    /* `dhidden` has room for the input after dropout, and is not needed yet. */
    const void *features = s.dropout.rate > 0 ? pass->dhidden : pass->input;
    if (head->transforms) {
        s.transform = transform_call(pass, &head->transform, tokens->rows, pass->input, s.dropout);
        features = s.transform.y;
    }
    s.call = linear_call(pass, linear, tokens->rows, features);
    s.logits = pass->training ? pass_push_floats(pass, tokens->rows, linear->out) : pass->output;
    s.dlogits = pass->training ? pass_push(pass, tokens->rows, linear->out) : NULL;
    return s;
}

static void forward(const Unit *unit, const Pass *pass) {
    const Head *head = unit->layout;
    Saved s = push_saved(unit, pass);
    if (head->transforms)
        transform_forward(pass, &s.transform);
    else
        dropout_apply(pass, s.dropout, pass->model->type, s.call.rows, s.call.linear->in,
                      pass->input, s.call.x);
    linear_forward(pass, &s.call, s.logits);
}

static void backward(const Unit *unit, const Pass *pass) {
    const Head *head = unit->layout;
    Saved s = push_saved(unit, pass);
    void *dfeatures = head->transforms ? s.transform.y : pass->dhidden;
    linear_backward(pass, &s.call, (LinearGradients){.dy = s.dlogits, .dx = dfeatures});
    if (head->transforms)
        transform_backward(pass, &s.transform, pass->dhidden);
    else
        dropout_apply(pass, s.dropout, pass->model->type, s.call.rows, s.call.linear->in, dfeatures,
                      pass->dhidden);
}

static int64_t output_bytes(const Model *model, const BatchShape *shape) {
    return shape->tokens * model_logit_stride(model) * (int64_t)sizeof(float);
}

static Head *new_head(Builder *builder, const char *name, int64_t logits,
                      const float *dropout_rate) {
    const Architecture *a = builder->architecture;
    Head *head = NEW(Head, 1);
    head->transforms = a->head.token_transform.dense != NULL;
    if (head->transforms)
        head->transform = transform_build(builder, &a->head.token_transform, a->width);
    head->linear = builder_output_linear(builder, name, a->width, logits, a->head.out_std);
    head->dropout_rate = dropout_rate;
    return head;
}

/* ---- Question answering ---- */

static void qa_loss(const Unit *unit, const Pass *pass) {
    const Batch *batch = pass->batch;
    Saved s = push_saved(unit, pass);
    op_answer_loss(pass->device, &(AnswerLoss){.loss = loss_op(pass, s.call.rows, START_AND_END,
                                                               s.logits, s.dlogits),
                                               .sequences = batch->shape.sequences,
                                               .offsets = batch->source.offsets,
                                               .spans = batch->labels});
}

static Unit qa_build(Builder *builder) {
    const Architecture *a = builder->architecture;
    return (Unit){.name = "span head",
                  .layer = -1,
                  .layout = new_head(builder, a->head.qa_out, START_AND_END, &a->dropout.span),
                  .output_bytes = output_bytes,
                  .forward = forward,
                  .loss = qa_loss,
                  .backward = backward};
}

static int64_t qa_logit_width(const Architecture *architecture) {
    return START_AND_END;
}

static int64_t qa_label_count(const Model *model, const Example *example) {
    return 1;
}

static void qa_carve(const Model *model, Arena *blob, Batch *batch) {
    batch->labels = BLOB_ARRAY(blob, int32_t, START_AND_END * (int64_t)batch->shape.sequences);
}

static void qa_pack(const Model *model, const Example *examples, const Batch *batch) {
    int32_t *answers = blob_writable(batch->labels);
    for (int32_t i = 0; i < batch->shape.sequences; i++) {
        *answers++ = examples[i].start;
        *answers++ = examples[i].end;
    }
}

const HeadKind QA_HEAD = {
    .build = qa_build,
    .logit_width = qa_logit_width,
    .label_count = qa_label_count,
    .carve = qa_carve,
    .pack = qa_pack,
};

/* ---- Token classification ---- */

static void token_loss(const Unit *unit, const Pass *pass) {
    const Model *model = pass->model;
    Saved s = push_saved(unit, pass);
    const Loss loss =
        loss_op(pass, s.call.rows, model->architecture.label_count, s.logits, s.dlogits);
    op_cross_entropy(pass->device, &(CrossEntropy){.loss = loss,
                                                   .labels = pass->batch->labels,
                                                   .smoothing = model->label_smoothing});
}

static Unit token_build(Builder *builder) {
    const Architecture *a = builder->architecture;
    return (Unit){.name = "token head",
                  .layer = -1,
                  .layout = new_head(builder, "classifier", a->label_count, &a->dropout.token),
                  .output_bytes = output_bytes,
                  .forward = forward,
                  .loss = token_loss,
                  .backward = backward};
}

static int64_t token_logit_width(const Architecture *architecture) {
    return architecture->label_count;
}

static int64_t token_label_count(const Model *model, const Example *example) {
    return example->target_length;
}

static void token_carve(const Model *model, Arena *blob, Batch *batch) {
    batch->labels = BLOB_ARRAY(blob, int32_t, batch->shape.tokens);
}

/* An example's `masked` has the positions of the tokens that have a class. */
static void token_pack(const Model *model, const Example *examples, const Batch *batch) {
    int32_t *labels = blob_writable(batch->labels);
    for (int64_t row = 0; row < batch->shape.tokens; row++)
        labels[row] = -1;
    for (int32_t i = 0; i < batch->shape.sequences; i++)
        for (int32_t t = 0; t < examples[i].target_length; t++)
            labels[batch->source.offsets[i] + examples[i].masked[t]] = examples[i].targets[t];
}

static void token_write_config(JsonWriter *out, const Model *model, const char *const *labels) {
    hf_config_put_labels(out, model->architecture.label_count, labels);
}

const HeadKind TOKEN_HEAD = {
    .build = token_build,
    .logit_width = token_logit_width,
    .label_count = token_label_count,
    .carve = token_carve,
    .pack = token_pack,
    .write_config = token_write_config,
};
