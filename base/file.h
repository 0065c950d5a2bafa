/* Files and folders. A file that cannot be opened for reading is bad input; any other failure is
 * the machine's. */
#pragma once

#include <stdio.h>

#include "base/error.h"

/* Returns `path` with the user's home folder in place of a leading "~/". The caller frees it. */
char *path_expand_home(const char *path);

bool file_exists(const char *path);
bool folder_exists(const char *path);
/* A folder that does not exist counts as empty. */
bool folder_is_empty(const char *path);
/* Creates the folder, and any of its parents that are missing. */
MUST_CHECK bool folder_create(const char *path, Error *error);

/* Opens a regular file for reading and gives its size. The caller closes `*descriptor`. */
MUST_CHECK bool file_open(const char *path, int *descriptor, int64_t *size, Error *error);

/* Each transfers all of `bytes`, or returns false with errno set, to EIO if the file ends early.
 * Any thread may call them. */
MUST_CHECK bool file_read_at(int descriptor, void *to, int64_t bytes, int64_t offset);
MUST_CHECK bool file_write_at(int descriptor, const void *from, int64_t bytes, int64_t offset);

/* A whole file, mapped read-only. To read text, use base/text.h. */
typedef struct {
    const unsigned char *bytes;
    int64_t size;
} Mapping;

/* If the file later shrinks or its disk fails, reading the mapping ends the program with a message
 * and EXIT_FAILED. */
MUST_CHECK bool file_map(const char *path, Mapping *mapping, Error *error);
/* The same for a file that is open, and that may be closed afterwards. */
MUST_CHECK bool file_map_descriptor(int descriptor, int64_t size, const char *path,
                                    Mapping *mapping, Error *error);
void file_unmap(Mapping *mapping);

/* Opens /dev/null in the place of any standard stream that is closed. Otherwise the next file to be
 * opened would get its descriptor, and be filled with messages. Call it first. */
void standard_streams_reserve(void);

/* A file that appears whole or not at all. It is written beside its path, synced and renamed, so it
 * replaces a link at that path and never writes through one. Write to `stream` freely, as
 * draft_commit reports any write that failed. If the process ends first, the draft is removed. */
typedef struct {
    FILE *stream;
    char *path, *temporary;
} Draft;

MUST_CHECK bool draft_open(Draft *draft, const char *path, Error *error);
/* This frees the draft, even when it fails. */
MUST_CHECK bool draft_commit(Draft *draft, Error *error);
void draft_discard(Draft *draft);

/* Whether a file's name is one that draft_open gives. */
bool draft_has_name(const char *name);

/* Removes the drafts in `folder` that killed processes left. Version 0.1 called a draft
 * NAME.partial-PID, as a user might, so such a file goes only if `is_ours` accepts NAME. */
void drafts_remove_abandoned(const char *folder, bool (*is_ours)(const char *name));

/* These write through a draft. */
MUST_CHECK bool file_write(const char *path, const void *bytes, size_t size, Error *error);
MUST_CHECK bool file_copy(const char *from, const char *to, Error *error);

/* Opens a file to append after its first `kept` bytes (all, for INT64_MAX), creating it if need be.
 * A link, hard or symbolic, is first replaced by a copy, so that the file behind it does not
 * change. The caller closes the stream; NULL on error. */
FILE *file_continue(const char *path, int64_t kept, Error *error);

/* A file in TMPDIR that has no name there, so it is gone however the process ends. Until it is
 * closed, this process can open it again by `path`. */
typedef struct {
    FILE *stream;
    char path[32];
} TemporaryFile;

MUST_CHECK bool temporary_file_open(TemporaryFile *file, Error *error);
/* Also flushes the stream, and reports any earlier write to it that failed. */
MUST_CHECK bool temporary_file_append(TemporaryFile *file, const void *bytes, size_t size,
                                      Error *error);
void temporary_file_close(TemporaryFile *file); /* takes zeros */
