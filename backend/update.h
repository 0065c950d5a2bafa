/* The ops that turn gradients into new weights.
 *
 * An optimizer is a list of passes over chunks. Host and device do the same IEEE operations in
 * the same order, with no fused multiply-add and with fp32 denormals flushed, so where a chunk is
 * updated never changes a bit of the result. */
#pragma once

#include "backend/dtype.h"

/* A fixed run of whole rows of one tensor. Work is divided only between chunks. */
typedef struct {
    int64_t offset; /* of its first element, in its span */
    int32_t count;  /* elements */
    bool decays;
} Chunk;

typedef enum {
    RULE_ADAM,  /* decay is added to the gradient */
    RULE_ADAMW, /* decay is applied to the weight */
    RULE_LAMB,
    RULE_ADAFACTOR,
    RULE_LION,
    RULE_ADAGRAD,
} RuleKind;

/* An optimizer's settings for one update. The host computes them for host and device alike. */
typedef struct {
    RuleKind kind;
    float rate, decay;
} Rule;

/* What a step's gradients came to. */
typedef struct {
    double loss;  /* the sum over the step's labels */
    double norm;  /* unscaled, before clipping */
    float factor; /* unscales and clips a gradient */
    bool skip;    /* a gradient was not finite */
} Verdict;

/* A run of chunks of one span. Every array that goes with it starts at element `origin` of the
 * span, so that the host can work on a part that it has read from disk. */
typedef struct {
    const Chunk *chunks;
    int32_t count;
    int64_t origin;
} ChunkRun;

/* squares[c] = the sum of the squares of chunk c, in fp64. */
typedef struct {
    ChunkRun run;
    DType type;
    const void *gradient;
    double *squares;
} SquareSums;

/* Adds up the squares in chunk order and writes the verdict. Moves *loss there, leaving zero. */
typedef struct {
    const double *squares;
    int64_t count;
    double *loss;
    double loss_scale;
    double clip; /* the largest norm; 0 for no limit */
    Verdict *verdict;
} Judge;

/* One pass of a rule. Changes nothing when the verdict says to skip. */
typedef struct {
    Rule rule;
    int32_t pass;
    ChunkRun run;
    const Verdict *verdict;
    DType gradient_type;
    const void *gradient;
    float *master;
    float *moments[2]; /* as many as the rule has */
    float *factors;    /* the whole span's: Adafactor's row and column statistics */
    void *scratch;     /* the whole span's: what one pass leaves for the next */
    DType type;
    void *weights; /* optional: the last pass writes the new weights here; may be `gradient` */
} Update;

/* Between two passes: combines what the chunks left in `scratch`, tensor by tensor in chunk
 * order. `run` is the whole span, and only `factors` and `scratch` are touched. */
typedef Update Combine;
