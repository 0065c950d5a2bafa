/* The keys of config.json for DeBERTa-v2 and v3, with Hugging Face's defaults. */
#include <strings.h>

#include "model/deberta/deberta.h"

enum { MOST_TAPS = 63 };

/* Whether `name` is one of the parts of a text such as "p2c|c2p". */
static bool has_part(const char *text, const char *name) {
    const size_t length = strlen(name);
    for (const char *part = text; part; part = strchr(part, '|')) {
        part += strspn(part, "| \t");
        if (strncasecmp(part, name, length) != 0)
            continue;
        const char after = part[length + strspn(part + length, " \t")];
        if (after == '|' || after == '\0')
            return true;
    }
    return false;
}

/* pos_att_type is such a text, or a list. */
static bool has_term(ConfigReader *r, const char *name) {
    const Json *terms = hf_value(r, "pos_att_type");
    if (!json_is(terms, JSON_ARRAY))
        return has_part(hf_text(r, "pos_att_type", ""), name);
    bool found = false;
    JSON_EACH(term, terms) {
        found |= json_text(term) && strcmp(json_text(term), name) == 0;
    }
    return found;
}

static ActivationKind activation_or_tanh(ConfigReader *r, const char *key, const char *fallback) {
    const char *name = hf_text(r, key, fallback);
    return strcmp(name, "tanh") == 0 ? ACTIVATION_TANH : hf_activation_named(r, key, name);
}

static void read_sizes(ConfigReader *r, Architecture *a) {
    a->vocabulary = hf_int(r, "vocab_size", 128100, 2, MOST_WORDS);
    a->width = hf_int(r, "hidden_size", 1536, 1, MOST_WIDTH);
    a->embedding_width = hf_int(r, "embedding_size", a->width, 1, MOST_WIDTH);
    a->inner_width = hf_int(r, "intermediate_size", 6144, 1, MOST_WIDTH);
    a->layers = hf_int(r, "num_hidden_layers", 24, 1, MOST_LAYERS);
    a->heads = hf_int(r, "num_attention_heads", 24, 1, MOST_HEADS);
    a->head_size = a->width / a->heads;
    a->token_types = hf_int(r, "type_vocab_size", 0, 0, MOST_WIDTH);
    if (a->width % a->heads != 0 || a->head_size > MOST_HEAD_SIZE)
        hf_refuse(r, "num_attention_heads",
                  "must divide the model's width into equal heads of at most 1024");
    if (hf_int(r, "attention_head_size", a->head_size, 1, MOST_HEAD_SIZE) != a->head_size)
        hf_refuse(r, "attention_head_size", "must be hidden_size / num_attention_heads");
}

static void read_positions(ConfigReader *r, Architecture *a, DebertaSettings *s) {
    const int32_t positions = hf_int(r, "max_position_embeddings", 512, 1, MOST_WORDS);
    s->absolute_positions = hf_bool(r, "position_biased_input", true);
    a->max_length = s->absolute_positions ? positions : 0;
    s->content_to_position = has_term(r, "c2p");
    s->position_to_content = has_term(r, "p2c");
    s->relative = hf_bool(r, "relative_attention", false);
    s->norms_relative = has_part(hf_text(r, "norm_rel_ebd", "none"), "layer_norm");
    if (!s->relative) {
        a->traits.positions = POSITIONS_LEARNED;
        if (s->norms_relative)
            hf_refuse(r, "norm_rel_ebd", "needs relative_attention, or its norm has no use");
        return;
    }
    s->shares_projections = hf_bool(r, "share_att_key", false);
    s->buckets = (int32_t)max64(hf_int(r, "position_buckets", -1, -1, MOST_WIDTH), 0);
    s->farthest = hf_int(r, "max_relative_positions", -1, -1, MOST_WORDS);
    s->farthest = s->farthest > 0 ? s->farthest : positions;
    if (!s->content_to_position && !s->position_to_content)
        hf_refuse(r, "pos_att_type", "must name c2p, p2c or both when relative_attention is true");
    /* Otherwise the buckets' logarithms have no base above 1. */
    if (s->buckets == 1 || (s->buckets && s->buckets / 2 >= s->farthest - 1))
        hf_refuse(r, "position_buckets",
                  "must be at least 2, and half of it must be less than the farthest relative "
                  "position, which is max_relative_positions or max_position_embeddings less 1");
}

static void read_convolution(ConfigReader *r, DebertaSettings *s) {
    s->conv_taps = hf_int(r, "conv_kernel_size", 0, 0, MOST_TAPS);
    if (s->conv_taps == 0)
        return;
    s->conv_activation = activation_or_tanh(r, "conv_act", "tanh");
    if (s->conv_taps % 2 == 0)
        hf_refuse(r, "conv_kernel_size", "must be odd, or 0 for no convolution");
    if (hf_int(r, "conv_groups", 1, 1, MOST_WIDTH) != 1)
        hf_refuse(r, "conv_groups", "is not supported unless it is 1");
}

static void read_heads(ConfigReader *r, Architecture *a) {
    HeadTraits *head = &a->head;
    head->transform_std = head->out_std = a->init_scale;
    head->class_transform.activation = activation_or_tanh(r, "pooler_hidden_act", "gelu");
    if (hf_int(r, "pooler_hidden_size", a->width, 1, MOST_WIDTH) != a->width)
        hf_refuse(r, "pooler_hidden_size", "must be the same as hidden_size");

    /* The two heads for masked words differ only in their names. */
    if (!hf_bool(r, "legacy", true)) {
        head->masked_transform.dense = "lm_predictions.lm_head.dense";
        head->masked_transform.norm = "lm_predictions.lm_head.LayerNorm";
        head->vocabulary_bias = "lm_predictions.lm_head";
        if (a->embedding_width != a->width)
            hf_refuse(r, "embedding_size", "must be the same as hidden_size when legacy is false");
    }
    head->masked_transform.activation = a->activation;
    a->tied_output = hf_bool(r, "tie_word_embeddings", true);
    a->label_count = hf_label_count(r);
    a->regression = a->label_count == 1;
}

void deberta_read_config(ConfigReader *r, Architecture *a) {
    DebertaSettings settings = {0};
    read_sizes(r, a);
    read_positions(r, a, &settings);
    read_convolution(r, &settings);
    memcpy(a->family_settings, &settings, sizeof settings);

    a->activation = hf_activation(r, "hidden_act");
    a->epsilon = hf_fraction(r, "layer_norm_eps", 1e-7f);
    a->init_scale = hf_factor(r, "initializer_range", 0.02f);
    a->dropout.hidden = a->dropout.token = hf_fraction(r, "hidden_dropout_prob", 0.1f);
    a->dropout.attention = hf_fraction(r, "attention_probs_dropout_prob", 0.1f);
    a->dropout.pooled = hf_fraction(r, "pooler_dropout", 0);
    a->dropout.classifier = hf_fraction(r, "cls_dropout", a->dropout.hidden);
    a->pad_id = json_is(json_get(r->config, "pad_token_id"), JSON_NULL)
                    ? -1
                    : hf_int(r, "pad_token_id", 0, 0, a->vocabulary - 1);
    a->end_id = a->decoder_start_id = -1;
    read_heads(r, a);
}
