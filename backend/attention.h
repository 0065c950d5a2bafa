/* What the planner must know of attention's kernels: which run, and how they divide the scratch. */
#pragma once

#include "backend/ops.h"

/* Offsets in bytes. A "pair" is one head of one sequence. */
typedef struct {
    int64_t deltas; /* float [heads, q_rows]: each query's sum of out * dout */
    int64_t words;  /* uint32_t [heads, q_rows]: each query's dropout word */
    int64_t queue;  /* int32_t [1 + sequences]: a count of the work taken, then its order */
    int64_t shares; /* float [parts, pairs, 2 longest_k - 1]: shares of dbias; or see below */
    int64_t bytes;
} AttentionScratch;

AttentionScratch attention_scratch(const Attention *attention);

/* The most blocks that a pair's keys may be split across, when each needs its own share of
 * dbias. */
int32_t attention_most_parts(const Attention *attention);

/* Whether Hopper has kernels of its own for this type and head. */
bool attention_suits_wgmma(const Attention *attention);

/* Whether their backward pass is one kernel, in which a block takes a whole pair. */
enum { ONE_PASS_QUERIES = 768 }; /* the most that a sequence may have for it */
bool attention_suits_one_pass(const Attention *attention, int sm_count);

/* Disentangled attention works on squares of this side. A head's tiles are dealt out to some
 * blocks, and each sums its own share of a table's gradient. The two tables use the shares in turn.
 */
enum { DISENTANGLED_TILE = 64 };

/* The most blocks that a head's tiles may be dealt to. */
int32_t disentangled_most_parts(const Attention *attention);

/* A share has 2 ceil(longest_k / DISENTANGLED_TILE) squares for each such slice of the head. */
int64_t disentangled_share_floats(const Attention *attention);
