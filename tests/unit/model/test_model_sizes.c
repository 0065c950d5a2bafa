/* The parameters, bytes and operations of models, found without running them. */
#include "backend/dry.h"
#include "tests/support/check.h"
#include "tests/support/model_checks.h"

/* The most that a unit pushes, on a device and an arena with nothing behind them. */
static int64_t dry_height(const Model *model, const Unit *unit, BatchShape shape) {
    Device device = device_dry(DEVICE_CUDA);
    Arena arena = arena_dry();
    void *any = arena.base;
    Batch batch = batch_view(model, &shape, any);
    Pass pass = {
        .device = &device, .model = model, .batch = &batch, .arena = &arena, .training = true};
    pass.trainable = pass.tied = pass.input = pass.gradients = pass.output = pass.dhidden = any;
    pass.tied_gradients = pass.shared = pass.shared_gradients = pass.dbranch = any;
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
