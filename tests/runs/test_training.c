/* The program as its users meet it. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tests/support/runs/runs.h"

#define RUN "--device cpu --output_dir out --overwrite_output_dir"

static const char *const VOCABULARY =
    "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\nis\nwhat\ncolour\n?\n.\n"
    "sky\ngrass\nsnow\ncoal\nblue\ngreen\nwhite\nblack\n";

/* A folder with a tokenizer and no weights, and SQuAD's own form of four questions. */
static const char *tiny_squad(void) {
    static const char *const things[] = {"sky", "grass", "snow", "coal"};
    static const char *const colours[] = {"blue", "green", "white", "black"};
    const char *paragraphs = "";
    for (int i = 0; i < COUNT_OF(things); i++)
        paragraphs = test_format(
            "%s%s{\"context\": \"The %s is %s.\", \"qas\": [{\"id\": \"q%d\", \"question\": "
            "\"What colour is the %s?\", \"answers\": [{\"text\": \"%s\", \"answer_start\": "
            "%zu}]}]}",
            paragraphs, i ? ", " : "", things[i], colours[i], i, things[i], colours[i],
            8 + strlen(things[i]));
    test_write(
        "squad.json",
        test_format("{\"data\": [{\"title\": \"Colours\", \"paragraphs\": [%s]}]}", paragraphs));
    test_write("model/vocab.txt", VOCABULARY);
    test_write(
        "model/config.json",
        "{\"model_type\": \"bert\", \"vocab_size\": 19, \"hidden_size\": 32, "
        "\"num_hidden_layers\": 2,"
        "\"num_attention_heads\": 2, \"intermediate_size\": 37, \"max_position_embeddings\": 32}");
    return test_write(
        "run.json",
        "{config_name: 'model', train_file: 'squad.json', max_seq_length: 32, doc_stride: 4,\n"
        " learning_rate: 3e-3, num_train_epochs: 30, device: 'cpu', output_dir: 'out'}");
}

TEST(squad_is_learnt_saved_loaded_and_scored) {
    const Outcome outcome = program_ok(
        "%s --validation_file squad.json --test_file squad.json --eval_on_start", tiny_squad());
    CHECK(number_at(parse_json(outcome.out), "eval_f1") == 100);
    CHECK(number_at(&read_log("out")->items[0], "eval_f1") < 100);
    CHECK_HOLDS(outcome.err, "before training, 100.00 after");
    CHECK_TEXT(json_text(json_at(parse_json(read_text("out/predict_predictions.json")), "q1")),
               "green");
    CHECK(number_at(parse_json(program_ok("score squad.json out/eval_predictions.json").out),
                    "exact_match") == 100);

    const Json *again = parse_json(
        program_ok("--model_name_or_path out --validation_file squad.json --max_seq_length 32 "
                   "--doc_stride 4 --device cpu --output_dir again")
            .out);
    CHECK(number_at(again, "eval_loss") == number_at(parse_json(outcome.out), "eval_loss"));
    CHECK(!file_exists("again/model.safetensors"));
}

TEST(a_token_file_trains_as_its_source_does) {
    const char *listing = program_ok("tokenize %s --token_cache_dir cache", tiny_squad()).out;
    CHECK_HOLDS(listing, "train: 4 examples");
    const char *path = strstr(listing, " in ") + 4;
    test_write("ids.jsonl", program_ok("tokenize run.json --json").out);
    program_ok("run.json --max_steps 3");
    program_ok("run.json --max_steps 3 --output_dir a --train_file %.*s", (int)strcspn(path, "\n"),
               path);
    program_ok("run.json --max_steps 3 --output_dir b --train_file ids.jsonl");
    CHECK(same_files("out/model.safetensors", "a/model.safetensors"));
    CHECK(same_files("out/model.safetensors", "b/model.safetensors"));
}

TEST(the_log_has_a_line_a_step_and_one_an_evaluation) {
    program_ok("%s " RUN " --num_train_epochs 2 --learning_rate 6e-4 --validation_file "
               "spans-20-0.jsonl --eval_strategy epoch",
               tiny_bert(1, 20, false));
    const Json *log = read_log("out");
    CHECK_INT(log->length, 8);
    const Json *third = &log->items[2];
    CHECK_INT(number_at(third, "step"), 3);
    CHECK_INT(number_at(third, "samples"), 4);
    CHECK(number_at(third, "epoch") == 1 && number_at(third, "loss_scale") == 1);
    CHECK_NEAR(number_at(third, "learning_rate"), 4e-4, 1e-12);
    CHECK(number_at(third, "grad_norm") > 0 && number_at(third, "step_ms") > 0 &&
          number_at(third, "tokens") >= 20);
    CHECK(number_at(&log->items[3], "eval_loss") > 0 && number_at(&log->items[7], "step") == 6);
}

TEST(evaluating_does_not_change_training) {
    const char *delays[] = {"", "--zero_optimization.offload_optimizer.device cpu "
                                "--zero_optimization.offload_optimizer.delayed_update"};
    for (int i = 0; i < COUNT_OF(delays); i++) {
        const char *model =
            test_format("%s %s " RUN " --max_steps 5 --fp16", tiny_bert(2, 20, false), delays[i]);
        program_ok("%s --output_dir plain", model);
        program_ok("%s --validation_file spans-20-0.jsonl --eval_steps 2", model);
        CHECK(same_files("plain/model.safetensors", "out/model.safetensors"));
    }
}

TEST(fp8_learns_and_still_sees_an_overflow) {
    program_ok("%s " RUN " --max_steps 60 --fp8 --fp16.initial_scale_power 24 "
               "--learning_rate 3e-3",
               tiny_bert(1, 20, false));
    const Json *log = read_log("out");
    CHECK(json_at(&log->items[0], "skipped")->boolean);
    CHECK(number_at(&log->items[59], "loss") < number_at(&log->items[0], "loss") / 10);
}

TEST(fp8_is_refused_where_it_cannot_work) {
    const char *cases[][3] = {{tiny_bert(1, 20, false), "--fp16 false", "fp8 needs fp16"},
                              {tiny_bert(1, 20, false), "--bf16", "in place of bf16"},
                              {tiny_squad(), "--fp16", "multiples of 16"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Outcome outcome = program("%s " RUN " --fp8 %s", cases[i][0], cases[i][1]);
        CHECK_INT(outcome.status, 2);
        CHECK_HOLDS(outcome.err, cases[i][2]);
    }
}

TEST(auto_attention_needs_no_cudnn_even_for_long_sequences) {
    const char *model = test_write("long.json", "{\"model_type\": \"bert\", "
                                                "\"max_position_embeddings\": 4096}");
    const char *plan = test_format("plan --config_name %s --device cuda --bf16 --dropout 0 "
                                   "--max_seq_length 2048 --deterministic false",
                                   model);
    CHECK_HOLDS(program_ok("%s", plan).err, "no effect: deterministic");
    CHECK(!strstr(program_ok("%s --attention cudnn", plan).err, "no effect: deterministic"));
}

TEST(an_overflow_skips_the_step_and_lowers_the_scale) {
    program_ok("%s " RUN
               " --max_steps 14 --fp16 --fp16.initial_scale_power 24 --learning_rate 1e-3",
               tiny_bert(1, 20, false));
    const Json *log = read_log("out");
    CHECK_INT(log->length, 14);
    CHECK(json_at(&log->items[0], "skipped")->boolean &&
          json_is(json_at(&log->items[0], "grad_norm"), JSON_NULL));
    CHECK(number_at(&log->items[1], "loss_scale") == 0x1p24 &&
          number_at(&log->items[2], "loss_scale") == 0x1p23);
    CHECK(number_at(&log->items[2], "learning_rate") == 1e-3); /* the schedule waits */
    CHECK(!json_at(&log->items[13], "skipped")->boolean);
}

/* Hugging Face's Trainer takes a mean in each micro-batch, which weights short targets more. */
TEST(a_split_changes_only_rounding) {
    const char *models[] = {tiny_bert(2, 12, false), tiny_t5(2, 12, false)};
    for (int m = 0; m < COUNT_OF(models); m++) {
        const char *model = test_format(
            "%s " RUN " --max_steps 4 --learning_rate 1e-3 --train_batch_size 8", models[m]);
        program_ok("%s", model);
        const Json *whole = read_log("out");
        program_ok("%s --per_device_train_batch_size 1", model);
        const Json *split = read_log("out");
        for (int step = 0; step < 4; step++) {
            CHECK_NEAR(number_at(&split->items[step], "loss") /
                           number_at(&whole->items[step], "loss"),
                       1, 1e-5);
            CHECK_NEAR(number_at(&split->items[step], "grad_norm") /
                           number_at(&whole->items[step], "grad_norm"),
                       1, 1e-5);
        }
    }
}

TEST(seeds_decide_the_result_and_threads_do_not) {
    const char *model = test_format("%s " RUN " --max_steps 3", tiny_bert(2, 20, false));
    program_ok("%s --output_dir first", model);
    CHECK(setenv("BALLAST_THREADS", "5", 1) == 0);
    program_ok("%s", model);
    CHECK(same_files("first/model.safetensors", "out/model.safetensors"));
    program_ok("%s --seed 1", model);
    CHECK(!same_files("first/model.safetensors", "out/model.safetensors"));
}

static void check_refused(const char *arguments, const char *message) {
    const Outcome outcome = program("%s", arguments);
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(outcome.err, message);
    CHECK_TEXT(outcome.out, "");
    CHECK(!folder_exists("out"));
}

TEST(bad_input_is_refused_before_any_work) {
    tiny_squad();
    check_refused("", "no config was given");
    check_refused("absent.json", "absent.json: cannot open");
    check_refused(test_write("broken.json", "{\n  \"seed\": [1,\n"), "broken.json:");
    check_refused("run.json --lr_scheduler_type cosin", "cosine");
    check_refused("run.json --max_seq_length 2", "max_seq_length");
    check_refused("run.json --output_dir run.json/out", "is not a folder");
    check_refused("run.json --do_eval", "validation_file");
    check_refused("run.json --train_batch_size 5 --dataloader_drop_last", "leaves nothing");
    check_refused("run.json --model_name_or_path model", "safetensors");
    test_write("wide/vocab.txt", test_format("%sred\n", VOCABULARY));
    check_refused("run.json --tokenizer_name wide", "vocab_size of 19");
    check_refused("score squad.json", "DATA PREDICTIONS");
}

TEST(an_output_folder_that_is_not_empty_is_left_alone) {
    test_write("out/log.jsonl", "mine");
    const Outcome outcome = program("%s", tiny_squad());
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(outcome.err, "--overwrite_output_dir");
    CHECK_TEXT(read_text("out/log.jsonl"), "mine");
}

TEST(working_files_in_the_output_folder_do_not_count) {
    const char *keys[] = {"--token_cache_dir", "--zero_optimization.offload_optimizer.device nvme "
                                               "--zero_optimization.offload_optimizer.nvme_path"};
    const char *places[] = {"", "/work/files"};
    const char *config = tiny_squad();
    for (int i = 0; i < 4; i++) {
        const char *run = test_format("%s --max_steps 1 --output_dir out%d %s ./out%d%s", config, i,
                                      keys[i / 2], i, places[i % 2]);
        program_ok("%s", run);
        CHECK_HOLDS(program("%s", run).err, "is not empty");
    }
}

TEST(help_and_version_answer) {
    CHECK_HOLDS(program_ok("--help").out, "learning_rate");
    CHECK_HOLDS(program_ok("--version").out, "Ballast 0.");
}
