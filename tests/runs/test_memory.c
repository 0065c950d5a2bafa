/* The plan against the run, and what each memory key is for. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/support/runs/runs.h"

#define OPTIMIZER "--zero_optimization.offload_optimizer."
#define WEIGHTS "--zero_optimization.offload_param."
#define CHECKPOINTS "--activation_checkpointing.cpu_checkpointing"
#define ON_DISK OPTIMIZER "device nvme " WEIGHTS "device nvme " OPTIMIZER "nvme_path disk"
#define SHORT_RUN "--device cpu --max_steps 2 --output_dir out --overwrite_output_dir"

static const char *const KEYS[] = {"--gradient_checkpointing", CHECKPOINTS, OPTIMIZER "device cpu",
                                   WEIGHTS "device cpu"};

static const char *keys_of(int set) {
    const char *keys = "";
    for (int i = 0; i < COUNT_OF(KEYS); i++)
        keys = set >> i & 1 ? test_format("%s %s", keys, KEYS[i]) : keys;
    return keys;
}

static const Json *plan(const char *model, const char *settings) {
    return parse_json(program_ok("plan %s %s --json", model, settings).out);
}

static const Json *run(const char *model, const char *settings) {
    program_ok("%s " SHORT_RUN " %s", model, settings);
    return parse_json(read_text("out/memory.json"));
}

static const char *bert_large(void) {
    test_write("large.json",
               "{\"model_type\": \"bert\", \"hidden_size\": 1024, \"num_hidden_layers\": 24,"
               "\"num_attention_heads\": 16, \"intermediate_size\": 4096}");
    return "--config_name large.json --device cuda --fp16 --per_device_train_batch_size 32";
}

/* Its last layer goes on with one row of each sequence. */
static const char *tiny_classifier(void) {
    const char *model = tiny_bert(2, 1, true), *lines = "";
    for (int i = 0; i < 8; i++)
        lines = test_format("%s{\"input_ids\": [8, 9, 10, 9, 8, 9, 10, %d], \"label\": %d}\n",
                            lines, 11 + i, i % 2);
    return test_format("%.*s --task classification --train_file %s --max_seq_length 8",
                       (int)(strstr(model, " --task") - model), model,
                       test_write("classes.jsonl", lines));
}

TEST(a_longest_batch_uses_exactly_the_plan) {
    const char *models[] = {tiny_bert(4, 8, true), tiny_t5(2, 8, true), tiny_classifier()};
    const char *settings[] = {
        "", "--bf16 --gradient_checkpointing", "--fp16 " CHECKPOINTS " " ON_DISK,
        "--per_device_train_batch_size 2 --gradient_accumulation_steps 2 " OPTIMIZER "device cpu",
        "--per_device_train_batch_size 1 --gradient_accumulation_steps 8 " CHECKPOINTS " " ON_DISK};
    for (int m = 0; m < COUNT_OF(models); m++)
        for (int s = 0; s < COUNT_OF(settings); s++) {
            const Json *planned = plan(models[m], test_format(SHORT_RUN " %s", settings[s]));
            const Json *used = run(models[m], settings[s]);
            CHECK_INT(number_at(used, "device.peak"), number_at(planned, "device.planned"));
            CHECK_INT(number_at(used, "host.peak"), number_at(planned, "host.planned"));
            CHECK_INT(number_at(used, "disk.peak"), number_at(planned, "disk.planned"));
        }
}

TEST(shorter_batches_use_less_than_the_plan) {
    const Json *used = run(tiny_bert(4, 16, false), "");
    CHECK(number_at(used, "device.peak") < number_at(used, "device.planned"));
}

TEST(no_key_raises_the_device_peak) {
    const char *models[] = {tiny_bert(1, 1, true), tiny_bert(2, 1, true), tiny_t5(1, 1, true),
                            tiny_t5(2, 1, true)};
    const char *variants[] = {"", "--fp16",
                              "--bf16 --gradient_accumulation_steps 2 --optim adafactor "
                              "--accumulation_order batch_major"};
    for (int m = 0; m < COUNT_OF(models); m++)
        for (int v = 0; v < COUNT_OF(variants); v++) {
            double bytes[1 << COUNT_OF(KEYS)];
            for (int set = 0; set < COUNT_OF(bytes); set++) {
                const char *settings =
                    test_format("--device cpu --memory manual %s %s", variants[v], keys_of(set));
                bytes[set] = number_at(plan(models[m], settings), "device.planned");
                for (int key = 0; key < COUNT_OF(KEYS); key++)
                    CHECK(bytes[set] <= bytes[set & ~(1 << key)]);
            }
            CHECK(bytes[4] < bytes[0]); /* offloading the optimizer always helps */
        }
}

TEST(host_checkpoints_keep_activations_flat_in_depth) {
    const Json *shallow = plan(tiny_bert(4, 1, true), CHECKPOINTS),
               *deep = plan(tiny_bert(40, 1, true), CHECKPOINTS);
    CHECK_INT(number_at(deep, "device.parts.saved_activations"),
              number_at(shallow, "device.parts.saved_activations"));
    CHECK_INT(number_at(deep, "device.parts.working_memory"),
              number_at(shallow, "device.parts.working_memory"));
    CHECK_INT(number_at(deep, "host.parts.saved_activations"), 40 * 8 * TINY_LENGTH * 64 * 4);
}

TEST(the_plan_has_the_bytes_of_mixed_precision_adam) {
    const Json *planned = plan(bert_large(), "");
    const double count = 334094338;
    CHECK_NEAR(number_at(planned, "device.parts.weights") / count, 2, 1e-3);
    CHECK_NEAR(number_at(planned, "device.parts.gradients") / count, 2, 1e-3);
    CHECK_NEAR(number_at(planned, "device.parts.master_weights") / count, 4, 1e-3);
    CHECK_NEAR(number_at(planned, "device.parts.moments") / count, 8, 1e-3);
}

TEST(the_largest_micro_batch_fits_and_the_next_does_not) {
    const char *settings =
        "--memory manual --device_memory_limit 7.25GiB " CHECKPOINTS " " OPTIMIZER "device cpu";
    const int largest = (int)number_at(plan(bert_large(), settings), "largest_micro_batch");
    CHECK(largest >= 320);
    for (int more = 0; more < 2; more++) {
        const char *sized =
            test_format("%s --per_device_train_batch_size %d", settings, largest + more);
        CHECK_INT(json_at(plan(bert_large(), sized), "fits")->boolean, !more);
    }
}

TEST(auto_adds_nothing_to_a_model_that_fits) {
    const Outcome outcome = program_ok("plan %s --device_memory_limit 40GiB --json", bert_large());
    CHECK(!strstr(outcome.err, "chose"));
    CHECK_INT(number_at(parse_json(outcome.out), "settings.recomputed_layers"), 0);
}

TEST(auto_fits_each_limit_with_the_same_bits) {
    const char *model =
        test_format("%s --bf16 --gradient_accumulation_steps 1", tiny_bert(8, 24, false));
    const double plain = number_at(run(model, ""), "device.planned");
    CHECK(rename("out", "plain") == 0);
    for (int tenths = 8; tenths >= 2; tenths -= 2) {
        const int64_t limit = (int64_t)plain * tenths / 10;
        const Outcome outcome =
            program_ok("%s " SHORT_RUN " --device_memory_limit %ldB", model, (long)limit);
        CHECK_HOLDS(outcome.err, "memory auto: to fit, chose");
        CHECK(number_at(parse_json(read_text("out/memory.json")), "device.planned") <=
              (double)limit);
        CHECK(same_files("plain/model.safetensors", "out/model.safetensors"));
    }
}

TEST(auto_splits_the_batch_when_it_may_do_nothing_else) {
    const char *model = test_format("%s --gradient_checkpointing false " OPTIMIZER
                                    "device none --train_batch_size 32",
                                    tiny_bert(4, 32, true));
    const double plain = number_at(run(model, ""), "device.planned");
    const double loss = number_at(&read_log("out")->items[1], "loss");
    const Json *used = run(model, test_format("--device_memory_limit %.0fB", plain / 2));
    CHECK(number_at(used, "settings.accumulation") > 1);
    CHECK_INT(number_at(used, "settings.recomputed_layers"), 0);
    CHECK_INT(number_at(&read_log("out")->items[1], "samples"), 32);
    CHECK_NEAR(number_at(&read_log("out")->items[1], "loss"), loss, 1e-5 * loss);
}

TEST(a_run_that_cannot_fit_is_refused_with_a_cure) {
    const char *model = tiny_bert(8, 8, true);
    Outcome outcome = program("%s " SHORT_RUN " --memory manual --device_memory_limit 8MiB", model);
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(outcome.err,
                "bytes) of device memory where the limit is 8.0 MiB. It would fit with");

    outcome = program("%s " SHORT_RUN " " OPTIMIZER "device cpu --host_memory_limit 6MiB", model);
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(outcome.err, "of host memory");

    outcome = program("%s " SHORT_RUN " --device_memory_limit 10KiB", model);
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(outcome.err, "No memory setting is enough");
    CHECK(!folder_exists("out"));
}

TEST(a_refusal_gives_the_least_limit_that_would_do) {
    static const char LEAD[] = "with all of them it needs ";
    const char *models[] = {bert_large(), tiny_t5(2, 8, true)};
    for (int m = 0; m < COUNT_OF(models); m++) {
        const char *notes = program_ok("plan %s --device_memory_limit 10KiB", models[m]).err;
        CHECK_HOLDS(notes, LEAD);
        CHECK_INT(strstr(notes, "bf16, fp16") != NULL, m == 1);
        const long least = strtol(strchr(strstr(notes, LEAD), '(') + 1, NULL, 10);
        for (int less = 0; less < 2; less++) {
            const char *limit = test_format("--device_memory_limit %ldB", least - less);
            CHECK_INT(json_at(plan(models[m], limit), "fits")->boolean, !less);
        }
    }
}

TEST(a_cure_names_what_must_be_turned_off) {
    const char *cases[][2] = {
        {OPTIMIZER "device cpu --host_memory_limit 1GiB", "with: offload_optimizer none\n"},
        {OPTIMIZER "device cpu " OPTIMIZER "delayed_update --host_memory_limit 4.5GiB "
                   "--device_memory_limit 4GiB",
         ", delayed_update off\n"},
        {CHECKPOINTS " --memory manual --host_memory_limit 100MiB", ", cpu_checkpointing off\n"}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        CHECK_HOLDS(program_ok("plan %s %s", bert_large(), cases[i][0]).err, cases[i][1]);
}

TEST(host_checkpoints_with_no_recomputed_layer_get_a_note) {
    CHECK_HOLDS(
        program_ok("plan %s " CHECKPOINTS " --activation_checkpointing.layers 0", bert_large()).err,
        "cpu_checkpointing has no effect: no layer is recomputed");
}

TEST(a_model_larger_than_any_disk_is_refused) {
    const char *model = tiny_bert(1, 8, true);
    test_write("huge.json",
               "{\"model_type\": \"bert\", \"hidden_size\": 32768, \"num_hidden_layers\": 1000,"
               "\"num_attention_heads\": 128, \"intermediate_size\": 65536}");
    const Outcome outcome =
        program("%s --config_name huge.json --memory manual " SHORT_RUN " " ON_DISK, model);
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(outcome.err, "of disk where the limit is");
}

TEST(a_search_too_large_for_any_memory_is_planned_or_refused) {
    const char *model =
        test_format("%s --do_train false --do_eval --device_memory_limit 80GiB --num_beams 4",
                    tiny_t5(1, 8, true));
    const Json *planned = plan(model, "--max_new_tokens 500000000 --per_device_eval_batch_size 1");
    CHECK(!json_at(planned, "fits")->boolean);
    CHECK_INT(number_at(planned, "largest_micro_batch"), 0);

    const Outcome outcome =
        program("plan %s --max_new_tokens 500000000 --per_device_eval_batch_size 2", model);
    CHECK_INT(outcome.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(outcome.err, "lower max_new_tokens, num_beams or per_device_eval_batch_size");
}

TEST(a_model_larger_than_device_and_host_trains_from_disk) {
    const char *model =
        test_format("%s --bf16 --per_device_train_batch_size 1", tiny_bert(200, 4, true));
    const Json *used = run(model, CHECKPOINTS " " ON_DISK);
    const double weights = number_at(used, "disk.parts.weights");
    CHECK(number_at(used, "device.peak") < weights / 4);
    CHECK(number_at(used, "host.peak") < number_at(used, "disk.peak") / 4);
    CHECK(folder_is_empty("disk"));
}

static int start_endless_run_on_disk(void) {
    const int process = program_start("%s --device cpu --max_steps 100000 --output_dir endless "
                                      "--overwrite_output_dir --save_model false " ON_DISK,
                                      tiny_bert(2, 8, true));
    for (int wait = 0; !file_exists("endless/log.jsonl"); wait++)
        CHECK(wait < 6000 && usleep(10000) == 0);
    return process;
}

TEST(disk_files_go_at_a_signal) {
    const int process = start_endless_run_on_disk();
    CHECK(!folder_is_empty("disk") && kill(process, SIGHUP) == 0);
    CHECK_INT(program_wait(process), 128 + SIGHUP);
    CHECK(folder_is_empty("disk"));
}

TEST(only_a_dead_runs_disk_files_go_at_the_next_start) {
    const int process = start_endless_run_on_disk();
    const Outcome beside = program("%s " SHORT_RUN " " ON_DISK, tiny_bert(1, 4, true));
    CHECK(kill(process, SIGKILL) == 0);
    program_wait(process);
    CHECK(beside.status == 0 && !strstr(beside.err, "left behind") && !folder_is_empty("disk"));

    CHECK_HOLDS(program_ok("%s " SHORT_RUN " " ON_DISK, tiny_bert(1, 4, true)).err, "left behind");
    CHECK(folder_is_empty("disk"));
}

TEST(a_run_goes_on_when_pinning_fails) {
    const char *model = test_format("%s " OPTIMIZER "device cpu", tiny_bert(2, 8, false));
    run(model, "");
    CHECK(rename("out", "pinned") == 0 && setenv("BALLAST_PIN_LIMIT", "8192", 1) == 0);
    CHECK_HOLDS(program_ok("%s " SHORT_RUN, model).err, "going on unpinned");
    CHECK(same_files("pinned/model.safetensors", "out/model.safetensors"));
}

TEST(evaluation_alone_streams_weights_and_keeps_no_optimizer) {
    const char *model =
        test_format("%s --bf16 --do_train false --validation_file spans-8-1.jsonl --do_eval",
                    tiny_bert(6, 8, true));
    const Json *resident = run(model, "");
    const double loss = number_at(parse_json(read_text("out/eval_results.json")), "eval_loss");
    CHECK_INT(number_at(resident, "device.parts.master_weights") +
                  number_at(resident, "device.parts.moments"),
              0);
    const char *places[] = {WEIGHTS "device cpu", WEIGHTS "device nvme " WEIGHTS "nvme_path disk"};
    for (int i = 0; i < COUNT_OF(places); i++) {
        CHECK(number_at(run(model, places[i]), "device.parts.weights") <
              number_at(resident, "device.parts.weights") / 2);
        CHECK(number_at(parse_json(read_text("out/eval_results.json")), "eval_loss") == loss);
    }
}

TEST(smaller_moments_take_less_memory_and_a_refusal_offers_them) {
    const char *run = test_format("%s --device cpu --memory manual", tiny_bert(2, 8, true));
    const char *const types[] = {"fp32", "bf16", "int8"};
    double moments[3], total[3];
    for (int i = 0; i < COUNT_OF(types); i++) {
        const Json *plan =
            parse_json(program_ok("plan %s --json --optimizer_state_dtype %s", run, types[i]).out);
        moments[i] = number_at(plan, "device.parts.moments");
        total[i] = number_at(plan, "device.planned");
    }
    CHECK_NEAR(moments[1] / moments[0], 0.5, 0.001);
    CHECK_NEAR(moments[2] / moments[0], (1 + 2.0 / 128) / 4, 0.005);
    for (int i = 1; i < COUNT_OF(types); i++) {
        const Outcome refused =
            program("%s --output_dir out --device_memory_limit %.0f", run, total[i]);
        CHECK_INT(refused.status, 2);
        CHECK_HOLDS(refused.err, test_format("optimizer_state_dtype %s would be enough", types[i]));
    }
}

static const char *order_of(const Json *planned) {
    return json_text(json_at(planned, "settings.accumulation_order"));
}

TEST(auto_takes_layer_major_order_when_it_offloads_and_has_room) {
    const char *model =
        test_format("%s --gradient_accumulation_steps 4 --memory manual", bert_large());
    const char *offload = OPTIMIZER "device cpu " WEIGHTS "device cpu";
    CHECK_TEXT(order_of(plan(model, "")), "batch_major");
    CHECK_TEXT(order_of(plan(model, "--accumulation_order layer_major")), "layer_major");
    CHECK_TEXT(order_of(plan(model, offload)), "layer_major");
    CHECK_HOLDS(program_ok("plan %s %s", model, offload).out,
                "4 micro-batches a step, with accumulation_order layer_major");
    CHECK_TEXT(order_of(plan(model, test_format("%s --accumulation_order batch_major", offload))),
               "batch_major");
    const Json *tight = plan(model, test_format("%s --device_memory_limit 12GiB", offload));
    CHECK_TEXT(order_of(tight), "batch_major");
    CHECK(json_at(tight, "fits")->boolean);
}

TEST(many_micro_batches_wait_on_the_host) {
    const char *model =
        test_format("%s " CHECKPOINTS " --accumulation_order layer_major", bert_large());
    const double few = number_at(plan(model, "--gradient_accumulation_steps 8"), "device.planned");
    const double many =
        number_at(plan(model, "--gradient_accumulation_steps 32"), "device.planned");
    CHECK(many - few < 24 * MIB); /* only the batches themselves, of 0.4 MiB each */

    const Json *step =
        plan(bert_large(), "--per_device_train_batch_size 1024 --device_memory_limit 0.75GiB "
                           "--host_memory_limit 64GiB");
    CHECK(json_at(step, "fits")->boolean);
    CHECK_TEXT(order_of(step), "layer_major");
}

/* Both models are mostly their word table. T5's is tied, and XLM-R's is not. */
TEST(a_higher_stage_never_takes_more_of_the_device) {
    test_write(
        "xlm-r.json",
        "{\"model_type\": \"xlm-roberta\", \"vocab_size\": 250002, \"num_hidden_layers\": 2}");
    test_write("mt5.json", "{\"model_type\": \"mt5\", \"num_layers\": 1}");
    const char *models[] = {"--config_name xlm-r.json --task qa", "--config_name mt5.json"};
    const char *variants[] = {"--gpus 2", "--gpus 2 --fp16",
                              "--gpus 5 --bf16 --optimizer.type Lamb",
                              "--gpus 3 --gradient_accumulation_steps 2",
                              "--gpus 2 " OPTIMIZER "device cpu " OPTIMIZER "ratio 0.1"};
    for (int m = 0; m < COUNT_OF(models); m++)
        for (int v = 0; v < COUNT_OF(variants); v++) {
            double below = 0;
            for (int stage = 0; stage <= 3; stage++) {
                const char *settings =
                    test_format("--device cuda --memory manual --zero_optimization.stage %d %s",
                                stage, variants[v]);
                const double bytes = number_at(plan(models[m], settings), "device.planned");
                if (stage > 0 && bytes > below)
                    FAIL("%s %s takes %.0f bytes more than the stage below", models[m], settings,
                         bytes - below);
                below = bytes;
            }
        }
}
