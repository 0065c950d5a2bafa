/* Tests that `predict` gives the lines of a run's predictions.jsonl, with only the model's folder.
 * The file that includes this defines DEVICE as the value of --device. */
#pragma once

#include <string.h>

#include "tests/support/gpu.h"
#include "tests/support/runs/text_models.h"

#define LONG_TEXT "w11 w12 w13 w14 w15 w16 w17 w18 w19 w20 w21 w22 w23 w24 w25 w26 w27 w28 w29"

/* `field` is one that each line must have. */
static void check_same_lines(const char *model, const char *flags, const char *row,
                             const char *field) {
    require_device(DEVICE);
    test_write("rows.jsonl", varied_rows(row));
    program_ok("%s --device " DEVICE " %s --train_file rows.jsonl --test_file rows.jsonl "
               "--max_steps 1 --per_device_eval_batch_size 5 --output_dir out",
               model, flags);
    const char *lines = program_ok("predict out rows.jsonl --device " DEVICE).out;
    CHECK_TEXT(lines, read_text("out/predictions.jsonl"));
    const Json *answers = parse_json_lines(lines);
    CHECK_INT(answers->length, VARIED_ROWS);
    JSON_EACH(answer, answers) {
        CHECK(!json_is(json_at(answer, field), JSON_NULL));
    }
}

TEST(predict_classifies_the_remembered_columns) {
    check_same_lines(text_bert(),
                     "--text_column_names b,a --label_column c --id_column key --threshold 0.3",
                     "{\"key\": \"k#\", \"text\": \"w9\", \"a\": \"w1# " LONG_TEXT
                     "\", \"b\": \"w2#\", \"c\": #}",
                     "probabilities");
}

TEST(predict_gives_several_labels) {
    check_same_lines(text_bert(), "--problem_type multi_label_classification --threshold 0.499",
                     "{\"text\": \"w1# w2#\", \"label\": \"3,#\"}", "prediction");
}

TEST(predict_gives_a_value) {
    check_same_lines(text_bert(), "", "{\"text\": \"w1# w2#\", \"label\": 0.#5}", "prediction");
}

TEST(predict_finds_answers_in_windows) {
    check_same_lines(text_bert(), "--doc_stride 0 --max_answer_length 2",
                     "{\"question\": \"w1#\", \"context\": \"w3# " LONG_TEXT
                     "\", \"answers\": [\"w12\"]}",
                     "end");
}

TEST(predict_tags_words) {
    check_same_lines(text_bert(), "",
                     "{\"tokens\": [\"w1#,a\", \"w2#\"], \"tags\": [\"O\", \"B-#\"]}",
                     "prediction");
}

TEST(predict_finds_entities_in_text) {
    check_same_lines(text_bert(), "",
                     "{\"text\": \"w1# " LONG_TEXT "\", \"entities\": [[0, 3, \"T#\"]]}",
                     "entities");
}

TEST(predict_reranks) {
    check_same_lines(
        text_bert(), "--task reranking",
        "{\"query\": \"w1#\", \"positive\": \"w2#\", \"negative\": [\"w3#\", \"a #\"]}", "score");
}

TEST(predict_embeds) {
    check_same_lines(text_bert(), "--prompts.query w7",
                     "{\"anchor\": \"w1# w2#\", \"positive\": \"w3# w4#\"}", "embedding");
}

TEST(predict_fills_masks) {
    check_same_lines(text_bert(), "--task mlm --top_k 3",
                     "{\"text\": \"w1# [MASK] " LONG_TEXT " [MASK]\"}", "masks");
}

TEST(predict_writes_text_with_the_remembered_prefix_and_search) {
    check_same_lines(text_t5(),
                     "--source_prefix w7_ --source_template {b}_{a} --target_column c --num_beams "
                     "2 --max_new_tokens 3",
                     "{\"a\": \"w1# w2#\", \"b\": \"w3# w4#\", \"c\": \"w5#\"}", "prediction");
}

TEST(predict_writes_answers) {
    check_same_lines(text_t5(), "--max_answer_length 4",
                     "{\"question\": \"w1#\", \"context\": \"w2# w12\", \"answers\": [\"w12\"]}",
                     "score");
}

TEST(predict_takes_an_adapter_and_its_merged_model) {
    require_device(DEVICE);
    program_ok("%s --device cpu --train_file %s --max_steps 1 --output_dir base", text_bert(),
               test_write("text.txt", "w5 w6 w7\n"));
    check_same_lines("--model_name_or_path base --token_cache_dir tokens",
                     "--use_peft --merge_lora --learning_rate 0.1 --text_column b --label_column c",
                     "{\"text\": \"w9\", \"b\": \"w1# w2#\", \"c\": #}", "probabilities");
    const char *ask = "rows.jsonl --max_predict_samples 1 --device " DEVICE;
    CHECK_NEAR(
        number_at(parse_json(program_ok("predict out/merged %s", ask).out), "probabilities.0"),
        number_at(parse_json(program_ok("predict out %s", ask).out), "probabilities.0"), 1e-4);
    CHECK_HOLDS(read_text("out/README.md"), "library_name: \"peft\"");
}
