/* Models in fp8 and fp16, against the same models in more bits. */
#include <stdlib.h>

#include "tests/support/check.h"
#include "tests/support/model_checks.h"

/* A product of e5m2 and e4m3 is off by about 6%, and a gradient passes through eight at most. A
 * ReLU also flips one slope in thirty, which is an error of a fifth by itself. Frees the fixture.
 */
static void check_fp8_rounding(ModelFixture *fixture, float loss_weight) {
    const Model *model = fixture->model;
    const double limit = model->architecture.activation == ACTIVATION_RELU ? 0.4 : 0.2;
    fixture->loss_weight = loss_weight;
    const double evaluated = run_examples(fixture, FIXTURE_EVALUATE),
                 loss = run_examples(fixture, FIXTURE_TRAIN);
    float *exact = copy_gradients(fixture);
    CHECK_OK(model_use_fp8(fixture->model, &test_error));
    CHECK(run_examples(fixture, FIXTURE_EVALUATE) == evaluated);
    CHECK_NEAR(run_examples(fixture, FIXTURE_TRAIN), loss, 0.02 * loss);
    float *errors = copy_gradients(fixture);

    const double whole = vector_norm(exact, model_parameters(model));
    int64_t at = 0;
    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &model->spans[s].tensors[t];
            const int64_t count = tensor->rows * tensor->columns;
            for (int64_t i = at; i < at + count; i++)
                errors[i] -= exact[i];
            if (!(vector_norm(errors + at, count) <=
                  limit * vector_norm(exact + at, count) + 1e-3 * whole))
                FAIL("%s is off by %g of %g", tensor->name, vector_norm(errors + at, count),
                     vector_norm(exact + at, count));
            at += count;
        }
    CHECK(vector_norm(errors, at) > 0.01 * whole);
    free(errors);
    free(exact);
    check_adds_nothing(fixture, 0);
    model_fixture_free(fixture);
}

TEST(fp8_changes_each_gradient_by_its_rounding_and_evaluation_not_at_all) {
    const ModelCase cases[] = {
        FP8_BERT,
        FP8_ENCODER("deberta-v2", ", \"relative_attention\": true, \"share_att_key\": true, "
                                  "\"pos_att_type\": \"p2c|c2p\", \"position_buckets\": 8"),
        FP8_T5("relu"),
        FP8_T5("gated-gelu"),
        FP8_MODERNBERT(""),
        FP8_MODERNBERT(", \"mlp_bias\": true, \"attention_bias\": true, \"mlp_dropout\": 0.1, "
                       "\"attention_dropout\": 0.1")};
    for (int i = 0; i < COUNT_OF(cases); i++)
        check_fp8_rounding(model_fixture_new(cases[i], DTYPE_F16), 256);

    const ModelCase picking[] = {{FP8_BERT.config, &CLASSIFICATION_HEAD},
                                 {FP8_MODERNBERT("").config, &MASKED_LM_HEAD}};
    for (int i = 0; i < COUNT_OF(picking); i++)
        check_fp8_rounding(model_fixture_new(picking[i], DTYPE_F16), 256);
}

static void scale_weights(ModelFixture *fixture, const char *patterns, float factor) {
    const Model *model = fixture->model;
    int scaled = 0;
    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &model->spans[s].tensors[t];
            if (!name_matches(patterns, tensor->name))
                continue;
            for (int64_t i = 0; i < tensor->rows * tensor->columns; i++) {
                void *weight = dtype_at(model->type, fixture->weights[s], tensor->offset + i);
                float value;
                dtype_to_floats(model->type, weight, &value, 1);
                dtype_from_floats(model->type, &(float){factor * value}, weight, 1);
            }
            scaled++;
        }
    CHECK(scaled > 0);
}

/* As in the pretrained models, the feed-forward states pass e4m3's 448, and T5's weights the 28 at
 * which BERT's saturate. */
TEST(fp8_clips_neither_t5_nor_modernbert) {
    ModelFixture *t5 = model_fixture_new(FP8_T5("gated-gelu"), DTYPE_F16);
    scale_weights(t5, "encoder.*.wi_1.weight", 512);
    scale_weights(t5, "encoder.*.wo.weight", 1.0f / 512);
    check_fp8_rounding(t5, 16);

    ModelFixture *modernbert = model_fixture_new(FP8_MODERNBERT(""), DTYPE_F16);
    scale_weights(modernbert, "*.mlp.Wi.weight", 32);
    check_fp8_rounding(modernbert, 16);
}

/* The hidden state reaches several hundred thousand, and the stream as much again. */
static ModelFixture *huge_t5(const char *config, DType type) {
    ModelFixture *fixture = model_fixture_new((ModelCase){config, NULL}, type);
    if (fixture->model->architecture.gated) {
        scale_weights(fixture, "encoder.block.0.layer.1.DenseReluDense.wi_0.weight", 256);
        scale_weights(fixture, "encoder.block.0.layer.1.DenseReluDense.wi_1.weight", 256);
    } else {
        scale_weights(fixture, "encoder.block.0.layer.1.layer_norm.weight", 256);
        scale_weights(fixture, "encoder.block.0.layer.1.DenseReluDense.wi.weight", 256);
    }
    fixture->loss_weight = 256;
    return fixture;
}

/* Rounding can tip a ReLU over its corner, which moves a tiny model's gradient by a few percent.
 * So every mask must come near, and most of them close. */
TEST(t5_trains_in_fp16_with_activations_past_its_range) {
    enum { MASKS = 5 };
    const char *CONFIGS[] = {FIXTURE_T5, FIXTURE_GATED_T5};
    for (int i = 0; i < COUNT_OF(CONFIGS); i++) {
        ModelFixture *wide = huge_t5(CONFIGS[i], DTYPE_F32), *half = huge_t5(CONFIGS[i], DTYPE_F16);
        int close = 0;
        for (int mask = 0; mask < MASKS; mask++) {
            double loss = run_examples(wide, FIXTURE_TRAIN);
            CHECK_NEAR(run_examples(half, FIXTURE_TRAIN), loss, 0.002 * loss);
            double error = gradient_error(wide, copy_gradients(half), copy_gradients(wide));
            CHECK_NEAR(error, 0, 0.1);
            close += error < 0.005;
            for (int e = 0; e < FIXTURE_EXAMPLES; e++)
                wide->examples[e].key = ++half->examples[e].key;
        }
        CHECK(close > MASKS / 2);
        model_fixture_free(wide);
        model_fixture_free(half);
    }
}

TEST(modernbert_trains_in_fp16_with_activations_past_its_range) {
    ModelFixture *each[2];
    for (int half = 0; half < 2; half++) {
        each[half] = model_fixture_new((ModelCase){FIXTURE_MODERNBERT, &QA_HEAD},
                                       half ? DTYPE_F16 : DTYPE_F32);
        scale_weights(each[half], "model.layers.0.mlp.Wi.weight", 256);
        each[half]->loss_weight = 256;
    }
    const double loss = run_examples(each[0], FIXTURE_TRAIN);
    CHECK_NEAR(run_examples(each[1], FIXTURE_TRAIN), loss, 0.002 * loss);
    CHECK_NEAR(gradient_error(each[0], copy_gradients(each[1]), copy_gradients(each[0])), 0, 0.01);
    model_fixture_free(each[0]);
    model_fixture_free(each[1]);
}
