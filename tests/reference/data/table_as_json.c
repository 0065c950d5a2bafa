/* table_as_json FILE...
 *
 * Prints a line of JSON for each file, with all the values of its rows and its error, if any. */
#include <stdio.h>

#include "base/json_writer.h"
#include "data/readers/table.h"
#include "tasks/registry.h"

static void print_file(const char *path) {
    const DataOptions options = {.is_known_column = task_knows_column};
    JsonWriter out = {.stream = stdout};
    Tally tally = {0};
    Table table;
    Error error;
    json_begin_object(&out, NULL);
    json_begin_array(&out, "rows");
    ReadResult result =
        table_open(&table, path, &options, 0, &tally, &error) ? READ_ONE : READ_ERROR;
    for (; result == READ_ONE; result = table_advance(&table, &error)) {
        JSON_EACH(field, table.row.fields) {
            row_value(&table.row, field);
        }
        json_put_value(&out, NULL, table.row.fields);
    }
    table_close(&table);
    json_end(&out);
    if (result == READ_ERROR)
        json_put_string(&out, "error", error.message);
    json_end(&out);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        print_file(argv[i]);
    return fflush(stdout) == 0 ? EXIT_DONE : EXIT_FAILED;
}
