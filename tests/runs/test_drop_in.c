/* Argument files as Hugging Face's example scripts take them. All text here is model-written. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tests/support/data_fixture.h"
#include "tests/support/runs/ranks.h"
#include "tests/support/server.h"

static const char DEEPSPEED[] =
    "{'fp16': {'enabled': 'auto'}, 'bf16': {'enabled': 'auto'},"
    " 'optimizer': {'type': 'AdamW', 'params': {'lr': 'auto', 'betas': 'auto', 'eps': 'auto',"
    "                                           'weight_decay': 'auto'}},"
    " 'scheduler': {'type': 'WarmupLR', 'params': {'warmup_min_lr': 'auto',"
    "               'warmup_max_lr': 'auto', 'warmup_num_steps': 'auto'}},"
    " 'zero_optimization': {'stage': 2, 'offload_optimizer': {'device': 'cpu'}},"
    " 'gradient_accumulation_steps': 'auto', 'gradient_clipping': 'auto',"
    " 'train_batch_size': 'auto', 'train_micro_batch_size_per_gpu': 'auto'}";

/* What all four scripts take, at its default unless the test needs another value. */
static const char SHARED[] =
    "'model_name_or_path': 'model', 'config_name': null, 'tokenizer_name': null,"
    "'cache_dir': null, 'model_revision': 'main', 'token': null, 'use_auth_token': false,"
    "'trust_remote_code': false, 'dataset_name': null, 'dataset_config_name': null,"
    "'overwrite_cache': false, 'pad_to_max_length': true, 'max_seq_length': 32,"
    "'max_train_samples': null, 'max_eval_samples': null, 'output_dir': 'out',"
    "'overwrite_output_dir': true, 'do_train': true, 'do_eval': true, 'max_steps': 4,"
    "'per_device_train_batch_size': 2, 'learning_rate': 3e-4, 'warmup_steps': 2,"
    "'report_to': 'none', 'deepspeed': 'ds.json'";

static const char QA[] =
    "'train_file': 'qa.json', 'validation_file': 'qa.json', 'test_file': 'qa.json',"
    "'do_predict': true, 'preprocessing_num_workers': null, 'max_predict_samples': null,"
    "'version_2_with_negative': false, 'null_score_diff_threshold': 0.0, 'doc_stride': 8,"
    "'n_best_size': 20, 'max_answer_length': 6";

static const char SQUAD[] =
    "{\"data\": [{\"paragraphs\": [{\"context\": \"w6 w7 w8\", \"qas\": [{\"id\": \"q\","
    "\"question\": \"w5\", \"answers\": [{\"text\": \"w7\", \"answer_start\": 3}]}]}]}]}";

/* A model folder with a tokenizer and random weights. A masked one suits any other head. */
static void make_model(const char *folder, bool t5) {
    const DataSpec spec = t5 ? fixture_t5("qa") : fixture_bert("qa");
    CHECK_OK(folder_create("tokenizer", &test_error));
    CHECK_OK(tokenizer_save(spec.tokenizer, "tokenizer", &test_error));
    program_ok("%s --tokenizer_name tokenizer --max_steps 1 --output_dir %s",
               t5 ? tiny_t5(1, 2, false) : tiny_bert(1, 2, false), folder);
}

static const Json *run_script(const char *arguments) {
    test_write("ds.json", DEEPSPEED);
    const Outcome run =
        program_ok("%s", test_write("run.json", test_format("{%s, %s}", SHARED, arguments)));
    CHECK(!strstr(run.err, "unknown key"));

    /* The schedule and the offload show that the deepspeed file was used, and filled in. */
    const Json *log = read_log("out");
    CHECK_NEAR(number_at(&log->items[1], "learning_rate"), 0, 0);
    CHECK_NEAR(number_at(&log->items[3], "learning_rate"), 3e-4, 1e-12);
    CHECK(number_at(parse_json(read_text("out/memory.json")), "host.parts.moments") > 0);
    return parse_json(read_text("out/eval_results.json"));
}

static void write_flat_questions(void) {
    test_write("qa.json",
               "{\"data\": [{\"id\": \"q\", \"question\": \"w5\", \"context\": \"w6 w7\","
               "\"answers\": {\"text\": [\"w7\"], \"answer_start\": [3]}}]}");
}

TEST(run_qa) {
    make_model("model", false);
    write_flat_questions();
    json_at(run_script(QA), "eval_f1");
    CHECK_HOLDS(json_text(json_at(parse_json(read_text("out/predict_predictions.json")), "q")),
                "w");
}

TEST(run_seq2seq_qa) {
    make_model("model", true);
    write_flat_questions();
    json_at(run_script(test_format(
                "%s, 'use_fast_tokenizer': true, 'context_column': 'context', 'question_column': "
                "'question', 'answer_column': 'answers', 'val_max_answer_length': null, "
                "'num_beams': 2, 'ignore_pad_token_for_loss': true, 'predict_with_generate': true",
                QA)),
            "eval_exact_match");
}

TEST(run_mlm) {
    make_model("model", false);
    const char *text = "", *table = "text,label\n";
    for (int i = 0; i < 40; i++) {
        text = test_format("%s%s\n", text, fixture_words(5 + i, 30));
        table = test_format("%s%s,%d\n", table, fixture_words(5 + i, 30), i % 2);
    }
    const char *const files[] = {test_write("a.txt", text), test_write("a.csv", table)};
    for (int i = 0; i < COUNT_OF(files); i++) {
        run_script(test_format(
            "'train_file': '%s', 'validation_file': null, 'validation_split_percentage': 10, "
            "'model_type': null, 'config_overrides': null, 'use_fast_tokenizer': true, "
            "'torch_dtype': null, 'low_cpu_mem_usage': false, 'preprocessing_num_workers': 4, "
            "'mlm_probability': 0.15, 'line_by_line': false, 'streaming': false",
            files[i]));
        CHECK_HOLDS(read_text("out/config.json"), "BertForMaskedLM");
    }
}

static const Json *run_glue(const char *task_name, const char *file, const char *text) {
    test_write(file, text);
    return run_script(test_format(
        "'task_name': %s, 'train_file': '%s', 'validation_file': '%s', 'test_file': null, "
        "'max_predict_samples': null, 'use_fast_tokenizer': true, 'ignore_mismatched_sizes': false",
        task_name, file, file));
}

TEST(run_glue_with_csv_and_json) {
    make_model("model", false);
    json_at(run_glue("'MRPC'", "a.csv", "sentence1,sentence2,label,idx\nw5,w6,0,0\nw7,w8,1,1\n"),
            "eval_f1");
    json_at(run_glue("'stsb'", "b.json",
                     "{\"sentence1\": \"w5\", \"sentence2\": \"w6\", \"label\": 0}\n"
                     "{\"sentence1\": \"w7\", \"sentence2\": \"w8\", \"label\": 5}\n"),
            "eval_pearson");
    json_at(run_glue("null", "c.csv", "claim,label,evidence\nw5,no,w6\nw7,yes,w8\n"),
            "eval_accuracy");
    CHECK_HOLDS(program_ok("tokenize run.json --json").out, "[2, 5, 3, 6, 3]");
}

static void check_refused(const char *arguments, const char *message) {
    const Outcome run = program("%s --output_dir out", arguments);
    CHECK_INT(run.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(run.err, message);
}

TEST(data_that_cannot_be_downloaded_is_refused) {
    check_refused("--dataset_name imdb", "unset HF_HUB_OFFLINE to download it");
    check_refused("--task_name mrpc", "dataset_name nyu-mll/glue: ");
    check_refused("--task_name glue", "use cola, mnli");
}

TEST(the_installed_program_gives_commands_under_its_own_name) {
    command_ok(command_start("install", 60, "ln -s $TRAIN ballast"));
    const char *help = command_ok(command_start("help", 60, "./ballast --help")).out;
    CHECK_HOLDS(help, "\n  ballast plan CONFIG");
    CHECK_HOLDS(help, "\n  ballast args.json --deepspeed ds.json");
    const char *run = test_format("%s --device cpu --output_dir out", tiny_bert(1, 2, false));
    CHECK_HOLDS(command_wait(command_start("ranks", 60, "./ballast %s --gpus 2", run)).err,
                "mpirun -n 2 ./ballast ");
    CHECK_HOLDS(
        command_ok(command_start("sweep", 60,
                                 "./ballast sweep %s --batch_sizes 1 --strategies plain", run))
            .err,
        ": ./ballast out/fastest.json");
}

static void check_only_the_shape_was_asked_for(void) {
    CHECK_INT(server_count("hub", "HTTP/1.1"), server_count("hub", "/config.json HTTP/1.1") +
                                                   server_count("hub", "/modules.json HTTP/1.1"));
}

TEST(a_model_and_squad_by_name) {
    hub_start();
    make_model(hub_model("me/tiny"), false);
    CHECK(setenv("BALLAST_SQUAD_URL", server_start("squad"), 1) == 0);
    CHECK(setenv("HF_TOKEN", "hf_secret", 1) == 0);
    test_write("squad/train-v2.0.json", SQUAD);
    test_write("squad/dev-v2.0.json", SQUAD);
    const char *arguments = "--model_name_or_path me/tiny --dataset_name rajpurkar/squad_v2 "
                            "--max_seq_length 32 --doc_stride 8 --max_steps 1";
    program_ok("plan %s", arguments);
    check_only_the_shape_was_asked_for();
    CHECK_INT(server_count("squad", "HTTP/1.1"), 0);

    CHECK_HOLDS(program_ok("%s --output_dir first", arguments).err, "downloading dev-v2.0.json");
    CHECK(file_exists("first/eval_null_odds.json"));
    CHECK(setenv("HF_HUB_OFFLINE", "1", 1) == 0);
    program_ok("%s --output_dir second", arguments);
    CHECK(same_files("first/model.safetensors", "second/model.safetensors"));
    CHECK_INT(server_count("squad", "GET"), 2);
    CHECK_INT(server_count("squad", "hf_secret"), 0);
}

TEST(a_config_and_a_tokenizer_by_name_bring_no_weights) {
    hub_start();
    make_model(hub_model("me/tiny"), false);
    program_ok("--config_name me/tiny --tokenizer_name me/tiny --train_file %s --max_seq_length 32 "
               "--doc_stride 8 --max_steps 1 --output_dir out",
               test_write("squad.json", SQUAD));
    CHECK_INT(server_count("hub", "safetensors"), 0);
}

static const char *tiny_model_on_the_hub(void) {
    hub_start();
    make_model(hub_model("me/tiny"), false);
    return test_format("--model_name_or_path me/tiny --train_file %s --max_seq_length 32 "
                       "--doc_stride 8 --device cpu",
                       test_write("squad.json", SQUAD));
}

TEST(a_sweep_and_tokenizing_bring_no_weights) {
    const char *run = tiny_model_on_the_hub();
    program_ok("tokenize %s", run);
    program_ok("sweep %s --batch_sizes 1 --strategies plain --output_dir out", run);
    CHECK_INT(server_count("hub", "safetensors"), 0);
    CHECK_HOLDS(read_text("out/fastest.json"), "\"me/tiny\"");
}

TEST(a_model_of_another_type_is_refused_before_its_weights_come) {
    hub_start();
    const char *folder = hub_model("me/other");
    test_write(test_format("%s/config.json", folder), "{\"model_type\": \"gpt2\"}");
    test_write(test_format("%s/model.safetensors", folder), "weights");
    check_refused("--model_name_or_path me/other --train_file a.txt", "\"gpt2\" is not supported");
    check_only_the_shape_was_asked_for();
}

TEST(ranks_download_a_model_once_and_resume_offline) {
    const char *run = test_format("%s $TRAIN %s --train_batch_size 3 --output_dir out "
                                  "--resume_from_checkpoint true",
                                  mpirun(3), tiny_model_on_the_hub());
    command_ok(command_start("first", 120, "%s --max_steps 1", run));
    CHECK_INT(server_count("hub", "GET /me/tiny/resolve/" SERVED_COMMIT "/model.safetensors"), 1);
    CHECK(setenv("HF_HUB_OFFLINE", "1", 1) == 0);
    const Outcome rest = command_ok(command_start("rest", 120, "%s --max_steps 2", run));
    CHECK_HOLDS(rest.err, "resuming from out/checkpoint-1");
    CHECK(!strstr(rest.err, "model_name_or_path was"));
}

TEST(a_mistyped_folder_is_not_looked_for_on_the_hub) {
    hub_start();
    test_write("saved/bert/config.json", "{}");
    check_refused("--model_name_or_path saved/brt", "there is no folder saved/brt");
    check_refused("--model_name_or_path models/bert", "scripts/fetch.sh");
    check_refused("--config_name ./bert", "there is no folder ./bert");
    CHECK_INT(server_count("hub", "HTTP/1.1"), 0);
    check_refused("--model_name_or_path me/none", "the hub has no config.json under that name");
}
