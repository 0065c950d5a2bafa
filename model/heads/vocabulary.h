/* Logits over the whole vocabulary, and what is made of them. They exist only for a chunk of rows
 * at a time, within Model.logit_bytes. Each function pops what it pushes. */
#pragma once

#include "model/linear.h"

/* Adds the loss of the logits of x against the batch's labels.
 *
 * In training it also runs the layer backward while each chunk is at hand, and x becomes its own
 * gradient. Otherwise `best`, if given, gets each row's likeliest id. */
void vocabulary_loss(const Pass *pass, const Linear *layer, int64_t rows, void *x, int32_t *best);

/* Writes each row's `k` likeliest ids and their log probabilities, both as [rows, k]. */
void vocabulary_top(const Pass *pass, const Linear *layer, int64_t rows, const void *x, int32_t k,
                    int32_t *ids, float *log_probs);

/* Writes the continuations of the search's batch, which has these rows. */
void vocabulary_next_tokens(const Pass *pass, const Linear *layer, int64_t rows, const void *x,
                            const SearchState *search);
