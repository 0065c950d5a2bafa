#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/json_writer.h"
#include "base/random.h"
#include "tests/support/check.h"

typedef struct {
    JsonWriter out;
    char *text;
    size_t size;
} Page;

static JsonWriter *page_open(Page *page, int indent) {
    page->out = (JsonWriter){.stream = open_memstream(&page->text, &page->size), .indent = indent};
    CHECK(page->out.stream);
    return &page->out;
}

/* What was written, without its last newline. */
static const char *page_close(Page *page) {
    CHECK(fclose(page->out.stream) == 0 && page->text[page->size - 1] == '\n');
    const char *text = test_format("%.*s", (int)page->size - 1, page->text);
    free(page->text);
    return text;
}

/* The text read and written again, or NULL on error. */
static const char *rewritten(const char *text, JsonDialect dialect) {
    Json *root = json_parse(text, strlen(text), dialect, "x", 1, &test_error);
    if (!root)
        return NULL;
    Page page;
    json_put_value(page_open(&page, 0), NULL, root);
    json_free(root);
    return page_close(&page);
}

static const char *strict(const char *text) {
    return rewritten(text, JSON_STRICT);
}

static const char *lenient(const char *text) {
    return rewritten(text, JSON_LENIENT);
}

TEST(values_of_every_type) {
    CHECK_TEXT(strict(" {\"a\" :[1,-0.5e+3,true,false,null],\r\n\t\"\":{},\"c\":[[]]} "),
               "{\"a\": [1, -0.5e+3, true, false, null], \"\": {}, \"c\": [[]]}");
    CHECK_TEXT(strict("[NaN,Infinity,-Infinity]"), "[NaN, Infinity, -Infinity]");
    CHECK_TEXT(strict("7"), "7");
}

TEST(escapes) {
    CHECK_TEXT(strict("\"\\\"\\\\\\/\\b\\f\\n\\r\\t\""), "\"\\\"\\\\/\\b\\f\\n\\r\\t\"");
    CHECK_TEXT(strict("\"\\u00E9 a long plain run \\ud83d\\ude00 \u00e9\""),
               "\"\u00e9 a long plain run \U0001F600 \u00e9\"");
    CHECK_TEXT(strict("{\"a\\u0000b\":\"\\u0000\"}"), "{\"a\\u0000b\": \"\\u0000\"}");
}

TEST(lone_surrogates_are_replaced) {
    CHECK_TEXT(strict("\"\\ud83dx\\ude00\\ud83d\\u0041\\ud83d\""),
               "\"\ufffdx\ufffd\ufffdA\ufffd\"");
}

TEST(strict_errors_say_where_and_why) {
    CHECK_REJECTS(strict(""), "x:1:1: expected a value, but the text ends");
    CHECK_REJECTS(strict("{\n \"a\": 1\n \"b\": 2}"), "x:3:2: expected ',' or '}', not '\"'");
    CHECK_REJECTS(strict("[1,]"), "remove the ','");
    CHECK_REJECTS(strict("// c\n1"), "x:1:1: expected a value, not a comment");
    CHECK_REJECTS(strict("[1 # c\n]"), "x:1:4: expected ',' or ']', not a comment");
    CHECK_REJECTS(strict("[1}"), "expected ',' or ']'");
    CHECK_REJECTS(strict("{a: 1}"), "a key in quotes");
    CHECK_REJECTS(strict("{\"a\" 1}"), "':'");
    CHECK_REJECTS(strict("{} {}"), "x:1:4: expected nothing after the value");
    CHECK_REJECTS(strict("\"open"), "no closing quote");
    CHECK_REJECTS(strict("\"a\tb\""), "write \\u0009");
    CHECK_REJECTS(strict("\"C:\\data\""), "write a backslash as \\\\");
    CHECK_REJECTS(strict("\"\\u12\""), "unknown escape");
    CHECK_REJECTS(strict("[\n\"\xff\"]"), "x:2:2: expected UTF-8");
    const char *const words[] = {"01", "1.", ".5", "1e", "+1", "-", "True", "'a'", "nul", "// c"};
    for (int i = 0; i < COUNT_OF(words); i++)
        CHECK_REJECTS(strict(words[i]), "expected a value");
}

TEST(lenient_takes_hjson_and_python) {
    CHECK_TEXT(lenient("# one\n{ // two\n a: 1 /* three\n */\n 'b': 'it\\'s \"so\"',\n"
                       " c: [True, False, None,], d: 2 # four\n e: 3// five\n}"),
               "{\"a\": 1, \"b\": \"it's \\\"so\\\"\", \"c\": [true, false, null], \"d\": 2, "
               "\"e\": 3}");
    CHECK_TEXT(lenient("{a: auto, b: 7 GiB  // c\n d: /data//run#1\n e: s3://x\n}"),
               "{\"a\": \"auto\", \"b\": \"7 GiB\", \"d\": \"/data//run#1\", \"e\": \"s3://x\"}");
}

TEST(lenient_does_not_guess) {
    CHECK_REJECTS(lenient("{\"a\": 1 \"b\": 2}"), "expected ',' or '}'");
    CHECK_REJECTS(lenient("{a: 1,, b: 2}"), "expected a key");
    CHECK_REJECTS(lenient("{a: 1\n"), "the text ends");
    CHECK_REJECTS(lenient("```json\n{}\n```"), "x:1:1: expected a value, not '```json'");
    CHECK_REJECTS(lenient("{} /* open"), "expected nothing");
    CHECK_REJECTS(lenient("{a: 1\nb: 2\na: 3}"), "x:3: \"a\" is also given on line 1");
}

TEST(lookups) {
    test_write("a.json", "\uFEFF{\"a\": 1,\n\"a\": 2e8,\n\"text\": \"t\", \"half\": 0.5,"
                         "\"most\": 9223372036854775807, \"over\": 9223372036854775808}");
    Json *root = json_load("a.json", JSON_STRICT, &test_error);
    CHECK_OK(root);
    int64_t whole;
    double real;
    CHECK(json_to_int(json_get(root, "a"), &whole) && whole == 200000000);
    CHECK_INT(json_get(root, "a")->line, 2);
    CHECK(json_to_int(json_get(root, "most"), &whole) && whole == INT64_MAX);
    CHECK(!json_to_int(json_get(root, "over"), &whole));
    CHECK(!json_to_int(json_get(root, "half"), &whole));
    CHECK(json_to_double(json_get(root, "half"), &real) && real == 0.5);
    CHECK(!json_to_double(json_get(root, "text"), &real));
    CHECK_TEXT(json_text(json_get(root, "text")), "t");
    CHECK(!json_text(json_get(root, "a")) && !json_get(json_get(root, "b"), "c"));
    CHECK_TEXT(json_type_name(NULL), "nothing");
    json_free(root);
}

TEST(nesting_is_limited) {
    char text[2 * JSON_MOST_DEPTH + 1] = "";
    memset(text, '[', JSON_MOST_DEPTH);
    memset(text + JSON_MOST_DEPTH, ']', JSON_MOST_DEPTH);
    CHECK_TEXT(strict(text), text);
    CHECK_REJECTS(strict(test_format("[%s]", text)), "nested more than 200 deep");
}

TEST(a_large_object) {
    enum { COUNT = 100000 };
    Page page;
    JsonWriter *out = page_open(&page, 0);
    json_begin_object(out, NULL);
    for (int i = 0; i < COUNT; i++)
        json_put_int(out, test_format("k%d", i), i);
    json_end(out);
    const char *text = page_close(&page);
    CHECK(strcmp(lenient(text), text) == 0);
}

TEST(damaged_text_is_refused_or_read_for_good) {
    static const char sample[] = "{\"a\": [1.5e3, true, \"x\\u00e9\\n\"], \"b\": {\"c\": null}}";
    static const char marks[] = "{}[]\",:\\/*#'u\n 0e-\xc3";
    for (uint64_t round = 0; round < 20000; round++) {
        char text[sizeof sample];
        memcpy(text, sample, sizeof sample);
        for (uint64_t i = 0; i < 4; i += 2)
            text[random_below(random_at(round, i), sizeof sample - 1)] =
                marks[random_below(random_at(round, i + 1), sizeof marks)];
        const char *once = rewritten(text, round % 2 ? JSON_LENIENT : JSON_STRICT);
        if (once)
            CHECK_TEXT(strict(once), once);
        else
            CHECK_INT(test_error.status, EXIT_BAD_INPUT);
    }
}

TEST(writer_indents) {
    Page page;
    JsonWriter *out = page_open(&page, 2);
    json_begin_object(out, NULL);
    json_begin_array(out, "a");
    json_put_bool(out, NULL, true);
    json_put_null(out, NULL);
    json_end(out);
    json_begin_object(out, "b");
    json_end(out);
    json_end(out);
    CHECK_TEXT(page_close(&page), "{\n  \"a\": [\n    true,\n    null\n  ],\n  \"b\": {}\n}");
}

TEST(writer_gives_lines_that_read_back) {
    Page page;
    JsonWriter *out = page_open(&page, 0);
    json_put_double(out, NULL, 3e-5);
    json_put_double(out, NULL, 0.1 + 0.2);
    json_put_double(out, NULL, NAN);
    json_put_string(out, NULL, "\033[0m caf\xe9 \u00e9");
    CHECK_TEXT(page_close(&page),
               "3e-05\n0.30000000000000004\nnull\n\"\\u001b[0m caf\\ufffd \u00e9\"");
}
