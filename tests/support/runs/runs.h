/* Whole runs of tiny models, in the test's own folder. Strings and JSON last until the test ends.
 * Arguments are written as on a command line, and split at spaces. */
#pragma once

#include "base/json.h"
#include "tests/support/check.h"

enum { TINY_VOCABULARY = 1203, TINY_LENGTH = 40, TINY_TARGET = 12 };

/* Each writes a model's config.json and `examples` lines of token ids, and returns the arguments
 * that train one on the other from random weights. With `full`, every example is the longest. */
const char *tiny_bert(int layers, int examples, bool full);
const char *tiny_t5(int layers, int examples, bool full);

/* The same models with two heads of `head_size`, where those above have two heads of 32. Only heads
 * of 64 reach the attention kernels that are written for Hopper. Heads below 8 make the
 * whole model narrower. */
const char *tiny_bert_with_heads(int head_size, int layers, int examples, bool full);
const char *tiny_t5_with_heads(int head_size, int layers, int examples, bool full);

/* Other encoders on that BERT's examples. ModernBERT has a global layer and then a local one, whose
 * window is a fifth of the longest example. */
const char *tiny_modernbert(int head_size, int examples);
const char *tiny_mpnet(int head_size, int examples);
/* With the convolution, its distances have projections of their own. */
const char *tiny_deberta(int head_size, int layers, int examples, bool convolution);

/* One of those encoders, or that BERT, with its word table tied to a head for masked words. */
const char *with_masked_words(const char *model, int examples);
const char *tiny_masked_bert(int layers, int examples);

/* Splits `text` at spaces into a list that ends with NULL, and sets `*count` to its length. */
char **split_arguments(const char *text, int *count);

typedef struct {
    int status; /* the exit status, or 128 plus the signal */
    const char *out, *err;
} Outcome;

/* The `train` that was built with the tests. */
const char *program_path(void);

/* Runs that program. */
Outcome program(const char *format, ...) PRINTF_LIKE(1);

/* The same, and fails the test unless it succeeds. */
Outcome program_ok(const char *format, ...) PRINTF_LIKE(1);

/* The same, in the background. Its output goes to the test's. */
int program_start(const char *format, ...) PRINTF_LIKE(1);
/* Waits for the program, and returns its status as in Outcome. */
int program_wait(int process);

const char *read_text(const char *path);
const Json *parse_json(const char *text);
/* Returns the lines of the folder's log.jsonl as one array. */
const Json *read_log(const char *folder);

/* Returns the value at a path such as "device.parts.weights", or fails the test if there is
 * none. */
const Json *json_at(const Json *root, const char *path);
double number_at(const Json *root, const char *path);

bool same_files(const char *a, const char *b);
