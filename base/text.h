/* Reads text files as people save them: plain or gzipped, and in UTF-16 or in UTF-8 with or without
 * a byte-order mark. The text that is returned is always valid UTF-8. Anything else is refused,
 * with the number of its line. */
#pragma once

#include <stdio.h>

#include "base/error.h"

/* A file is refused as soon as it is seen to exceed one of these limits. */
#define TEXT_MOST_BYTES (2 * GIB - 1) /* of a file that is read whole, once unpacked */
#define TEXT_MOST_LINE (256 * MIB)    /* of one line from a LineReader */
#define TEXT_MOST_PACKING 500         /* unpacked bytes for each gzipped one, after 64 MiB */

/* Returns the whole file, with a '\0' after its `*length` bytes, or NULL. The caller frees it. */
char *text_read(const char *path, size_t *length, Error *error);

/* Like text_read, for a file in `encoding`, which is a name that Python or iconv knows, or NULL. A
 * byte-order mark of UTF-8 or UTF-16 overrides it. */
char *text_read_as(const char *path, const char *encoding, size_t *length, Error *error);

/* Whether `encoding` is one of the names of UTF-8. */
bool encoding_is_utf8(const char *encoding);

/* Reads a file one line at a time. Its memory is bounded by the longest line. */
typedef struct LineReader LineReader;

typedef struct {
    /* It lacks its "\n" or "\r\n", ends in '\0', and is valid until the next line is read. */
    const char *text;
    size_t length;
    int64_t number; /* from 1 */
    bool is_crlf;   /* it ended in "\r\n" */
} Line;

/* Makes a Line of the `length` bytes before a "\n", by writing '\0' over its line break. It borrows
 * `text`. */
Line line_in_place(char *text, size_t length, int64_t number);

typedef enum { READ_ONE, READ_END, READ_ERROR } ReadResult;

LineReader *lines_open(const char *path, Error *error); /* NULL on error; free with lines_close */
MUST_CHECK ReadResult lines_next(LineReader *reader, Line *line, Error *error);
void lines_close(LineReader *reader);

/* Like lines_open, with an `encoding` as text_read_as takes it. */
LineReader *lines_open_as(const char *path, const char *encoding, Error *error);

/* Like lines_next, but the line need not be valid UTF-8. */
MUST_CHECK ReadResult lines_next_unchecked(LineReader *reader, Line *line, Error *error);

/* Whether the file's first bytes have shown its encoding. */
bool lines_are_marked(const LineReader *reader);

/* Returns how many bytes at the start of `text` are well-formed UTF-8. */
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

/* A stream that writes to memory. After text_stream_close, `text` holds what was written and a
 * '\0', and the caller frees it. It must not be moved while it is open. */
typedef struct {
    FILE *stream;
    char *text;
    size_t length;
} TextStream;

FILE *text_stream_open(TextStream *text);
void text_stream_close(TextStream *text);
