/* One text on its way to tokens: its normalised form, in which each byte remembers the character
 * of the source that it came from. */
#pragma once

#include "base/containers.h"
#include "data/tokenizer.h"
#include "data/tokenizers/unicode.h"

/* Set `source` and `tokens`, zero the rest, and end with encoder_free. */
typedef struct {
    const char *source;
    Token **tokens; /* the caller's */
    char *text;     /* normalised; it moves as it grows */
    uint32_t *origins;
    size_t length, capacity;
    void *scratch;
    size_t scratch_bytes;
} Encoder;

void encoder_free(Encoder *encoder);

/* Makes room for `more` bytes after `length`. */
void encoder_reserve(Encoder *encoder, size_t more);

/* These append what the character at `origin` of the source turns into. */
void encoder_put(Encoder *encoder, Slice text, size_t origin);
void encoder_put_code(Encoder *encoder, int32_t code, size_t origin);

/* Appends part of the source as it is. */
void encoder_copy(Encoder *encoder, size_t begin, size_t end);

/* Appends `prefix` and a copy of part of the text, and returns where they start. The caller takes
 * them back by setting `length` to that. */
size_t encoder_prefixed(Encoder *encoder, Slice prefix, size_t begin, size_t end);

/* Working memory, valid until the next call. */
void *encoder_scratch(Encoder *encoder, size_t bytes);

static inline Slice encoder_slice(const Encoder *encoder, size_t begin, size_t end) {
    return (Slice){encoder->text + begin, end - begin};
}

/* Adds the token for a part of the text, which must not be empty. */
static inline void encoder_emit(Encoder *encoder, int32_t id, size_t begin, size_t end) {
    uint32_t last = encoder->origins[end - 1];
    Token token = {id, encoder->origins[begin], last + utf8_width(encoder->source[last])};
    arrput(*encoder->tokens, token);
}
