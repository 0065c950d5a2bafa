/* Rows from CSV and TSV, as spreadsheets and scripts save them, in memory bounded by one row. */
#pragma once

#include "base/text.h"
#include "data/options.h"
#include "data/readers/row.h"
#include "data/tally.h"

typedef struct {
    int64_t header_line;
    int delimiter; /* a byte, or -1 when there is one column */
    int known;     /* how many names in the header a task or the options could ask for */
} Layout;

/* Finds the header among the first lines: the one that names the most columns we know. */
MUST_CHECK bool delimited_sniff(const char *path, const DataOptions *options, Layout *layout,
                                Error *error);

typedef struct Delimited Delimited;

/* Borrows `path` and `tally`. NULL on error. Free it with delimited_close, which takes NULL. */
Delimited *delimited_open(const char *path, Layout layout, Tally *tally, Error *error);
/* The row lasts until the next call. */
MUST_CHECK ReadResult delimited_next(Delimited *reader, Row *row, Error *error);
void delimited_close(Delimited *reader);
