#include <math.h>
#include <string.h>

#include "backend/dry.h"
#include "base/alloc.h"
#include "model/generate/generate.h"
#include "tests/support/check.h"
#include "tests/support/model_fixture.h"

enum { END = 1, MOST_TOKENS = 6 };
static const int32_t END_ID = END;
#define END_IDS ((TokenList){&END_ID, 1})

/* A language of three tokens, in which the chance of each depends on the one before. */
static const float LOG_PROBS[3][3] = {{0.1f, 0.4f, 0.5f}, {0}, {0.35f, 0.25f, 0.4f}};
static const int32_t RANKED[3][3] = {{2, END, 0}, {0}, {2, 0, END}};

static const char *search_language(SearchOptions options) {
    options.end_ids = END_IDS;
    Search search = search_new(options);
    int32_t last[2] = {0}, parents[2], ids[6];
    float log_probs[6];
    while (!search.done) {
        int32_t k = search_breadth(&options, search.length, 3);
        for (int i = 0; i < options.beams * k; i++) {
            ids[i] = RANKED[last[i / k]][i % k];
            log_probs[i] = logf(LOG_PROBS[last[i / k]][ids[i]]);
        }
        search_step(&search, (Continuations){k, ids, log_probs}, parents, last);
    }
    const char *text = "";
    for (int i = 0; i < search.best_length; i++)
        text = test_format("%s%d", text, search.best[i]);
    search_free(&search);
    return text;
}

TEST(greedy_search_runs_to_the_limit) {
    CHECK_TEXT(search_language((SearchOptions){1, 4, .length_penalty = 1}), "2222");
}

TEST(the_length_penalty_chooses_between_short_and_long) {
    CHECK_TEXT(search_language((SearchOptions){2, 4, .length_penalty = 0}), "1");
    CHECK_TEXT(search_language((SearchOptions){2, 3, .length_penalty = 1}), "202");
}

static const char *greedy_with(LogitsRules rules) {
    return search_language((SearchOptions){1, 4, .length_penalty = 1, .rules = rules});
}

#define TOKENS(...) ((TokenList){(int32_t[]){__VA_ARGS__}, COUNT_OF(((int32_t[]){__VA_ARGS__}))})

TEST(each_rule_bans_or_lowers_the_likeliest_token) {
    CHECK_TEXT(greedy_with((LogitsRules){.no_repeat_ngram_size = 2}), "2201");
    CHECK_TEXT(greedy_with((LogitsRules){.repetition_penalty = 2}), "21");
    CHECK_TEXT(greedy_with((LogitsRules){.suppressed = TOKENS(2), .min_tokens = 2}), "001");
    CHECK_TEXT(greedy_with((LogitsRules){.suppressed_first = TOKENS(2)}), "1");
    CHECK_TEXT(greedy_with((LogitsRules){.bad_words = TOKENS(2, 2, END_OF_BAD_WORD)}), "2020");
    CHECK_TEXT(greedy_with((LogitsRules){.forced_first = TOKENS(0), .forced_last = TOKENS(END)}),
               "0221");
}

typedef struct {
    int32_t ids[FIXTURE_EXAMPLES][MOST_TOKENS];
    int32_t lengths[FIXTURE_EXAMPLES];
} Outputs;

static Generator generator_for(ModelFixture *fixture, int32_t beams) {
    SearchOptions search = {beams, MOST_TOKENS, .length_penalty = 1, .end_ids = END_IDS};
    return (Generator){fixture->device,         fixture->model,     &fixture->arena,
                       model_fixture_run_units, .context = fixture, .search = search};
}

static Outputs generate_with(Generator generator, const Example *examples, int32_t count) {
    Outputs out = {0};
    generator.staging = xmalloc(
        (size_t)generate_staging_bytes(generator.model, generator.search, count, FIXTURE_LONGEST));
    generator_run(&generator, examples, count, (int32_t *)out.ids, out.lengths);
    CHECK_INT(generator.arena->top, 0);
    free(generator.staging);
    return out;
}

/* By the whole decoder, with no cache. */
static double loss_of_output(ModelFixture *fixture, Example example, const int32_t *ids,
                             int32_t length) {
    example.targets = ids;
    example.target_length = length;
    fixture->model->label_smoothing = 0;
    return model_fixture_run(fixture, FIXTURE_EVALUATE, &example, 1);
}

TEST(greedy_tokens_are_the_likeliest_without_a_cache) {
    ModelFixture *fixture = model_fixture_new((ModelCase){FIXTURE_GATED_T5, NULL}, DTYPE_F32);
    Outputs out = generate_with(generator_for(fixture, 1), fixture->examples, FIXTURE_EXAMPLES);
    for (int e = 0; e < FIXTURE_EXAMPLES; e++) {
        CHECK(out.lengths[e] == MOST_TOKENS || out.ids[e][out.lengths[e] - 1] == END);
        for (int32_t length = out.lengths[e]; length > 0; length--) {
            double chosen = loss_of_output(fixture, fixture->examples[e], out.ids[e], length);
            for (int32_t id = 0; id < fixture->model->architecture.vocabulary; id++) {
                out.ids[e][length - 1] = id;
                CHECK(loss_of_output(fixture, fixture->examples[e], out.ids[e], length) >= chosen);
            }
        }
    }
    model_fixture_free(fixture);
}

/* The same search, fed by the whole decoder run afresh for every continuation. */
static void search_without_cache(ModelFixture *fixture, Example example, Search *search) {
    enum { BEAMS = 3, K = 2 * BEAMS };
    int32_t ids[BEAMS][K], parents[BEAMS], tokens[BEAMS], output[MOST_TOKENS];
    float log_probs[BEAMS][K];
    while (!search->done) {
        for (int64_t b = 0; b < BEAMS; b++) {
            memcpy(output, search->tokens + b * (1 + MOST_TOKENS) + 1, sizeof output);
            double before = loss_of_output(fixture, example, output, search->length);
            for (int32_t id = 0; id < fixture->model->architecture.vocabulary; id++) {
                output[search->length] = id;
                float chance =
                    (float)(before - loss_of_output(fixture, example, output, search->length + 1));
                int place = (int)min64(id, K);
                for (; place > 0 && chance > log_probs[b][place - 1]; place--)
                    if (place < K) {
                        ids[b][place] = ids[b][place - 1];
                        log_probs[b][place] = log_probs[b][place - 1];
                    }
                if (place < K) {
                    ids[b][place] = id;
                    log_probs[b][place] = chance;
                }
            }
        }
        search_step(search, (Continuations){K, (int32_t *)ids, (float *)log_probs}, parents,
                    tokens);
    }
}

TEST(beams_keep_their_own_caches) {
    ModelFixture *fixture = model_fixture_new((ModelCase){FIXTURE_GATED_T5, NULL}, DTYPE_F32);
    Generator generator = generator_for(fixture, 3);
    fixture->model->logit_bytes = 1; /* the nine hypotheses make two chunks */
    Outputs out = generate_with(generator, fixture->examples, FIXTURE_EXAMPLES);
    for (int e = 0; e < FIXTURE_EXAMPLES; e++) {
        Search search = search_new(generator.search);
        search_without_cache(fixture, fixture->examples[e], &search);
        CHECK_INT(out.lengths[e], search.best_length);
        for (int i = 0; i < search.best_length; i++)
            CHECK_INT(out.ids[e][i], search.best[i]);
        search_free(&search);
    }
    model_fixture_free(fixture);
}

TEST(the_rehearsal_reaches_the_real_height) {
    for (int32_t beams = 1; beams <= 4; beams += 3) {
        ModelFixture *fixture = model_fixture_new((ModelCase){FIXTURE_T5, NULL}, DTYPE_BF16);
        for (int e = 0; e < FIXTURE_EXAMPLES; e++)
            fixture->examples[e].length = FIXTURE_LONGEST;
        Generator generator = generator_for(fixture, beams);
        generate_with(generator, fixture->examples, FIXTURE_EXAMPLES);

        Device device = device_dry(DEVICE_CPU);
        Arena arena = arena_dry();
        generator.device = &device;
        generator.arena = &arena;
        generate_rehearse(&generator, FIXTURE_EXAMPLES, FIXTURE_LONGEST);
        CHECK_INT(arena.peak, fixture->arena.peak);
        model_fixture_free(fixture);
    }
}

static int steps_agreed;

static bool another_rank_takes_four_steps(void *context, bool has_more) {
    return ++steps_agreed < 4 || has_more;
}

TEST(a_rank_with_no_examples_keeps_in_step) {
    ModelFixture *fixture = model_fixture_new((ModelCase){FIXTURE_T5, NULL}, DTYPE_F32);
    Generator generator = generator_for(fixture, 2);
    generator.any_rank = another_rank_takes_four_steps;
    generate_with(generator, fixture->examples, 0);
    CHECK_INT(steps_agreed, 4);
    model_fixture_free(fixture);
}

/* Each token in turn is the end token, so that some make the first source finish early. */
TEST(sources_that_leave_the_batch_change_no_output) {
    ModelFixture *fixture = model_fixture_new((ModelCase){FIXTURE_GATED_T5, NULL}, DTYPE_F32);
    int lengths_differed = 0;
    for (int32_t end = 0; end < fixture->model->architecture.vocabulary; end++) {
        Generator generator = generator_for(fixture, 1 + end % 2);
        generator.search.end_ids = (TokenList){&end, 1};
        generator.search.early_stopping = STOP_AT_ONCE;
        const Outputs together = generate_with(generator, fixture->examples, FIXTURE_EXAMPLES);
        lengths_differed += together.lengths[0] < together.lengths[FIXTURE_EXAMPLES - 1];
        for (int e = 0; e < FIXTURE_EXAMPLES; e++) {
            const Outputs alone = generate_with(generator, &fixture->examples[e], 1);
            CHECK_INT(together.lengths[e], alone.lengths[0]);
            CHECK(memcmp(together.ids[e], alone.ids[0], sizeof alone.ids[0]) == 0);
        }
    }
    CHECK(lengths_differed > 0);
    model_fixture_free(fixture);
}
