#define DEVICE "cpu"
#define HEAD_SIZE 32
#include "tests/support/runs/runs.h"

/* ThreadSanitizer's time goes by the bytes that are touched, and a narrow model makes the same
 * copies and waits as a wide one. The test below keeps the wide ones. */
#ifdef __SANITIZE_THREAD__
#define tiny_bert(...) tiny_bert_with_heads(4, __VA_ARGS__)
#define tiny_t5(...) tiny_t5_with_heads(4, __VA_ARGS__)
#endif

#include "tests/support/runs/same_bits_cases.h"

/* These models are wide enough for the ops and the updates to be shared among threads. */
TEST(ops_shared_among_threads) {
    static const char *const RULES[] = {"AdamW", "Lamb", "Adafactor", "adamw_8bit"};
    CHECK(setenv("BALLAST_THREADS", "3", true) == 0);
    for (int i = 0; i < COUNT_OF(RULES); i++) {
        const char *model = i % 2 ? with(tiny_t5_with_heads(HEAD_SIZE, 1, 20, false), BF16)
                                  : with(tiny_bert_with_heads(HEAD_SIZE, 2, 20, false), FP16);
        const char *plain = test_format("%s --optimizer.type %s", model, RULES[i]);
        CHECK(trained_bits(plain) ==
              trained_bits(
                  test_format("%s --zero_optimization.offload_optimizer.device cpu", plain)));
    }
}
