/* What the config and the model ask of the data, and the lengths and splits that follow from it. */
#pragma once

#include "data/task_data.h"
#include "data/tokenizer.h"

enum { MOST_SEQUENCE_LENGTH = 1 << 20 };

/* It borrows all that it points to, which must outlive every dataset that is made from it. */
typedef struct DataSpec {
    DataOptions options;
    const TaskData *task;
    bool encoder_decoder;       /* the model has a decoder */
    bool evaluates;             /* the run needs a validation split */
    bool predicts;              /* it writes predictions */
    bool ignores_answers;       /* and scores nothing, as in the command `predict` */
    const Tokenizer *tokenizer; /* without one, only files of token ids can be read */
    int32_t vocabulary_size, type_count;
    int32_t most_positions; /* the longest source that the model takes; 0 for no limit */
    int32_t label_count;
    const char *const *label_names; /* the model's, or NULL; read only until dataset_open returns */
    const Json *model_config;       /* its config.json; may be NULL */
    /* The columns of the run's first split, which the others follow. dataset_open sets them. */
    ColumnsRead settled_columns;
    uint64_t split_seed; /* chooses the rows that are held out */
    uint64_t seed;       /* of the noise in pre-training */
} DataSpec;

/* Gives each option that was not set the task's default, and refuses values that cannot work. Call
 * it before any other use of `spec`. It reads no data and needs no tokenizer. */
MUST_CHECK bool spec_resolve(DataSpec *spec, Error *error);

/* For a task's resolve_options: gives `*value` its default if it is 0, and checks its range. */
MUST_CHECK bool option_resolve(const char *key, int64_t *value, int64_t fallback, int64_t least,
                               int64_t most, Error *error);

/* The lengths that no example of `split` can exceed. */
Lengths spec_longest(const DataSpec *spec, Split split);

/* Whether validation_split_percentage of the training file is held out for validation. */
bool spec_holds_out(const DataSpec *spec);

/* Whether the share is chosen row by row as the file is read, so that each side gets a token file
 * of its own. A corpus has one token file, of which the start is held out. */
bool spec_holds_out_rows(const DataSpec *spec);

/* The user's file that `split` is read from, or NULL. */
const char *spec_file(const DataSpec *spec, Split split);

/* Whether there is data for `split`: its own file, or a share of the training file. */
bool spec_has_split(const DataSpec *spec, Split split);
