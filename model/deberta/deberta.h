/* DeBERTa-v2 and v3, which are one architecture. Its layers are BERT's, but for attention that also
 * compares each token with an embedding of its distance from the other. */
#pragma once

#include <string.h>

#include "model/linear.h"

typedef struct {
    bool absolute_positions; /* position_biased_input */
    /* The terms that pos_att_type names. They set attention's scale even without `relative`. */
    bool content_to_position, position_to_content;
    bool relative;           /* relative_attention; the rest of this group needs it */
    bool norms_relative;     /* norm_rel_ebd */
    bool shares_projections; /* share_att_key: distances use the tokens' query and key layers */
    int32_t buckets;         /* on each side of distance 0; 0 when each distance has its own row */
    int32_t farthest;        /* max_relative_positions */

    int32_t conv_taps; /* 0 for no convolution */
    ActivationKind conv_activation;
} DebertaSettings;

_Static_assert(sizeof(DebertaSettings) <= sizeof((Architecture *)0)->family_settings,
               "DeBERTa's settings fit in an Architecture");

static inline DebertaSettings deberta_settings(const Architecture *architecture) {
    DebertaSettings settings;
    memcpy(&settings, architecture->family_settings, sizeof settings);
    return settings;
}

/* The rows of the table of relative embeddings. */
static inline int32_t deberta_table_rows(DebertaSettings settings) {
    return 2 * (settings.buckets ? settings.buckets : settings.farthest);
}

/* Pass.shared holds an embedding for each of this many distances, in the order of attention's
 * tables. Pass.shared_gradients has the same shape. */
static inline int64_t deberta_distances(const Architecture *architecture, const BatchShape *shape) {
    return deberta_settings(architecture).relative ? distance_count(shape->longest) : 0;
}

Unit deberta_relative_unit(Builder *builder);
Unit deberta_embeddings_unit(Builder *builder);
Unit deberta_layer_unit(Builder *builder, int index);

/* The hooks of model/family.h. */
void deberta_read_config(ConfigReader *reader, Architecture *architecture);
