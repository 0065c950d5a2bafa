/* `plan`'s estimates of time, and the choices that `"memory": "auto"` makes by them. */
#include "tests/support/runs/runs.h"

#define OPTIMIZER " --zero_optimization.offload_optimizer.device cpu"
#define WEIGHTS " --zero_optimization.offload_param.device cpu"

/* The plan of BERT-large in fp16 on batches of 32. */
static const Json *plan_large(const char *settings) {
    test_write("large.json",
               "{\"model_type\": \"bert\", \"hidden_size\": 1024, \"num_hidden_layers\": 24,"
               "\"num_attention_heads\": 16, \"intermediate_size\": 4096}");
    return parse_json(
        program_ok("plan --config_name large.json --task qa --fp16 --train_batch_size 32 --json %s",
                   settings)
            .out);
}

static double step_ms(const char *settings) {
    return number_at(plan_large(settings), "predicted_step_ms");
}

/* The times are rows A, A-tf32, A-fp32, C and F of docs/performance.md, to the nearest 5 ms. The
 * last two are from a faster host than that page's. */
TEST(estimates_for_an_h100_are_near_what_was_measured) {
    CHECK_NEAR(step_ms("--card H100") / 50, 1, 0.15);
    CHECK_NEAR(step_ms("--card H100 --fp16 false --tf32") / 125, 1, 0.15);
    CHECK_NEAR(step_ms("--card H100 --fp16 false") / 295, 1, 0.15);
    CHECK_NEAR(step_ms("--card H100" OPTIMIZER) / 110, 1, 0.2);
    CHECK_NEAR(
        step_ms("--card H100 --activation_checkpointing.cpu_checkpointing" OPTIMIZER WEIGHTS) / 130,
        1, 0.2);
}

/* Row P, which is half attention, takes 57 ms. */
TEST(long_texts_are_priced_by_hoppers_own_attention) {
    test_write("modern.json", "{\"model_type\": \"modernbert\"}");
    const Outcome plan = program_ok("plan --config_name modern.json --task qa --bf16 --card H100 "
                                    "--max_seq_length 8192 --train_batch_size 2 --json");
    CHECK_NEAR(number_at(parse_json(plan.out), "predicted_step_ms") / 57, 1, 0.15);
}

TEST(every_transfer_is_charged) {
    const char *four = "--card H100 --gradient_accumulation_steps 4 --gradient_checkpointing";
    const double resident = step_ms(four);
    const double optimizer =
        step_ms(test_format("%s" OPTIMIZER " --accumulation_order layer_major", four));
    const double each_time =
        step_ms(test_format("%s" OPTIMIZER WEIGHTS " --accumulation_order batch_major", four));
    CHECK(resident < optimizer && 1.5 * optimizer < each_time);
    CHECK(step_ms("--card H100" OPTIMIZER " --optimizer_state_dtype int8") <
          step_ms("--card H100" OPTIMIZER));
}

/* Recomputing would cost a slow GPU far more than splitting the batch or offloading does. */
TEST(a_slow_gpu_does_not_recompute_and_keeps_room_for_the_desktop) {
    const Json *plan = plan_large("--card 3060");
    const double split = step_ms("--card 3060 --gradient_accumulation_steps 4");
    CHECK(1.15 * split < step_ms("--card 3060 --gradient_checkpointing"));
    CHECK(number_at(plan, "predicted_step_ms") <= split);
    CHECK_INT(number_at(plan, "settings.recomputed_layers"), 0);
    CHECK(number_at(plan, "device.planned") < (12 - 1.1) * 1024 * MIB);
    CHECK(number_at(plan, "predicted_step_ms") > 15 * step_ms("--card H100"));
}

TEST(the_data_gives_the_lengths_and_the_number_of_steps) {
    const char *settings =
        "--device cpu --per_device_train_batch_size 4 --num_train_epochs 1000 --json";
    const Json *full = parse_json(program_ok("plan %s %s", tiny_bert(2, 10, true), settings).out);
    const Json *mixed = parse_json(program_ok("plan %s %s", tiny_bert(2, 10, false), settings).out);
    CHECK(number_at(mixed, "predicted_step_ms") < number_at(full, "predicted_step_ms"));
    CHECK_NEAR(number_at(full, "predicted_run_seconds"), 3 * number_at(full, "predicted_step_ms"),
               0.6);
    CHECK(json_is(json_at(plan_large("--card T4"), "predicted_run_seconds"), JSON_NULL));
}

TEST(a_plan_goes_on_without_data_that_it_cannot_read) {
    const char *run = tiny_bert(2, 10, true);
    test_write("bad.jsonl", "{\"input_ids\": [");
    const Outcome outcome = program_ok("plan %s --device cpu --train_file bad.jsonl", run);
    CHECK_HOLDS(outcome.err, "planning without the data: bad.jsonl");
    CHECK_HOLDS(outcome.out, "No data was read");
}

TEST(a_card_must_be_known_and_able) {
    const char *run = tiny_bert(2, 10, true);
    const char *const cases[][2] = {{"--card Voodoo2", "Voodoo2"},
                                    {"--card T4 --bf16", "fp16"},
                                    {"--card T4 --device cpu", "device is cpu"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Outcome outcome = program("plan %s %s", run, cases[i][0]);
        CHECK_INT(outcome.status, 2);
        CHECK_HOLDS(outcome.err, cases[i][1]);
    }
}
