/* What is particular to DeBERTa's relative embeddings. test_model.c checks its gradients. */
#include <math.h>

#include "tests/support/check.h"
#include "tests/support/model_fixture.h"

static const ModelCase DEBERTA = {
    "{\"model_type\": \"deberta-v2\", \"vocab_size\": 29, \"hidden_size\": 12, "
    "\"intermediate_size\": 20, \"num_attention_heads\": 2, \"num_hidden_layers\": 2, "
    "\"initializer_range\": 0.3, \"relative_attention\": true, \"pos_att_type\": \"p2c|c2p\", "
    "\"position_buckets\": 6, \"max_relative_positions\": 8, \"share_att_key\": true}",
    &QA_HEAD};

static const char *const EMBEDDINGS[] = {"deberta.encoder.rel_embeddings.weight",
                                         "deberta.embeddings.word_embeddings.weight"};
static const char FIRST_LAYER[] = "deberta.encoder.layer.0.output.dense.weight";

TEST(both_kinds_of_embeddings_lie_one_step_below_the_first_layer) {
    int span;
    ModelFixture *decayed =
        model_fixture_new_tuned(DEBERTA, DTYPE_F32, (Tuning){.layerwise_lr_decay = 0.5});
    ModelFixture *frozen =
        model_fixture_new_tuned(DEBERTA, DTYPE_F32, (Tuning){.freezes_layers = true});
    for (int i = 0; i < COUNT_OF(EMBEDDINGS); i++) {
        CHECK(model_fixture_tensor(decayed, EMBEDDINGS[i], &span)->rate_scale == 0.125f);
        model_fixture_tensor(frozen, EMBEDDINGS[i], &span);
        CHECK(model_span_is_frozen(frozen->model, span));
    }
    CHECK(model_fixture_tensor(decayed, FIRST_LAYER, &span)->rate_scale == 0.25f);
    model_fixture_tensor(frozen, FIRST_LAYER, &span);
    CHECK(!model_span_is_frozen(frozen->model, span));
    model_fixture_free(decayed);
    model_fixture_free(frozen);
}

TEST(the_mask_of_the_relative_embeddings_follows_the_step_and_not_the_micro_batch) {
    ModelFixture *fixture = model_fixture_new(DEBERTA, DTYPE_F32);
    Example *examples = fixture->examples;
    const double whole = model_fixture_run(fixture, FIXTURE_TRAIN, examples, FIXTURE_EXAMPLES);
    double one_by_one = 0;
    for (int e = 0; e < FIXTURE_EXAMPLES; e++) {
        one_by_one += model_fixture_run(fixture, FIXTURE_TRAIN, &examples[e], 1);
        examples[e].step_key++;
    }
    CHECK_NEAR(one_by_one, whole, 1e-5);
    CHECK(fabs(model_fixture_run(fixture, FIXTURE_TRAIN, examples, FIXTURE_EXAMPLES) - whole) >
          1e-3);
    model_fixture_free(fixture);
}
