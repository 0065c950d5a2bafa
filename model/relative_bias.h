/* A learned bias on the scores of attention, by the distance from a query to a key, as T5 and MPNet
 * have. Distances fall into buckets, and a table has a row for each bucket and a column for each
 * head. It is looked up once for a batch, and all layers share the result. */
#pragma once

#include "model/layers.h"

typedef struct {
    int32_t count;        /* at least 4 */
    int32_t max_distance; /* more than count / 2; the last bucket has all from here on */
} Buckets;

/* The bucket of each distance from 1 - longest to longest - 1. */
void relative_bias_buckets(Buckets buckets, bool causal, int32_t longest, int32_t *ids);

/* Fills the tokens' `buckets`. */
void relative_bias_pack(Buckets buckets, bool causal, const Tokens *tokens);

/* `bias` and its gradient are as the Attention op takes them. */
void relative_bias_forward(const Pass *pass, const EmbeddingTable *table, const Tokens *tokens,
                           float *bias);
void relative_bias_backward(const Pass *pass, const EmbeddingTable *table, const Tokens *tokens,
                            const float *dbias);
