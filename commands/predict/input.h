/* The rows that `predict` is given, as one table whether they come from flags, files or a pipe. */
#pragma once

#include "base/file.h"
#include "commands/predict/arguments.h"
#include "commands/predict/pipe.h"

/* It owns all that it points to, and points into itself, so it is not moved. */
typedef struct {
    char *name;   /* for messages */
    char *source; /* the files to read; NULL for a pipe, until it has been copied */
    Pipe *pipe;
    int own_descriptor;  /* of a named pipe, or 0 */
    TemporaryFile texts; /* the flags' rows, as JSON Lines */
    bool line_by_line;
    bool is_typed; /* on a terminal */

    /* These hold after input_open. */
    bool is_open, is_empty;
    bool holds_tokens; /* token ids or a token file, which `source` names; `table` is then unused */
    Table table;
    Tally tally;
} Input;

/* Finds out where the rows will come from, and waits for none. Call input_close even after an
 * error. */
MUST_CHECK bool input_locate(Input *input, const Arguments *arguments, Error *error);

/* Opens the table at its first row, unless it is open. `flags` is a sum of TableFlags. */
MUST_CHECK bool input_open(Input *input, const DataOptions *options, int flags, Error *error);

/* Rows from flags or a pipe are read from a temporary file. This puts the input's own name in the
 * place of that file's, in a message about it. */
void input_rename_in(const Input *input, Error *error);

void input_close(Input *input);
