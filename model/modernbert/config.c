/* The keys of config.json for ModernBERT, with Hugging Face's defaults. Transformers 5 writes
 * `layer_types` and `rope_parameters`, which win over the keys that transformers 4 has instead. */
#include <math.h>

#include "model/modernbert/modernbert.h"

static const char *const REACH_NAMES[REACHES] = {"full_attention", "sliding_attention"};

/* REACHES for a name that is neither. */
static Reach reach_named(const char *name) {
    Reach reach = 0;
    while (reach < REACHES && !(name && strcmp(name, REACH_NAMES[reach]) == 0))
        reach++;
    return reach;
}

static void read_layer_types(ConfigReader *r, int32_t layers, ModernBertSettings *own) {
    const Json *types = hf_value(r, "layer_types");
    const bool listed = json_is(types, JSON_ARRAY) && types->length == (size_t)layers;
    const int32_t period = types ? 1 : hf_int(r, "global_attn_every_n_layers", 3, 1, INT32_MAX);
    bool any_local = false, valid = listed || !types;
    for (int i = 0; i < layers; i++) {
        const Reach usual = i % period ? REACH_LOCAL : REACH_GLOBAL;
        const Reach reach = listed ? reach_named(json_text(&types->items[i])) : usual;
        own->local_layers[i / 8] |= (uint8_t)((reach == REACH_LOCAL) << i % 8);
        any_local |= reach == REACH_LOCAL;
        valid &= reach != REACHES;
    }
    if (!valid)
        hf_refuse(r, "layer_types",
                  "must list \"full_attention\" or \"sliding_attention\" for each of the "
                  "num_hidden_layers");
    if (any_local) {
        const int32_t both_sides = hf_int(r, "local_attention", 128, 2, MOST_WORDS);
        own->window = hf_int(r, "sliding_window", both_sides / 2, 1, MOST_WORDS);
    }
}

static float read_theta(ConfigReader *r, const char *key, float fallback) {
    const Json *value = hf_value(r, key);
    double theta = fallback;
    if (value && !(json_to_double(value, &theta) && theta >= 1 && theta <= 1e30))
        hf_refuse(r, key, "must be a number from 1 to 1e30");
    return r->failed ? fallback : (float)theta;
}

/* Reads the object under `key`, which describes rotary positions, and returns its base. */
static float read_rope(ConfigReader *outer, const char *key, float theta) {
    ConfigReader r = *outer;
    r.config = hf_value(outer, key);
    if (r.config && !json_is(r.config, JSON_OBJECT))
        hf_refuse(outer, key, "must be an object");
    if (!json_is(r.config, JSON_OBJECT))
        return theta;
    const char *type_key = hf_key_or_alias(&r, "type", "rope_type");
    if (strcmp(hf_text(&r, type_key, "default"), "default") != 0)
        hf_refuse(&r, type_key, "is not supported unless it is \"default\"");
    theta = read_theta(&r, "rope_theta", theta);
    outer->failed = r.failed;
    return theta;
}

static void read_rotary(ConfigReader *r, float *thetas) {
    thetas[REACH_GLOBAL] = read_theta(r, "global_rope_theta", 160000);
    /* In transformers 4, a null here gives the local layers the global base. */
    const bool shared = json_is(json_get(r->config, "local_rope_theta"), JSON_NULL);
    thetas[REACH_LOCAL] = shared ? thetas[REACH_GLOBAL] : read_theta(r, "local_rope_theta", 10000);

    ConfigReader each = *r;
    each.config = hf_value(r, "rope_parameters");
    bool valid = !each.config || json_is(each.config, JSON_OBJECT);
    for (size_t i = 0; valid && each.config && i < each.config->length; i++)
        valid = reach_named(each.config->items[i].key) != REACHES;
    if (!valid)
        hf_refuse(r, "rope_parameters",
                  "must be an object with the keys \"full_attention\" and \"sliding_attention\"");
    for (Reach reach = 0; valid && each.config && reach < REACHES; reach++)
        thetas[reach] = read_rope(&each, REACH_NAMES[reach], thetas[reach]);
    r->failed |= each.failed;
    for (Reach reach = 0; reach < REACHES; reach++)
        thetas[reach] = read_rope(r, "rope_scaling", thetas[reach]);
}

static void read_heads(ConfigReader *r, Architecture *a) {
    HeadTraits *head = &a->head;
    const char *pooling = hf_text(r, "classifier_pooling", "cls");
    head->pools_mean = strcmp(pooling, "mean") == 0;
    if (!head->pools_mean && strcmp(pooling, "cls") != 0)
        hf_refuse(r, "classifier_pooling", "must be \"cls\" or \"mean\"");

    head->class_transform.activation = head->token_transform.activation =
        head->masked_transform.activation = hf_activation(r, "classifier_activation");
    /* The layers state their own biases, so this reaches only the heads. */
    a->traits.linear_biases = hf_bool(r, "classifier_bias", false);
    if (!hf_bool(r, "decoder_bias", true))
        head->vocabulary_bias = NULL;
    head->transform_std = modernbert_output_std(a);
    head->out_std = 1 / sqrtf((float)a->width);
    a->dropout.classifier = a->dropout.token = a->dropout.span =
        hf_fraction(r, "classifier_dropout", 0);
    a->tied_output = hf_bool(r, "tie_word_embeddings", true);
    a->label_count = hf_label_count(r);
    a->regression = a->label_count == 1;
}

static void read_sizes(ConfigReader *r, Architecture *a) {
    a->vocabulary = hf_int(r, "vocab_size", 50368, 2, MOST_WORDS);
    a->width = a->embedding_width = hf_int(r, "hidden_size", 768, 1, MOST_WIDTH);
    a->inner_width = hf_int(r, "intermediate_size", 1152, 1, MOST_WIDTH);
    a->layers = hf_int(r, "num_hidden_layers", 22, 1, MODERNBERT_MOST_LAYERS);
    a->heads = hf_int(r, "num_attention_heads", 12, 1, MOST_HEADS);
    a->head_size = a->width / a->heads;
    a->max_length = hf_int(r, "max_position_embeddings", 8192, 1, MOST_WORDS);
    if (a->width % (2 * a->heads) != 0 || a->head_size > MOST_HEAD_SIZE)
        hf_refuse(r, "num_attention_heads",
                  "must divide the model's width into equal heads of an even size, at most 1024");
    if (hf_int(r, "head_dim", a->head_size, 1, MOST_HEAD_SIZE) != a->head_size)
        hf_refuse(r, "head_dim", "must be hidden_size divided by num_attention_heads");
}

void modernbert_read_config(ConfigReader *r, Architecture *a) {
    enum { USUAL_PADDING = 50283 };
    ModernBertSettings own = {0};
    read_sizes(r, a);
    a->gated = true;
    a->activation = hf_activation(r, "hidden_activation");
    a->epsilon = hf_fraction(r, "norm_eps", 1e-5f);
    a->traits.norm_biases = hf_bool(r, "norm_bias", false);
    own.attention_bias = hf_bool(r, "attention_bias", false);
    own.mlp_bias = hf_bool(r, "mlp_bias", false);
    a->dropout.embedding = hf_fraction(r, "embedding_dropout", 0);
    a->dropout.attention = hf_fraction(r, "attention_dropout", 0);
    a->dropout.hidden = hf_fraction(r, "mlp_dropout", 0);
    a->init_scale = hf_factor(r, "initializer_range", 0.02f);
    const bool null_cutoff = json_is(json_get(r->config, "initializer_cutoff_factor"), JSON_NULL);
    a->init_cutoff = hf_factor(r, "initializer_cutoff_factor", null_cutoff ? 3 : 2);

    const bool pads = !json_get(r->config, "pad_token_id") && USUAL_PADDING < a->vocabulary;
    a->pad_id = hf_int(r, "pad_token_id", pads ? USUAL_PADDING : -1, 0, a->vocabulary - 1);
    a->end_id = a->decoder_start_id = -1;
    if (hf_bool(r, "is_causal", false))
        hf_refuse(r, "is_causal", "is not supported; use the encoder");

    read_layer_types(r, a->layers, &own);
    read_rotary(r, own.rope_theta);
    read_heads(r, a);
    memcpy(a->family_settings, &own, sizeof own);
}
