/* Any data file as rows: JSON, JSON Lines, CSV, TSV, or plain lines in a column named "text". */
#pragma once

#include "data/readers/delimited.h"
#include "data/readers/json_rows.h"
#include "data/readers/lines.h"

typedef struct {
    const char *path;
    Row row;            /* lasts until table_advance */
    int64_t number;     /* of `row`, from 0 */
    bool decimal_comma; /* its cells are parted by semicolons, so "2,5" is a number */

    /* One of these reads the file. */
    JsonRows *json;
    Delimited *delimited;
    DataLines plain;
    Json line, object;
} Table;

/* Opens at the first row; a file with none is an error. A file that is neither JSON nor named .csv
 * or .tsv is plain lines if it has no header, or if `prefer_plain`. The table borrows `path` and
 * `tally`, and must not move. Close it even after an error. */
MUST_CHECK bool table_open(Table *table, const char *path, const DataOptions *options,
                           bool prefer_plain, Tally *tally, Error *error);
MUST_CHECK ReadResult table_advance(Table *table, Error *error);
void table_close(Table *table);

/* Rejects the current row, with "path:line: " before the message. Returns false. */
bool table_reject(const Table *table, Error *error, const char *format, ...) PRINTF_LIKE(3);
