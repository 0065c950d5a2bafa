/* No key is silently ignored. For each command, every key of the key table is given a value in a
 * tiny run. It must then change the output, or be named in a line that says that it has no effect.
 * A key whose row says that the command does not use it must do the second, and not the first. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/containers.h"
#include "base/file.h"
#include "base/folder.h"
#include "base/log.h"
#include "base/random.h"
#include "config/key.h"
#include "tests/support/runs/runs.h"

#define OFFLOAD "--zero_optimization.offload_"
#define SCHEDULER "--scheduler.type "
#define ONE_CYCLE                                                   \
    SCHEDULER "OneCycle --scheduler.params.cycle_min_lr 0.001 "     \
              "--scheduler.params.cycle_max_lr 0.01 --max_steps 9 " \
              "--scheduler.params.cycle_first_step_size 3 --scheduler.params.decay_step_size 1"
#define MIN_LR "--lr_scheduler_type cosine_with_min_lr --lr_scheduler_kwargs."
#define BEST "--eval_steps 1 --learning_rate 0.3 --max_steps 5"
#define LARGE_EVAL " --per_device_eval_batch_size 64" /* so that evaluation shows in a plan */
#define MLM "--task mlm --train_file text.txt --validation_file text.txt"
#define QA "--task qa --train_file qa.jsonl --validation_file qa.jsonl --doc_stride 2"
#define TAGS "--task ner --train_file tags.conll --validation_file tags.conll"
#define PAIRS "--task embedding --text_column_names text,other --label_column number"
#define DATA_SET "--dataset_name set --train_file null --validation_file null"
#define T5 "--config_name t5 --max_target_length 4 "
#define SEQ2SEQ T5 "--task seq2seq --train_file pairs.jsonl --validation_file pairs.jsonl"
#define GENERATING SEQ2SEQ LARGE_EVAL " --learning_rate 0"
/* These are long enough to repeat tokens. */
#define LONG_OUTPUTS GENERATING " --max_new_tokens 15 --min_new_tokens 15"

typedef struct {
    const char *name;
    const char *value;   /* NULL for one that suits the key's type */
    const char *setting; /* the other flags that the effect needs */
} Probe;

/* How to show a key's effect, where a classification run and any value will not do. The first row
 * whose `name` starts the key's name applies. */
static const Probe PROBES[] = {
    {"model_name_or_path", "other", "--config_name null"},
    {"model_file", "absent", ""},
    {"config_name", "other", ""},
    {"tokenizer_name", "other", ""},
    {"ignore_mismatched_sizes", NULL,
     "--model_name_or_path other --config_name null --tokenizer_name bert"},
    {"task_name", "stsb", "--label_column number"},
    {"task", "mlm", "--train_file pairs.jsonl --validation_file pairs.jsonl --text_column source"},
    {"loss", "cosine_similarity", PAIRS},
    {"scale", "3", PAIRS},
    {"matryoshka_dims", "4", PAIRS},
    {"pooling", "cls", PAIRS},
    {"prompts", "who", PAIRS " --json"},
    {"batch_sampler", "no_duplicates", PAIRS},
    {"dataset_name", "squad", ""},
    {"dataset_config_name", "small", DATA_SET},
    {"train_split_name", "more", DATA_SET},
    {"validation_split_name", "few", DATA_SET " --dataset_config_name small" LARGE_EVAL},
    {"test_split_name", "few", DATA_SET " --dataset_config_name small --do_predict" LARGE_EVAL},
    {"do_train", "true", "--do_eval"},
    {"do_eval", "true", "--do_eval null --do_train" LARGE_EVAL},
    {"do_predict", NULL, "--test_file rows.csv"},
    {"num_train_epochs", "0.5", "--max_steps null"},
    {"overwrite_output_dir", NULL, "--output_dir full"},
    {"attention", "cudnn", ""},
    {"seed", NULL, MLM " --json"},
    {"per_device_train_batch_size", "64", ""},
    {"per_device_eval_batch_size", "64", ""},
    {"eval_on_start", NULL, "--do_train" LARGE_EVAL},
    {"flops_profiler.profile_step", "9", "--flops_profiler"},
    {"save_steps", "1", "--save_strategy steps"},
    {"gpus", "2", ""},
    {"accumulation_order", "layer_major", "--gradient_accumulation_steps 2"},
    {"train_file", "few.csv", "--train_file null"},
    {"validation_file", "few.csv", "--validation_file null" LARGE_EVAL},
    {"test_file", "few.csv", "--validation_file null" LARGE_EVAL},
    {"predict_file", "few.csv", "--validation_file null" LARGE_EVAL},
    {"data_dir", "folder", "--task null --train_file questions.jsonl --validation_file null"},
    {"max_predict_samples", NULL, "--do_predict --test_file rows.csv"},
    {"max_seq_length", "8", ""},
    {"max_target_length", "2", SEQ2SEQ},
    {"val_max_target_length", "9", SEQ2SEQ LARGE_EVAL},
    {"doc_stride", "6", QA},
    {"n_best_size", NULL, QA},
    {"max_answer_length", "2", QA " --config_name t5"},
    {"version_2_with_negative", NULL, QA},
    {"null_score_diff_threshold", "-50",
     QA " --version_2_with_negative --null_score_diff_threshold 50"},
    {"question_column", "other", QA},
    {"context_column", "longer", QA},
    {"answer_column", "others", QA},
    {"source_column", "other", SEQ2SEQ},
    {"target_column", "other", SEQ2SEQ},
    {"source_template", "{other}", SEQ2SEQ},
    {"target_list", "join",
     SEQ2SEQ " --train_file lists.jsonl --validation_file lists.jsonl --target_list first"},
    {"keep_empty_targets", "false",
     SEQ2SEQ " --train_file gaps.jsonl --validation_file gaps.jsonl"},
    {"precision", "bf16", ""},
    {"source_prefix", "dog", SEQ2SEQ},
    {"text_column_names", "other", ""},
    {"label_column_name", "number", ""},
    {"do_regression", "true", "--label_column number --do_regression false"},
    {"problem_type", "multi_label_classification", " --json --per_device_train_batch_size 64"},
    {"threshold", "0.999", "--threshold 0.001"},
    {"class_weights", "1,9", ""},
    {"positive_label", "a", ""},
    {"class_names", "b,a", "--json"},
    {"label_all_tokens", NULL, TAGS " --json"},
    {"mlm_probability", NULL, MLM},
    {"mean_noise_span_length", "1", T5 MLM " --task span_corruption --mlm_probability 0.4"},
    {"line_by_line", NULL, MLM},
    {"top_k", NULL, MLM " --test_file masks.txt --do_predict"},
    {"validation_split_percentage", "50", MLM " --validation_file null"},
    {"column_names", "text,label", "--train_file bare.csv --validation_file bare.csv"},
    {"train_batch_size", "128", ""},
    {"dataloader_drop_last", NULL, "--per_device_train_batch_size 5"},
    {"num_beams", "9", GENERATING},
    {"generation_max_length", "99", GENERATING},
    {"length_penalty", "-9", SEQ2SEQ " --num_beams 20 --length_penalty 9"},
    {"generation_config", "generation.json", SEQ2SEQ},
    {"max_new_tokens", "99", GENERATING},
    {"min_length", "99", GENERATING " --num_beams 8 --length_penalty -9"},
    {"min_new_tokens", "99", GENERATING " --num_beams 8 --length_penalty -9"},
    {"no_repeat_ngram_size", "1", LONG_OUTPUTS},
    {"repetition_penalty", "9", LONG_OUTPUTS},
    {"early_stopping_patience", "1", BEST},
    {"early_stopping_threshold", "9", "--eval_steps 1 --max_steps 5 --early_stopping_patience 2"},
    {"early_stopping", NULL,
     GENERATING " --num_beams 4 --length_penalty 9 --generation_max_length 99"},
    {"rouge_tokenizer", NULL, GENERATING " --generation_max_length 16 --no_repeat_ngram_size 1"},
    {"eval_steps", "1", "--do_train" LARGE_EVAL},
    {"eval_strategy", "epoch", "--do_train" LARGE_EVAL},
    {"logging_strategy", "epoch", "--max_steps 7"},
    {"logging_steps", "1", ""},
    {"steps_per_print", "1", ""},
    {"report_to", "tensorboard", ""},
    {"tensorboard.", NULL, "--tensorboard"},
    {"csv_monitor.", NULL, "--csv_monitor"},
    {"flops_profiler.", NULL, "--flops_profiler"},
    {"memory_breakdown", NULL, "--logging_steps 1"},
    {"batch_sizes", "3", ""},
    {"strategies", "recompute", ""},
    {"fp16.loss_scale_window", "1", "--fp16 --fp16.initial_scale_power 4"},
    {"fp16.hysteresis", "1", "--fp16 --fp16.initial_scale_power 20 --max_steps 9"},
    {"fp16.consecutive_hysteresis", NULL,
     "--fp16 --fp16.initial_scale_power 15 --fp16.loss_scale_window 3 --max_steps 30"},
    {"fp16.min_loss_scale", "1e9", "--fp16 --fp16.initial_scale_power 30 --max_steps 5"},
    {"fp16.", NULL, "--fp16"},
    {"freeze_layers", "1", ""},
    {"freeze", "embeddings", ""},
    {"lora_target_modules", "dense", "--use_peft"},
    {"lora_modules_to_save", "LayerNorm", "--use_peft"},
    {"lora_", NULL, "--use_peft"},
    {"use_rslora", NULL, "--use_peft"},
    {"merge_lora", NULL, "--use_peft"},
    {"base_model_name_or_path", "other", ""},
    {"optimizer.type", "Lion", ""},
    {"optimizer.params.adam_w_mode", NULL, "--optim adam --weight_decay 0.1"},
    {"optimizer.params.max_coeff", "0.011", "--optim lamb"},
    {"optimizer.params.min_coeff", NULL, "--optim lamb"},
    {"optimizer.params.eps_inside_sqrt", NULL, "--optim lamb"},
    {"max_grad_norm", "0.001", ""},
    {"lr_scheduler_kwargs.num_cycles", NULL, "--lr_scheduler_type cosine"},
    {"lr_scheduler_kwargs.min_lr_rate", NULL, MIN_LR "min_lr_rate 0"},
    {"lr_scheduler_kwargs.min_lr", NULL, MIN_LR "min_lr 0"},
    {"lr_scheduler_kwargs.timescale", NULL, "--lr_scheduler_type inverse_sqrt"},
    {"lr_scheduler_kwargs.lr_end", "1e-5", "--lr_scheduler_type polynomial"},
    {"lr_scheduler_kwargs.", NULL, "--lr_scheduler_type polynomial"},
    {"scheduler.params.warmup_min_ratio", NULL, SCHEDULER "WarmupCosineLR"},
    {"scheduler.params.cos_min_ratio", NULL,
     SCHEDULER "WarmupCosineLR --warmup_steps 2 --max_steps 5"},
    {"scheduler.params.total_num_steps", "3",
     SCHEDULER "WarmupDecayLR --warmup_steps 2 --max_steps 5"},
    {"scheduler.params.warmup_", NULL, SCHEDULER "WarmupLR"},
    {"scheduler.params.lr_range_test_", NULL, SCHEDULER "LRRangeTest"},
    {"scheduler.params.decay_step_size", NULL, ONE_CYCLE " --scheduler.params.decay_lr_rate 1"},
    {"scheduler.params.", NULL, ONE_CYCLE},
    {"memory", "manual", "--config_name deep --device_memory_limit 300KiB"},
    {"device_memory_limit", "1KiB", ""},
    {"host_memory_limit", "1KiB", ""},
    {"activation_checkpointing.layers", "1", "--gradient_checkpointing"},
    {"activation_checkpointing.cpu_checkpointing", NULL, "--gradient_checkpointing"},
    {"zero_optimization.stage", "3", "--gpus 2"},
    {"zero_optimization.offload_optimizer.device", "cpu", ""},
    {"zero_optimization.offload_param.device", "cpu", "--bf16"},
    {"zero_optimization.offload_optimizer.nvme_path", ".", OFFLOAD "optimizer.device nvme"},
    {"zero_optimization.offload_param.nvme_path", ".", OFFLOAD "param.device nvme"},
    {"zero_optimization.offload_optimizer.", NULL, OFFLOAD "optimizer.device cpu"},
    {"zero_optimization.offload_param.", NULL, "--bf16 " OFFLOAD "param.device cpu"},
    {"save_strategy", "epoch", ""},
    {"save_total_limit", "1", "--save_strategy steps --save_steps 1"},
    {"save_only_model", NULL, "--save_strategy steps --save_steps 1"},
    {"resume_from_checkpoint", "true", ""},
    {"load_best_model_at_end", NULL, BEST},
    {"metric_for_best_model", "accuracy", BEST},
    {"greater_is_better", "true", BEST " --load_best_model_at_end"},
};

/* The effects that these runs cannot show, and the test or the hardware that does. */
static const struct {
    const char *name;
    unsigned uses;
} UNSEEN[] = {
    {"overwrite_cache", ~0U}, /* a file is made again with the same bytes: test_token_files.c */
    {"zero_optimization.stage", USED_IN_TRAINING}, /* needs ranks: test_ranks.c */
    {"dataloader_drop_last", USED_IN_PLAN},        /* changes the time predicted for a GPU */
    {"base_model_name_or_path", ~0U},              /* needs an adapter: tuning/test_lora.c */
    {"disable_tqdm", ~0U},                         /* needs a terminal */
    {"dropout", USED_IN_PLAN},                     /* changes the time predicted for a GPU */
    {"lora_dropout", USED_IN_PLAN},                /* changes the time predicted for a GPU */
};

typedef struct {
    const char *name;
    KeyUse use;
    const char *word, *flags;
} Command;

/* Inputs */

static void write_model(const char *folder, const char *config, const char *words) {
    test_write(test_format("%s/config.json", folder), config);
    const char *vocabulary = test_format("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n%s", words);
    for (int sentinel = 9; sentinel >= 0; sentinel--)
        vocabulary = test_format("%s<extra_id_%d>\n", vocabulary, sentinel);
    test_write(test_format("%s/vocab.txt", folder), vocabulary);
    test_write(test_format("%s/tokenizer_config.json", folder), "{\"eos_token\": \"[SEP]\"}");
}

static void write_inputs(void) {
    static const char BERT[] =
        "{\"model_type\": \"bert\", \"vocab_size\": %d, \"hidden_size\": 16, "
        "\"num_hidden_layers\": %d, \"num_attention_heads\": 1, \"intermediate_size\": 16, "
        "\"max_position_embeddings\": 32}";
    write_model("bert", test_format(BERT, 21, 3), "the\ncat\ndog\nruns\nспит\nwho\n");
    write_model("deep", test_format(BERT, 21, 48), "the\ncat\ndog\nruns\nспит\nwho\n");
    write_model("wide", test_format(BERT, 1100, 1), "dog\nспит\nwho\nthe\ncat\nruns\n");
    write_model(
        "t5",
        "{\"model_type\": \"t5\", \"vocab_size\": 21, \"d_model\": 16, \"d_kv\": 16, "
        "\"num_layers\": 1, \"num_heads\": 1, \"d_ff\": 16, \"pad_token_id\": 0, "
        "\"eos_token_id\": 3, \"decoder_start_token_id\": 0, \"tie_word_embeddings\": false}",
        "the\ncat\ndog\nruns\nспит\nwho\n");

    const char *rows = "text,other,label,number\n", *qa = "", *pairs = "", *text = "";
    for (int i = 0; i < 6; i++) {
        const char *line = i % 2 ? "the cat runs the dog спит" : "who runs";
        const char *longer = test_format("%s %s %s", line, line, i % 3 ? "the cat" : "dog");
        rows = test_format("%s%s,%s,%s,%d\n", rows, longer, line, i % 2 ? "a" : "b", i % 3);
        text = test_format("%s%s\n%s\n", text, longer, line);
        pairs = test_format("%s{\"source\": \"%s\", \"target\": \"%s\", \"other\": \"cat\"}\n",
                            pairs, longer, line);
        qa = test_format("%s{\"id\": \"%d\", \"question\": \"who\", \"other\": \"the dog\", "
                         "\"context\": \"the cat runs %s\", \"longer\": \"the cat runs dog %s\", "
                         "\"answers\": {\"text\": [\"the cat\"], \"answer_start\": [0]}, "
                         "\"others\": {\"text\": [\"runs\"], \"answer_start\": [8]}}\n",
                         qa, i, longer, longer);
        if (i == 2) {
            test_write("few.csv", rows);
            test_write("folder/rows.csv", rows);
            test_write("set/few.csv", rows);
        }
    }
    test_write("rows.csv", rows);
    test_write("set/rows.csv", rows);
    test_write("set/more.csv", test_format("%swho,who,c,1\n", rows));
    test_write("set/README.md", "---\nconfigs:\n"
                                "- config_name: default\n  data_files:\n"
                                "  - {split: train, path: rows.csv}\n"
                                "  - {split: validation, path: rows.csv}\n"
                                "  - {split: more, path: more.csv}\n"
                                "- config_name: small\n  data_files:\n"
                                "  - {split: train, path: few.csv}\n"
                                "  - {split: few, path: few.csv}\n---\n");
    test_write("generation.json", "{\"num_beams\": 9}");
    test_write("folder/questions.jsonl", qa);
    test_write("bare.csv", "the cat,a\nthe dog,b\nwho,a\n");
    test_write("tags.conll", "the,cat B-A\nruns O\n\nthe B-A\ndog I-A\n");
    test_write("qa.jsonl", qa);
    test_write("pairs.jsonl", pairs);
    test_write("gaps.jsonl", test_format("%s{\"source\": \"who\", \"target\": \"\"}\n", pairs));
    test_write("lists.jsonl",
               test_format("{\"source\": \"who\", \"target\": [\"cat\", \"dog\"]}\n%s", pairs));
    test_write("text.txt", text);
    test_write("masks.txt", "the [MASK] runs\n");
    test_write("base.json",
               "{config_name: bert, train_file: rows.csv, validation_file: rows.csv\n"
               "output_dir: out, device: cpu, max_steps: 3, max_seq_length: 16\n"
               "per_device_train_batch_size: 2, learning_rate: 0.01, save_strategy: no\n"
               "device_memory_limit: 1GiB, host_memory_limit: 1GiB}");
    program_ok("base.json --config_name wide --output_dir other --max_steps 1 --do_train");
}

/* Outputs */

/* Digests of what a run left. */
typedef struct {
    uint64_t results; /* all that is the same on every run of one command line */
    uint64_t wording; /* the words of its messages, and the config that a sweep writes */
} Digest;

static bool is_note_on_sources(const char *line) {
    return strstr(line, " overrides ") || strstr(line, "gives way");
}

static bool is_measurement(const char *line) {
    static const char *const WORDS[] = {"runtime", "second", "measured", "resident", "samples/s"};
    for (int i = 0; i < COUNT_OF(WORDS); i++)
        if (strstr(line, WORDS[i]))
            return true;
    return false;
}

static void mix(uint64_t *digest, const char *bytes, size_t size, bool letters_only) {
    for (size_t i = 0; i < size; i++)
        if (!letters_only || isalpha((unsigned char)bytes[i]))
            *digest = random_at(*digest, (unsigned char)bytes[i]);
}

static void mix_lines(uint64_t *digest, const char *text, bool letters_only) {
    char *rest = (char *)test_format("%s", text);
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (!is_note_on_sources(line) && (letters_only || !is_measurement(line)))
            mix(digest, line, strlen(line), letters_only);
}

static void mix_folder(Digest *digest, const char *folder) {
    Names names;
    CHECK_OK(folder_list(folder, &names, &test_error));
    for (int i = 0; i < names.count; i++) {
        const char *name = names.items[i]->d_name, *path = test_format("%s/%s", folder, name);
        if (!strstr(name, "tfevents")) /* whose name holds the time */
            mix(&digest->results, path, strlen(path), false);
        if (folder_exists(path)) {
            mix_folder(digest, path);
        } else if (strstr(name, ".safetensors")) {
            Mapping file;
            CHECK_OK(file_map(path, &file, &test_error));
            mix(&digest->results, (const char *)file.bytes, (size_t)file.size, false);
            file_unmap(&file);
        } else if (strstr(name, "_results.json") || strstr(name, "predictions")) {
            mix_lines(&digest->results, read_text(path), false);
        } else if (strcmp(name, "memory.json") == 0) {
            const char *text = read_text(path), *echo = strstr(text, "\"settings\"");
            CHECK(echo); /* from there on, the file repeats the config */
            mix_lines(&digest->results, test_format("%.*s", (int)(echo - text), text), false);
        } else if (strcmp(name, "fastest.json") == 0) {
            mix_lines(&digest->wording, read_text(path), false);
        } else if (strcmp(name, "log.jsonl") == 0 || strcmp(name, "trainer_state.json") == 0) {
            mix_lines(&digest->wording, read_text(path), true);
        }
    }
    names_free(&names);
}

static Digest run_and_digest(const Command *command, const char *flags, Outcome *outcome) {
    CHECK_OK(folder_remove("out", &test_error) && folder_remove("new", &test_error) &&
             folder_remove("full", &test_error));
    if (strstr(flags, "--output_dir full"))
        test_write("full/sweep.csv", "");
    *outcome = program("%s base.json %s %s", command->word, command->flags, flags);
    Digest digest = {.results = (uint64_t)outcome->status};
    const bool timed = !(command->use & (USED_IN_PLAN | USED_IN_TOKENIZE));
    mix_lines(timed ? &digest.wording : &digest.results, outcome->out, timed);
    mix_lines(&digest.wording, outcome->err, true);
    mix_folder(&digest, "out");
    mix_folder(&digest, "new");
    return digest;
}

/* A note is "no effect: KEY, KEY: reason", or "KEY has no effect: reason". */
static bool is_noted(const char *messages, const char *name) {
    static const char START[] = "no effect:";
    for (const char *line = messages; (line = strstr(line, START)); line++) {
        const char *list = line + strlen(START);
        if (strstr(test_format("%.*s,", (int)strcspn(list, ":"), list), test_format(" %s,", name)))
            return true;
    }
    const char *dot = strrchr(name, '.');
    return strstr(messages, test_format("%s has no effect", dot ? dot + 1 : name));
}

/* Probes */

/* A value of the key's type that is not its default. */
static const char *usual_value(const ConfigKey *key) {
    Config defaults;
    CHECK_OK(config_from_sources(NULL, 0, &defaults, &test_error));
    const bool on = strcmp(key_value_text(key, &defaults).text, "true") == 0;
    config_free(&defaults);
    if (key_is_switch(key))
        return on ? "false" : "true";
    if (key->type == VALUE_TEXT)
        return "new";
    if (!key->range)
        return key->choices[1].word;
    return key->range->most < 2 ? "0.5" : "2";
}

static Probe probe_for(const KeyName *name) {
    Probe probe = {test_format("%s", name->name), NULL, ""};
    for (int i = 0; i < COUNT_OF(PROBES); i++) {
        if (strncmp(name->name, PROBES[i].name, strlen(PROBES[i].name)) == 0) {
            probe.value = PROBES[i].value;
            probe.setting = PROBES[i].setting;
            break;
        }
    }
    probe.value = probe.value ? probe.value : usual_value(name->key);
    return probe;
}

/* The run of a probe's setting without its key. Many keys share one. */
static Digest baseline(const Command *command, const char *setting) {
    static struct {
        char *key;
        Digest value;
    } * known;
    if (shgeti(known, setting) < 0) {
        Outcome outcome;
        const Digest digest = run_and_digest(command, setting, &outcome);
        shput(known, setting, digest);
    }
    return shget(known, setting);
}

static bool is_unseen(const Command *command, const char *name) {
    for (int i = 0; i < COUNT_OF(UNSEEN); i++)
        if (strcmp(UNSEEN[i].name, name) == 0)
            return UNSEEN[i].uses & command->use;
    return false;
}

/* Training must show each key's effect, since a note alone proves little. These are the keys whose
 * effect needs a GPU, several ranks or the hub. */
static bool is_only_noted(const char *name) {
    return strstr(" attention deterministic tf32 local_rank rendezvous_port rank_timeout "
                  "model_revision dataset_revision cache_dir ",
                  test_format(" %s ", name));
}

/* For a key that the command uses. Returns a line on what is wrong, or an empty text. */
static const char *try_used_key(const Command *command, const KeyName *name) {
    const Probe probe = probe_for(name);
    const Digest before = baseline(command, probe.setting);
    Outcome outcome;
    const Digest after = run_and_digest(
        command, test_format("%s --%s=%s", probe.setting, probe.name, probe.value), &outcome);
    const bool noted = is_noted(outcome.err, probe.name);
    if (noted && !outcome.status && after.results != before.results)
        return test_format("\n  %s is said to have no effect, but has one", probe.name);
    if (noted && (command->use & USED_IN_TRAINING) && !is_only_noted(probe.name))
        return test_format("\n  %s has no effect in its probe; give it one in which it has",
                           probe.name);
    if (!noted && after.results == before.results && after.wording == before.wording)
        return test_format("\n  %s changes nothing, and no note says so", probe.name);
    return "";
}

static bool loads(const char *flags) {
    int count;
    char **words = split_arguments(test_format("base.json %s", flags), &count);
    Config config;
    const bool ok = config_load(count, words, &config, &test_error);
    config_free(&config);
    return ok;
}

/* Some keys are errors without evaluations, and any key of activation_checkpointing turns
 * recomputation on unless it is turned off. */
static const char UNUSED_SETTING[] =
    "--task classification --eval_steps 1 --gradient_checkpointing false";

static const char *flags_of(const Probe *probes, ptrdiff_t count) {
    const char *flags = UNUSED_SETTING;
    for (const Probe *probe = probes; probe < probes + count; probe++)
        flags = test_format("%s --%s=%s", flags, probe->name, probe->value);
    return flags;
}

/* For keys that the command does not use. To save time they share one run, and are split up only
 * if they cannot stand together or something is wrong. */
static const char *try_unused_keys(const Command *command, const Probe *probes, ptrdiff_t count) {
    const char *flags = flags_of(probes, count), *fault = NULL;
    if (count == 1 || loads(test_format("%s %s", command->flags, flags))) {
        const Digest before = baseline(command, UNUSED_SETTING);
        Outcome outcome;
        if (run_and_digest(command, flags, &outcome).results != before.results)
            fault = "is said to be unused, but has an effect";
        for (const Probe *probe = probes; probe < probes + count && !fault; probe++)
            if (!is_noted(outcome.err, probe->name) &&
                !strstr(outcome.err, test_format(" overrides %s %s ", probe->name, probe->value)))
                fault = "is unused, and no note says so";
        if (!fault)
            return "";
    }
    if (count == 1)
        return test_format("\n  %s %s", probes->name, fault);
    return test_format("%s%s", try_unused_keys(command, probes, count / 2),
                       try_unused_keys(command, probes + count / 2, count - count / 2));
}

static void check_every_key(Command command) {
    /* With no memory to pin, a run that asks for some says so. */
    CHECK(setenv("BALLAST_PIN_LIMIT", "0", true) == 0);
    CHECK(setenv("BALLAST_THREADS", "1", true) == 0 &&
          setenv("OPENBLAS_NUM_THREADS", "1", true) == 0);
    log_set_quiet(true);
    write_inputs();
    const char *faults = "";
    KeyName *names = key_names_of_fields();
    Probe *unused = NULL;
    for (const KeyName *name = names; name < names + arrlen(names); name++) {
        const unsigned uses = name->key->uses;
        if (command.use == USED_IN_PLAN && !(uses & USED_IN_PLAN) && (uses & USED_IN_TOKENIZE))
            continue; /* a plan uses these through tokenizing, which has its own test */
        if (!(uses & command.use))
            arrput(unused, probe_for(name));
        else if (!is_unseen(&command, name->name))
            faults = test_format("%s%s", faults, try_used_key(&command, name));
    }
    faults = test_format("%s%s", faults, try_unused_keys(&command, unused, arrlen(unused)));
    arrfree(unused);
    arrfree(names);
    if (*faults)
        FAIL("in %s:%s", command.name, faults);
}

TEST(every_key_works_or_says_so_in_training) {
    check_every_key((Command){"training", USED_IN_TRAINING | USED_IN_EVALUATION, "", ""});
}

TEST(every_key_works_or_says_so_in_evaluation) {
    check_every_key((Command){"evaluation", USED_IN_EVALUATION, "", "--do_eval"});
}

TEST(every_key_works_or_says_so_in_a_plan) {
    check_every_key((Command){"a plan", USED_IN_PLAN, "plan", ""});
}

TEST(every_key_works_or_says_so_in_a_sweep) {
    check_every_key(
        (Command){"a sweep", USED_IN_SWEEP, "sweep", "--batch_sizes 1 --strategies plain"});
}

TEST(every_key_works_or_says_so_in_tokenizing) {
    check_every_key((Command){"tokenizing", USED_IN_TOKENIZE, "tokenize", ""});
}

TEST(keys_for_text_have_no_effect_on_token_ids) {
    CHECK_HOLDS(program_ok("tokenize %s --source_prefix a", tiny_t5(1, 2, false)).err,
                "no effect: source_prefix: the data is token ids already");
}
