/* rows ENCODING COLUMN_NAMES FILE...
 *
 * Reads each file as a test file, and prints a line of JSON with its rows, its warnings and its
 * error, if any. An empty ENCODING or COLUMN_NAMES is not given. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "data/readers/table.h"
#include "tasks/registry.h"

static void print_file(const char *path, const DataOptions *options) {
    JsonWriter out = {.stream = stdout};
    Tally tally = {0};
    Table table;
    Error error;
    json_begin_object(&out, NULL);
    json_begin_array(&out, "rows");
    ReadResult result =
        table_open(&table, path, options, TABLE_TEST_FILE, &tally, &error) ? READ_ONE : READ_ERROR;
    for (; result == READ_ONE; result = table_advance(&table, &error)) {
        json_begin_array(&out, NULL);
        JSON_EACH(field, table.row.fields) {
            json_put_string(&out, NULL, field->text);
        }
        json_end(&out);
    }
    table_close(&table);
    json_end(&out);
    json_begin_array(&out, "warnings");
    for (TallyKind kind = 0; kind < TALLY_KINDS; kind++) {
        char *warning = tally_describe(&tally, kind);
        if (warning)
            json_put_string(&out, NULL, warning);
        free(warning);
    }
    json_end(&out);
    if (result == READ_ERROR)
        json_put_string(&out, "error", error.message);
    json_end(&out);
}

int main(int argc, char **argv) {
    ASSERT(argc > 3);
    const DataOptions options = {.encoding = *argv[1] ? argv[1] : NULL,
                                 .column_names = *argv[2] ? argv[2] : NULL,
                                 .is_known_column = task_knows_column};
    for (int i = 3; i < argc; i++)
        print_file(argv[i], &options);
    return fflush(stdout) == 0 ? EXIT_DONE : EXIT_FAILED;
}
