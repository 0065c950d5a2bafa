/* Reads rows from a Parquet file or an Arrow file.
 *
 * A column is decoded only when row_get asks for it, so the others cost nothing and may be of any
 * type. As row_get cannot fail, a value that cannot be decoded is null, and the error comes from
 * the next call to columnar_next or columnar_check_row. */
#pragma once

#include "base/text.h"
#include "data/readers/row.h"

typedef struct Columnar Columnar;

/* Whether the file's bytes show it to be Parquet or Arrow. */
bool columnar_recognizes(const char *path);

/* Borrows `path`, and returns NULL on error. columnar_close frees the reader, and accepts NULL. */
Columnar *columnar_open(const char *path, Error *error);
void columnar_close(Columnar *reader);

/* The row is valid until the next call. Its `line` is its number, from 1. */
MUST_CHECK ReadResult columnar_next(Columnar *reader, Row *row, Error *error);

/* Fails if a value that was asked for could not be decoded. */
MUST_CHECK bool columnar_check_row(const Columnar *reader, Error *error);

/* It is valid only while the reader is at its first row. */
TableHeader columnar_header(Columnar *reader);

/* Why a value of the header is null though the file has one, or NULL. That is no error in itself,
 * since a task looks at columns that it then does not read. */
const char *columnar_header_fault(const Columnar *reader);

/* The names of a column's classes in the order of their numbers, as a list of strings, or NULL.
 * Rows hold these names and not the numbers. The list is valid until columnar_close. */
const Json *columnar_class_names(const Columnar *reader, const char *column);
