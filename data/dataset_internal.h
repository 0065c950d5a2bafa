/* What the rest of data/ sees of a dataset. */
#pragma once

#include "data/dataset.h"
#include "data/labels.h"

struct Dataset {
    DatasetInfo info;
    DataSpec spec;
    Split split;
    char *path;
    TokenFile file;
    int64_t first; /* the record that is example 0 */
    Labels labels;
    Specials specials;
    bool may_abstain; /* qa: "no answer" is an answer, as in SQuAD 2.0 */
};

/* The record of an example with its label set, before any masking. */
Record dataset_record(const Dataset *dataset, int64_t index);
