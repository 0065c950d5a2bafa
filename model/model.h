/* A model: its units in order, and the spans that hold their parameters. It describes tensors and
 * holds none. */
#pragma once

#include "model/family.h"

struct Model {
    Architecture architecture;
    const HeadKind *head;
    RowKind output_rows; /* of an encoder's output: ROWS_OF_SOURCE or ROWS_PICKED */
    const char *class_ending;
    DType type; /* of weights, activations and gradients */
    bool fp8;   /* the layers train with 8-bit matmuls */
    Tuning tuning;
    float label_smoothing;
    bool multi_label;
    const float *class_weights; /* [label_count], or NULL */
    int32_t top_k;              /* see ModelOptions */
    int64_t logit_bytes;        /* the most that logits over the vocabulary take at one time */

    Unit *units; /* the last is the head */
    int unit_count;
    int layer_count;
    int decoder_unit;         /* the first unit of the decoder; 0 when there is none */
    int first_trainable_unit; /* backward ends with it */

    /* The trainable spans in the order of their first use, and then the frozen ones likewise. */
    Span *spans;
    int span_count, trainable_span_count;
    LinearLayer *linears; /* in the order of the units */
    int linear_count;
    int tied_span; /* holds a word table that several units use and none owns; or NO_SPAN */
};

/* The model borrows the head, the class ending, the class weights and the tuning's strings. */
typedef struct {
    const HeadKind *head;     /* NULL for a family that has a pretrained head */
    const char *class_ending; /* of the Hugging Face class that it is saved as: "ForMaskedLM" */
    DType type;
    float label_smoothing;
    /* For a classification head. With `multi_label`, each logit has a sigmoid of its own. */
    bool multi_label;
    const float *class_weights; /* optional: one for each class */
    int32_t top_k; /* for a masked-word head: how many of the likeliest ids it also gives; or 0 */
    Tuning tuning;
} ModelOptions;

/* NULL if the head does not suit the architecture, if the tuning names something that the model
 * lacks, or if nothing would train. Free the result with model_free, which takes NULL. */
Model *model_new(const Architecture *architecture, const ModelOptions *options, Error *error);
void model_free(Model *model);

/* For an fp16 model, before it is planned or run. */
MUST_CHECK bool model_use_fp8(Model *model, Error *error);

static inline const Unit *model_head_unit(const Model *model) {
    return &model->units[model->unit_count - 1];
}

static inline bool model_span_is_frozen(const Model *model, int span) {
    return span >= model->trainable_span_count;
}

static inline bool model_trains_tied_span(const Model *model) {
    return model->tied_span != NO_SPAN && !model_span_is_frozen(model, model->tied_span);
}

/* The type of the activations between units, and of their gradients. */
static inline DType model_residual_type(const Model *model) {
    return model->architecture.traits.fp32_residual ? DTYPE_F32 : model->type;
}

/* The size of those activations in the encoder, in the decoder, and after an encoder's last layer.
 */
int64_t model_source_bytes(const Model *model, const BatchShape *shape);
int64_t model_target_bytes(const Model *model, const BatchShape *shape);
int64_t model_output_bytes(const Model *model, const BatchShape *shape);

int64_t model_rows(const Model *model, const BatchShape *shape, RowKind kind);

/* The sizes of Pass.shared and Pass.shared_gradients. */
int64_t model_shared_bytes(const Model *model, const BatchShape *shape);
int64_t model_shared_gradient_bytes(const Model *model, const BatchShape *shape);

/* The head's logits of one row, with their padding. */
int64_t model_logit_stride(const Model *model);

int64_t model_parameters(const Model *model); /* the frozen ones too */
int64_t model_trainable_parameters(const Model *model);

static inline bool model_has_frozen_tensors(const Model *model) {
    return model->trainable_span_count < model->span_count;
}

static inline bool model_has_lora(const Model *model) {
    return model->tuning.lora.rank > 0;
}

/* The first linear layer whose name ends in the pattern, or NULL. */
const LinearLayer *model_find_linear(const Model *model, const char *pattern);

/* Floating-point operations in one forward and one backward pass, as the model defines them. So the
 * last layer counts for all rows, even if it runs on the picked ones. */
double model_flops(const Model *model, const BatchShape *shape);

/* Outside training: runs the unit forward, and for the head its loss too unless the batch is being
 * decoded. It pops what it pushes. */
void unit_evaluate(const Unit *unit, const Pass *pass);
