/* The tests of same_bits.h, for a file that has defined DEVICE as the value of --device, and
 * HEAD_SIZE as the size of some of the models' attention heads. The other models have heads of 32,
 * so that with 64 the tests reach two sets of attention kernels. */
#pragma once

#include <stdlib.h>

#include "tests/support/gpu.h"
#include "tests/support/runs/runs.h"
#include "tests/support/runs/same_bits.h"

#define FP32 "--device " DEVICE
#define BF16 test_format(FP32 " %s", flags_for_16_bits(DEVICE)) /* fp16 on Turing */
#define FP16 FP32 " --fp16 --fp16.initial_scale_power 8"

static const char *with(const char *model, const char *precision) {
    require_device(DEVICE);
    /* This delays the CPU back end's copies at random, so that a missing wait changes the bits. */
    CHECK(setenv("BALLAST_COPY_DELAY_US", "200", 0) == 0);
    return test_format("%s %s", model, precision);
}

TEST(bert_in_fp32) {
    check_every_placement(with(tiny_bert(4, 20, false), FP32));
}

TEST(bert_in_fp16) {
    check_every_placement(with(tiny_bert(4, 20, false), FP16));
}

TEST(bert_in_bf16) {
    check_every_placement(with(tiny_bert_with_heads(HEAD_SIZE, 4, 20, false), BF16));
}

TEST(bert_in_fp8) {
    check_every_placement(with(tiny_bert_with_heads(HEAD_SIZE, 2, 20, false), FP16 " --fp8"));
}

/* These settings include recomputing and every offload. */
TEST(t5_and_modernbert_in_fp8) {
    check_layer_major(with(tiny_t5_with_heads(HEAD_SIZE, 1, 20, false), FP16 " --fp8"));
    check_layer_major(with(tiny_modernbert(HEAD_SIZE, 20), FP16 " --fp8"));
}

TEST(deberta) {
    check_every_placement(with(tiny_deberta(HEAD_SIZE, 2, 20, false), FP16));
    check_layer_major(with(tiny_deberta(HEAD_SIZE, 1, 20, true), BF16));
}

TEST(t5_in_fp32) {
    check_every_placement(with(tiny_t5(2, 20, false), FP32));
}

TEST(t5_in_fp16) {
    check_every_placement(with(tiny_t5_with_heads(HEAD_SIZE, 2, 20, false), FP16));
}

TEST(t5_in_bf16) {
    check_every_placement(with(tiny_t5(2, 20, false), BF16));
}

TEST(each_optimizer) {
    check_every_optimizer(with(tiny_bert(4, 20, false), FP16));
    check_every_optimizer(with(tiny_t5(2, 20, false), BF16));
}

TEST(a_delayed_update) {
    check_delayed_update(with(tiny_bert(4, 20, false), FP16));
    check_delayed_update(with(tiny_t5(2, 20, false), FP32));
}

TEST(layer_major_order) {
    const char *narrowest = has_type(DEVICE, DTYPE_E4M3) ? FP16 " --fp8" : FP16;
    check_layer_major(with(tiny_bert_with_heads(HEAD_SIZE, 1, 20, false), narrowest));
    check_layer_major(with(tiny_masked_bert(2, 20), FP32));
    check_layer_major(with(tiny_t5_with_heads(HEAD_SIZE, 2, 20, false), BF16));
}

/* These settings include recomputing and every offload. */
TEST(modernbert_and_mpnet) {
    check_layer_major(with(tiny_modernbert(HEAD_SIZE, 20), FP16));
    check_layer_major(with(tiny_mpnet(HEAD_SIZE, 20), BF16));
}

TEST(frozen_tensors) {
    check_tuning(with(tiny_bert(4, 20, false), FP16),
                 "--freeze *embeddings*,*layer.[01].*,*.key.* --layerwise_lr_decay 0.8");
    check_tuning(with(tiny_masked_bert(1, 20), BF16), "--freeze *.weight");
    check_tuning(with(tiny_t5(1, 20, false), BF16), "--freeze encoder.*,*.q.*");
    check_tuning(with(tiny_t5(1, 20, false), FP32), "--freeze shared.*,encoder.*");
}

TEST(lora) {
    check_tuning(with(tiny_bert_with_heads(HEAD_SIZE, 2, 20, false), FP16),
                 "--use_peft --lora_target_modules all-linear --lora_r 16");
    check_tuning(with(tiny_masked_bert(1, 20), FP32),
                 "--use_peft --lora_target_modules query,dense --lora_r 3 --lora_dropout 0.1");
    check_tuning(with(tiny_t5(1, 20, false), BF16),
                 "--use_peft --lora_target_modules all-linear --lora_r 5 --lora_dropout 0.1");
}
