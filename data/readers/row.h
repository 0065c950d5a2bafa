/* One row of a data file, in the same form whatever the file's format. */
#pragma once

#include "base/json.h"
#include "data/slice.h"

typedef struct {
    const Json *fields;  /* an object; a CSV file's cells become string fields */
    const Json *context; /* the paragraph's context in nested SQuAD, and otherwise NULL */
    int64_t line;
    const char *fault; /* with TABLE_KEEP_BAD_ROWS, why the row could not be read; else NULL */

    /* In Parquet and Arrow, a field is an empty object until `decode` has been called on it. So
     * take only names from `fields`, and values from row_get or row_value. Other formats leave both
     * NULL. */
    void (*decode)(void *decoder, const Json *field);
    void *decoder;

    /* For the nested exports of annotation tools, which have no field for a missing annotation. */
    bool is_export;
    bool is_annotated;      /* someone has finished the row, even if they marked nothing */
    const char *annotation; /* the column that holds what they marked, if there is exactly one */
} Row;

/* The columns of a file, as a row in which each has the first value that is not null. */
typedef struct {
    Row row;
    size_t common; /* the first `common` fields are in every row that was looked at */
} TableHeader;

/* Names match whatever their letter case and outer spaces, and "_" matches " " and "-". */
bool same_name(Slice found, const char *name);
int name_compare(Slice a, Slice b); /* returns 0 for names that match */

/* Returns the inner object of {"translation": {"en": ..., "de": ...}}, or NULL. */
const Json *row_languages(const Row *row);

/* Returns `field`, which is one of the row's own or NULL, with its value decoded. */
const Json *row_value(const Row *row, const Json *field);

/* These return NULL if there is no such field. A row's languages count as its columns. */
const Json *field_get(const Json *object, const char *name);
const Json *row_get(const Row *row, const char *name);

/* Gives the text of a string, number or boolean, and "" for null. Returns false for other types. */
bool field_text(const Json *value, Slice *text);

/* Reads a whole number, which may be written as a number or as a string. */
bool field_int(const Json *value, int64_t *number);

/* Appends a number in its one spelling, so that 1, 1.0 and "+1" name the same thing. */
void number_append(char **buffer, double number);
