/* The folder of token files. A file's name holds a hash of all that it was made from, so none is
 * ever stale, and runs that race to make one write the same bytes. */
#pragma once

#include "data/spec.h"
#include "data/token_file.h"

/* Opens the token file for the split's data file, making it if need be. Returns its path, which
 * the caller frees, or NULL on error. */
char *token_cache_open(const DataSpec *spec, Split split, TokenFile *file, Error *error);
