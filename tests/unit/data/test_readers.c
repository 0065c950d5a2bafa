/* From a file's bytes to its rows: encodings, quotes, headers and empty rows. Every sample here is
 * model-written. */
#include <stdlib.h>

#include "data/readers/table.h"
#include "tasks/registry.h"
#include "tests/support/check.h"

static DataOptions options = {.is_known_column = task_knows_column};
static int flags;
static const char *warnings;

/* Returns a line of "name=value|" for each row, or NULL if the file is refused. */
static const char *rows_in(const char *path) {
    Tally tally = {0};
    Table table;
    const char *rows = "";
    ReadResult result =
        table_open(&table, path, &options, flags, &tally, &test_error) ? READ_ONE : READ_ERROR;
    for (; result == READ_ONE; result = table_advance(&table, &test_error)) {
        JSON_EACH(field, table.row.fields) {
            rows = test_format("%s%s=%.*s|", rows, field->key, (int)field->length, field->text);
        }
        rows = test_format("%s\n", rows);
    }
    table_close(&table);
    warnings = "";
    for (TallyKind kind = 0; kind < TALLY_KINDS; kind++) {
        char *warning = tally_describe(&tally, kind);
        warnings = warning ? test_format("%s%s\n", warnings, warning) : warnings;
        free(warning);
    }
    return result == READ_END ? rows : NULL;
}

static const char *rows_of(const char *name, const char *text) {
    return rows_in(test_write(name, text));
}

/* `warning` is part of the expected warnings, or NULL if there must be none. */
#define CHECK_ROWS(name, text, want, warning)                                          \
    do {                                                                               \
        const char *got = rows_of(name, text), *part = warning;                        \
        CHECK_OK(got);                                                                 \
        CHECK_TEXT(got, want);                                                         \
        check_text(__FILE__, __LINE__, "warnings", warnings, part ? part : "", !part); \
    } while (0)

TEST(windows_1252_is_read_in_every_format_with_a_warning) {
    static const char *const files[][2] = {
        {"a.csv", "text\nplain\nthe caf\xe9 \x93was\x94 5 \x80\n"},
        {"a.tsv", "text\r\nplain\r\nthe caf\xe9 \x93was\x94 5 \x80\r\n"},
        {"a.txt", "plain\nthe caf\xe9 \x93was\x94 5 \x80"},
        {"a.jsonl", "{\"text\": \"plain\"}\n{\"text\": \"the caf\xe9 \x93was\x94 5 \x80\"}\n"},
        {"a.json", "[\n{\"text\": \"plain\"},\n{\"text\": \"the caf\xe9 \x93was\x94 5 \x80\"}]"}};
    for (int i = 0; i < COUNT_OF(files); i++)
        CHECK_ROWS(files[i][0], files[i][1], "text=plain|\ntext=the café “was” 5 €|\n",
                   "read as Windows-1252");
}

TEST(the_encoding_may_show_only_far_into_the_file) {
    enum { ROWS = 40000 };
    FILE *file = fopen("a.csv", "we");
    CHECK(file && fputs("id,text\n", file) >= 0);
    for (int i = 0; i < ROWS; i++)
        CHECK(fprintf(file, "%d,%s\n", i, i < ROWS / 2 ? "some plain words" : "na\xefve words") >
              0);
    CHECK(fclose(file) == 0);
    Table table;
    Tally tally = {0};
    CHECK_OK(table_open(&table, "a.csv", &options, 0, &tally, &test_error));
    for (int64_t i = 0, id; i < ROWS; i++) {
        CHECK(field_int(row_get(&table.row, "id"), &id) && id == i && table.row.line == i + 2);
        CHECK_TEXT(row_get(&table.row, "text")->text,
                   i < ROWS / 2 ? "some plain words" : "naïve words");
        CHECK_INT(table_advance(&table, &test_error), i + 1 < ROWS ? READ_ONE : READ_END);
    }
    table_close(&table);
}

TEST(other_encodings_must_be_named) {
    static const char *const cases[][3] = {
        {"cp1251", "\xef\xf0\xe8\xe2\xe5\xf2", "привет"},
        {"GBK", "\xb5\xe7\xd3\xb0\xba\xdc\xba\xc3", "电影很好"},
        {"shift_jis", "\x93\xfa\x96\x7b\x82\xcc\x89\x66\\n", "日本の映\n"},
        {"iso8859_7", "\xea\xe1\xeb\xe7\xec\xdd\xf1\xe1", "καλημέρα"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *text =
            test_format("{\"a long name in ASCII, as tables have\": \"%s\"}\n", cases[i][1]);
        options.encoding = NULL;
        CHECK_REJECTS(rows_of("a.jsonl", text), "set encoding");
        options.encoding = cases[i][0];
        CHECK_ROWS("a.jsonl", text,
                   test_format("a long name in ASCII, as tables have=%s|\n", cases[i][2]), NULL);
    }
}

TEST(a_wrong_encoding_is_never_silent) {
    CHECK_REJECTS(rows_of("a.csv", "text\nthe café\nthe caf\xe9\n"),
                  "a.csv:3: a byte is not UTF-8, though");
    CHECK_REJECTS(rows_of("a.csv", "text\nthe caf\xe9\nthe café\n"),
                  "a.csv:2: a byte is not UTF-8, though");
    options.encoding = "utf-8-sig";
    CHECK_REJECTS(rows_of("a.csv", "text\nthe caf\xe9\n"), "a.csv:2: byte 0xe9 is not UTF-8");
    options.encoding = "latin-1";
    CHECK_ROWS("a.csv", "text\ncafé\n", "text=cafÃ©|\n", "looks like UTF-8");
    CHECK_ROWS("a.csv", "\xef\xbb\xbftext\ncafé\n", "text=café|\n", NULL);
    options.encoding = "gbk";
    CHECK_REJECTS(rows_of("a.csv", "text\na\n\xb5\xe7\xd3"), "a.csv:3: the text is not valid gbk");
    options.encoding = "ascii//IGNORE";
    CHECK_REJECTS(rows_in("a.csv"), "encoding cannot be");
    options.encoding = "klingon";
    CHECK_REJECTS(rows_in("a.csv"), "encoding cannot be \"klingon\"");
}

TEST(a_stray_quote_is_read_as_pandas_reads_it) {
    CHECK_ROWS(
        "a.csv", "label,text\n1,\"he said,\"bad day\"\n0,\"good\" film\n1, \"so\" so\n",
        "label=1|text=he said,bad day\"|\nlabel=0|text=good film|\nlabel=1|text= \"so\" so|\n",
        "text after a closing quote, which is kept in its cell: 2 (line 2, line 3)");
}

TEST(a_quote_never_joins_rows_in_silence) {
    CHECK_ROWS("a.tsv", "id\ttext\n1\t\"Bad\n2\tcat\n3\t15\"\n",
               "id=1|text=\"Bad|\nid=2|text=cat|\nid=3|text=15\"|\n",
               "would join several rows into one (line 2)");
    CHECK_ROWS("a.csv", "id,text\n1,\"Bad\n2,cat\n3,15\"\n", "id=1|text=Bad\n2,cat\n3,15|\n",
               "look like rows of their own; check their quotes: 1 (line 2)");
    CHECK_ROWS("a.csv", "text\n\"Bad\ncat\n15\"\n", "text=Bad\ncat\n15|\n", "rows of their own");
    CHECK_REJECTS(rows_of("a.csv", "id,text\n1,\"Bad\n2,cat\n3,\"dog\"\n"),
                  "a.csv:2: a quote opens in this row and takes in the rows below it");
}

TEST(a_quote_never_joins_the_cells_of_a_tsv_row) {
    CHECK_TEXT(rows_of("a.tsv", "text_a\ttext_b\n\"Bad\tcat\"\n"), "text_a=\"Bad|text_b=cat\"|\n");
    CHECK_TEXT(rows_of("a.tsv", "text_a\ttext_b\n\"Bad\tcat\"\tdog\n"),
               "text_a=Bad\tcat|text_b=dog|\n");
}

TEST(real_line_breaks_in_cells_get_no_warning) {
    CHECK_ROWS("a.csv", "id,text\n1,\"Well, yes\nand, no\"\n", "id=1|text=Well, yes\nand, no|\n",
               NULL);
    CHECK_ROWS("a.tsv", "id\ttext\n1\t\"yes\nno\"\n", "id=1|text=yes\nno|\n", NULL);
    CHECK_ROWS("a.tsv", "id\ttext\n1\t\"yes\nno\"\n2\t\"a\" b\n",
               "id=1|text=yes\nno|\nid=2|text=a b|\n", "text after a closing quote");
}

TEST(a_table_with_no_header_is_named_where_that_is_clear) {
    CHECK_ROWS("a.csv",
               "\"1\",\"big news\",\"we won\"\n\"2\",\"more rain\",\"bad day\"\n\"1\",\"good "
               "news\",\"all up\"\n",
               "label=1|text_a=big news|text_b=we won|\nlabel=2|text_a=more rain|text_b=bad "
               "day|\nlabel=1|text_a=good news|text_b=all up|\n",
               "(label,text_a,text_b)");
    CHECK_ROWS(
        "a.tsv", "ham\tyes, well, fine\nquestion\tis it\nham\tno, thanks\n",
        "label=ham|text=yes, well, fine|\nlabel=question|text=is it|\nlabel=ham|text=no, thanks|\n",
        "(label,text)");
    CHECK_ROWS("a.csv", "this is the first text\nmore\n",
               "text=this is the first text|\ntext=more|\n", "there is no header");
    CHECK_ROWS("a.csv", "1,a b,\n1,c d,\n", "label=1|text=a b|\nlabel=1|text=c d|\n",
               "(label,text)");
    CHECK_ROWS("a.csv", "Reviews of the year, part two\ntweet,label\na b,1\n",
               "tweet=a b|label=1|\n", "lines skipped above the header");
    CHECK_ROWS("a.csv", "tweet\nmore\n", "tweet=more|\n", "set column_names if it is data (tweet)");
    CHECK_ROWS("a.csv", "0,1\n0,a b\n", "0=0|1=a b|\n", "taken as the header");
    CHECK_REJECTS(rows_of("a.csv", "1,5,a b\n1,5,c d\n0,4,e f\n"),
                  "name them in order with column_names");
}

TEST(column_names_serves_every_file_of_a_run) {
    options.column_names = "label, title,text";
    CHECK_ROWS("a.txt", "text\ta, b, c, d\tb\n", "label=text|title=a, b, c, d|text=b|\n", NULL);
    CHECK_ROWS("a.csv", "1,a,b,,\n", "label=1|title=a|text=b|\n", NULL);
    CHECK_ROWS("a.csv", "stars,title,body\n1,a,b\n", "stars=1|title=a|body=b|\n",
               "column_names has no effect");
    CHECK_ROWS("a.csv", "title,label\na,1\n", "title=a|label=1|\n", "column_names has no effect");
    CHECK_ROWS("a.jsonl", "{\"text\": \"a\"}", "text=a|\n", "column_names has no effect");
    CHECK_REJECTS(rows_of("a.csv", "1,a,b\n0,a,b,c\n"), "a.csv:2: the row has more cells");
    CHECK_REJECTS(rows_of("a.csv", "a,b\nc,d\n"), "lists 3 columns, but the first row has 2");
    flags = TABLE_TEST_FILE;
    CHECK_ROWS("a.csv", "a,b\nc,d\n", "title=a|text=b|\ntitle=c|text=d|\n", NULL);
    options.column_names = "label,text";
    CHECK_ROWS("a.txt", "good\nwell, no\n", "text=good|\ntext=well, no|\n", NULL);
    CHECK_ROWS("a.tsv", "well, no\nyes, so\n", "text=well, no|\ntext=yes, so|\n", NULL);
}

TEST(a_quoted_cell_keeps_its_line_breaks_as_they_are) {
    const char *rows = "id=1|text=a\r\n\r\nb\nc\rd\r\r\ne|\nid=2|text=f|\n";
    static const char *const ENDINGS[] = {"\n", "\r\n", "\r", "\r\r\n"};
    for (int i = 0; i < COUNT_OF(ENDINGS); i++) {
        const char *end = ENDINGS[i];
        CHECK_ROWS("a.csv",
                   test_format("id,text%s1,\"a\r\n\r\nb\nc\rd\r\r\ne\"%s2,f%s", end, end, end),
                   rows, NULL);
    }
}

TEST(a_test_file_keeps_its_empty_rows) {
    flags = TABLE_TEST_FILE;
    CHECK_ROWS("a.csv", "id,text\n,\n\n1,a\n,\n\n", "id=|text=|\nid=1|text=a|\nid=|text=|\n", NULL);
    CHECK_ROWS("a.csv", "text\n\na\ntext\n\"\"\n\n\n", "text=|\ntext=a|\ntext=text|\ntext=|\n",
               NULL);
    CHECK_ROWS("a.csv", "text\r\r\na\r\r\nb\r\r\n", "text=a|\ntext=b|\n", NULL);
    CHECK_ROWS("a.txt", "\na b\n \nc\n\n", "text=|\ntext=a b|\ntext=|\ntext=c|\n", NULL);
    flags = 0;
    CHECK_TEXT(rows_in("a.txt"), "text=a b|\ntext=c|\n");
}
