/* The encoding of a data file. It is UTF-8 unless the file or the `encoding` key says otherwise, or
 * the file turns out to be in Windows-1252, as Excel saves it. */
#pragma once

#include "base/text.h"
#include "data/tally.h"

/* A data file, shared by every pass over it so that its encoding is found only once. It borrows all
 * that it points to. */
typedef struct {
    const char *path;
    const char *encoding; /* NULL for UTF-8 or UTF-16 */
    Tally *tally;
    bool keeps_bad_rows;    /* see TABLE_KEEP_BAD_ROWS */
    bool unify_line_breaks; /* see DataOptions */
    /* Optional. Gives the lines that follow the file's last, where it is the start of a pipe. */
    ReadResult (*read_on)(void *context, int64_t number, Line *line, Error *error);
    void *context;
} DataFile;

/* Call this when reading `file` has failed with `error`. If the cause is that the file is mostly
 * ASCII but not UTF-8, it changes the encoding to Windows-1252, reports that, and returns true: the
 * caller should then read the file again. All lines before the one that failed were ASCII. */
bool encoding_fall_back(DataFile *file, Error *error);

/* Reports a file that was given another encoding though its start is evidently UTF-8. */
void encoding_check_choice(const DataFile *file);
