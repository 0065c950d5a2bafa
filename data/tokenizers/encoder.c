#include "data/tokenizers/encoder.h"

#include <string.h>
#include <utf8proc.h>

void encoder_free(Encoder *encoder) {
    free(encoder->text);
    free(encoder->origins);
    free(encoder->scratch);
}

void encoder_reserve(Encoder *encoder, size_t more) {
    if (encoder->length + more < encoder->capacity)
        return;
    encoder->capacity = (encoder->length + more) * 3 / 2 + 64;
    encoder->text = xrealloc(encoder->text, encoder->capacity);
    encoder->origins = xrealloc(encoder->origins, encoder->capacity * sizeof *encoder->origins);
}

void encoder_put(Encoder *encoder, Slice text, size_t origin) {
    encoder_reserve(encoder, text.length);
    for (size_t i = 0; i < text.length; i++) {
        encoder->text[encoder->length] = text.bytes[i];
        encoder->origins[encoder->length++] = (uint32_t)origin;
    }
}

void encoder_put_code(Encoder *encoder, int32_t code, size_t origin) {
    char bytes[4];
    size_t width = (size_t)utf8proc_encode_char(code, (uint8_t *)bytes);
    encoder_put(encoder, (Slice){bytes, width}, origin);
}

void encoder_copy(Encoder *encoder, size_t begin, size_t end) {
    encoder_reserve(encoder, end - begin);
    memcpy(encoder->text + encoder->length, encoder->source + begin, end - begin);
    for (size_t at = begin, origin = begin; at < end; at++) {
        if (!utf8_continues(encoder->source[at]))
            origin = at;
        encoder->origins[encoder->length++] = (uint32_t)origin;
    }
}

size_t encoder_prefixed(Encoder *encoder, Slice prefix, size_t begin, size_t end) {
    size_t start = encoder->length, count = end - begin;
    encoder_reserve(encoder, prefix.length + count);
    encoder_put(encoder, prefix, encoder->origins[begin]);
    memcpy(encoder->text + encoder->length, encoder->text + begin, count);
    memcpy(encoder->origins + encoder->length, encoder->origins + begin,
           count * sizeof *encoder->origins);
    encoder->length += count;
    return start;
}

void *encoder_scratch(Encoder *encoder, size_t bytes) {
    if (bytes > encoder->scratch_bytes) {
        free(encoder->scratch);
        encoder->scratch_bytes = bytes * 3 / 2;
        encoder->scratch = xmalloc(encoder->scratch_bytes);
    }
    return encoder->scratch;
}
