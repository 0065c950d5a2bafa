#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"
#include "tests/support/runs/ranks.h"
#include "tests/support/runs/saved_runs.h"

static const char *job(void) {
    return test_format("%s --validation_file micro.jsonl --max_steps 4", micro_bert());
}

static const Json *report(void) {
    return parse_json(read_text("out/search.json"));
}

static const Json *setting_at(const Json *search, size_t rank) {
    const Json *settings = json_at(search, "settings");
    CHECK(rank < settings->length);
    return &settings->items[rank];
}

static const Json *run_at(const Json *search, size_t rank, size_t seed) {
    const Json *runs = json_at(setting_at(search, rank), "runs");
    CHECK(seed < runs->length);
    return &runs->items[seed];
}

static const char *text_at(const Json *root, const char *path) {
    return json_text(json_at(root, path));
}

static const char *model_of(const Json *run) {
    return test_format("%s/model.safetensors", text_at(run, "output_dir"));
}

TEST(each_run_is_as_it_would_be_alone_and_the_table_ranks_their_means) {
    static const char *const WORKERS[] = {"", "--gpus 3"};
    for (int w = 0; w < COUNT_OF(WORKERS); w++) {
        CHECK_OK(folder_remove("out", &test_error));
        const Outcome outcome =
            program_ok("search %s --seed 1,2 --learning_rate 1e-3,3e-2 --precision fp32,fp16 "
                       "--output_dir out --search_metric loss %s",
                       job(), WORKERS[w]);
        CHECK_INT(count_of(outcome.out, "\n"), 5);
        CHECK_HOLDS(outcome.out, "learning_rate  precision   eval_loss   deviation  runs\n");
        const Json *search = report();
        for (size_t rank = 0; rank < 4; rank++) {
            const Json *setting = setting_at(search, rank);
            double losses[2];
            for (size_t seed = 0; seed < 2; seed++) {
                const char *alone = test_format("alone-%zu-%zu", rank, seed);
                if (!folder_exists(alone))
                    program_ok("%s --seed %zu --learning_rate %g --precision %s --output_dir %s",
                               job(), seed + 1, number_at(setting, "values.learning_rate"),
                               text_at(setting, "values.precision"), alone);
                check_same_run(alone, text_at(run_at(search, rank, seed), "output_dir"));
                losses[seed] = number_at(
                    parse_json(read_text(test_format("%s/all_results.json", alone))), "eval_loss");
            }
            CHECK(losses[0] != losses[1]);
            CHECK_NEAR(number_at(setting, "mean"), (losses[0] + losses[1]) / 2, 1e-12);
            CHECK_NEAR(number_at(setting, "deviation"), fabs(losses[0] - losses[1]) / sqrt(2),
                       1e-12);
            CHECK(rank == 0 ||
                  number_at(setting, "mean") > number_at(setting_at(search, rank - 1), "mean"));
            if (rank == 0)
                CHECK_TEXT(text_at(search, "best_run"),
                           text_at(run_at(search, 0, losses[1] < losses[0]), "output_dir"));
        }
        program_ok("out/best.json");
        check_same_run("out/best", text_at(search, "best_run"));
        CHECK(file_exists("out/search.png"));
    }
}

TEST(a_grid_may_hold_lists_blocks_and_commas) {
    test_write("ds.json", "{optimizer: {type: Adam, params: {lr: 0.01}}}");
    test_write("more.jsonl", "{\"input_ids\": [1, 2], \"start\": 1, \"end\": 1}\n");
    test_write("grid.json", "{\"optimizer.params.betas\": [[0.5, 0.9], [0.9, 0.99]],\n"
                            " zero_optimization: [{offload_optimizer: {device: cpu}}]}");
    const Json *search = parse_json(
        program_ok("search %s --deepspeed ds.json --grid grid.json --json "
                   "--token_cache_dir a\\,b --output_dir out --train_file micro.jsonl more.jsonl",
                   job())
            .out);
    CHECK_INT(json_at(search, "settings")->length, 2);
    CHECK_HOLDS(names_in("a,b", ".tokens"), "micro.jsonl");
    CHECK(!same_files(model_of(run_at(search, 0, 0)), model_of(run_at(search, 1, 0))));
    CHECK(json_is(json_at(setting_at(search, 0), "deviation"), JSON_NULL));
    program_ok("out/best.json");
    check_same_run("out/best", text_at(search, "best_run"));
}

TEST(only_new_or_changed_runs_are_made) {
    const char *search = test_format("search %s --output_dir out", job());
    CHECK_HOLDS(program_ok("%s --seed 1,2", search).err, "2 runs, 0 of them done");
    const Outcome again = program_ok("%s --seed 2,1 --resume_from_checkpoint true", search);
    CHECK_HOLDS(again.err, "2 runs, 2 of them done");
    CHECK(!strstr(again.err, "starts") && !strstr(again.err, "another grid"));

    const Outcome wider = program_ok("%s --seed 1,3 --max_steps 4,5", search);
    CHECK_HOLDS(wider.err, "4 runs, 1 of them done");
    CHECK_HOLDS(wider.err, "holds 1 runs with another grid");
    CHECK_HOLDS(program_ok("%s --seed 1,2 --weight_decay 0.5", search).err, "0 of them done");

    CHECK(unlink(test_format("%s/all_results.json", text_at(report(), "best_run"))) == 0);
    CHECK_HOLDS(program_ok("%s --seed 1,2 --weight_decay 0.5", search).err, "1 of them done");

    test_write("micro.jsonl", test_format("%s{\"input_ids\": [1, 2], \"start\": 1, \"end\": 1}\n",
                                          read_text("micro.jsonl")));
    CHECK_HOLDS(program_ok("%s --seed 1,2", search).err, "0 of them done");
}

TEST(another_model_under_the_same_name_is_noticed) {
    const char *search = test_format(
        "search %s --config_name null --model_name_or_path m --seed 1,2 --output_dir out", job());
    for (int seed = 1; seed <= 2; seed++) {
        program_ok("%s --seed %d --output_dir m --overwrite_output_dir", job(), seed);
        CHECK_HOLDS(program_ok("%s", search).err, "0 of them done");
    }
}

TEST(it_goes_on_past_a_run_that_diverges_and_does_not_repeat_it) {
    const char *search = test_format("search %s --output_dir out --max_grad_norm 0", job());
    const Outcome outcome = program_ok("%s --learning_rate 1e30,1e-3", search);
    CHECK_HOLDS(outcome.out, "1 diverged");
    CHECK_TEXT(text_at(run_at(report(), 1, 0), "state"), "diverged");
    CHECK_HOLDS(text_at(run_at(report(), 1, 0), "error"), "finite");
    CHECK_NEAR(number_at(parse_json(read_text("out/best.json")), "learning_rate"), 1e-3, 0);
    CHECK_HOLDS(program_ok("%s --learning_rate 1e30,1e-3", search).err, "2 of them done");

    const Outcome none = program("%s --learning_rate 1e30,2e30", search);
    CHECK_INT(none.status, EXIT_FAILED);
    CHECK_HOLDS(none.err, "no run has a finite");
    CHECK(!file_exists("out/best.json") && !file_exists("out/search.png"));
}

TEST(a_run_that_does_not_fit_fails_alone) {
    const Outcome outcome =
        program("search %s --output_dir out --device_memory_limit 1KiB,1GiB", job());
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(outcome.err, "1 of 2 runs failed");
    CHECK_TEXT(text_at(run_at(report(), 0, 0), "state"), "finished");
    CHECK_TEXT(text_at(run_at(report(), 1, 0), "state"), "failed");
}

/* The folder of the run of 90 steps, or NULL until it has one. */
static const char *long_run(void) {
    const char *names = folder_exists("out/runs") ? names_in("out/runs", "max_steps=90") : "";
    const int length = (int)strcspn(names, " ."); /* its .log file is made first */
    return length ? test_format("out/runs/%.*s", length, names) : NULL;
}

/* Starts a search, slowed down, and returns its process once the run of 90 steps is training. */
static int start_slowly(const char *search) {
    CHECK(setenv("BALLAST_COPY_DELAY_US", "20000", true) == 0);
    const int process = program_start("%s", search);
    CHECK(unsetenv("BALLAST_COPY_DELAY_US") == 0);
    while (!long_run())
        CHECK(usleep(2000) == 0);
    await_training(long_run());
    return process;
}

TEST(a_search_that_is_stopped_or_killed_goes_on) {
    const char *search = test_format("search %s --output_dir out --max_steps 4,90", job());
    program_ok("%s --max_steps 90 --save_strategy no --output_dir alone", job());
    static const int SIGNALS[] = {SIGTERM, SIGKILL};
    for (int i = 0; i < COUNT_OF(SIGNALS); i++) {
        CHECK_OK(folder_remove("out", &test_error));
        const int process = start_slowly(search);
        CHECK(kill(process, SIGNALS[i]) == 0);
        CHECK_INT(program_wait(process), 128 + SIGNALS[i]);
        check_none_left("train", 30);
        CHECK_HOLDS(program_ok("%s", search).err, "2 runs, 1 of them done");
        CHECK(
            same_files("alone/model.safetensors", test_format("%s/model.safetensors", long_run())));
    }
}

TEST(a_config_that_changes_during_the_search_is_not_mixed_in) {
    test_write("more.json", "{weight_decay: 0.1}");
    const int process =
        start_slowly(test_format("search more.json %s --output_dir out --max_steps 90,4", job()));
    test_write("more.json", "{weight_decay: 0.2}");
    CHECK_INT(program_wait(process), EXIT_BAD_INPUT);
    CHECK_HOLDS(text_at(run_at(report(), 1, 0), "error"), "has changed since the search began");
    CHECK_NEAR(number_at(parse_json(read_text("out/best.json")), "weight_decay"), 0.1, 0);
}

TEST(mistakes_are_refused_before_anything_runs) {
    static const char *const CASES[][2] = {
        {"", "no key has several values"},
        {"--learning_rate 1e-3,x", "learning_rate=x: command line: learning_rate cannot be \"x\""},
        {"--learning_rate 1e-3,0.001", "has the value 0.001 twice"},
        {"--learning_rate 1e-3,", "has an empty value"},
        {"--learnin_rate 1,2", "the nearest known key is learning_rate"},
        {"--gpus 1,2", "takes one value"},
        {"--shuffle true,yes", "are the same run"},
        {"--seed 1,2 --grid {seed:[3]}", "both as a flag and in grid"},
        {"--grid {seed:3}", "seed has no values"},
        {"--grid {run_name:[1,2]}", "run_name cannot be searched"},
        {"--seed 1,2 --search_metric bleu", "search_metric: this evaluation has no bleu"},
        {"--seed 1,2 --validation_file null", "a search compares evaluations"},
        {"--config_name micro/config.json,absent/x/y", "config_name=absent/x/y: "},
    };
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        const Outcome outcome = program("search %s --output_dir out %s", job(), CASES[i][0]);
        CHECK_HOLDS(outcome.err, CASES[i][1]);
        CHECK_INT(outcome.status, EXIT_BAD_INPUT);
        CHECK(!folder_exists("out"));
    }
}

TEST(it_replaces_nothing_that_is_not_a_searchs) {
    test_write("out/best.json", "{seed: 5}");
    const char *search = test_format("search %s --output_dir out --seed 1,2", job());
    CHECK_HOLDS(program("%s", search).err, "holds no search");
    CHECK_HOLDS(program("%s --overwrite_output_dir out/best.json", search).err, "is an input");
    CHECK_TEXT(read_text("out/best.json"), "{seed: 5}");
}
