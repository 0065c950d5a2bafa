/* The command line of `predict`. Its own flags are taken out, and the rest are config keys. */
#pragma once

#include "base/error.h"

/* The values of a flag that may be repeated. */
typedef struct {
    const char *name;   /* of the flag, without its dashes; NULL if it was not given */
    const char **texts; /* an stb_ds array */
} TextFlag;

/* It borrows the words of the command line, and owns the rest. */
typedef struct {
    const char *model;
    char *source;           /* the input files, as in data/files/source.h; or NULL */
    TextFlag first, second; /* the texts of each row */
    const char *keep_columns, *output_file;
    bool line_by_line;   /* the input is plain text, whatever its first lines look like */
    char **config_words; /* an stb_ds array, for config_load */
} Arguments;

/* Free the result with arguments_free, even after an error. */
MUST_CHECK bool arguments_read(int argc, char *const *argv, Arguments *arguments, Error *error);
void arguments_free(Arguments *arguments);

/* How many rows the text flags give. A flag that is given once holds for all of them. */
int64_t arguments_row_count(const Arguments *arguments);
