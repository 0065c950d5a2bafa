/* The columns of a split's first file, kept so that its other files can be checked against them. */
#pragma once

#include "data/readers/columnar/columnar.h"

typedef struct {
    char *name;
    Json class_names; /* a list of strings, which is empty if the file names no classes */
} FileColumn;

/* Returns an stb_ds array, which file_columns_free frees. In all of these, `columnar` is the reader
 * that `header` is from, or NULL if the file has another format. */
FileColumn *file_columns_of(const Row *header, const Columnar *columnar);
void file_columns_free(FileColumn *columns);

/* The class names of the column that row_get would find under `name`, or NULL. */
const Json *file_columns_class_names(const FileColumn *columns, const char *name);

/* Refuses a file that lacks the column, or that gives its classes other names. The message names
 * `first_path`, but not the file itself. */
MUST_CHECK bool file_column_check(const FileColumn *column, const char *first_path,
                                  const Row *header, const Columnar *columnar, Error *error);
