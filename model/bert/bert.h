/* BERT and its relatives, which differ in their tensors' names, their configs' keys and a few
 * details. The code of each unit is the same for all. */
#pragma once

#include "model/post_norm.h"
#include "model/relative_bias.h"

typedef struct {
    const char *stack; /* before the layer's number */
    const char *query, *key, *value;
    const PostNormTraits *rest;
} BertLayerTraits;

/* Each relative's Family.variant. */
typedef struct {
    const BertLayerTraits *layer;
    void (*read_sizes)(ConfigReader *reader, Architecture *architecture);
    const char *heads_key;
    int32_t default_vocabulary;
    bool positions_follow_padding;   /* as in RoBERTa, they start after the padding token's id */
    bool masked_head_follows_layers; /* it has their activation, whatever the family's table says */
} BertVariant;

static inline const BertVariant *bert_variant(const Architecture *architecture) {
    return architecture->family->variant;
}

static inline int32_t bert_first_position(const Architecture *architecture) {
    return bert_variant(architecture)->positions_follow_padding ? architecture->pad_id + 1 : 0;
}

/* MPNet alone has one, which lies in Pass.shared. */
static inline bool bert_has_relative_bias(const Architecture *architecture) {
    return architecture->traits.positions == POSITIONS_RELATIVE_BIAS;
}

static const Buckets MPNET_BUCKETS = {.count = 32, .max_distance = 128};

Unit bert_embeddings_unit(Builder *builder);
Unit bert_layer_unit(Builder *builder, int index);

/* The hooks of model/family.h, and each relative's BertVariant.read_sizes. */
void bert_read_config(ConfigReader *reader, Architecture *architecture);
void mpnet_read_config(ConfigReader *reader, Architecture *architecture);
bool bert_owns_untyped_config(const Json *config);
void bert_check_random_start(ConfigReader *reader);
void bert_read_sizes(ConfigReader *reader, Architecture *architecture);
void distilbert_read_sizes(ConfigReader *reader, Architecture *architecture);
void electra_read_sizes(ConfigReader *reader, Architecture *architecture);
