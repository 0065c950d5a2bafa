#include "data/tokenizers/unicode.h"

#include <string.h>
#include <utf8proc.h>

typedef struct {
    int32_t first, last;
} Range;

/* The punctuation, marks and format characters in these ranges are newer than Unicode 8, whose
 * tables Hugging Face's BERT tokenizer uses, so it treats them as letters. */
static const Range AFTER_UNICODE_8[] = {
    {0x0061D, 0x0061D}, {0x007FD, 0x007FD}, {0x00890, 0x008E2}, {0x009FD, 0x009FE},
    {0x00A76, 0x00A76}, {0x00AFA, 0x00AFF}, {0x00B55, 0x00B55}, {0x00C04, 0x00C3C},
    {0x00C77, 0x00C77}, {0x00C84, 0x00C84}, {0x00D00, 0x00D00}, {0x00D3B, 0x00D3C},
    {0x00D81, 0x00D81}, {0x00EBA, 0x00EBA}, {0x00ECE, 0x00ECE}, {0x0180F, 0x01886},
    {0x01ABF, 0x01ACE}, {0x01B7D, 0x01B7E}, {0x01DF6, 0x01DFB}, {0x02E43, 0x02E5D},
    {0x0A82C, 0x0A82C}, {0x0A8C5, 0x0A8C5}, {0x0A8FF, 0x0A8FF}, {0x0A9BD, 0x0A9BD},
    {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111CF, 0x111CF},
    {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x11438, 0x1145E}, {0x11660, 0x1166C},
    {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x13455}, {0x16E97, 0x16F4F},
    {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E4EF}, {0x1E944, 0x1E95F},
};

/* The combining marks and composed characters in these ranges are newer than Unicode 9. */
static const Range AFTER_UNICODE_9[] = {
    {0x007FD, 0x007FD}, {0x00897, 0x008D3}, {0x009FE, 0x009FE}, {0x00C3C, 0x00C3C},
    {0x00D3B, 0x00D3C}, {0x00EBA, 0x00EBA}, {0x01715, 0x01715}, {0x01ABF, 0x01AFF},
    {0x01DF6, 0x01DFA}, {0x0A82C, 0x0A82C}, {0x105C0, 0x105FF}, {0x10D24, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11380, 0x113FF}, {0x1145E, 0x1145E},
    {0x11839, 0x11A99}, {0x11D42, 0x11F42}, {0x16100, 0x1613F}, {0x16D40, 0x16D7F},
    {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E6FF},
};

/* Characters newer than Unicode 15, which is the version that utf8proc 2.8 knows. */
static const Range NEW_LETTERS[] = {
    {0x01C89, 0x01C8A}, {0x0A7CB, 0x0A7CD}, {0x0A7DA, 0x0A7DC}, {0x105C0, 0x105F3},
    {0x10D4A, 0x10D65}, {0x10D6F, 0x10D85}, {0x10EC2, 0x10EC4}, {0x11380, 0x11389},
    {0x1138B, 0x1138B}, {0x1138E, 0x1138E}, {0x11390, 0x113B5}, {0x113B7, 0x113B7},
    {0x113D1, 0x113D1}, {0x113D3, 0x113D3}, {0x11BC0, 0x11BE0}, {0x13460, 0x143FA},
    {0x16100, 0x1611D}, {0x16D40, 0x16D6C}, {0x18CFF, 0x18CFF}, {0x1E5D0, 0x1E5ED},
    {0x1E5F0, 0x1E5F0}, {0x2EBF0, 0x2EE5D},
};
static const Range NEW_NUMBERS[] = {
    {0x10D40, 0x10D49}, {0x116D0, 0x116E3}, {0x11BF0, 0x11BF9}, {0x16130, 0x16139},
    {0x16D70, 0x16D79}, {0x1CCF0, 0x1CCF9}, {0x1E5F1, 0x1E5FA},
};

/* BERT's own list, which is not quite Unicode's ideograph blocks. */
static const Range CHINESE[] = {
    {0x03400, 0x04DBF}, {0x04E00, 0x09FFF}, {0x0F900, 0x0FAFF}, {0x20000, 0x2A6DF},
    {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
};

#define IS_IN(ranges, code) is_in(ranges, COUNT_OF(ranges), code)

static bool is_in(const Range *ranges, int count, int32_t code) {
    for (int i = 0; i < count && ranges[i].first <= code; i++)
        if (code <= ranges[i].last)
            return true;
    return false;
}

static bool has_category(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

static bool had_category(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    return has_category(code, first, last) && !IS_IN(AFTER_UNICODE_8, code);
}

bool utf8_is_valid(Slice text) {
    for (size_t at = 0; at < text.length;) {
        if ((uint8_t)text.bytes[at] < 0x80) {
            at++;
            continue;
        }
        int32_t code;
        utf8proc_ssize_t width = utf8proc_iterate((const uint8_t *)text.bytes + at,
                                                  (utf8proc_ssize_t)(text.length - at), &code);
        if (width < 0)
            return false;
        at += (size_t)width;
    }
    return true;
}

size_t utf8_attempt(Slice text) {
    char padded[] = "\x80\x80\x80\x80";
    size_t width = utf8_width(text.bytes[0]), taken = 0;
    while (taken < width && taken < text.length) {
        padded[taken] = text.bytes[taken];
        if (++taken > 1 && !utf8_is_valid((Slice){padded, width}))
            return taken - 1;
    }
    return taken;
}

void utf8_append_repaired(char **text, Slice bytes, Slice replacement) {
    for (size_t at = 0; at < bytes.length;) {
        Slice character = {bytes.bytes + at, bytes.length - at};
        character.length = utf8_attempt(character);
        buffer_append(text, utf8_is_valid(character) ? character : replacement);
        at += character.length;
    }
}

bool unicode_is_wide_space(int32_t code) {
    return code == 0x85 || has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool unicode_is_control(int32_t code) {
    if (code == '\t' || code == '\n' || code == '\r')
        return false;
    return code == 0xFFFD || had_category(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool unicode_is_punctuation(int32_t code) {
    if (code < 0x80) /* BERT counts ASCII symbols as punctuation too */
        return code > ' ' && code < 0x7F && !unicode_is_letter(code) && !unicode_is_number(code);
    bool since_moved = code == 0x166D || code == 0x111C9;
    return since_moved || had_category(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool unicode_is_accent(int32_t code) {
    if (code == 0x1734 || code == 0x1171E) /* their category has changed since Unicode 8 */
        return true;
    return code != 0x111C9 && had_category(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

bool unicode_is_chinese(int32_t code) {
    return IS_IN(CHINESE, code);
}

bool unicode_escapes_nfc(int32_t code) {
    return IS_IN(AFTER_UNICODE_9, code);
}

bool unicode_is_letter(int32_t code) {
    if (code < 0x80)
        return (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
    return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO) ||
           IS_IN(NEW_LETTERS, code);
}

bool unicode_is_number(int32_t code) {
    if (code < 0x80)
        return code >= '0' && code <= '9';
    return has_category(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO) ||
           IS_IN(NEW_NUMBERS, code);
}

bool unicode_is_wordlike(int32_t code) {
    bool joiner = code == 0x200C || code == 0x200D;
    return joiner || has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_PC;
}
