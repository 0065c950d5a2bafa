/* Greedy and beam search over languages that are small enough to follow step by step. */
#include <math.h>

#include "backend/cpu/cpu.h"
#include "tests/support/check.h"
#include "tests/support/search_fixture.h"

enum { END = 1 };

static SearchOutputs search_on_cpu(Language language, SearchOptions options) {
    static const int32_t END_ID = END;
    options.end_ids = (TokenList){&END_ID, 1};
    Device *device = cpu_open();
    const SearchOutputs out = search_language(device, language, options);
    device_close(device);
    return out;
}

static const char *first_output(SearchOutputs out) {
    const char *text = "";
    for (int i = 0; i < out.lengths[0]; i++)
        text = test_format("%s%d", text, out.ids[0][i]);
    CHECK(out.finite);
    return text;
}

/* Three tokens, of which the chance of each depends on the one before. */
static void by_last_token(void *context, int32_t source, TokenList history, float *logits) {
    static const float CHANCES[3][3] = {{0.1f, 0.4f, 0.5f}, {1, 1, 1}, {0.35f, 0.25f, 0.4f}};
    for (int id = 0; id < 3; id++)
        logits[id] = logf(CHANCES[history.ids[history.count - 1]][id]);
}

static const char *search(SearchOptions options) {
    return first_output(search_on_cpu((Language){3, 1, .logits = by_last_token}, options));
}

static const char *greedy_with(LogitsRules rules) {
    return search((SearchOptions){1, 4, .length_penalty = 1, .rules = rules});
}

TEST(greedy_search_runs_to_the_limit) {
    CHECK_TEXT(greedy_with((LogitsRules){0}), "2222");
}

TEST(the_length_penalty_chooses_between_short_and_long) {
    CHECK_TEXT(search((SearchOptions){2, 4, .length_penalty = 0}), "1");
    CHECK_TEXT(search((SearchOptions){2, 3, .length_penalty = 1}), "202");
}

TEST(each_rule_bans_or_lowers_the_likeliest_token) {
    CHECK_TEXT(greedy_with((LogitsRules){.no_repeat_ngram_size = 2}), "2201");
    CHECK_TEXT(greedy_with((LogitsRules){.repetition_penalty = 2}), "21");
    CHECK_TEXT(greedy_with((LogitsRules){.suppressed = TOKENS(2), .min_tokens = 2}), "001");
    CHECK_TEXT(greedy_with((LogitsRules){.suppressed_first = TOKENS(2)}), "1");
    CHECK_TEXT(greedy_with((LogitsRules){.bad_words = TOKENS(2, 2, END_OF_BAD_WORD)}), "2020");
    CHECK_TEXT(greedy_with((LogitsRules){.forced_first = TOKENS(0), .forced_last = TOKENS(END)}),
               "0221");
}

TEST(an_end_token_alone_is_no_bad_word) {
    const TokenList words = TOKENS(2, END_OF_BAD_WORD, END, END_OF_BAD_WORD);
    CHECK_TEXT(greedy_with((LogitsRules){.bad_words = words}), "1");
}

enum { WORDS = 100 };

/* The higher id is likelier. The context is the logit of token 0 from the third step on. */
static void by_id(void *context, int32_t source, TokenList history, float *logits) {
    for (int id = 0; id < WORDS; id++)
        logits[id] = (float)id;
    if (history.count >= 3)
        logits[0] = *(float *)context;
}

TEST(the_rules_may_ban_nearly_all_of_the_vocabulary) {
    int32_t banned[WORDS - 5];
    for (int i = 0; i < COUNT_OF(banned); i++)
        banned[i] = 5 + i;
    const LogitsRules rules = {.no_repeat_ngram_size = 1, .suppressed = {banned, COUNT_OF(banned)}};
    const Language language = {WORDS, 1, by_id, &(float){0}};
    CHECK_TEXT(first_output(search_on_cpu(language, (SearchOptions){1, 9, .rules = rules})),
               "4321");
}

TEST(a_logit_that_overflowed_is_reported) {
    float logits[] = {NAN, INFINITY, -INFINITY};
    for (int i = 0; i < COUNT_OF(logits); i++)
        for (int32_t beams = 1; beams <= 2; beams++) {
            const SearchOptions options = {beams, 6, .rules.repetition_penalty = 2};
            const SearchOutputs out =
                search_on_cpu((Language){WORDS, 1, by_id, &logits[i]}, options);
            CHECK_INT(out.finite, logits[i] == -INFINITY);
        }
}
