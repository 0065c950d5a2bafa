#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>
#include <zlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"

enum { CHUNK = 256 * KIB, RAW_CHUNK = CHUNK / 4 };

typedef enum { UTF8, UTF16_LITTLE, UTF16_BIG, CONVERTED } Encoding;

struct LineReader {
    char *path;
    gzFile file; /* zlib also reads files that are not compressed. */
    int64_t file_size;
    Encoding encoding;
    bool marked; /* The first bytes have shown the encoding. */
    bool ended;
    int64_t lines;

    /* Text that is decoded but not yet validated. The part in [start, end) has not been returned
     * yet. */
    char *buffer;
    size_t start, end, capacity;

    /* For CONVERTED: the encoding's name, and bytes that were read but not converted yet. */
    iconv_t converter;
    char *name, *raw;
    size_t raw_length;
};

size_t utf8_valid_length(const char *text, size_t length) {
    const uint8_t *bytes = (const uint8_t *)text;
    size_t at = 0;
    while (at < length) {
        uint64_t eight = UINT64_MAX;
        if (length - at >= sizeof eight)
            memcpy(&eight, bytes + at, sizeof eight);
        if (!(eight & 0x8080808080808080u)) {
            at += sizeof eight;
            continue;
        }
        int32_t code;
        ptrdiff_t size =
            bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, (ptrdiff_t)(length - at), &code);
        if (size < 0)
            break;
        at += (size_t)size;
    }
    return at;
}

/* `text` starts at line `line` of the reader's file. */
static bool check_utf8(const LineReader *reader, const char *text, size_t length, int64_t line,
                       Error *error) {
    size_t valid = utf8_valid_length(text, length);
    if (valid == length)
        return true;
    for (size_t i = 0; i < valid; i++)
        line += text[i] == '\n';
    if (reader->encoding == CONVERTED)
        return input_error(error, "%s:%" PRId64 ": the text is not valid %s; check encoding",
                           reader->path, line, reader->name);
    if (reader->encoding != UTF8)
        return input_error(error, "%s:%" PRId64 ": broken UTF-16; save the file as UTF-8",
                           reader->path, line);
    return input_error(error,
                       "%s:%" PRId64 ": byte 0x%02x is not UTF-8; save the file as UTF-8 text",
                       reader->path, line, (unsigned char)text[valid]);
}

static bool check_stream(const LineReader *reader, Error *error) {
    int code;
    (void)gzerror(reader->file, &code);
    if (code == Z_ERRNO || code == Z_MEM_ERROR)
        return system_error(error, "%s: cannot read: %s", reader->path, strerror(errno));
    if (code != Z_OK)
        return input_error(error, "%s: the gzip data is %s; fetch or pack the file again",
                           reader->path, code == Z_BUF_ERROR ? "cut short" : "damaged");
    int64_t unpacked = gztell(reader->file);
    if (unpacked > 64 * MIB && unpacked / TEXT_MOST_PACKING > gzoffset(reader->file))
        return input_error(error, "%s: unpacks to over %d times its size; unpack it first",
                           reader->path, TEXT_MOST_PACKING);
    return true;
}

/* Consumes the byte-order mark. UTF-16 that has none is recognized by the zero byte of its first
 * ASCII character. */
static bool detect_encoding(LineReader *reader, bool named, Error *error) {
    unsigned char head[4] = {1, 1, 1, 1};
    int count = gzread(reader->file, head, sizeof head), mark = 0;
    if (!check_stream(reader, error))
        return false;
    const bool utf32 = memcmp(head, "\xff\xfe\0\0", 4) == 0 || memcmp(head, "\0\0\xfe\xff", 4) == 0;
    if (utf32 && !named)
        return input_error(error, "%s: the text is UTF-32; save the file as UTF-8", reader->path);

    if (memcmp(head, "\xef\xbb\xbf", 3) == 0)
        mark = 3;
    else if (!utf32 && (memcmp(head, "\xff\xfe", 2) == 0 || memcmp(head, "\xfe\xff", 2) == 0))
        mark = 2;
    if (mark == 2)
        reader->encoding = head[0] == 0xff ? UTF16_LITTLE : UTF16_BIG;
    else if (!head[0] != !head[1] && !head[0] == !head[2] && !head[1] == !head[3])
        reader->encoding = head[0] ? UTF16_LITTLE : UTF16_BIG;
    reader->marked = mark > 0 || reader->encoding != UTF8;

    while (count > mark)
        if (gzungetc(head[--count], reader->file) < 0)
            return system_error(error, "%s: cannot read", reader->path);
    return true;
}

/* Returns the next UTF-16 code unit, or -1 at the end. A last, lone byte is returned as an unpaired
 * surrogate, so that it is refused. */
static int32_t read_unit(LineReader *reader) {
    int first = gzgetc(reader->file), second = gzgetc(reader->file);
    if (second < 0)
        return first < 0 ? -1 : 0xdc00;
    return reader->encoding == UTF16_BIG ? first << 8 | second : second << 8 | first;
}

/* Decodes up to CHUNK bytes. An unpaired surrogate is encoded as it is, and check_utf8 refuses
 * it. */
static int read_utf16(LineReader *reader, char *to) {
    int count = 0;
    for (int32_t code; count + 4 <= CHUNK && (code = read_unit(reader)) >= 0;) {
        if (is_high_surrogate((uint32_t)code)) {
            uint32_t low = (uint32_t)read_unit(reader);
            if (is_low_surrogate(low))
                code = (int32_t)join_surrogates((uint32_t)code, low);
        }
        count += (int)utf8proc_encode_char(code, (uint8_t *)to + count);
    }
    return count;
}

/* A name in lower case without its "-" and "_", since Python and iconv differ mostly in those. */
static Phrase squeezed(const char *name) {
    Phrase result = {0};
    for (size_t length = 0; *name && length + 1 < sizeof result.text; name++)
        if (!strchr("-_ ", *name))
            result.text[length++] = (char)tolower((unsigned char)*name);
    return result;
}

bool encoding_is_utf8(const char *encoding) {
    const Phrase name = squeezed(encoding);
    return strcmp(name.text, "utf8") == 0 || strcmp(name.text, "utf8sig") == 0;
}

static bool open_converter(LineReader *reader, const char *encoding, Error *error) {
    /* iconv's own Shift_JIS would turn each backslash into a yen sign, which Python's does not. */
    static const char *const ALIASES[][2] = {{"shiftjis", "CP932"},
                                             {"sjis", "CP932"},
                                             {"macroman", "MACINTOSH"},
                                             {"windows1252", "CP1252"}};
    const Phrase name = squeezed(encoding);
    const char *first = encoding;
    for (int i = 0; i < COUNT_OF(ALIASES); i++)
        if (strcmp(name.text, ALIASES[i][0]) == 0)
            first = ALIASES[i][1];
    /* To iconv, no name means the locale's encoding, and "//IGNORE" drops text silently. */
    const char *const attempts[] = {first, name.text};
    for (int i = 0; i < COUNT_OF(attempts) && *name.text && !strchr(encoding, '/'); i++) {
        reader->converter = iconv_open("UTF-8", attempts[i]);
        if ((intptr_t)reader->converter == -1)
            continue;
        reader->encoding = CONVERTED;
        reader->name = xstrdup(encoding);
        reader->raw = xmalloc(RAW_CHUNK);
        return true;
    }
    return input_error(
        error,
        "%s: encoding cannot be \"%.100s\"; use a name that `iconv -l` lists, such as cp1252",
        reader->path, encoding);
}

/* Converts up to CHUNK bytes, and returns 0 only at the end. What cannot be converted becomes the
 * byte 0xff, so that check_utf8 refuses its line. */
static int read_converted(LineReader *reader, char *to) {
    char *out = to;
    size_t room = CHUNK - 1;
    for (bool ended = false; out == to && !ended;) {
        const int count = gzread(reader->file, reader->raw + reader->raw_length,
                                 (unsigned)(RAW_CHUNK - reader->raw_length));
        char *in = reader->raw;
        size_t left = reader->raw_length + (size_t)max64(count, 0);
        ended = count <= 0;
        if (left == 0) {
            (void)iconv(reader->converter, NULL, NULL, &out,
                        &room); /* It may hold a last letter. */
        } else if (iconv(reader->converter, &in, &left, &out, &room) == (size_t)-1 &&
                   (errno == EILSEQ || (errno == EINVAL && ended))) {
            *out++ = '\xff';
            left = 0;
        }
        memmove(reader->raw, in, left);
        reader->raw_length = left;
    }
    return (int)(out - to);
}

/* Makes room for one more chunk and a '\0' after the first `bytes` of the buffer. */
static void reserve(LineReader *reader, size_t bytes) {
    if (bytes + CHUNK < reader->capacity)
        return;
    reader->capacity = (size_t)max64((int64_t)bytes + CHUNK + 1, 2 * (int64_t)reader->capacity);
    reader->buffer = xrealloc(reader->buffer, reader->capacity);
}

static bool read_more(LineReader *reader, Error *error) {
    if (reader->start > 0) {
        reader->end -= reader->start;
        memmove(reader->buffer, reader->buffer + reader->start, reader->end);
        reader->start = 0;
    }
    reserve(reader, reader->end);
    char *to = reader->buffer + reader->end;
    int count = reader->encoding == UTF8        ? gzread(reader->file, to, CHUNK)
                : reader->encoding == CONVERTED ? read_converted(reader, to)
                                                : read_utf16(reader, to);
    reader->ended = count <= 0;
    reader->end += (size_t)max64(count, 0);
    return check_stream(reader, error);
}

LineReader *lines_open(const char *path, Error *error) {
    return lines_open_as(path, NULL, error);
}

LineReader *lines_open_as(const char *path, const char *encoding, Error *error) {
    int descriptor;
    int64_t size;
    if (!file_open(path, &descriptor, &size, error))
        return NULL;
    gzFile file = gzdopen(descriptor, "rb");
    if (!file || gzbuffer(file, CHUNK / 4) != 0)
        fatal_error("%s: out of host memory", path);

    LineReader *reader = NEW(LineReader, 1);
    *reader = (LineReader){.path = xstrdup(path), .file = file, .file_size = size};
    reserve(reader, 0);
    const bool named = encoding && !encoding_is_utf8(encoding);
    if (detect_encoding(reader, named, error) &&
        (!named || reader->marked || open_converter(reader, encoding, error)))
        return reader;
    lines_close(reader);
    return NULL;
}

void lines_close(LineReader *reader) {
    if (!reader)
        return;
    (void)gzclose(reader->file); /* It was only read. */
    if (reader->encoding == CONVERTED)
        (void)iconv_close(reader->converter);
    free(reader->name);
    free(reader->raw);
    free(reader->buffer);
    free(reader->path);
    free(reader);
}

/* Reads until the buffer holds a whole line, and gives its length without the newline. */
static bool find_line(LineReader *reader, size_t *length, Error *error) {
    for (*length = 0;;) {
        const char *text = reader->buffer + reader->start;
        size_t held = reader->end - reader->start;
        const char *newline = memchr(text + *length, '\n', held - *length);
        *length = newline ? (size_t)(newline - text) : held;
        if (*length > TEXT_MOST_LINE)
            return input_error(error,
                               "%s:%" PRId64 ": the line is over %s; put one record on each line",
                               reader->path, reader->lines + 1, format_bytes(TEXT_MOST_LINE).text);
        if (newline || reader->ended)
            return true;
        if (!read_more(reader, error))
            return false;
    }
}

bool lines_are_marked(const LineReader *reader) {
    return reader->marked;
}

Line line_in_place(char *text, size_t length, int64_t number) {
    const bool is_crlf = length > 0 && text[length - 1] == '\r';
    length -= is_crlf;
    text[length] = '\0';
    return (Line){text, length, number, is_crlf};
}

ReadResult lines_next_unchecked(LineReader *reader, Line *line, Error *error) {
    size_t length;
    if (!find_line(reader, &length, error))
        return READ_ERROR;
    if (reader->start == reader->end)
        return READ_END;

    char *text = reader->buffer + reader->start;
    reader->start += length;
    reader->start += reader->start < reader->end; /* the newline */
    *line = line_in_place(text, length, ++reader->lines);
    return READ_ONE;
}

ReadResult lines_next(LineReader *reader, Line *line, Error *error) {
    const ReadResult result = lines_next_unchecked(reader, line, error);
    return result != READ_ONE || check_utf8(reader, line->text, line->length, line->number, error)
               ? result
               : READ_ERROR;
}

static bool read_all(LineReader *reader, Error *error) {
    if (reader->file_size <= TEXT_MOST_BYTES) {
        reserve(reader, (size_t)reader->file_size);
        while (!reader->ended && reader->end <= TEXT_MOST_BYTES)
            if (!read_more(reader, error))
                return false;
    }
    if (!reader->ended)
        return input_error(error, "%s: over %s is too much to read at once; use one record a line",
                           reader->path, format_bytes(TEXT_MOST_BYTES).text);
    return check_utf8(reader, reader->buffer, reader->end, 1, error);
}

char *text_read(const char *path, size_t *length, Error *error) {
    return text_read_as(path, NULL, length, error);
}

char *text_read_as(const char *path, const char *encoding, size_t *length, Error *error) {
    LineReader *reader = lines_open_as(path, encoding, error);
    char *text = NULL;
    if (reader && read_all(reader, error)) {
        text = reader->buffer;
        text[reader->end] = '\0';
        *length = reader->end;
        reader->buffer = NULL;
    }
    lines_close(reader);
    return text;
}

FILE *text_stream_open(TextStream *text) {
    text->stream = open_memstream(&text->text, &text->length);
    if (!text->stream)
        fatal_error("out of host memory");
    return text->stream;
}

void text_stream_close(TextStream *text) {
    if (ferror(text->stream) || fclose(text->stream) != 0)
        fatal_error("out of host memory");
    text->stream = NULL;
}
