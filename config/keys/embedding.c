/* The keys of the embedding task. They have sentence-transformers' names. */
#include <strings.h>

#include "config/keys/row.h"

static const char *uses_logits(const Config *config) {
    const char *loss = config->data.loss;
    return unless(!loss || strncasecmp(loss, "cosine", strlen("cosine")) != 0,
                  "the loss fits the cosines as they are");
}

/* clang-format off */
const ConfigKey embedding_keys[] = {
    SET("loss", data.loss, BINDING, ALL,
        "the task's loss, by name (the usual one for the data)", FOR_TASKS(NAMED_LOSS)),
    SET("scale", data.similarity_scale, NOTED, RUN,
        "embedding: multiplies the cosines in the loss (20)", RANGE(POSITIVE),
        FOR_TASKS(EMBEDDINGS), WHEN(uses_logits)),
    SET("matryoshka_dims", data.matryoshka_dims, NOTED, RUN | PLAN | SWEEP,
        "embedding: also train the embeddings cut to these widths", .list = true,
        FOR_TASKS(EMBEDDINGS)),
    SET("pooling pooling_mode", data.pooling, BINDING, RUN | PREDICT,
        "embedding: mean or cls (the model's, or mean)",
        CHOICES({"mean", POOLING_MEAN}, {"cls", POOLING_CLS}), FOR_TASKS(EMBEDDINGS)),
    SET("prompts", data.prompt, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "embedding: goes before each text (the model's)", FOR_TASKS(EMBEDDINGS)),
    SET("prompts.query prompts.anchor prompts.question", data.query_prompt, TOKENS,
        RUN | SWEEP | TOKENIZE | PREDICT,
        "the same, for the first text of a pair", FOR_TASKS(EMBEDDINGS)),
    SET("prompts.document prompts.passage prompts.positive prompts.answer prompts.context",
        data.document_prompt, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "the same, for the other texts of a row", FOR_TASKS(EMBEDDINGS)),
    SET("batch_sampler", data.batch_sampler, BINDING, TRAIN,
        "embedding: no_duplicates or batch_sampler (no_duplicates for in-batch ranking)",
        CHOICES({"no_duplicates", SAMPLER_NO_DUPLICATES}, {"batch_sampler", SAMPLER_PLAIN}),
        FOR_TASKS(EMBEDDINGS)),
    {0},
};
/* clang-format on */
