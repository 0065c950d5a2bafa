/* Datasets over tiny tokenizers, for the tests of data/. All that is made here is freed when the
 * test ends. The vocabularies and every sample in those tests are model-written. */
#pragma once

#include "data/scorer.h"
#include "tests/support/check.h"

/* WordPiece, uncased: [PAD] [UNK] [CLS] [SEP] [MASK], then "w5" to "w999" with those ids, then
 * "a", "b", "cafe", "good", "bad", "film", ",", ";" and "\"". */
enum { RIG_CLS = 2, RIG_SEP = 3, RIG_MASK = 4, RIG_A = 1000, RIG_WORDPIECE_SIZE = 1009 };

/* Unigram: <pad> </s> <unk>, a lone space, "question:", then "w5" to "w999" with those ids, then
 * "context:" and 100 sentinels. */
enum { RIG_END = 1, RIG_QUESTION = 4, RIG_CONTEXT = 1000, RIG_FIRST_SENTINEL = 1100 };

/* Not yet resolved, with a cache in the test's folder. */
DataSpec rig_bert(TaskKind task);
DataSpec rig_t5(TaskKind task);

/* Resolves `spec` and opens `path` as its `split`; NULL with test_error set on failure. */
const Dataset *rig_try(DataSpec spec, Split split, const char *path, const Dataset *train);
/* The same with no training set, failing the test on an error. */
const Dataset *rig_open(DataSpec spec, Split split, const char *path);

Example rig_example(const Dataset *dataset, int64_t index, int64_t epoch);
const char *rig_print(const Dataset *dataset);
const char *rig_read(const char *path);

/* "w5 w6 w7" for (5, 3); and "5 6 7" for the ids of those words. */
const char *rig_words(int first, int count);
const char *rig_ids(const int32_t *ids, int32_t count);

/* Fails the test if there is no such metric. */
double rig_metric(const Metrics *metrics, const char *name);
