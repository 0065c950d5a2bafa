/* A row of a table, whatever the form of its file. */
#pragma once

#include "base/json.h"
#include "data/slice.h"

typedef struct {
    const Json *fields;  /* an object; the cells of a CSV file are its strings */
    const Json *context; /* in nested SQuAD, that of its paragraph; else NULL */
    int64_t line;
} Row;

/* Names match whatever their letter case and outer spaces, and "_" matches " " and "-". */
bool same_name(Slice found, const char *name);
int name_compare(Slice a, Slice b); /* an order in which names that match are equal */

/* The object in {"translation": {"en": ..., "de": ...}}, or NULL. */
const Json *row_languages(const Row *row);

/* NULL when absent. The row's languages count as columns. */
const Json *field_get(const Json *object, const char *name);
const Json *row_get(const Row *row, const char *name);

/* The text of a string, number or boolean, and "" for null. False for anything else. */
bool field_text(const Json *value, Slice *text);

/* A whole number, written as a number or as a string. */
bool field_int(const Json *value, int64_t *number);

/* Appends a number in its one spelling, so that 1, 1.0 and "+1" name the same thing. */
void number_append(char **buffer, double number);
