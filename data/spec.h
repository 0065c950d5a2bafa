/* What is asked of the data, by the config and by the model, and what follows from that alone. */
#pragma once

#include "data/options.h"
#include "data/tokenizer.h"

/* It borrows all that it points to, and that must outlive every dataset made from it. */
typedef struct {
    DataOptions options;
    TaskKind task;
    bool encoder_decoder; /* qa is then text to text */
    bool evaluates;       /* then pre-training with no validation file holds out 5% by default */
    const Tokenizer *tokenizer; /* NULL: only files of token ids can be read */
    int32_t vocabulary_size, type_count;
    int32_t most_positions; /* the longest source that the model takes; 0 for no limit */
    int32_t label_count;
    const char *const *label_names; /* the model's, in the order of its logits; may be none */
    uint64_t seed;
} DataSpec;

/* Bounds on Example.length and Example.target_length. */
typedef struct {
    int32_t source, target;
} Lengths;

/* A task's name in configs and token files. */
const char *task_key(TaskKind task);
bool task_from_key(const char *key, TaskKind *task);

static inline bool task_is_pretraining(TaskKind task) {
    return task == TASK_MLM || task == TASK_SPAN_CORRUPTION;
}

/* Whether the model answers by pointing at its input. */
static inline bool spec_is_extractive(const DataSpec *spec) {
    return spec->task == TASK_QA && !spec->encoder_decoder;
}

/* Fills in the task's default for each option not given, and refuses values that cannot work. Call
 * it before any other use of `spec`. It reads no data and needs no tokenizer. */
MUST_CHECK bool spec_resolve(DataSpec *spec, Error *error);

/* What no example of `split` can exceed. For mlm the target is the most masked positions. */
Lengths spec_longest(const DataSpec *spec, Split split);

/* Whether the first validation_split_percentage of the training file serves for validation. */
bool spec_holds_out(const DataSpec *spec);

/* Whether there is data for `split`: a file, or for validation a share of a training corpus. */
bool spec_has_split(const DataSpec *spec, Split split);

/* Sets spec->task from the start of the first file that the options name, the column options and
 * `encoder_decoder`. Where that is not clear, the message says what was found. */
MUST_CHECK bool spec_infer_task(DataSpec *spec, Error *error);
