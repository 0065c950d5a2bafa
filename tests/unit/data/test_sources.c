/* A split of several files, globs and folders. */
#include <unistd.h>

#include "base/containers.h"
#include "data/files/source.h"
#include "tests/support/data_fixture.h"

static const char *files_of(const char *source) {
    char **files = source_files(source, &test_error);
    const char *text = NULL;
    for (int64_t i = 0; i < arrlen(files); i++)
        text = text ? test_format("%s %s", text, files[i]) : test_format("%s", files[i]);
    paths_free(files);
    return text;
}

static const Dataset *try_open(Split split, const char *source) {
    return fixture_try_open(fixture_bert("classification"), split, source, NULL);
}

static const DatasetInfo *info_of(const char *source) {
    return dataset_info(fixture_open(fixture_bert("classification"), SPLIT_TRAIN, source));
}

TEST(two_stars_stand_for_any_number_of_folders) {
    CHECK(glob_matches("**/a.csv", "a.csv") && glob_matches("**/a.csv", "x/y/a.csv"));
    CHECK(glob_matches("x/**/y/*", "x/y/z/y/a") && !glob_matches("x/**/y/*", "x/y/z/a"));
    CHECK(glob_matches("x/**", "x/y/a") && !glob_matches("x/**", "x"));
    CHECK(!glob_matches("*.csv", "x/a.csv") && !glob_matches("x/*", "x/y/a"));
}

TEST(globs_and_folders_give_sorted_files_without_the_paperwork) {
    const char *const names[] = {"b.csv",    "a.csv.gz",  "sub/c.CSV",  ".hidden.csv",
                                 "_SUCCESS", "README.md", "_temp/x.csv"};
    for (int i = 0; i < COUNT_OF(names); i++)
        test_write(test_format("d/%s", names[i]), "");
    CHECK_TEXT(files_of("d/"), "d/a.csv.gz d/b.csv d/sub/c.CSV");
    CHECK_TEXT(files_of("z.csv\nd/[ab]*\nd/s*"), "z.csv d/a.csv.gz d/b.csv d/sub/c.CSV");
    CHECK_TEXT(files_of("**/*.CSV"), "d/sub/c.CSV");
    CHECK_TEXT(files_of(test_write("data[1].csv", "")), "data[1].csv");
    CHECK_REJECTS(files_of("d/b.csv\nd/*.json"), "d/*.json: no file matches");
    CHECK_TEXT(source_label("a\nb\nc").text, "a and 2 more");
}

TEST(a_folder_that_is_not_one_split_is_refused) {
    test_write("kinds/a.csv", "");
    test_write("kinds/b.xlsx", "");
    CHECK_REJECTS(files_of("kinds"), "several kinds, such as a.csv and b.xlsx");
    test_write("splits/train.csv", "");
    test_write("splits/dev.csv", "");
    CHECK_REJECTS(files_of("splits"), "several splits, such as dev.csv and train.csv");
    test_write("none/README.md", "");
    CHECK_REJECTS(files_of("none"), "no data files");
    CHECK(symlink(".", "none/loop") == 0);
    CHECK_REJECTS(files_of("none"), "link that loops");
}

TEST(files_of_any_form_give_the_examples_of_the_joined_file) {
    const DatasetInfo *whole =
        info_of(test_write("all.csv", "text,label\nw5,a\nw6,b\ncafé,a\nw8 w9,b\n"));
    test_write("1.csv", "text,label,notes\nw5,a,x\nw6,b,y\n");
    test_write("2.csv", "label;text\r\na;caf\xe9\r\n");
    test_write("3.csv", "text,label\n");
    test_write("4.jsonl", "");
    test_write("5.jsonl", "{\"text\": \"w8 w9\", \"label\": \"b\"}\n");
    CHECK(info_of("[1-5].*")->fingerprint == whole->fingerprint);
    CHECK_HOLDS(test_stderr(), "files that have no rows: 2 (3.csv, 4.jsonl)");
    CHECK_HOLDS(test_stderr(), "is wrong (line 2 in 2.csv)");
    CHECK_REJECTS(try_open(SPLIT_TRAIN, "3.csv\n4.jsonl"), "3.csv and 1 more: the files have no");
}

TEST(the_cache_notices_a_new_file_a_changed_one_and_another_order) {
    test_write("d/1.csv", "text,label\nw5,a\nw6,b\n");
    test_write("d/2.csv", "text,label\nw7,a\n");
    const DatasetInfo *first = info_of("d");
    CHECK_TEXT(info_of("d/1.csv\nd/2.csv")->path, first->path);
    CHECK(info_of("d/2.csv\nd/1.csv")->fingerprint != first->fingerprint);
    test_write("d/2.csv", "text,label\nw8,a\n");
    CHECK(info_of("d")->fingerprint != first->fingerprint);
    test_write("d/3.csv", "text,label\nw9,a\n");
    CHECK_INT(info_of("d")->count, 4);
    CHECK_REJECTS(try_open(SPLIT_TRAIN, test_format("d/1.csv\n%s", first->path)), "only file");
}

TEST(messages_give_the_file_and_its_own_line) {
    test_write("d/1.csv", "text,label\nw5,a\nw6,b\n");
    test_write("d/2.csv", test_format("text,label\nw7,\n%s,a\n", fixture_words(5, 900)));
    test_write("d/3.csv", "text,label\nw7,a\n");
    CHECK_INT(info_of("d")->count, 4);
    CHECK_HOLDS(test_stderr(), "no label or answer: 1 (line 2 in 2.csv)");
    CHECK_HOLDS(test_stderr(), "cut to max_seq_length: 1 (line 3 in 2.csv)");
    test_write("d/3.csv", "text,label\nw7,a\n\"w8,b\n");
    CHECK_REJECTS(try_open(SPLIT_TRAIN, "d"), "d/3.csv:3");
}

TEST(each_file_needs_the_columns_that_are_read) {
    test_write("1.csv", "text,label\nw5,a\nw6,b\n");
    test_write("2.csv", "sentence,label\nw7,a\n");
    /* In a test file, a missing text would otherwise pass for an empty one. */
    CHECK_REJECTS(try_open(SPLIT_TEST, "*.csv"), "2.csv: it has no column \"text\", which 1.csv");
    const char *named = test_source_path("tests/fixtures/columnar/reviews.parquet");
    test_write("numbers.csv", "text,label,id\nw5,0,x\n");
    CHECK_REJECTS(try_open(SPLIT_TRAIN, test_format("%s\nnumbers.csv", named)), "class names");
}

TEST(later_files_follow_a_first_that_has_no_header) {
    test_write("1.tsv",
               "a\tw5 w6 w7 w8 w9 good film\nb\tw6 w7 w8 w9 w5 bad film\na\tw5 w6 w9 w9\n");
    test_write("2.tsv", "b\tw7\n");
    CHECK_INT(info_of("*.tsv")->count, 4);
}

TEST(a_share_is_held_out_from_all_the_files) {
    test_write("1.csv", "text,label\nw5,a\nw6,a\n");
    test_write("2.csv", "text,label\nw7,b\nw8,b\n");
    DataSpec spec = fixture_bert("classification");
    spec.evaluates = true;
    spec.options.validation_split_percentage = 50;
    const DatasetInfo *info = dataset_info(fixture_open(spec, SPLIT_TRAIN, "*.csv"));
    CHECK_INT(info->count, 2);
    CHECK_INT(info->label_count, 2);
}

TEST(a_validation_file_among_the_training_files_gets_a_warning) {
    test_write("1.csv", "text,label\nw5,a\nw6,b\n");
    test_write("2.csv", "text,label\nw7,b\n");
    DataSpec spec = fixture_bert("classification");
    spec.options.files[SPLIT_TRAIN] = "*.csv";
    CHECK_OK(fixture_try_open(spec, SPLIT_VALIDATION, "./2.csv",
                              fixture_open(spec, SPLIT_TRAIN, "*.csv")));
    CHECK_HOLDS(test_stderr(), "./2.csv is also among the training files");
}
