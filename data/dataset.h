/* A split of the user's data as numbered examples, mapped from a token file.
 *
 *     Dataset *train = dataset_open(&spec, SPLIT_TRAIN, NULL, error);
 *     void *storage = xmalloc(dataset_info(train)->storage_bytes);
 *     dataset_example(train, order_at(seed, epoch, count, position), epoch, storage, &example);
 *     dataset_close(train);
 *
 * An open dataset never changes, so threads may share it. */
#pragma once

#include <stdio.h>

#include "data/spec.h"

typedef struct Dataset Dataset;

/* Its strings last as long as the dataset. */
typedef struct {
    const char *path; /* of the token file */
    int64_t count;    /* examples, at least 1; in extractive qa each window is one */
    int64_t tokens;   /* the sum of their lengths, without targets */
    Lengths longest;  /* of those that are there; within spec_longest */
    bool has_answers; /* false when the file has nothing to take a loss against */
    bool regression;  /* then label_count is 1 */
    int32_t label_count;
    const char *const *label_names;
    uint64_t fingerprint; /* differs whenever the examples do */
    size_t storage_bytes; /* what dataset_example needs; never 0 */
} DatasetInfo;

/* Maps the token file of `split`, making it first if it is missing or stale, and notes what was
 * repaired, cut or skipped. Labels are numbered as in `train` if that is given; else as the model
 * numbers them, if it knows them all; else in sorted order. NULL on error. */
Dataset *dataset_open(const DataSpec *spec, Split split, const Dataset *train, Error *error);
void dataset_close(Dataset *dataset); /* takes NULL */

const DatasetInfo *dataset_info(const Dataset *dataset);

/* Fills all of `example` but its key, pointing into the token file or into `storage`, which is
 * aligned as by malloc. Masks and corrupted spans depend on the seed, `index` and, for the training
 * split only, `epoch`. */
void dataset_example(const Dataset *dataset, int64_t index, int64_t epoch, void *storage,
                     Example *example);

/* Writes a JSON line for each example, in a form that dataset_open reads back. The caller checks
 * the stream. */
void dataset_print(const Dataset *dataset, FILE *stream);
