#include "tests/support/runs/ranks.h"

#include <glob.h>
#include <spawn.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "zero/comm/rendezvous.h"

Command command_start(const char *name, int seconds, const char *format, ...) {
    char *text;
    va_list args;
    va_start(args, format);
    CHECK(vasprintf(&text, format, args) >= 0);
    va_end(args);
    (void)fprintf(stderr, "%s: %s\n", name, text);
    CHECK(setenv("TRAIN", program_path(), true) == 0);
    const char *line = test_format("exec timeout -k 3 %d env %s </dev/null >../%s.out 2>../%s.err",
                                   seconds, text, name, name);
    free(text);
    pid_t child;
    char *const argv[] = {"sh", "-c", (char *)line, NULL};
    CHECK_ERRNO(posix_spawnp(&child, "sh", NULL, NULL, argv, environ));
    return (Command){child, name};
}

Outcome command_wait(Command command) {
    const int status = program_wait(command.process);
    return (Outcome){status, read_text(test_format("../%s.out", command.name)),
                     read_text(test_format("../%s.err", command.name))};
}

Outcome command_ok(Command command) {
    const Outcome outcome = command_wait(command);
    if (outcome.status)
        FAIL("%s: exit status %d:\n%s%s", command.name, outcome.status, outcome.out, outcome.err);
    return outcome;
}

const char *mpirun(int count) {
    static const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,vader"},
        {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"BALLAST_THREADS", "1"},
        /* MPI leaks memory, in plug-ins that it has unloaded. */
        {"LSAN_OPTIONS", "detect_leaks=0"},
    };
    static bool found;
    if (!found && command_wait(command_start("which", 60, "mpirun --version")).status != 0)
        test_skip("there is no mpirun");
    found = true;
    for (int i = 0; i < COUNT_OF(settings); i++)
        CHECK(setenv(settings[i][0], settings[i][1], false) == 0);
    return test_format("mpirun -n %d", count);
}

void await_training(const char *folder) {
    const char *path = test_format("%s/log.jsonl", folder);
    struct stat log;
    for (const double end = clock_seconds() + 120; stat(path, &log) != 0 || log.st_size == 0;) {
        CHECK(clock_seconds() < end);
        sleep_seconds(0.02);
    }
}

/* Returns whether a process's file in /proc has the entry `wanted`. Its entries end with `end`. */
static bool has_entry(const char *process, const char *file, int end, const char *wanted) {
    FILE *stream = fopen(test_format("%s/%s", process, file), "re");
    char *entry = NULL;
    bool found = false;
    ssize_t length;
    for (size_t room = 0;
         stream && !found && (length = getdelim(&entry, &room, end, stream)) > 0;) {
        entry[length - 1] = '\0';
        found = strcmp(entry, wanted) == 0;
    }
    free(entry);
    CHECK(!stream || fclose(stream) == 0);
    return found;
}

int find_process(const char *name, const char *variable) {
    struct stat here, there;
    glob_t all;
    CHECK(stat(".", &here) == 0 && glob("/proc/[0-9]*", 0, NULL, &all) == 0);
    int found = 0;
    for (size_t i = 0; i < all.gl_pathc && !found; i++) {
        const char *path = all.gl_pathv[i];
        const int process = (int)strtol(path + strlen("/proc/"), NULL, 10);
        if (process != getpid() && stat(test_format("%s/cwd", path), &there) == 0 &&
            there.st_dev == here.st_dev && there.st_ino == here.st_ino &&
            has_entry(path, "comm", '\n', name) &&
            (!variable || has_entry(path, "environ", '\0', variable)))
            found = process;
    }
    globfree(&all);
    return found;
}

void check_none_left(const char *name, double seconds) {
    for (const double end = clock_seconds() + seconds; find_process(name, NULL);
         sleep_seconds(0.05))
        if (clock_seconds() > end)
            FAIL("process %d is still there", find_process(name, NULL));
}

int count_of(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

void check_planned_traffic(const char *folder, int steps) {
    const Json *report = parse_json(read_text(test_format("%s/memory.json", folder)));
    JSON_EACH(rank, json_at(report, "ranks")) {
        CHECK(number_at(rank, "device.peak") <= number_at(rank, "device.planned"));
        CHECK(number_at(rank, "host.peak") <= number_at(rank, "host.planned"));
        CHECK_INT(number_at(rank, "traffic.total"), steps * number_at(rank, "traffic.planned"));
    }
}
