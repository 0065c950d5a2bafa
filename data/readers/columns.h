/* Which columns of a table a task reads: those that the options name, else the usual ones. */
#pragma once

#include "data/readers/table.h"

/* NULL for a column that the table or the task lacks. */
typedef struct {
    char *id;
    char *first, *second; /* question and context; the source; or one or two texts */
    char *answer;         /* answers, target or label */
} Columns;

/* Looks at the table's current row. Free the result with columns_free, even after an error. */
MUST_CHECK bool columns_find(const Table *table, const DataOptions *options, TaskKind task,
                             bool needs_answer, Columns *columns, Error *error);
void columns_free(Columns *columns);

/* Tells `tally` of a choice of texts that the user may not have meant. */
void columns_doubt(const Table *table, const DataOptions *options, TaskKind task,
                   const Columns *columns, Tally *tally);

/* Whether the row has all the columns of `task` under their usual names. */
bool has_usual_columns(const Row *row, TaskKind task);

bool is_known_column(const DataOptions *options, Slice name);

/* "its columns are ...", for messages. The caller frees it. */
char *columns_describe(const Table *table);
