/* The gradients of models with adapters or frozen tensors. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "model/tuning/patterns.h"
#include "tests/support/check.h"
#include "tests/support/model_checks.h"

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
        run_examples(fixture, FIXTURE_RECOMPUTE);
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
        CHECK_NEAR(run_examples(fixture, FIXTURE_TRAIN), loss, 1e-5 * loss);
        CHECK(fabs(run_examples(fixture, FIXTURE_EVALUATE) - loss) > 1e-4);
        model_fixture_free(fixture);
    }
}

/* In fp16, T5 stores some activations scaled down, which the adapters on them must allow for. */
TEST(adapters_in_16_bits_are_near_those_in_fp32) {
    EACH_SUBJECT(model_case) {
        ModelFixture *exact = with_adapters(*model_case, DTYPE_F32, 5, 0);
        ModelFixture *narrow = with_adapters(*model_case, DTYPE_F16, 5, 0);
        exact->loss_weight = narrow->loss_weight = 16;
        const double loss = run_examples(exact, FIXTURE_TRAIN);
        CHECK_NEAR(run_examples(narrow, FIXTURE_TRAIN), loss, 0.01 * loss);
        CHECK_NEAR(gradient_error(exact, copy_gradients(narrow), copy_gradients(exact)), 0, 0.05);
        model_fixture_free(exact);
        model_fixture_free(narrow);
    }
}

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
        run_examples(fixture, FIXTURE_TRAIN);
        float *exact = copy_gradients(fixture);
        CHECK_OK(model_use_fp8(fixture->model, &test_error));
        run_examples(fixture, FIXTURE_TRAIN);
        const double error = gradient_error(fixture, copy_gradients(fixture), exact);
        CHECK(error > 0.005 && error < 0.2);
        model_fixture_free(fixture);
    }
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
    CHECK(run_examples(part, FIXTURE_EVALUATE) == run_examples(whole, FIXTURE_EVALUATE));
    CHECK(run_examples(part, FIXTURE_RECOMPUTE) ==
          run_examples(whole, FIXTURE_TRAIN)); /* with the same dropout */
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
            if (!(vector_norm(got, count) <= 1e-6 * vector_norm(want, count)))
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
    run_examples(fixture, FIXTURE_TRAIN);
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
