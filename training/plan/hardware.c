#include "training/plan/hardware.h"

#include <math.h>
#include <string.h>

#include "backend/gpu/catalog.h"
#include "base/system/machine.h"
#include "base/system/threads.h"
#include "offload/state_file.h"

/* Left free for what the driver loads later, and for the program's own heap and stacks. */
#define DRIVER_RESERVE (384 * MIB)
#define HOST_RESERVE (64 * MIB)

/* What the CUDA context takes of a GPU that is only planned for. */
#define CONTEXT_BYTES (300 * MIB)

/* A browser or a compositor may grow by this much while a run goes on. */
#define DESKTOP_GPU_ROOM (512 * MIB)
#define DESKTOP_HOST_ROOM (2048 * MIB)

/* The host of a GPU that is only planned for. */
enum { DESKTOP_THREADS = 8, SERVER_THREADS = 16 };

static int64_t free_disk(const char *path) {
    state_files_remove_stale(path);
    const int64_t bytes = machine_free_disk(path);
    return bytes < 0 ? NO_LIMIT / 2 : bytes;
}

static int64_t disk_limit(const MemorySettings *memory) {
    const char *state = memory->optimizer_place == PLACE_DISK ? memory->optimizer_path : NULL;
    const char *weights = memory->weight_place == PLACE_DISK ? memory->weight_path : NULL;
    if (state && weights && strcmp(state, weights) != 0)
        return free_disk(state) + free_disk(weights);
    return state || weights ? free_disk(state ? state : weights) : NO_LIMIT;
}

/* A GPU keeps the kernels that an earlier run in this process has loaded. DRIVER_RESERVE is the
 * room for those, so they still count as free, and a search's later runs plan as they would alone.
 */
static int64_t free_but_for_kernels(int64_t free) {
    static int64_t at_first_plan;
    at_first_plan = at_first_plan ? at_first_plan : free;
    return at_first_plan - free <= DRIVER_RESERVE ? max64(at_first_plan, free) : free;
}

/* What is free in each place, for one rank. */
static Limits free_memory(const Config *config, Device *device, const GpuInfo *gpu, Ranks *ranks) {
    Limits limits = {{NO_LIMIT, NO_LIMIT, NO_LIMIT}, NO_LIMIT};
    int64_t *most = limits.bytes, used, free;
    if (!device) {
        if (gpu)
            most[PLACE_DEVICE] = max64(0, gpu->memory_bytes - CONTEXT_BYTES - DRIVER_RESERVE);
        return limits;
    }
    if (device->backend->usage(device, &used, &free))
        most[PLACE_DEVICE] = max64(0, free_but_for_kernels(free) - DRIVER_RESERVE);
    most[PLACE_HOST] = max64(0, machine_free_memory() - HOST_RESERVE) / ranks->local_count;
    most[PLACE_DISK] = disk_limit(&config->memory);
    if (most[PLACE_DISK] != NO_LIMIT)
        most[PLACE_DISK] /= ranks->local_count;
    if (ranks->control)
        ranks_min(ranks, most, PLACE_COUNT);
    if (device->kind == DEVICE_CPU)
        limits.device_and_host = most[PLACE_HOST];
    return limits;
}

/* Lowers one place's limits to what the config allows. A user who gives a limit has decided how
 * much room to leave, so only without one is `room` left, and then at most an eighth. */
static void set_limit(Hardware *hardware, Place place, int64_t given, int64_t room) {
    int64_t *limit = &hardware->limits.bytes[place];
    *limit = given ? min64(*limit, given) : *limit;
    hardware->comfortable.bytes[place] =
        given || *limit == NO_LIMIT ? *limit : *limit - min64(room, *limit / 8);
}

/* One core of a Xeon moves about 9 GB/s, and one of other processors about 28. */
static bool has_slow_cores(void) {
#ifdef __x86_64__
    return __builtin_cpu_is("intel") && __builtin_cpu_supports("avx512f");
#else
    return false;
#endif
}

/* The speed of host memory cannot be read without timing it, so it follows from the cores, up to
 * what a desktop's two memory channels or a server's share of many can carry. */
static HardwareRates find_rates(const GpuInfo *gpu, bool tf32, int threads, bool slow_cores,
                                int local_ranks) {
    const bool desktop = !gpu || gpu_is_for_desktops(gpu);
    const double host_bytes =
        fmin((slow_cores ? 9e9 : 28e9) * threads, (desktop ? 40e9 : 200e9) / local_ranks);
    return (HardwareRates){.device =
                               gpu ? device_rates_of_gpu(gpu, tf32) : device_rates_of_cpu(threads),
                           .launch_seconds = gpu ? 5e-6 : 0,
                           .link_bytes = gpu ? gpu_link_bandwidth(gpu) : host_bytes / 4,
                           .host_bytes = host_bytes,
                           .host_updates = (slow_cores ? 5e8 : 1.1e9) * threads,
                           .disk_bytes = 2e9 / local_ranks};
}

Hardware hardware_describe(const Config *config, DeviceKind kind, Device *device,
                           const GpuInfo *gpu, Ranks *ranks) {
    Hardware hardware = {.limits = free_memory(config, device, gpu, ranks)};
    GpuInfo h100;
    if (kind == DEVICE_CUDA && !gpu) {
        ASSERT(gpu_catalog_find("H100", &h100, &(Error){0}));
        gpu = &h100;
    }
    const bool desktop = gpu && gpu_is_for_desktops(gpu);
    hardware.comfortable = hardware.limits;
    set_limit(&hardware, PLACE_DEVICE, config->device_memory_limit, desktop ? DESKTOP_GPU_ROOM : 0);
    set_limit(&hardware, PLACE_HOST, config->host_memory_limit, desktop ? DESKTOP_HOST_ROOM : 0);
    const int threads = device ? threads_count() : desktop ? DESKTOP_THREADS : SERVER_THREADS;
    hardware.rates = find_rates(gpu, config->tf32, threads, device ? has_slow_cores() : !desktop,
                                ranks->local_count);
    (void)snprintf(hardware.name, sizeof hardware.name, "%s", gpu ? gpu->name : "CPU");
    if (ranks->control)
        ranks_broadcast(ranks, &hardware, sizeof hardware);
    return hardware;
}
