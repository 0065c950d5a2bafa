/* What a model's config.json says, as a plain value that may be copied and changed. */
#pragma once

#include "model/heads/embedding_settings.h"

typedef struct Family Family; /* in model/family.h */

typedef enum { NORM_LAYER, NORM_RMS } NormKind;
typedef enum {
    POSITIONS_LEARNED,
    POSITIONS_RELATIVE_BIAS,
    POSITIONS_ROTARY,
    POSITIONS_DISENTANGLED
} PositionKind;

/* What code outside a family's folder may ask about a model. Each is stated by the family, and none
 * follows from another. */
typedef struct {
    bool has_decoder;
    NormKind norm;
    bool norm_biases, linear_biases;
    bool fp32_residual; /* the activations between units are fp32, whatever the model's type */
    PositionKind positions;
    /* Weights are multiplied by this power of two on their way to e4m3. It lifts them clear of the
     * subnormals, below 2^-6, and the largest of them saturate at 448. It is 0 if no layer has fp8.
     */
    float fp8_weight_scale;
    bool qa_dropout; /* there is a dropout before the question answering head */
} ModelTraits;

/* The layer with which a head starts: see model/heads/transform.h. Names come without ".weight". */
typedef struct {
    const char *dense;
    const char *norm; /* NULL for none */
    ActivationKind activation;
} TransformTraits;

/* How an encoder has the heads that all encoders share. */
typedef struct {
    TransformTraits class_transform, masked_transform;
    TransformTraits token_transform; /* also for question answering; most have none */
    const char *class_out, *qa_out;
    const char *vocabulary_bias;  /* NULL for none */
    bool drops_pooled;            /* there is a dropout before the classification head */
    bool pools_mean;              /* that head reads the mean of the tokens, and not the first */
    float transform_std, out_std; /* of their random start */
} HeadTraits;

typedef struct {
    float hidden;
    float embedding; /* for a family that sets it apart from `hidden` */
    float attention;
    float pooled;     /* before the classification head */
    float classifier; /* in the classification head */
    float token;      /* before the token classification head */
    float span;       /* before the question answering head, which predicts a span of the text */
} DropoutRates;

typedef struct {
    const Family *family;
    ModelTraits traits; /* the family's, which its config may change */
    HeadTraits head;    /* likewise */
    int32_t vocabulary;
    int32_t width;           /* of the residual stream */
    int32_t embedding_width; /* the same, unless the embeddings are projected to `width` */
    int32_t inner_width;     /* of the feed-forward block */
    int32_t heads, head_size;
    int32_t layers, decoder_layers;
    ActivationKind activation;
    bool gated;
    float epsilon;     /* of the norms */
    float init_scale;  /* BERT's initializer_range; T5's initializer_factor */
    float init_cutoff; /* if not 0, no random weight is more standard deviations than this from 0 */
    DropoutRates dropout;
    int32_t pad_id, end_id, decoder_start_id; /* -1 where the model has none */
    bool tied_output;                         /* the word table also makes the logits */

    int32_t max_length;          /* the most tokens in a sequence; 0 for no limit */
    int32_t token_types;         /* 0 when there is no such table */
    int32_t label_count;         /* of a classification head; 0 for a model that takes none */
    bool regression;             /* then label_count is 1 */
    EmbeddingSettings embedding; /* for the head of that name */

    /* Room for a struct of the family's own, which only its folder reads and writes. */
    unsigned char family_settings[64];
} Architecture;

static inline bool is_encoder_decoder(const Architecture *architecture) {
    return architecture->traits.has_decoder;
}

/* The width of all attention heads side by side, which need not be `width`. */
static inline int64_t attention_width(const Architecture *architecture) {
    return (int64_t)architecture->heads * architecture->head_size;
}

static inline void architecture_set_dropout(Architecture *architecture, float rate) {
    architecture->dropout = (DropoutRates){.hidden = rate,
                                           .embedding = rate,
                                           .attention = rate,
                                           .pooled = rate,
                                           .classifier = rate,
                                           .token = rate,
                                           .span = architecture->traits.qa_dropout ? rate : 0};
}
