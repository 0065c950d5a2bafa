/* What a run may replace or delete, and what it must leave alone. */
#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"
#include "checkpoint/run_record.h"
#include "run/output/files.h"
#include "tests/support/runs/ranks.h"
#include "tests/support/runs/saved_runs.h"

#define CHECK_SAID(part) CHECK_HOLDS(test_stderr(), part)
#define CHECK_REFUSED(part, ...) CHECK_REJECTS(train_here(__VA_ARGS__) == EXIT_DONE, part)

#define OVERWRITE " --overwrite_output_dir"
#define RESUME " --resume_from_checkpoint true"
#define EVALUATE " --validation_file micro.jsonl"
/* Every step overflows, so the run fails as if it had been killed before its first save. */
#define DOOMED " --fp16 --fp16.loss_scale 1e9"

/* As on Lustre: every run in this process does without locks. test_interruptions.c has locks. */
int flock(int fd, int operation) {
    errno = ENOSYS;
    return -1;
}

static const char *short_run(void) {
    return test_format("%s --max_steps 4 --output_dir out", micro_bert());
}

static void keep_copy(const char *path) {
    CHECK_OK(file_copy(path, "kept", &test_error));
}

TEST(every_output_file_is_in_the_table) {
    TRAIN_OK("%s" EVALUATE " --test_file micro.jsonl --wall_clock_breakdown --save_strategy no "
             "--zero_optimization.offload_optimizer.device nvme "
             "--zero_optimization.offload_optimizer.nvme_path out",
             short_run());
    int count;
    char **names = split_arguments(names_in("out", ""), &count);
    CHECK(count > 10);
    for (int i = 0; i < count; i++)
        if (!is_output_file_name(names[i]) &&
            !strstr(RUN_RECORD_NAME " " DESCRIPTION_RECORD_FILE " " MODEL_CARD_FILE
                                    " " RUN_CONFIG_FILE,
                    names[i]))
            FAIL("%s is not in OUTPUT_FILES", names[i]);
}

TEST(a_run_never_replaces_its_inputs) {
    const char *run = test_format("%s" OVERWRITE, short_run());
    TRAIN_OK("%s", run);
    keep_copy("out/model.safetensors");
    CHECK_OK(folder_create("linked", &test_error));
    CHECK(symlink("../out/model.safetensors", "linked/model.safetensors") == 0);
    test_write("out/all_results.json", "{}");
    test_write("out/eval_predictions.json", read_text("micro.jsonl"));
    test_write("out/predictions.txt", "good\nbad\n");
    const char *const inputs[] = {"--model_name_or_path out",
                                  "--class_names out/predictions.txt",
                                  "--model_name_or_path linked",
                                  "--model_name_or_path out/checkpoint-4",
                                  "--config_name out/config.json",
                                  "--deepspeed out/all_results.json",
                                  "--train_file out/eval_predictions.json",
                                  "--flops_profiler --flops_profiler.output_file micro.jsonl"};
    for (int i = 0; i < COUNT_OF(inputs); i++)
        CHECK_REFUSED("is an input", "%s %s", run, inputs[i]);

    TRAIN_OK("%s --model_name_or_path out/checkpoint-4 --max_steps 3 --save_total_limit 1", run);
    CHECK(same_files("kept", "out/checkpoint-4/model.safetensors"));
}

TEST(a_strangers_files_survive_an_overwrite) {
    const char *run = test_format("%s --save_steps 1" OVERWRITE, short_run());
    TRAIN_OK("%s --max_steps 2", run);
    test_write("out/checkpoint-2/notes.txt", "added");
    test_write("out/checkpoint-4/optimizer.pt", "foreign");
    test_write("out/data.partial-99999999", "the user's");
    test_write("out/adapter_config.json", "{}");
    test_write("profile.txt", "the user's");
    TRAIN_OK("%s --save_total_limit 1", run);
    CHECK_TEXT(names_in("out", "checkpoint"), "checkpoint-4 moved-checkpoint-2 moved-checkpoint-4");
    CHECK_TEXT(read_text("out/moved-checkpoint-2/notes.txt"), "added");
    CHECK_TEXT(read_text("out/moved-checkpoint-4/optimizer.pt"), "foreign");
    CHECK_SAID("out/adapter_config.json belongs to an earlier model");
    CHECK(file_exists("out/data.partial-99999999"));
    CHECK_REFUSED("is not a profile",
                  "%s --flops_profiler --flops_profiler.output_file profile.txt", run);
}

TEST(nothing_is_written_through_a_link) {
    const char *run = test_format("%s --csv_monitor --save_total_limit 1", short_run());
    const char *const names[] = {"log.jsonl", "model.safetensors", "memory.json", ".ballast-lock",
                                 "DeepSpeedJobName/Train_Samples_lr.csv"};
    TRAIN_OK("%s --output_dir elsewhere --max_steps 2", run);
    for (int hard = 0; hard < 2; hard++) {
        test_write("victim", "step,lr\n1,1\n");
        CHECK_OK(folder_remove("out", &test_error));
        CHECK_OK(folder_create("out/DeepSpeedJobName", &test_error));
        CHECK(symlink("../elsewhere/checkpoint-2", "out/checkpoint-2") == 0);
        for (int i = 0; i < COUNT_OF(names); i++)
            CHECK((hard ? link : symlink)(path_resolve("victim").text,
                                          path_in("out", names[i]).text) == 0);
        TRAIN_OK("%s" OVERWRITE, run);
        CHECK_TEXT(read_text("victim"), "step,lr\n1,1\n");
        CHECK(file_exists("out/checkpoint-2/model.safetensors"));
    }
}

TEST(resuming_does_not_skip_the_guard) {
    const char *run = test_format("%s --save_strategy no" RESUME, short_run());
    test_write("out/slurm.log", "harmless");
    TRAIN_OK("%s", run);
    TRAIN_OK("%s", run);
    keep_copy("out/model.safetensors");
    TRAIN_OK("%s --output_dir other --save_strategy steps --learning_rate 0.1", run);
    const char *const changes[] = {
        "--seed 7", "--learning_rate 0.1",
        "--learning_rate 0.1 --resume_from_checkpoint other/checkpoint-4"};
    for (int i = 0; i < COUNT_OF(changes); i++)
        CHECK_REFUSED("add --overwrite_output_dir", "%s %s", run, changes[i]);
    CHECK_REFUSED("is not empty", "%s --do_train false --do_eval" EVALUATE, run);
    CHECK(same_files("kept", "out/model.safetensors"));

    test_write("early/log.jsonl", "{\"step\": 1}\n");
    TRAIN_OK("%s --output_dir early", run);
    CHECK_TEXT(read_text("early/moved-log.jsonl"), "{\"step\": 1}\n");
}

TEST(a_replaced_run_is_never_resumed) {
    const char *run = short_run();
    TRAIN_OK("%s --output_dir clean --learning_rate 0.1", run);
    for (int has_record = 0; has_record < 2; has_record++) {
        CHECK_OK(folder_remove("out", &test_error));
        TRAIN_OK("%s", run);
        CHECK_INT(train_here("%s --max_steps 99" DOOMED OVERWRITE, run), EXIT_FAILED);
        /* Version 0.1 wrote no record, and a kill before the first step leaves the log empty. */
        CHECK(has_record ? truncate("out/log.jsonl", 0) == 0 : unlink("out/" RUN_RECORD_NAME) == 0);
        CHECK_REFUSED("add --overwrite_output_dir", "%s" RESUME, run);
        TRAIN_OK("%s --learning_rate 0.1" OVERWRITE RESUME, run);
        check_same_run("clean", "out");
    }
}

TEST(going_back_to_a_checkpoint_abandons_the_later_ones) {
    const char *run = short_run();
    TRAIN_OK("%s --save_steps 2", run);
    TRAIN_OK("%s --learning_rate 0.1 --save_strategy no --resume_from_checkpoint out/checkpoint-2",
             run);
    CHECK(ftruncate(STDERR_FILENO, 0) == 0);
    TRAIN_OK("%s --learning_rate 0.1" RESUME, run);
    CHECK_SAID("resuming from out/checkpoint-2");
}

TEST(no_stale_result_stays_beside_a_new_model) {
    const char *run = test_format("%s" OVERWRITE, short_run());
    TRAIN_OK("%s" EVALUATE " --test_file micro.jsonl --wall_clock_breakdown --csv_monitor", run);
    test_write("out/tokenizer.json", "{}");
    TRAIN_OK("%s --seed 7 --csv_monitor", run);
    const char *const stale[] = {"eval_", "predict", "breakdown", "tokenizer"};
    for (int i = 0; i < COUNT_OF(stale); i++)
        CHECK_TEXT(names_in("out", stale[i]), "");
    CHECK_TEXT(names_in("out/DeepSpeedJobName", "Eval"), "");

    run = test_format("%s --seed 7" RESUME, short_run());
    TRAIN_OK("%s" EVALUATE, run);
    TRAIN_OK("%s", run);
    CHECK(file_exists("out/eval_results.json"));
    TRAIN_OK("%s --max_steps 5", run);
    CHECK_TEXT(names_in("out", "eval_"), "");
}

TEST(runs_that_share_a_monitor_keep_each_others_values) {
    const char *path = "shared/DeepSpeedJobName/Train_Samples_lr.csv";
    const char *run = test_format("%s --csv_monitor --csv_monitor.output_path shared "
                                  "--lr_scheduler_type constant --max_steps 2 --save_steps 1",
                                  micro_bert());
    const char *both = "step,lr\n2,1\n4,1\n2,0.5\n4,0.5\n";
    TRAIN_OK("%s --output_dir a --learning_rate 1", run);
    TRAIN_OK("%s --output_dir b --learning_rate 0.5" OVERWRITE, run);
    CHECK_TEXT(read_text(path), both);
    TRAIN_OK("%s --output_dir b --learning_rate 0.5 --resume_from_checkpoint b/checkpoint-1", run);
    CHECK_TEXT(read_text(path), both);
    TRAIN_OK("%s --output_dir a --learning_rate 1 --resume_from_checkpoint a/checkpoint-1", run);
    CHECK_TEXT(read_text(path), test_format("%s4,1\n", both));
    CHECK(rename("a", "archived") == 0);
    TRAIN_OK("%s --output_dir a --learning_rate 2" OVERWRITE, run);
    CHECK_TEXT(read_text(path), test_format("%s4,1\n2,2\n4,2\n", both));
}

TEST(a_path_that_cannot_be_written_is_refused_before_anything_changes) {
    const char *run = test_format("%s" OVERWRITE, short_run());
    test_write("out/log.jsonl", "earlier");
    const char *const keys[] = {"--output_dir", "--logging_dir",
                                "--csv_monitor --csv_monitor.output_path",
                                "--flops_profiler --flops_profiler.output_file"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        CHECK_REFUSED("is not a folder", "%s %s micro.jsonl/inside", run, keys[i]);
    CHECK(mkdir("out/loss.png", 0777) == 0);
    CHECK_REFUSED("out/loss.png has to be written, but is a folder", "%s", run);
    CHECK_TEXT(read_text("out/log.jsonl"), "earlier");
}

TEST(a_sweep_guards_all_of_its_files) {
    const char *sweep =
        test_format("sweep %s --output_dir out --strategies plain --batch_sizes 1", micro_bert());
    test_write("out/fastest.json", "{}");
    CHECK_HOLDS(program("%s", sweep).err, "out/fastest.json exists");
    CHECK_HOLDS(program("%s --deepspeed out/fastest.json" OVERWRITE, sweep).err, "is an input");
    test_write("out/sweep.png", "earlier");
    CHECK_HOLDS(program("%s --device_memory_limit 1KiB" OVERWRITE, sweep).err, "nothing fits");
    CHECK_TEXT(names_in("out", ""), "sweep.csv");
}

TEST(closed_standard_streams_do_not_reach_the_log) {
    command_ok(command_start("closed", 60, "$TRAIN %s <&- >&- 2>&-", short_run()));
    CHECK_INT(read_log("out")->length, 4);
}
