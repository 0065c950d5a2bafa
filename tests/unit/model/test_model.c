/* Each family and head against its own loss, and against the contract of model/model.h. */
#include <math.h>
#include <string.h>

#include "backend/dry.h"
#include "base/alloc.h"
#include "model/tuning/patterns.h"
#include "tests/support/check.h"
#include "tests/support/model_fixture.h"

#define EACH_SUBJECT(model_case)                                                                 \
    for (const ModelCase *model_case = MODEL_CASES; model_case < MODEL_CASES + MODEL_CASE_COUNT; \
         model_case++)

static double run(ModelFixture *fixture, FixtureMode mode) {
    return model_fixture_run(fixture, mode, fixture->examples, FIXTURE_EXAMPLES);
}

/* Every tensor's gradient, end to end with no gaps. The caller frees it. */
static float *copy_gradients(const ModelFixture *fixture) {
    const Model *model = fixture->model;
    float *all = NEW(float, model_parameters(model)), *to = all;
    for (int s = 0; s < model->trainable_span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &model->spans[s].tensors[t];
            int64_t count = tensor->rows * tensor->columns;
            dtype_to_floats(model->type,
                            dtype_at(model->type, fixture->gradients[s], tensor->offset), to,
                            count);
            to += count;
        }
    return all;
}

static double norm(const float *values, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    return sqrt(squares);
}

/* |got - want| / |want|. Frees both. */
static double difference(const ModelFixture *fixture, float *got, float *want) {
    int64_t count = model_parameters(fixture->model);
    for (int64_t i = 0; i < count; i++)
        got[i] -= want[i];
    double result = norm(got, count) / norm(want, count);
    free(got);
    free(want);
    return result;
}

static double loss_along(ModelFixture *fixture, float *weights, const float *direction,
                         int64_t count, double step) {
    float *before = memcpy(NEW(float, count), weights, (size_t)count * sizeof(float));
    for (int64_t i = 0; i < count; i++)
        weights[i] += (float)(step * direction[i]);
    double loss = run(fixture, FIXTURE_TRAIN);
    memcpy(weights, before, (size_t)count * sizeof(float));
    free(before);
    return loss;
}

/* The direction is half the gradient's own, so that the slope stands clear of rounding, and half
 * random, so that a missing part of the gradient shows. */
static void check_slope(ModelFixture *fixture, const Tensor *tensor, float *weights,
                        const float *gradient) {
    const double STEP = 4e-3;
    int64_t count = tensor->rows * tensor->columns;
    double length = norm(gradient, count), claimed = 0;
    float *direction = NEW(float, count);
    for (int64_t i = 0; i < count; i++) {
        double sign = random_at((uint64_t)tensor->offset, (uint64_t)i) & 1 ? 1 : -1;
        direction[i] = (float)(gradient[i] / (length + 1e-9) + sign / sqrt((double)count)) / 2;
        claimed += (double)direction[i] * gradient[i];
    }
    double measured = (loss_along(fixture, weights, direction, count, STEP) -
                       loss_along(fixture, weights, direction, count, -STEP)) /
                      (2 * STEP);
    free(direction);
    if (!(fabs(measured - claimed) <= 0.01 * length + 2e-3))
        FAIL("%s, %s: the slope is %g, and backward says %g", tensor->name,
             family_name(fixture->model->architecture.family), measured, claimed);
}

/* After a run that trains. */
static void check_slopes(ModelFixture *fixture) {
    float *gradients = copy_gradients(fixture);
    const float *gradient = gradients;
    for (int s = 0; s < fixture->model->trainable_span_count; s++)
        for (int t = 0; t < fixture->model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &fixture->model->spans[s].tensors[t];
            check_slope(fixture, tensor, (float *)fixture->weights[s] + tensor->offset, gradient);
            gradient += tensor->rows * tensor->columns;
        }
    free(gradients);
}

TEST(gradients_match_finite_differences_with_dropout) {
    EACH_SUBJECT(model_case) {
        ModelFixture *fixture = model_fixture_new(*model_case, DTYPE_F32);
        CHECK(fabs(run(fixture, FIXTURE_EVALUATE) - run(fixture, FIXTURE_TRAIN)) >
              1e-3); /* dropout is on */
        check_slopes(fixture);
        model_fixture_free(fixture);
    }
}

TEST(running_forward_again_changes_no_bit) {
    for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++)
        EACH_SUBJECT(model_case) {
            ModelFixture *fixture = model_fixture_new(*model_case, type);
            double loss = run(fixture, FIXTURE_TRAIN);
            float *kept = copy_gradients(fixture);
            CHECK(run(fixture, FIXTURE_RECOMPUTE) == loss);
            CHECK(difference(fixture, copy_gradients(fixture), kept) == 0);
            model_fixture_free(fixture);
        }
}

static ModelFixture *with_adapters(ModelCase model_case, DType type, int64_t rank, double dropout) {
    const LoraSettings lora = {rank, .alpha = 2, .dropout = dropout, .targets = ALL_LINEAR};
    return model_fixture_new_tuned(model_case, type, (Tuning){.lora = lora});
}

/* A rank of 8 without dropout, and one of 3 with it, take all the paths of model/tuning/lora.c. */
TEST(the_gradients_of_adapters_match_finite_differences) {
    EACH_SUBJECT(model_case) {
        const bool drops = (model_case - MODEL_CASES) % 4 != 3;
        ModelFixture *fixture =
            with_adapters(*model_case, DTYPE_F32, drops ? 3 : 8, drops ? 0.2 : 0);
        run(fixture, FIXTURE_RECOMPUTE);
        check_slopes(fixture);
        model_fixture_free(fixture);
    }
}

TEST(the_dropout_of_adapters_depends_on_the_example_alone) {
    EACH_SUBJECT(model_case) {
        ModelFixture *fixture = with_adapters(*model_case, DTYPE_F32, 3, 0.2);
        architecture_set_dropout(&fixture->model->architecture, 0);
        double loss = 0;
        for (int e = 0; e < FIXTURE_EXAMPLES; e++)
            loss += model_fixture_run(fixture, FIXTURE_TRAIN, &fixture->examples[e], 1);
        CHECK_NEAR(run(fixture, FIXTURE_TRAIN), loss, 1e-5 * loss);
        CHECK(fabs(run(fixture, FIXTURE_EVALUATE) - loss) > 1e-4);
        model_fixture_free(fixture);
    }
}

/* In fp16, T5 stores some activations scaled down, which the adapters on them must allow for. */
TEST(adapters_in_16_bits_are_near_those_in_fp32) {
    EACH_SUBJECT(model_case) {
        ModelFixture *exact = with_adapters(*model_case, DTYPE_F32, 5, 0);
        ModelFixture *narrow = with_adapters(*model_case, DTYPE_F16, 5, 0);
        exact->loss_weight = narrow->loss_weight = 16;
        const double loss = run(exact, FIXTURE_TRAIN);
        CHECK_NEAR(run(narrow, FIXTURE_TRAIN), loss, 0.01 * loss);
        CHECK_NEAR(difference(exact, copy_gradients(narrow), copy_gradients(exact)), 0, 0.05);
        model_fixture_free(exact);
        model_fixture_free(narrow);
    }
}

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

/* An adapter keeps its layer in fp16, so the two layers of a feed-forward block may differ. */
TEST(adapters_train_between_layers_in_fp8) {
    const struct {
        ModelCase model;
        const char *targets;
    } cases[] = {{FP8_BERT, "query"},
                 {FP8_BERT, "intermediate.dense"},
                 {FP8_BERT, "output.dense"},
                 {FP8_T5("gated-gelu"), "q,v"},
                 {FP8_T5("gated-gelu"), "wo"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Tuning tuning = {.lora = {4, .alpha = 4, .targets = cases[i].targets}};
        ModelFixture *fixture = model_fixture_new_tuned(cases[i].model, DTYPE_F16, tuning);
        fixture->loss_weight = 256;
        run(fixture, FIXTURE_TRAIN);
        float *exact = copy_gradients(fixture);
        CHECK_OK(model_use_fp8(fixture->model, &test_error));
        run(fixture, FIXTURE_TRAIN);
        const double error = difference(fixture, copy_gradients(fixture), exact);
        CHECK(error > 0.005 && error < 0.2);
        model_fixture_free(fixture);
    }
}

TEST(evaluation_is_training_without_dropout) {
    EACH_SUBJECT(model_case) {
        ModelFixture *fixture = model_fixture_new(*model_case, DTYPE_F32);
        double loss = run(fixture, FIXTURE_EVALUATE);
        architecture_set_dropout(&fixture->model->architecture, 0);
        CHECK_NEAR(run(fixture, FIXTURE_TRAIN), loss, 1e-6 * loss);
        model_fixture_free(fixture);
    }
}

TEST(an_example_does_not_depend_on_its_batch) {
    EACH_SUBJECT(model_case) {
        ModelFixture *fixture = model_fixture_new(*model_case, DTYPE_F32);
        int64_t count = model_parameters(fixture->model);
        float *sum = NEW(float, count);
        double loss = 0;
        for (int e = 0; e < FIXTURE_EXAMPLES; e++) {
            loss += model_fixture_run(fixture, FIXTURE_TRAIN, &fixture->examples[e], 1);
            float *part = copy_gradients(fixture);
            for (int64_t i = 0; i < count; i++)
                sum[i] += part[i];
            free(part);
        }
        CHECK_NEAR(run(fixture, FIXTURE_TRAIN), loss, 1e-5 * loss);
        CHECK_NEAR(difference(fixture, copy_gradients(fixture), sum), 0, 1e-5);
        model_fixture_free(fixture);
    }
}

static void check_adds_nothing(ModelFixture *fixture, int32_t count) {
    CHECK_INT(batch_measure(fixture->model, fixture->examples, count).labels, 0);
    CHECK(model_fixture_run(fixture, FIXTURE_EVALUATE, fixture->examples, count) == 0);
    CHECK(model_fixture_run(fixture, FIXTURE_TRAIN, fixture->examples, count) == 0);
    float *gradients = copy_gradients(fixture);
    CHECK(norm(gradients, model_parameters(fixture->model)) == 0);
    free(gradients);
}

TEST(a_batch_with_no_labels_adds_zero) {
    EACH_SUBJECT(model_case) {
        ModelFixture *fixture = model_fixture_new(*model_case, DTYPE_F32);
        const Model *model = fixture->model;
        check_adds_nothing(fixture, 0);
        for (int e = 0; e < FIXTURE_EXAMPLES; e++) {
            fixture->examples[e].target_length = 0;
            fixture->examples[e].label = -1;
        }
        bool spans = model->head == &QA_HEAD;
        if (!spans && !model->architecture.regression)
            check_adds_nothing(fixture, FIXTURE_EXAMPLES);
        model_fixture_free(fixture);
    }
}

/* A product of e5m2 and e4m3 is off by about 6%, and a gradient passes through eight at most. A
 * ReLU also flips one slope in thirty, which is an error of a fifth by itself. Frees the fixture.
 */
static void check_fp8_rounding(ModelFixture *fixture, float loss_weight) {
    const Model *model = fixture->model;
    const double limit = model->architecture.activation == ACTIVATION_RELU ? 0.4 : 0.2;
    fixture->loss_weight = loss_weight;
    const double evaluated = run(fixture, FIXTURE_EVALUATE), loss = run(fixture, FIXTURE_TRAIN);
    float *exact = copy_gradients(fixture);
    CHECK_OK(model_use_fp8(fixture->model, &test_error));
    CHECK(run(fixture, FIXTURE_EVALUATE) == evaluated);
    CHECK_NEAR(run(fixture, FIXTURE_TRAIN), loss, 0.02 * loss);
    float *errors = copy_gradients(fixture);

    const double whole = norm(exact, model_parameters(model));
    int64_t at = 0;
    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &model->spans[s].tensors[t];
            const int64_t count = tensor->rows * tensor->columns;
            for (int64_t i = at; i < at + count; i++)
                errors[i] -= exact[i];
            if (!(norm(errors + at, count) <= limit * norm(exact + at, count) + 1e-3 * whole))
                FAIL("%s is off by %g of %g", tensor->name, norm(errors + at, count),
                     norm(exact + at, count));
            at += count;
        }
    CHECK(norm(errors, at) > 0.01 * whole);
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

/* A pattern that matches nothing would be refused. */
static const char *patterns_in_use(const Model *model, const char *patterns) {
    const char *used = "";
    for (NamePattern pattern; patterns_next(&patterns, &pattern);) {
        bool matches = false;
        for (const Span *span = model->spans; span < model->spans + model->span_count; span++)
            for (int t = 0; t < span->tensor_count; t++)
                matches |= name_matches(pattern.text, span->tensors[t].name);
        used = matches ? test_format("%s %s", used, pattern.text) : used;
    }
    return used;
}

static void check_frozen(ModelCase model_case, DType type, bool fp8, const char *patterns) {
    ModelFixture *whole = model_fixture_new(model_case, type);
    patterns = patterns_in_use(whole->model, patterns);
    ModelFixture *part = model_fixture_new_frozen(model_case, type, patterns);
    const Model *model = part->model;
    whole->loss_weight = part->loss_weight = 256;
    CHECK_OK(!fp8 ||
             (model_use_fp8(whole->model, &test_error) && model_use_fp8(part->model, &test_error)));
    CHECK(run(part, FIXTURE_EVALUATE) == run(whole, FIXTURE_EVALUATE));
    CHECK(run(part, FIXTURE_RECOMPUTE) == run(whole, FIXTURE_TRAIN)); /* with the same dropout */
    CHECK(model->trainable_span_count < model->span_count);
    CHECK_INT(model_parameters(model), model_parameters(whole->model));

    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++) {
            const Tensor *tensor = &model->spans[s].tensors[t];
            CHECK_INT(model_span_is_frozen(model, s), name_matches(patterns, tensor->name));
            if (model_span_is_frozen(model, s))
                continue;
            int span;
            const int64_t offset = model_fixture_tensor(whole, tensor->name, &span)->offset;
            const int64_t count = tensor->rows * tensor->columns;
            float *got = NEW(float, count), *want = NEW(float, count);
            dtype_to_floats(type, dtype_at(type, part->gradients[s], tensor->offset), got, count);
            dtype_to_floats(type, dtype_at(type, whole->gradients[span], offset), want, count);
            for (int64_t i = 0; i < count; i++)
                got[i] -= want[i];
            /* BLAS may sum a part of a fused matrix in another order than the whole. */
            if (!(norm(got, count) <= 1e-6 * norm(want, count)))
                FAIL("with %s frozen, the gradient of %s changes", patterns, tensor->name);
            free(got);
            free(want);
        }
    model_fixture_free(whole);
    model_fixture_free(part);
}

/* Each of these matches something in every model. */
static const char *const FROZEN[] = {
    "*word_embeddings* *tok_embeddings* shared.*",
    "*embeddings* *layer.0.* shared.* encoder.*",        /* backward stops early */
    "*.key.* *key_proj.* *.k_lin.* *.k.* *wi_1* *Wqkv*", /* one part of a fused layer */
    "*.query.bias *query_proj.bias *.q_lin.bias *.v.* *.Wi.*",
    "*.bias *orm.weight",
    "*dense.weight *lin*.weight *DenseReluDense* lm_head.* classifier.* qa_outputs.*",
};

TEST(freezing_tensors_leaves_the_gradients_of_the_others) {
    EACH_SUBJECT(model_case) {
        for (int i = 0; i < COUNT_OF(FROZEN); i++)
            check_frozen(*model_case, DTYPE_F32, false, FROZEN[i]);
    }
}

TEST(freezing_tensors_leaves_the_gradients_of_the_others_in_fp8) {
    const char *const patterns[] = {"*.key.weight", "*dense.weight *self*.weight", "*.bias"};
    for (int i = 0; i < COUNT_OF(patterns); i++)
        check_frozen(FP8_BERT, DTYPE_F16, true, patterns[i]);
}

static int64_t matmuls;

static void count_matmul(Device *device, const Matmul *op) {
    matmuls++;
}

static int64_t matmuls_in_training(const char *patterns) {
    ModelFixture *fixture =
        model_fixture_new_frozen((ModelCase){FIXTURE_BERT, &QA_HEAD}, DTYPE_F32, patterns);
    const Backend *real = fixture->device->backend;
    Backend counting = *real;
    counting.matmul = count_matmul;
    fixture->device->backend = &counting;
    matmuls = 0;
    run(fixture, FIXTURE_TRAIN);
    fixture->device->backend = real;
    model_fixture_free(fixture);
    return matmuls;
}

/* There are four linear layers in each of two layers, and one in the head. */
TEST(a_frozen_weight_costs_no_matmul_for_its_gradient) {
    CHECK_INT(matmuls_in_training(""), 3 * 9);
    CHECK_INT(matmuls_in_training("*layer.*.weight"), 3 * 9 - 8);
    CHECK_INT(matmuls_in_training("*embeddings* *layer.0.*"), 3 * 9 - 2 * 4);
}

TEST(a_model_with_nothing_to_train_is_refused) {
    ModelFolder *folder =
        model_folder_open(NULL, test_write("config.json", FIXTURE_T5), &test_error);
    const ModelOptions options = {.tuning.freeze = "*"};
    CHECK_OK(folder);
    CHECK_REJECTS(model_new(&folder->architecture, &options, &test_error), "nothing to train");
    model_folder_close(folder);
}

TEST(logits_in_chunks_give_the_same_gradients) {
    const ModelCase SUBJECTS[] = {
        {FIXTURE_BERT, &MASKED_LM_HEAD}, {FIXTURE_T5, NULL}, {FIXTURE_GATED_T5, NULL}};
    for (int i = 0; i < COUNT_OF(SUBJECTS); i++) {
        ModelFixture *fixture = model_fixture_new(SUBJECTS[i], DTYPE_F32);
        double loss = run(fixture, FIXTURE_TRAIN), evaluated = run(fixture, FIXTURE_EVALUATE);
        float *whole = copy_gradients(fixture);
        fixture->model->logit_bytes = 1; /* which leaves 8 rows, of the batch's 10 */
        CHECK_NEAR(run(fixture, FIXTURE_EVALUATE), evaluated, 1e-6 * evaluated);
        CHECK_NEAR(run(fixture, FIXTURE_TRAIN), loss, 1e-6 * loss);
        CHECK_NEAR(difference(fixture, copy_gradients(fixture), whole), 0, 1e-5);
        model_fixture_free(fixture);
    }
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
            double loss = run(wide, FIXTURE_TRAIN);
            CHECK_NEAR(run(half, FIXTURE_TRAIN), loss, 0.002 * loss);
            double error = difference(wide, copy_gradients(half), copy_gradients(wide));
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
    const double loss = run(each[0], FIXTURE_TRAIN);
    CHECK_NEAR(run(each[1], FIXTURE_TRAIN), loss, 0.002 * loss);
    CHECK_NEAR(difference(each[0], copy_gradients(each[1]), copy_gradients(each[0])), 0, 0.01);
    model_fixture_free(each[0]);
    model_fixture_free(each[1]);
}

TEST(padding_takes_no_gradient) {
    ModelFixture *fixture = model_fixture_new((ModelCase){FIXTURE_ROBERTA, &QA_HEAD}, DTYPE_F32);
    const char *TABLES[] = {"roberta.embeddings.word_embeddings.weight",
                            "roberta.embeddings.position_embeddings.weight"};
    int32_t pad = fixture->model->architecture.pad_id;
    fixture->ids[0][2] = pad;
    run(fixture, FIXTURE_TRAIN);
    for (int i = 0; i < COUNT_OF(TABLES); i++) {
        int span;
        const Tensor *table = model_fixture_tensor(fixture, TABLES[i], &span);
        const float *row = (float *)fixture->gradients[span] + table->offset + pad * table->columns;
        CHECK(norm(row, table->columns) == 0);
        CHECK(norm(row + table->columns, table->columns) > 0);
    }
    model_fixture_free(fixture);
}

/* The most that a unit pushes, on a device and an arena with nothing behind them. */
static int64_t dry_height(const Model *model, const Unit *unit, BatchShape shape) {
    Device device = device_dry(DEVICE_CUDA);
    Arena arena = arena_dry();
    void *any = arena.base;
    Batch batch = batch_view(model, &shape, any);
    Pass pass = {
        .device = &device, .model = model, .batch = &batch, .arena = &arena, .training = true};
    pass.trainable = pass.tied = pass.input = pass.gradients = pass.output = pass.dhidden = any;
    pass.tied_gradients = pass.shared = pass.shared_gradients = any;
    unit->forward(unit, &pass);
    arena.top = 0;
    if (unit->loss)
        unit->loss(unit, &pass);
    arena.top = 0;
    unit->backward(unit, &pass);
    return arena.peak;
}

static int64_t dry_bytes(const Model *model, const Unit *unit, BatchShape shape) {
    return dry_height(model, unit, shape) + unit->output_bytes(model, &shape) +
           batch_bytes(model, &shape) + model_shared_bytes(model, &shape) +
           model_shared_gradient_bytes(model, &shape);
}

TEST(bytes_never_fall_as_a_shape_grows) {
    EACH_SUBJECT(model_case) {
        ModelFixture *fixture = model_fixture_new(*model_case, DTYPE_F16);
        const Model *model = fixture->model;
        fixture->model->logit_bytes = 64 * KIB;
        for (uint64_t test = 0; test < 50; test++) {
            int32_t small[3], large[3];
            for (uint64_t i = 0; i < 3; i++) {
                small[i] = 1 + (int32_t)random_below(random_at(test, i), 150);
                large[i] = small[i] + (int32_t)random_below(random_at(test, i + 3), 3);
            }
            for (const Unit *unit = model->units; unit < model->units + model->unit_count; unit++)
                CHECK(dry_bytes(model, unit, batch_longest(model, small[0], small[1], small[2])) <=
                      dry_bytes(model, unit, batch_longest(model, large[0], large[1], large[2])));
        }
        model_fixture_free(fixture);
    }
}

static Model *model_of(const char *config, const HeadKind *head) {
    ModelFolder *folder = model_folder_open(NULL, test_write("config.json", config), &test_error);
    CHECK_OK(folder);
    Model *model = model_new(&folder->architecture,
                             &(ModelOptions){.head = head, .type = DTYPE_F16}, &test_error);
    model_folder_close(folder);
    return model;
}

TEST(bert_large_has_its_known_size) {
    Model *model = model_of("{\"model_type\": \"bert\", \"hidden_size\": 1024, "
                            "\"intermediate_size\": 4096, \"num_attention_heads\": 16, "
                            "\"num_hidden_layers\": 24}",
                            &QA_HEAD);
    BatchShape shape = batch_longest(model, 32, 384, 0);
    CHECK_INT(model_parameters(model), 334094338);
    CHECK_INT(dry_height(model, &model->units[1], shape) / shape.tokens / KIB, 32);
    CHECK_NEAR(model_flops(model, &shape), 12288.0 * 24 * 6 * (12 * 1024 + 2 * 384) * 1024, 1);
    model_free(model);
}

TEST(the_last_layer_goes_on_with_only_the_rows_that_the_head_reads) {
    Model *model = model_of("{\"model_type\": \"bert\", \"hidden_size\": 1024, "
                            "\"intermediate_size\": 4096, \"num_attention_heads\": 16, "
                            "\"num_hidden_layers\": 24}",
                            &CLASSIFICATION_HEAD);
    const BatchShape shape = batch_longest(model, 32, 384, 0);
    const Unit *last = &model->units[24];
    CHECK_INT(last->output_bytes(model, &shape), 32 * 1024 * 2);
    CHECK(dry_height(model, last, shape) < 0.75 * dry_height(model, last - 1, shape));
    model_free(model);
}

TEST(modernbert_base_has_its_known_size_and_counts_only_the_scores_in_a_window) {
    enum { LENGTH = 8192, WIDTH = 768, WINDOW = 64 };
    Model *model = model_of("{\"model_type\": \"modernbert\"}", &MASKED_LM_HEAD);
    CHECK_INT(model_parameters(model), 149655232);
    double windowed = 0;
    for (int query = 0; query < LENGTH; query++)
        windowed += (double)(min64(query + WINDOW, LENGTH - 1) - max64(query - WINDOW, 0) + 1);
    const double linear = 22.0 * LENGTH * WIDTH * (4 * WIDTH + 3 * 1152);
    const double attention = 2.0 * WIDTH * (8.0 * LENGTH * LENGTH + 14 * windowed);
    const BatchShape shape = batch_longest(model, 2, LENGTH, 0);
    CHECK_NEAR(model_flops(model, &shape), 2 * 6 * (linear + attention), 1);
    model_free(model);
}

TEST(logits_stay_bounded_past_two_billion_elements) {
    Model *model = model_of("{\"model_type\": \"t5\"}", NULL);
    BatchShape shape = batch_longest(model, 670, 100, 100);
    int64_t features = shape.target_tokens * (512 * 2 + 8);
    CHECK_INT(model_parameters(model), 60506624);
    CHECK(dry_height(model, &model->units[model->unit_count - 1], shape) <= features + 192 * MIB);
    model_free(model);
}

TEST(a_head_that_does_not_suit_the_model_is_refused) {
    CHECK_REJECTS(model_of(FIXTURE_BERT, NULL), "a bert model has no head of its own");
    CHECK_REJECTS(model_of(FIXTURE_T5, &MASKED_LM_HEAD), "takes no head but its own");
    CHECK_REJECTS(
        model_of("{\"model_type\": \"bert\", \"tie_word_embeddings\": false}", &MASKED_LM_HEAD),
        "tie_word_embeddings");
}
