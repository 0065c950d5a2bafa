/* Whole runs of token classification, reranking and classification with several labels or class
 * weights: memory settings and resuming change no bit, and each can be planned and swept. */
#include "tests/support/data_fixture.h"
#include "tests/support/runs/saved_runs.h"
#include "tests/support/runs/text_models.h"

#define OFFLOADED                                                                                \
    "--activation_checkpointing.cpu_checkpointing --zero_optimization.offload_param.device cpu " \
    "--zero_optimization.offload_optimizer.device cpu"

/* Returns the arguments for a task, without its data. */
static const char *tiny_model(const char *task) {
    fixture_bert("qa"); /* writes its vocabulary in the folder "bert" */
    test_write("bert/config.json",
               "{\"model_type\": \"bert\", \"vocab_size\": 1009, \"hidden_size\": 32, "
               "\"num_hidden_layers\": 2, \"num_attention_heads\": 1, \"intermediate_size\": 32}");
    return test_format("--config_name bert --device cpu --bf16 --max_seq_length 8 --task %s", task);
}

static void check_task(const char *task, const char *row) {
    const char *model = tiny_model(task);
    const char *run =
        test_format("%s --train_file %s --validation_split_percentage 25 --max_steps 6 "
                    "--per_device_train_batch_size 2 --gradient_accumulation_steps 2 "
                    "--learning_rate 1e-3 --token_cache_dir tokens",
                    model, test_write("rows.jsonl", varied_rows(row)));
    TRAIN_OK("%s --output_dir whole --save_steps 2", run);
    TRAIN_OK("%s --output_dir rest --resume_from_checkpoint whole/checkpoint-2 " OFFLOADED, run);
    check_same_run("whole", "rest");
    CHECK(same_files("whole/eval_predictions.jsonl", "rest/eval_predictions.jsonl"));

    CHECK_HOLDS(program_ok("plan %s --do_train --json", model).out, "\"device\"");
    const char *sweep = "--batch_sizes 2 --strategies recompute --json --max_steps 1";
    CHECK_HOLDS(program_ok("sweep %s %s --output_dir random", model, sweep).out, "fastest");
}

TEST(token_classification) {
    check_task("ner", "{\"tokens\": [\"w1#,a,b\", \"w1#\", \"w1#\", \"a\"], "
                      "\"tags\": [\"O\", \"B-#\", \"O\", \"B-0\"]}");
}

TEST(reranking) {
    check_task("reranking",
               "{\"query\": \"w1#\", \"positive\": \"w1#\", \"negative\": [\"w1#\", \"a #\"]}");
}

TEST(several_labels) {
    check_task("classification --problem_type multi_label_classification --class_weights balanced",
               "{\"text\": \"w1# w1# w1#\", \"label\": \"3,#\"}");
}

TEST(class_weights) {
    check_task("classification --class_weights 0.1,0.2,3",
               "{\"text\": \"w1# w1# w1#\", \"label\": #}");
}
