/* The head for classification, regression and reranking:
 *
 *     logits = out(transform(dropout(pooled)))
 *
 * `pooled` is a sequence's first token or the mean of all its tokens. The architecture's HeadTraits
 * say which, and whether the dropout is there. */
#include <string.h>

#include "base/alloc.h"
#include "model/heads/transform.h"
#include "model/hf/config.h"

typedef struct {
    Transform transform;
    Linear out;
} Head;

typedef struct {
    void *pooled; /* after the dropout; the head's input itself, if that needs no more work */
    Dropout pooled_dropout;
    TransformCall transform;
    LinearCall out;
    float *logits;
    void *dlogits; /* NULL in evaluation */
} Saved;

enum { SITE_POOLED, SITE_FEATURES };

static Saved push_saved(const Unit *unit, const Pass *pass) {
    const Head *head = unit->layout;
    const Architecture *a = &pass->model->architecture;
    const uint64_t *keys = pass->batch->head_keys;
    int64_t rows = pass->batch->shape.sequences;

    Saved s;
    s.pooled_dropout =
        unit_dropout(unit, pass, SITE_POOLED, keys, a->head.drops_pooled ? a->dropout.pooled : 0);
    s.pooled = a->head.pools_mean || s.pooled_dropout.rate > 0 ? pass_push(pass, rows, a->width)
                                                               : (void *)pass->input;
    s.transform =
        transform_call(pass, &head->transform, rows, s.pooled,
                       unit_dropout(unit, pass, SITE_FEATURES, keys, a->dropout.classifier));
    s.out = linear_call(pass, &head->out, rows, s.transform.y);
    s.logits = pass->training ? pass_push_floats(pass, rows, head->out.out) : pass->output;
    s.dlogits = pass->training ? pass_push(pass, rows, head->out.out) : NULL;
    return s;
}

static Pool mean_of_tokens(const Pass *pass, void *pooled) {
    return (Pool){.type = pass->model->type,
                  .y_type = pass->model->type,
                  .sequences = pass->batch->shape.sequences,
                  .width = pass->model->architecture.width,
                  .begin = pass->batch->source.offsets,
                  .end = pass->batch->source.offsets + 1,
                  .x = pass->input,
                  .y = pooled};
}

static void forward(const Unit *unit, const Pass *pass) {
    Saved s = push_saved(unit, pass);
    const Pool mean = mean_of_tokens(pass, s.pooled);
    const bool pools_mean = pass->model->architecture.head.pools_mean;
    if (pools_mean)
        op_pool(pass->device, &mean);
    dropout_apply(pass, s.pooled_dropout, pass->model->type, mean.sequences, mean.width,
                  pools_mean ? s.pooled : pass->input, s.pooled);
    transform_forward(pass, &s.transform);
    linear_forward(pass, &s.out, s.logits);
}

/* Batch.values has this many targets for each sequence, and after them any class weights. */
static int64_t values_in_row(const Model *model) {
    return model->multi_label ? model->architecture.label_count : 1;
}

static const float *class_weights_in(const Model *model, const Batch *batch) {
    return batch->values + batch->shape.sequences * values_in_row(model);
}

static void loss(const Unit *unit, const Pass *pass) {
    const Model *model = pass->model;
    const Batch *batch = pass->batch;
    Saved s = push_saved(unit, pass);
    Loss op = loss_op(pass, s.out.rows, model->architecture.label_count, s.logits, s.dlogits);
    const float *weights = model->class_weights ? class_weights_in(model, batch) : NULL;
    if (model->multi_label)
        op_binary_cross_entropy(pass->device, &(BinaryCrossEntropy){.loss = op,
                                                                    .targets = batch->values,
                                                                    .positive_weights = weights});
    else if (weights)
        op_weighted_cross_entropy(pass->device,
                                  &(WeightedCrossEntropy){.loss = op,
                                                          .labels = batch->labels,
                                                          .class_weights = weights,
                                                          .smoothing = model->label_smoothing});
    else if (model->architecture.regression)
        op_squared_error(pass->device, &(SquaredError){.loss = op, .targets = batch->values});
    else
        op_cross_entropy(pass->device, &(CrossEntropy){.loss = op,
                                                       .labels = batch->labels,
                                                       .smoothing = model->label_smoothing});
}

static void backward(const Unit *unit, const Pass *pass) {
    const Batch *batch = pass->batch;
    Saved s = push_saved(unit, pass);
    const Pool mean = mean_of_tokens(pass, s.pooled);
    const bool pools_mean = pass->model->architecture.head.pools_mean;
    int64_t rows = mean.sequences, width = mean.width;
    void *dpooled = pools_mean ? s.pooled : pass->dhidden;
    linear_backward(pass, &s.out, (LinearGradients){.dy = s.dlogits, .dx = s.transform.y});
    transform_backward(pass, &s.transform, dpooled);
    dropout_apply(pass, s.pooled_dropout, pass->model->type, rows, width, dpooled, dpooled);
    if (pools_mean)
        op_pool_backward(pass->device,
                         &(PoolBackward){mean, batch->source.offsets, dpooled, pass->dhidden});
}

static int64_t output_bytes(const Model *model, const BatchShape *shape) {
    return shape->sequences * model_logit_stride(model) * (int64_t)sizeof(float);
}

static Unit build(Builder *builder) {
    const Architecture *a = builder->architecture;
    Head *head = NEW(Head, 1);
    builder->row_kind = ROWS_OF_SEQUENCES;
    head->transform = transform_build(builder, &a->head.class_transform, a->width);
    head->out = builder_output_linear(builder, a->head.class_out, a->width, a->label_count,
                                      a->head.out_std);
    return (Unit){.name = "classification head",
                  .layer = -1,
                  .layout = head,
                  .output_bytes = output_bytes,
                  .forward = forward,
                  .loss = loss,
                  .backward = backward};
}

static bool check(const Architecture *a, Error *error) {
    return a->regression || a->label_count >= 2 ||
           input_error(error, "classification needs two labels or more, and there are %d",
                       a->label_count);
}

static bool picks_rows(const Architecture *architecture) {
    return !architecture->head.pools_mean;
}

static int64_t logit_width(const Architecture *architecture) {
    return architecture->label_count;
}

static int64_t label_count(const Model *model, const Example *example) {
    return model->architecture.regression || example->label >= 0;
}

/* PyTorch divides a weighted cross entropy by the sum of its labels' weights, but not a binary one.
 */
static double label_weight(const Model *model, const Example *example) {
    return model->class_weights && !model->multi_label ? model->class_weights[example->label] : 1;
}

static void carve(const Model *model, Arena *blob, Batch *batch) {
    const int32_t sequences = batch->shape.sequences;
    batch->head_keys = BLOB_ARRAY(blob, uint64_t, sequences);
    batch->labels = BLOB_ARRAY(blob, int32_t, sequences);
    const int64_t weights = model->class_weights ? model->architecture.label_count : 0;
    batch->values = BLOB_ARRAY(blob, float, sequences *values_in_row(model) + weights);
}

/* With several logits, an example's `targets` are the classes that it has. With one, its `value` is
 * the probability to fit. */
static void pack_probabilities(const Example *example, int64_t count, float *targets) {
    const float other = count == 1 ? example->value : 0;
    for (int64_t c = 0; c < count; c++)
        targets[c] = example->label < 0 ? -1 : other;
    for (int32_t i = 0; i < example->target_length; i++)
        targets[example->targets[i]] = 1;
}

static void pack(const Model *model, const Example *examples, const Batch *batch) {
    for (int32_t i = 0; i < batch->shape.sequences; i++) {
        if (picks_rows(&model->architecture))
            blob_writable(batch->picked.rows)[i] = batch->source.offsets[i];
        blob_writable(batch->labels)[i] = examples[i].label;
        float *values = (float *)batch->values + i * values_in_row(model);
        if (model->multi_label)
            pack_probabilities(&examples[i], values_in_row(model), values);
        else
            *values = examples[i].value;
        ((uint64_t *)batch->head_keys)[i] = examples[i].key;
    }
    if (model->class_weights)
        memcpy((float *)class_weights_in(model, batch), model->class_weights,
               (size_t)model->architecture.label_count * sizeof(float));
}

static void write_config(JsonWriter *out, const Model *model, const char *const *labels) {
    const Architecture *a = &model->architecture;
    json_put_string(out, "problem_type",
                    model->multi_label ? "multi_label_classification"
                    : a->regression    ? "regression"
                                       : "single_label_classification");
    hf_config_put_labels(out, a->label_count, labels);
}

const HeadKind CLASSIFICATION_HEAD = {
    .check = check,
    .build = build,
    .picks_rows = picks_rows,
    .logit_width = logit_width,
    .label_count = label_count,
    .label_weight = label_weight,
    .carve = carve,
    .pack = pack,
    .write_config = write_config,
};
