/* What the host optimizer promises beyond its formulas: the same bits, and no stray write. */
#define FLUSH_IN_SOFTWARE 1 /* here, to compare with the processor's own flushing */
#include "backend/update_math.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "backend/host/update.h"
#include "base/alloc.h"
#include "base/random.h"
#include "base/system/threads.h"
#include "tests/support/check.h"
#include "tests/support/update_fixture.h"

#define EACH_RULE(kind) for (RuleKind kind = RULE_ADAM; (kind) <= RULE_ADAGRAD; (kind)++)

static const char *const PATHS[] = {"portable", "avx2", "avx512"};

static void check_same(const UpdateFixture *got, const UpdateFixture *want) {
    const char *difference = update_fixture_difference(got, want);
    if (difference)
        FAIL("%s, on %s: %s", update_fixture_describe(&got->options), host_simd_name(), difference);
}

TEST(paths_and_runs_give_the_same_bits) {
    EACH_RULE(kind) {
        for (Values values = 0; values < VALUES_COUNT; values++) {
            UpdateOptions options = update_fixture_options(kind, (DType)((kind + values) % 3));
            options.values = values;
            CHECK(host_simd_choose("portable"));
            UpdateFixture want = update_fixture_run(options, 2);
            for (int path = 0; path < COUNT_OF(PATHS) && host_simd_choose(PATHS[path]); path++) {
                options.run_length = 1 + 2 * path;
                UpdateFixture got = update_fixture_run(options, 2);
                check_same(&got, &want);
                update_fixture_free(&got);
            }
            update_fixture_free(&want);
        }
    }
}

TEST(the_environment_chooses_the_path) {
    CHECK(setenv("BALLAST_SIMD", "portable", 1) == 0);
    CHECK_TEXT(host_simd_name(), "portable");
}

TEST(an_unknown_path_is_reported) {
    CHECK(setenv("BALLAST_SIMD", "mmx", 1) == 0);
    CHECK(strcmp(host_simd_name(), "mmx") != 0);
    CHECK_HOLDS(test_stderr(), "BALLAST_SIMD=mmx");
}

static uint64_t digest_of_every_rule(void) {
    uint64_t digest = 0;
    EACH_RULE(kind) {
        UpdateFixture fixture = update_fixture_run(update_fixture_options(kind, DTYPE_BF16), 2);
        for (int64_t i = 0; i < fixture.span.count; i++)
            digest = random_mix(digest + ((const uint32_t *)fixture.arrays[FIXTURE_MASTER])[i]);
        update_fixture_free(&fixture);
    }
    return digest;
}

/* A process has one pool, so the other count needs a process of its own. */
TEST(thread_counts_give_the_same_bits) {
    uint64_t *alone =
        mmap(NULL, sizeof *alone, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(alone != MAP_FAILED);
    const pid_t child = fork();
    CHECK(child >= 0);
    CHECK(setenv("BALLAST_THREADS", child == 0 ? "1" : "5", 1) == 0);
    const uint64_t digest = digest_of_every_rule();
    if (child == 0) {
        *alone = digest;
        _exit(0);
    }
    CHECK_INT(waitpid(child, NULL, 0), child);
    CHECK_INT(threads_count(), 5);
    CHECK_INT(digest, *alone);
}

static bool in_a_tensor(const Span *span, int64_t i) {
    for (const Tensor *t = span->tensors; t < span->tensors + span->tensor_count; t++)
        if (i >= t->offset && i < t->offset + t->rows * t->columns)
            return true;
    return false;
}

/* The weights are the finite master weights rounded, and the gaps are as they started. */
static void check_results(const UpdateFixture *fixture) {
    const DType type = fixture->options.type;
    const float *master = fixture->arrays[FIXTURE_MASTER];
    const void *weights =
        fixture->arrays[fixture->options.in_place ? FIXTURE_GRADIENT : FIXTURE_WEIGHTS];
    for (int64_t i = 0; i < fixture->span.count; i++) {
        uint32_t want = UINT32_MAX;
        if (in_a_tensor(&fixture->span, i)) {
            if (!isfinite(master[i]))
                FAIL("%s: weight %lld is not finite", update_fixture_describe(&fixture->options),
                     (long long)i);
            dtype_from_floats(type, &master[i], &want, 1);
        } else {
            for (FixtureArray a = FIXTURE_MASTER; a <= FIXTURE_SECOND_MOMENT; a++)
                CHECK_INT(((const uint32_t *)fixture->arrays[a])[i], UINT32_MAX);
        }
        CHECK(memcmp(dtype_at(type, weights, i), &want, (size_t)dtype_size(type)) == 0);
    }
}

TEST(weights_are_finite_and_rounded_and_gaps_are_left) {
    EACH_RULE(kind) {
        for (Values values = 0; values < VALUES_COUNT; values++) {
            UpdateOptions options = update_fixture_options(kind, DTYPE_BF16);
            options.values = values;
            options.type = (DType)((kind + values) % 3);
            UpdateFixture fixture = update_fixture_run(options, 3);
            check_results(&fixture);
            update_fixture_free(&fixture);
        }
    }
}

TEST(weights_may_overwrite_the_gradient) {
    EACH_RULE(kind) {
        UpdateOptions options = update_fixture_options(kind, (DType)(kind % 3));
        UpdateFixture apart = update_fixture_run(options, 2);
        options.in_place = true;
        UpdateFixture in_place = update_fixture_run(options, 2);
        check_results(&in_place);
        CHECK(memcmp(in_place.arrays[FIXTURE_MASTER], apart.arrays[FIXTURE_MASTER],
                     (size_t)apart.bytes[FIXTURE_MASTER]) == 0);
        update_fixture_free(&apart);
        update_fixture_free(&in_place);
    }
}

TEST(a_gradient_that_is_not_finite_changes_nothing) {
    EACH_RULE(kind) {
        const UpdateOptions options = update_fixture_options(kind, DTYPE_F16);
        UpdateFixture before = update_fixture_run(options, 1),
                      after = update_fixture_run(options, 1);
        const float bad = kind % 2 ? NAN : -INFINITY;
        update_fixture_draw_gradient(&after);
        dtype_from_floats(DTYPE_F16, &bad,
                          dtype_at(DTYPE_F16, after.arrays[FIXTURE_GRADIENT], 77044), 1);
        update_fixture_step(&after);

        const GradStats *grad_stats = after.arrays[FIXTURE_GRAD_STATS];
        CHECK(grad_stats->skip && isinf(grad_stats->norm));
        CHECK(grad_stats->loss == 2.5 && *(const double *)after.arrays[FIXTURE_LOSS] == 0);
        for (FixtureArray a = FIXTURE_MASTER; a <= FIXTURE_FACTORS; a++)
            CHECK(memcmp(after.arrays[a], before.arrays[a], (size_t)after.bytes[a]) == 0);
        for (int64_t i = 0; i < after.bytes[FIXTURE_SCRATCH]; i++)
            CHECK_INT(((const uint8_t *)after.arrays[FIXTURE_SCRATCH])[i], 0xff);
        update_fixture_free(&before);
        update_fixture_free(&after);
    }
}

TEST(without_a_gradient_only_tensors_that_decay_move) {
    EACH_RULE(kind) {
        UpdateOptions options = update_fixture_options(kind, DTYPE_F32);
        options.settings.eps = 0; /* which must not make 0 / 0 */
        UpdateFixture start = update_fixture_new(options), fixture = update_fixture_new(options);
        update_fixture_draw_gradient(&fixture);
        memset(fixture.arrays[FIXTURE_GRADIENT], 0, (size_t)fixture.bytes[FIXTURE_GRADIENT]);
        update_fixture_step(&fixture);
        const float *was = start.arrays[FIXTURE_MASTER], *is = fixture.arrays[FIXTURE_MASTER];
        for (const Tensor *t = fixture.span.tensors;
             t < fixture.span.tensors + fixture.span.tensor_count; t++)
            for (int64_t i = t->offset; i < t->offset + t->rows * t->columns; i++)
                CHECK(t->decays ? (is[i] - was[i]) * was[i] < 0 : is[i] == was[i]);
        update_fixture_free(&start);
        update_fixture_free(&fixture);
    }
}

TEST(denormals_leave_the_state_and_the_callers_mode_is_kept) {
    EACH_RULE(kind) {
        UpdateOptions options = update_fixture_options(kind, DTYPE_F32);
        options.values = VALUES_TINY;
        options.run_length = 1; /* so this thread does the work */
        UpdateFixture fixture = update_fixture_run(options, 1);
        for (int a = FIXTURE_MASTER; a <= FIXTURE_MASTER + rule_moments(kind); a++)
            for (int64_t i = 0; i < fixture.span.count; i++)
                CHECK(fpclassify(((const float *)fixture.arrays[a])[i]) != FP_SUBNORMAL);
        update_fixture_free(&fixture);
    }
    const volatile float least = FLT_MIN;
    CHECK(least / 2 > 0);
}

#ifdef __x86_64__
/* Returns whether rounding to a denormal and then flushing would have given another product. */
static bool check_flushing(float a, float b) {
    const volatile float x = a, y = b;
    const volatile float want[] = {exact_add(flush_denormal(a), flush_denormal(b)),
                                   exact_mul(flush_denormal(a), flush_denormal(b)),
                                   exact_div(flush_denormal(a), flush_denormal(b)),
                                   flush_denormal(a * b)};
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    const volatile float got[] = {x + y, x * y, x / y};
    _mm_setcsr(mode);
    for (int i = 0; i < COUNT_OF(got); i++)
        if ((got[i] != want[i] || !signbit(got[i]) != !signbit(want[i])) && !isnan(got[i]))
            FAIL("operation %d on %a and %a: %a, not %a", i, a, b, got[i], want[i]);
    return flush_denormal(a) == a && flush_denormal(b) == b && want[3] != got[1];
}

/* A GPU other than Hopper flushes with the same source as this file does. */
TEST(software_flushes_as_x86_does) {
    int near_misses = 0;
    for (uint64_t i = 0; i < 20000; i++) {
        const double significand = i % 16 ? 1 + random_unit(random_at(1, i)) : 1;
        const float b = (float)ldexp(i % 3 ? significand : -significand, (int)(i % 131) - 128);
        /* Pairs whose sum, product and quotient are about FLT_MIN. */
        const float pairs[][2] = {{FLT_MIN - b, b}, {FLT_MIN / b, b}, {FLT_MIN / b, 1 / b}};
        for (int p = 0; p < COUNT_OF(pairs); p++) {
            float a = nextafterf(nextafterf(pairs[p][0], 0), 0);
            for (int step = 0; step < 4; step++) {
                near_misses += check_flushing(a, pairs[p][1]);
                a = nextafterf(a, copysignf(INFINITY, a));
            }
        }
    }
    CHECK(near_misses > 100);
}
#endif

static void check_accumulate(const UpdateFixture *fixture, bool add) {
    const DType type = fixture->options.gradient_type;
    const int64_t count = fixture->span.count;
    const float *before = fixture->arrays[FIXTURE_MASTER];
    float *sum = NEW(float, count), *want = NEW(float, count);
    memcpy(sum, before, (size_t)fixture->bytes[FIXTURE_MASTER]);
    dtype_to_floats(type, fixture->arrays[FIXTURE_GRADIENT], want, count);
    for (int64_t i = 0; i < count; i++)
        want[i] = !in_a_tensor(&fixture->span, i) ? before[i] : add ? before[i] + want[i] : want[i];

    const ChunkRun run = {fixture->arrays[FIXTURE_CHUNKS], fixture->chunk_count, 0};
    double *squares = NEW(double, run.count), *want_squares = fixture->arrays[FIXTURE_SQUARES];
    host_accumulate(&(Accumulate){run, type, fixture->arrays[FIXTURE_GRADIENT], sum, add, squares});
    host_square_sums(&(SquareSums){run, DTYPE_F32, want, want_squares});
    CHECK(memcmp((void *)sum, (void *)want, (size_t)fixture->bytes[FIXTURE_MASTER]) == 0);
    for (int c = 0; c < run.count; c++)
        CHECK(squares[c] == want_squares[c]);
    free(sum);
    free(want);
    free(squares);
}

TEST(accumulating_is_a_plain_add_that_keeps_denormals) {
    for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++) {
        UpdateOptions options = update_fixture_options(RULE_ADAMW, type);
        options.values = VALUES_TINY;
        UpdateFixture fixture = update_fixture_new(options);
        update_fixture_draw_gradient(&fixture);
        for (int path = 0; path < COUNT_OF(PATHS) && host_simd_choose(PATHS[path]); path++) {
            check_accumulate(&fixture, false);
            check_accumulate(&fixture, true);
        }
        update_fixture_free(&fixture);
    }
}

TEST(the_gradient_check_unscales_and_clips) {
    enum { COUNT = 2500 };
    double squares[COUNT], loss = 7;
    for (int i = 0; i < COUNT; i++)
        squares[i] = 64;
    GradStats grad_stats;
    GradCheck grad_check = {
        squares, COUNT, &loss, .loss_scale = &(double){8}, .clip = 0, .grad_stats = &grad_stats};
    host_grad_check(&grad_check);
    CHECK(grad_stats.norm == 50 && grad_stats.factor == 0.125f && !grad_stats.skip);
    CHECK(grad_stats.loss == 7 && loss == 0);
    grad_check.clip = 2;
    host_grad_check(&grad_check);
    CHECK(grad_stats.norm == 50 && grad_stats.factor == (float)(0.125 * 2 / 50.000001));
}
