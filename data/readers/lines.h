/* The lines of a data file, in its encoding. If the first line ends in a lone "\r", as some
 * spreadsheets write it, every "\r" ends a line. */
#pragma once

#include "base/text.h"
#include "data/readers/encoding.h"

typedef struct {
    Slice text;         /* the current line, which is valid until the next one is read */
    const char *ending; /* the line break that follows it in the file */
    int64_t number;     /* from 1 */

    DataFile *file;
    LineReader *reader;
    int64_t lines_read; /* from `reader`, whose lines end only at "\n" */
    bool splits_at_return;
    Slice rest;   /* what remains of the reader's last line */
    bool is_crlf; /* that line ended in "\r\n" */

    /* The look-ahead of data_lines_next_inner: blank lines to return, and then `held`. */
    int64_t lines_held;
    Slice held;
} DataLines;

/* Borrows `file`. */
MUST_CHECK bool data_lines_open(DataLines *lines, DataFile *file, Error *error);

/* The first returns every line, the second skips blank lines, and the third skips only the blank
 * lines at the end of the file. */
MUST_CHECK ReadResult data_lines_next(DataLines *lines, Error *error);
MUST_CHECK ReadResult data_lines_next_filled(DataLines *lines, Error *error);
MUST_CHECK ReadResult data_lines_next_inner(DataLines *lines, Error *error);

/* `lines` may be all zeros. */
void data_lines_close(DataLines *lines);
