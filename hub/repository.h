/* One revision of a model or a data set in the Hugging Face cache, which is filled from the hub on
 * demand. The layout and the locks are those of huggingface_hub, so that the two can share a cache:
 *
 *     models--OWNER--NAME/blobs/HASH                a file's bytes
 *                         refs/REVISION             the commit that a branch or tag stands for
 *                         snapshots/COMMIT/FILE     a link to a blob
 *                         .no_exist/COMMIT/FILE     an absence mark: the commit has no such file
 *     .locks/models--OWNER--NAME/HASH.lock
 *
 * A data set's folders start with "datasets--" instead. Whatever a server sends is checked to be a
 * plain name before it becomes part of a path. */
#pragma once

#include "hub/curl.h"

enum { MOST_REVISION_PARTS = 8 };

/* Borrows `name` and `revision`, and owns its other strings. */
typedef struct {
    const char *name, *revision;
    bool is_dataset;
    char *cache, *folder, *locks;
    char *commit, *snapshot; /* NULL until the commit is known */
    bool offline;            /* the hub is never asked */
    bool retries;     /* a question to the hub is repeated if it fails for a passing reason */
    bool unreachable; /* the last failure was that the hub would not say what it has */
} Repository;

typedef enum {
    FILE_PRESENT, /* it is in the snapshot */
    FILE_ABSENT,  /* the commit has no such file */
    FILE_UNKNOWN, /* only the hub could tell */
    FILE_FAILED,  /* the Error says why */
} FileState;

/* Whether `path` consists of at most `most_parts` plain names with slashes between them. */
bool is_plain_path(const char *path, int most_parts);

/* Whether `path` stays inside the folder that it starts from, and has no control characters. */
bool is_inner_path(const char *path);

/* `name` and `revision` must be plain paths, and `cache_dir` may be NULL. They use no network. */
Repository repository_open(const char *name, const char *revision, const char *cache_dir);
Repository repository_open_dataset(const char *name, const char *revision, const char *cache_dir);
void repository_close(Repository *repository);

/* What the cache knows of `file`, which must be an inner path. */
FileState repository_look(const Repository *repository, const char *file);

/* Takes `commit`, which a server has named and may be NULL, as the one that the revision stands
 * for, unless that is known already. */
MUST_CHECK bool repository_record_commit(Repository *repository, const char *commit, Error *error);

/* Fills `error` and returns false if the reply refuses the whole repository or revision. */
MUST_CHECK bool repository_check_access(const Repository *repository, const HttpReply *reply,
                                        Error *error);

/* Downloads `file` unless the cache has it or the repository is offline. It asks the hub even if
 * the file has an absence mark, and removes a mark that turns out to be wrong. */
MUST_CHECK FileState repository_fetch(Repository *repository, const char *file, Error *error);
