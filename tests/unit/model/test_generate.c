#include <string.h>

#include "backend/dry.h"
#include "base/alloc.h"
#include "model/generate/generate.h"
#include "tests/support/check.h"
#include "tests/support/model_fixture.h"
#include "tests/support/search_fixture.h"

enum { END = 1, MOST_TOKENS = 6 };
static const int32_t END_ID = END;
#define END_IDS ((TokenList){&END_ID, 1})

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

/* From the whole decoder, run afresh for every continuation. */
static void logits_without_cache(void *context, int32_t source, TokenList history, float *logits) {
    ModelFixture *fixture = context;
    int32_t output[MOST_TOKENS];
    memcpy(output, history.ids + 1, (size_t)(history.count - 1) * sizeof *output);
    for (int32_t id = 0; id < fixture->model->architecture.vocabulary; id++) {
        output[history.count - 1] = id;
        logits[id] =
            (float)-loss_of_output(fixture, fixture->examples[source], output, history.count);
    }
}

TEST(beams_keep_their_own_caches) {
    ModelFixture *fixture = model_fixture_new((ModelCase){FIXTURE_GATED_T5, NULL}, DTYPE_F32);
    Generator generator = generator_for(fixture, 3);
    fixture->model->logit_bytes = 1; /* the nine hypotheses make two chunks */
    const Outputs out = generate_with(generator, fixture->examples, FIXTURE_EXAMPLES);
    const Language language = {(int32_t)fixture->model->architecture.vocabulary, FIXTURE_EXAMPLES,
                               logits_without_cache, fixture};
    const SearchOutputs want = search_language(fixture->device, language, generator.search);
    for (int e = 0; e < FIXTURE_EXAMPLES; e++) {
        CHECK_INT(out.lengths[e], want.lengths[e]);
        for (int i = 0; i < want.lengths[e]; i++)
            CHECK_INT(out.ids[e][i], want.ids[e][i]);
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

/* ---- What each step costs, and when the host waits ---- */

enum { MANY = 40 * FIXTURE_EXAMPLES };

typedef struct {
    int32_t rows, attending_rows; /* in the batch; with any keys */
} StepWork;

/* The CPU back end, watched, and with a stand-in for a CUDA graph if that is asked for. */
static struct {
    const Backend *cpu;
    void (*queue)(void *context);
    void *context;
    int32_t captures, steps, steps_at_first_wait;
    StepWork work[MOST_TOKENS];
} watch;

static void watch_attention(Device *device, const CachedAttention *op) {
    watch.cpu->finish(device);
    StepWork work = {op->groups * op->group_size, 0};
    for (int32_t group = 0; group < op->groups; group++)
        work.attending_rows += op->k_begin[group] < op->k_end[group] ? op->group_size : 0;
    StepWork *noted = &watch.work[watch.steps];
    CHECK(noted->rows == 0 || memcmp(noted, &work, sizeof work) == 0); /* in every attention */
    *noted = work;
    watch.cpu->cached_attention(device, op);
}

static void watch_step(Device *device, const SearchStep *op) {
    watch.steps += op->advances;
    watch.cpu->search_step(device, op);
}

static void watch_await(Device *device, Event *event) {
    if (!watch.steps_at_first_wait)
        watch.steps_at_first_wait = watch.steps;
    watch.cpu->await(device, event);
}

static void pretend_to_capture(Device *device, void (*queue)(void *context), void *context) {
    watch.captures++;
    watch.queue = queue;
    watch.context = context;
}

static void pretend_to_replay(Device *device) {
    watch.queue(watch.context);
}

/* Generates for MANY sources, of which two in three end at the first step. The others end at the
 * fourth. */
static void watch_generation(bool has_graphs) {
    ModelFixture *fixture = model_fixture_new((ModelCase){FIXTURE_GATED_T5, NULL}, DTYPE_F32);
    Generator generator = generator_for(fixture, 1);
    generator.search.rules.no_repeat_ngram_size = 1;
    generator.search.rules.min_tokens = MOST_TOKENS;
    const Outputs free_run = generate_with(generator, fixture->examples, FIXTURE_EXAMPLES);
    const int slow = free_run.ids[1][0] != free_run.ids[0][0] ? 1 : 2;
    const int32_t ends[] = {free_run.ids[0][0], free_run.ids[slow][3]};
    generator.search.rules.min_tokens = 0;
    generator.search.end_ids = (TokenList){ends, COUNT_OF(ends)};

    memset(&watch, 0, sizeof watch);
    watch.cpu = fixture->device->backend;
    Backend backend = *watch.cpu;
    backend.cached_attention = watch_attention;
    backend.search_step = watch_step;
    backend.await = watch_await;
    backend.capture = has_graphs ? pretend_to_capture : NULL;
    backend.replay = pretend_to_replay;
    fixture->device->backend = &backend;
    generator.weights_stay = true;
    generator.staging = xmalloc(
        (size_t)generate_staging_bytes(fixture->model, generator.search, MANY, FIXTURE_LONGEST));
    Example examples[MANY];
    int32_t ids[MANY][MOST_TOKENS], lengths[MANY];
    for (int i = 0; i < MANY; i++)
        examples[i] = fixture->examples[i % 3 == 1 ? slow : 0];
    CHECK(generator_run(&generator, examples, MANY, (int32_t *)ids, lengths));
    for (int i = 0; i < MANY; i++) {
        CHECK_INT(lengths[i], i % 3 == 1 ? 4 : 1);
        CHECK(memcmp(ids[i], free_run.ids[i % 3 == 1 ? slow : 0],
                     (size_t)lengths[i] * sizeof **ids) == 0);
    }
    fixture->device->backend = watch.cpu;
    free(generator.staging);
    model_fixture_free(fixture);
}

static void check_work(const StepWork *expected, int32_t steps) {
    CHECK_INT(watch.steps, steps);
    for (int32_t step = 0; step < steps; step++) {
        CHECK_INT(watch.work[step].rows, expected[step].rows);
        CHECK_INT(watch.work[step].attending_rows, expected[step].attending_rows);
    }
}

TEST(without_a_graph_finished_sources_leave_at_once) {
    watch_generation(false);
    check_work((StepWork[]){{120, 120}, {40, 40}, {40, 40}, {40, 40}}, 4);
    CHECK_INT(watch.steps_at_first_wait, 1);
}

TEST(with_a_graph_the_host_is_a_step_ahead_and_finished_sources_leave_a_step_later) {
    watch_generation(true);
    check_work((StepWork[]){{120, 120}, {120, 40}, {40, 40}, {40, 40}, {40, 0}}, 5);
    CHECK_INT(watch.steps_at_first_wait, 2);
    CHECK_INT(watch.captures, 2);
}
