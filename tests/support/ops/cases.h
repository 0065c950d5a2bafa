/* The one list of cases for each family of ops. Each tries every type, awkward shapes, and every
 * optional field and alias that backend/ops.h allows. */
#pragma once

#include "tests/support/ops/op_test.h"

void try_matmul(OpTest *test);
void try_fused_matmuls(OpTest *test); /* with an activation or a low-rank term */
void try_matmul_rotary(OpTest *test);
void try_matmul_residual(OpTest *test);
void try_weight_gradients(OpTest *test);
void try_column_sum(OpTest *test);
void try_adapters(OpTest *test); /* LoRA's thin matmuls */
void try_add_norm(OpTest *test);
void try_add_norm_backward(OpTest *test);
void try_activations(OpTest *test);
void try_fp8(OpTest *test); /* the ops that write 8-bit copies, and the matmuls of those */
void try_fused_fp8_matmuls(OpTest *test);
void try_attention(OpTest *test, DType type);
void try_disentangled_attention(OpTest *test, DType type);
/* This has few cases, because cuDNN compiles a kernel for each. */
void try_cudnn_attention(OpTest *test, bool deterministic);
void try_rotary(OpTest *test);
void try_moves(OpTest *test); /* gather, scatter, convert */
void try_unfold(OpTest *test);
void try_losses(OpTest *test);
void try_cached_attention(OpTest *test);
void try_top_k(OpTest *test);
void try_embedding_ops(OpTest *test); /* pool, normalize, pair_loss */

/* The rest of this file has helpers for writing the lists of cases. */

typedef struct {
    int64_t rows, width;
    bool skewed;
    bool large; /* tried with only some of the options */
} RowShape;

enum { ROW_SHAPE_COUNT = 19 };
extern const RowShape ROW_SHAPES[ROW_SHAPE_COUNT];

/* The pairs are each type with itself, and each 16-bit type with fp32. */
typedef struct {
    DType narrow, wide;
} TypePair;

enum { TYPE_PAIR_COUNT = 5 };
extern const TypePair TYPE_PAIRS[TYPE_PAIR_COUNT];

/* Returns a label such as "fp16/fp32 37x768 skewed", which lasts until the test ends. */
const char *case_label(TypePair types, RowShape shape);

/* A case's options are a list of words, such as "bias dropout in-place", which also names the
 * case. */
bool has(const char *options, const char *word);
ActivationKind activation_kind_in(const char *options);

/* A rotation at positions up to 8,191, without its x and stride. */
Rotary rotary_of(OpTest *test, DType type, int32_t rows, int32_t heads, int32_t head_size);

#define EACH(item, array) \
    for (__typeof__((array)[0]) *item = (array); item != (array) + COUNT_OF(array); (item)++)
#define EACH_TYPE(type) for (DType type = DTYPE_F32; (type) <= DTYPE_BF16; (type)++)

/* Defines a TEST for each family of ops. Each runs on the OpTest that `open()` returns. */
#define FAMILY_TEST(name, open, run) \
    TEST(name) {                     \
        OpTest test = open();        \
        run;                         \
        op_test_close(&test);        \
    }
#define TEST_EACH_FAMILY(open)                                                          \
    FAMILY_TEST(matmul, open, try_matmul(&test); try_column_sum(&test))                 \
    FAMILY_TEST(weight_gradients, open, try_weight_gradients(&test))                    \
    FAMILY_TEST(adapters, open, try_adapters(&test))                                    \
    FAMILY_TEST(add_norm, open, try_add_norm(&test))                                    \
    FAMILY_TEST(add_norm_backward, open, try_add_norm_backward(&test))                  \
    FAMILY_TEST(activations, open, try_activations(&test))                              \
    FAMILY_TEST(fp8, open, try_fp8(&test))                                              \
    FAMILY_TEST(attention_fp32, open, try_attention(&test, DTYPE_F32))                  \
    FAMILY_TEST(attention_fp16, open, try_attention(&test, DTYPE_F16))                  \
    FAMILY_TEST(attention_bf16, open, try_attention(&test, DTYPE_BF16))                 \
    FAMILY_TEST(disentangled_fp32, open, try_disentangled_attention(&test, DTYPE_F32))  \
    FAMILY_TEST(disentangled_fp16, open, try_disentangled_attention(&test, DTYPE_F16))  \
    FAMILY_TEST(disentangled_bf16, open, try_disentangled_attention(&test, DTYPE_BF16)) \
    FAMILY_TEST(rotary, open, try_rotary(&test))                                        \
    FAMILY_TEST(cached_attention, open, try_cached_attention(&test))                    \
    FAMILY_TEST(gather_scatter_convert, open, try_moves(&test))                         \
    FAMILY_TEST(unfold, open, try_unfold(&test))                                        \
    FAMILY_TEST(embedding_ops, open, try_embedding_ops(&test))                          \
    FAMILY_TEST(losses_and_top_k, open, try_losses(&test); try_top_k(&test))
