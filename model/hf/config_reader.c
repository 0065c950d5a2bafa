#include "model/hf/config_reader.h"

#include <string.h>

#include "base/alloc.h"

const Json *hf_value(const ConfigReader *reader, const char *key) {
    const Json *value = json_get(reader->config, key);
    return reader->failed || json_is(value, JSON_NULL) ? NULL : value;
}

const char *hf_key_or_alias(const ConfigReader *reader, const char *key, const char *alias) {
    return hf_value(reader, alias) ? alias : key;
}

void hf_refuse(ConfigReader *reader, const char *key, const char *why) {
    const Json *value = json_get(reader->config, key);
    if (!reader->failed && json_text(value))
        input_error(reader->error, "%s:%d: %s %s (it is the text \"%.80s\")", reader->path,
                    value->line, key, why, json_text(value));
    else if (!reader->failed)
        input_error(reader->error, "%s:%d: %s %s", reader->path, value ? value->line : 1, key, why);
    reader->failed = true;
}

int32_t hf_int(ConfigReader *reader, const char *key, int32_t fallback, int32_t least,
               int32_t most) {
    const Json *value = hf_value(reader, key);
    int64_t number;
    if (!value)
        return fallback;
    if (json_to_int(value, &number) && number >= least && number <= most)
        return (int32_t)number;
    char *why = xformat("must be a whole number from %d to %d", least, most);
    hf_refuse(reader, key, why);
    free(why);
    return fallback;
}

static float real(ConfigReader *reader, const char *key, float fallback, float limit,
                  const char *why) {
    const Json *value = hf_value(reader, key);
    double number;
    if (!value)
        return fallback;
    if (json_to_double(value, &number) && number >= 0 && number < limit && (float)number < limit)
        return (float)number;
    hf_refuse(reader, key, why);
    return fallback;
}

float hf_fraction(ConfigReader *reader, const char *key, float fallback) {
    return real(reader, key, fallback, 1, "must be a number that is at least 0 and below 1");
}

float hf_factor(ConfigReader *reader, const char *key, float fallback) {
    return real(reader, key, fallback, 1000, "must be a number that is at least 0 and below 1000");
}

bool hf_bool(ConfigReader *reader, const char *key, bool fallback) {
    const Json *value = hf_value(reader, key);
    if (value && !json_is(value, JSON_BOOL))
        hf_refuse(reader, key, "must be true or false");
    return value && !reader->failed ? value->boolean : fallback;
}

const char *hf_text(ConfigReader *reader, const char *key, const char *fallback) {
    const Json *value = hf_value(reader, key);
    if (value && !json_text(value))
        hf_refuse(reader, key, "must be a string");
    return json_text(value) ? json_text(value) : fallback;
}

ActivationKind hf_activation_named(ConfigReader *reader, const char *key, const char *name) {
    static const struct {
        const char *name;
        ActivationKind kind;
    } KNOWN[] = {
        {"gelu", ACTIVATION_GELU},           {"gelu_python", ACTIVATION_GELU},
        {"gelu_new", ACTIVATION_GELU_TANH},  {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH}, {"relu", ACTIVATION_RELU},
        {"silu", ACTIVATION_SILU},           {"swish", ACTIVATION_SILU},
    };
    for (int i = 0; i < COUNT_OF(KNOWN); i++)
        if (strcmp(name, KNOWN[i].name) == 0)
            return KNOWN[i].kind;
    hf_refuse(reader, key,
              "names an activation that Ballast lacks; it has gelu, gelu_new, relu and silu");
    return ACTIVATION_GELU;
}

ActivationKind hf_activation(ConfigReader *reader, const char *key) {
    return hf_activation_named(reader, key, hf_text(reader, key, "gelu"));
}

const char *hf_activation_name(ActivationKind kind) {
    static const char *const NAMES[] = {[ACTIVATION_GELU] = "gelu",
                                        [ACTIVATION_GELU_TANH] = "gelu_new",
                                        [ACTIVATION_RELU] = "relu",
                                        [ACTIVATION_SILU] = "silu",
                                        [ACTIVATION_TANH] = "tanh"};
    ASSERT((int)kind < COUNT_OF(NAMES));
    return NAMES[kind];
}

int32_t hf_label_count(ConfigReader *reader) {
    const Json *names = hf_value(reader, "id2label");
    if (names && (!json_is(names, JSON_OBJECT) || names->length > MOST_WIDTH))
        hf_refuse(reader, "id2label", "must be an object that names at most a million labels");
    return names && !reader->failed && names->length > 0
               ? (int32_t)names->length
               : hf_int(reader, "num_labels", 2, 1, MOST_WIDTH);
}
