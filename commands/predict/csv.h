/* Turns the JSON lines of `predict` into a table. */
#pragma once

#include <stdio.h>

#include "base/error.h"

/* Each field of any line becomes a column. `fields`, which ends in NULL, names those that hold the
 * model's answer; if one is an object, each of its members gets a column, as in
 * "probabilities.joy". Any other list or object is written as JSON. The caller checks `stream`. */
MUST_CHECK bool csv_from_json_lines(const char *path, const char *const *fields, char delimiter,
                                    FILE *stream, Error *error);
