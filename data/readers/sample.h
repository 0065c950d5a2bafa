/* What a task takes from a row: its texts and the right answer, not yet tokenized. */
#pragma once

#include "data/readers/columns.h"

typedef struct {
    int64_t line;
    Slice id;             /* the row's number from 0 if it has none */
    Slice first, second;  /* as in Columns; second.bytes is NULL when there is one text */
    bool answered;        /* false only in a test file */
    Slice answers;        /* a list; empty for a question that has no answer */
    int64_t answer_start; /* qa: of the first answer, in code points; -1 when not given */
} Sample;

typedef struct {
    Table *table;
    Tally *tally;
    TaskKind task;
    Split split;
    Columns columns;
    bool started;
    char *id, *answers; /* buffers */
} SampleReader;

/* Reads from the table's current row on. Close the reader even after an error. */
MUST_CHECK bool samples_open(SampleReader *reader, Table *table, const DataOptions *options,
                             TaskKind task, Split split, Tally *tally, Error *error);
/* Counts and passes over rows with nothing to learn from. The sample lasts until the next call. */
MUST_CHECK ReadResult samples_next(SampleReader *reader, Sample *sample, Error *error);
void samples_close(SampleReader *reader);

/* Sets a buffer to the id of the table's current row, which `column` holds if it is not NULL. */
MUST_CHECK bool read_row_id(const Table *table, const char *column, char **id, Error *error);
