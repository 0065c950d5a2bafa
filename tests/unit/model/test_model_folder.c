/* Configs, weight sources and written folders. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "model/hf/writer.h"
#include "model/t5/t5.h"
#include "tests/support/check.h"
#include "tests/support/model_fixture.h"
#include "tests/support/safetensors_file.h"

/* What the test has open. Each is closed when it is replaced. */
static ModelFolder *folder;
static Model *model;
static WeightSource *source;

static bool open_folder(const char *path, const char *config_name) {
    weight_source_close(source);
    model_free(model);
    model_folder_close(folder);
    source = NULL;
    model = NULL;
    return (folder = model_folder_open(path, config_name, &test_error)) != NULL;
}

static bool open_config(const char *config) {
    return open_folder(NULL, test_write("config.json", config));
}

static void make_model(const HeadKind *head) {
    const ModelOptions options = {.head = head, .class_ending = "ForSequenceClassification"};
    CHECK_OK(model = model_new(&folder->architecture, &options, &test_error));
}

static bool open_source(const HeadKind *head, WeightSourceOptions options) {
    make_model(head);
    return (source = weight_source_open(folder, model, options, &test_error)) != NULL;
}

static bool load(const HeadKind *head) {
    return open_folder("model", NULL) && open_source(head, (WeightSourceOptions){0});
}

/* Renames each of the model's tensors that holds `old`, before it is saved. */
static void rename_tensors(const char *old, const char *new) {
    for (const Span *span = model->spans; span < model->spans + model->span_count; span++)
        for (Tensor *t = span->tensors; t < span->tensors + span->tensor_count; t++) {
            const char *at = strstr(t->name, old);
            if (at)
                (void)snprintf(
                    t->name, sizeof t->name, "%s",
                    test_format("%.*s%s%s", (int)(at - t->name), t->name, new, at + strlen(old)));
        }
}

static void start(const char *config, const HeadKind *head) {
    CHECK_OK(open_config(config));
    make_model(head);
}

static void save(const char *const *labels) {
    ModelWriter *writer = model_writer_open("model", folder, model, labels, &test_error);
    CHECK_OK(writer);
    float number = 1; /* fills the first tensor; the next one is all 2, and so on */
    for (const Span *span = model->spans; span < model->spans + model->span_count; span++)
        for (int t = 0; t < span->tensor_count; t++) {
            for (int64_t i = 0; i < span->tensors[t].rows * span->tensors[t].columns; i++)
                model_writer_put(writer, &number, 1);
            number++;
        }
    CHECK_OK(model_writer_commit(writer, &test_error));
}

static float last_of(int span, int t) {
    const Tensor *tensor = &model->spans[span].tensors[t];
    float value;
    CHECK_OK(weight_source_read(source, span, t, tensor->rows * tensor->columns - 1, 1, &value,
                                &test_error));
    return value;
}

static void check_numbers(void) {
    int number = 1;
    for (int s = 0; s < model->span_count; s++)
        for (int t = 0; t < model->spans[s].tensor_count; t++)
            CHECK_NEAR(last_of(s, t), number++, 0);
}

TEST(each_kind_of_model_loads_what_it_saved) {
    for (int i = 0; i < MODEL_CASE_COUNT; i++) {
        start(MODEL_CASES[i].config, MODEL_CASES[i].head);
        Architecture saved = model->architecture;
        save(NULL);
        CHECK_OK(load(MODEL_CASES[i].head));
        check_numbers();
        CHECK(model->architecture.tied_output == saved.tied_output);
        CHECK(memcmp(model->architecture.family_settings, saved.family_settings,
                     sizeof saved.family_settings) == 0);
    }
    CHECK_TEXT(test_stderr(), "");
}

TEST(the_saved_config_names_the_new_head_and_keeps_other_keys) {
    start(
        "{\"model_type\": \"roberta\", \"vocab_size\": 9, \"hidden_size\": 12, \"mine\": [7], "
        "\"intermediate_size\": 1, \"num_hidden_layers\": 1, \"torch_dtype\": \"float16\", "
        "\"architectures\": [\"RobertaForMaskedLM\"], \"id2label\": {\"1\": \"b\", \"0\": \"a\"}}",
        &CLASSIFICATION_HEAD);
    CHECK_TEXT(folder->class_name, "RobertaForMaskedLM");
    CHECK_TEXT(folder->labels[1], "b");
    save((const char *[]){"no \"1\"", "yes"});

    CHECK_OK(open_folder("model", NULL));
    CHECK_TEXT(folder->class_name, "RobertaForSequenceClassification");
    CHECK_INT(folder->label_count, 2);
    CHECK_TEXT(folder->labels[0], "no \"1\"");
    CHECK_TEXT(json_text(json_get(folder->config, "torch_dtype")), "float32");
    CHECK(json_is(json_get(folder->config, "mine"), JSON_ARRAY));
}

TEST(old_and_bare_names_load) {
    start(FIXTURE_BERT, &MASKED_LM_HEAD);
    rename_tensors("LayerNorm.weight", "LayerNorm.gamma");
    rename_tensors("LayerNorm.bias", "LayerNorm.beta");
    rename_tensors("cls.predictions.bias", "cls.predictions.decoder.bias");
    rename_tensors("bert.", "");
    save(NULL);
    CHECK_OK(load(&MASKED_LM_HEAD));
    check_numbers();
    CHECK_TEXT(test_stderr(), "");
}

TEST(a_new_head_starts_random_with_a_note) {
    start(FIXTURE_BERT, &MASKED_LM_HEAD);
    save(NULL);
    CHECK_OK(load(&QA_HEAD));
    CHECK(last_of(0, 0) == 1 && last_of(model->span_count - 1, 0) != 0);
    CHECK_HOLDS(test_stderr(), "start random: qa_outputs.weight, qa_outputs.bias");
    CHECK_HOLDS(test_stderr(), "does not use 5 of the tensors in model/model.safetensors: cls.");
}

TEST(a_missing_or_misshapen_body_tensor_is_refused) {
    start(FIXTURE_BERT, &QA_HEAD);
    rename_tensors("layer.1.output.dense.bias", "something");
    save(NULL);
    CHECK_REJECTS(load(&QA_HEAD),
                  "model.safetensors: no tensor bert.encoder.layer.1.output.dense.bias");

    CHECK_OK(open_folder("model", NULL));
    folder->architecture.vocabulary = 30;
    CHECK_REJECTS(open_source(&QA_HEAD, (WeightSourceOptions){.ignore_mismatched_sizes = true}),
                  "word_embeddings.weight is [29, 12], but the model needs [30, 12]; use the");
}

TEST(a_head_of_another_size_needs_permission) {
    start(FIXTURE_BERT, &CLASSIFICATION_HEAD);
    save(NULL);
    for (int allowed = 0; allowed < 2; allowed++) {
        CHECK_OK(open_folder("model", NULL));
        folder->architecture.label_count = 5;
        CHECK_INT(open_source(&CLASSIFICATION_HEAD,
                              (WeightSourceOptions){.ignore_mismatched_sizes = allowed}),
                  allowed);
    }
    CHECK_HOLDS(test_error.message, "[3, 12], but the model needs [5, 12]; set ignore_mismatched");
    CHECK_HOLDS(test_stderr(), "start random: classifier.weight, classifier.bias");
}

TEST(integer_weights_are_refused) {
    test_write("model/config.json", FIXTURE_T5);
    test_write_safetensors("model/model.safetensors",
                           "{\"shared.weight\": {\"dtype\": \"I8\", \"shape\": [29, 12], "
                           "\"data_offsets\": [0, 0]}}",
                           "", 0);
    CHECK_REJECTS(load(NULL), "shared.weight is I8; save the model as fp32");
}

TEST(t5_finds_its_word_table_under_any_name) {
    const char *NAMES[] = {"encoder.embed_tokens", "decoder.embed_tokens", "lm_head"};
    for (int i = 0; i < COUNT_OF(NAMES); i++) {
        start(FIXTURE_T5, NULL);
        rename_tensors("shared", NAMES[i]);
        save(NULL);
        CHECK_OK(load(NULL));
        check_numbers();
    }
}

TEST(an_untied_head_is_never_taken_for_the_word_table) {
    start(FIXTURE_GATED_T5, NULL);
    rename_tensors("shared", "something");
    save(NULL);
    CHECK_REJECTS(load(NULL), "no tensor shared.weight");

    start(FIXTURE_GATED_T5, NULL);
    rename_tensors("lm_head", "something");
    save(NULL);
    CHECK_REJECTS(load(NULL), "no tensor lm_head.weight");
}

TEST(the_tensors_decide_whether_t5_is_tied) {
    test_write("model/config.json", "{\"model_type\": \"t5\", \"tie_word_embeddings\": true, "
                                    "\"scale_decoder_outputs\": false}");
    for (int same = 0; same < 2; same++) {
        test_write_safetensors(
            "model/model.safetensors",
            "{\"shared.weight\": {\"dtype\": \"F32\", \"shape\": [2], \"data_offsets\": [0, 8]},"
            "\"lm_head.weight\": {\"dtype\": \"F32\", \"shape\": [2], \"data_offsets\": [8, 16]}}",
            (float[]){1, 2, 1, same ? 2 : 3}, 16);
        CHECK_OK(open_folder("model", NULL));
        CHECK_INT(folder->architecture.tied_output, same);
        CHECK(!t5_settings(&folder->architecture).scaled_output);
    }
}

TEST(copies_of_the_word_table_must_agree) {
    test_write("model/config.json", "{\"model_type\": \"t5\"}");
    for (int same = 0; same < 2; same++) {
        test_write_safetensors(
            "model/model.safetensors",
            "{\"shared.weight\": {\"dtype\": \"F32\", \"shape\": [2], \"data_offsets\": [0, 8]},"
            "\"decoder.embed_tokens.weight\": "
            "{\"dtype\": \"F32\", \"shape\": [2], \"data_offsets\": [8, 16]}}",
            (float[]){1, 2, 1, same ? 2 : 3}, 16);
        CHECK_INT(open_folder("model", NULL), same);
    }
    CHECK_HOLDS(test_error.message, "decoder.embed_tokens.weight differs from shared.weight");
}

TEST(weights_under_another_name_are_refused) {
    test_write("model/config.json",
               "{\"model_type\": \"t5\", \"transformers_weights\": \"other.safetensors\"}");
    CHECK_REJECTS(open_folder("model", NULL), "rename other.safetensors to model.safetensors,");
}

TEST(the_common_name_of_a_size_wins_over_the_family_name) {
    CHECK_OK(open_config("{\"model_type\": \"distilbert\", \"n_heads\": 12, "
                         "\"num_attention_heads\": 4}"));
    CHECK_INT(folder->architecture.heads, 4);
    CHECK_OK(open_config("{\"model_type\": \"t5\", \"num_layers\": 3, \"num_hidden_layers\": 2}"));
    CHECK(folder->architecture.layers == 2 && folder->architecture.decoder_layers == 3);
}

TEST(a_config_alone_serves_a_plan_but_not_a_run) {
    test_write("model/config.json", FIXTURE_BERT);
    CHECK_OK(open_folder("model", NULL));
    CHECK_REJECTS(load(&QA_HEAD), "give it as config_name");
    test_write("model/pytorch_model.bin", "");
    CHECK_REJECTS(load(&QA_HEAD), "pytorch_model.bin: torch.save did not write it");
    CHECK_OK(open_folder(NULL, "model") && open_source(&QA_HEAD, (WeightSourceOptions){0}));
}

TEST(a_name_that_is_no_folder_gets_the_cure) {
    CHECK_REJECTS(open_folder("models/bert-base-uncased", NULL), "scripts/fetch.sh");
    CHECK_REJECTS(open_folder(NULL, "t5-small"), "config_name: there is no folder t5-small");
    CHECK_REJECTS(open_folder(test_write("a/config.json", "{}"), NULL), "give the folder");
}

TEST(what_we_lack_is_refused_by_name) {
    static const char *const CASES[][3] = {
        {"deberta", "\"a\": 0", ":1: model_type \"deberta\" is not supported"},
        {"deberta-v2", "\"attention_head_size\": 32", "attention_head_size must be hidden_size /"},
        {"deberta-v2", "\"conv_kernel_size\": 2", "conv_kernel_size must be odd"},
        {"deberta-v2", "\"conv_kernel_size\": 3, \"conv_groups\": 2", "conv_groups is not"},
        {"deberta-v2", "\"relative_attention\": true", "pos_att_type must name c2p, p2c or both"},
        {"deberta-v2", "\"norm_rel_ebd\": \"layer_norm\"", "norm_rel_ebd needs relative_attention"},
        {"deberta-v2",
         "\"relative_attention\": true, \"pos_att_type\": \"c2p\", \"position_buckets\": 1022",
         "position_buckets must be at least 2, and half of it"},
        {"deberta-v2", "\"pooler_hidden_size\": 8", "pooler_hidden_size must be the same as"},
        {"deberta-v2", "\"legacy\": false, \"embedding_size\": 8",
         "embedding_size must be the same"},
        {"bert", "\"position_embedding_type\": \"relative_key\"", ":2: position_embedding_type"},
        {"bert", "\"is_decoder\": true", "is_decoder is not supported"},
        {"bert", "\"pruned_heads\": {\"0\": [1]}", "pruned_heads"},
        {"bert", "\"hidden_act\": \"mish\"", "hidden_act names an activation"},
        {"bert", "\"hidden_size\": \"768\"", "hidden_size must be a whole number"},
        {"bert", "\"hidden_size\": \"768\"", "it is the text \"768\""},
        {"bert", "\"hidden_act\": \" gelu\"", "it is the text \" gelu\""},
        {"bert", "\"hidden_size\": 100", "num_attention_heads must divide"},
        {"bert", "\"num_attention_heads\": 0", "num_attention_heads must be a whole number from 1"},
        {"bert", "\"num_hidden_layers\": 1e9", "num_hidden_layers"},
        {"bert", "\"hidden_dropout_prob\": 0.99999999999", "below 1"},
        {"bert", "\"layer_norm_eps\": NaN", "layer_norm_eps"},
        {"bert", "\"id2label\": {\"0\": \"a\", \"2\": \"b\"}", "one name to each of 0 to 1"},
        {"roberta", "\"max_position_embeddings\": 2", "more than pad_token_id + 1"},
        {"nomic_bert", "\"a\": 0", "\"nomic_bert\" is not supported. Ballast trains bert, "},
        {"mpnet", "\"relative_attention_num_buckets\": 64", "unless it is 32"},
        {"mpnet", "\"pad_token_id\": 0", "pad_token_id must be 1"},
        {"modernbert", "\"num_attention_heads\": 256", "heads of an even size"},
        {"modernbert", "\"layer_types\": [\"full_attention\"]", "layer_types must list"},
        {"modernbert", "\"local_attention\": 1", "local_attention must be a whole number from 2"},
        {"modernbert", "\"classifier_pooling\": \"max\"", "classifier_pooling must be"},
        {"modernbert", "\"local_rope_theta\": 0", "local_rope_theta must be a number from 1"},
        {"modernbert", "\"rope_scaling\": {\"type\": \"yarn\"}", "type is not supported"},
        {"modernbert", "\"rope_parameters\": {\"rope_theta\": 9}", "rope_parameters must be"},
        {"modernbert", "\"rope_parameters\": {\"full_attention\": {\"rope_type\": \"linear\"}}",
         ":2: rope_type is not supported"},
        {"t5", "\"feed_forward_proj\": \"gated-mish\"", "feed_forward_proj"},
        {"t5", "\"eos_token_id\": 32128", "eos_token_id must be a whole number from 0 to 32127"},
        {"t5", "\"relative_attention_max_distance\": 16", "more than half the buckets"},
    };
    for (int i = 0; i < COUNT_OF(CASES); i++)
        CHECK_REJECTS(
            open_config(test_format("{\"model_type\": \"%s\",\n%s}", CASES[i][0], CASES[i][1])),
            CASES[i][2]);
    CHECK_REJECTS(open_config("[]"), "no model_type");
    CHECK_OK(open_config("{\"type_vocab_size\": 2}")); /* as Google released BERT's */
    CHECK_REJECTS(open_config("{\"type_vocab_size\": 1, \"architectures\": [\"RobertaModel\"]}"),
                  "no model_type");
    CHECK_OK(open_config("{\"model_type\": \"distilbert\", \"sinusoidal_pos_embds\": true}"));
    CHECK_REJECTS(open_source(&QA_HEAD, (WeightSourceOptions){0}), "sinusoidal_pos_embds");
}

static void draw(uint64_t seed, int tensor, int64_t first, int64_t count, float *out) {
    CHECK_OK(open_config("{\"model_type\": \"bert\", \"initializer_range\": 2}"));
    CHECK_OK(open_source(&QA_HEAD, (WeightSourceOptions){.seed = seed}));
    CHECK_OK(weight_source_read(source, 1, tensor, first, count, out, &test_error));
}

static double mean_product(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum / (double)count;
}

TEST(random_weights_are_normal_and_independent) {
    enum { COUNT = 500000 };
    static float values[COUNT], other[COUNT];
    draw(1, 0, 0, COUNT, values);
    double sum = 0, beyond_two = 0;
    for (int i = 0; i < COUNT; i++) {
        sum += values[i];
        beyond_two += fabsf(values[i]) > 2 * 2;
    }
    CHECK_NEAR(sum / COUNT, 0, 0.01);
    CHECK_NEAR(beyond_two / COUNT, 0.0455, 0.001);
    CHECK_NEAR(mean_product(values, values, COUNT), 4, 0.03);
    CHECK_NEAR(mean_product(values, values + 1, COUNT - 1), 0, 0.02);

    draw(2, 0, 0, COUNT, other);
    CHECK_NEAR(mean_product(values, other, COUNT), 0, 0.02);
    draw(1, 1, 0, COUNT, other);
    CHECK_NEAR(mean_product(values, other, COUNT), 0, 0.02);
    draw(1, 0, 7, 10, other);
    for (int i = 0; i < 10; i++)
        CHECK(other[i] == values[7 + i]);
}

TEST(modernbert_draws_from_a_truncated_normal) {
    enum { COUNT = 500000 };
    static float values[COUNT];
    CHECK_OK(open_config("{\"model_type\": \"modernbert\", \"initializer_range\": 1}"));
    CHECK_OK(open_source(&QA_HEAD, (WeightSourceOptions){0}));
    CHECK_OK(weight_source_read(source, 0, 0, 0, COUNT, values, &test_error));
    float largest = 0;
    for (int i = 0; i < COUNT; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    CHECK(largest > 1.99f && largest <= 2);
    CHECK_NEAR(mean_product(values, values, COUNT), 0.7737, 0.005); /* its variance */
}
