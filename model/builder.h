/* Builds a model's list of units. It gives each parameter its Hugging Face name, its random start
 * and its place in the trainable or the frozen span of the unit that is added next.
 *
 *     builder_prefix(builder, "bert.encoder.layer.%d.", index);
 *     layer->up = builder_linear(builder, "intermediate.dense", width, inner_width, std);
 *     builder_add_unit(builder, (Unit){.layout = layer, ...});
 */
#pragma once

#include "backend/span.h"
#include "model/architecture.h"
#include "model/tuning/tuning.h"
#include "model/unit.h"

enum {
    FAST_MULTIPLE = 8, /* matmuls are fastest when every size is a multiple of this */
    MOST_FUSED = 3,
};

typedef struct {
    Param weight;
    int64_t rows, width;
} EmbeddingTable;

/* Tensors of one shape that are used as one, such as the weights of query, key and value. They are
 * a single part unless only some of them are frozen. */
typedef struct {
    Param parts[MOST_FUSED];
    int count; /* 0 when the model lacks them */
} FusedParam;

/* What the rows of a linear layer's input stand for. The target's are the decoder's tokens, and
 * the picked ones are those of the source that the head reads. */
typedef enum { ROWS_OF_SOURCE, ROWS_OF_TARGET, ROWS_OF_SEQUENCES, ROWS_PICKED } RowKind;

/* The adapters on those parts of a fused linear layer that have one. model/tuning/lora.h runs them.
 * Their A's lie back to back, each filled up with zeros to its padded rank, and so are one matrix.
 */
typedef struct {
    int32_t count;
    int64_t rank, in, out; /* of each */
    Param a[MOST_FUSED], b[MOST_FUSED];
    int64_t first_columns[MOST_FUSED]; /* of each one's part of y */
    uint32_t first_dropout_site;
} Lora;

/* y = scale * x weight' + bias, with the weight stored as [out, in]. model/linear.h runs it. */
typedef struct {
    FusedParam weight, bias;
    Lora lora;
    int64_t in, out;
    RowKind row_kind;
    DType y_type;
    float scale;
    /* x and y are stored multiplied by these. Their gradients are those of the true values. */
    float x_scale, y_scale;
    bool fp8;         /* it trains with 8-bit matmuls when the model does */
    bool defers_bias; /* the op that follows adds the bias, and takes its gradient */
} Linear;

typedef struct {
    Param gain, shift;
    int64_t width;
} Norm;

/* One of Hugging Face's linear layers, for checking names and counting FLOPs. Those that make
 * logits are not among them. */
typedef struct {
    char name[sizeof((Tensor *)0)->name];
    int unit;
    RowKind row_kind;
    int64_t in, out;
    bool trains, is_adapted;
} LinearLayer;

/* The caller sets the first group of fields, and the rest start as zeros. */
typedef struct {
    const Architecture *architecture;
    DType type;
    const Tuning *tuning;
    RowKind output_rows; /* as in Model */

    /* A family or a head may set these, for the linear layers that it lays out next. */
    RowKind row_kind;
    bool takes_no_adapters;

    char prefix[48];        /* of every name */
    Span trainable, frozen; /* of the next unit */
    bool uses_tied;         /* the next unit does */
    EmbeddingTable tied;    /* absent unless builder_tie_words was called */
    bool tied_is_frozen;
    int depth; /* of the next unit: see model/tuning/tuning.h */

    /* The results, as stb_ds arrays that pass to the caller. A unit's span numbers index the two
     * lists of spans, each of which starts with the tied span if that belongs there. */
    Unit *units;
    Span *trainable_spans, *frozen_spans;
    LinearLayer *linears;
    int decoder_unit;
} Builder;

/* Before any unit is added: makes the word table a span of its own, which units share. */
void builder_tie_words(Builder *builder, const char *name);

/* The unit owns the tensors that were laid out since the last one. The model frees its layout. */
void builder_add_unit(Builder *builder, Unit unit);

/* The next unit is the first of the decoder, whose rows are the target's. */
void builder_start_decoder(Builder *builder);

/* An encoder's layer calls this once it has laid out its attention, but for the projection. If it
 * is the last layer, its remaining linear layers then get only the rows that the head reads. */
void builder_end_attention(Builder *builder, int layer);

void builder_prefix(Builder *builder, const char *format, ...) PRINTF_LIKE(2);

/* Names come without ".weight" or ".bias". The architecture's traits decide whether a linear layer
 * or a norm has a bias. */

/* The tied word table if there is one; else a table of the unit's own, with this name. */
EmbeddingTable builder_words(Builder *builder, const char *name);

/* A table is followed by zeros up to a multiple of FAST_MULTIPLE rows, and so is a bias. */
EmbeddingTable builder_table(Builder *builder, const char *name, int64_t rows, int64_t width,
                             float std);
EmbeddingTable builder_bias_table(Builder *builder, const char *name, int64_t rows, int64_t width,
                                  float std); /* without weight decay, as for any bias */
Param builder_bias(Builder *builder, const char *name, int64_t width);

Linear builder_linear(Builder *builder, const char *name, int64_t in, int64_t out, float std);

/* The same for a layer that has a bias or lacks one whatever the architecture's traits say. */
Linear builder_dense(Builder *builder, const char *name, int64_t in, int64_t out, float std,
                     bool has_bias);

/* A convolution along the tokens, as a linear layer on the output of an Unfold. */
Linear builder_convolution(Builder *builder, const char *name, int64_t in, int64_t out,
                           int32_t taps, float std);

typedef struct {
    const char *name;
    float std;
} FusedPart;

/* Several linear layers on one input, as one matmul whose output holds theirs side by side. */
Linear builder_fused_linear(Builder *builder, const FusedPart *parts, int count, int64_t in,
                            int64_t out_each);

/* A layer that makes fp32 logits, one for each row of a table. Its `out` counts the padding. The
 * bias may be absent. */
Linear builder_logits(const Builder *builder, EmbeddingTable table, Param bias);

/* The same with a new table and a bias, which is how most heads end. */
Linear builder_output_linear(Builder *builder, const char *name, int64_t in, int64_t out,
                             float std);

/* Every element of the gain starts as `first_gain`. */
Norm builder_norm(Builder *builder, const char *name, int64_t width, float first_gain);
