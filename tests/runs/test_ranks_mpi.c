/* The collectives on MPI, against sums that are known. The test starts itself under mpirun. */
#include <stdlib.h>
#include <sys/mman.h>

#include "backend/cpu/cpu.h"
#include "tests/support/runs/ranks.h"
#include "zero/comm/control_channel.h"
#include "zero/comm/mpi.h"

enum { RANKS = 3, LONG = (1 << 21) + 77 }; /* more than goes in one call */

/* Uneven, out of order, one empty, and past what 32 bits can index. */
#define FAR ((int64_t)1 << 32)
static const Range RANGES[RANKS] = {{FAR + 5, LONG}, {FAR, 0}, {FAR, 5}};
static const Range WHOLE = {FAR, LONG + 5};

/* Small whole numbers, which every type adds exactly. */
static void fill(DType type, void *array, Range range, int factor) {
    for (int64_t i = range.first; i < range.first + range.count; i++)
        dtype_from_floats(type, &(float){(float)(i % 13 * factor)}, dtype_at(type, array, i), 1);
}

static void check_filled(DType type, const void *array, Range range, int factor) {
    for (int64_t i = range.first; i < range.first + range.count; i++) {
        float value;
        dtype_to_floats(type, dtype_at(type, array, i), &value, 1);
        CHECK_NEAR(value, (double)(i % 13 * factor), 0);
    }
}

static void try_type(Ranks *ranks, Device *device, DType type) {
    const size_t bytes = (size_t)((WHOLE.first + WHOLE.count) * dtype_size(type));
    void *array = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(array != MAP_FAILED);
    fill(type, array, WHOLE, 1 + ranks->rank);
    ranks_reduce_scatter(ranks, type, array, RANGES);
    int64_t least = 10 - ranks->rank; /* the main thread talks meanwhile */
    ranks_min(ranks, &least, 1);
    CHECK_INT(least, 8);
    device_finish(device);
    check_filled(type, array, RANGES[ranks->rank], 1 + 2 + 3);

    ranks_all_gather(ranks, type, array, RANGES);
    ranks_all_reduce(ranks, type, dtype_at(type, array, WHOLE.first), WHOLE.count);
    device_finish(device);
    check_filled(type, array, WHOLE, RANKS * 6);
    CHECK(munmap(array, bytes) == 0);
}

TEST(sums_and_gathers_in_each_type) {
    Launch launch;
    CHECK_OK(launch_read(&launch, &test_error));
    if (launch.count == 1) {
        char *self = realpath("/proc/self/exe", NULL);
        CHECK(self);
        const Outcome outcome =
            command_ok(command_start("ranks", 120, "%s '%s'", mpirun(RANKS), self));
        free(self);
        CHECK_INT(count_of(outcome.out, "1 passed"), RANKS);
        return;
    }
    launch.patience = 60;
    CHECK_OK(mpi_find_endpoint(&launch, 0, &test_error));
    Ranks ranks = {
        .rank = launch.rank, .count = RANKS, .control = control_open(&launch, 60, &test_error)};
    Device *device = cpu_open();
    CHECK_OK(ranks.control && (ranks.collectives = mpi_open(&ranks, device, &test_error)));
    try_type(&ranks, device, DTYPE_F32);
    try_type(&ranks, device, DTYPE_F16);
    try_type(&ranks, device, DTYPE_BF16);
    control_close(ranks.control);
    ranks.collectives->close(ranks.collectives);
    mpi_finish();
    device_close(device);
}
