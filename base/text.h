/* Text files as people save them: plain or gzipped; UTF-8 with or without a byte-order mark, or
 * UTF-16. What comes out is always valid UTF-8; anything else is refused with its line. */
#pragma once

#include "base/error.h"

/* The whole file, with a '\0' after its `*length` bytes, or NULL. The caller frees it. */
char *text_read(const char *path, size_t *length, Error *error);

/* A file read a line at a time, in memory bounded by its longest line. */
typedef struct LineReader LineReader;

typedef struct {
    const char *text; /* without its "\n" or "\r\n"; ends in '\0'; valid until the next line */
    size_t length;
    int64_t number; /* from 1 */
} Line;

typedef enum { READ_ONE, READ_END, READ_ERROR } ReadResult;

LineReader *lines_open(const char *path, Error *error); /* NULL on error; free with lines_close */
MUST_CHECK ReadResult lines_next(LineReader *reader, Line *line, Error *error);
void lines_close(LineReader *reader);
