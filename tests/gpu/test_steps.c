/* Whole runs on the GPU against the same runs on the CPU, with dropout on.
 *
 * No fixed tolerance suits every model and precision, so the CPU gives the yardstick. Its run in
 * fp32 stands for the truth, and its run in 16 or 8 bits shows how far rounding alone leads from
 * that. The GPU's run must stay about as close to the truth, in its losses and gradient norms and
 * in what it adds to each tensor. Every error is printed beside its limit. */
#include <stdlib.h>

#include "tests/support/gpu.h"
#include "tests/support/runs/distance.h"
#include "tests/support/runs/runs.h"

#define FP16 "--fp16 --fp16.initial_scale_power 8"

/* With the usual epsilon, Adam turns the sign of a gradient that is all rounding into a whole step.
 */
#define STEPS "--max_steps 8 --learning_rate 1e-3 --adam_epsilon 1e-4 --save_strategy no"

/* Another order of sums on the CPU stays at least 40 times below these limits. */
static const Distance FP32_LIMIT = {.step = 1e-5, .tensor = 1e-3, .model = 1e-4};

/* How many times the CPU's rounding error the GPU's may be. The GPU also rounds attention weights,
 * and the largest of several errors varies more than the error of the whole update does. */
static const Distance ROUNDING_FACTOR = {.step = 3, .tensor = 3, .model = 2};

static void train(const char *model, const char *settings, const char *folder) {
    program_ok("%s " STEPS " %s --output_dir %s --overwrite_output_dir", model, settings, folder);
}

static void train_on_gpu(const char *model, const char *precision) {
    train(model, test_format("%s --device cuda", precision), "gpu");
    const Json *memory = parse_json(read_text("gpu/memory.json"));
    CHECK(number_at(memory, "device.peak") <= number_at(memory, "device.planned"));
    CHECK(number_at(memory, "driver.at_end") > number_at(memory, "device.planned"));
}

static bool gpu_is_within(const char *label, Distance limit) {
    const Distance error = distance_between_updates("gpu", "truth", "start");
    const bool within =
        error.step <= limit.step && error.model <= limit.model && error.tensor <= limit.tensor;
    printf("%s%s: steps %.1e (limit %.1e), update %.1e (%.1e), %s %.1e (%.1e)\n",
           within ? "" : "TOO FAR: ", label, error.step, limit.step, error.model, limit.model,
           error.worst_tensor, error.tensor, limit.tensor);
    return within;
}

static Distance limit_from(const char *yardstick) {
    const Distance rounding = distance_between_updates(yardstick, "truth", "start");
    return (Distance){.step = ROUNDING_FACTOR.step * rounding.step,
                      .tensor = ROUNDING_FACTOR.tensor * rounding.tensor,
                      .model = ROUNDING_FACTOR.model * rounding.model};
}

static Distance rounding_limit(const char *model, const char *precision) {
    train(model, test_format("%s --device cpu", precision), "cpu");
    return limit_from("cpu");
}

static bool rounds_like_the_cpu(const char *label, const char *model, const char *precision) {
    const Distance limit = rounding_limit(model, precision);
    train_on_gpu(model, precision);
    return gpu_is_within(label, limit);
}

/* Leaves the first weights in "start", and the CPU's run in fp32 in "truth". */
static void train_references(const char *model) {
    train(model, "--device cpu --learning_rate 0 --max_steps 1", "start");
    train(model, "--device cpu", "truth");
    CHECK_INT(read_log("truth")->length, 9); /* There are eight steps and an evaluation. */
}

static void check_each_precision(const char *label, const char *model) {
    require_gpu();
    train_references(model);
    train_on_gpu(model, "");
    bool passed = gpu_is_within(test_format("%s, fp32", label), FP32_LIMIT);
    CHECK(rename("gpu", "gpu-fp32") == 0);
    const Distance fp16_limit = rounding_limit(model, FP16);
    train_on_gpu(model, FP16);
    passed &= gpu_is_within(test_format("%s, fp16", label), fp16_limit);
    if (has_type("cuda", DTYPE_BF16)) { /* TF32 came with it, and has the mantissa of fp16. */
        train_on_gpu(model, "--tf32");
        passed &= gpu_is_within(test_format("%s, tf32", label), fp16_limit);
        CHECK(!same_files("gpu/model.safetensors", "gpu-fp32/model.safetensors"));
        passed &= rounds_like_the_cpu(test_format("%s, bf16", label), model, "--bf16");
    }
    CHECK(passed);
}

static const char *bert(int head_size) {
    return test_format("%s --validation_file spans-20-0.jsonl",
                       tiny_bert_with_heads(head_size, 2, 20, false));
}

/* This T5 has gated GELU. With ReLU, the few inputs that round to the other side of zero change the
 * update by several percent in 16 bits, which would hide a fault of that size. */
static const char *t5(int head_size) {
    const char *config = test_write(
        "gated/config.json",
        test_format("{\"model_type\": \"t5\", \"vocab_size\": %d, \"d_model\": 64, \"d_kv\": %d, "
                    "\"num_layers\": 2, \"num_heads\": 2, \"d_ff\": 128, "
                    "\"feed_forward_proj\": \"gated-gelu\", \"decoder_start_token_id\": 0}",
                    TINY_VOCABULARY, head_size));
    return test_format("%s --config_name %s --validation_file pairs-20-0.jsonl --num_beams 2",
                       tiny_t5(2, 20, false), config);
}

TEST(bert_with_heads_of_32_trains_as_on_the_cpu) {
    check_each_precision("bert, heads of 32", bert(32));
}

TEST(bert_with_heads_of_64_trains_as_on_the_cpu) {
    check_each_precision("bert, heads of 64", bert(64));
}

TEST(t5_with_heads_of_32_trains_as_on_the_cpu) {
    check_each_precision("t5, heads of 32", t5(32));
}

TEST(t5_with_heads_of_64_trains_as_on_the_cpu) {
    check_each_precision("t5, heads of 64", t5(64));
}

/* Without dropout its layers add to the residual stream in their matmuls. */
TEST(modernbert_trains_as_on_the_cpu) {
    const char *model =
        test_format("%s --validation_file spans-20-0.jsonl", tiny_modernbert(64, 20));
    check_each_precision("modernbert", model);
}

TEST(modernbert_with_dropout_trains_as_on_the_cpu) {
    const char *model =
        test_format("%s --validation_file spans-20-0.jsonl --dropout 0.1", tiny_modernbert(64, 20));
    check_each_precision("modernbert with dropout", model);
}

TEST(mpnet_trains_as_on_the_cpu) {
    const char *model = test_format("%s --validation_file spans-20-0.jsonl", tiny_mpnet(64, 20));
    check_each_precision("mpnet", model);
}

static const char *deberta(int head_size, bool convolution) {
    return test_format("%s --validation_file spans-20-0.jsonl",
                       tiny_deberta(head_size, 2, 20, convolution));
}

TEST(deberta_with_heads_of_32_trains_as_on_the_cpu) {
    check_each_precision("deberta, heads of 32", deberta(32, true));
}

TEST(deberta_with_heads_of_64_trains_as_on_the_cpu) {
    check_each_precision("deberta, heads of 64", deberta(64, false));
}

static void check_masked_words(const char *label, const char *model) {
    check_each_precision(label, test_format("%s --validation_file masked.jsonl --dropout 0.1",
                                            with_masked_words(model, 20)));
}

/* Their last layers go on with the masked rows alone. */
TEST(masked_bert_trains_as_on_the_cpu) {
    check_masked_words("masked bert", tiny_bert_with_heads(64, 2, 1, false));
}

TEST(masked_modernbert_trains_as_on_the_cpu) {
    check_masked_words("masked modernbert", tiny_modernbert(64, 1));
}

static void check_fp8(const char *label, const char *model) {
    Device *gpu = open_gpu();
    if (!device_supports(gpu, DTYPE_E4M3))
        test_skip("this GPU has no 8-bit matmuls");
    device_close(gpu);
    train_references(model);
    CHECK(rounds_like_the_cpu(label, model, FP16 " --fp8"));
}

TEST(bert_trains_in_fp8_as_on_the_cpu) {
    check_fp8("bert, heads of 64, fp8", bert(64));
}

TEST(t5_trains_in_fp8_as_on_the_cpu) {
    check_fp8("t5, heads of 64, fp8", t5(64));
}

TEST(modernbert_trains_in_fp8_as_on_the_cpu) {
    check_fp8("modernbert, fp8",
              test_format("%s --validation_file spans-20-0.jsonl", tiny_modernbert(64, 20)));
}

enum { WIDE_BATCH = 4096 / TINY_LENGTH };
#define WIDE_STEPS "--learning_rate 2e-5"

/* Only a wide model and a large batch reach Hopper's fused matmuls. The CPU would take too long, so
 * the truth is the GPU's run in fp32, and the yardstick is its run with the kernels of an A100. */
static void check_wide(const char *label, const char *tiny, const char *sizes) {
    Device *gpu = open_gpu();
    if (!gpu->gpu.has_wgmma)
        test_skip("this GPU has no fused matmuls");
    device_close(gpu);
    const char *config = test_write(
        "wide/config.json", test_format("{\"vocab_size\": %d, %s}", TINY_VOCABULARY, sizes));
    const char *model = test_format(
        "%s --config_name %s --per_device_train_batch_size %d --dropout 0.1 --device cuda", tiny,
        config, WIDE_BATCH);
    train(model, "--learning_rate 0 --max_steps 1", "start");
    train(model, WIDE_STEPS, "truth");
    train(model, WIDE_STEPS " --bf16", "gpu");
    train(model,
          WIDE_STEPS
          " --bf16 --gradient_checkpointing --zero_optimization.offload_optimizer.device cpu",
          "lean");
    CHECK(same_files("gpu/model.safetensors", "lean/model.safetensors"));

    CHECK(setenv("BALLAST_GPU_PROFILE", "A100", 1) == 0);
    train(model, WIDE_STEPS " --bf16", "unfused");
    CHECK(gpu_is_within(label, limit_from("unfused")));
}

#define WIDE_ENCODER                                                                 \
    "\"hidden_size\": 1024, \"num_attention_heads\": 16, \"num_hidden_layers\": 1, " \
    "\"intermediate_size\": 2048, \"max_position_embeddings\": 64"

TEST(wide_bert_trains_as_without_fusion) {
    check_wide("wide bert", tiny_bert(1, WIDE_BATCH, true),
               "\"model_type\": \"bert\", " WIDE_ENCODER);
}

TEST(wide_modernbert_trains_as_without_fusion) {
    check_wide("wide modernbert", tiny_bert(1, WIDE_BATCH, true),
               "\"model_type\": \"modernbert\", " WIDE_ENCODER);
}

TEST(wide_t5_trains_as_without_fusion) {
    check_wide("wide t5", tiny_t5(1, WIDE_BATCH, true),
               "\"model_type\": \"t5\", \"d_model\": 1024, \"num_heads\": 16, \"d_kv\": 64, "
               "\"num_layers\": 1, \"d_ff\": 2048, \"decoder_start_token_id\": 0");
}

TEST(the_precision_follows_the_gpu) {
    const bool has_bf16 = has_type("cuda", DTYPE_BF16);
    const char *run = test_format("%s --device cuda --max_steps 2 --overwrite_output_dir "
                                  "--fp16.initial_scale_power 8 --output_dir out",
                                  tiny_bert(1, 8, false));
    CHECK_HOLDS(program_ok("%s --precision auto", run).err, has_bf16 ? "in bf16 on" : "in fp16 on");
    CHECK_HOLDS(program_ok("%s", run).err, "--precision auto");
    if (!has_bf16) {
        const Outcome refused = program("%s --bf16", run);
        CHECK_INT(refused.status, EXIT_BAD_INPUT);
        CHECK_HOLDS(refused.err, "use fp16");
    }
}
