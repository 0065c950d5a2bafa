/* Tests that 7 steps, a resume and 13 more steps give the same bits as 20 steps. The file that
 * includes this defines DEVICE and HEAD_SIZE, as same_bits_cases.h describes. An epoch is five
 * steps, the last of them short, and dropout is on. There are few tests with many cases each,
 * because each test is a process, and a process starts slowly on a GPU. */
#pragma once

#include <string.h>

#include "base/file.h"
#include "tests/support/gpu.h"
#include "tests/support/runs/saved_runs.h"

#define OPTIMIZER " --zero_optimization.offload_optimizer."
#define WEIGHTS " --zero_optimization.offload_param."
#define ON_HOST OPTIMIZER "device cpu"
#define ON_DISK OPTIMIZER "device nvme" OPTIMIZER "nvme_path disk"
#define DELAYED OPTIMIZER "delayed_update"
#define RECOMPUTED " --activation_checkpointing.cpu_checkpointing"
#define ACCUMULATED " --per_device_train_batch_size 2 --gradient_accumulation_steps 2"
/* The scale starts too high and doubles often, so steps are skipped all through the run. */
#define SKIPPING " --fp16 --fp16.initial_scale_power 19 --fp16.loss_scale_window 1"

typedef struct {
    const char *both, *first, *second; /* the settings of both parts of the run, and of each part */
} Resumption;

static const char *twenty_steps(const char *model, const char *settings) {
    return test_format("%s --device " DEVICE " --max_steps 20 --per_device_train_batch_size 4 "
                       "--learning_rate 1e-3 --warmup_steps 3 --weight_decay 0.1 --dropout 0.1 "
                       "--overwrite_output_dir %s",
                       model, settings);
}

/* Leaves the run of 20 steps in "whole". */
static void check_resumes(const char *model, Resumption resumption) {
    const char *run = twenty_steps(model, resumption.both);
    TRAIN_OK("%s %s --output_dir whole --save_steps 7", run, resumption.first);
    TRAIN_OK("%s %s --output_dir rest --resume_from_checkpoint whole/checkpoint-7", run,
             resumption.second);
    check_same_run("whole", "rest");
}

static int skipped_steps(const Json *log, int first, int end) {
    int count = 0;
    for (int step = first; step < end; step++)
        count += json_at(&log->items[step], "skipped")->boolean;
    return count;
}

static const char *in_16_bits(const char *settings) {
    return test_format("%s%s", flags_for_16_bits(DEVICE), settings);
}

TEST(bert_resumes_bit_for_bit) {
    require_device(DEVICE);
    const char *bert = tiny_bert(2, 18, false);
    check_resumes(bert, (Resumption){"", "", ""});
    CHECK_HOLDS(test_stderr(), "resuming from whole/checkpoint-7, after step 7 of 20");
    TRAIN_OK("%s --output_dir unsaved --save_strategy no", twenty_steps(bert, ""));
    check_same_run("whole", "unsaved");

    check_resumes(bert, (Resumption){SKIPPING, "", ON_HOST RECOMPUTED});
    const Json *log = read_log("whole");
    CHECK(skipped_steps(log, 0, 7) > 0 && skipped_steps(log, 0, 7) < 7);
    CHECK(skipped_steps(log, 7, 20) > 0 && skipped_steps(log, 7, 20) < 13);

    check_resumes(tiny_bert_with_heads(HEAD_SIZE, 2, 18, false),
                  (Resumption){in_16_bits(ACCUMULATED), ON_DISK WEIGHTS "device nvme", ""});
    check_resumes(bert, (Resumption){SKIPPING DELAYED, ON_HOST, ON_DISK WEIGHTS "device cpu"});
    check_resumes(bert, (Resumption){"--optim lion", ON_HOST OPTIMIZER "ratio 0.5", ON_DISK});
}

TEST(smaller_moments_resume_bit_for_bit) {
    require_device(DEVICE);
    const char *bert = tiny_bert(2, 18, false);
    check_resumes(bert, (Resumption){"--optim adamw_8bit", "", ON_DISK});
    check_resumes(bert, (Resumption){SKIPPING " --optimizer_state_dtype int8", ON_HOST, ""});
    if (has_type(DEVICE, DTYPE_BF16))
        check_resumes(bert, (Resumption){"--bf16 --bf16.bf16_optimizer_states",
                                         ON_HOST OPTIMIZER "ratio 0.5", ""});
}

TEST(modernbert_and_mpnet_resume_bit_for_bit) {
    require_device(DEVICE);
    check_resumes(tiny_modernbert(HEAD_SIZE, 18),
                  (Resumption){in_16_bits(""), "", ON_HOST RECOMPUTED});
    check_resumes(tiny_mpnet(HEAD_SIZE, 18), (Resumption){"", ON_HOST RECOMPUTED, ""});
}

TEST(lora_resumes_bit_for_bit) {
    require_device(DEVICE);
    const char *lora = in_16_bits(" --use_peft --lora_target_modules all-linear --lora_r 6 "
                                  "--lora_dropout 0.1 --layerwise_lr_decay 0.9");
    check_resumes(tiny_bert(1, 18, false),
                  (Resumption){lora, "", ON_HOST WEIGHTS "device cpu" RECOMPUTED});
}

TEST(deberta_resumes_bit_for_bit) {
    require_device(DEVICE);
    check_resumes(tiny_deberta(HEAD_SIZE, 1, 18, true),
                  (Resumption){in_16_bits(ACCUMULATED), "", ON_HOST RECOMPUTED});
}

TEST(t5_resumes_bit_for_bit) {
    require_device(DEVICE);
    const char *t5 = tiny_t5_with_heads(HEAD_SIZE, 1, 18, false);
    check_resumes(t5,
                  (Resumption){in_16_bits(" --optim adafactor"), "", ON_HOST WEIGHTS "device cpu"});
    check_resumes(t5, (Resumption){"--optim adafactor", ON_DISK, RECOMPUTED});
    check_resumes(t5, (Resumption){"--optim lamb", "", ON_DISK " --zero_optimization.stage 3"});
    check_resumes(t5, (Resumption){in_16_bits(ACCUMULATED DELAYED ON_HOST OPTIMIZER "ratio 0.5"),
                                   WEIGHTS "device cpu", ""});
    CHECK(file_exists("whole/checkpoint-7/delayed.safetensors"));
}
