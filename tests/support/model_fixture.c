#include "tests/support/model_fixture.h"

#include <fnmatch.h>
#include <string.h>

#include "base/alloc.h"
#include "tests/support/check.h"

/* No size is a multiple of 8, so every gap and ragged edge is there. */
#define ENCODER(type, more)                                                             \
    "{\"model_type\": \"" type "\", \"vocab_size\": 29, \"hidden_size\": 12, "          \
    "\"intermediate_size\": 20, \"num_attention_heads\": 2, \"num_hidden_layers\": 2, " \
    "\"max_position_embeddings\": 14, \"initializer_range\": 0.3, " more "}"
#define T5(type, more)                                                                   \
    "{\"model_type\": \"" type "\", \"vocab_size\": 29, \"d_model\": 12, \"d_ff\": 20, " \
    "\"num_heads\": 3, \"d_kv\": 6, \"num_layers\": 1, \"num_decoder_layers\": 2, "      \
    "\"relative_attention_num_buckets\": 8, \"relative_attention_max_distance\": 9, " more "}"

const char FIXTURE_BERT[] = ENCODER("bert", "\"num_labels\": 3");
const char FIXTURE_ROBERTA[] = ENCODER("roberta", "\"num_labels\": 3, \"type_vocab_size\": 1");
/* Its dropouts are off by default. */
#define MODERNBERT(more)                                                                      \
    ENCODER("modernbert", "\"num_labels\": 3, \"local_attention\": 4, \"mlp_dropout\": 0.1, " \
                          "\"embedding_dropout\": 0.1, \"classifier_dropout\": 0.1, " more)

const char FIXTURE_MODERNBERT[] = MODERNBERT("\"classifier_pooling\": \"mean\"");
const char FIXTURE_T5[] = T5("t5", "\"feed_forward_proj\": \"relu\"");
const char FIXTURE_GATED_T5[] =
    T5("t5", "\"feed_forward_proj\": \"gated-gelu\", \"tie_word_embeddings\": false");

static const char REGRESSOR[] = ENCODER("xlm-roberta", "\"num_labels\": 1");
static const char ELECTRA[] = ENCODER("electra", "\"embedding_size\": 18");
static const char MPNET[] = ENCODER("mpnet", "\"num_labels\": 3");
static const char BIASED_MODERNBERT[] =
    MODERNBERT("\"attention_dropout\": 0.1, \"attention_bias\": true, \"mlp_bias\": true, "
               "\"norm_bias\": true, \"classifier_bias\": true, \"decoder_bias\": false");
static const char MT5[] = T5("mt5", "\"feed_forward_proj\": \"silu\"");
static const char DEBERTA_V3[] = ENCODER(
    "deberta-v2", "\"relative_attention\": true, \"pos_att_type\": \"p2c|c2p\", "
                  "\"position_buckets\": 6, \"max_relative_positions\": 8, \"share_att_key\": "
                  "true, \"norm_rel_ebd\": \"layer_norm\", \"position_biased_input\": false");
static const char DEBERTA_WITH_CONVOLUTION[] = ENCODER(
    "deberta-v2", "\"relative_attention\": true, \"pos_att_type\": \"p2c|c2p\", "
                  "\"conv_kernel_size\": 3, \"embedding_size\": 18, \"type_vocab_size\": 2");
/* Its convolution lies in its last layer, and so runs on the picked rows. */
static const char SHALLOW_DEBERTA[] =
    "{\"model_type\": \"deberta-v2\", \"vocab_size\": 29, \"hidden_size\": 12, "
    "\"intermediate_size\": 20, \"num_attention_heads\": 2, \"num_hidden_layers\": 1, "
    "\"max_position_embeddings\": 14, \"initializer_range\": 0.3, \"conv_kernel_size\": 3}";
static const char DISTILBERT[] =
    "{\"model_type\": \"distilbert\", \"vocab_size\": 29, \"dim\": 12, \"hidden_dim\": 20, "
    "\"n_heads\": 2, \"n_layers\": 1, \"max_position_embeddings\": 11, \"initializer_range\": 0.3}";

const ModelCase MODEL_CASES[] = {
    {FIXTURE_BERT, &QA_HEAD},
    {FIXTURE_BERT, &MASKED_LM_HEAD},
    {FIXTURE_BERT, &CLASSIFICATION_HEAD},
    {DISTILBERT, &QA_HEAD},
    {DISTILBERT, &MASKED_LM_HEAD},
    {DISTILBERT, &CLASSIFICATION_HEAD},
    {FIXTURE_ROBERTA, &QA_HEAD},
    {FIXTURE_ROBERTA, &MASKED_LM_HEAD},
    {FIXTURE_ROBERTA, &CLASSIFICATION_HEAD},
    {ELECTRA, &QA_HEAD},
    {ELECTRA, &MASKED_LM_HEAD},
    {ELECTRA, &CLASSIFICATION_HEAD},
    {REGRESSOR, &CLASSIFICATION_HEAD},
    {DEBERTA_V3, &QA_HEAD},
    {DEBERTA_V3, &CLASSIFICATION_HEAD},
    {DEBERTA_WITH_CONVOLUTION, &MASKED_LM_HEAD},
    {MPNET, &MASKED_LM_HEAD},
    {FIXTURE_MODERNBERT, &QA_HEAD},
    {FIXTURE_MODERNBERT, &CLASSIFICATION_HEAD},
    {BIASED_MODERNBERT, &MASKED_LM_HEAD},
    {FIXTURE_T5, NULL},
    {FIXTURE_GATED_T5, NULL},
    {MT5, NULL},
    {SHALLOW_DEBERTA, &MASKED_LM_HEAD},
};
const int MODEL_CASE_COUNT = COUNT_OF(MODEL_CASES);

static int64_t span_bytes(const Model *model, int span) {
    return model->spans[span].count * dtype_size(model->type);
}

static uint64_t key_of(const char *name) {
    uint64_t key = 0;
    for (; *name; name++)
        key = random_at(key, (uint64_t)*name);
    return key;
}

static void load_span(ModelFixture *fixture, const WeightSource *source, int s) {
    const Span *span = &fixture->model->spans[s];
    float *values = NEW(float, span->count);
    for (int t = 0; t < span->tensor_count; t++) {
        const Tensor *tensor = &span->tensors[t];
        float *at = values + tensor->offset;
        CHECK_OK(
            weight_source_read(source, s, t, 0, tensor->rows * tensor->columns, at, &test_error));
        for (int64_t i = 0; tensor->std == 0 && i < tensor->rows * tensor->columns; i++)
            at[i] += (float)(random_unit(random_at(key_of(tensor->name), (uint64_t)i)) - 0.5);
    }
    dtype_from_floats(fixture->model->type, values, fixture->weights[s], span->count);
    free(values);
}

static void make_examples(ModelFixture *fixture) {
    static const int32_t LENGTHS[FIXTURE_EXAMPLES] = {7, FIXTURE_LONGEST, 3};
    static const int32_t TARGETS[FIXTURE_EXAMPLES] = {4, FIXTURE_LONGEST_TARGET, 1};
    const Architecture *a = &fixture->model->architecture;
    for (int e = 0; e < FIXTURE_EXAMPLES; e++) {
        for (int i = 0; i < FIXTURE_LONGEST; i++) {
            fixture->ids[e][i] = 2 + (i * i + 5 * e) % (a->vocabulary - 2); /* never a padding id */
            fixture->types[e][i] = a->token_types > 1 && i > 3;
        }
        for (int i = 0; i < FIXTURE_LONGEST_TARGET; i++) {
            fixture->targets[e][i] = a->vocabulary - 1 - 3 * i - e;
            fixture->masked[e][i] = 2 * i;
        }
        fixture->examples[e] = (Example){.length = LENGTHS[e],
                                         .ids = fixture->ids[e],
                                         .types = fixture->types[e],
                                         .target_length = TARGETS[e],
                                         .targets = fixture->targets[e],
                                         .masked = fixture->masked[e],
                                         .start = 1,
                                         .end = LENGTHS[e] - 1,
                                         .label = e % 2,
                                         .value = (float)e - 0.5f,
                                         .key = random_at(1, (uint64_t)e)};
    }
}

bool name_matches(const char *patterns, const char *name) {
    char *copy = xstrdup(patterns), *rest = copy;
    bool matches = false;
    for (const char *pattern; (pattern = strsep(&rest, " "));)
        matches |= fnmatch(pattern, name, 0) == 0;
    free(copy);
    return matches;
}

ModelFixture *model_fixture_new(ModelCase model_case, DType type) {
    return model_fixture_new_frozen(model_case, type, "");
}

ModelFixture *model_fixture_new_frozen(ModelCase model_case, DType type, const char *patterns) {
    return model_fixture_new_tuned(model_case, type, (Tuning){.freeze = patterns});
}

ModelFixture *model_fixture_new_tuned(ModelCase model_case, DType type, Tuning tuning) {
    ModelFixture *fixture = NEW(ModelFixture, 1);
    CHECK_OK(fixture->device = device_open(DEVICE_CPU, &test_error));
    CHECK_OK(fixture->folder = model_folder_open(NULL, test_write("config.json", model_case.config),
                                                 &test_error));
    const ModelOptions options = {
        .head = model_case.head, .type = type, .label_smoothing = 0.1f, .tuning = tuning};
    CHECK_OK(fixture->model = model_new(&fixture->folder->architecture, &options, &test_error));
    fixture->arena =
        (Arena){.base = fixture->device->backend->allocate(fixture->device, MIB), .capacity = MIB};
    fixture->loss_weight = 1;
    CHECK(fixture->arena.base);

    WeightSource *source =
        weight_source_open(fixture->folder, fixture->model, (WeightSourceOptions){0}, &test_error);
    CHECK_OK(source);
    fixture->weights = NEW(void *, fixture->model->span_count);
    fixture->gradients = NEW(void *, fixture->model->span_count);
    for (int s = 0; s < fixture->model->span_count; s++) {
        fixture->weights[s] = xmalloc((size_t)span_bytes(fixture->model, s));
        fixture->gradients[s] = xmalloc((size_t)span_bytes(fixture->model, s));
        load_span(fixture, source, s);
    }
    weight_source_close(source);
    make_examples(fixture);
    return fixture;
}

void model_fixture_free(ModelFixture *fixture) {
    for (int s = 0; s < fixture->model->span_count; s++) {
        free(fixture->weights[s]);
        free(fixture->gradients[s]);
    }
    free((void *)fixture->weights);
    free((void *)fixture->gradients);
    fixture->device->backend->release(fixture->device, fixture->arena.base);
    device_close(fixture->device);
    model_free(fixture->model);
    model_folder_close(fixture->folder);
    free(fixture);
}

/* All bits set is NaN in each type. */
static void poison(const Pass *pass, void *block, int64_t bytes) {
    device_finish(pass->device);
    memset(block, 0xff, (size_t)bytes);
}

/* Pops to `height`, and spoils what was above it. */
static void forget_above(const Pass *pass, int64_t height) {
    Arena *arena = pass->arena;
    poison(pass, bytes_after(arena->base, height), max64(arena->peak - height, 0));
    arena->top = height;
}

static int64_t output_bytes(const Pass *pass, int unit) {
    return pass->model->units[unit].output_bytes(pass->model, &pass->batch->shape);
}

static void *array_of(void *const *arrays, int span) {
    return span == NO_SPAN ? NULL : arrays[span];
}

static void aim(const ModelFixture *fixture, Pass *pass, const Unit *unit) {
    pass->tied = array_of(fixture->weights, fixture->model->tied_span);
    pass->trainable = array_of(fixture->weights, unit->trainable_span);
    pass->frozen = array_of(fixture->weights, unit->frozen_span);
    pass->gradients = array_of(fixture->gradients, unit->trainable_span);
}

const void *model_fixture_run_units(void *context, Pass *pass, int first, int end) {
    for (int i = first; i < end; i++) {
        const Unit *unit = &pass->model->units[i];
        aim(context, pass, unit);
        pass->output = arena_push(pass->arena, output_bytes(pass, i));
        unit_evaluate(unit, pass);
        pass->input = pass->output;
    }
    return pass->output;
}

static void *push_zeroed(const Pass *pass, int64_t bytes) {
    void *block = arena_push(pass->arena, bytes);
    device_zero(pass->device, block, bytes);
    return block;
}

/* Runs the unit and all above it, forward and then backward. */
static void train_from(ModelFixture *fixture, Pass pass, int index, bool recompute) {
    const Unit *unit = &fixture->model->units[index];
    bool is_head = index == fixture->model->unit_count - 1;
    aim(fixture, &pass, unit);
    pass.output = is_head ? NULL : arena_push(pass.arena, output_bytes(&pass, index));
    int64_t height = pass.arena->top;

    unit->forward(unit, &pass);
    forget_above(&pass, recompute ? height : pass.arena->top);
    if (!is_head) {
        Pass next = pass;
        next.input = pass.output;
        train_from(fixture, next, index + 1, recompute);
        poison(&pass, pass.output, output_bytes(&pass, index));
    }

    pass.output = NULL;
    if (recompute) {
        forget_above(&pass, height);
        unit->forward(unit, &pass);
    }
    if (index < fixture->model->first_trainable_unit)
        return;
    if (pass.gradients)
        poison(&pass, pass.gradients, span_bytes(fixture->model, unit->trainable_span));
    if (is_head) {
        pass.arena->top = height;
        unit->loss(unit, &pass);
    }
    pass.arena->top = height;
    unit->backward(unit, &pass);
}

static void train(ModelFixture *fixture, Pass pass, bool recompute) {
    const Model *model = fixture->model;
    int64_t dhidden = 0,
            tied = model_trains_tied_span(model) ? model->spans[model->tied_span].count : 0;
    for (int i = 0; i < model->unit_count - 1; i++)
        dhidden = max64(dhidden, output_bytes(&pass, i));

    pass.training = true;
    pass.loss_weight = &fixture->loss_weight;
    pass.dhidden = arena_push(pass.arena, dhidden);
    pass.dbranch = arena_push(pass.arena, dhidden);
    pass.keeps_dbranch = !recompute; /* so that the two modes, which must agree, try both */
    pass.shared_gradients =
        push_zeroed(&pass, model_shared_gradient_bytes(model, &pass.batch->shape));
    pass.tied_gradients = tied ? push_zeroed(&pass, tied * dtype_size(DTYPE_F32)) : NULL;
    train_from(fixture, pass, 0, recompute);
    device_finish(fixture->device);
    if (tied > 0)
        dtype_from_floats(model->type, pass.tied_gradients, fixture->gradients[model->tied_span],
                          tied);
}

double model_fixture_run(ModelFixture *fixture, FixtureMode mode, const Example *examples,
                         int32_t count) {
    const Model *model = fixture->model;
    BatchShape shape = batch_measure(model, examples, count);
    Pass pass = {.device = fixture->device, .model = model, .arena = &fixture->arena};
    forget_above(&pass, 0);

    void *blob = arena_push(&fixture->arena, batch_bytes(model, &shape));
    batch_pack(model, examples, &shape, blob);
    Batch batch = batch_view(model, &shape, blob);
    pass.batch = &batch;
    pass.loss = push_zeroed(&pass, sizeof(double));
    pass.shared = arena_push(&fixture->arena, model_shared_bytes(model, &shape));

    if (mode == FIXTURE_EVALUATE)
        model_fixture_run_units(fixture, &pass, 0, model->unit_count);
    else
        train(fixture, pass, mode == FIXTURE_RECOMPUTE);
    device_finish(fixture->device);
    fixture->arena.top = 0;
    return *pass.loss;
}

const Tensor *model_fixture_tensor(const ModelFixture *fixture, const char *name, int *span) {
    for (*span = 0; *span < fixture->model->span_count; ++*span)
        for (int t = 0; t < fixture->model->spans[*span].tensor_count; t++)
            if (strcmp(fixture->model->spans[*span].tensors[t].name, name) == 0)
                return &fixture->model->spans[*span].tensors[t];
    FAIL("no tensor %s", name);
}
