/* Whole runs on a split of several files, and `./train cache`. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/folder.h"
#include "tests/support/runs/runs.h"

static const char *model_flags(void) {
    test_write("bert/config.json",
               "{\"model_type\": \"bert\", \"vocab_size\": 8, \"hidden_size\": 16, "
               "\"num_hidden_layers\": 1, \"num_attention_heads\": 1, \"intermediate_size\": 16}");
    test_write("bert/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nx\ny\nz\n");
    test_write("parts/1.csv", "text,label\nx,a\ny,b\n");
    test_write("parts/2.csv", "label,text\na,z\nb,x y\n");
    return "--config_name bert --device cpu --token_cache_dir tokens";
}

TEST(a_run_resumes_on_the_same_rows_in_other_files_but_not_in_another_order) {
    const char *run =
        test_format("%s --per_device_train_batch_size 1 --max_steps 4", model_flags());
    test_write("all.csv", "text,label\nx,a\ny,b\nz,a\nx y,b\n");
    program_ok("%s --train_file all.csv --save_steps 2 --output_dir whole", run);
    run = test_format("%s --resume_from_checkpoint whole/checkpoint-2", run);
    program_ok("%s --train_file parts --test_file parts/*.csv --output_dir resumed", run);
    CHECK(same_files("whole/model.safetensors", "resumed/model.safetensors"));
    CHECK_HOLDS(read_text("resumed/predictions.jsonl"), "\"3\"");
    const Outcome swapped = program("%s --train_file parts/2.csv parts/1.csv --output_dir no", run);
    CHECK_INT(swapped.status, EXIT_BAD_INPUT);
    CHECK_HOLDS(swapped.err, "training data");
}

TEST(a_file_that_a_glob_matches_is_never_replaced) {
    const char *flags = model_flags(), *rows = "{\"text\": \"x\", \"label\": \"a\"}\n";
    test_write("out/predictions.jsonl", rows);
    const Outcome run = program("%s --train_file parts --test_file o*/*.jsonl --max_steps 1 "
                                "--output_dir out --overwrite_output_dir",
                                flags);
    CHECK_INT(run.status, EXIT_BAD_INPUT);
    CHECK_TEXT(read_text("out/predictions.jsonl"), rows);
}

static const char *tokenize(const char *file) {
    const char *said = program_ok("tokenize %s --train_file %s", model_flags(), file).out;
    const char *path = strstr(said, "tokens/");
    CHECK(path);
    return test_format("%.*s", (int)strcspn(path, "\n"), path);
}

static void make_old(const char *path) {
    const struct timespec then = {.tv_sec = time(NULL) - (time_t)40 * 24 * 60 * 60};
    CHECK(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, AT_SYMLINK_NOFOLLOW) == 0);
}

TEST(prune_removes_only_our_own_unused_token_files) {
    const char *unused = tokenize("parts/1.csv"), *used = tokenize("parts/2.csv");
    const char *const others[] = {"tokens/mine.tokens", "tokens/text-0123456789abcdef.tokens",
                                  "tokens/link-0123456789abcdef.tokens", "tokens/squad/dev.json"};
    CHECK_OK(file_copy(used, others[0], &test_error));
    test_write(others[1], "not a token file");
    CHECK(symlink("mine.tokens", others[2]) == 0);
    test_write(others[3], "{}");
    for (int i = 0; i < COUNT_OF(others); i++)
        make_old(others[i]);
    make_old(unused);
    make_old(used);
    tokenize("parts/2.csv");

    const Outcome listed = program_ok("cache --token_cache_dir tokens");
    CHECK_HOLDS(listed.err, "token files: 2 (");
    CHECK(strstr(listed.out, unused) && strstr(listed.out, unused) < strstr(listed.out, used));
    const char *json = program_ok("cache prune --dry-run --json --token_cache_dir=tokens").out;
    CHECK_TEXT(json_text(json_at(parse_json(json), "path")), unused);
    program_ok("cache prune --token_cache_dir tokens --older_than 41");
    CHECK(file_exists(unused));
    CHECK_HOLDS(program_ok("cache prune --token_cache_dir tokens").err, "removed 1 of 2");
    CHECK(!file_exists(unused) && file_exists(used));
    program_ok("cache prune --token_cache_dir tokens --older_than 0");
    CHECK(!file_exists(used));
    for (int i = 0; i < COUNT_OF(others); i++)
        CHECK(path_is_taken(others[i]));
}

TEST(cache_finds_the_usual_folder_and_refuses_what_it_does_not_know) {
    CHECK(setenv("XDG_CACHE_HOME", "home", 1) == 0 && setenv("TMPDIR", ".", 1) == 0);
    program_ok("tokenize %s --train_file parts --token_cache_dir null", model_flags());
    CHECK_HOLDS(program_ok("cache").out, "home/ballast/1.csv-");
    CHECK_INT(program("cache prune --older_than").status, EXIT_BAD_INPUT);
    CHECK_INT(program("cache prune --dry_run=false").status, EXIT_BAD_INPUT);
    CHECK_INT(program("cache --token_cache_dir absent").status, EXIT_BAD_INPUT);
}
