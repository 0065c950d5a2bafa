/* The working state for encoding one text: its normalised form, in which each byte remembers the
 * character of the source that it came from, and the tokens found so far. */
#pragma once

#include "base/containers.h"
#include "data/tokenizer.h"
#include "data/tokenizers/unicode.h"

/* The normalised text starts after this many spaces, so that any word has room for a prefix. */
enum { ENCODER_MARGIN = 3 };

/* Set the first five fields, zero the rest, and end with encoder_free. */
typedef struct {
    const char *source;
    Token **tokens;  /* the caller's stb_ds array */
    size_t first;    /* where this text's tokens start in it */
    size_t limit;    /* how many of them are wanted */
    bool keeps_last; /* whether the wanted ones are the last rather than the first */
    size_t count;    /* of all the text's tokens so far, the dropped ones included */
    char *text;      /* normalised; it moves as it grows */
    uint32_t *origins;
    size_t length, capacity;
    void *scratch;
    size_t scratch_bytes;
} TextEncoder;

void encoder_free(TextEncoder *encoder);

/* Empties the normalised text, leaving only the margin. */
void encoder_clear(TextEncoder *encoder);

/* Makes room for `more` bytes after `length`. */
void encoder_reserve(TextEncoder *encoder, size_t more);

/* These append what the character at `origin` of the source turns into. */
void encoder_put(TextEncoder *encoder, Slice text, size_t origin);
void encoder_put_code(TextEncoder *encoder, int32_t code, size_t origin);
void encoder_put_lowercase(TextEncoder *encoder, int32_t code, size_t origin);

/* Appends part of the source as it is. */
void encoder_copy(TextEncoder *encoder, size_t begin, size_t end);

/* Writes `prefix` over the bytes before `begin`, which must have been encoded already, and returns
 * where it starts. It counts as coming from the character at `origin` of the source. */
size_t encoder_prepend(TextEncoder *encoder, Slice prefix, size_t begin, uint32_t origin);

void encoder_grow_scratch(TextEncoder *encoder, size_t bytes);

/* Working memory. It may move at the next call, but keeps its contents. */
static inline void *encoder_scratch(TextEncoder *encoder, size_t bytes) {
    if (bytes > encoder->scratch_bytes)
        encoder_grow_scratch(encoder, bytes);
    return encoder->scratch;
}

/* Removes the tokens past the limit from the caller's array. */
void encoder_truncate(TextEncoder *encoder);

static inline Slice encoder_slice(const TextEncoder *encoder, size_t begin, size_t end) {
    return (Slice){encoder->text + begin, end - begin};
}

static inline void encoder_add_token(TextEncoder *encoder, Token token) {
    arrput(*encoder->tokens, token);
    encoder->count++;
    /* Waiting until there are twice too many keeps the cost of moving them linear. */
    if ((arrlenu(*encoder->tokens) - encoder->first) / 2 > encoder->limit)
        encoder_truncate(encoder);
}

/* Adds the token for a part of the normalised text, which must not be empty. */
static inline void encoder_emit(TextEncoder *encoder, int32_t id, size_t begin, size_t end) {
    uint32_t last = encoder->origins[end - 1];
    encoder_add_token(
        encoder, (Token){id, encoder->origins[begin], last + utf8_width(encoder->source[last])});
}
