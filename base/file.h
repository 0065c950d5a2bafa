/* Files and folders. A file that cannot be opened for reading is bad input; any other failure is
 * the machine's. */
#pragma once

#include <stdio.h>

#include "base/error.h"

/* `path`, with the user's home folder in place of a leading "~/". The caller frees it. */
char *path_expand_home(const char *path);

bool file_exists(const char *path);
bool folder_exists(const char *path);
bool folder_is_empty(const char *path);                        /* true too when it does not exist */
MUST_CHECK bool folder_create(const char *path, Error *error); /* with its parents */

/* Opens a regular file for reading and gives its size. The caller closes `*descriptor`. */
MUST_CHECK bool file_open(const char *path, int *descriptor, int64_t *size, Error *error);

/* All of `bytes` or false, with errno set (EIO at an early end). Safe from any thread. */
MUST_CHECK bool file_read_at(int descriptor, void *to, int64_t bytes, int64_t offset);
MUST_CHECK bool file_write_at(int descriptor, const void *from, int64_t bytes, int64_t offset);

/* A whole file, byte for byte, mapped read-only. base/text.h reads text. */
typedef struct {
    const unsigned char *bytes;
    int64_t size;
} Mapping;

MUST_CHECK bool file_map(const char *path, Mapping *mapping, Error *error);
void file_unmap(Mapping *mapping);

/* A file that appears whole or not at all: it is written beside its path, synced and renamed.
 * Write to `stream` freely; draft_commit reports any write that failed. */
typedef struct {
    FILE *stream;
    char *path, *temporary;
} Draft;

MUST_CHECK bool draft_open(Draft *draft, const char *path, Error *error);
MUST_CHECK bool draft_commit(Draft *draft, Error *error); /* frees the draft, even on failure */
void draft_discard(Draft *draft);

MUST_CHECK bool file_write(const char *path, const void *bytes, size_t size, Error *error);
MUST_CHECK bool file_copy(const char *from, const char *to, Error *error);
