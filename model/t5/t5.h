/* What T5's units have in common.
 *
 * The residual stream between them is fp32, and so is its gradient in `dhidden`, because in trained
 * models it passes the range of fp16. */
#pragma once

#include <string.h>

#include "model/relative_bias.h"

typedef enum { T5_ENCODER, T5_DECODER } T5Stack;

/* What T5 keeps in Architecture.family_settings. */
typedef struct {
    Buckets buckets;    /* of the relative bias */
    bool scaled_output; /* by 1 / sqrt(width), before the logits */
} T5Settings;

static inline T5Settings t5_settings(const Architecture *architecture) {
    T5Settings settings;
    _Static_assert(sizeof settings <= sizeof architecture->family_settings, "they must fit");
    memcpy(&settings, architecture->family_settings, sizeof settings);
    return settings;
}

/* The parts of Pass.shared, or of Pass.shared_gradients, where all are fp32. */
typedef struct {
    void *encoded;  /* [source rows, width]: the encoder's output */
    float *bias[2]; /* by T5Stack, [2 longest - 1, heads]: the relative bias of each distance */
    int64_t bytes;
} T5Shared;

/* Only the last part moves or grows with the target, so generation can keep one buffer. */
T5Shared t5_shared_at(const Model *model, const BatchShape *shape, DType encoded_type, void *base);

static inline T5Shared t5_shared(const Pass *pass) {
    return t5_shared_at(pass->model, &pass->batch->shape, pass->model->type, pass->shared);
}

static inline T5Shared t5_shared_gradients(const Pass *pass) {
    return t5_shared_at(pass->model, &pass->batch->shape, DTYPE_F32, pass->shared_gradients);
}

static inline const Tokens *t5_tokens(const Pass *pass, T5Stack stack) {
    return stack == T5_DECODER ? &pass->batch->target : &pass->batch->source;
}

static inline const char *t5_stack_name(T5Stack stack) {
    return stack == T5_DECODER ? "decoder" : "encoder";
}

/* The decoder is fed its start token even when there is nothing to predict. */
static inline int32_t t5_target_rows(const Model *model, const Example *example) {
    return (int32_t)max64(example->target_length, 1);
}

Unit t5_embeddings_unit(Builder *builder, T5Stack stack);
Unit t5_block_unit(Builder *builder, T5Stack stack, int index);
Unit t5_encoder_end_unit(Builder *builder);

/* The end of the decoder, and the logits. In evaluation it leaves nothing in its output. */
extern const HeadKind T5_HEAD;

/* The hooks of model/family.h that deal with config.json. */
void t5_read_config(ConfigReader *reader, Architecture *architecture);
void mt5_read_config(ConfigReader *reader, Architecture *architecture);
void t5_write_config(JsonWriter *out, const Architecture *architecture);
extern const char *const T5_WRITTEN_KEYS[];
