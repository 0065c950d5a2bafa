/* The keys of config.json for BERT and its relatives, with Hugging Face's defaults. */
#include <string.h>

#include "model/bert/bert.h"

static void read_sizes(ConfigReader *r, Architecture *a, int32_t width, int32_t heads) {
    a->width = a->embedding_width = hf_int(r, "hidden_size", width, 1, MOST_WIDTH);
    a->inner_width = hf_int(r, "intermediate_size", 4 * width, 1, MOST_WIDTH);
    a->heads = hf_int(r, "num_attention_heads", heads, 1, MOST_HEADS);
    a->layers = hf_int(r, "num_hidden_layers", 12, 1, MOST_LAYERS);
    a->token_types = hf_int(r, "type_vocab_size", 2, 1, MOST_WIDTH);
    a->activation = hf_activation(r, "hidden_act");
    a->epsilon = hf_fraction(r, "layer_norm_eps", 1e-12f);
    a->dropout.hidden = hf_fraction(r, "hidden_dropout_prob", 0.1f);
    a->dropout.attention = hf_fraction(r, "attention_probs_dropout_prob", 0.1f);
    a->dropout.classifier = hf_fraction(r, "classifier_dropout", a->dropout.hidden);
    a->dropout.token = a->dropout.classifier;
}

void bert_read_sizes(ConfigReader *r, Architecture *a) {
    read_sizes(r, a, 768, 12);
}

void electra_read_sizes(ConfigReader *r, Architecture *a) {
    read_sizes(r, a, 256, 4);
    a->embedding_width = hf_int(r, "embedding_size", 128, 1, MOST_WIDTH);
}

void distilbert_read_sizes(ConfigReader *r, Architecture *a) {
    a->width = a->embedding_width =
        hf_int(r, hf_key_or_alias(r, "dim", "hidden_size"), 768, 1, MOST_WIDTH);
    a->inner_width = hf_int(r, "hidden_dim", 3072, 1, MOST_WIDTH);
    a->heads = hf_int(r, hf_key_or_alias(r, "n_heads", "num_attention_heads"), 12, 1, MOST_HEADS);
    a->layers = hf_int(r, hf_key_or_alias(r, "n_layers", "num_hidden_layers"), 6, 1, MOST_LAYERS);
    a->activation = hf_activation(r, "activation");
    a->epsilon = 1e-12f;
    a->dropout.hidden = hf_fraction(r, "dropout", 0.1f);
    a->dropout.attention = hf_fraction(r, "attention_dropout", 0.1f);
    a->dropout.classifier = hf_fraction(r, "seq_classif_dropout", 0.2f);
    a->dropout.token = a->dropout.hidden;
    a->dropout.span = hf_fraction(r, "qa_dropout", 0.1f);
}

void bert_read_config(ConfigReader *r, Architecture *a) {
    const BertVariant *variant = bert_variant(a);
    const bool needs_padding = variant->positions_follow_padding;
    variant->read_sizes(r, a);

    a->vocabulary = hf_int(r, "vocab_size", variant->default_vocabulary, 2, MOST_WORDS);
    a->pad_id = hf_int(r, "pad_token_id", needs_padding ? 1 : 0, 0, a->vocabulary - 1);
    if (!needs_padding && json_is(json_get(r->config, "pad_token_id"), JSON_NULL))
        a->pad_id = -1;
    a->end_id = a->decoder_start_id = -1;
    a->max_length =
        hf_int(r, "max_position_embeddings", 512, 1, MOST_WORDS) - bert_first_position(a);
    a->head_size = a->width / a->heads;
    a->init_scale = hf_factor(r, "initializer_range", 0.02f);
    a->tied_output = hf_bool(r, "tie_word_embeddings", true);
    a->label_count = hf_label_count(r);
    a->regression = a->label_count == 1;
    a->dropout.pooled = a->dropout.classifier;
    a->head.transform_std = a->head.out_std = a->init_scale;
    if (variant->masked_head_follows_layers)
        a->head.masked_transform.activation = a->activation;

    if (a->max_length < 1)
        hf_refuse(r, "max_position_embeddings", "must be more than pad_token_id + 1");
    if (a->width % a->heads != 0 || a->head_size > MOST_HEAD_SIZE)
        hf_refuse(r, variant->heads_key,
                  "must divide the model's width into equal heads of at most 1024");
    if (strcmp(hf_text(r, "position_embedding_type", "absolute"), "absolute") != 0)
        hf_refuse(r, "position_embedding_type", "is not supported unless it is \"absolute\"");
}

/* Hugging Face's MPNet has these values built in, whatever its config says. */
void mpnet_read_config(ConfigReader *r, Architecture *a) {
    static const char BUCKETS[] = "relative_attention_num_buckets";
    bert_read_config(r, a);
    a->token_types = 0;
    a->dropout.pooled = a->dropout.classifier = a->dropout.token = a->dropout.hidden;
    if (a->pad_id != 1)
        hf_refuse(r, "pad_token_id", "must be 1 for MPNet, whose positions count from there");
    if (hf_int(r, BUCKETS, MPNET_BUCKETS.count, 1, MOST_WIDTH) != MPNET_BUCKETS.count)
        hf_refuse(r, BUCKETS, "is not supported unless it is 32");
}

/* The configs that Google released are older than model_type. */
bool bert_owns_untyped_config(const Json *config) {
    const Json *classes = json_get(config, "architectures");
    if (!json_get(config, "type_vocab_size"))
        return false;
    if (!json_is(classes, JSON_ARRAY) || classes->length == 0)
        return true;
    const char *name = json_text(&classes->items[0]);
    return name && strncmp(name, "Bert", strlen("Bert")) == 0;
}

void bert_check_random_start(ConfigReader *r) {
    const Json *waves = hf_value(r, "sinusoidal_pos_embds");
    if (json_is(waves, JSON_BOOL) && waves->boolean)
        hf_refuse(r, "sinusoidal_pos_embds",
                  "is not supported with random weights; set it to false");
}
