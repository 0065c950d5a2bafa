/* What ModernBERT's units have in common.
 *
 * The residual stream between them is fp32, and so is its gradient in `dhidden`. A trained model
 * keeps values in the tens of thousands there, beside which 16 bits would lose a layer's update. */
#pragma once

#include <math.h>
#include <string.h>

#include "model/model.h"

/* A local layer attends within a window, and a global one to the whole sequence. */
typedef enum { REACH_GLOBAL, REACH_LOCAL, REACHES } Reach;

enum { MODERNBERT_MOST_LAYERS = 256 };

/* What ModernBERT keeps in Architecture.family_settings. */
typedef struct {
    float rope_theta[REACHES];
    int32_t window; /* how far a local layer sees on each side */
    bool attention_bias, mlp_bias;
    uint8_t local_layers[MODERNBERT_MOST_LAYERS / 8]; /* a bit for each layer */
} ModernBertSettings;

static inline ModernBertSettings modernbert_settings(const Architecture *architecture) {
    ModernBertSettings settings;
    _Static_assert(sizeof settings <= sizeof architecture->family_settings, "they must fit");
    memcpy(&settings, architecture->family_settings, sizeof settings);
    return settings;
}

static inline Reach modernbert_reach(const ModernBertSettings *settings, int layer) {
    return settings->local_layers[layer / 8] >> layer % 8 & 1 ? REACH_LOCAL : REACH_GLOBAL;
}

/* Batch.frequencies is [REACHES, head_size / 2]. This is where a reach's row starts. */
static inline int64_t modernbert_frequencies_at(const Architecture *architecture, Reach reach) {
    return (int64_t)reach * (architecture->head_size / 2);
}

/* The random start of a layer that adds to the stream shrinks with the depth of the model. */
static inline float modernbert_output_std(const Architecture *architecture) {
    return architecture->init_scale / sqrtf(2 * (float)architecture->layers);
}

Unit modernbert_embeddings_unit(Builder *builder);
Unit modernbert_layer_unit(Builder *builder, int index);
Unit modernbert_final_norm_unit(Builder *builder);

void modernbert_read_config(ConfigReader *reader, Architecture *architecture);
