/* A data file as far as its rows, under the options that change how it is read. The input is a byte
 * that picks those options and the file's name, and then the file. */
#include "data/readers/table.h"
#include "tasks/registry.h"
#include "tests/fuzz/harness.h"

static const char *const NAMES[] = {"d.csv", "d.tsv", "d.txt", "d.json"};
static const char *const ENCODINGS[] = {NULL, "cp1255", "shift_jis", "utf-32"};
static const char *const COLUMN_NAMES[] = {NULL, "text", "label,text", "id,label,text"};

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    static const char *const SEEDS[] = {
        "1,\"a b\",\"c d\"\n2,\"the caf\xe9\",e f\n1,\"g\nh\" i,j k\n",
        "text\n\n\"a\nb\"\r\r\nc\n\n", "a\t\"b\na\tc\"\n", "[\n{\"text\": \"\x93\xfa\x96\x7b\"}]"};
    fuzz_start();
    for (int setting = 0; setting < 256; setting += 7) {
        for (int i = 0; i < COUNT_OF(SEEDS); i++) {
            seed_put((Slice){&(char){(char)setting}, 1});
            seed_put(slice_of(SEEDS[i]));
            seed_end();
        }
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 1)
        return 0;
    const char *path = NAMES[data[0] & 3];
    const DataOptions options = {.encoding = ENCODINGS[data[0] >> 2 & 3],
                                 .column_names = COLUMN_NAMES[data[0] >> 4 & 3],
                                 .is_known_column = task_knows_column};
    fuzz_write(path, (Slice){(const char *)data + 1, size - 1});
    Tally tally = {0};
    Table table;
    const int flags = data[0] >> 6 | (size % 2 ? TABLE_KEEP_BAD_ROWS | TABLE_EVERY_LINE : 0);
    ReadResult result =
        table_open(&table, path, &options, flags, &tally, &fuzz_error) ? READ_ONE : READ_ERROR;
    for (; result == READ_ONE; result = table_advance(&table, &fuzz_error)) {
        JSON_EACH(field, table.row.fields) {
            ASSERT(field->type != JSON_STRING ||
                   utf8_valid_length(field->text, field->length) == field->length);
        }
    }
    table_close(&table);
    fuzz_accepted(result == READ_END);
    return 0;
}
