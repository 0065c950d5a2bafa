/* The arguments and meaning of each op that a model is written in.
 *
 * Matrices are row-major, and dense unless a stride (in elements) is given. Pointers are device
 * memory, which an op never owns. Arithmetic is fp32, rounded once on each store, and every sum
 * has an order fixed by the shapes alone. Outputs overwrite unless a field says that they add.
 * Any size works, zero rows too; multiples of 8 at 16-byte addresses are the fast case. */
#pragma once

#include "backend/dropout.h"
#include "backend/dtype.h"

/* A second pair of operands for a matmul, as an adapter has. They are dense, of the matmul's type,
 * and transposed where the first pair is. */
typedef struct {
    int64_t rank;      /* 0 for none */
    const void *a, *b; /* [m, rank] and [rank, n] */
} LowRank;

/* c[m, n] = scale * (a[m, k] b[k, n] + low_rank.a low_rank.b) + bias[n], with the old c added if
 * `add`. cuBLASLt may round to `out_type` before each addition, as PyTorch's separate ones do.
 *
 * With an 8-bit `type`, b is e4m3 and the only one transposed, c and the bias are fp16, and n, k
 * and the strides are multiples of FP8_MULTIPLE. There is then no low-rank term. */
typedef struct {
    DType type;     /* of a and b */
    DType out_type; /* of c: `type` or fp32 */
    int64_t m, n, k;
    const void *a, *b;
    void *c;
    int64_t a_stride, b_stride, c_stride; /* between rows as stored; 0 means dense */
    bool a_transposed, b_transposed;      /* stored as [k, m]; as [n, k] */
    const void *bias;                     /* optional; of `type`, whatever `out_type` is */
    float scale;
    bool add;
    const float
        *residual; /* optional, with `add` and a dense fp32 c: is read instead of the old c */
    LowRank low_rank;
    bool b_is_settled; /* the op just before does not write b, so it may be read early */
} Matmul;

/* The matmul that adds the low-rank term to the result of the rest. */
SHARED_FN Matmul matmul_of_low_rank(Matmul op) {
    op.k = op.low_rank.rank;
    op.a = op.low_rank.a;
    op.b = op.low_rank.b;
    op.a_stride = op.b_stride = op.low_rank.rank = 0;
    op.bias = NULL;
    op.residual = NULL;
    op.add = true;
    op.b_is_settled = false;
    return op;
}

SHARED_FN DType matmul_b_type(DType type) {
    return dtype_size(type) == 1 ? DTYPE_E4M3 : type;
}

SHARED_FN DType matmul_bias_type(DType type) {
    return dtype_size(type) == 1 ? DTYPE_F16 : type;
}

enum { FP8_MULTIPLE = 16, TRANSPOSED_MULTIPLE = 128 };

SHARED_FN int64_t transposed_width(int64_t rows) {
    return round_up(rows, TRANSPOSED_MULTIPLE);
}

/* A matrix in 8 bits, as an operand of such matmuls. Tensor cores sum it only along rows, hence the
 * transposed copy. An op that writes copies takes fp16 arrays at 16-byte addresses, and a width
 * that is a multiple of FP8_MULTIPLE. */
typedef struct {
    void *plain;      /* [rows, width] */
    void *transposed; /* optional, [width, transposed_width(rows)]: filled up with zeros */
} Fp8Copies;

/* The copies of scale * x. */
typedef struct {
    DType type;
    int64_t rows, width;
    const void *x;
    float scale;
    Fp8Copies copies;
    void *sums; /* optional, [width]: of the rows of x */
} Quantize;

enum { MOST_ADAPTERS = 3, RANK_MULTIPLE = 8 };

/* One weight, A or B, of each of the LoRA adapters on a fused linear layer. They stand between a
 * wide matrix, of which adapter i has `width` columns from first_columns[i] on, and a dense thin
 * one, which has each adapter's `rank` columns in turn, filled up with zeros to RANK_MULTIPLE. */
typedef struct {
    DType type;
    int32_t count;
    int64_t rank, width;
    bool transposed; /* a weight is stored as [width, rank], as B is; else as [rank, width] */
    const void *weights[MOST_ADAPTERS];
    int64_t first_columns[MOST_ADAPTERS];
} Adapters;

SHARED_FN int64_t padded_rank(int64_t rank) {
    return round_up(rank, RANK_MULTIPLE);
}

SHARED_FN int64_t thin_width(const Adapters *adapters) {
    return adapters->count * padded_rank(adapters->rank);
}

SHARED_FN int64_t adapter_weight_index(const Adapters *adapters, int64_t k, int64_t column) {
    return adapters->transposed ? column * adapters->rank + k : k * adapters->width + column;
}

/* Each adapter has a mask of its own, whose columns count from the adapter's first. */
SHARED_FN Dropout adapter_dropout(Dropout dropout, int adapter) {
    dropout.site += (uint32_t)adapter;
    return dropout;
}

/* For each adapter, with z = dropout(its columns of `wide`), either or both of
 *
 *     its columns of `projection` = projection_scale * z weight'
 *     its gradient = gradient_scale * (its columns of `thin`)' z, stored as its weight is
 *
 * in one pass over `wide`. With dropout, it is only one of them. */
typedef struct {
    Adapters adapters;
    int64_t rows, wide_stride;
    const void *wide;
    Dropout dropout;
    void *projection; /* optional */
    float projection_scale;
    const void *thin; /* optional, and goes with `gradients` */
    void *gradients[MOST_ADAPTERS];
    float gradient_scale;
    bool adds_to_gradients;
    void *scratch; /* adapter_scratch_bytes(op), at a 16-byte address */
} AdapterMatmuls;

/* The scratch holds fp32 partial sums: of the projection for each slab of columns, and then of the
 * gradients for each run of rows. There are no more runs than it takes to fill a large GPU. */
enum { ADAPTER_SLAB = 256, ADAPTER_RANK_TILE = 16 };

SHARED_FN int64_t adapter_projection_parts(const AdapterMatmuls *op) {
    const int64_t slabs = op->projection ? ceil_div(op->adapters.width, ADAPTER_SLAB) : 0;
    return slabs * op->rows * thin_width(&op->adapters);
}

SHARED_FN int64_t adapter_most_runs(const AdapterMatmuls *op) {
    enum { SLABS_AT_ONCE = 576, FEWEST_ROWS = 32 };
    const Adapters *adapters = &op->adapters;
    const int64_t slabs = adapters->count * ceil_div(adapters->rank, ADAPTER_RANK_TILE) *
                          ceil_div(adapters->width, ADAPTER_SLAB);
    return max64(min64(ceil_div(op->rows, FEWEST_ROWS), SLABS_AT_ONCE / slabs), 1);
}

SHARED_FN int64_t adapter_scratch_bytes(const AdapterMatmuls *op) {
    const int64_t runs = op->thin ? adapter_most_runs(op) : 0;
    const int64_t gradient_parts = runs * thin_width(&op->adapters) * op->adapters.width;
    return (adapter_projection_parts(op) + gradient_parts) * (int64_t)sizeof(float);
}

/* wide[rows, width] += scale * the sum over the adapters of dropout((its columns of `thin`)
 * weight). The weights are not transposed, and every first column is 0. Without dropout, a matmul's
 * low-rank term does the same for less. */
typedef struct {
    Adapters adapters;
    int64_t rows;
    const void *thin;
    Dropout dropout;
    float scale;
    DType wide_type; /* the adapters' type, or fp32 */
    void *wide;
} AdapterExpand;

/* out[rows, thin_width] holds each of the transposed weights in its adapter's columns, from the row
 * first_columns[i] down, and zeros elsewhere. That makes them one low-rank term of a matmul. */
typedef struct {
    Adapters adapters;
    int64_t rows;
    void *out;
} BlockDiagonal;

/* sums[width] = the sum of the rows of x: a bias's gradient. */
typedef struct {
    DType type;
    int64_t rows, width, stride;
    const void *x;
    void *sums;
} ColumnSum;

/* The gradients of a linear layer's parameters. The matmul's a is dy, transposed, and its b is x.
 * It has no bias and no low-rank term. */
typedef struct {
    Matmul matmul;
    void *dbias; /* optional, [m]: the sum of the rows of dy */
} WeightGradient;

enum { MOST_WEIGHT_GRADIENTS = 4 };

/* Those of several layers, which a GPU can make side by side. */
typedef struct {
    int count;
    WeightGradient of[MOST_WEIGHT_GRADIENTS];
} WeightGradients;

/* sum = residual + dropout(x + bias), then y = norm(sum) * gain + shift, from the stored sum.
 *
 * Without x, `sum` is only read. Without gain there is no norm, and no y or stats. */
typedef struct {
    DType type;     /* of bias, gain, shift and y */
    DType sum_type; /* of x, residual and sum: `type` or fp32 */
    int64_t rows, width;
    const void *x;
    const void *bias;     /* optional */
    const void *residual; /* optional */
    Dropout dropout;
    void *sum; /* may be x or residual */
    bool rms;  /* T5's norm: no mean is taken off */
    float epsilon;
    const void *gain;
    const void *shift;  /* optional */
    void *y;            /* optional */
    float *stats;       /* [rows, 2]: the mean (0 under `rms`) and 1 / std */
    Fp8Copies y_copies; /* optional, in e4m3: of y as it is rounded, even if it is not stored */
} AddNorm;

/* dsum = dsum_in + the norm's gradient from dy, then dx = dropout(dsum).
 *
 * Without dy there was no norm. dsum_in, dsum, dx and each parameter gradient are optional. dsum
 * may be dsum_in or dy, and dx may be dy. */
typedef struct {
    DType type;     /* of dy, gain, dx and the parameter gradients */
    DType sum_type; /* of sum, dsum_in and dsum */
    int64_t rows, width;
    const void *dy, *dsum_in;
    bool rms;
    const void *sum, *gain;
    const float *stats;
    Dropout dropout;
    void *dsum, *dx;
    void *dbias, *dgain, *dshift;
    Fp8Copies dx_copies; /* optional, in e5m2: of dx as it is rounded, even if it is not stored */
} AddNormBackward;

typedef enum {
    ACTIVATION_GELU,      /* exact, by erf */
    ACTIVATION_GELU_TANH, /* Hugging Face's "gelu_new" */
    ACTIVATION_RELU,
    ACTIVATION_SILU,
    ACTIVATION_TANH,
} ActivationKind;

/* y[rows, width] = scale * dropout(f(x + bias)).
 *
 * When gated, x is [rows, 2 width] with no bias, and f of a row's first half is multiplied by its
 * second half. Otherwise y may be x. */
typedef struct {
    DType type;
    ActivationKind kind;
    bool gated;
    int64_t rows, width;
    const void *x;
    const void *bias; /* optional */
    Dropout dropout;
    float scale;
    void *y;
    Fp8Copies y_copies; /* in e4m3; written if y is NULL */
} Activation;

/* dx from dy, the gradient of y / scale. It may be x, or unless gated dy. `forward.y` is not read,
 * and a ReLU with no bias gives the same result from an x that y overwrote. */
typedef struct {
    Activation forward;
    const void *dy;
    void *dx;
    void *dbias; /* optional */
    /* In e5m2; written if dx is NULL. A gate can take dx far past dy, so a gated dx is rounded to
     * fp16 first, where its overflow shows. */
    Fp8Copies dx_copies;
} ActivationBackward;

/* DeBERTa's disentangled attention adds two terms to the product of a query and a key at distance
 * d: q . keys[d], from content to position, and k . queries[d], from position to content.
 *
 * Each table is optional, and has the rows of a bias, each with its heads side by side. With
 * either, every sequence has as many queries as keys, and there is no mask and no bias. */
typedef struct {
    const void *keys, *queries;
    int64_t stride;
} PositionTables;

/* For each sequence and head, out = dropout(softmax(scale * q k' + bias)) v.
 *
 * Query i and key j of a sequence are at distance j - i - (keys - queries): the last query lines
 * up with the last key. Every sequence has at least one key, and when `causal`, with a window or
 * with a bias no more queries than keys. */
typedef struct {
    DType type;
    int32_t sequences, heads, head_size;
    int64_t q_rows, k_rows; /* of all sequences together */
    int32_t longest_q, longest_k;
    const int32_t *q_offsets;       /* [sequences + 1] */
    const int32_t *k_begin, *k_end; /* [sequences] each: packed rows, or rows of a cache */
    const void *q, *k, *v;          /* a row holds its heads side by side */
    int64_t q_stride, kv_stride;
    float scale;
    bool causal;    /* keys at a positive distance are hidden */
    int32_t window; /* a sliding window: keys with |distance| > window are hidden; 0 for none */
    /* Optional, [2 longest_k - 1, heads]: distance d is in row d + longest_k - 1. */
    const float *bias;
    PositionTables positions;
    Dropout dropout; /* keyed by query row */
    void *out;       /* [q_rows, heads * head_size] */
    float *log_sums; /* [heads, q_rows]: the natural log of each softmax's denominator */
} Attention;

SHARED_FN bool is_disentangled(const Attention *op) {
    return op->positions.keys || op->positions.queries;
}

typedef struct {
    Attention forward; /* as it ran, with its results; keys are packed */
    const void *dout;
    void *dq, *dk, *dv; /* with the strides of q, k and v */
    float *dbias;       /* with a bias: its shape, and added to */
    void *scratch;      /* attention_scratch_bytes(&forward) */
    /* Each goes with its table, and has its stride. */
    void *dposition_keys, *dposition_queries;
} AttentionBackward;

/* The same on every back end, so that a plan holds for all; it never falls as a size grows. */
int64_t attention_scratch_bytes(const Attention *attention);

/* Rotary position embeddings (RoPE), in place. Elements i and i + head_size / 2 of each head are a
 * point in a plane, which turns by the angle positions[row] * frequencies[i]. That product is
 * rounded to fp32, as in Hugging Face. The gradient is the `inverse`, which turns the other way. */
typedef struct {
    DType type;
    int64_t rows, stride;
    int32_t heads, head_size; /* a row starts with its heads side by side; their size is even */
    const int32_t *positions; /* [rows] */
    const float *frequencies; /* [head_size / 2] */
    bool inverse;
    void *x;
} Rotary;

/* Attention in one step of generation: out = softmax(q k' + bias) v, where every query is at the
 * position of its last key. The queries of a group, which are neighbours, share their keys. A group
 * with no keys gets zeros. The op just before may not write the places of the keys, which are read
 * early. */
typedef struct {
    DType type;
    int32_t groups, group_size, heads, head_size;
    const void *q;
    int64_t q_stride;
    void *cache;                    /* a row holds the keys of all heads, and then their values */
    const int32_t *k_begin, *k_end; /* [groups] each: rows of the cache, or places in `k_rows` */
    const int32_t *k_rows;          /* optional: the row of the cache that holds each key */
    /* Optional, for groups of one, with the stride of q: each group's last key and value. They are
     * also stored in the cache, in a row that no other group reads. */
    const void *newest;
    const float *bias; /* optional, and as in Attention */
    int32_t longest_k;
    void *out;             /* [groups * group_size, heads * head_size] */
    bool cache_is_settled; /* the op just before writes neither the cache nor the bias */
} CachedAttention;

enum { GATHER_TABLES = 3 };

/* out[r] = the sum over the tables of table[ids[r]]: embeddings, or a choice of rows. */
typedef struct {
    DType type, out_type; /* out_type is `type` or fp32 */
    int64_t rows, width;
    int64_t table_stride, out_stride; /* 0 means dense */
    struct {
        const void *table;  /* NULL for an unused entry */
        const int32_t *ids; /* a negative one stands for a row of zeros */
    } from[GATHER_TABLES];
    void *out;
} Gather;

/* Row numbers, with the order that lets their gradients be summed without atomics. */
typedef struct {
    const int32_t *ids;
    const int32_t *order; /* 0 to rows - 1, sorted by id and then by itself */
} Lookup;

/* dtable[id] = the sum of the rows of dy that have that id, and zero for an id with none. */
typedef struct {
    DType type, table_type; /* of dy; of dtable; equal, or either is fp32 */
    int64_t rows, width, table_rows;
    const void *dy;
    Lookup lookup;
    int32_t frozen_id; /* a row that takes no gradient, as padding's does; -1 for none */
    bool add;
    void *dtable;
} Scatter;

/* to = from, in another type. With `add`, `to` is fp32 and gains `from`. */
typedef struct {
    DType from_type, to_type;
    int64_t count;
    const void *from;
    void *to;
    bool add;
} Convert;

/* y[s] = the mean of the rows begin[s] to end[s] - 1 of x, of which there is at least one. */
typedef struct {
    DType type, y_type; /* y_type is `type` or fp32 */
    int32_t sequences;
    int64_t width;
    const int32_t *begin, *end; /* [sequences] each */
    const void *x;
    void *y;
} Pool;

/* Writes dx for every row of every sequence, which is zero for a row that was not pooled. */
typedef struct {
    Pool forward;           /* its x and y are not read */
    const int32_t *offsets; /* [sequences + 1] */
    const void *dy;
    void *dx;
} PoolBackward;

/* The windows of a convolution along each sequence: y[r, c, t] = x[r + t - taps / 2, c], which is
 * zero outside the sequence of row r. */
typedef struct {
    DType type;
    int32_t sequences, longest;
    int32_t taps; /* odd */
    int64_t rows, width;
    const int32_t *offsets; /* [sequences + 1] */
    const void *x;
    void *y; /* [rows, width, taps] */
} Unfold;

typedef struct {
    Unfold forward; /* its x and y are not read */
    const void *dy;
    void *dx; /* added to */
} UnfoldBackward;

#define NORMALIZE_EPSILON 1e-12f /* PyTorch's */

/* y = x / max(|x|, NORMALIZE_EPSILON) for each row, in fp32. If x is dense, y may be x. */
typedef struct {
    int64_t rows, width;
    int64_t x_stride; /* 0 means dense */
    const float *x;
    float *y;
} Normalize;

typedef struct {
    Normalize forward; /* as it ran, with its result */
    const float *dy;
    float *dx; /* added to; with the stride of x */
} NormalizeBackward;

typedef enum { PAIR_LOSS_SQUARED_ERROR, PAIR_LOSS_COSENT } PairLossKind;

/* A loss of the dot products d[i] of row i of a with row i of b, all in fp32. It is either the sum
 * of (d[i] - targets[i])^2, or `rows` times CoSENT's log(1 + the sum of exp(scale (d[i] - d[j]))
 * over all i and j with targets[i] < targets[j]). */
typedef struct {
    PairLossKind kind;
    int64_t rows, width;
    const float *a, *b, *targets;
    float scale;
    double *total;       /* the loss is added to it */
    float *da, *db;      /* both or neither: weight * the gradient of the loss */
    const float *weight; /* goes with da and db */
    float *scratch;      /* [2 rows] */
} PairLoss;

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
