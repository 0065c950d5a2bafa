#include "data/slice.h"

#include <math.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/containers.h"

enum { LIST_END = 0xff };

int slice_compare(Slice a, Slice b) {
    size_t shared = a.length < b.length ? a.length : b.length;
    int order = shared ? memcmp(a.bytes, b.bytes, shared) : 0;
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

bool slice_equal(Slice a, Slice b) {
    return a.length == b.length && slice_compare(a, b) == 0;
}

bool slice_starts_with(Slice text, Slice prefix) {
    return text.length >= prefix.length && memcmp(text.bytes, prefix.bytes, prefix.length) == 0;
}

bool slice_is_word(Slice text, const char *word) {
    return text.length == strlen(word) && strncasecmp(text.bytes, word, text.length) == 0;
}

int32_t slice_take(Slice *text) {
    int32_t code;
    utf8proc_ssize_t width =
        utf8proc_iterate((const uint8_t *)text->bytes, (utf8proc_ssize_t)text->length, &code);
    *text = slice_between(*text, width > 0 ? (size_t)width : 1, text->length);
    return width > 0 ? code : 0xfffd;
}

int64_t slice_code_points(Slice text) {
    int64_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += !utf8_continues(text.bytes[i]);
    return count;
}

Slice slice_shorten(Slice text, size_t bytes) {
    if (text.length <= bytes)
        return text;
    while (bytes > 0 && utf8_continues(text.bytes[bytes]))
        bytes--;
    return (Slice){text.bytes, bytes};
}

bool is_white_space(int32_t code) {
    if (code < 0x80)
        return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
    utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

Slice slice_trim_left(Slice text) {
    for (Slice rest = text; rest.length > 0 && is_white_space(slice_take(&rest));)
        text = rest;
    return text;
}

Slice slice_trim(Slice text) {
    text = slice_trim_left(text);
    while (text.length > 0) {
        Slice before = slice_shorten(text, text.length - 1);
        Slice last = slice_between(text, before.length, text.length);
        if (!is_white_space(slice_take(&last)))
            break;
        text = before;
    }
    return text;
}

Slice slice_skip(Slice text, const char *bytes) {
    size_t at = 0;
    while (at < text.length && text.bytes[at] && strchr(bytes, text.bytes[at]))
        at++;
    return slice_between(text, at, text.length);
}

bool slice_to_number(Slice text, double *number) {
    char digits[64] = {0};
    if (text.length == 0 || text.length >= sizeof digits)
        return false;
    memcpy(digits, text.bytes, text.length);
    char *end;
    *number = strtod(digits, &end);
    return strspn(digits, "0123456789+-.eE") == text.length && *end == '\0' && isfinite(*number);
}

void buffer_append(char **buffer, Slice text) {
    if (text.length > 0)
        memcpy(arraddnptr(*buffer, text.length), text.bytes, text.length);
}

Slice buffer_slice(const char *buffer) {
    return (Slice){buffer ? buffer : "", arrlenu(buffer)};
}

void list_append(char **list, Slice item) {
    buffer_append(list, item);
    list_close_item(list);
}

void list_close_item(char **list) {
    arrput(*list, (char)LIST_END);
}

bool list_take(Slice *list, Slice *item) {
    const char *end = list->length > 0 ? memchr(list->bytes, LIST_END, list->length) : NULL;
    if (!end)
        return false;
    *item = (Slice){list->bytes, (size_t)(end - list->bytes)};
    *list = slice_between(*list, item->length + 1, list->length);
    return true;
}

Slice list_first(Slice list) {
    Slice first;
    return list_take(&list, &first) ? first : slice_of("");
}
