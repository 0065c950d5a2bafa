/* Reads the keys of a Hugging Face config.json. The reader keeps the first fault, so that keys can
 * be read one after another with no test between. After a fault a key reads as its default. */
#pragma once

#include "backend/ops.h"
#include "base/json.h"

/* Far above any real model, and low enough that no count of bytes can overflow. */
enum {
    MOST_WORDS = 1 << 24,
    MOST_WIDTH = 1 << 20,
    MOST_HEADS = 1 << 10,
    MOST_HEAD_SIZE = 1 << 10,
    MOST_LAYERS = 1 << 10,
};

/* Borrows all that it points to. */
typedef struct {
    const Json *config;
    const char *path; /* for messages */
    Error *error;
    bool failed;
} ConfigReader;

/* NULL when the key is absent or null. */
const Json *hf_value(const ConfigReader *reader, const char *key);

/* Some families have names of their own for common keys, but Hugging Face still takes the common
 * name, and prefers it. Returns whichever of the two counts. */
const char *hf_key_or_alias(const ConfigReader *reader, const char *key, const char *alias);

/* Notes a fault. `why` follows the key's name in the message. */
void hf_refuse(ConfigReader *reader, const char *key, const char *why);

int32_t hf_int(ConfigReader *reader, const char *key, int32_t fallback, int32_t least,
               int32_t most);
float hf_fraction(ConfigReader *reader, const char *key, float fallback); /* in [0, 1) */
float hf_factor(ConfigReader *reader, const char *key, float fallback);   /* in [0, 1000) */
bool hf_bool(ConfigReader *reader, const char *key, bool fallback);
const char *hf_text(ConfigReader *reader, const char *key, const char *fallback);

/* The activation that the key names, or GELU; and the one with a name that was taken from it. */
ActivationKind hf_activation(ConfigReader *reader, const char *key);
ActivationKind hf_activation_named(ConfigReader *reader, const char *key, const char *name);

/* Hugging Face's usual name for it. Checkpoints store these. */
const char *hf_activation_name(ActivationKind kind);

/* The number of classes, from id2label or else num_labels. */
int32_t hf_label_count(ConfigReader *reader);
