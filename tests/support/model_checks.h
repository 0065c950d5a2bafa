/* Checks of a ModelFixture's loss and gradients. */
#pragma once

#include "tests/support/model_fixture.h"

#define EACH_SUBJECT(model_case)                                                                 \
    for (const ModelCase *model_case = MODEL_CASES; model_case < MODEL_CASES + MODEL_CASE_COUNT; \
         model_case++)

/* Models whose widths suit 8-bit matmuls. */
#define FP8_ENCODER(type, more)                                                             \
    (ModelCase) {                                                                           \
        "{\"model_type\": \"" type "\", \"vocab_size\": 29, \"hidden_size\": 32, "          \
        "\"num_hidden_layers\": 2, \"num_attention_heads\": 2, \"intermediate_size\": 80, " \
        "\"initializer_range\": 0.1" more "}",                                              \
            &QA_HEAD                                                                        \
    }
#define FP8_T5(activation)                                                                   \
    (ModelCase) {                                                                            \
        "{\"model_type\": \"t5\", \"vocab_size\": 29, \"d_model\": 32, \"d_kv\": 8, "        \
        "\"num_layers\": 2, \"num_heads\": 2, \"d_ff\": 80, \"decoder_start_token_id\": 0, " \
        "\"feed_forward_proj\": \"" activation "\"}",                                        \
            NULL                                                                             \
    }
#define FP8_BERT FP8_ENCODER("bert", "")
#define FP8_MODERNBERT(more) FP8_ENCODER("modernbert", ", \"pad_token_id\": 0" more)

/* model_fixture_run on all of the fixture's examples. */
double run_examples(ModelFixture *fixture, FixtureMode mode);

/* Every tensor's gradient, end to end with no gaps. The caller frees it. */
float *copy_gradients(const ModelFixture *fixture);

double vector_norm(const float *values, int64_t count);

/* |got - want| / |want|, for two results of copy_gradients. Frees both. */
double gradient_error(const ModelFixture *fixture, float *got, float *want);

/* Compares each tensor's gradient with finite differences, after a run that trains. */
void check_slopes(ModelFixture *fixture);

/* The first `count` examples must have no labels, no loss and no gradient. */
void check_adds_nothing(ModelFixture *fixture, int32_t count);
