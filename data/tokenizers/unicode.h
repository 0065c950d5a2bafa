/* UTF-8, and the classes of characters that Hugging Face's tokenizers go by. */
#pragma once

#include "data/slice.h"

bool utf8_is_valid(Slice text);

/* How many bytes at the start of `text` are a character or could begin one; at least 1. */
size_t utf8_attempt(Slice text);

/* Appends `bytes` to an stb_ds array, with `replacement` for each part that is not UTF-8. */
void utf8_append_repaired(char **text, Slice bytes, Slice replacement);

/* The bytes in a character that starts with `lead`. */
static inline uint32_t utf8_width(char lead) {
    uint8_t byte = (uint8_t)lead;
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/* The character at `*at` in valid text, which it steps over. */
static inline int32_t utf8_next(const char *text, size_t *at) {
    uint32_t width = utf8_width(text[*at]);
    int32_t code = (uint8_t)text[(*at)++];
    if (width > 1)
        code &= 0x7F >> width;
    while (--width)
        code = code << 6 | (text[(*at)++] & 0x3F);
    return code;
}

/* The character before `*at`, which it steps back over. */
static inline int32_t utf8_previous(const char *text, size_t *at) {
    do
        --*at;
    while (utf8_continues(text[*at]));
    return utf8_next(text, &(size_t){*at});
}

bool unicode_is_wide_space(int32_t code);

static inline bool unicode_is_space(int32_t code) {
    return code < 0x80 ? code == ' ' || (code >= '\t' && code <= '\r')
                       : unicode_is_wide_space(code);
}

/* BERT's classes, which are those of Unicode 8. */
bool unicode_is_control(int32_t code);
bool unicode_is_punctuation(int32_t code);
bool unicode_is_accent(int32_t code);
bool unicode_is_chinese(int32_t code);

/* Whether Hugging Face's NFC, which is that of Unicode 9, leaves the character alone where a later
 * version would not. */
bool unicode_escapes_nfc(int32_t code);

/* \p{L}, \p{N} and \w of regular expressions, in Unicode 16. */
bool unicode_is_letter(int32_t code);
bool unicode_is_number(int32_t code);
bool unicode_is_wordlike(int32_t code);
