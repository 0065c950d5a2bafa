/* A micro-batch: its real tokens end to end, with no padding, in one blob that crosses to the
 * device in one copy. model/packing.h makes one from examples. */
#pragma once

#include "backend/arena.h"
#include "backend/example.h"
#include "backend/ops.h"

typedef struct Decoding Decoding;

/* No count of bytes, here or in a unit, ever falls as one of these grows. */
typedef struct {
    int32_t sequences;
    int64_t tokens;
    int32_t longest;
    int64_t target_tokens; /* the decoder's rows, or the masked positions */
    int32_t longest_target;
    double labels; /* what the loss is divided by: their count, or the sum of their weights */
} BatchShape;

/* A batch with no labels has no loss either, so any divisor but 0 will do. */
static inline double loss_divisor(double labels) {
    return labels > 0 ? labels : 1;
}

/* The input of an encoder or of a decoder. */
typedef struct {
    int64_t rows;
    int32_t longest;
    const int32_t *offsets; /* [sequences + 1] */
    Lookup words;
    const uint64_t *keys; /* [rows], for dropout */
    Lookup buckets;       /* [2 longest - 1]: the bucket of each distance, for a relative bias */
} Tokens;

/* The rows of the source that the head reads, if it does not read them all: see model/picking.h. */
typedef struct {
    const int32_t *rows;   /* rising */
    const uint64_t *keys;  /* their dropout keys */
    const int32_t *places; /* for each row of the source, where it is in `rows`, or -1 */
} PickedRows;

/* Points into a blob, and owns nothing. What the model does not use is NULL. */
typedef struct {
    BatchShape shape;
    Tokens source, target;
    Lookup positions, types;
    const float *frequencies; /* of rotary positions, in a layout that the family chooses */
    PickedRows picked;
    /* For dropout: source.keys, and then a key for each distance of disentangled attention. */
    const uint64_t *token_and_distance_keys;
    const uint64_t *head_keys; /* classification, [sequences] */
    const int32_t *labels;     /* classes, target ids, or [sequences, 2] spans */
    const float *values;      /* the targets of regression or of sigmoids, then any class weights */
    const Decoding *decoding; /* set only while generating */

    /* [sequences] each: the rows of the head's input that are averaged into an embedding. */
    const int32_t *pooled_begin, *pooled_end;
    /* In training, [sequences, width] each, outside the blob: where the embeddings go, and where
     * their gradient will be by the time of backward. */
    float *embeddings;
    const float *dembeddings;
} Batch;

/* How many distances there are from a query to a key: 1 - longest to longest - 1. */
static inline int64_t distance_count(int32_t longest) {
    return max64(2 * (int64_t)longest - 1, 0);
}

/* The rest is for families and heads, to lay out and fill their parts of the blob. */

/* Takes an array from the blob. */
#define BLOB_ARRAY(blob, type, count) ((type *)arena_push(blob, (count) * (int64_t)sizeof(type)))

Lookup blob_lookup(Arena *blob, int64_t rows);
Tokens blob_tokens(Arena *blob, int32_t sequences, int64_t rows, int32_t longest);

/* Packing writes through a view of the host's blob, whose pointers are const for the units. */
static inline int32_t *blob_writable(const int32_t *array) {
    return (int32_t *)array;
}

/* Fills the lookup's order from its ids, which are all below `id_limit`. */
void lookup_sort(Lookup lookup, int64_t rows, int64_t id_limit);

/* Gives a sequence its rows and their dropout keys, and returns its first row. Sequences are placed
 * in order, after the caller has set the first offset to 0. */
int32_t tokens_place(const Tokens *tokens, int32_t sequence, int32_t length, uint64_t key);
