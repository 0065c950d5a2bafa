/* Where the lines of `predict` go: standard output, and the file that --output_file names. */
#pragma once

#include "base/file.h"
#include "data/slice.h"

/* Starts as zeros, and owns what it points to. */
typedef struct {
    bool prints;
    Draft file;          /* its stream is NULL without --output_file */
    char delimiter;      /* of a table, or 0 for JSON Lines */
    TemporaryFile lines; /* what a table is made from at the end, when all its columns are known */
    const char *const *fields; /* those of the model's answer; borrowed */
} Output;

/* `path` may be NULL. A name that ends in .csv or .tsv gets a table. `fields` is the task's
 * Scoring.fields. With `is_typed`, someone at a terminal is waiting for each answer. */
MUST_CHECK bool output_open(Output *output, const char *path, const char *const *fields,
                            bool is_typed, Error *error);

/* Takes whole JSON lines, and prints them at once. */
MUST_CHECK bool output_write(Output *output, Slice lines, Error *error);

/* Makes the file appear. Without this, output_close leaves no file. */
MUST_CHECK bool output_commit(Output *output, Error *error);
void output_close(Output *output);
