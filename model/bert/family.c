/* The tables of BERT and its relatives, and what their bodies need of a batch. */
#include <stdio.h>

#include "model/bert/bert.h"

static void build_body(Builder *builder) {
    builder_add_unit(builder, bert_embeddings_unit(builder));
    for (int i = 0; i < builder->architecture->layers; i++)
        builder_add_unit(builder, bert_layer_unit(builder, i));
}

static void carve(const Model *model, Arena *blob, Batch *batch) {
    batch->positions = blob_lookup(blob, batch->shape.tokens);
    if (model->architecture.token_types > 0)
        batch->types = blob_lookup(blob, batch->shape.tokens);
    if (bert_has_relative_bias(&model->architecture))
        batch->source.buckets = blob_lookup(blob, distance_count(batch->shape.longest));
}

static void pack(const Model *model, const Example *examples, const Batch *batch) {
    const Architecture *a = &model->architecture;
    const int32_t first_position = bert_first_position(a);
    int32_t *positions = blob_writable(batch->positions.ids);
    int32_t *types = blob_writable(batch->types.ids);
    int64_t rows = 0;
    for (int32_t sequence = 0; sequence < batch->shape.sequences; sequence++) {
        const Example *example = &examples[sequence];
        int32_t next = first_position;
        for (int32_t i = 0; i < example->length; i++, rows++) {
            /* RoBERTa does not count a padding token, even in the middle of a text. */
            bool skipped = first_position > 0 && example->ids[i] == a->pad_id;
            positions[rows] = skipped ? a->pad_id : next++;
            if (types)
                types[rows] = example->types ? example->types[i] : 0;
        }
    }
    lookup_sort(batch->positions, rows, first_position + a->max_length);
    if (types)
        lookup_sort(batch->types, rows, a->token_types);
    if (bert_has_relative_bias(a))
        relative_bias_pack(MPNET_BUCKETS, false, &batch->source);
}

/* The bias and its gradient are both fp32. */
static int64_t relative_bias_bytes(const Model *model, const BatchShape *shape, DType type) {
    return distance_count(shape->longest) * model->architecture.heads * dtype_size(DTYPE_F32);
}

static double multiplications(const Architecture *a, const BatchShape *shape) {
    const double tokens = (double)shape->tokens, width = a->width;
    const double linear = 4 * width * width + 2 * width * a->inner_width;
    const double attention = 2 * width * tokens / (double)max64(shape->sequences, 1);
    return a->layers * (tokens * (linear + attention));
}

static void fingerprint(const Architecture *architecture, FingerprintFn *add, void *context) {
    char text[16];
    (void)snprintf(text, sizeof text, "%d", bert_first_position(architecture));
    add(context, "first position", text);
}

static const BertLayerTraits BERT_LAYER = {
    .stack = "encoder.layer",
    .query = "attention.self.query",
    .key = "attention.self.key",
    .value = "attention.self.value",
    .rest = &BERT_POST_NORM,
};

static const BertLayerTraits DISTILBERT_LAYER = {
    .stack = "transformer.layer",
    .query = "attention.q_lin",
    .key = "attention.k_lin",
    .value = "attention.v_lin",
    .rest = &(const PostNormTraits){.projection = "attention.out_lin",
                                    .attention_norm = "sa_layer_norm",
                                    .up = "ffn.lin1",
                                    .down = "ffn.lin2",
                                    .output_norm = "output_layer_norm"},
};

static const BertLayerTraits MPNET_LAYER = {
    .stack = "encoder.layer",
    .query = "attention.attn.q",
    .key = "attention.attn.k",
    .value = "attention.attn.v",
    .rest = &(const PostNormTraits){.projection = "attention.attn.o",
                                    .attention_norm = "attention.LayerNorm",
                                    .up = "intermediate.dense",
                                    .down = "output.dense",
                                    .output_norm = "output.LayerNorm",
                                    .drops_projection = true},
};

/* TensorFlow's names, and those under which a tied bias may have been kept. */
static const Respelling RESPELLINGS[] = {
    {"LayerNorm.weight", "LayerNorm.gamma"},
    {"LayerNorm.bias", "LayerNorm.beta"},
    {"cls.predictions.bias", "cls.predictions.decoder.bias"},
    {"lm_head.bias", "lm_head.decoder.bias"},
    {0},
};

static const char *const BUFFERS[] = {".position_ids", ".token_type_ids", NULL};

#define TRAITS(position_kind, has_qa_dropout) \
    .traits = {.norm = NORM_LAYER,            \
               .norm_biases = true,           \
               .linear_biases = true,         \
               .positions = (position_kind),  \
               .fp8_weight_scale = 16,        \
               .qa_dropout = (has_qa_dropout)}

#define NAMES(body, output) \
    .names = {body ".", body ".embeddings.word_embeddings", output, RESPELLINGS, BUFFERS}

#define BODY_HOOKS                                                                           \
    .check_random_start = bert_check_random_start, .build_body = build_body, .carve = carve, \
    .pack = pack, .multiplications = multiplications, .fingerprint = fingerprint

#define HOOKS .read_config = bert_read_config, BODY_HOOKS

const Family FAMILY_BERT = {
    .model_type = "bert",
    .class_stem = "Bert",
    .lora_targets = "query,value",
    TRAITS(POSITIONS_LEARNED, false),
    NAMES("bert", "cls.predictions.decoder"),
    .head = {.class_transform = {"bert.pooler.dense", .activation = ACTIVATION_TANH},
             .masked_transform = {"cls.predictions.transform.dense",
                                  .norm = "cls.predictions.transform.LayerNorm"},
             .class_out = "classifier",
             .qa_out = "qa_outputs",
             .vocabulary_bias = "cls.predictions"},
    HOOKS,
    .owns_untyped_config = bert_owns_untyped_config,
    .variant = &(const BertVariant){&BERT_LAYER, bert_read_sizes, "num_attention_heads", 30522,
                                    .masked_head_follows_layers = true},
};

const Family FAMILY_DISTILBERT = {
    .model_type = "distilbert",
    .class_stem = "DistilBert",
    .lora_targets = "q_lin,v_lin",
    TRAITS(POSITIONS_LEARNED, true),
    NAMES("distilbert", "vocab_projector"),
    .head = {.class_transform = {"pre_classifier", .activation = ACTIVATION_RELU},
             .masked_transform = {"vocab_transform", .norm = "vocab_layer_norm"},
             .class_out = "classifier",
             .qa_out = "qa_outputs",
             .vocabulary_bias = "vocab_projector"},
    HOOKS,
    .variant = &(const BertVariant){&DISTILBERT_LAYER, distilbert_read_sizes, "n_heads", 30522,
                                    .masked_head_follows_layers = true},
};

const Family FAMILY_ELECTRA = {
    .model_type = "electra",
    .class_stem = "Electra",
    .lora_targets = "query,value",
    TRAITS(POSITIONS_LEARNED, false),
    NAMES("electra", "generator_lm_head"),
    .head = {.class_transform = {"classifier.dense", .activation = ACTIVATION_GELU},
             .masked_transform = {"generator_predictions.dense", "generator_predictions.LayerNorm",
                                  ACTIVATION_GELU},
             .class_out = "classifier.out_proj",
             .qa_out = "qa_outputs",
             .vocabulary_bias = "generator_lm_head",
             .drops_pooled = true},
    HOOKS,
    .variant = &(const BertVariant){&BERT_LAYER, electra_read_sizes, "num_attention_heads", 30522,
                                    .positions_follow_padding = false},
};

#define ROBERTA_HEAD                                                                       \
    .head = {.class_transform = {"classifier.dense", .activation = ACTIVATION_TANH},       \
             .masked_transform = {"lm_head.dense", "lm_head.layer_norm", ACTIVATION_GELU}, \
             .class_out = "classifier.out_proj",                                           \
             .qa_out = "qa_outputs",                                                       \
             .vocabulary_bias = "lm_head",                                                 \
             .drops_pooled = true}

#define LIKE_ROBERTA(vocabulary)                                                                \
    TRAITS(POSITIONS_LEARNED, false), NAMES("roberta", "lm_head.decoder"), ROBERTA_HEAD, HOOKS, \
        .lora_targets = "query,value", .variant = &(const BertVariant) {                        \
        &BERT_LAYER, bert_read_sizes, "num_attention_heads", (vocabulary),                      \
            .positions_follow_padding = true                                                    \
    }

const Family FAMILY_ROBERTA = {"roberta", "Roberta", LIKE_ROBERTA(50265)};
const Family FAMILY_XLM_ROBERTA = {"xlm-roberta", "XLMRoberta", LIKE_ROBERTA(30522)};
const Family FAMILY_CAMEMBERT = {"camembert", "Camembert", LIKE_ROBERTA(30522)};

const Family FAMILY_MPNET = {
    .model_type = "mpnet",
    .class_stem = "MPNet",
    .lora_targets = "q,v",
    TRAITS(POSITIONS_RELATIVE_BIAS, false),
    NAMES("mpnet", "lm_head.decoder"),
    ROBERTA_HEAD,
    .read_config = mpnet_read_config,
    BODY_HOOKS,
    .shared_bytes = relative_bias_bytes,
    .variant = &(const BertVariant){&MPNET_LAYER, bert_read_sizes, "num_attention_heads", 30527,
                                    .positions_follow_padding = true},
};
