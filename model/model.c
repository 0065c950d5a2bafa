#include "model/model.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "model/tuning/patterns.h"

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
    model->linears = builder->linears;
    model->linear_count = (int)arrlen(builder->linears);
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

const LinearLayer *model_find_linear(const Model *model, const char *pattern) {
    for (int i = 0; i < model->linear_count; i++)
        if (patterns_end(pattern, model->linears[i].name))
            return &model->linears[i];
    return NULL;
}

static bool has_tensor(const Model *model, const char *pattern) {
    for (const Span *span = model->spans; span < model->spans + model->span_count; span++)
        for (int t = 0; t < span->tensor_count; t++)
            if (patterns_found_in(pattern, span->tensors[t].name))
                return true;
    return false;
}

static bool check_freezing(const Model *model, Error *error) {
    const Tuning *tuning = &model->tuning;
    if (tuning->freezes_layers && tuning->frozen_layers > model->layer_count)
        return input_error(error, "freeze_layers is %" PRId64 ", but the model has %d layers",
                           tuning->frozen_layers, model->layer_count);
    const char *rest = tuning->freeze;
    for (NamePattern pattern; patterns_next(&rest, &pattern);)
        if (!has_tensor(model, pattern.text))
            return input_error(error,
                               "freeze: %s matches no tensor; give whole parts of names such as "
                               "%s.weight or %s.weight, with * for any text",
                               pattern.text, model->architecture.family->names.words,
                               model->linears[0].name);
    return true;
}

static bool refuse_target(const Model *model, const char *target, Error *error) {
    char *endings = NULL;
    for (int i = 0; i < model->linear_count; i++) {
        const char *name = model->linears[i].name, *dot = strrchr(name, '.');
        if (model->linears[i].unit < model->unit_count - 1)
            patterns_add(&endings, dot ? dot + 1 : name);
    }
    input_error(error,
                "lora_target_modules: %s is no linear layer that can take an adapter; give %s, or "
                "the ends of names such as %s, or " ALL_LINEAR " alone",
                target, endings, model->linears[0].name);
    free(endings);
    return false;
}

static bool check_adapters(const Model *model, Error *error) {
    const LoraSettings *lora = &model->tuning.lora;
    const char *rest = lora_targets_all(lora) ? NULL : lora->targets;
    for (NamePattern target; patterns_next(&rest, &target);)
        if (!model_find_linear(model, target.text))
            return refuse_target(model, target.text, error);
    for (int i = 0; i < model->linear_count; i++)
        if (model->linears[i].is_adapted)
            return true;
    return input_error(error,
                       "no layer gets an adapter: lora_target_modules names none that is not "
                       "frozen by request or trained whole");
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
                     .tuning = options->tuning,
                     .label_smoothing = options->label_smoothing,
                     .multi_label = options->multi_label,
                     .class_weights = options->class_weights,
                     .top_k = options->top_k,
                     .logit_bytes = LOGIT_BYTES,
                     .layer_count = architecture->layers + architecture->decoder_layers};
    if (architecture->regression)
        model->architecture.label_count = 1;
    const bool picks = head->picks_rows && head->picks_rows(architecture);
    model->output_rows = picks ? ROWS_PICKED : ROWS_OF_SOURCE;

    Builder builder = {.architecture = &model->architecture,
                       .type = options->type,
                       .tuning = &model->tuning,
                       .output_rows = model->output_rows};
    /* An encoder and a decoder read the same word table, whatever the head does. */
    if (head->ties_words || is_encoder_decoder(architecture))
        builder_tie_words(&builder, architecture->family->names.words);
    architecture->family->build_body(&builder);
    builder_add_unit(&builder, head->build(&builder));
    adopt(model, &builder);
    if (check_freezing(model, error) && (!model_has_lora(model) || check_adapters(model, error)) &&
        (model->trainable_span_count > 0 ||
         input_error(error, "every tensor of the model is frozen, so there is nothing to train")))
        return model;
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
    arrfree(model->linears);
    free(model);
}

bool model_use_fp8(Model *model, Error *error) {
    const Architecture *a = &model->architecture;
    if (a->traits.fp8_weight_scale == 0)
        return input_error(error, "a %s model has no layers for fp8; turn fp8 off",
                           family_name(a->family));
    const int64_t widths[] = {a->width, attention_width(a), a->inner_width};
    for (int i = 0; i < COUNT_OF(widths); i++)
        if (widths[i] % FP8_MULTIPLE)
            return input_error(error,
                               "fp8 needs widths that are multiples of %d, and the model has one "
                               "of %d; turn fp8 off",
                               FP8_MULTIPLE, (int)widths[i]);
    model->fp8 = true;
    return true;
}

int64_t model_rows(const Model *model, const BatchShape *shape, RowKind kind) {
    if (kind == ROWS_PICKED)
        kind = model->head->target_rows ? ROWS_OF_TARGET : ROWS_OF_SEQUENCES;
    return kind == ROWS_OF_SOURCE   ? shape->tokens
           : kind == ROWS_OF_TARGET ? shape->target_tokens
                                    : shape->sequences;
}

static int64_t residual_bytes(const Model *model, const BatchShape *shape, RowKind kind) {
    return model_rows(model, shape, kind) * model->architecture.width *
           dtype_size(model_residual_type(model));
}

int64_t model_source_bytes(const Model *model, const BatchShape *shape) {
    return residual_bytes(model, shape, ROWS_OF_SOURCE);
}

int64_t model_target_bytes(const Model *model, const BatchShape *shape) {
    return residual_bytes(model, shape, ROWS_OF_TARGET);
}

int64_t model_output_bytes(const Model *model, const BatchShape *shape) {
    return residual_bytes(model, shape, model->output_rows);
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

static int64_t count_parameters(const Span *spans, int span_count) {
    int64_t count = 0;
    for (const Span *span = spans; span < spans + span_count; span++)
        for (int i = 0; i < span->tensor_count; i++)
            count += span->tensors[i].rows * span->tensors[i].columns;
    return count;
}

int64_t model_parameters(const Model *model) {
    return count_parameters(model->spans, model->span_count);
}

int64_t model_trainable_parameters(const Model *model) {
    return count_parameters(model->spans, model->trainable_span_count);
}

/* The multiplications that adapters add to the layers of a model that trains everything, less those
 * that freezing saves. `body` counts those of that model's forward pass. */
static double tuning_multiplications(const Model *model, const BatchShape *shape, double body) {
    double change = 0, attention = body;
    for (const LinearLayer *l = model->linears; l < model->linears + model->linear_count; l++) {
        if (model->units[l->unit].layer < 0)
            continue;
        const double rows =
            (double)(l->row_kind == ROWS_OF_TARGET ? shape->target_tokens : shape->tokens);
        const double forward = rows * (double)(l->in * l->out);
        attention -= forward;
        change -= forward * (!l->trains + (l->unit < model->first_trainable_unit));
        if (l->is_adapted)
            change += 3 * rows * (double)(model->tuning.lora.rank * (l->in + l->out));
    }
    int layers_below = 0; /* that backward never reaches; each is given a mean layer's attention */
    for (int i = 0; i < model->first_trainable_unit; i++)
        layers_below += model->units[i].layer >= 0;
    return change - 2 * attention * layers_below / model->layer_count;
}

static bool trains_word_logits(const Model *model) {
    const Architecture *a = &model->architecture;
    const int depth = a->tied_output ? 0 : model->layer_count + 1;
    NamePattern name;
    (void)snprintf(name.text, sizeof name.text, "%s.weight",
                   a->tied_output ? a->family->names.words : a->family->names.output);
    return tuning_trains(&model->tuning, depth, name.text);
}

double model_flops(const Model *model, const BatchShape *shape) {
    const Architecture *a = &model->architecture;
    /* Of a head, only logits from the word table are enough work to count. */
    const bool makes_words = model->head->ties_words || model->head == a->family->pretrained_head;
    const double logits =
        makes_words ? (double)shape->target_tokens * a->embedding_width * a->vocabulary : 0;
    const double body = a->family->multiplications(a, shape);
    /* Backward has two multiplications for each of forward's, and each comes with an addition. */
    double count = 3 * (body + logits);
    if (model_has_frozen_tensors(model))
        count += tuning_multiplications(model, shape, body) - logits * !trains_word_logits(model);
    return 2 * count;
}

void unit_evaluate(const Unit *unit, const Pass *pass) {
    const int64_t height = pass->arena->top;
    unit->forward(unit, pass);
    pass->arena->top = height;
    if (unit->loss && !pass->batch->decoding)
        unit->loss(unit, pass);
    pass->arena->top = height;
}
