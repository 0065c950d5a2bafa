/* A head is the last unit of a model. It turns the body's output into logits and a loss. All that
 * differs between heads is in a HeadKind, which each head defines in a file of its own, and which
 * the caller passes to model_new. */
#pragma once

#include "base/json_writer.h"
#include "model/builder.h"

typedef struct {
    /* Optional. Refuses an architecture that the head cannot be put on. */
    bool (*check)(const Architecture *architecture, Error *error);

    /* Lays out the head's parameters, and returns its unit, which has a `loss`. */
    Unit (*build)(Builder *builder);

    /* Its logits come from the word table, which it then shares with the embeddings. */
    bool ties_words;

    /* An example is several texts, each of which becomes a sequence of the batch and gets an
     * embedding. `pack` is given the texts, and the loss is over all those of a step. */
    bool embeds_texts;

    /* Optional. Whether it reads only some of the source's rows: its target rows if it has any, and
     * otherwise one for each sequence. Then its `pack` fills batch->picked.rows, and its input
     * holds only those. */
    bool (*picks_rows)(const Architecture *architecture);

    /* The logits of one row, before they are padded: see model_logit_stride. */
    int64_t (*logit_width)(const Architecture *architecture);

    /* Optional. The rows that an example adds to BatchShape.target_tokens. */
    int32_t (*target_rows)(const Model *model, const Example *example);

    /* What an example adds to the count that the loss is divided by. This and target_rows are also
     * called on an example that has only its two lengths, to find the largest batch. */
    int64_t (*label_count)(const Model *model, const Example *example);

    /* Optional. What each of the example's labels counts for in that, if not 1. */
    double (*label_weight)(const Model *model, const Example *example);

    /* Takes the head's arrays from the blob, for batch->shape. See model/batch.h. */
    void (*carve)(const Model *model, Arena *blob, Batch *batch);

    /* Fills those arrays. The tokens and their offsets are packed already. */
    void (*pack)(const Model *model, const Example *examples, const Batch *batch);

    /* Optional. Adds the head's own keys to config.json. `labels` names the classes, or is NULL. */
    void (*write_config)(JsonWriter *out, const Model *model, const char *const *labels);
} HeadKind;

/* The heads for an encoder, and what each leaves in its output in evaluation. */

/* fp32 logits [tokens, stride]: the answer's start, then its end. */
extern const HeadKind QA_HEAD;

/* fp32 logits [tokens, stride], one for each class. */
extern const HeadKind TOKEN_HEAD;

/* fp32 logits [sequences, stride]. */
extern const HeadKind CLASSIFICATION_HEAD;

/* int32 [labels]: the likeliest id of each masked position. Then int32 [labels, top_k] with the
 * model's top_k likeliest, and fp32 [labels, top_k] with their log probabilities. */
extern const HeadKind MASKED_LM_HEAD;

/* fp32 embeddings [sequences, width], with no padding. */
extern const HeadKind EMBEDDING_HEAD;
