/* What the hub says of a data set: its card, and a page of the list of its files. Both are taken as
 * far as the files of each split. */
#include "base/containers.h"
#include "base/file.h"
#include "base/glob.h"
#include "hub/datasets/listing.h"
#include "hub/datasets/splits.h"
#include "tests/fuzz/harness.h"

enum { MOST_SPLITS = 4 };

static const char *const CARDS[] = {
    ("---\nconfigs:\n- config_name: a\n  data_files: &files\n  - split: train\n    path:\n"
     "    - data/train-*\n    - ./a/dev.csv\n  - {split: `test`, path: '**/*.json*'}\n"
     "- config_name: b\n  default: true\n  data_files: *files\n---\n# Text\n"),
    ("---\r\nbase: &base {data_dir: a/, sep: `\\t`, names: [text, label]}\r\nconfigs:\r\n"
     "- <<: [*base]\r\n  config_name: 1.0\r\n  data_files: ~\r\n---\r\n"),
    "# No YAML\n",
};

static const char *const PATHS[] = {"data/train-00000-of-00002.parquet",  "a/dev.csv",
                                    "a/partial-train-part0/0000.parquet", "test/x.jsonl.gz",
                                    "train/data-00000-of-00001.arrow",    "dataset_dict.json"};

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    fuzz_start();
    for (int card = 0; card < COUNT_OF(CARDS); card++) {
        seed_put_text("\n@@README.md\n");
        seed_put_text(CARDS[card]);
        seed_put_text("\n@@page.json\n[{`type`: `directory`, `path`: `a`}");
        for (int i = 0; i < COUNT_OF(PATHS); i++) {
            seed_put_text(", {`type`: `file`, `size`: 1, `lfs`: {`oid`: `b`}, `path`: `");
            seed_put_text(PATHS[i]);
            seed_put_text("`}");
        }
        seed_put_text("]");
        seed_end();
    }
    return 0;
}

static char **read_page(void) {
    Json *page = json_load("in/page.json", JSON_STRICT, &fuzz_error);
    char **files = NULL, *text = NULL;
    size_t length = 0;
    JsonWriter out = {.stream = open_memstream(&text, &length)};
    ASSERT(out.stream);
    json_begin_object(&out, NULL);
    fuzz_accepted(page && listing_add_page(page, &files, &out, &fuzz_error));
    json_end(&out);
    ASSERT(fclose(out.stream) == 0);
    assert_json((Slice){text, length});
    for (int64_t i = 0; i < arrlen(files); i++)
        ASSERT(files[i][0] != '/' && !glob_matches("**/../**", files[i]));
    paths_sort(files, arrlen(files));
    free(text);
    json_free(page);
    return files;
}

/* Takes over `configs`. */
static void find_files(CardConfig *configs, bool by_name, char *const *files) {
    const CardConfig *config =
        configs_choose(configs, by_name && configs ? configs[0].name : NULL, files, &fuzz_error);
    for (int64_t i = 0; fuzz_accepted(config) && i < min64(arrlen(config->splits), MOST_SPLITS);
         i++) {
        char **chosen;
        if (fuzz_accepted(split_files(&config->splits[i], files, &chosen, &fuzz_error))) {
            ASSERT(arrlen(chosen) > 0);
            (void)split_find_gap(chosen);
        }
        arrfree(chosen);
    }
    card_free(configs);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_unpack("in", (Slice){(const char *)data, size});
    char **files = read_page();
    CardConfig *configs;
    if (fuzz_accepted(card_read("in/README.md", &configs, &fuzz_error)))
        find_files(configs ? configs : configs_without_card(files), size % 2, files);
    else
        card_free(configs);
    find_files(configs_of_conversion(files), true, files);
    paths_free(files);
    return 0;
}
