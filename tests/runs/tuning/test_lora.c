/* Whole runs with LoRA: their folders, loading and resuming them, and what is refused.
 * tests/reference/test_lora.py compares the numbers with PEFT's. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/folder.h"
#include "tests/support/runs/ranks.h"
#include "tests/support/runs/saved_runs.h"
#include "tests/support/server.h"

#define CHECK_REFUSED(words, ...)                           \
    do {                                                    \
        CHECK_INT(train_here(__VA_ARGS__), EXIT_BAD_INPUT); \
        CHECK_HOLDS(test_error.message, words);             \
    } while (0)

#define LORA " --model_name_or_path base --use_peft --lora_r 3 --lora_target_modules all-linear "
#define EVALUATE " --do_eval --validation_file micro.jsonl "

/* Saves a model in `base`, and returns the arguments for four steps on the same data. */
static const char *with_base(void) {
    TRAIN_OK("%s --max_steps 2 --save_strategy no --output_dir base", micro_bert());
    return test_format("%s --config_name null --max_steps 4 --overwrite_output_dir", micro_bert());
}

static double eval_loss(const char *run, const char *model) {
    TRAIN_OK("%s" EVALUATE "--model_name_or_path %s --output_dir scores", run, model);
    return number_at(parse_json(read_text("scores/eval_results.json")), "eval_loss");
}

TEST(an_adapter_and_its_merged_model_score_as_the_run_did) {
    const char *run = with_base();
    TRAIN_OK("%s" LORA EVALUATE "--do_train --merge_lora --output_dir out", run);
    CHECK(file_exists("out/adapted_config.json") && !file_exists("out/config.json"));
    CHECK_TEXT(names_in("out/checkpoint-4", "model"), "adapter_model.safetensors");
    const double loss = number_at(parse_json(read_text("out/eval_results.json")), "eval_loss");
    CHECK_NEAR(eval_loss(run, "out"), loss, 1e-7);
    CHECK_NEAR(eval_loss(run, "out/checkpoint-4"), loss, 1e-7);
    CHECK_NEAR(eval_loss(run, "out/merged"), loss, 1e-6);
    CHECK(eval_loss(run, "base") > loss + 1e-3);

    eval_loss(run, "out --merge_lora");
    CHECK(same_files("scores/merged/model.safetensors", "out/merged/model.safetensors"));
}

TEST(an_adapter_generates_what_its_merged_model_does) {
    const char *run =
        test_format("%s --device cpu --max_steps 6 --learning_rate 0.01", tiny_t5(1, 4, false));
    TRAIN_OK("%s --max_steps 1 --output_dir base", run);
    TRAIN_OK("%s --config_name null" LORA "--merge_lora --output_dir out", run);
    const char *lines[3];
    static const char *const MODELS[] = {"out", "out/merged", "base"};
    test_write("rows.jsonl", "{\"input_ids\": [5, 9, 700, 1]}\n{\"input_ids\": [31, 1]}\n");
    for (int i = 0; i < COUNT_OF(MODELS); i++)
        lines[i] = program_ok("predict %s rows.jsonl --device cpu --num_beams 2 --min_new_tokens 6",
                              MODELS[i])
                       .out;
    CHECK_TEXT(lines[0], lines[1]);
    CHECK(strcmp(lines[0], lines[2]) != 0);
}

TEST(a_plan_says_what_freezing_saves) {
    const char *plan = program_ok("plan %s" LORA, with_base()).out;
    CHECK_HOLDS(plan, "306 parameters train; freezing the rest saves about");
}

TEST(a_moved_or_changed_base_is_noticed) {
    const char *run = with_base();
    TRAIN_OK("%s" LORA "--save_steps 2 --output_dir out", run);
    const double loss = eval_loss(run, "out");
    CHECK(rename("base", "moved") == 0);
    CHECK_REFUSED("base, the base model of the adapter out; give its place as",
                  "%s" EVALUATE "--model_name_or_path out --output_dir scores", run);
    CHECK_NEAR(eval_loss(run, "out --base_model_name_or_path moved"), loss, 0);
    CHECK(!strstr(test_stderr(), "was trained on other weights"));

    TRAIN_OK("%s --max_steps 3 --output_dir base", micro_bert());
    eval_loss(run, "out");
    CHECK_HOLDS(test_stderr(), "out was trained on other weights");
    CHECK_REFUSED("the checksum of the frozen weights was",
                  "%s" LORA "--output_dir rest --resume_from_checkpoint out/checkpoint-2", run);
}

TEST(a_checkpoint_resumes_only_with_the_same_adapters) {
    const char *run = with_base();
    TRAIN_OK("%s" LORA "--save_steps 2 --output_dir out", run);
    run = test_format("%s" LORA "--output_dir rest --resume_from_checkpoint out/checkpoint-2", run);
    CHECK_REFUSED("LoRA was of rank 3 and scale 2.6", "%s --lora_alpha 3", run);
    CHECK_REFUSED("trainable tensors was", "%s --lora_target_modules query", run);
    CHECK_REFUSED("and is now off", "%s --use_peft false", run);
}

TEST(a_checkpoint_from_before_freezing_is_not_resumed_with_it) {
    CHECK_REFUSED("trainable tensors was all",
                  "%s --max_steps 8 --optim adafactor --freeze_layers 0 --output_dir out "
                  "--resume_from_checkpoint %s",
                  micro_bert(), test_source_path("tests/fixtures/checkpoint-format-1/adafactor"));
}

/* The fixture is never written again. It holds step 3 of 8, on the model of another fixture. */
TEST(a_stored_adapter_checkpoint_still_resumes_and_loads) {
    const char *base = test_source_path("tests/fixtures/checkpoint-format-1/adafactor");
    const char *saved = test_source_path("tests/fixtures/lora-checkpoint");
    const char *run = test_format("%s --config_name null", micro_bert());
    TRAIN_OK("%s" LORA "--model_name_or_path %s --lora_dropout 0.1 --max_steps 8 --output_dir out "
             "--resume_from_checkpoint %s",
             run, base, saved);
    CHECK_NEAR(number_at(&read_log("out")->items[7], "loss"), 1.18699140, 1e-5);
    CHECK_NEAR(eval_loss(run, test_format("%s --base_model_name_or_path %s", saved, base)),
               1.32110022, 1e-5);
    CHECK(!strstr(test_stderr(), "was trained on other weights"));
}

TEST(a_new_model_leaves_nothing_of_an_earlier_kind) {
    const char *run = with_base();
    TRAIN_OK("%s --model_name_or_path base --output_dir out", run);
    TRAIN_OK("%s" LORA "--merge_lora --output_dir out", run);
    CHECK(!file_exists("out/model.safetensors") && !file_exists("out/config.json"));
    CHECK(file_exists("out/merged/model.safetensors"));
    CHECK_REFUSED("is an input", "%s --model_name_or_path out --output_dir out", run);
    CHECK_REFUSED("is an input", "%s --model_name_or_path out/merged --output_dir out", run);
    CHECK_REFUSED("is an input", "%s --model_name_or_path out --output_dir base", run);
    TRAIN_OK("%s --model_name_or_path base --output_dir out", run);
    CHECK_TEXT(names_in("out", "adapt"), "");
    CHECK(!file_exists("out/merged/model.safetensors"));
}

TEST(settings_that_cannot_work_are_refused) {
    const char *run = test_format("%s" LORA "--output_dir out", with_base());
    CHECK_REFUSED("q_proj is no linear layer that can take an adapter; give query,key,value,dense",
                  "%s --lora_target_modules query,q_proj", run);
    CHECK_REFUSED("word_embeddings is no linear", "%s --lora_target_modules word_embeddings", run);
    CHECK_REFUSED("no layer gets an adapter", "%s --freeze_layers 1", run);
    CHECK_REFUSED("the model has no module pooler", "%s --lora_modules_to_save pooler", run);
    CHECK_REFUSED("use_dora", "%s --use_dora", run);
    CHECK_REFUSED("holds the word table",
                  "%s --use_peft --lora_modules_to_save lm_head --output_dir out",
                  tiny_t5(1, 4, false));
    CHECK(!folder_exists("out"));
}

TEST(adapters_of_other_kinds_are_refused_by_name) {
    static const char *const CASES[][2] = {
        {"\"use_dora\": true", "use_dora is not supported"},
        {"\"peft_type\": \"IA3\"", "peft_type \"IA3\" is not supported"},
        {"\"bias\": \"all\"", "bias all is not supported"},
        {"\"init_lora_weights\": \"pissa_niter_4\"", "init_lora_weights pissa_niter_4 is not"},
        {"\"alpha_pattern\": {\"query\": 4}", "alpha_pattern is not supported"},
        {"\"a_later_variant\": 0.5", "a_later_variant is not supported"},
        {"\"r\": 4", "is not of rank 4"},
        {"\"lora_alpha\": \"16\"", "lora_alpha must be a number"},
        {"\"target_modules\": [\"query\"]", "target_modules leaves out"},
        {"\"base_model_name_or_path\": null", "names no base model"},
        {"\"base_model_name_or_path\": \"out\"", "is an adapter itself"},
    };
    const char *run = with_base();
    TRAIN_OK("%s" LORA "--output_dir out", run);
    CHECK_REFUSED("use_peft is off",
                  "%s --model_name_or_path out --use_peft false --output_dir more", run);
    const char *config = read_text("out/adapter_config.json");
    const int open = (int)(strrchr(config, '}') - config);
    for (int i = 0; i < COUNT_OF(CASES); i++) { /* of two values for a key, the last counts */
        test_write("out/adapter_config.json", test_format("%.*s, %s}", open, config, CASES[i][0]));
        CHECK_REFUSED(CASES[i][1], "%s --model_name_or_path out --output_dir more", run);
    }
}

static void serve(const char *name, const char *folder, const char *file) {
    const char *place = test_format("hub/me/%s/resolve/main", name);
    CHECK_OK(folder_create(place, &test_error) &&
             file_copy(path_in(folder, file).text, path_in(place, file).text, &test_error));
}

TEST(an_adapter_and_its_base_come_from_the_hub) {
    const char *run = test_format("%s --cache_dir cache", with_base());
    hub_start();
    hub_model("me/base");
    hub_model("me/adapter");
    serve("base", "base", "config.json");
    serve("base", "base", "model.safetensors");
    TRAIN_OK("%s" LORA "--model_name_or_path me/base --output_dir out", run);
    CHECK_TEXT(json_text(json_at(parse_json(read_text("out/adapter_config.json")),
                                 "base_model_name_or_path")),
               "me/base");
    const double loss = eval_loss(run, "out");
    serve("adapter", "out", "adapter_config.json");
    serve("adapter", "out", "adapter_model.safetensors");
    CHECK_OK(folder_remove("cache", &test_error));
    CHECK_NEAR(eval_loss(run, "me/adapter"), loss, 0);
}

TEST(ranks_train_what_one_does) {
    const char *launcher = mpirun(2);
    const char *run =
        test_format("%s" LORA "--per_device_train_batch_size null --train_batch_size 4 "
                    "--lora_dropout 0.1 --adam_epsilon 1e-5 --merge_lora",
                    with_base());
    TRAIN_OK("%s --output_dir one", run);
    command_ok(command_start(
        "ranks", 120, "%s $TRAIN %s --zero_optimization.stage 3 --output_dir two", launcher, run));
    CHECK_NEAR(eval_loss(run, "two"), eval_loss(run, "one"), 1e-6);
    CHECK_NEAR(eval_loss(run, "two/merged"), eval_loss(run, "one"), 1e-6);
}
