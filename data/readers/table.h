/* Reads data files as rows: JSON, JSON Lines, CSV, TSV, CoNLL columns, Parquet, Arrow, or plain
 * lines, which form a column named "text". A source of several files is read as one table. */
#pragma once

#include "data/readers/columnar/columnar.h"
#include "data/readers/conll.h"
#include "data/readers/delimited.h"
#include "data/readers/file_columns.h"
#include "data/readers/json_rows.h"
#include "data/readers/lines.h"

typedef enum {
    TABLE_PREFER_PLAIN = 1, /* a text file has columns only if it is JSON or named .csv or .tsv */
    TABLE_TEST_FILE = 2,    /* empty rows are kept, as each needs a prediction */
    TABLE_PREFER_CONLL = 4, /* regular columns with blank lines between are words and their tags */
    /* A line that is not JSON, or that has too many cells, is no error. It becomes a row that has a
     * `fault` and no fields. */
    TABLE_KEEP_BAD_ROWS = 8,
    TABLE_EVERY_LINE = 16, /* in plain text, even the blank lines at the end are rows */
} TableFlags;

typedef struct {
    const char *path;   /* of the current row's file; valid until table_close */
    TableHeader header; /* valid only while the table is at its first row */
    Row row;            /* valid until table_advance */
    int64_t number;     /* the row's number among those of all the files, from 0 */
    bool decimal_comma; /* cells are separated by semicolons, so "2,5" is a number */
    bool guessed_names; /* it has no header, and its columns were named by what they hold */

    /* Optional. Says which of the first file's columns the other files must have too. Without it,
     * they must have all. */
    bool (*is_read)(const void *context, const char *column);
    const void *is_read_context;

    char **paths;           /* an stb_ds array of all the files */
    int64_t opened;         /* how many of them have been opened */
    size_t shared_length;   /* of the folders that the paths start with */
    const char *first_path; /* of the first file that has rows */
    FileColumn *first_columns;
    char *first_guessed_names;
    DataOptions options;
    int flags;

    DataFile file;
    /* Exactly one of these reads the file. */
    Conll *conll;
    Columnar *columnar;
    JsonRows *json;
    Delimited *delimited;
    DataLines plain;
    Json line, object; /* the row that `plain` has read */
} Table;

/* Opens a source (see data/files/source.h) at its first row, and fails if it has none. `flags` is a
 * sum of TableFlags. A text file that is neither JSON nor named .csv or .tsv is plain lines, unless
 * it has a header or the options give column_names. The table borrows `tally` and the strings of
 * `options`, and must not be moved. Close it even after an error. */
MUST_CHECK bool table_open(Table *table, const char *source, const DataOptions *options, int flags,
                           Tally *tally, Error *error);
MUST_CHECK ReadResult table_advance(Table *table, Error *error);
void table_close(Table *table);

/* The names that the files give a column's classes, as a list of strings in the order of their
 * numbers, or NULL. Rows hold the names. The list is valid until table_close. */
const Json *table_class_names(const Table *table, const char *column);

/* Rejects the current row, with "path:line: " or "path: row N: " before the message. Returns
 * false. */
bool table_reject(const Table *table, Error *error, const char *format, ...) PRINTF_LIKE(3);
