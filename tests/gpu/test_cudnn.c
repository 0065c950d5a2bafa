/* cuDNN's attention: its ops against the reference, and whole runs. */
#include <math.h>
#include <string.h>

#include "backend/cudnn.h"
#include "base/alloc.h"
#include "tests/support/gpu.h"
#include "tests/support/ops/cases.h"
#include "tests/support/ops/compare.h"
#include "tests/support/ops/reference.h"
#include "tests/support/runs/runs.h"
#include "tests/support/runs/same_bits.h"

#define CARD_BYTES (256 * MIB)

static Device *card;
static Arena spare; /* on the card */

static void open_card(bool deterministic) {
    card = open_gpu();
    if (cudnn_attach(card, deterministic, &test_error))
        return;
    /* cuDNN is optional and only for Hopper, so its absence is no fault. A call that fails is. */
    if (test_error.status == EXIT_BAD_INPUT)
        test_skip(test_error.message);
    FAIL("%s", test_error.message);
}

static void *upload(const void *from, int64_t bytes) {
    void *to = arena_push(&spare, bytes);
    device_copy(card, STREAM_COMPUTE, to, from, bytes);
    device_finish(card);
    return to;
}

/* Values that are 1 in column i of each head for key `first` + i of each sequence, and else 0. */
static void *upload_pickers(const Attention *op, int64_t first) {
    const int64_t bytes = op->k_rows * op->kv_stride * dtype_size(op->type);
    void *values = NEW(char, bytes);
    for (int32_t s = 0; s < op->sequences; s++)
        for (int64_t i = 0, row = op->k_begin[s] + first; i < op->head_size && row < op->k_end[s];
             i++, row++)
            for (int64_t head = 0; head < op->heads; head++)
                reference_put(op->type, values, row * op->kv_stride + head * op->head_size + i, 1);
    void *uploaded = upload(values, bytes);
    free(values);
    return uploaded;
}

/* The card's mask for an op in host memory, as reference_kept takes it; the caller frees it. With
 * equal scores, an output that picks one key is 0 only if that was dropped. So the mask comes from
 * the very plan that trains, which one with an output for it would not be. */
static bool *dump_mask(const Attention *op) {
    const int64_t width = (int64_t)op->heads * op->head_size, size = dtype_size(op->type);
    const int64_t q_bytes = op->q_rows * op->q_stride * size, out_bytes = op->q_rows * width * size;
    bool *kept = NEW(bool, op->q_rows * op->heads * op->longest_k);
    void *out = NEW(char, q_bytes);
    Attention probe = *op;
    spare.top = 0;
    probe.q_offsets = upload(op->q_offsets, 4 * (op->sequences + 1L));
    probe.k_begin = upload(op->k_begin, 4 * (op->sequences + 1L));
    probe.k_end = probe.k_begin + 1;
    probe.dropout.keys = upload(op->dropout.keys, 8 * op->q_rows);
    probe.q = upload(out, q_bytes);
    probe.out = arena_push(&spare, out_bytes);
    probe.log_sums = arena_matrix(&spare, DTYPE_F32, op->heads, op->q_rows);
    for (int64_t first = 0, mark = spare.top; first < op->longest_k; first += op->head_size) {
        spare.top = mark;
        probe.k = probe.v = upload_pickers(op, first);
        op_attention(card, &probe);
        device_copy(card, STREAM_COMPUTE, out, probe.out, out_bytes);
        device_finish(card);
        for (int64_t at = 0; at < op->q_rows * width; at++) {
            const int64_t row = at / width, head = at % width / op->head_size;
            const int64_t key = first + at % op->head_size;
            if (key < op->longest_k)
                kept[(head * op->q_rows + row) * op->longest_k + key] =
                    reference_get(op->type, out, at) != 0;
        }
    }
    free(out);
    return kept;
}

static void check_share(int64_t count, int64_t total, double chance) {
    CHECK_NEAR((double)count / (double)total, chance,
               5 * sqrt(chance * (1 - chance) / (double)total));
}

/* A mask keeps the right share, and agrees by chance alone with that of another site or first key,
 * and with ours: so it was cuDNN that ran. */
static void check_mask(const Attention *op, const bool *kept) {
    uint64_t *keys = memcpy(NEW(uint64_t, op->q_rows), op->dropout.keys, 8 * op->q_rows);
    keys[0]++;
    Attention other_site = *op, other_key = *op;
    other_site.dropout.site++;
    other_key.dropout.keys = keys;
    bool *by_site = dump_mask(&other_site), *by_key = dump_mask(&other_key);
    int64_t total = 0, count = 0, as_site = 0, as_key = 0, as_ours = 0;
    for (int32_t s = 0; s < op->sequences; s++)
        for (int32_t head = 0; head < op->heads; head++)
            for (int64_t row = op->q_offsets[s]; row < op->q_offsets[s + 1]; row++)
                for (int64_t key = 0; key < op->k_end[s] - op->k_begin[s]; key++, total++) {
                    const int64_t at = (head * op->q_rows + row) * op->longest_k + key;
                    count += kept[at];
                    as_site += kept[at] == by_site[at];
                    as_key += kept[at] == by_key[at];
                    as_ours += kept[at] == (reference_mask(op->dropout, row, head, key) != 0);
                }
    const double rate = op->dropout.rate, by_chance = rate * rate + (1 - rate) * (1 - rate);
    check_share(count, total, 1 - rate);
    check_share(as_site, total, by_chance);
    check_share(as_key, total, by_chance);
    check_share(as_ours, total, by_chance);
    free(by_key);
    free(by_site);
    free(keys);
}

/* The reference runs first, and so can also leave NaN in the workspace for the card to find. */
static void attention_with_cards_mask(Device *device, const Attention *op) {
    free((void *)reference_kept);
    reference_kept = op->dropout.rate > 0 ? dump_mask(op) : NULL;
    if (reference_kept)
        check_mask(op, reference_kept);
    reference_attention(device, op);

    const int64_t bytes = max64(cudnn_workspace(cudnn_bucket(op), CUDNN_BACKWARD).bytes,
                                cudnn_workspace(cudnn_bucket(op), CUDNN_BACKWARD_UNORDERED).bytes);
    CHECK(bytes <= CARD_BYTES);
    void *poison = memset(xmalloc(bytes), POISON, bytes);
    device_copy(card, STREAM_COMPUTE, card->workspace, poison, bytes);
    device_finish(card);
    free(poison);
}

static OpTest against_reference(bool deterministic) {
    static Backend masked;
    open_card(deterministic);
    Device *reference = reference_open();
    masked = *reference->backend;
    masked.attention = attention_with_cards_mask;
    reference->backend = &masked;
    const OpTest test = op_test_open(card, reference, INT64_MAX);
    card->backend->release(card, card->workspace);
    card->workspace = card->backend->allocate(card, 2 * CARD_BYTES);
    CHECK(card->workspace);
    spare = (Arena){.base = bytes_after(card->workspace, CARD_BYTES), .capacity = CARD_BYTES};
    return test;
}

TEST(ops_match_the_reference) {
    for (int deterministic = 0; deterministic < 2; deterministic++) {
        OpTest test = against_reference(deterministic);
        try_cudnn_attention(&test, deterministic);
        op_test_close(&test);
    }
}

static void require_cudnn(void) {
    open_card(true);
    device_close(card);
}

/* The limit is about eight roundings. */
static void compare_with_cpu(const char *model) {
    require_cudnn();
    const char *common = "--fp16 --fp16.initial_scale_power 8 --dropout 0 --max_steps 8 "
                         "--per_device_train_batch_size 4 --learning_rate 3e-4";
    program_ok("%s %s --device cpu --output_dir cpu", model, common);
    const char *notes =
        program_ok("%s %s --device cuda --attention cudnn --output_dir gpu", model, common).err;
    CHECK(!strstr(notes, "no effect") && !strstr(notes, "in place of cuDNN"));
    const Json *cpu = read_log("cpu"), *gpu = read_log("gpu");
    CHECK(cpu->length == 9 && gpu->length == 9);
    for (int line = 0; line < 9; line++) {
        const char *keys[] = {line < 8 ? "loss" : "eval_loss",
                              line < 8 ? "grad_norm" : "eval_loss"};
        EACH(key, keys) {
            const double expected = number_at(&cpu->items[line], *key);
            CHECK_NEAR(number_at(&gpu->items[line], *key), expected, 4e-3 * expected);
        }
    }
    const Json *memory = parse_json(read_text("gpu/memory.json"));
    CHECK(number_at(memory, "device.peak") <= number_at(memory, "device.planned"));
}

TEST(bert_trains_as_on_the_cpu) {
    compare_with_cpu(test_format("%s --validation_file spans-20-0.jsonl", tiny_bert(2, 20, false)));
}

TEST(t5_trains_as_on_the_cpu) {
    compare_with_cpu(
        test_format("%s --validation_file pairs-20-0.jsonl --num_beams 2", tiny_t5(2, 20, false)));
}

TEST(memory_settings_keep_the_bits) {
    require_cudnn();
    const char *native = test_format("%s --device cuda --bf16 --per_device_train_batch_size 4",
                                     tiny_bert(4, 20, false));
    const uint64_t plain = trained_bits(test_format("%s --attention cudnn", native));
    CHECK(plain != trained_bits(native));
    CHECK(plain == trained_bits(test_format("%s --attention cudnn "
                                            "--activation_checkpointing.cpu_checkpointing "
                                            "--zero_optimization.offload_optimizer.device cpu "
                                            "--zero_optimization.offload_param.device cpu",
                                            native)));
}
