#include "model/model.h"

#include "base/alloc.h"
#include "base/containers.h"

static const int64_t LOGIT_BYTES = 128 * MIB;

/* The head that the options ask for, if it suits the architecture; else NULL. */
static const HeadKind *choose_head(const Architecture *a, const HeadKind *asked, Error *error) {
    const HeadKind *own = a->family->pretrained_head, *head = asked ? asked : own;
    if (asked && own)
        input_error(error, "a %s model takes no head but its own", family_name(a->family));
    else if (!head)
        input_error(error, "a %s model has no head of its own, so it must be given one",
                    family_name(a->family));
    else if (!head->check || head->check(a, error))
        return head;
    return NULL;
}

/* Takes over the builder's units and spans. The frozen spans are numbered after the others. */
static void adopt(Model *model, Builder *builder) {
    const int trainable = (int)arrlen(builder->trainable_spans);
    model->units = builder->units;
    model->unit_count = (int)arrlen(builder->units);
    model->decoder_unit = builder->decoder_unit;
    model->spans = builder->trainable_spans;
    for (ptrdiff_t i = 0; i < arrlen(builder->frozen_spans); i++)
        arrput(model->spans, builder->frozen_spans[i]);
    arrfree(builder->frozen_spans);
    model->span_count = (int)arrlen(model->spans);
    model->trainable_span_count = trainable;
    model->tied_span = NO_SPAN;
    if (builder->tied.weight.kind == PARAM_TIED)
        model->tied_span = builder->tied_is_frozen ? trainable : 0;

    for (int i = model->unit_count - 1; i >= 0; i--) {
        Unit *unit = &model->units[i];
        if (unit->frozen_span != NO_SPAN)
            unit->frozen_span += trainable;
        if (unit->trainable_span != NO_SPAN || (unit->uses_tied && model_trains_tied_span(model)))
            model->first_trainable_unit = i;
    }
}

Model *model_new(const Architecture *architecture, const ModelOptions *options, Error *error) {
    const HeadKind *head = choose_head(architecture, options->head, error);
    if (!head)
        return NULL;

    Model *model = NEW(Model, 1);
    *model = (Model){.architecture = *architecture,
                     .head = head,
                     .class_ending = options->class_ending,
                     .type = options->type,
                     .label_smoothing = options->label_smoothing,
                     .multi_label = options->multi_label,
                     .class_weights = options->class_weights,
                     .top_k = options->top_k,
                     .logit_bytes = LOGIT_BYTES,
                     .layer_count = architecture->layers + architecture->decoder_layers};
    if (architecture->regression)
        model->architecture.label_count = 1;

    Builder builder = {.architecture = &model->architecture,
                       .type = options->type,
                       .is_frozen = options->is_frozen,
                       .frozen_context = options->frozen_context};
    /* An encoder and a decoder read the same word table, whatever the head does. */
    if (head->ties_words || is_encoder_decoder(architecture))
        builder_tie_words(&builder, architecture->family->names.words);
    architecture->family->build_body(&builder);
    builder_add_unit(&builder, head->build(&builder));
    adopt(model, &builder);
    if (model->trainable_span_count > 0)
        return model;
    input_error(error, "every tensor of the model is frozen, so there is nothing to train");
    model_free(model);
    return NULL;
}

void model_free(Model *model) {
    if (!model)
        return;
    for (int i = 0; i < model->unit_count; i++)
        free(model->units[i].layout);
    for (int i = 0; i < model->span_count; i++)
        free(model->spans[i].tensors);
    arrfree(model->units);
    arrfree(model->spans);
    free(model);
}

bool model_use_fp8(Model *model, Error *error) {
    const Architecture *a = &model->architecture;
    if (!a->traits.allows_fp8)
        return input_error(error,
                           "fp8 is for BERT and its relatives, and a %s model's activations "
                           "outgrow it; turn fp8 off",
                           family_name(a->family));
    if (a->width % FP8_MULTIPLE || a->inner_width % FP8_MULTIPLE)
        return input_error(error,
                           "fp8 needs widths that are multiples of %d, and the model's are %d and "
                           "%d; turn fp8 off",
                           FP8_MULTIPLE, a->width, a->inner_width);
    model->fp8 = true;
    return true;
}

int64_t model_source_bytes(const Model *model, const BatchShape *shape) {
    return shape->tokens * model->architecture.width * dtype_size(model_residual_type(model));
}

int64_t model_target_bytes(const Model *model, const BatchShape *shape) {
    return shape->target_tokens * model->architecture.width *
           dtype_size(model_residual_type(model));
}

static int64_t shared_bytes(const Model *model, const BatchShape *shape, DType type) {
    const Family *family = model->architecture.family;
    return family->shared_bytes ? family->shared_bytes(model, shape, type) : 0;
}

int64_t model_shared_bytes(const Model *model, const BatchShape *shape) {
    return shared_bytes(model, shape, model->type);
}

int64_t model_shared_gradient_bytes(const Model *model, const BatchShape *shape) {
    return shared_bytes(model, shape, DTYPE_F32);
}

int64_t model_logit_stride(const Model *model) {
    return round_up(model->head->logit_width(&model->architecture), FAST_MULTIPLE);
}

int64_t model_parameters(const Model *model) {
    int64_t count = 0;
    for (const Span *span = model->spans; span < model->spans + model->span_count; span++)
        for (int i = 0; i < span->tensor_count; i++)
            count += span->tensors[i].rows * span->tensors[i].columns;
    return count;
}

double model_flops(const Model *model, const BatchShape *shape) {
    const Architecture *a = &model->architecture;
    /* Of a head, only logits from the word table are enough work to count. */
    const bool makes_words = model->head->ties_words || model->head == a->family->pretrained_head;
    const double logits =
        makes_words ? (double)shape->target_tokens * a->embedding_width * a->vocabulary : 0;
    /* Each multiplication comes with an addition, and backward has two for each of forward's. */
    return 3 * 2 * (a->family->multiplications(a, shape) + logits);
}

void unit_evaluate(const Unit *unit, const Pass *pass) {
    const int64_t height = pass->arena->top;
    unit->forward(unit, pass);
    pass->arena->top = height;
    if (unit->loss && !pass->batch->decoding)
        unit->loss(unit, pass);
    pass->arena->top = height;
}
