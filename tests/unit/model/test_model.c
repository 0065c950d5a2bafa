/* Each family and head against its own loss, and against the contract of model/model.h. */
#include <math.h>

#include "base/alloc.h"
#include "tests/support/check.h"
#include "tests/support/model_checks.h"

TEST(gradients_match_finite_differences_with_dropout) {
    EACH_SUBJECT(model_case) {
        ModelFixture *fixture = model_fixture_new(*model_case, DTYPE_F32);
        CHECK(fabs(run_examples(fixture, FIXTURE_EVALUATE) - run_examples(fixture, FIXTURE_TRAIN)) >
              1e-3); /* dropout is on */
        check_slopes(fixture);
        model_fixture_free(fixture);
    }
}

TEST(running_forward_again_changes_no_bit) {
    for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++)
        EACH_SUBJECT(model_case) {
            ModelFixture *fixture = model_fixture_new(*model_case, type);
            double loss = run_examples(fixture, FIXTURE_TRAIN);
            float *kept = copy_gradients(fixture);
            CHECK(run_examples(fixture, FIXTURE_RECOMPUTE) == loss);
            CHECK(gradient_error(fixture, copy_gradients(fixture), kept) == 0);
            model_fixture_free(fixture);
        }
}

TEST(evaluation_is_training_without_dropout) {
    EACH_SUBJECT(model_case) {
        ModelFixture *fixture = model_fixture_new(*model_case, DTYPE_F32);
        double loss = run_examples(fixture, FIXTURE_EVALUATE);
        architecture_set_dropout(&fixture->model->architecture, 0);
        CHECK_NEAR(run_examples(fixture, FIXTURE_TRAIN), loss, 1e-6 * loss);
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
        CHECK_NEAR(run_examples(fixture, FIXTURE_TRAIN), loss, 1e-5 * loss);
        CHECK_NEAR(gradient_error(fixture, copy_gradients(fixture), sum), 0, 1e-5);
        model_fixture_free(fixture);
    }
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

TEST(logits_in_chunks_give_the_same_gradients) {
    const ModelCase SUBJECTS[] = {
        {FIXTURE_BERT, &MASKED_LM_HEAD}, {FIXTURE_T5, NULL}, {FIXTURE_GATED_T5, NULL}};
    for (int i = 0; i < COUNT_OF(SUBJECTS); i++) {
        ModelFixture *fixture = model_fixture_new(SUBJECTS[i], DTYPE_F32);
        double loss = run_examples(fixture, FIXTURE_TRAIN),
               evaluated = run_examples(fixture, FIXTURE_EVALUATE);
        float *whole = copy_gradients(fixture);
        fixture->model->logit_bytes = 1; /* which leaves 8 rows, of the batch's 10 */
        CHECK_NEAR(run_examples(fixture, FIXTURE_EVALUATE), evaluated, 1e-6 * evaluated);
        CHECK_NEAR(run_examples(fixture, FIXTURE_TRAIN), loss, 1e-6 * loss);
        CHECK_NEAR(gradient_error(fixture, copy_gradients(fixture), whole), 0, 1e-5);
        model_fixture_free(fixture);
    }
}

TEST(padding_takes_no_gradient) {
    ModelFixture *fixture = model_fixture_new((ModelCase){FIXTURE_ROBERTA, &QA_HEAD}, DTYPE_F32);
    const char *TABLES[] = {"roberta.embeddings.word_embeddings.weight",
                            "roberta.embeddings.position_embeddings.weight"};
    int32_t pad = fixture->model->architecture.pad_id;
    fixture->ids[0][2] = pad;
    run_examples(fixture, FIXTURE_TRAIN);
    for (int i = 0; i < COUNT_OF(TABLES); i++) {
        int span;
        const Tensor *table = model_fixture_tensor(fixture, TABLES[i], &span);
        const float *row = (float *)fixture->gradients[span] + table->offset + pad * table->columns;
        CHECK(vector_norm(row, table->columns) == 0);
        CHECK(vector_norm(row + table->columns, table->columns) > 0);
    }
    model_fixture_free(fixture);
}
