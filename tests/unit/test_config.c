#include <stdlib.h>
#include <string.h>

#include "base/containers.h"
#include "base/text.h"
#include "config/key.h"
#include "tasks/registry.h"
#include "tests/support/check.h"

static Config config;

/* Loads `json` as a.json, followed by `arguments`, which are split at spaces. */
static bool load(const char *json, const char *arguments) {
    config_free(&config);
    char *argv[48] = {(char *)test_write("a.json", json)}, *rest;
    int argc = 1;
    for (char *words = (char *)test_format("%s", arguments);
         (argv[argc] = strtok_r(words, " ", &rest)); words = NULL)
        argc++;
    return config_load(argc, argv, &config, &test_error);
}

#define LOAD(json, arguments) CHECK_OK(load(json, arguments))
#define CHECK_SAID(part) CHECK_HOLDS(test_stderr(), part)
#define CHECK_SILENCE() CHECK_TEXT(test_stderr(), "")

/* "total=micro x accumulation", or NULL on error. */
static const char *batch(const char *json, const char *arguments, int ranks) {
    LOAD(json, arguments);
    BatchSize size;
    if (!batch_size_resolve(&config.batch, ranks, &size, &test_error))
        return NULL;
    return test_format("%d=%dx%d", (int)size.total, (int)size.micro, (int)size.accumulation);
}

TEST(defaults_are_hugging_faces) {
    LOAD("{}", "");
    CHECK(config.schedule.kind == SCHEDULE_LINEAR && config.schedule.rate == 5e-5);
    CHECK(config.optimizer.kind == RULE_ADAMW && config.optimizer.eps == 1e-8);
    CHECK(config.optimizer.betas[1] == 0.999 && config.optimizer.decay == 0 && config.clip == 1);
    CHECK(config.epochs == 3 && config.seed == 42 && config.data_seed == 42 && config.dropout < 0);
    CHECK(config.precision == DTYPE_F32 && config.scaler.fixed_scale == 1);
    CHECK(!config.task && !config.data.max_seq_length && !config.memory.given.recompute);
    CHECK_SILENCE();
}

TEST(flags_in_every_form) {
    LOAD("{shuffle: true, bf16: true}",
         "--fp16 --learning-rate .5 --zero_optimization.stage=2 --no_shuffle --do_eval False "
         "--local_rank=-1 --optimizer.params.betas [0.8,0.9] --source_prefix [X] --json "
         "--max_steps -1 --seed 1 --seed 2 --no_cuda");
    CHECK(config.precision == DTYPE_F16 && config.schedule.rate == 0.5 && config.zero_stage == 2);
    CHECK(!config.shuffle && config.json && config.max_steps == 0 && config.seed == 2);
    CHECK(config.optimizer.betas[0] == 0.8 && config.optimizer.betas[1] == 0.9);
    CHECK_TEXT(config.data.source_prefix, "[X]");
    CHECK_INT(config.device, USE_CPU);
    CHECK_SAID("fp16 true (command line) overrides bf16 true (a.json:1)");

    LOAD("{fp16: {enabled: true}}", "--fp16 false");
    CHECK_INT(config.precision, DTYPE_F32);
    test_write("b.json", "{seed: 7}");
    LOAD("{}", "--report_to wandb tensorboard --fp16 b.json");
    CHECK(config.precision == DTYPE_F16 && config.seed == 7);

    CHECK_REJECTS(load("{}", "--seed"), "--seed needs a value");
    CHECK_REJECTS(load("{}", "--fp16 fasle"), "fp16 cannot be \"fasle\"; use true or false");
    CHECK_REJECTS(load("{}", "-x"), "flags start with --");
    CHECK_REJECTS(load("{}", "absent.json"), "absent.json: cannot open");
}

TEST(later_sources_override_under_any_spelling) {
    test_write("b.json", "{learning_rate: 0.2, fp16: {hysteresis: 5}, max_steps: null}");
    LOAD("{optimizer: {params: {lr: 0.1}}, fp16: {enabled: true, loss_scale_window: 9}, "
         "max_steps: 5}",
         "b.json");
    CHECK(config.schedule.rate == 0.2 && config.max_steps == 0);
    CHECK(config.scaler.window == 9 && config.scaler.hysteresis == 5);
    CHECK_SAID("learning_rate 0.2 (b.json:1) overrides optimizer.params.lr 0.1 (a.json:1)");

    LOAD("{}", "--learning_rate 0.3 b.json");
    CHECK(config.schedule.rate == 0.3);
    LOAD("{warmup_steps: 5}", "--warmup_ratio 0.1");
    CHECK(config.schedule.warmup_steps == 0 && config.schedule.warmup_ratio == 0.1);
    LOAD("{scheduler: {type: OneCycle}}", "--scheduler null");
    CHECK_INT(config.schedule.kind, SCHEDULE_LINEAR);
    LOAD("{optim: lion_32bit}", "--adafactor false");
    CHECK_INT(config.optimizer.kind, RULE_LION);
    LOAD("{adafactor: true}", "--adafactor false");
    CHECK_INT(config.optimizer.kind, RULE_ADAMW);
}

TEST(a_flag_can_mend_a_file) {
    LOAD("{optimizer: {type: OneBitAdam}, amp: {enabled: true}, load_best_model_at_end: true}",
         "--optim adagrad --amp.enabled false --no_load_best_model_at_end");
    CHECK_INT(config.optimizer.kind, RULE_ADAGRAD);
    LOAD("{fp16: true, bf16: true}", "--no_fp16");
    CHECK_INT(config.precision, DTYPE_BF16);
}

TEST(one_source_cannot_disagree_with_itself) {
    test_write("ds.json", "{\n gradient_clipping: 0.5\n}");
    CHECK_REJECTS(load("{max_grad_norm: 1, deepspeed: ds.json}", ""),
                  "max_grad_norm 1 (a.json:1) and gradient_clipping 0.5 (ds.json:2) disagree");
    LOAD("{max_grad_norm: 5e-1, deepspeed: ds.json}", "");
    CHECK_REJECTS(load("{seed: 1, deepspeed: {seed: 2}}", ""), "disagree");
    CHECK_REJECTS(load("{fp16: true, bf16: {enabled: true}}", ""), "disagree");
    CHECK_REJECTS(load("{adam_beta2: 0.9, optimizer: {params: {betas: [0.9, 0.95]}}}", ""),
                  "adam_beta2 0.9 (a.json:1) and optimizer.params.betas 0.95");
    CHECK_REJECTS(load("{learning_rate: 3e-5, scheduler: {params: {warmup_max_lr: 1e-3}}}", ""),
                  "disagree");
}

TEST(pairs_that_the_trainer_allows_give_way) {
    LOAD("{logging_steps: 5, lr_scheduler_type: linear, optim: adamw_torch, deepspeed: {"
         "steps_per_print: 2000, scheduler: {type: WarmupLR}, optimizer: {type: Adam}}}",
         "");
    CHECK(config.logging.steps == 5 && config.schedule.kind == SCHEDULE_WARMUP);
    CHECK_SAID("overrides steps_per_print 2000");
    CHECK_SAID("overrides lr_scheduler_type linear");
    LOAD("{optim: adamw_torch, deepspeed: {optimizer: {type: Lamb}}}", "");
    CHECK_INT(config.optimizer.kind, RULE_LAMB);
    LOAD("{adafactor: true, optim: adamw_torch}", "");
    CHECK_INT(config.optimizer.kind, RULE_ADAFACTOR);
}

TEST(deepspeeds_scheduler_sets_the_rate) {
    const char *json = "{optimizer: {type: AdamW, params: {lr: 2e-4}}\n"
                       "scheduler: {type: WarmupLR, params: {warmup_max_lr: 7e-4}}}";
    LOAD(json, "");
    CHECK(config.schedule.rate == 7e-4);
    CHECK_SAID("warmup_max_lr 7e-4 (a.json:2) overrides optimizer.params.lr 2e-4");
    LOAD(json, "--optimizer.params.lr 1e-4");
    CHECK(config.schedule.rate == 1e-4);
    LOAD("{optimizer: {params: {lr: 2e-4}}, scheduler: {type: WarmupDecayLR}}", "");
    CHECK_SAID("without warmup_max_lr, DeepSpeed would use 1e-3");
}

TEST(steps_per_print_counts_only_outside_the_trainer) {
    test_write("ds.json", "{steps_per_print: 2000}");
    LOAD("{eval_strategy: steps, logging_steps: 10}", "--deepspeed ds.json");
    CHECK(config.logging.steps == 10 && config.evaluation.steps == 10);
    LOAD("{eval_strategy: steps, deepspeed: ds.json}", "");
    CHECK(config.logging.steps == 500 && config.evaluation.steps == 500);
    CHECK_SAID("no effect: steps_per_print: as under the Trainer");
    LOAD("{eval_strategy: steps}", "--deepspeed_config ds.json");
    CHECK(config.logging.steps == 2000 && config.evaluation.steps == 500);
    LOAD("{logging_steps: 10}", "--steps_per_print 3");
    CHECK(config.logging.steps == 3);
}

TEST(a_block_may_be_json_in_quotes) {
    LOAD("{lr_scheduler_type: cosine, lr_scheduler_kwargs: '{\"num_cycles\": 2}'\n"
         "deepspeed: '{\"zero_optimization\": {\"stage\": 2}}'}",
         "");
    CHECK(config.schedule.cycles == 2 && config.zero_stage == 2);
    CHECK_REJECTS(load("{lr_scheduler_kwargs: '{a'}", ""), "a.json:1: lr_scheduler_kwargs");
}

TEST(a_program_makes_a_config_from_files_and_text) {
    const ConfigSource sources[] = {{.path = test_write("b.json", "{seed: 1, max_steps: 9}")},
                                    {.json = "{seed: 2, fp16: {enabled: true}}"}};
    CHECK_OK(config_from_sources(sources, COUNT_OF(sources), &config, &test_error));
    CHECK(config.seed == 2 && config.max_steps == 9 && config.precision == DTYPE_F16);
    CHECK_SAID("seed 2 (config text:1) overrides seed 1 (b.json:1)");
    CHECK_INT(arrlen(config.source_files), 1);
    CHECK_TEXT(config.source_files[0], "b.json");
    config_free(&config);
    CHECK_REJECTS(
        config_from_sources(&(ConfigSource){.json = "{seed: x}"}, 1, &config, &test_error),
        "config text:1: seed cannot be");
}

TEST(the_start_of_a_flag_is_the_flag) {
    test_write("ds.json", "{seed: 3}");
    LOAD("{}", "--num_train_epoch 1 --max_step=7 --gradient_check --deepspe ds.json");
    CHECK(config.epochs == 1 && config.max_steps == 7 && config.memory.recompute);
    CHECK_INT(config.seed, 3);
    CHECK_SAID("--num_train_epoch is taken as --num_train_epochs");
    CHECK_REJECTS(load("{}", "--per_device 4"), "could be --per_device_train_batch_size or --per");
}

TEST(a_flags_value_never_becomes_a_config) {
    test_write("b.json", "{seed: 7}");
    LOAD("{}", "--vocab_map b.json --accelerator_config b.json --layers 1 2 3");
    CHECK_INT(config.seed, 42);
    CHECK_SAID("b.json is taken as the value of --vocab_map");
    LOAD("{}", "--group_by_length b.json");
    CHECK_INT(config.seed, 7);
}

TEST(stray_words_are_named_and_further_data_files_are_taken) {
    test_write("rows.json", "{\"text\": \"a\"}\n{\"text\": \"b\"}\n");
    test_write("row.json", "{\"text\": \"a\"}\n");
    test_write("squad.json", "{\"version\": 1, \"data\": [{\"title\": \"t\"}]}");
    CHECK_REJECTS(load("{}", "evaluate"), "stray word \"evaluate\"");
    CHECK_REJECTS(load("{}", "--source_prefix translate English"), "--source_prefix takes one");
    LOAD("{}", "--train_file a.csv b.csv more/*.txt");
    CHECK_TEXT(config.data.files[SPLIT_TRAIN], "a.csv\nb.csv\nmore/*.txt");
    LOAD("{}", test_format("--train_file a.jsonl %s", test_write("B.CSV", "text,label\n")));
    CHECK_TEXT(config.data.files[SPLIT_TRAIN], "a.jsonl\nB.CSV");
    LOAD("{}", "--train_file x.json row.json rows.json squad.json");
    CHECK_TEXT(config.data.files[SPLIT_TRAIN], "x.json\nrow.json\nrows.json\nsquad.json");
    LOAD("{train_file: ['a,b.csv', 'c.csv']}", "--test_file ['d','e'] --validation_file [ab].csv");
    CHECK_TEXT(config.data.files[SPLIT_TRAIN], "a,b.csv\nc.csv");
    CHECK_TEXT(config.data.files[SPLIT_TEST], "d\ne");
    CHECK_TEXT(config.data.files[SPLIT_VALIDATION], "[ab].csv");
    CHECK_REJECTS(load("{train_file: ['a', 1]}", ""), "each item of train_file must be a path");
    CHECK_REJECTS(load("{}", "--train_file a.txt rows.json"), "was read as a config");
    CHECK_REJECTS(load("{}", "--seed 1 b.csv"), "b.csv holds data and is not a config");
    CHECK_REJECTS(load("{}", "squad.json"), "squad.json holds data and is not a config");
    test_write("b.json", "{seed: 7}");
    LOAD("{}", "--train_file a.csv b.json");
    CHECK_INT(config.seed, 7);
}

TEST(the_flags_of_run_squad) {
    const char *const *files = config.data.files;
    test_write("squad/train-v1.1.json", "");
    test_write("squad/dev.json", "");
    LOAD("{}", "--model_type bert --do_train --do_eval --do_lower_case --data_dir squad "
               "--predict_file dev.json --max_query_length 64 --threads 4 --lang_id 0");
    CHECK_TEXT(files[SPLIT_TRAIN], "squad/train-v1.1.json");
    CHECK_TEXT(files[SPLIT_VALIDATION], "squad/dev.json");
    CHECK(!files[SPLIT_TEST] && !strstr(test_stderr(), "unknown key"));
}

TEST(the_flags_of_bing_bert_squad) {
    test_write("ds.json", "{train_batch_size: 24, train_micro_batch_size_per_gpu: 3\n"
                          "steps_per_print: 10, optimizer: {type: Adam, params: {lr: 3e-5}}}");
    test_write("w/pytorch_model.bin", "");
    const char *flags = "--bert_model base --do_train --do_predict --train_file t --predict_file p "
                        "--predict_batch_size 5 --train_batch_size 6 --learning_rate 1 "
                        "--gradient_accumulation_steps 2 --job_name j --deepspeed --ckpt_type HF "
                        "--deepspeed_config ds.json --model_file w/pytorch_model.bin";
    CHECK_TEXT(batch("{}", flags, 4), "24=3x2");
    CHECK(config.schedule.rate == 3e-5 && config.schedule.warmup_ratio == 0.1);
    CHECK(config.schedule.kind == SCHEDULE_LINEAR && config.logging.steps == 10);
    CHECK(config.eval_batch_size == 5 && !config.data.files[SPLIT_VALIDATION]);
    CHECK_TEXT(config.data.files[SPLIT_TEST], "p");
    CHECK_TEXT(config.model_name_or_path, "w/.");
    CHECK_TEXT(config.tokenizer_name, "base");
    CHECK(!strstr(test_stderr(), "unknown key"));
    CHECK_REJECTS(load("{}", "--model_file ds.json"), "as pytorch_model.bin");
    CHECK_REJECTS(load("{}", "--preln"), "preln is refused");
}

TEST(a_command_names_the_keys_that_it_does_not_use) {
    LOAD("{validation_file: v, learning_rate: 1, batch_sizes: 8, seed: 1}", "");
    config_note_command(&config, COMMAND_TRAIN);
    CHECK_TEXT(test_stderr(), "no effect: learning_rate: do_train is off\n"
                              "no effect: batch_sizes: used only by another command\n");
}

TEST(the_deepspeed_flag_replaces_the_file_and_yields_to_other_flags) {
    test_write("ds.json", "{zero_optimization: {stage: 3}, gradient_clipping: 2, seed: 3}");
    LOAD("{deepspeed: absent.json, max_grad_norm: 1}", "--seed 4 --deepspeed ds.json");
    CHECK(config.zero_stage == 3 && config.clip == 2 && config.seed == 4);
    LOAD("{deepspeed: ds.json}", "--deepspeed.zero_optimization.stage 1");
    CHECK(config.zero_stage == 1 && config.clip == 2);
    LOAD("{}", "--deepspeed --deepspeed_config ds.json");
    CHECK_INT(config.zero_stage, 3);
    CHECK_REJECTS(load("{deepspeed: absent.json}", ""), "a.json:1: deepspeed: absent.json: cannot");
    CHECK_REJECTS(load("{deepspeed: a.json}", ""), "cannot name another");
}

TEST(auto_is_filled_as_the_trainer_does) {
    test_write("ds.json",
               "{fp16: {enabled: auto}, train_batch_size: auto, gradient_clipping: auto\n"
               "optimizer: {type: AdamW, params: {lr: auto, betas: auto}}\n"
               "scheduler: {type: WarmupDecayLR, params: {warmup_max_lr: auto\n"
               "  warmup_num_steps: auto, total_num_steps: auto}}}");
    CHECK_TEXT(batch("{deepspeed: ds.json}", "", 2), "16=8x1");
    CHECK(config.schedule.rate == 5e-5 && config.schedule.warmup_steps == 0);
    LOAD("{learning_rate: 0.1, fp16: true, warmup_ratio: 0.2}", "--deepspeed ds.json");
    CHECK(config.schedule.rate == 0.1 && config.schedule.warmup_ratio == 0.2);
    CHECK(config.precision == DTYPE_F16 && config.schedule.total_steps == 0);
    CHECK_SILENCE();
}

TEST(deepspeed_blocks_have_deepspeeds_defaults) {
    LOAD("{optimizer: {type: adam}}", "");
    CHECK(config.optimizer.kind == RULE_ADAMW && config.schedule.rate == 1e-3);
    CHECK_INT(config.schedule.kind, SCHEDULE_CONSTANT);
    LOAD("{optimizer: {type: null}}", "");
    CHECK(config.schedule.rate == 5e-5 && config.schedule.kind == SCHEDULE_LINEAR);
    LOAD("{deepspeed: {optimizer: {type: Adagrad}}}", "");
    CHECK(config.schedule.rate == 1e-2 && config.optimizer.eps == 1e-10);
    CHECK_INT(config.schedule.kind, SCHEDULE_LINEAR);
    LOAD("{optimizer: {type: Adam, params: {adam_w_mode: false}}}", "");
    CHECK_INT(config.optimizer.kind, RULE_ADAM);
    LOAD("{optimizer: {type: AdamW, params: {adam_w_mode: false}}}", "");
    CHECK_INT(config.optimizer.kind, RULE_ADAMW);

    LOAD("{optimizer: {type: Lamb, params: {lr: 3e-5}}, scheduler: {type: WarmupDecayLR}}", "");
    CHECK(config.schedule.rate == 3e-5 && config.schedule.warmup_steps == 1000);
    CHECK(config.optimizer.max_trust == 10 && config.optimizer.min_trust == 0.01);
    LOAD("{scheduler: {type: OneCycle, params: {cycle_min_lr: 0, cycle_max_lr: 1\n"
         "cycle_first_step_size: 7, cycle_first_stair_count: 2}}}",
         "");
    CHECK(config.schedule.one_cycle.down_steps == 7 && config.schedule.one_cycle.down_stairs == 2);
    CHECK_REJECTS(load("{scheduler: {type: OneCycle}}", ""), "add cycle_min_lr and cycle_max_lr");
}

TEST(the_batch_triple) {
    const char *all = "{train_batch_size: 32, train_micro_batch_size_per_gpu: 8\n"
                      "gradient_accumulation_steps: 1}";
    CHECK_TEXT(batch("{train_batch_size: 24}", "", 2), "24=12x1");
    CHECK_TEXT(batch("{train_batch_size: 24, per_device_train_batch_size: 3}", "", 2), "24=3x4");
    CHECK(!config.memory.given.accumulation);
    CHECK_TEXT(batch("{train_batch_size: 24, gradient_accumulation_steps: 3}", "", 2), "24=4x3");
    CHECK(config.memory.given.accumulation);
    CHECK_TEXT(batch("{gradient_accumulation_steps: 3}", "", 1), "24=8x3");
    CHECK_TEXT(batch(all, "", 4), "32=8x1");
    CHECK_REJECTS(batch(all, "", 1), "add --gpus 4, or --gradient_accumulation_steps 4");
    CHECK_REJECTS(batch("{train_batch_size: 5}", "", 2), "train_batch_size 5 (a.json:1), 2 ranks");
    CHECK_REJECTS(batch("{train_batch_size: 2, per_device_train_batch_size: 4}", "", 1), "must be");
    CHECK_REJECTS(batch("{per_device_train_batch_size: 2e9}", "", 2), "cannot hold");

    CHECK_TEXT(batch(all, "--per_device_train_batch_size 4", 4), "32=4x2");
    CHECK_SAID("gradient_accumulation_steps 1 (a.json:2) gives way");
    CHECK_TEXT(batch(all, "--per_device_train_batch_size 5", 4), "20=5x1");
    CHECK_TEXT(batch(all, "--train_batch_size 12", 4), "12=3x1");
}

TEST(memory_keys_say_whether_they_were_given) {
    const MemorySettings *memory = &config.memory;
    LOAD("{activation_checkpointing: {}}", "");
    CHECK(memory->recompute && memory->given.recompute && memory->recompute_layers == ALL_LAYERS);
    CHECK(!memory->given.host_checkpoints && !memory->given.optimizer_place && memory->pin_memory);
    LOAD("{}", "--activation_checkpointing.layers 3 --activation_checkpointing.cpu_checkpointing");
    CHECK(memory->recompute && memory->recompute_layers == 3 && memory->host_checkpoints);
    LOAD("{gradient_checkpointing: false, activation_checkpointing: {cpu_checkpointing: true}\n"
         "zero_optimization: {offload_optimizer: {device: none, delayed_update: true}}}",
         "");
    CHECK(!memory->recompute && memory->given.recompute && !memory->host_checkpoints);
    CHECK(memory->optimizer_place == PLACE_DEVICE && memory->given.optimizer_place);
    CHECK(!memory->delayed_update && !memory->given.weight_place);
    CHECK_SAID("cpu_checkpointing: recomputation is off");
    CHECK_SAID("delayed_update: the offload block names no device");
}

TEST(offload) {
    const MemorySettings *memory = &config.memory;
    LOAD("{zero_optimization: {offload_optimizer: {device: cpu, ratio: 0.5, pin_memory: false}\n"
         "offload_param: {device: nvme, nvme_path: /fast, pin_memory: true}}}",
         "");
    CHECK(memory->optimizer_place == PLACE_HOST && memory->ratio == 0.5 && !memory->pin_memory);
    CHECK_INT(memory->weight_place, PLACE_DISK);
    CHECK_TEXT(memory->weight_path, "/fast");
    CHECK_REJECTS(load("{}", "--zero_optimization.offload_param.device nvme"), "add nvme_path");
}

TEST(old_spellings) {
    LOAD("{'zero_optimization': True, 'bfloat16': {'enabled': True}, 'evaluation_strategy': "
         "'epoch'}",
         "");
    CHECK(config.zero_stage == 1 && config.precision == DTYPE_BF16);
    CHECK(config.evaluation.unit == EVERY_EPOCH && config.do_eval);
    LOAD("{zero_optimization: {stage: 2.0, cpu_offload: true, cpu_offload_params: true}}", "");
    CHECK(config.memory.optimizer_place == PLACE_HOST && config.memory.weight_place == PLACE_HOST);
    CHECK_INT(config.zero_stage, 2);
    CHECK_SILENCE();
}

TEST(a_path_may_start_at_home) {
    CHECK(setenv("HOME", "me", true) == 0);
    test_write("me/ds.json",
               "{zero_optimization: {offload_param: {device: nvme, nvme_path: '~'}}}");
    LOAD("{output_dir: '~/out', train_file: '~a', source_prefix: '~/', deepspeed: '~/ds.json'}",
         "--model_name_or_path=~/bert");
    CHECK_TEXT(config.output_dir, "me/out");
    CHECK_TEXT(config.model_name_or_path, "me/bert");
    CHECK_TEXT(config.memory.weight_path, "me");
    CHECK_TEXT(config.data.files[SPLIT_TRAIN], "~a");
    CHECK_TEXT(config.data.source_prefix, "~/");
    KeyName *names = key_names_of_fields();
    for (const KeyName *n = names; n < names + arrlen(names); n++)
        if (n->key->type == VALUE_TEXT && !n->key->path &&
            (strstr(n->name, "_dir") || strstr(n->name, "_file") || strstr(n->name, "_path")))
            FAIL("%s is not marked as a path", n->name);
    arrfree(names);
}

TEST(sizes_have_units) {
    LOAD("{device_memory_limit: '7.25GiB', host_memory_limit: '8 gb'}", "");
    CHECK(config.device_memory_limit == 29 * GIB / 4 && config.host_memory_limit == 8000000000);
    LOAD("{device_memory_limit: 512M, host_memory_limit: 1e9}", "");
    CHECK(config.device_memory_limit == 512 * MIB && config.host_memory_limit == 1000000000);
    CHECK_REJECTS(load("{device_memory_limit: 8}", ""), "use a size with a unit");
    CHECK_REJECTS(load("{device_memory_limit: '8 gigs'}", ""), "use a size with a unit");
}

TEST(files_decide_what_is_done_unless_it_is_named) {
    const char *files = "{train_file: t, validation_file: v}";
    LOAD(files, "");
    CHECK(config.do_train && config.do_eval && !config.do_predict);
    LOAD(files, "--do_eval");
    CHECK(!config.do_train && config.do_eval);
    CHECK_SAID("no effect: train_file: do_train is off");
    LOAD(files, "--no_do_eval");
    CHECK(config.do_train && !config.do_eval);
}

TEST(cadences) {
    LOAD("{eval_steps: 0.25, logging_steps: 7}", "");
    CHECK(config.evaluation.unit == EVERY_STEPS && cadence_steps(config.evaluation, 10) == 3);
    LOAD("{eval_strategy: steps, logging_steps: 7}", "");
    CHECK_INT(cadence_steps(config.evaluation, 100), 7);
    LOAD("{steps_per_print: 0}", "");
    CHECK(config.logging.unit == EVERY_NEVER && config.evaluation.unit == EVERY_NEVER);
}

TEST(a_huge_number_of_steps_means_never) {
    LOAD("{steps_per_print: Infinity, eval_steps: 1e30, save_steps: 99999999999\n"
         "fp16: {enabled: true, loss_scale_window: 1e10}\n"
         "scheduler: {type: WarmupDecayLR, params: {total_num_steps: 1e14}}}",
         "");
    CHECK_INT(cadence_steps(config.logging, 10), 1LL << 53);
    CHECK_INT(cadence_steps(config.evaluation, 10), 1LL << 53);
    CHECK(config.saves.steps == 99999999999 && config.scaler.window == 10000000000);
    CHECK_INT(config.schedule.total_steps, 100000000000000);
    CHECK_REJECTS(load("{save_steps: NaN}", ""), "save_steps cannot be");
}

TEST(the_task_gives_keys_their_meaning) {
    const char *qa = "{max_answer_length: 40, doc_stride: 0, num_beams: 2}";
    LOAD(qa, "");
    config_for_task(&config, &task_find("qa", false)->data);
    CHECK(config.data.max_target_length == 0 && config.data.doc_stride == DOC_STRIDE_NONE);
    CHECK_TEXT(test_stderr(), "no effect: num_beams: not used by this task with this model\n");
    LOAD(qa, "");
    config_for_task(&config, &task_find("qa", true)->data);
    CHECK_SAID("no effect: doc_stride: not used");
    CHECK_REJECTS(load("{task: summary}", ""), "a.json:1: task cannot be \"summary\"; use qa, ");
}

TEST(bad_values_name_file_line_and_cure) {
    CHECK_REJECTS(load("{\n\n lr_scheduler_type: 'cosin'}", ""),
                  "a.json:3: lr_scheduler_type cannot be \"cosin\"; use linear, cosine, ");
    CHECK_REJECTS(load("{lr_scheduler_type: cosine_with_min_lr}", ""), "either min_lr or min_lr_");
    CHECK_REJECTS(load("{attention: flash}", ""), "use auto, native or cudnn");
    CHECK_REJECTS(load("{seed: 1.5}", ""), "seed cannot be 1.5; use a whole number");
    CHECK_REJECTS(load("{learning_rate: '3e-5x'}", ""), "use a number, 0 or more");
    CHECK_REJECTS(load("{learning_rate: NaN}", ""), "cannot be NaN");
    CHECK_REJECTS(load("{dropout: 1}", ""), "from 0 to below 1");
    CHECK_REJECTS(load("{warmup_steps: 2.5}", ""), "a whole number of steps");
    CHECK_REJECTS(load("{output_dir: [1]}", ""), "cannot be a list");
    CHECK_REJECTS(load("{output_dir: 'a\\u0000b'}", ""), "output_dir cannot be");
    CHECK_REJECTS(load("{optimizer: Adam}", ""), "optimizer must be an object");
    CHECK_REJECTS(load("{optimizer: {params: {betas: [0.9]}}}", ""), "a list of two numbers");
    CHECK_REJECTS(load("[]", ""), "a config is one object");
}

TEST(unknown_keys_get_the_nearest_known) {
    LOAD("{learning_rte: 1\noptimizer: {eps: 1}, zero_optimisation: {stage: 1}}", "--fp61");
    CHECK_SAID("a.json:1: unknown key learning_rte has no effect; the nearest known key is "
               "learning_rate\n");
    CHECK_SAID("a.json:2: unknown key optimizer.eps has no effect; the nearest known key is "
               "optimizer.params.eps\n");
    CHECK_SAID("is zero_optimization\n");
    CHECK_SAID("is fp16\n");
    LOAD("{banana: 1, optimizer: {params: {foo: 1}}}", "");
    CHECK_SAID("unknown key banana has no effect\n");
    CHECK_SAID("unknown key optimizer.params.foo has no effect\n");
}

TEST(features_that_are_off_pass_in_silence) {
    LOAD("{amp: {enabled: auto, opt_level: O1}, resume_from_checkpoint: null, fsdp: []\n"
         "compression_training: {a: {b: {enabled: false}, bits: 8}}, save_strategy: 'no'\n"
         "tensorboard: {enabled: false}, tensor_parallel: {autotp_size: 1}\n"
         "gradient_allreduce_op: mean, predict_with_generate: true, local_rank: -1}",
         "");
    CHECK_SILENCE();
    CHECK_REJECTS(load("{compression_training: {a: {b: {enabled: true}}}}", ""),
                  "a.json:1: compression_training is refused");
    CHECK_REJECTS(load("{tensor_parallel: {autotp_size: 2}}", ""), "tensor_parallel is refused");
}

TEST(a_report_that_is_set_up_but_not_switched_on_is_said) {
    LOAD("{csv_monitor: {output_path: csv}}", "");
    CHECK_TEXT(test_stderr(),
               "no effect: csv_monitor.output_path: csv_monitor.enabled is not true\n");
}

TEST(idle_keys_share_a_line_for_each_reason) {
    LOAD("{group_by_length: true, fp16: {hysteresis: 3}, sortish_sampler: true}", "");
    CHECK_TEXT(test_stderr(),
               "no effect: group_by_length, sortish_sampler: no padding is computed\n"
               "no effect: fp16.hysteresis: fp16 is off\n");
}

/* Whether turning the key on changes the config or is remarked on. */
static bool is_heeded(const KeyName *spelling) {
    const ConfigKey *key = spelling->key;
    const char *const values[] = {"true", "false", "0.5", "3", "1GiB", "[0.5,0.5]", "qa"};
    const char *json = "{deterministic: false}"; /* so that full_determinism has work to do */
    LOAD(json, "");
    Config usual;
    memcpy(&usual, &config, sizeof usual);
    for (int i = 0; i < COUNT_OF(values); i++) {
        const char *value = key->type == VALUE_ENUM ? key->choices[i].word : values[i];
        if (!value)
            break;
        size_t said = strlen(test_stderr());
        bool loaded = load(json, test_format("--%s=%s", spelling->name, value));
        if (!loaded && (key->kind == KEY_REFUSED_WHEN_ON || key->path))
            return strstr(test_error.message, spelling->name);
        if (loaded && (strstr(test_stderr() + said, spelling->name) ||
                       memcmp(&usual, &config, offsetof(Config, source_files)) != 0))
            return true;
    }
    return false;
}

TEST(every_key_is_heeded_and_documented) {
    size_t length;
    char *manual = text_read(test_source_path("docs/config.md"), &length, &test_error);
    CHECK_OK(manual);
    KeyName *names = key_names_list();
    for (const KeyName *s = names; s < names + arrlen(names); s++) {
        const char *dot = strrchr(s->name, '.');
        if (key_names_find(names, s->name) != s->key)
            FAIL("%s is hidden by an earlier row", s->name);
        if (!strstr(manual, test_format("`%s`", s->name)) &&
            !(dot && strstr(manual, test_format("`%s`", dot))))
            FAIL("docs/config.md lacks %s", s->name);
        if (!is_heeded(s))
            FAIL("%s is silently ignored", s->name);
    }
    arrfree(names);
    free(manual);
}

TEST(rows_declare_their_impact_consistently) {
    KeyName *fields = key_names_of_fields(), *names = key_names_list();
    for (const KeyName *field = fields; field < fields + arrlen(fields); field++) {
        const ConfigKey *key = field->key;
        if (!key->impact || !key->uses)
            FAIL("%s declares no impact or no use", field->name);
        if (key->impact == IMPACT_TOKENS && !key->through &&
            key->offset - offsetof(Config, data) >= sizeof(DataOptions))
            FAIL("%s changes token files, so its field must be in DataOptions", field->name);
        for (const KeyName *other = names; other < names + arrlen(names); other++)
            if (other->key->kind == KEY_SETS && other->key->offset == key->offset &&
                (other->key->impact != key->impact || !other->key->through != !key->through))
                FAIL("%s and %s set one field, but differ in impact", field->name, other->name);
    }
    arrfree(fields);
    arrfree(names);
}

TEST(the_token_caches_key_follows_the_table) {
    LOAD("{}", "");
    const uint64_t usual = config.data.hash(&config.data);
    KeyName *names = key_names_of_fields();
    for (const KeyName *n = names; n < names + arrlen(names); n++) {
        const ConfigKey *key = n->key;
        const char *values[] = {key->choices ? key->choices[0].word : "true", "0.5", "9"};
        bool changed = false;
        for (int i = 0; i < COUNT_OF(values); i++)
            changed |= load("{}", test_format("--%s=%s", n->name, values[i])) &&
                       config.data.hash(&config.data) != usual;
        if (changed != (key->impact == IMPACT_TOKENS && !key->through))
            FAIL("%s %s the token cache's key", n->name, changed ? "changes" : "does not change");
    }
    arrfree(names);
}

TEST(help_lists_spellings_above_their_meaning) {
    config_print_keys(stderr);
    CHECK_SAID("  --device: auto, cuda or cpu\n  --use_cpu\n  --no_cuda\n        where to run");
    CHECK(!strstr(test_stderr(), "--amp"));
}
