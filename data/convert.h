/* From a user's data file to a token file, on all threads and in bounded memory. */
#pragma once

#include "data/spec.h"
#include "data/token_file.h"

/* Reads `source` as data for `split`, and commits or discards `writer`. */
MUST_CHECK bool convert_file(const char *source, const DataSpec *spec, Split split,
                             TokenWriter *writer, Error *error);

Specials specials_of(const Tokenizer *tokenizer); /* takes NULL */
