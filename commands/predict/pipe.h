/* Reads rows from a pipe or a terminal, each as soon as it has arrived.
 *
 * The readers go over the start of a file several times to find its format, and a pipe cannot be
 * read twice. So its first lines are copied to a temporary file, the table is opened on that, and
 * it then reads on from the pipe itself. A format that can only be read as a whole, such as Parquet
 * or a JSON document, is copied to its end first. */
#pragma once

#include "data/readers/table.h"

typedef struct Pipe Pipe;

/* It borrows `descriptor`, and `name`, which messages call it by. NULL on error. pipe_close frees
 * it, and takes NULL. */
Pipe *pipe_open(int descriptor, const char *name, Error *error);
void pipe_close(Pipe *pipe);

/* `wait` is called whenever a table is about to wait for its next line. If it fails, so does the
 * reading. */
void pipe_before_waiting(Pipe *pipe, bool (*wait)(void *context, Error *error), void *context);

/* Waits for the first text. Gives READ_END if there is only white space. */
MUST_CHECK ReadResult pipe_start(Pipe *pipe, Error *error);

/* Like table_open, after pipe_start. The pipe must outlive the table. */
MUST_CHECK bool pipe_open_table(Pipe *pipe, Table *table, const DataOptions *options, int flags,
                                Tally *tally, Error *error);

/* The copy's path, which lasts as long as the pipe. */
const char *pipe_copy_path(const Pipe *pipe);

/* Makes the copy whole, if the table is still at its first row. */
MUST_CHECK bool pipe_copy_rest(Pipe *pipe, Error *error);

/* Call this once the table has no more rows. It refuses text that came after a JSON document. */
MUST_CHECK bool pipe_check_drained(Pipe *pipe, Error *error);
