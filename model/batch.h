/* A micro-batch: its real tokens end to end, with no padding, in one blob that crosses to the
 * device in one copy.
 *
 *     BatchShape shape = batch_measure(model, examples, count);
 *     batch_pack(model, examples, &shape, host);
 *     device_copy(device, STREAM_UPLOAD, blob, host, batch_bytes(model, &shape));
 *     Batch batch = batch_view(model, &shape, blob);
 */
#pragma once

#include "backend/example.h"
#include "model/architecture.h"

typedef struct Model Model;
typedef struct Decoding Decoding;

/* No count of bytes, here or in a unit, ever falls as one of these grows. */
typedef struct {
    int32_t sequences;
    int64_t tokens;
    int32_t longest;
    int64_t target_tokens; /* the decoder's rows, or the masked positions */
    int32_t longest_target;
    int64_t labels; /* what the loss is divided by */
} BatchShape;

/* The input of an encoder or of a decoder. */
typedef struct {
    int64_t rows;
    int32_t longest;
    const int32_t *offsets; /* [sequences + 1] */
    Lookup words;
    const uint64_t *keys; /* [rows], for dropout */
    Lookup buckets;       /* T5, [2 longest - 1]: the relative bias of each distance */
} Tokens;

/* Points into a blob, and owns nothing. What the model does not use is NULL. */
typedef struct {
    BatchShape shape;
    Tokens source, target;
    Lookup positions, types;
    Lookup picked;             /* the rows that the head reads: masked ones, or each first one */
    const uint64_t *head_keys; /* classification, [sequences] */
    const int32_t *labels;     /* classes, target ids, or [sequences, 2] spans */
    const float *values;       /* regression */
    const Decoding *decoding;  /* set only while generating */
} Batch;

/* Ids, types, labels and lengths must already be within the model's limits. An example with a
 * class of -1, or with no target, adds nothing to the loss or to `labels`. */
BatchShape batch_measure(const Model *model, const Example *examples, int32_t count);

/* The worst case. For mlm, `target_length` is the most masked positions of a sequence. */
BatchShape batch_longest(const Model *model, int32_t sequences, int32_t length,
                         int32_t target_length);

int64_t batch_bytes(const Model *model, const BatchShape *shape);

/* Fills `host`, which is 8-byte aligned, from the examples that were measured. Any thread may. */
void batch_pack(const Model *model, const Example *examples, const BatchShape *shape, void *host);

/* Reads nothing, so the blob may be on the device, or not yet filled. */
Batch batch_view(const Model *model, const BatchShape *shape, const void *blob);

/* From 1 - longest to longest - 1. */
static inline int64_t distance_count(int32_t longest) {
    return max64(2 * (int64_t)longest - 1, 0);
}

/* T5's bucket of each of those distances from a query to a key. */
void batch_buckets(const Architecture *architecture, bool causal, int32_t longest, int32_t *ids);
