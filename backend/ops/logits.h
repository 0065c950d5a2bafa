/* Ops on logits: the losses, and the likeliest columns. */
#pragma once

#include "backend/dtype.h"

/* What the losses of logits share. Logits are fp32. */
typedef struct {
    int64_t rows, width; /* of the logits */
    int64_t stride;      /* of logits and dlogits alike */
    const float *logits;
    double *total; /* the sum of the losses is added to it */
    /* Optional: weight * the gradient of that sum, with zeros from `width` to `stride`. */
    void *dlogits;
    DType type;
    const float *weight; /* goes with dlogits */
} Loss;

/* For a kernel to read once. */
SHARED_FN float loss_weight(const Loss *loss) {
    return loss->dlogits ? *loss->weight : 0;
}

/* Softmax cross entropy of each row, with PyTorch's label smoothing. */
typedef struct {
    Loss loss;
    const int32_t *labels; /* [rows]; a negative one has no loss and no gradient */
    float smoothing;
    int32_t *best; /* optional, [rows]: the first column with the highest logit */
} CrossEntropy;

/* The same with a weight for each class, as in PyTorch: each term of a row's loss, whether for its
 * label or from smoothing, is multiplied by the weight of the term's class. */
typedef struct {
    Loss loss;
    const int32_t *labels;      /* [rows]; a negative one has no loss and no gradient */
    const float *class_weights; /* [width] */
    float smoothing;
} WeightedCrossEntropy;

/* For each row, the mean over its columns of the cross entropy between the logit's sigmoid and its
 * target. This is PyTorch's BCEWithLogitsLoss. */
typedef struct {
    Loss loss;
    const float *targets; /* [rows, width], 0 to 1; a negative one has no loss and no gradient */
    const float *positive_weights; /* optional, [width]: PyTorch's pos_weight */
} BinaryCrossEntropy;

/* For each sequence, the mean of two cross entropies over its rows: column 0 against the start,
 * and column 1 against the end. */
typedef struct {
    Loss loss;
    int32_t sequences;
    const int32_t *offsets; /* [sequences + 1] */
    const int32_t *spans;   /* [sequences, 2], counted from the sequence's first row */
} AnswerLoss;

/* (logit - target)^2, for a width of 1. */
typedef struct {
    Loss loss;
    const float *targets;
} SquaredError;

/* Each row's k likeliest columns, best first; the lower column wins a tie. k <= width. */
typedef struct {
    int64_t rows, width, stride;
    const float *logits;
    int32_t k;
    int32_t *columns; /* [rows, k] */
    float *scores;    /* [rows, k]: their log-softmax, or if `keeps_logits` their logits */
    bool keeps_logits;
} TopK;
