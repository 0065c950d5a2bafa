/* Random operands on a device, for tests/bench/ops.c. Their memory lasts as long as the program. */
#pragma once

#include "backend/backend.h"

enum { WORDS = 32128 }; /* the ids of a batch are below this */

/* Sequences laid end to end, with what ops need to know of them on the device. */
typedef struct {
    int32_t sequences, longest;
    int64_t rows;
    int32_t *offsets, *zeros;
    uint64_t *keys;
    Lookup words, types;
} BenchBatch;

typedef struct {
    char *base;
    int64_t next;
} OperandRing;

typedef struct {
    Device *device;
    const char *filter;
    OperandRing inputs[3], outputs; /* by DType */
    double *total;

    /* What is being timed. */
    DType type;
    bool t5;
    const BenchBatch *batch, *encoded;
    int64_t bytes; /* of the operands taken so far */
} Bench;

/* Starts in fp16, and gives the device its workspace. Borrows both arguments. */
Bench bench_new(Device *device, const char *filter);

/* Lengths rise evenly from `length - spread` to `length + spread`. */
BenchBatch bench_batch(Device *device, int32_t sequences, int32_t length, int32_t spread);

/* The ring's next bytes, which have left the cache since their last use. */
void *ring_take(OperandRing *ring, int64_t bytes);

/* The same for `count` elements, which are added to the bench's bytes. */
void *bench_input(Bench *b, DType type, int64_t count);
void *bench_output(Bench *b, DType type, int64_t count);
