/* The columns that --keep_columns carries from each input row to its line. */
#pragma once

#include "data/readers/table.h"

/* Starts as zeros. Free it with kept_columns_free, even after an error. */
typedef struct {
    bool all;
    char **names;              /* an stb_ds array */
    const char *id_column;     /* the one that a line's "id" repeats, or NULL; borrowed */
    const char *const *fields; /* the task's Scoring.fields; borrowed */
} KeptColumns;

/* `list` has commas between its names, or is "all" or NULL. The table is at its first row. If it
 * `may_grow`, a name that it lacks so far is no error. */
MUST_CHECK bool kept_columns_choose(KeptColumns *kept, const char *list, const Table *table,
                                    bool may_grow, Error *error);
void kept_columns_free(KeptColumns *kept);

/* The row's values as the text of a JSON object, or NULL if no column is kept. A name that a line
 * has for itself gets "input_" before it. The caller frees the result. */
char *kept_columns_of_row(const KeptColumns *kept, const Row *row);
