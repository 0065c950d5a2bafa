#include "model/family.h"

static const LayerTraits BERT_LAYER = {
    .stack = "encoder.layer",
    .query = "attention.self.query",
    .key = "attention.self.key",
    .value = "attention.self.value",
    .projection = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
    .drops_projection = true,
};

static const LayerTraits DISTILBERT_LAYER = {
    .stack = "transformer.layer",
    .query = "attention.q_lin",
    .key = "attention.k_lin",
    .value = "attention.v_lin",
    .projection = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .up = "ffn.lin1",
    .down = "ffn.lin2",
    .output_norm = "output_layer_norm",
};

static const FamilyTraits BERT = {
    .name = "bert",
    .class_stem = "Bert",
    .body = "bert.",
    .words = "bert.embeddings.word_embeddings",
    .output = "cls.predictions.decoder",
    .layer = &BERT_LAYER,
    .class_head = {"bert.pooler.dense", "classifier", ACTIVATION_TANH, .drops_input = false},
    .masked_head = {"cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm",
                    "cls.predictions", .always_gelu = false},
};

static const FamilyTraits DISTILBERT = {
    .name = "distilbert",
    .class_stem = "DistilBert",
    .body = "distilbert.",
    .words = "distilbert.embeddings.word_embeddings",
    .output = "vocab_projector",
    .layer = &DISTILBERT_LAYER,
    .class_head = {"pre_classifier", "classifier", ACTIVATION_RELU, .drops_input = false},
    .masked_head = {"vocab_transform", "vocab_layer_norm", "vocab_projector", .always_gelu = false},
};

static const FamilyTraits ELECTRA = {
    .name = "electra",
    .class_stem = "Electra",
    .body = "electra.",
    .words = "electra.embeddings.word_embeddings",
    .output = "generator_lm_head",
    .layer = &BERT_LAYER,
    .class_head = {"classifier.dense", "classifier.out_proj", ACTIVATION_GELU, .drops_input = true},
    .masked_head = {"generator_predictions.dense", "generator_predictions.LayerNorm",
                    "generator_lm_head", .always_gelu = true},
};

#define LIKE_ROBERTA                                                           \
    .body = "roberta.", .words = "roberta.embeddings.word_embeddings",         \
    .output = "lm_head.decoder", .layer = &BERT_LAYER,                         \
    .class_head = {"classifier.dense", "classifier.out_proj", ACTIVATION_TANH, \
                   .drops_input = true},                                       \
    .masked_head = {"lm_head.dense", "lm_head.layer_norm", "lm_head", .always_gelu = true}

static const FamilyTraits ROBERTA = {"roberta", "Roberta", LIKE_ROBERTA};
static const FamilyTraits XLM_ROBERTA = {"xlm-roberta", "XLMRoberta", LIKE_ROBERTA};

static const FamilyTraits T5 = {"t5", "T5", .body = "", .words = "shared", .output = "lm_head"};
static const FamilyTraits MT5 = {"mt5", "MT5", .body = "", .words = "shared", .output = "lm_head"};

const FamilyTraits *family_traits(Family family) {
    static const FamilyTraits *const FAMILIES[FAMILY_COUNT] = {
        [FAMILY_BERT] = &BERT,       [FAMILY_DISTILBERT] = &DISTILBERT,
        [FAMILY_ROBERTA] = &ROBERTA, [FAMILY_XLM_ROBERTA] = &XLM_ROBERTA,
        [FAMILY_ELECTRA] = &ELECTRA, [FAMILY_T5] = &T5,
        [FAMILY_MT5] = &MT5,
    };
    return FAMILIES[family];
}

const char *family_name(Family family) {
    return family_traits(family)->name;
}
