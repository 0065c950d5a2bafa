/* A family is one `model_type` of Hugging Face's. All that differs between families is in this
 * table, which each defines in its own folder. model/families.c lists them. */
#pragma once

#include "base/json_writer.h"
#include "model/builder.h"
#include "model/heads/head.h"
#include "model/hf/config_reader.h"

/* A tensor whose name ends in `ours` may be stored under a name that ends in `stored` instead. */
typedef struct {
    const char *ours, *stored;
} Respelling;

/* What Hugging Face's files call the tensors that code outside the family's folder deals with. Each
 * list ends with a zero entry. */
typedef struct {
    const char *body_prefix; /* "bert.", which the files of a model without a head leave out */
    const char *words;       /* the word table, without ".weight" */
    const char *output;      /* the table that makes logits, in files that hold it apart */
    const Respelling *respellings;
    const char *const *ignored; /* endings of what PyTorch saves beside the weights */
} TensorNames;

/* Takes one entry of a run's fingerprint. Its name and text become part of the checkpoint format,
 * and the name must be a literal. */
typedef void FingerprintFn(void *context, const char *name, const char *text);

struct Family {
    const char *model_type;
    const char *class_stem; /* "Bert", as in BertForMaskedLM */
    ModelTraits traits;
    TensorNames names;

    /* The head that is pretrained with the body, in which case the model takes no other. */
    const HeadKind *pretrained_head;
    HeadTraits head; /* otherwise; read_config fills in the standard deviations */

    /* Fills the architecture, whose family, traits and head are set already, with Hugging Face's
     * default for each key that is absent. */
    void (*read_config)(ConfigReader *reader, Architecture *architecture);
    /* Optional. Whether a config that has no model_type is one of this family's. */
    bool (*owns_untyped_config)(const Json *config);
    /* Optional. Refuses, through the reader, a config whose weights we cannot draw at random. */
    void (*check_random_start)(ConfigReader *reader);
    /* Optional. Writes the keys in `written_keys`, a list that ends with NULL, to config.json. */
    void (*write_config)(JsonWriter *out, const Architecture *architecture);
    const char *const *written_keys;

    /* The linear layers that get LoRA adapters by default: PEFT's choice, where it has one. */
    const char *lora_targets;

    /* Adds every unit but the head. */
    void (*build_body)(Builder *builder);

    /* The body's part of a batch, beyond the source's tokens: as HeadKind's carve and pack. */
    void (*carve)(const Model *model, Arena *blob, Batch *batch);
    void (*pack)(const Model *model, const Example *examples, const Batch *batch);

    /* For a decoder with a relative bias: the bucket of each distance from 1 - longest to longest
     * - 1. */
    void (*relative_buckets)(const Architecture *architecture, bool causal, int32_t longest,
                             int32_t *ids);

    /* Optional. The size of Pass.shared when `type` is the model's, and that of
     * Pass.shared_gradients when it is fp32. */
    int64_t (*shared_bytes)(const Model *model, const BatchShape *shape, DType type);

    /* The multiplications in the matmuls of the layers' forward pass, attention included, taking
     * every sequence to have the mean length. */
    double (*multiplications)(const Architecture *architecture, const BatchShape *shape);

    /* Adds each of its own settings that changes what the model computes. */
    void (*fingerprint)(const Architecture *architecture, FingerprintFn *add, void *context);

    const void *variant; /* for families that share a folder: what its code tells them apart by */
};

static inline const char *family_name(const Family *family) {
    return family->model_type;
}
