/* What a model's config.json says, as a plain value that may be copied and changed. */
#pragma once

#include "backend/ops.h"

typedef enum {
    FAMILY_BERT,
    FAMILY_DISTILBERT,
    FAMILY_ROBERTA,
    FAMILY_XLM_ROBERTA,
    FAMILY_ELECTRA,
    FAMILY_T5,
    FAMILY_MT5,
    FAMILY_COUNT,
} Family;

typedef struct {
    float hidden;
    float attention;
    float classifier; /* in the classification head */
    float span;       /* before the span head; only DistilBERT has any */
} DropoutRates;

typedef struct {
    Family family;
    int32_t vocabulary;
    int32_t width;           /* of the residual stream */
    int32_t embedding_width; /* the same, but that ELECTRA projects it to `width` */
    int32_t inner_width;     /* of the feed-forward block */
    int32_t heads, head_size;
    int32_t layers, decoder_layers;
    ActivationKind activation;
    bool gated;
    float epsilon;    /* of the norms */
    float init_scale; /* BERT's initializer_range; T5's initializer_factor */
    DropoutRates dropout;
    int32_t pad_id, end_id, decoder_start_id; /* -1 where the model has none */
    bool tied_output;                         /* the word table also makes the logits */

    /* The encoder families. */
    int32_t max_length;     /* the most tokens in a sequence; 0 for T5, which has no limit */
    int32_t first_position; /* RoBERTa's positions start after its padding id */
    int32_t token_types;    /* 0 when there is no such table */
    int32_t label_count;    /* of the classification head */
    bool regression;        /* then label_count is 1 */

    /* T5. */
    int32_t buckets, max_distance; /* of the relative bias */
    bool scaled_output;            /* by 1 / sqrt(width), before the logits */
} Architecture;

static inline bool is_encoder_decoder(const Architecture *architecture) {
    return architecture->family == FAMILY_T5 || architecture->family == FAMILY_MT5;
}

/* Of all heads side by side. Only in T5 can it differ from `width`. */
static inline int64_t attention_width(const Architecture *architecture) {
    return (int64_t)architecture->heads * architecture->head_size;
}

static inline void architecture_set_dropout(Architecture *architecture, float rate) {
    float span = architecture->family == FAMILY_DISTILBERT ? rate : 0;
    architecture->dropout = (DropoutRates){rate, rate, rate, span};
}

/* Hugging Face's `model_type`: "xlm-roberta". */
const char *family_name(Family family);
