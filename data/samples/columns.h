/* Chooses the columns of a table that a task reads: those that the options name, or else those that
 * have the usual names. */
#pragma once

#include "data/readers/table.h"
#include "data/spec.h"

/* It owns its names. A column that the table or the task does not have is NULL. */
typedef struct {
    char *id;
    char *first, *second;  /* the question and its context, the source, or one or two texts */
    char *answer;          /* the answers, the target or the label */
    char *source_template; /* takes the place of `first` */
} Columns;

#define COLUMN_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* What a task uses a column for. It is all zeros if the task has no such column. */
typedef struct {
    const char *noun;         /* for messages: "question" */
    const char *key;          /* the config key that names the column */
    const char *const *names; /* the usual ones, best first, from COLUMN_NAMES */
} ColumnRole;

typedef struct {
    const char *first, *second;
} TextPair;

typedef struct ColumnRules {
    ColumnRole first, second, answer;
    /* Returns the columns that the options name, for the caller to free. */
    Columns (*named_by_options)(const DataOptions *options);
    /* For a task that takes either one text or two: the usual pairs of names, ending in zeros. */
    const TextPair *pairs;
    /* Optional. Fills in those columns that are still NULL and that the options or the form of the
     * file imply. An answer column that it sets need not be in the first rows. */
    void (*add_implied)(const DataOptions *options, const Row *header, Columns *columns);
    bool takes_leftover;     /* if one role and one column are left over, they belong together */
    bool warns_of_unread;    /* a column that is not read might have been meant as a text */
    bool tests_single_texts; /* a test file may have one text in a row where the others have two */
} ColumnRules;

/* Looks at the header of a table that is at its first row. The columns that the options name come
 * first, then those that the run's first split settled on, and then the usual ones. It tells
 * `tally` of a choice that the user may not have meant. Free the result with columns_free, even
 * after an error. */
MUST_CHECK bool columns_find(const Table *table, const DataSpec *spec, Split split,
                             Columns *columns, Tally *tally, Error *error);
void columns_free(Columns *columns);

/* Whether `name` is one of the chosen columns. */
bool columns_include(const Columns *columns, Slice name);

/* A copy of an option's value, for Columns to own. It takes NULL. */
char *column_name_copy(const char *name);

/* Sets `first` from an option's value, and `second` too if the value has a comma. It takes NULL. */
void columns_name_texts(Columns *columns, const char *names);

/* Whether the column is a row's id or number, by its name. */
bool column_is_id(Slice name);

/* Whether the row has a column under one of the role's usual names. */
bool row_has_role(const Row *row, const ColumnRole *role);

/* The first of the usual pairs of texts that the row has, or NULL. */
const TextPair *row_text_pair(const Row *row, const ColumnRules *rules);

/* Whether `name` is one that the rules or the options could ask for. */
bool column_rules_know(const ColumnRules *rules, const DataOptions *options, Slice name);

/* "its columns are ...", for messages. The caller frees it. */
char *columns_describe(const Table *table);
