/* A split of the user's data as numbered examples, mapped from a token file.
 *
 *     Dataset *train = dataset_open(&spec, SPLIT_TRAIN, NULL, error);
 *     void *storage = xmalloc(dataset_info(train)->storage_bytes);
 *     dataset_example(train, order_at(seed, epoch, count, position), epoch, storage, &example);
 *     dataset_close(train);
 *
 * A file's dataset never changes once it is open, so threads may share it. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "data/spec.h"

/* Its strings last as long as the dataset. */
typedef struct {
    const char *path;           /* of the token file */
    int64_t count;              /* examples, at least 1; in extractive qa each window is one */
    int64_t tokens;             /* the sum of their lengths, without targets */
    Lengths longest;            /* among these examples; never above spec_longest */
    bool has_answers;           /* false when the file has nothing to take a loss against */
    bool regression;            /* then label_count is 1 */
    bool multi_label;           /* each class is a yes or a no of its own */
    const float *class_weights; /* [label_count], for the loss; NULL if all count alike */
    int32_t label_count;
    const char *const *label_names;
    uint64_t fingerprint; /* differs whenever the examples do */
    size_t storage_bytes; /* what dataset_example needs; never 0 */
} DatasetInfo;

/* Only data/ and tasks/ look inside. The rest of the program uses the functions below. */
typedef struct Dataset {
    DatasetInfo info;
    DataSpec spec;
    Split split;
    char *source; /* the user's files, as messages name them */
    char *path;   /* the token file */
    TokenFile file;
    int64_t first; /* the record that is example 0 */
    SpecialIds specials;
    void *task_state; /* what TaskData.open left here */
} Dataset;

/* Whether the user's file holds text, as opposed to token ids or a token file. */
static inline bool dataset_is_from_text(const Dataset *dataset) {
    return dataset->file.description.tokenizer && strcmp(dataset->source, dataset->path) != 0;
}

/* Maps the token file of `split`, after making it if the cache lacks it, and warns of what was
 * repaired, cut or skipped. `leader` is the first split that the run opened, or NULL if this is it.
 * The others follow it, for example in their columns and in how classes are numbered. Returns NULL
 * on error. */
Dataset *dataset_open(const DataSpec *spec, Split split, const Dataset *leader, Error *error);
void dataset_close(Dataset *dataset); /* takes NULL */

/* For rows that are predicted a few at a time: a test split with no file and no examples yet, whose
 * classes are the model's. dataset_hold replaces its examples with some packed records, which it
 * borrows. They are not checked, and their answers are not read. */
Dataset *dataset_open_empty(const DataSpec *spec, Error *error);
void dataset_hold(Dataset *dataset, Slice records);

const DatasetInfo *dataset_info(const Dataset *dataset);

/* The names that were given to the columns if the file is a table with no header, with commas
 * between; otherwise NULL. It takes NULL. The caller frees the result. */
char *dataset_guessed_names(const Dataset *leader);

/* Fills in all of `example` except its key. It then points into the token file or into `storage`,
 * which must be aligned as by malloc. Masks and corrupted spans depend on the seed, `index` and,
 * for the training split only, `epoch`. */
void dataset_example(const Dataset *dataset, int64_t index, int64_t epoch, void *storage,
                     Example *example);

/* The record of an example, with its labels set but before any noise. */
Record dataset_record(const Dataset *dataset, int64_t index);

/* Writes a JSON line for each example, in a form that dataset_open reads back. The caller checks
 * the stream. */
void dataset_print(const Dataset *dataset, FILE *stream);
