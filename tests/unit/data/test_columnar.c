/* Parquet and Arrow, on the files that tests/fixtures/columnar/make.py wrote with pyarrow. */
#include <stdlib.h>

#include "base/file.h"
#include "base/json_writer.h"
#include "data/readers/columnar/codecs.h"
#include "data/readers/columnar/values.h"
#include "data/readers/table.h"
#include "tests/support/data_fixture.h"

static const char *const SAME_ROWS[] = {
    "rows-snappy.parquet", "rows-gzip.parquet", "rows-zstd.parquet", "rows-lz4.parquet",
    "rows.arrow",          "rows-zstd.arrow",   "rows-lz4.feather"};
static const DataOptions OPTIONS = {.is_known_column = task_knows_column};

static const char *fixture(const char *name) {
    return test_source_path(test_format("tests/fixtures/columnar/%s", name));
}

/* Returns a line of JSON for every `step`th row, or NULL if the file is refused. The line has one
 * column's value, or all the row if `column` is NULL. */
static const char *values_in(const char *path, const char *column, int step) {
    char *text = NULL;
    size_t length = 0;
    JsonWriter out = {.stream = open_memstream(&text, &length)};
    CHECK(out.stream);
    Tally tally = {0};
    Table table;
    ReadResult result =
        table_open(&table, path, &OPTIONS, 0, &tally, &test_error) ? READ_ONE : READ_ERROR;
    for (; result == READ_ONE; result = table_advance(&table, &test_error)) {
        if (table.number % step != step - 1)
            continue;
        for (size_t i = 0; !column && i < table.row.fields->length; i++)
            row_value(&table.row, &table.row.fields->items[i]);
        json_put_value(&out, NULL, column ? row_get(&table.row, column) : table.row.fields);
    }
    table_close(&table);
    CHECK(fclose(out.stream) == 0);
    const char *values = test_format("%s", text);
    free(text);
    return result == READ_END ? values : NULL;
}

static const char *rows_in(const char *path) {
    return values_in(path, NULL, 1);
}

/* Copies a fixture without its last `cut` bytes, and with `patch` at `offset`, which counts from
 * the end if it is negative. */
static const char *changed_copy(const char *name, int64_t cut, int64_t offset, Slice patch) {
    Mapping original;
    CHECK_OK(file_map(fixture(name), &original, &test_error));
    FILE *copy = fopen(name, "wb");
    CHECK(copy && fwrite(original.bytes, (size_t)(original.size - cut), 1, copy) == 1);
    CHECK(fseek(copy, offset, offset < 0 ? SEEK_END : SEEK_SET) == 0);
    CHECK(fwrite(patch.bytes, 1, patch.length, copy) == patch.length && fclose(copy) == 0);
    file_unmap(&original);
    return name;
}

TEST(every_codec_and_encoding_gives_the_values_of_json_lines) {
    for (int step = 1; step <= 7; step += 6) { /* A column that is skipped must catch up. */
        const char *want = values_in(fixture("rows.jsonl"), NULL, step);
        CHECK_HOLDS(want, "café w142");
        for (int i = 0; i < COUNT_OF(SAME_ROWS); i++) {
            const char *got = values_in(fixture(SAME_ROWS[i]), NULL, step);
            CHECK_OK(got);
            CHECK_TEXT(got, want);
        }
    }
}

TEST(a_file_is_known_by_its_bytes) {
    CHECK_OK(file_copy(fixture("rows-gzip.parquet"), "a.parquet.gzip", &test_error));
    CHECK_TEXT(rows_in("a.parquet.gzip"), rows_in(fixture("rows.jsonl")));
    CHECK_TEXT(values_in(test_write("a.csv", "PAR1,text\n1,a\n"), "text", 1), "\"a\"\n");
    CHECK_REJECTS(rows_in(test_write("a.parquet", "text\na\n")), "neither Parquet nor Arrow");
    CHECK_REJECTS(rows_in(test_write("a.arrow", "")), "a.arrow: the file is empty");
    CHECK_REJECTS(rows_in(test_write("a.parquet", "version https://git-lfs")), "git lfs pull");
}

TEST(only_a_column_that_is_read_must_have_a_known_type) {
    for (int i = 0; i < 2; i++) {
        const char *path = fixture(i ? "reviews.arrow" : "reviews.parquet");
        CHECK_TEXT(values_in(path, "label", 1), "\"poor\"\n\"best\"\nnull\n\"fine\"\n");
        CHECK_REJECTS(values_in(path, "image", 1), "row 1, column \"image\": it holds bytes that");
        CHECK_REJECTS(values_in(path, "time", 4), "row 4, column \"time\": its type cannot be");
    }
    CHECK_OK(values_in(fixture("twins.parquet"), "label", 1));
    CHECK_REJECTS(values_in(fixture("twins.parquet"), "text", 1), "two columns have this name");
    CHECK_REJECTS(rows_in(fixture("brotli.parquet")), "compressed with Brotli");
}

static int32_t class_of_row(const Dataset *dataset, int64_t row) {
    return fixture_example(dataset, row, 0).label;
}

TEST(classes_have_the_order_of_the_metadata_unless_the_model_has_the_same) {
    DataSpec spec = fixture_bert("classification");
    const Dataset *train = fixture_open(spec, SPLIT_TRAIN, fixture("reviews.parquet"));
    CHECK_INT(dataset_info(train)->count, 3);
    CHECK(class_of_row(train, 0) == 0 && class_of_row(train, 1) == 2);
    const char *other = test_write("a.csv", "text,label\na,2\nb,fine\n");
    const Dataset *validation = fixture_try_open(spec, SPLIT_VALIDATION, other, train);
    CHECK_OK(validation);
    CHECK(class_of_row(validation, 0) == 2 && class_of_row(validation, 1) == 1);

    spec.label_count = 3;
    spec.label_names = (const char *const[]){"BEST", "POOR", "FINE"};
    train = fixture_open(spec, SPLIT_TRAIN, fixture("reviews.arrow"));
    CHECK(class_of_row(train, 0) == 1 && class_of_row(train, 1) == 0);
}

TEST(a_task_gets_the_same_examples_as_from_json_lines) {
    DataSpec specs[] = {fixture_bert("classification"), fixture_bert("mlm"), fixture_t5("seq2seq")};
    specs[0].options.text_columns = specs[2].options.source_column = "text";
    specs[0].options.label_column = "flag";
    specs[2].options.target_column = "number";
    for (int i = 0; i < COUNT_OF(specs); i++)
        CHECK_TEXT(fixture_print(fixture_open(specs[i], SPLIT_TRAIN, fixture(SAME_ROWS[i]))),
                   fixture_print(fixture_open(specs[i], SPLIT_TRAIN, fixture("rows.jsonl"))));
}

TEST(a_task_that_goes_through_the_columns_gets_their_values) {
    DataSpec specs[] = {fixture_bert("reranking"), fixture_bert("embedding"),
                        fixture_bert("classification")};
    specs[2].options.text_columns = "query";
    specs[2].options.problem = PROBLEM_MULTI_LABEL;
    for (int i = 0; i < COUNT_OF(specs); i++)
        CHECK_TEXT(fixture_print(fixture_open(specs[i], SPLIT_TRAIN, fixture("triples.parquet"))),
                   fixture_print(fixture_open(specs[i], SPLIT_TRAIN, fixture("triples.jsonl"))));
}

TEST(a_task_reports_the_value_that_could_not_be_decoded) {
    DataSpec spec = fixture_bert("classification");
    spec.options.text_columns = "image";
    CHECK_REJECTS(fixture_try_open(spec, SPLIT_TRAIN, fixture("reviews.parquet"), NULL),
                  "row 1, column \"image\"");
}

TEST(cut_damaged_and_encrypted_files_are_refused) {
    for (int i = 0; i < COUNT_OF(SAME_ROWS); i++)
        for (int64_t cut = 8; cut < 1500; cut += 373)
            CHECK_REJECTS(rows_in(changed_copy(SAME_ROWS[i], cut, 0, SLICE(""))), "cut short");
    const char *name = "rows-snappy.parquet";
    CHECK_REJECTS(rows_in(changed_copy(name, 0, 60, SLICE("??"))), "checksum is wrong");
    CHECK_OK(values_in(name, "number", 1)); /* The damage is in another column. */
    CHECK_REJECTS(rows_in(changed_copy(name, 0, -4, SLICE("PARE"))), "is encrypted");
    CHECK_REJECTS(rows_in(changed_copy(name, 0, -8, SLICE("\xff\xff\xff\x7f"))), "cut short");
    CHECK_REJECTS(rows_in(changed_copy("rows.arrow", 0, 4, SLICE("\xff\xff\xff\x7f"))), "256 MiB");
    CHECK_REJECTS(codec_check_sizes(GIB, GIB + 1, &test_error), "larger than 1 GiB");
    CHECK_REJECTS(codec_check_sizes(KIB, GIB, &test_error), "more than 500 times");
}

TEST(a_saved_folder_is_its_shards_in_order) {
    const DataSpec spec = fixture_bert("classification");
    test_write("all/dataset_dict.json", "{\"splits\": [\"train\"]}");
    test_write("all/train/state.json",
               "{\"_data_files\": [{\"filename\": \"a\"}, {\"filename\": \"b\"}]}");
    CHECK_OK(file_copy(fixture("reviews.arrow"), "all/train/a", &test_error));
    CHECK_OK(file_copy(fixture("reviews.arrow"), "all/train/b", &test_error));
    CHECK_INT(dataset_info(fixture_open(spec, SPLIT_TRAIN, "all/train/"))->count, 6);
    CHECK_REJECTS(rows_in("all"), "name one, such as all/train");
    /* The token cache must notice a change in any shard. */
    CHECK_OK(file_copy(fixture("rows.arrow"), "all/train/b", &test_error));
    CHECK_REJECTS(fixture_try_open(spec, SPLIT_TRAIN, "all/train/", NULL), "b: it has no column");
    test_write("all/train/state.json", "{\"_data_files\": [{\"filename\": \"../a\"}]}");
    CHECK_REJECTS(rows_in("all/train"), "files in the same folder");
}

static const char *spelling_of(ScalarKind kind, int scale, Slice bytes) {
    ValueStore store = {0};
    Json value;
    CHECK_OK(value_from_scalar(&store, (ScalarType){kind, scale}, bytes, &value, &test_error));
    const char *text = test_format("%s", value.text);
    value_store_free(&store);
    return text;
}

TEST(scalars_are_spelt_as_python_spells_them) {
    const Slice ones = SLICE("\xff\xff\xff\xff\xff\xff\xff\xff");
    CHECK_TEXT(spelling_of(SCALAR_UNSIGNED, 0, ones), "18446744073709551615");
    CHECK_TEXT(spelling_of(SCALAR_SIGNED, 0, SLICE("\0\0\0\0\0\0\0\x80")), "-9223372036854775808");
    CHECK_TEXT(spelling_of(SCALAR_FLOAT, 0, SLICE("\xcd\xcc\xcc\x3d")), "0.10000000149011612");
    CHECK_TEXT(spelling_of(SCALAR_FLOAT, 0, SLICE("\0\xc0")), "-2.0");
    CHECK_TEXT(spelling_of(SCALAR_DECIMAL, 4, SLICE("\0\xff")), "-0.0256");
    CHECK_TEXT(spelling_of(SCALAR_DECIMAL_BIG_ENDIAN, 1, SLICE("\0\xff")), "25.5");
    CHECK_TEXT(spelling_of(SCALAR_TIMESTAMP, 3, ones), "1969-12-31 23:59:59.999");
    CHECK_TEXT(spelling_of(SCALAR_DATE, 0, SLICE("\x3b\0\0\0")), "1970-03-01");
}
