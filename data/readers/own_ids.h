/* The user's own token ids, as JSON Lines in the form that dataset_print writes. */
#pragma once

#include "data/readers/table.h"
#include "data/spec.h"
#include "data/token_file.h"

/* In "labels", a position with nothing to predict, as in PyTorch. */
enum { IGNORED_LABEL = -100 };

bool holds_own_ids(const Row *row);

/* Checks each row from the current one on against the model and the options, and adds it. */
MUST_CHECK bool own_ids_copy(Table *table, const DataSpec *spec, Split split, TokenWriter *writer,
                             Error *error);
