/* What is saved and kept, and what a resumed run accepts. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/folder.h"
#include "tests/support/runs/saved_runs.h"

#define CHECK_SAID(part) CHECK_HOLDS(test_stderr(), part)
#define CHECK_REFUSED(part, ...) CHECK_REJECTS(train_here(__VA_ARGS__) == EXIT_DONE, part)
#define DELAYED                                         \
    "--zero_optimization.offload_optimizer.device cpu " \
    "--zero_optimization.offload_optimizer.delayed_update"

static const char *checkpoints(const char *folder) {
    return names_in(folder, "checkpoint");
}

static const Json *trainer_state(const char *folder) {
    return parse_json(read_text(path_in(folder, "trainer_state.json").text));
}

TEST(each_strategy_saves_when_it_says) {
    const char *run = test_format("%s --max_steps 7", micro_bert());
    const char *const cases[][2] = {
        {"", "checkpoint-7"},
        {"--save_steps 3", "checkpoint-3 checkpoint-6 checkpoint-7"},
        {"--save_steps 0.5", "checkpoint-4 checkpoint-7"},
        {"--save_strategy epoch", "checkpoint-5 checkpoint-7"},
        {"--save_strategy no", ""},
        {"--save_model false", ""},
        {"--save_model false --save_steps 4", "checkpoint-4 checkpoint-7"},
        {"--save_steps 1 --save_total_limit 2", "checkpoint-6 checkpoint-7"},
        {"--save_steps 1 --save_total_limit 1", "checkpoint-7"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        TRAIN_OK("%s --output_dir out-%d %s", run, i, cases[i][0]);
        CHECK_TEXT(checkpoints(test_format("out-%d", i)), cases[i][1]);
    }
}

TEST(a_checkpoint_is_a_model_folder) {
    const char *run = test_format("%s --max_steps 4", micro_bert());
    TRAIN_OK("%s --output_dir out --save_steps 2 --save_only_model", run);
    CHECK_TEXT(names_in("out/checkpoint-2", ""),
               "config.json log.jsonl model.safetensors state.json task_config.json");
    TRAIN_OK("%s --output_dir copy --model_name_or_path out/checkpoint-2 --learning_rate 0", run);
    CHECK_SAID("the learning rate was 0 at every update");
    CHECK(same_files("copy/model.safetensors", "out/checkpoint-2/model.safetensors"));
    CHECK_REFUSED("save_only_model", "%s --resume_from_checkpoint out/checkpoint-2", run);
}

TEST(the_copy_for_a_background_write_obeys_the_limit_and_is_reported) {
    const char *run = test_format("%s --device cpu --max_steps 2 --save_steps 1 --memory manual",
                                  tiny_bert(1, 8, false));
    TRAIN_OK("%s --output_dir roomy", run);
    const Json *memory = parse_json(read_text("roomy/memory.json"));
    const double copy = number_at(memory, "checkpoint_copy");
    CHECK(copy > 3 * 4 * 64 * TINY_VOCABULARY);
    TRAIN_OK("%s --output_dir tight --host_memory_limit %.0f", run,
             number_at(memory, "host.planned") + copy);
    CHECK(!json_get(parse_json(read_text("tight/memory.json")), "checkpoint_copy"));
    CHECK(same_files("roomy/checkpoint-1/moment-2.safetensors",
                     "tight/checkpoint-1/moment-2.safetensors"));
}

static void flip_a_bit(const char *path) {
    const int file = open(path, O_RDWR | O_CLOEXEC);
    const off_t at = lseek(file, 0, SEEK_END) - 9;
    char byte;
    CHECK(file_read_at(file, &byte, 1, at));
    byte ^= 1;
    CHECK(file_write_at(file, &byte, 1, at) && close(file) == 0);
}

static void cut_short(const char *path) {
    CHECK(truncate(path, 100) == 0);
}

static void lose(const char *path) {
    CHECK(unlink(path) == 0);
}

TEST(a_damaged_checkpoint_is_named_and_passed_over) {
    void (*const harms[])(const char *) = {flip_a_bit, cut_short, lose};
    const char *const files[] = {"state.json", "model.safetensors", "moment-2.safetensors",
                                 "config.json", "log.jsonl"};
    const char *run = test_format("%s --max_steps 6 --save_steps 3", micro_bert());
    TRAIN_OK("%s --output_dir clean", run);
    TRAIN_OK("%s --output_dir out", run);
    for (int h = 0; h < COUNT_OF(harms); h++)
        for (int f = 0; f < COUNT_OF(files); f++) {
            const char *path = test_format("out/checkpoint-6/%s", files[f]);
            harms[h](path);
            CHECK_REFUSED(path, "%s --output_dir out --resume_from_checkpoint out/checkpoint-6",
                          run);
            CHECK(ftruncate(STDERR_FILENO, 0) == 0);
            TRAIN_OK("%s --output_dir out --resume_from_checkpoint true", run);
            CHECK_SAID(test_format("passing over out/checkpoint-6: %s", path));
            CHECK_SAID("resuming from out/checkpoint-3");
            check_same_run("clean", "out");
        }
    flip_a_bit("out/checkpoint-3/moment-1.safetensors");
    flip_a_bit("out/checkpoint-6/moment-1.safetensors");
    CHECK_REFUSED("no checkpoint in out can be resumed",
                  "%s --output_dir out --resume_from_checkpoint true", run);
    check_same_run("clean", "out");
}

TEST(a_later_format_is_refused_and_not_passed_over) {
    const char *run = test_format("%s --max_steps 6 --save_steps 3 --output_dir out", micro_bert());
    TRAIN_OK("%s", run);
    char *text = (char *)read_text("out/checkpoint-6/state.json");
    strstr(text, "\"format\": 1")[strlen("\"format\": ")] = '2';
    const char *rest = strstr(text, "\",\n");
    test_write("out/checkpoint-6/state.json",
               test_format("{\n  \"crc32\": \"%08lx%s",
                           crc32_z(0, (const Bytef *)rest, strlen(rest)), rest));
    CHECK_REFUSED("it is of format 2", "%s --resume_from_checkpoint true", run);
}

TEST(a_changed_run_is_refused_with_the_difference) {
    const char *run = test_format("%s --max_steps 4 --output_dir out", micro_bert());
    TRAIN_OK("%s", run);
    run = test_format("%s --resume_from_checkpoint true", run);
    CHECK_REFUSED("training examples was 10 and is now 9", "%s --max_train_samples 9", run);
    CHECK_REFUSED("train_batch_size was 2 and is now 4", "%s --gradient_accumulation_steps 2", run);
    CHECK_REFUSED("seed was 42 and is now 1", "%s --seed 1", run);
    CHECK_REFUSED("optimizer was AdamW and is now Lion", "%s --optim lion", run);
    CHECK_REFUSED("only 3 steps long", "%s --max_steps 3", run);

    char *data = (char *)read_text("micro.jsonl"), *config = (char *)read_text("micro/config.json");
    strstr(data, "[1, 3")[4] = '4';
    CHECK_REFUSED("training data fingerprint was", "%s --train_file %s", run,
                  test_write("other.jsonl", data));
    strstr(config, "heads\": 1")[8] = '2';
    CHECK_REFUSED("heads was 1 and is now 2", "%s --config_name %s", run,
                  test_write("other/config.json", config));

    TRAIN_OK("%s --max_steps 6 --learning_rate 0.5 --fp16", run);
    CHECK_SAID("total steps was 4 and is now 6");
    CHECK_SAID("learning_rate was 0.01 and is now 0.5");
    CHECK_INT(number_at(&read_log("out")->items[4], "loss_scale"), 65536);
}

TEST(the_newest_checkpoint_is_the_last_written) {
    const char *run = test_format("%s --output_dir out --save_steps 2", micro_bert());
    TRAIN_OK("%s --max_steps 8 --seed 1", run);
    test_write("out/checkpoint-1/optimizer.pt", "another program's");
    CHECK_REFUSED("--resume_from_checkpoint true", "%s", run);
    TRAIN_OK("%s --max_steps 3 --overwrite_output_dir --save_total_limit 3", run);
    CHECK_TEXT(checkpoints("out"), "checkpoint-1 checkpoint-2 checkpoint-3 checkpoint-8");
    TRAIN_OK("%s --max_steps 4 --resume_from_checkpoint true", run);
    CHECK_SAID("resuming from out/checkpoint-3");
}

TEST(a_split_that_the_planner_chose_is_kept) {
    const char *run = test_format("%s --device cpu --max_steps 4 --save_steps 2 "
                                  "--gradient_checkpointing false --per_device_train_batch_size 8 "
                                  "--zero_optimization.offload_optimizer.device none "
                                  "--zero_optimization.offload_param.device none",
                                  tiny_bert(2, 16, true));
    TRAIN_OK("%s --output_dir unsplit", run);
    TRAIN_OK("%s --output_dir whole --device_memory_limit %.0f", run,
             number_at(parse_json(read_text("unsplit/memory.json")), "device.planned") - 1024);
    CHECK(!same_files("unsplit/model.safetensors", "whole/model.safetensors"));
    TRAIN_OK("%s --output_dir rest --resume_from_checkpoint whole/checkpoint-2", run);
    CHECK_SAID("keeping the saved run's micro-batches");
    check_same_run("whole", "rest");
}

/* The validation answers are not those of training, so that their loss soon rises. */
static const char *overfitting_run(void) {
    test_write("other.jsonl", "{\"input_ids\": [1, 3, 3, 3, 2], \"start\": 0, \"end\": 0}\n");
    return test_format("%s --validation_file other.jsonl --eval_steps 2 --max_steps 30",
                       micro_bert());
}

TEST(the_best_model_is_kept_and_loaded) {
    const char *run = test_format("%s --load_best_model_at_end --save_steps 5", overfitting_run());
    TRAIN_OK("%s --output_dir out --save_total_limit 1", run);
    double least = 1e9, step = 0, loss;
    JSON_EACH(line, read_log("out")) {
        if (json_to_double(json_get(line, "eval_loss"), &loss) && loss < least) {
            least = loss;
            step = number_at(line, "step");
        }
    }
    const char *best = test_format("checkpoint-%.0f", step);
    CHECK(step < 15);
    CHECK_HOLDS(checkpoints("out"), best);
    CHECK_INT(strlen(checkpoints("out")), strlen(best) + strlen(" checkpoint-30"));
    CHECK(same_files("out/model.safetensors", test_format("out/%s/model.safetensors", best)));
    CHECK(number_at(parse_json(read_text("out/eval_results.json")), "eval_loss") == least);
    CHECK(number_at(trainer_state("out"), "best_metric") == least);
    CHECK_TEXT(json_text(json_at(trainer_state("out"), "best_model_checkpoint")),
               test_format("out/%s", best));

    TRAIN_OK("%s --output_dir all", run);
    TRAIN_OK("%s --output_dir rest --resume_from_checkpoint all/checkpoint-15", run);
    check_same_run("out", "rest");
    TRAIN_OK("%s --output_dir worst --greater_is_better", run);
    CHECK(number_at(trainer_state("worst"), "best_metric") > least);
}

TEST(a_best_model_that_is_gone_gives_way_to_the_best_of_the_rest) {
    const char *run = test_format("%s --load_best_model_at_end --save_steps 20", overfitting_run());
    TRAIN_OK("%s --output_dir out", run);
    CHECK(number_at(trainer_state("out"), "best_global_step") < 20);
    CHECK(rename("out/checkpoint-20", "alone") == 0);
    TRAIN_OK("%s --output_dir rest --resume_from_checkpoint alone", run);
    CHECK_SAID("only the evaluations still to come are compared");
    CHECK(number_at(trainer_state("rest"), "best_global_step") > 20);
    CHECK(number_at(parse_json(read_text("rest/eval_results.json")), "eval_loss") ==
          number_at(trainer_state("rest"), "best_metric"));
}

TEST(under_a_delay_the_best_model_is_the_one_that_was_evaluated) {
    const char *run = test_format("%s --max_steps 12 --bf16 " DELAYED, overfitting_run());
    TRAIN_OK("%s --output_dir out --load_best_model_at_end --save_only_model", run);
    CHECK(number_at(trainer_state("out"), "best_global_step") < 12);
    CHECK(number_at(parse_json(read_text("out/eval_results.json")), "eval_loss") ==
          number_at(trainer_state("out"), "best_metric"));
    TRAIN_OK("%s --output_dir unevaluated --eval_steps 100", run);
    CHECK(same_files("unevaluated/model.safetensors", "out/checkpoint-12/model.safetensors"));
}

TEST(a_run_that_learned_nothing_or_diverged_fails) {
    const char *run = test_format("%s --fp16 --max_steps 8", micro_bert());
    CHECK_INT(train_here("%s --output_dir skipped --fp16.loss_scale 1e9", run), EXIT_FAILED);
    CHECK_HOLDS(test_error.message, "all 8 steps were skipped");
    CHECK_INT(train_here("%s --output_dir diverged --fp16.loss_scale 1 --learning_rate 1e6", run),
              EXIT_FAILED);
    CHECK_HOLDS(test_error.message, "the loss was not finite in the last 7 of 8 steps");
    CHECK_INT(
        train_here("%s --output_dir short --fp16.loss_scale 1 --learning_rate 1e6 --max_steps 3",
                   run),
        EXIT_FAILED);
    CHECK_HOLDS(test_error.message, "the loss was not finite in the last 2 of 3 steps");
    CHECK(!file_exists("skipped/model.safetensors") && !file_exists("diverged/model.safetensors"));
    TRAIN_OK("%s --output_dir some --fp16.initial_scale_power 18", run);
    CHECK_SAID("of 8 steps were skipped");
}

TEST(a_long_log_is_not_copied_whole_and_still_resumes) {
    const char *run = test_format("%s --max_steps 1700 --save_steps 1600 --output_dir out "
                                  "--per_device_train_batch_size 1",
                                  micro_bert());
    TRAIN_OK("%s", run);
    const char *log = read_text("out/log.jsonl");
    const size_t saved = (size_t)(strstr(log, "{\"step\": 1601") - log);
    CHECK(saved > 256 * KIB && strlen(read_text("out/checkpoint-1600/log.jsonl")) <= 256 * KIB);
    TRAIN_OK("%s --output_dir rest --resume_from_checkpoint out/checkpoint-1600", run);
    CHECK(strncmp(read_text("rest/log.jsonl"), log, saved) == 0);
    check_same_run("out", "rest");
    CHECK(rename("out/checkpoint-1600", "alone") == 0);
    TRAIN_OK("%s --output_dir moved --resume_from_checkpoint alone", run);
    CHECK_SAID("lacks the earliest steps");
    CHECK(same_files("out/model.safetensors", "moved/model.safetensors"));
}

TEST(early_stopping_counts_across_a_resumption) {
    const char *run =
        test_format("%s --early_stopping_patience 3 --save_steps 2", overfitting_run());
    TRAIN_OK("%s --output_dir out", run);
    const double best = number_at(trainer_state("out"), "best_global_step");
    CHECK_INT(number_at(trainer_state("out"), "global_step"), best + 6);
    TRAIN_OK("%s --output_dir rest --resume_from_checkpoint out/checkpoint-%.0f", run, best + 4);
    check_same_run("out", "rest");
    TRAIN_OK("%s --output_dir strict --early_stopping_threshold 100", run);
    CHECK_INT(number_at(trainer_state("strict"), "global_step"), 8);
}

TEST(a_best_model_needs_a_metric_that_exists) {
    CHECK_REFUSED("add eval_strategy", "%s --load_best_model_at_end", micro_bert());
    CHECK_REFUSED("has no bleu; use one of loss",
                  "%s --output_dir out --metric_for_best_model bleu", overfitting_run());
    CHECK(!folder_exists("out"));
}

TEST(trainer_state_has_the_history) {
    TRAIN_OK("%s --output_dir out --max_steps 4 --logging_steps 2", micro_bert());
    const Json *history = json_at(trainer_state("out"), "log_history"), *log = read_log("out");
    CHECK_INT(history->length, 3);
    CHECK_INT(number_at(&history->items[1], "step"), 4);
    CHECK_NEAR(number_at(&history->items[1], "loss"),
               (number_at(&log->items[2], "loss") + number_at(&log->items[3], "loss")) / 2, 1e-12);
    CHECK(number_at(&history->items[2], "train_loss") > 0);
}

TEST(a_run_that_the_disk_cannot_hold_is_refused) {
    CHECK_REFUSED("save_total_limit", "%s --output_dir out --max_steps 2000000000 --save_steps 1",
                  micro_bert());
    CHECK(!folder_exists("out"));
}

/* The fixtures are never written again. Each holds step 3 of 8, and `loss` is that of step 8. */
static void check_fixture(const char *name, const char *settings, double loss) {
    TRAIN_OK("%s --max_steps 8 --output_dir %s %s --resume_from_checkpoint %s/%s", micro_bert(),
             name, settings, test_source_path("tests/fixtures/checkpoint-format-1"), name);
    CHECK_NEAR(number_at(&read_log(name)->items[7], "loss"), loss, 1e-5);
}

TEST(format_1_still_resumes) {
    check_fixture("adamw-delayed", DELAYED, 1.458030046);
    check_fixture("adafactor", "--optim adafactor", 1.311414170);
}

/* Each fixture holds step 2 of 4 of a run whose training file is read differently today. `loss` is
 * the one that its own version reached in step 4. */
static const char *earlier_run(const char *name, const char *train_file) {
    const char *folder = test_source_path("tests/fixtures/earlier-reading");
    return test_format("--device cpu --config_name %s/%s --train_file %s/%s --max_steps 4 "
                       "--per_device_train_batch_size 2 --learning_rate 0.01 --output_dir %s "
                       "--token_cache_dir cache --resume_from_checkpoint %s/%s",
                       folder, name, folder, train_file, name, folder, name);
}

static void check_earlier_run(const char *name, const char *train_file, const char *settings,
                              double loss) {
    TRAIN_OK("%s %s", earlier_run(name, train_file), settings);
    CHECK_SAID(test_format("%s by earlier rules", train_file));
    CHECK_NEAR(number_at(&read_log(name)->items[3], "loss"), loss, 1e-5);
}

TEST(a_resumed_run_reads_labels_and_targets_by_its_own_rules) {
    check_earlier_run("labels", "labels.csv", "--task_name sst2", 1.096845137);
    check_earlier_run("targets", "targets.jsonl", "", 2.271230858);
}

TEST(a_resumed_run_reads_line_breaks_by_its_own_rules) {
    check_earlier_run("line-breaks", "line-breaks.csv", "", 0.689960439);
}

TEST(a_resumed_run_finds_the_token_file_of_its_own_rules) {
    const char *name = "quotes.tsv-9e633403855284be.tokens";
    CHECK_REFUSED("training examples was 4 and is now 6", "%s",
                  earlier_run("quotes", "quotes.tsv"));
    CHECK_SAID("run that version's `tokenize`");
    CHECK_OK(file_copy(test_source_path(test_format("tests/fixtures/earlier-reading/%s", name)),
                       path_in("cache", name).text, &test_error));
    /* That token file was not made with this setting, so it must not stand in for the data. */
    CHECK_REFUSED("of another run", "%s --max_seq_length 12", earlier_run("quotes", "quotes.tsv"));
    check_earlier_run("quotes", "quotes.tsv", "", 0.692644095);
}
