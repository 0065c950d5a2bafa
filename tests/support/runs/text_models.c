#include "tests/support/runs/text_models.h"

#include "tests/support/data_fixture.h"

#define COMMON " --max_seq_length 16 --save_strategy no --token_cache_dir tokens"

const char *text_bert(void) {
    fixture_bert("qa"); /* writes its vocabulary in the folder "bert" */
    test_write("bert/config.json",
               "{\"model_type\": \"bert\", \"vocab_size\": 1009, \"hidden_size\": 32, "
               "\"num_hidden_layers\": 2, \"num_attention_heads\": 1, \"intermediate_size\": 32, "
               "\"initializer_range\": 0.3}");
    return "--config_name bert" COMMON;
}

const char *text_t5(void) {
    fixture_t5("qa");
    test_write(
        "t5/config.json",
        "{\"model_type\": \"t5\", \"vocab_size\": 1101, \"d_model\": 32, \"d_kv\": 32, "
        "\"num_layers\": 1, \"num_heads\": 1, \"d_ff\": 32, \"pad_token_id\": 0, "
        "\"eos_token_id\": 1, \"decoder_start_token_id\": 0, \"tie_word_embeddings\": false}");
    return "--config_name t5" COMMON;
}

const char *varied_rows(const char *row) {
    const char *rows = "";
    for (int i = 0; i < VARIED_ROWS; i++) {
        char *line = (char *)test_format("%s", row);
        int range = 10;
        for (char *mark; (mark = strchr(line, '#')); range = 3)
            *mark = (char)('0' + i % range);
        rows = test_format("%s%s\n", rows, line);
    }
    return rows;
}

const Json *parse_json_lines(const char *lines) {
    char *array = (char *)test_format("[%s%s", lines, *lines ? "" : "]");
    for (char *end = array; (end = strchr(end, '\n'));)
        *end = end[1] ? ',' : ']';
    return parse_json(array);
}
