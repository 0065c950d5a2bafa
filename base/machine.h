/* What this process may use of its machine, with the limits of its cgroups applied. */
#pragma once

#include "base/common.h"

int machine_cores(void);

/* Bytes of memory that can still be taken without swapping or being killed. */
int64_t machine_free_memory(void);

/* The same, reading `proc` and `cgroups` in place of /proc and /sys/fs/cgroup. */
int64_t machine_free_memory_under(const char *proc, const char *cgroups);

/* Free bytes on the file system that holds `path`, or would hold it; -1 if that is not known. */
int64_t machine_free_disk(const char *path);

/* The most memory that this process has had resident. */
int64_t machine_peak_resident(void);
