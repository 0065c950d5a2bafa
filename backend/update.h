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
    float rate_scale;  /* its share of the learning rate */
    int32_t index;     /* among its span's chunks */
    int32_t first_row; /* in its tensor */
    struct {
        int32_t rows, columns;
        int32_t first_chunk, chunk_count;
        int64_t factors; /* where its rows' factors start, then its columns' */
        int64_t scratch; /* in floats: one for each row, then for each column of each chunk */
    } tensor;
} Chunk;

/* `scratch` starts with one of these for each chunk of the span. */
typedef struct {
    double weights, directions; /* the chunk's sums of squares */
    float rate;                 /* in a tensor's first: the tensor's own learning rate */
} ChunkSums;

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
    float rate;                 /* with the bias corrections in it */
    float decay;                /* a weight's share in its gradient, or in LAMB's direction */
    float shrink;               /* the share of a weight that it loses outright */
    float keep[2], take[2];     /* beta and 1 - beta of each average */
    float eps_inside, eps;      /* added before and after the square root */
    float min_trust, max_trust; /* LAMB's bounds */
    uint32_t rounding_key;      /* seeds the stochastic rounding of moments; new at each update */
} Rule;

SHARED_FN int rule_passes(RuleKind kind) {
    return kind == RULE_ADAFACTOR ? 3 : kind == RULE_LAMB ? 2 : 1;
}

/* How many moments the rule keeps for each weight, from 0 to 2. */
SHARED_FN int rule_moments(RuleKind kind) {
    return kind == RULE_ADAFACTOR ? 0 : kind == RULE_LION || kind == RULE_ADAGRAD ? 1 : 2;
}

/* What a pass touches. It may be given NULL for the rest. */
typedef struct {
    bool reads_gradient;
    bool reads_master, writes_master;
    bool reads_moments, writes_moments;
} PassUse;

SHARED_FN PassUse rule_pass_use(RuleKind kind, int pass) {
    const bool last = pass == rule_passes(kind) - 1;
    PassUse use;
    use.reads_gradient = kind != RULE_LAMB || !last;
    use.reads_master = kind != RULE_ADAFACTOR || last;
    use.writes_master = last;
    use.reads_moments = rule_moments(kind) > 0;
    use.writes_moments = use.reads_moments && pass == 0;
    return use;
}

/* The result of checking a step's gradients. */
typedef struct {
    double loss;  /* the sum over the step's labels */
    double norm;  /* unscaled, before clipping */
    float factor; /* unscales and clips a gradient */
    bool skip;    /* a gradient was not finite */
} GradStats;

/* A run of chunks of one span. Every array that goes with it starts at element `origin` of the
 * span, so that the host can work on a part that it has read from disk. */
typedef struct {
    const Chunk *chunks;
    int32_t count;
    int64_t origin;
} ChunkRun;

/* squares[c] = the sum of the squares of run.chunks[c], in fp64. */
typedef struct {
    ChunkRun run;
    DType type;
    const void *gradient;
    double *squares;
} SquareSums;

/* sum = gradient, or with `add` sum += gradient: the host's counterpart of the Convert op,
 * with the same bits. */
typedef struct {
    ChunkRun run;
    DType type;
    const void *gradient;
    float *sum;
    bool add;
    double *squares; /* optional: what SquareSums gives for the new `sum` */
} Accumulate;

/* Adds up the squares, in an order that their places fix, and writes `grad_stats`. Moves *loss
 * there, leaving zero. */
typedef struct {
    const double *squares;
    int64_t count;
    double *loss;
    const double *loss_scale;
    double clip; /* the largest norm; 0 for no limit */
    GradStats *grad_stats;
} GradCheck;

/* One pass of a rule. Changes nothing when `grad_stats` says to skip the step. */
typedef struct {
    Rule rule;
    /* Optional, in the op's memory: the rule itself, and then `rule` gives only its kind. The op's
     * arguments are then the same at every step. */
    const Rule *step_rule;
    int32_t pass;
    ChunkRun run;
    const GradStats *grad_stats;
    DType gradient_type;
    const void *gradient;
    float *master;
    DType moment_type;       /* fp32, bf16 or int8 */
    void *moments[2];        /* as many as the rule has */
    uint16_t *moment_scales; /* the whole span's, for int8: see backend/moments.h */
    float *factors;          /* the whole span's: Adafactor's row and column statistics */
    void *scratch;           /* the whole span's: what one pass leaves for the next */
    DType type;
    void *weights; /* optional: the last pass writes the new weights here; may be `gradient` */
} Update;

/* Between `pass` and the next: combines what the chunks left in `scratch`, tensor by tensor in a
 * fixed order. `run` is the whole span, and only `factors` and `scratch` are touched. Nothing else
 * writes `factors`. A skipped step changes nothing here either. */
typedef Update Combine;

SHARED_FN bool update_is_sound(const Update *update) {
    const bool in_place = update->weights && update->weights == update->gradient;
    return update->pass >= 0 && update->pass < rule_passes(update->rule.kind) &&
           (!in_place || update->type == update->gradient_type);
}

SHARED_FN bool combine_is_sound(const Combine *combine) {
    return combine->pass >= 0 && combine->pass + 1 < rule_passes(combine->rule.kind);
}
