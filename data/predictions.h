/* What a scorer keeps of each question or row, and the files that Hugging Face's scripts write. */
#pragma once

#include "data/dataset_internal.h"
#include "data/metrics/spans.h"

typedef struct {
    int64_t example;     /* its first */
    char *text;          /* a buffer: the answer, the generated text or the name of the class */
    double value;        /* the class or the value */
    Shortlist shortlist; /* extractive qa */
    float null_odds;
} Prediction;

/* Appends what ids stand for: their text, or without a tokenizer their numbers. */
void append_decoded(char **buffer, const Dataset *dataset, const int32_t *ids, int64_t count);
void append_candidate(char **buffer, const Dataset *dataset, const Candidate *candidate);

/* `predictions` is an stb_ds array. */
MUST_CHECK bool predictions_write(const Dataset *dataset, const Prediction *predictions,
                                  const char *folder, const char *prefix, Error *error);
