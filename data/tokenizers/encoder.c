#include "data/tokenizers/encoder.h"

#include <string.h>
#include <utf8proc.h>

void encoder_free(TextEncoder *encoder) {
    free(encoder->text);
    free(encoder->origins);
    free(encoder->scratch);
}

void encoder_clear(TextEncoder *encoder) {
    encoder->length = 0;
    encoder_put(encoder, (Slice){"   ", ENCODER_MARGIN}, 0);
}

void encoder_reserve(TextEncoder *encoder, size_t more) {
    if (encoder->length + more < encoder->capacity)
        return;
    encoder->capacity = encoder->length + more + encoder->capacity / 4 + 64;
    encoder->text = xrealloc(encoder->text, encoder->capacity);
    encoder->origins = xrealloc(encoder->origins, encoder->capacity * sizeof *encoder->origins);
}

void encoder_put(TextEncoder *encoder, Slice text, size_t origin) {
    encoder_reserve(encoder, text.length);
    for (size_t i = 0; i < text.length; i++) {
        encoder->text[encoder->length] = text.bytes[i];
        encoder->origins[encoder->length++] = (uint32_t)origin;
    }
}

void encoder_put_code(TextEncoder *encoder, int32_t code, size_t origin) {
    char bytes[4];
    size_t width = (size_t)utf8proc_encode_char(code, (uint8_t *)bytes);
    encoder_put(encoder, (Slice){bytes, width}, origin);
}

void encoder_put_lowercase(TextEncoder *encoder, int32_t code, size_t origin) {
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };
    encoder_put_code(encoder, utf8proc_tolower(code), origin);
    if (code == DOTTED_CAPITAL_I) /* its lower case is two characters */
        encoder_put_code(encoder, DOT_ABOVE, origin);
}

void encoder_copy(TextEncoder *encoder, size_t begin, size_t end) {
    encoder_reserve(encoder, end - begin);
    memcpy(encoder->text + encoder->length, encoder->source + begin, end - begin);
    for (size_t at = begin, origin = begin; at < end; at++) {
        if (!utf8_continues(encoder->source[at]))
            origin = at;
        encoder->origins[encoder->length++] = (uint32_t)origin;
    }
}

size_t encoder_prepend(TextEncoder *encoder, Slice prefix, size_t begin, uint32_t origin) {
    ASSERT(prefix.length <= ENCODER_MARGIN);
    begin -= prefix.length;
    for (size_t i = 0; i < prefix.length; i++) {
        encoder->text[begin + i] = prefix.bytes[i];
        encoder->origins[begin + i] = origin;
    }
    return begin;
}

void encoder_grow_scratch(TextEncoder *encoder, size_t bytes) {
    encoder->scratch_bytes = bytes + encoder->scratch_bytes / 4 + 256;
    encoder->scratch = xrealloc(encoder->scratch, encoder->scratch_bytes);
}

void encoder_truncate(TextEncoder *encoder) {
    size_t held = arrlenu(*encoder->tokens) - encoder->first;
    if (!*encoder->tokens || held <= encoder->limit)
        return;
    Token *tokens = *encoder->tokens + encoder->first;
    if (encoder->keeps_last)
        memmove(tokens, tokens + held - encoder->limit, encoder->limit * sizeof *tokens);
    arrsetlen(*encoder->tokens, encoder->first + encoder->limit);
}
