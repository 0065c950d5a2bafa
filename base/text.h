/* Text files as people save them: plain or gzipped; UTF-8 with or without a byte-order mark, or
 * UTF-16. What comes out is always valid UTF-8; anything else is refused with its line. */
#pragma once

#include "base/error.h"

/* A file past one of these is refused as soon as that shows. */
#define TEXT_MOST_BYTES (2 * GIB - 1) /* of a file that is read whole, once unpacked */
#define TEXT_MOST_LINE (256 * MIB)    /* of one line from a LineReader */
#define TEXT_MOST_PACKING 500         /* unpacked bytes for each gzipped one, after 64 MiB */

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

/* How many bytes from the start are well-formed UTF-8. */
size_t utf8_valid_length(const char *text, size_t length);

static inline bool is_high_surrogate(uint32_t unit) {
    return unit >> 10 == 0xd800 >> 10;
}

static inline bool is_low_surrogate(uint32_t unit) {
    return unit >> 10 == 0xdc00 >> 10;
}

static inline uint32_t join_surrogates(uint32_t high, uint32_t low) {
    return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
}
