/* base/text.h's lines, for data files: where the first ends in a bare "\r", as some spreadsheets
 * write, that ends a line too. */
#pragma once

#include "base/text.h"
#include "data/slice.h"

typedef struct {
    Slice text;     /* of the current line; lasts until the next */
    int64_t number; /* from 1 */

    LineReader *reader;
    bool splits_at_return;
    Slice rest; /* of what `reader` gave last; NULL when that is used up */
} DataLines;

MUST_CHECK bool data_lines_open(DataLines *lines, const char *path, Error *error);
MUST_CHECK ReadResult data_lines_next(DataLines *lines, Error *error);
MUST_CHECK ReadResult data_lines_next_filled(DataLines *lines, Error *error); /* skips blank ones */
void data_lines_close(DataLines *lines);                                      /* takes zeros */
