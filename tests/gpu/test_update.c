/* The GPU's optimizers give the host's bits. Every failing case is printed. */
#include <float.h>
#include <math.h>

#include "backend/host/update.h"
#include "base/alloc.h"
#include "base/random.h"
#include "tests/support/check.h"
#include "tests/support/gpu.h"
#include "tests/support/update_fixture.h"

/* Two steps, then one that overflows. Returns whether all three agree. */
static bool agrees(Device *device, UpdateOptions options) {
    UpdateFixture fixtures[2] = {update_fixture_new(options), update_fixture_new(options)};
    fixtures[0].options.device = device;
    const char *difference = NULL;
    while (fixtures[0].steps < 3 && !difference) {
        for (UpdateFixture *fixture = fixtures; fixture < fixtures + 2; fixture++) {
            update_fixture_draw_gradient(fixture);
            if (fixture->steps == 2)
                dtype_from_floats(options.gradient_type,
                                  &(float){options.in_place ? NAN : INFINITY},
                                  fixture->arrays[FIXTURE_GRADIENT], 1);
            update_fixture_step(fixture);
            if (fixture->steps == 3) /* a NaN's bits are the processor's own */
                *(double *)fixture->arrays[FIXTURE_SQUARES] = 0;
        }
        difference = update_fixture_difference(&fixtures[0], &fixtures[1]);
    }
    if (difference)
        printf("%s, step %d: %s\n", update_fixture_describe(&options), (int)fixtures[0].steps,
               difference);
    update_fixture_free(&fixtures[0]);
    update_fixture_free(&fixtures[1]);
    return !difference;
}

TEST(each_rule_gives_the_hosts_bits) {
    Device *device = open_gpu();
    int failures = 0;
    for (RuleKind kind = RULE_ADAM; kind <= RULE_ADAGRAD; kind++) {
        for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++) {
            UpdateOptions options = update_fixture_options(kind, type);
            for (options.values = 0; options.values < VALUES_COUNT; options.values++) {
                options.in_place = (type + options.values) % 3 == 1;
                options.run_length = (type + options.values) % 3 == 2 ? 3 : 0;
                failures += !agrees(device, options);
            }
            options = update_fixture_options(kind, type); /* as after accumulating */
            options.gradient_type = DTYPE_F32;
            options.settings.eps_inside_sqrt = true;
            failures += !agrees(device, options);
        }
        for (int i = 0; rule_moments(kind) > 0 && i < 2 * VALUES_COUNT; i++) {
            UpdateOptions options = update_fixture_options(kind, (DType)(i % 3));
            options.settings.moment_type = i < VALUES_COUNT ? DTYPE_BF16 : DTYPE_INT8;
            options.values = (Values)(i % VALUES_COUNT);
            options.run_length = i % 2 * 3;
            failures += !agrees(device, options);
        }
    }
    device_close(device);
    CHECK(fflush(stdout) == 0);
    CHECK_INT(failures, 0);
}

/* Of the products just under FLT_MIN, some are lost if a processor flushes before it rounds, and
 * others survive if it rounds to a denormal's fewer bits. */
TEST(moments_decay_to_zero_as_on_the_host) {
    enum { COUNT = 4 };
    Device *device = open_gpu();
    struct Block {
        float gradient[COUNT], master[COUNT], moments[2][COUNT];
        Chunk chunk;
        GradStats grad_stats;
    } *gpu = device->backend->allocate(device, sizeof *gpu);
    CHECK(gpu);
    int rounded_up = 0, flushed = 0;
    for (uint64_t trial = 0; trial < 200; trial++) {
        const float beta = (float)(0.5 + 0.4 * random_unit(random_at(1, trial)));
        struct Block host = {.chunk = {.count = COUNT}}, got;
        float moment = nextafterf(nextafterf(FLT_MIN / beta, 0), 0);
        for (int i = 0; i < COUNT; i++) {
            const double shortfall = 1 - (double)moment * beta / FLT_MIN;
            rounded_up += shortfall > 0 && shortfall < 0x1p-25;
            flushed += shortfall > 0x1p-25 && shortfall < 0x1p-24;
            host.moments[0][i] = -moment;
            host.moments[1][i] = moment;
            moment = nextafterf(moment, 1);
        }
        device_copy(device, STREAM_COMPUTE, gpu, &host, sizeof host);
        Update updates[2];
        for (int i = 0; i < 2; i++) {
            struct Block *block = i ? gpu : &host;
            updates[i] = (Update){.rule = {.kind = RULE_ADAMW, .keep = {beta, beta}, .eps = 1},
                                  .run = {&block->chunk, 1},
                                  .grad_stats = &block->grad_stats,
                                  .gradient_type = DTYPE_F32,
                                  .gradient = block->gradient,
                                  .master = block->master,
                                  .moment_type = DTYPE_F32,
                                  .moments = {block->moments[0], block->moments[1]}};
        }
        op_update(device, &updates[1]);
        device_copy(device, STREAM_COMPUTE, &got, gpu, sizeof got);
        device_finish(device);
        host_update(&updates[0]);
        for (int i = 0; i < 2 * COUNT; i++)
            CHECK_NEAR(got.moments[i / COUNT][i % COUNT], host.moments[i / COUNT][i % COUNT], 0);
    }
    CHECK(rounded_up > 20 && flushed > 20);
    device->backend->release(device, gpu);
    device_close(device);
}

TEST(the_gradient_check_of_many_chunks_is_the_hosts) {
    Device *device = open_gpu();
    struct Block {
        double squares[400003], loss, loss_scale;
        GradStats grad_stats;
    } *host = NEW(struct Block, 1), *gpu = device->backend->allocate(device, sizeof *gpu);
    CHECK(gpu);
    for (int i = 0; i < COUNT_OF(host->squares); i++)
        host->squares[i] = exp(20 * random_unit(random_at(1, (uint64_t)i)));

    const int64_t counts[] = {0, 1, 1023, 10000, COUNT_OF(host->squares)};
    for (int c = 0; c < COUNT_OF(counts); c++) {
        GradStats got;
        host->loss = host->loss_scale = 3;
        device_copy(device, STREAM_COMPUTE, gpu, host, sizeof *host);
        op_grad_check(device, &(GradCheck){gpu->squares, counts[c], &gpu->loss, &gpu->loss_scale, 1,
                                           &gpu->grad_stats});
        device_copy(device, STREAM_COMPUTE, &got, &gpu->grad_stats, sizeof got);
        device_finish(device);
        host_grad_check(&(GradCheck){host->squares, counts[c], &host->loss, &host->loss_scale, 1,
                                     &host->grad_stats});
        CHECK_NEAR(got.norm, host->grad_stats.norm, 0);
        CHECK_NEAR(got.factor, host->grad_stats.factor, 0);
        CHECK(got.loss == 3 && !got.skip);
    }
    device->backend->release(device, gpu);
    free(host);
    device_close(device);
}
