/* What the targets for data files share. A `setting` is a byte that picks the task, the model, the
 * split and an option. */
#pragma once

#include "data/dataset.h"

/* A setting is the sum of a task and any of the rest. */
enum { BERT_QA, T5_QA, SEQ2SEQ, MLM, SPAN_CORRUPTION, CLASSIFICATION, ROBERTA_QA, UNKNOWN_TASK };
enum { FOR_VALIDATION = 8, FOR_TEST = 16, NO_TOKENIZER = 32, OTHER_OPTIONS = 64 };

typedef struct {
    uint8_t setting;
    const char *name, *text; /* ` stands for " */
} DataSeed;

/* Model-written data files, for each task and in each form. The list ends in zeros. */
extern const DataSeed DATA_SEEDS[];

void datasets_start(void);

/* NULL if the file is refused. Its token file lasts until the next call. */
Dataset *open_with(uint8_t setting, const char *path);

/* Does all that a run does with a dataset, asserts what the model relies on, and closes it. */
void use_and_close(Dataset *dataset);
