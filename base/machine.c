#include "base/machine.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/error.h"

#define UNLIMITED INT64_MAX

/* The rest of the first line of folder/name that holds `key` ("" for any), or NULL. */
static char *line_after(const char *folder, const char *name, const char *key) {
    char *path = xformat("%s/%s", folder, name), *rest = NULL, line[4096];
    FILE *file = fopen(path, "re");
    free(path);
    if (!file)
        return NULL;
    while (!rest && fgets(line, sizeof line, file)) {
        const char *found = strstr(line, key);
        if (found)
            rest = xstrndup(found + strlen(key), strcspn(found + strlen(key), "\n"));
    }
    (void)fclose(file); /* it was only read */
    return rest;
}

/* The `index`th number after `key`. "max", a negative number or no file give `otherwise`. */
static int64_t number_after(const char *folder, const char *name, const char *key, int index,
                            int64_t otherwise) {
    char *text = line_after(folder, name, key), *at = text;
    int64_t number = -1;
    for (int i = 0; at && i <= index; i++) {
        char *start = at;
        number = strtoll(start, &at, 10);
        if (at == start)
            number = -1;
    }
    free(text);
    return number < 0 ? otherwise : number;
}

/* A limit binds every group below it, so take the least from our own group up to the root. */
static int64_t least_in_cgroups(const char *proc, const char *root, const char *controller,
                                int64_t (*limit_of)(const char *folder)) {
    char *key = xformat(":%s:", controller);
    char *group = line_after(proc, "self/cgroup", key);
    char *folder = xformat("%s/%s%s", root, controller, group ? group : "");
    int64_t least = UNLIMITED;
    for (char *cut = strchr(folder, '\0'); cut > folder + strlen(root);
         cut = strrchr(folder, '/')) {
        *cut = '\0';
        least = min64(least, limit_of(folder));
    }
    least = min64(least, limit_of(root));
    free(folder);
    free(group);
    free(key);
    return least;
}

/* Cached files count as used, but the kernel drops the idle ones before it kills. */
static int64_t memory_left(const char *folder, const char *limit, const char *used,
                           const char *idle) {
    int64_t most = number_after(folder, limit, "", 0, UNLIMITED);
    int64_t taken =
        number_after(folder, used, "", 0, 0) - number_after(folder, "memory.stat", idle, 0, 0);
    return most == UNLIMITED ? most : max64(0, most - max64(0, taken));
}

static int64_t memory_left_v2(const char *folder) {
    return memory_left(folder, "memory.max", "memory.current", "inactive_file ");
}

static int64_t memory_left_v1(const char *folder) {
    return memory_left(folder, "memory.limit_in_bytes", "memory.usage_in_bytes",
                       "total_inactive_file ");
}

static int64_t quota_cores(const char *folder) {
    int64_t quota = number_after(folder, "cpu.max", "", 0, 0);
    int64_t period = number_after(folder, "cpu.max", "", 1, 0);
    return quota && period ? ceil_div(quota, period) : UNLIMITED;
}

int machine_cores(void) {
    cpu_set_t allowed;
    int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)max64(1,
                      min64(cores, least_in_cgroups("/proc", "/sys/fs/cgroup", "", quota_cores)));
}

int64_t machine_free_memory_under(const char *proc, const char *cgroups) {
    int64_t kib = number_after(proc, "meminfo", "MemAvailable:", 0, -1);
    int64_t bytes = kib < 0 ? sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) : kib * KIB;
    bytes = min64(bytes, least_in_cgroups(proc, cgroups, "", memory_left_v2));
    return min64(bytes, least_in_cgroups(proc, cgroups, "memory", memory_left_v1));
}

int64_t machine_free_memory(void) {
    return machine_free_memory_under("/proc", "/sys/fs/cgroup");
}

int64_t machine_free_disk(const char *path) {
    char *folder = xformat("%s%s", path[0] == '/' ? "/" : "./", path), *cut;
    struct statvfs disk;
    int failed;
    while ((failed = statvfs(folder, &disk)) && errno == ENOENT && (cut = strrchr(folder, '/')))
        *cut = '\0';
    free(folder);
    return failed ? -1 : (int64_t)disk.f_bavail * (int64_t)disk.f_frsize;
}

int64_t machine_peak_resident(void) {
    struct rusage usage;
    CHECK_ERRNO(getrusage(RUSAGE_SELF, &usage) == 0 ? 0 : errno);
    return usage.ru_maxrss * KIB;
}
