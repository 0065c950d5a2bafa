/* One revision of one model in the Hugging Face cache, which is filled from the hub on demand.
 * The layout and the locks are those of huggingface_hub, so that the two can share a cache:
 *
 *     models--OWNER--NAME/blobs/HASH                a file's bytes
 *                         refs/REVISION             the commit that it stands for
 *                         snapshots/COMMIT/FILE     a link to a blob
 *                         .no_exist/COMMIT/FILE     the commit has no such file
 *     .locks/models--OWNER--NAME/HASH.lock
 *
 * Whatever a server sends is checked to be a plain name before it becomes part of a path. */
#pragma once

#include "base/error.h"

/* Owns its strings, but for `name` and `revision`. */
typedef struct {
    const char *name, *revision;
    char *folder, *locks;
    char *commit, *snapshot; /* NULL until the commit is known */
    bool offline;
    bool unreachable; /* the last failure was that the hub gave no useful answer */
} Repository;

typedef enum {
    FILE_PRESENT, /* in the snapshot */
    FILE_ABSENT,
    FILE_UNKNOWN, /* only the hub could tell */
    FILE_FAILED,
} FileState;

/* Whether `path` is `most_parts` or fewer plain names, with slashes between. */
bool is_plain_path(const char *path, int most_parts);

/* `name` and `revision` must be plain paths. Touches no network. `cache_dir` may be NULL. */
Repository repository_open(const char *name, const char *revision, const char *cache_dir);
void repository_close(Repository *repository);

/* `file` must be a plain name. The first looks only at the cache; the second also asks the hub,
 * unless `offline`, and downloads. */
FileState repository_look(const Repository *repository, const char *file);
MUST_CHECK FileState repository_fetch(Repository *repository, const char *file, Error *error);
