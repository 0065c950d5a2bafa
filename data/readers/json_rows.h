/* Rows from JSON or JSON Lines: records, arrays of them, {"data": [...]} and nested SQuAD. Memory
 * is bounded by the largest top-level value. */
#pragma once

#include "base/text.h"
#include "data/readers/row.h"

typedef struct JsonRows JsonRows;

/* Borrows `path`. NULL on error. Free it with json_rows_close, which takes NULL. */
JsonRows *json_rows_open(const char *path, Error *error);
/* The row lasts until the next call. */
MUST_CHECK ReadResult json_rows_next(JsonRows *reader, Row *row, Error *error);
void json_rows_close(JsonRows *reader);
