/* What follows the attention in a layer that has its norms after its residual connections, as the
 * layers of BERT and DeBERTa do:
 *
 *     middle = norm(input + dropout(projection(attended)))
 *     output = norm(middle + dropout(down(f(up(middle)))))
 *
 * In the last layer, it may run on the picked rows alone.
 */
#pragma once

#include "model/linear.h"
#include "model/picking.h"

/* The unit's dropouts. Any of its own are numbered from POST_NORM_SITES on. */
enum { SITE_ATTENTION, SITE_PROJECTION, SITE_DOWN, POST_NORM_SITES };

typedef struct {
    const char *projection, *attention_norm;
    const char *up, *down, *output_norm;
    bool drops_projection;
} PostNormTraits;

extern const PostNormTraits BERT_POST_NORM;

typedef struct {
    Linear projection;
    Norm attention_norm;
    Linear up, down;
    Norm output_norm;
    bool drops_projection;
} PostNorm;

PostNorm post_norm_build(Builder *builder, const PostNormTraits *traits);

/* The step that ends each half: norm(residual + dropout(matmul + bias)). */
typedef struct {
    const Linear *linear;
    const Norm *norm;
    Dropout dropout;
    NormInput sum; /* the matmul writes here, and the sum then replaces its result */
} Join;

/* What forward leaves for backward, in the order of pushing. */
typedef struct {
    Pick attended;
    LinearCall projection;
    Join attention_join;
    int64_t feed_forward_mark;
    void *middle;
    LinearCall up, down;
    Join output_join;
} PostNormCall;

PostNormCall post_norm_call(const Unit *unit, const Pass *pass, const PostNorm *layer,
                            const void *attended);

/* `output` is NULL when only the saved tensors are wanted. */
void post_norm_forward(const Pass *pass, const PostNormCall *call, void *output);

/* Turns `dhidden` from the output's gradient into what the input gets through the residual, and
 * returns the gradient of `attended`, both for all rows. It pops the feed-forward block's tensors,
 * and with them whatever was pushed later. The projection's weight gradient is left in `group`. */
void *post_norm_backward(const Pass *pass, const PostNormCall *call, WeightGradients *group);
