/* The keys of config.json for T5 and mT5, with Hugging Face's defaults. */
#include "model/t5/t5.h"

/* `feed_forward_proj` is "relu" or "gated-gelu" or the like. Newer files also spell out its parts,
 * and those win. */
static void read_feed_forward(ConfigReader *r, Architecture *a, const char *fallback) {
    static const char GATED[] = "gated-";
    const char *key = "feed_forward_proj";
    const char *name = hf_text(r, key, fallback);
    bool gated = strncmp(name, GATED, strlen(GATED)) == 0;
    if (gated)
        name = strcmp(name, "gated-gelu") == 0 ? "gelu_new" : name + strlen(GATED);

    a->gated = hf_bool(r, "is_gated_act", gated);
    a->activation = hf_value(r, "dense_act_fn") ? hf_activation(r, "dense_act_fn")
                                                : hf_activation_named(r, key, name);
}

/* mT5 scaled a tied output as T5 does until transformers 5, which never scales it. The weights
 * expect what the version that saved them did. */
static bool saved_before_version_5(ConfigReader *r) {
    const char *version = json_text(hf_value(r, "transformers_version"));
    return version && version[0] >= '0' && version[0] < '5' && version[1] == '.';
}

static void read_config(ConfigReader *r, Architecture *a, bool mt5) {
    T5Settings own = {0};
    a->vocabulary = hf_int(r, "vocab_size", mt5 ? 250112 : 32128, 2, MOST_WORDS);
    a->width = a->embedding_width =
        hf_int(r, hf_key_or_alias(r, "d_model", "hidden_size"), 512, 1, MOST_WIDTH);
    a->inner_width = hf_int(r, "d_ff", mt5 ? 1024 : 2048, 1, MOST_WIDTH);
    a->heads = hf_int(r, hf_key_or_alias(r, "num_heads", "num_attention_heads"), mt5 ? 6 : 8, 1,
                      MOST_HEADS);
    a->head_size = hf_int(r, hf_key_or_alias(r, "d_kv", "head_dim"), 64, 1, MOST_HEAD_SIZE);
    a->layers = hf_int(r, "num_layers", mt5 ? 8 : 6, 1, MOST_LAYERS);
    a->decoder_layers = hf_int(r, "num_decoder_layers", a->layers, 1, MOST_LAYERS);
    /* This alias does not reach the decoder's default. */
    a->layers = hf_int(r, "num_hidden_layers", a->layers, 1, MOST_LAYERS);
    own.buckets.count = hf_int(r, "relative_attention_num_buckets", 32, 4, MOST_WIDTH);
    own.buckets.max_distance = hf_int(r, "relative_attention_max_distance", 128, 1, MOST_WORDS);
    a->epsilon = hf_fraction(r, "layer_norm_epsilon", 1e-6f);
    a->init_scale = hf_factor(r, "initializer_factor", 1);
    a->pad_id = hf_int(r, "pad_token_id", 0, 0, a->vocabulary - 1);
    a->end_id = hf_int(r, "eos_token_id", 1, 0, a->vocabulary - 1);
    a->decoder_start_id = hf_int(r, "decoder_start_token_id", a->pad_id, 0, a->vocabulary - 1);
    architecture_set_dropout(a, hf_fraction(r, "dropout_rate", 0.1f));
    read_feed_forward(r, a, mt5 ? "gated-gelu" : "relu");

    /* Before transformers 5 one key decided both. Since then it is always written as true, and
     * only the weights tell whether the tables are tied. */
    a->tied_output = hf_bool(r, "tie_word_embeddings", !mt5);
    own.scaled_output =
        (!mt5 || saved_before_version_5(r)) && hf_bool(r, "scale_decoder_outputs", a->tied_output);

    if (own.buckets.max_distance <= own.buckets.count / 2)
        hf_refuse(r, "relative_attention_max_distance", "must be more than half the buckets");
    memcpy(a->family_settings, &own, sizeof own);
}

void t5_read_config(ConfigReader *reader, Architecture *architecture) {
    read_config(reader, architecture, false);
}

void mt5_read_config(ConfigReader *reader, Architecture *architecture) {
    read_config(reader, architecture, true);
}

const char *const T5_WRITTEN_KEYS[] = {"scale_decoder_outputs", "decoder_start_token_id", NULL};

void t5_write_config(JsonWriter *out, const Architecture *architecture) {
    json_put_bool(out, "scale_decoder_outputs", t5_settings(architecture).scaled_output);
    json_put_int(out, "decoder_start_token_id", architecture->decoder_start_id);
}
