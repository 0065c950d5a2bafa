/* A slice is a run of UTF-8 that something else owns. Users' text may hold '\0', so a slice is
 * never read as a C string. */
#pragma once

#include <string.h>

#include "base/common.h"

typedef struct {
    const char *bytes;
    size_t length;
} Slice;

/* The bytes of a string literal, nulls included. */
#define SLICE(literal) ((Slice){literal, sizeof(literal) - 1})

/* For "%.*s" in messages. */
#define SLICE_ARG(slice) (int)slice_shorten(slice, 80).length, (slice).bytes

static inline Slice slice_of(const char *text) {
    return (Slice){text, strlen(text)};
}

static inline Slice slice_between(Slice text, size_t begin, size_t end) {
    return (Slice){text.bytes + begin, end - begin};
}

static inline bool utf8_continues(char byte) {
    return (byte & 0xc0) == 0x80;
}

/* Orders by code point, as Python does. */
int slice_compare(Slice a, Slice b);
bool slice_equal(Slice a, Slice b);
bool slice_starts_with(Slice text, Slice prefix);
/* Whether `text` is the ASCII `word`, in any letter case. */
bool slice_is_word(Slice text, const char *word);

/* Removes the first code point of a slice that is not empty. A bad byte reads as U+FFFD. */
int32_t slice_take(Slice *text);

int64_t slice_code_points(Slice text);

/* The longest run of whole code points at the start that fits in `bytes`. */
Slice slice_shorten(Slice text, size_t bytes);

/* White space as Python's str.isspace has it. */
bool is_white_space(int32_t code);
Slice slice_trim_left(Slice text);
Slice slice_trim(Slice text);

/* Skips those bytes at the start of `text` that occur in `bytes`. */
Slice slice_skip(Slice text, const char *bytes);

/* Whether all of `text` is a finite decimal number. */
bool slice_to_number(Slice text, double *number);

/* A buffer is an stb_ds array of char, which its owner frees with arrfree. */
void buffer_append(char **buffer, Slice text);
Slice buffer_slice(const char *buffer);

/* A list holds several texts in one buffer. Each ends in the byte 0xff, which UTF-8 never uses. */
void list_append(char **list, Slice item);
void list_close_item(char **list);        /* makes an item of what was appended as to a buffer */
bool list_take(Slice *list, Slice *item); /* false at the end */
Slice list_first(Slice list);             /* empty when the list is */
