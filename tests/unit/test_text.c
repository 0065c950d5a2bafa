#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/text.h"
#include "tests/support/check.h"

#define SAVE(literal) save(literal, sizeof(literal) - 1)

static const char *save(const char *bytes, size_t size) {
    CHECK_OK(file_write("a.txt", bytes, size, &test_error));
    return "a.txt";
}

static const char *save_packed(const char *bytes, size_t size, int copies) {
    gzFile file = gzopen("a.gz", "wb");
    CHECK(file);
    for (int i = 0; i < copies; i++)
        CHECK_INT(gzwrite(file, bytes, (unsigned)size), size);
    CHECK_INT(gzclose(file), Z_OK);
    return "a.gz";
}

static const char *whole(const char *path) {
    size_t length;
    char *text = text_read(path, &length, &test_error);
    const char *copy = text ? test_format("%s", text) : NULL;
    CHECK(!text || strlen(text) == length);
    free(text);
    return copy;
}

/* "1[first]2[second]", or NULL on error. */
static const char *by_line(const char *path) {
    LineReader *reader = lines_open(path, &test_error);
    const char *all = "";
    Line line;
    ReadResult result = READ_ERROR;
    while (reader && (result = lines_next(reader, &line, &test_error)) == READ_ONE) {
        CHECK_INT(strlen(line.text), line.length);
        all = test_format("%s%d[%s]", all, (int)line.number, line.text);
    }
    lines_close(reader);
    return result == READ_END ? all : NULL;
}

TEST(every_encoding_gives_the_same_text) {
    const char *text = "ab\u00e9\U0001F600\n";
    CHECK_TEXT(whole(SAVE("ab\u00e9\U0001F600\n")), text);
    CHECK_TEXT(whole(SAVE("\uFEFFab\u00e9\U0001F600\n")), text);
    CHECK_TEXT(whole(SAVE("\377\376a\0b\0\xe9\0\x3d\xd8\0\xde\n\0")), text);
    CHECK_TEXT(whole(SAVE("\376\377\0a\0b\0\xe9\xd8\x3d\xde\0\0\n")), text);
    CHECK_TEXT(whole(SAVE("a\0b\0\xe9\0\x3d\xd8\0\xde\n\0")), text);
    CHECK_TEXT(whole(SAVE("\0a\0b\0\xe9\xd8\x3d\xde\0\0\n")), text);
    CHECK_TEXT(whole(save_packed(text, strlen(text), 1)), text);
    CHECK_TEXT(whole(save_packed("\377\376a\0", 4, 1)), "a");
}

TEST(files_shorter_than_a_mark) {
    CHECK_TEXT(whole(SAVE("")), "");
    CHECK_TEXT(whole(SAVE("a")), "a");
    CHECK_TEXT(whole(SAVE("\uFEFF")), "");
    CHECK_TEXT(by_line(SAVE("")), "");
    CHECK_TEXT(by_line(SAVE("\n")), "1[]");
}

TEST(lines_end_in_any_way) {
    CHECK_TEXT(by_line(SAVE("a\r\n\nb\rc\nd")), "1[a]2[]3[b\rc]4[d]");
    CHECK_TEXT(by_line(SAVE("\377\376a\0\r\0\n\0b\0\n\0")), "1[a]2[b]");
}

TEST(lines_and_characters_cross_the_buffer) {
    enum { SIZE = 3 * 100001 + 1, COPIES = 5 };
    char *text = xcalloc(SIZE + 1, 1);
    for (int i = 0; i < SIZE - 1; i++)
        text[i] = "\u20ac"[i % 3];
    text[SIZE - 1] = '\n';
    LineReader *reader = lines_open(save_packed(text, SIZE, COPIES), &test_error);
    CHECK_OK(reader);
    text[SIZE - 1] = '\0';
    Line line;
    for (int i = 0; i < COPIES; i++) {
        CHECK_INT(lines_next(reader, &line, &test_error), READ_ONE);
        CHECK(strcmp(line.text, text) == 0);
    }
    CHECK_INT(lines_next(reader, &line, &test_error), READ_END);
    lines_close(reader);
    free(text);
}

TEST(other_encodings_are_refused_with_their_line) {
    CHECK_REJECTS(whole(SAVE("one\ncaf\xe9\n")), "a.txt:2: byte 0xe9 is not UTF-8");
    CHECK_REJECTS(by_line("a.txt"), "a.txt:2: byte 0xe9 is not UTF-8");
    CHECK_REJECTS(whole(SAVE("overlong \xc0\x80")), "0xc0");
    CHECK_REJECTS(whole(SAVE("surrogate \xed\xa0\x80")), "0xed");
    CHECK_REJECTS(whole(SAVE("cut \xe2\x82")), "0xe2");
    CHECK_REJECTS(whole(SAVE("\377\376\n\0\x3d\xd8x\0")), "a.txt:2: broken UTF-16");
    CHECK_REJECTS(whole(SAVE("\377\376a\0b")), "a.txt:1: broken UTF-16");
    CHECK_REJECTS(whole(SAVE("\377\376\0\0a\0\0\0")), "UTF-32");
    CHECK_REJECTS(whole("absent.txt"), "absent.txt: cannot open");
}

TEST(broken_gzip_is_refused) {
    const char *line = "some text that is long enough to be cut\n";
    CHECK(truncate(save_packed(line, strlen(line), 3), 30) == 0);
    CHECK_REJECTS(whole("a.gz"), "cut short");
    CHECK_REJECTS(by_line("a.gz"), "cut short");
    CHECK_REJECTS(whole(SAVE("\x1f\x8b\x08\0\0\0\0\0\0\3\xff\xff\xff\xff")), "damaged");
}

TEST(limits) {
    CHECK(truncate(SAVE("sparse"), TEXT_MOST_BYTES + 1) == 0);
    CHECK_REJECTS(whole("a.txt"), "too much to read at once");
    CHECK_REJECTS(by_line("a.txt"), "a.txt:1: the line is over 256.0 MiB");

    char *blanks = memset(xmalloc(MIB), ' ', MIB);
    CHECK_REJECTS(whole(save_packed(blanks, MIB, 66)), "unpacks to over 500 times");
    free(blanks);
}
