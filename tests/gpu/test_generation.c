/* Generation on the GPU, where steps replay a graph and finished sources leave the batch. */
#include <string.h>

#include "tests/support/gpu.h"
#include "tests/support/runs/runs.h"

#define STREAMED                                                                \
    "--zero_optimization.stage 3 --zero_optimization.offload_param.device cpu " \
    "--zero_optimization.offload_optimizer.device cpu"

/* An untrained T5 repeats one token. Here it may not, and one token in twelve ends an output, so
 * outputs have all lengths. */
static const char *settings(int head_size, int beams) {
    const char *ends = "1";
    for (int id = 12; id < TINY_VOCABULARY; id += 12)
        ends = test_format("%s, %d", ends, id);
    const char *rules =
        test_write("generation_config.json",
                   test_format("{\"decoder_start_token_id\": 0, \"eos_token_id\": [%s], "
                               "\"no_repeat_ngram_size\": 1, \"repetition_penalty\": 1.1}",
                               ends));
    return test_format("%s --generation_config %s --num_beams %d --max_new_tokens 20 "
                       "--test_file pairs-200-0.jsonl --per_device_eval_batch_size 150 "
                       "--max_steps 1 --learning_rate 0 --save_strategy no --save_model false",
                       tiny_t5_with_heads(head_size, 2, 200, false), rules, beams);
}

static const char *predict(const char *model, const char *flags) {
    program_ok("%s %s --output_dir out --overwrite_output_dir", model, flags);
    return read_text("out/predictions.jsonl");
}

/* Takes the first line off the text. */
static size_t take_line(const char **text) {
    const size_t length = strcspn(*text, "\n");
    *text += length + 1;
    return length;
}

/* Rounding may decide a near tie the other way, which is rare. */
static void check_against_cpu(int head_size, int beams) {
    require_gpu();
    const char *model = settings(head_size, beams);
    const char *cpu = predict(model, "--device cpu"), *gpu = predict(model, "--device cuda");
    int equal = 0;
    size_t shortest = SIZE_MAX, longest = 0;
    while (*cpu && *gpu) {
        const char *ours = gpu, *theirs = cpu;
        const size_t length = take_line(&gpu);
        equal += take_line(&cpu) == length && memcmp(ours, theirs, length) == 0;
        shortest = length < shortest ? length : shortest;
        longest = length > longest ? length : longest;
    }
    printf("%d of 200 outputs are the CPU's; lines have %zu to %zu bytes\n", equal, shortest,
           longest);
    CHECK(equal >= 198);
    CHECK(longest > shortest + 20);
}

TEST(greedy_search_gives_the_outputs_of_the_cpu) {
    check_against_cpu(64, 1);
}

TEST(beam_search_gives_the_outputs_of_the_cpu) {
    check_against_cpu(64, 3);
}

TEST(other_heads_give_the_outputs_of_the_cpu) {
    check_against_cpu(32, 2);
}

/* Weights that come from the host for each layer leave no room for a graph. */
TEST(a_graph_changes_no_output) {
    const char *precision = flags_for_16_bits("cuda");
    const char *model = test_format("%s --device cuda %s", settings(64, 4), precision);
    const char *replayed = predict(model, "");
    CHECK_TEXT(predict(model, STREAMED), replayed);
    CHECK_TEXT(predict(model, "--zero_optimization.stage 2 "
                              "--zero_optimization.offload_optimizer.device cpu"),
               replayed);
}
