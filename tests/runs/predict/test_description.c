/* The output folder explains itself: run_config.json, the model card, and a run's last lines. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/folder.h"
#include "base/log.h"
#include "base/text.h"
#include "config/key.h"
#include "config/writer.h"
#include "tests/support/runs/saved_runs.h"
#include "tests/support/runs/text_models.h"

static const char *classifier(void) {
    return test_format(
        "%s --device cpu --max_steps 3 --train_file %s", text_bert(),
        test_write("data/rows.jsonl", varied_rows("{\"text\": \"w1# w2#\", \"label\": \"a|#\"}")));
}

static void check_repeats(const char *flags) {
    TRAIN_OK("%s %s --output_dir out --overwrite_output_dir", classifier(), flags);
    CHECK_OK(folder_create("elsewhere", &test_error));
    CHECK(chdir("elsewhere") == 0);
    TRAIN_OK("../out/run_config.json --output_dir ../again --overwrite_output_dir");
    CHECK(chdir("..") == 0);
    check_same_run("out", "again");
    CHECK_TEXT(read_text("again/task_config.json"), read_text("out/task_config.json"));
}

TEST(the_resolved_config_repeats_the_run_from_any_folder) {
    check_repeats("--validation_split_percentage 25 --precision auto --warmup_ratio 0.4");
    test_write("names.txt", "a|2\na|1\na|0\n");
    test_write("ds.json",
               "{optimizer: {type: \"Adam\", params: {adam_w_mode: false, weight_decay: 0.1}}, "
               "bf16: {enabled: true}, train_batch_size: 6, gradient_accumulation_steps: 2}");
    check_repeats("ds.json --optim lamb --per_device_train_batch_size 2 --class_names names.txt");
    check_repeats("--deepspeed ds.json --seed 3");
}

/* The split changes the rounding, and the repeat has memory to spare. */
TEST(the_resolved_config_keeps_the_planners_split) {
    const char *run = test_format("%s --train_batch_size 256 --gradient_checkpointing false "
                                  "--zero_optimization.offload_optimizer.device none",
                                  classifier());
    const double needed =
        number_at(parse_json(program_ok("plan %s --json", run).out), "device.planned");
    TRAIN_OK("%s --device_memory_limit %.0f --output_dir out", run, 0.7 * needed);
    CHECK_HOLDS(test_stderr(), "saved activations"); /* the memory table */
    CHECK_INT(
        number_at(parse_json(read_text("out/run_config.json")), "gradient_accumulation_steps"), 2);
}

static void check_round_trip(const char *path) {
    Config given, again;
    if (!config_from_sources(&(ConfigSource){.path = path}, 1, &given, &test_error))
        return; /* Some of these files are there to be refused. */
    given.data.max_seq_length = given.batch.total.value = given.batch.micro.value = 16;
    given.batch.accumulation.value = 1;
    TextStream text;
    JsonWriter out = {.stream = text_stream_open(&text)};
    json_begin_object(&out, NULL);
    config_put_resolved(&given, &out);
    json_end(&out);
    text_stream_close(&text);
    CHECK_OK(config_from_sources(&(ConfigSource){.json = text.text}, 1, &again, &test_error));
    CHECK_INT(again.precision, given.precision);
    again.raw.precision = given.raw.precision;
    KeyName *names = key_names_of_fields();
    for (const KeyName *name = names; name < names + arrlen(names); name++)
        if (name->key->impact < IMPACT_FREE && strcmp(key_value_text(name->key, &given).text,
                                                      key_value_text(name->key, &again).text) != 0)
            FAIL("%s: %s changes in %s", path, name->name, text.text);
    arrfree(names);
    free(text.text);
    config_free(&given);
    config_free(&again);
}

TEST(a_resolved_config_means_what_deepspeed_configs_meant) {
    log_set_quiet(true);
    const char *folder = test_source_path("tests/runs/deepspeed_configs");
    int count;
    char **names = split_arguments(names_in(folder, ".json"), &count);
    CHECK(count > 10);
    for (int i = 0; i < count; i++)
        check_round_trip(path_in(folder, names[i]).text);
}

TEST(the_card_has_data_settings_and_scores_but_no_secret) {
    CHECK(setenv("HF_TOKEN", "hf_SECRET", true) == 0);
    test_write("c.json",
               "{token: \"hf_SECRET\", api_key: \"hf_SECRET\", wandb: {key: \"hf_SECRET\"}}");
    TRAIN_OK("c.json %s --validation_split_percentage 25 --hub_token hf_SECRET --output_dir out",
             classifier());
    const char *card = read_text("out/README.md");
    CHECK_HOLDS(card,
                "---\nlibrary_name: \"transformers\"\npipeline_tag: \"text-classification\"\n");
    CHECK_HOLDS(card, "3 classes: a\\|0, a\\|1, a\\|2.");
    CHECK_HOLDS(card, "| training | rows.jsonl | 9 |\n| validation | 25% of rows.jsonl | 3 |");
    CHECK_HOLDS(card, "| `learning_rate` | 5e-05 |");
    CHECK_HOLDS(
        card, test_format("| `eval_loss` | %.4f |",
                          number_at(parse_json(read_text("out/eval_results.json")), "eval_loss")));
    CHECK(!strstr(card, "SECRET") && !strstr(card, "data/") &&
          !strstr(read_text("out/run_config.json"), "SECRET"));

    CHECK_HOLDS(test_stderr(), "wrote to out:\n  model        model.safetensors config.json");
    CHECK_HOLDS(test_stderr(), "  description  README.md run_config.json\n");
    CHECK(!strstr(test_stderr(), "saved activations"));
    TRAIN_OK("%s --memory_breakdown --output_dir shown", classifier());
    CHECK_HOLDS(test_stderr(), "saved activations");
}

TEST(only_an_untouched_description_is_replaced) {
    const char *run = test_format("%s --output_dir out --overwrite_output_dir", classifier());
    test_write("out/run_config.json", "{seed: 1}");
    TRAIN_OK("%s", run);
    CHECK_TEXT(read_text("out/run_config.json"), "{seed: 1}");
    CHECK_HOLDS(test_stderr(), "out/run_config.json is left as it is");
    CHECK(unlink("out/run_config.json") == 0);

    TRAIN_OK("%s --seed 5", run);
    CHECK_HOLDS(read_text("out/README.md"), "| `seed` | 5 |");
    const char *edited = test_format("%sMy notes.\n", read_text("out/README.md"));
    const char *config = read_text("out/run_config.json");
    test_write("out/README.md", edited);
    TRAIN_OK("out/run_config.json --seed 6 --output_dir out --overwrite_output_dir");
    CHECK_TEXT(read_text("out/README.md"), edited);
    CHECK_TEXT(read_text("out/run_config.json"), config);
    CHECK_HOLDS(test_stderr(), "because it is an input");
}
