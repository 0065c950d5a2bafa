/* The ops of backend/ops.h on host memory. Each returns when its work is done. */
#pragma once

#include "backend/ops.h"
#include "backend/search/ops.h"

void cpu_matmul(const Matmul *op);
void cpu_column_sum(const ColumnSum *op);

void cpu_adapter_matmuls(const AdapterMatmuls *op);
void cpu_adapter_expand(const AdapterExpand *op);
void cpu_block_diagonal(const BlockDiagonal *op);

void cpu_add_norm(const AddNorm *op);
void cpu_add_norm_backward(const AddNormBackward *op);

void cpu_activation(const Activation *op);
void cpu_activation_backward(const ActivationBackward *op);
void cpu_quantize(const Quantize *op);

typedef struct {
    DType type;
    int64_t rows, width;
    Fp8Copies copies;
} Fp8Matrix;

/* For the ops that write copies: stores `count` columns of a row, from column `left` on. */
void cpu_store_copies(const Fp8Matrix *to, int64_t row, int64_t left, const float *values,
                      int64_t count);
void cpu_round_to_fp16(float *values, int64_t count);

void cpu_attention(const Attention *op);
void cpu_attention_backward(const AttentionBackward *op);
void cpu_cached_attention(const CachedAttention *op);

void cpu_rotary(const Rotary *op);

void cpu_gather(const Gather *op);
void cpu_scatter(const Scatter *op);
void cpu_convert(const Convert *op);

void cpu_unfold(const Unfold *op);
void cpu_unfold_backward(const UnfoldBackward *op);

void cpu_pool(const Pool *op);
void cpu_pool_backward(const PoolBackward *op);
void cpu_normalize(const Normalize *op);
void cpu_normalize_backward(const NormalizeBackward *op);
void cpu_pair_loss(const PairLoss *op);

void cpu_cross_entropy(const CrossEntropy *op);
void cpu_weighted_cross_entropy(const WeightedCrossEntropy *op);
void cpu_binary_cross_entropy(const BinaryCrossEntropy *op);
void cpu_answer_loss(const AnswerLoss *op);
void cpu_squared_error(const SquaredError *op);
void cpu_top_k(const TopK *op);
/* One row of that, on the calling thread. Returns whether the row's softmax is finite. */
bool cpu_top_k_of_row(const TopK *op, int64_t row);
void cpu_next_tokens(const NextTokens *op);
void cpu_search_step(const SearchStep *op);
