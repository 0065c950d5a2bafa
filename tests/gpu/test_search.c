/* The search's ops against the CPU's. The logic is shared, so this tests how a block divides it. */
#include <math.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "base/random.h"
#include "tests/support/check.h"
#include "tests/support/gpu.h"
#include "tests/support/search_fixture.h"

/* Every history has logits of its own. The first dozen tokens are the likeliest, so that they
 * repeat and the rules matter. The context is the size of the vocabulary. */
static void random_logits(void *context, int32_t source, TokenList history, float *logits) {
    uint64_t key = random_mix((uint64_t)source + 1);
    for (int32_t i = 0; i < history.count; i++)
        key = random_at(key, (uint64_t)history.ids[i]);
    for (int32_t id = 0; id < *(int32_t *)context; id++)
        logits[id] =
            (float)random_below(random_at(key, (uint64_t)id + 99999), 1 << 20) / (1 << 18) -
            (id < 12 ? 2.0f : 9.0f);
}

static void check_against_cpu(Device *gpu, Device *cpu, int32_t vocabulary, SearchOptions options) {
    const Language language = {vocabulary, 3, random_logits, &vocabulary};
    const SearchOutputs got = search_language(gpu, language, options);
    const SearchOutputs want = search_language(cpu, language, options);
    CHECK(got.finite && want.finite);
    for (int i = 0; i < language.sources; i++) {
        CHECK(want.lengths[i] > 0);
        CHECK_INT(got.lengths[i], want.lengths[i]);
        CHECK(memcmp(got.ids[i], want.ids[i], sizeof got.ids[i]) == 0);
        CHECK(got.scores[i] == want.scores[i] || fabsf(got.scores[i] - want.scores[i]) < 1e-3f);
    }
}

TEST(every_rule_gives_the_outputs_of_the_cpu) {
    int32_t many[120]; /* more than a small block has threads */
    for (int i = 0; i < COUNT_OF(many); i++)
        many[i] = i % 3 == 2 ? END_OF_BAD_WORD : i * i / 7 % 12;
    const LogitsRules rules[] = {
        {0},
        {.min_tokens = 40, .no_repeat_ngram_size = 2},
        {.min_tokens = 9, .no_repeat_ngram_size = 1},
        {.min_tokens = 36, .repetition_penalty = 1.7f},
        {.min_tokens = 20, .bad_words = {many, COUNT_OF(many)}},
        {.suppressed = TOKENS(3, 4, 5), .suppressed_first = TOKENS(2, 6, 7, 8, 9)},
        {.min_tokens = 99, .forced_first = TOKENS(13), .forced_last = TOKENS(1, 11)}};
    const int32_t vocabularies[] = {15, 201, 4104};
    Device *gpu = open_gpu(), *cpu = cpu_open();
    for (int r = 0; r < COUNT_OF(rules); r++)
        for (int v = 0; v < COUNT_OF(vocabularies); v++) {
            const int32_t beams[] = {1, 2, 7};
            const SearchOptions options = {.beams = beams[(r + v) % 3],
                                           .max_tokens = 44,
                                           .length_penalty = 0.6f * (float)v,
                                           .early_stopping = (EarlyStopping)(r % 3),
                                           .end_ids = {(int32_t[]){1, 11}, 1 + r % 2},
                                           .rules = rules[r]};
            check_against_cpu(gpu, cpu, vocabularies[v], options);
        }
    device_close(gpu);
    device_close(cpu);
}

static void overflowing_logits(void *context, int32_t source, TokenList history, float *logits) {
    random_logits(&(int32_t){201}, source, history, logits);
    if (source == 1 && history.count >= 3)
        logits[77] = *(float *)context;
}

TEST(a_logit_that_overflowed_is_reported) {
    float logits[] = {NAN, INFINITY, -INFINITY};
    Device *gpu = open_gpu();
    for (int i = 0; i < COUNT_OF(logits); i++)
        for (int32_t beams = 1; beams <= 2; beams++) {
            const SearchOptions options = {beams, 6, .end_ids = TOKENS(1),
                                           .rules = {.min_tokens = 6, .repetition_penalty = 2}};
            const Language language = {201, 2, overflowing_logits, &logits[i]};
            CHECK_INT(search_language(gpu, language, options).finite, logits[i] == -INFINITY);
        }
    device_close(gpu);
}
