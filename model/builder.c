#include "model/builder.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/containers.h"

/* The adapters' dropouts are numbered from here, far above those of any unit. */
static const uint32_t FIRST_ADAPTER_SITE = 1u << 30;

void builder_prefix(Builder *builder, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(builder->prefix, sizeof builder->prefix, format, arguments);
    va_end(arguments);
    ASSERT(length < (int)sizeof builder->prefix);
}

static Tensor matrix(int64_t rows, int64_t columns, float std) {
    return (Tensor){.rows = rows, .columns = columns, .decays = true, .std = std};
}

static Tensor vector(int64_t width, float value) {
    return (Tensor){.rows = 1, .columns = width, .vector = true, .mean = value};
}

static Span *span_of(Builder *builder, Param param) {
    return param.kind == PARAM_FROZEN ? &builder->frozen : &builder->trainable;
}

static void name_tensor(const Builder *builder, const char *name, const char *ending,
                        Tensor *tensor) {
    int length =
        snprintf(tensor->name, sizeof tensor->name, "%s%s.%s", builder->prefix, name, ending);
    ASSERT(length < (int)sizeof tensor->name);
}

/* Puts a tensor right after the last one in a span of the next unit. */
static Param place(Builder *builder, ParamKind kind, Tensor tensor) {
    const Architecture *a = builder->architecture;
    tensor.rate_scale =
        tuning_rate_scale(builder->tuning, builder->depth, a->layers + a->decoder_layers);
    Param param = {kind, 0};
    Span *span = span_of(builder, param);
    param.offset = tensor.offset = span->count;
    span->count += tensor.rows * tensor.columns;
    span->tensors = xrealloc(span->tensors, (size_t)(span->tensor_count + 1) * sizeof tensor);
    span->tensors[span->tensor_count++] = tensor;
    return param;
}

static Param append(Builder *builder, const char *name, const char *ending, Tensor tensor) {
    name_tensor(builder, name, ending, &tensor);
    const bool trains = tuning_trains(builder->tuning, builder->depth, tensor.name);
    return place(builder, trains ? PARAM_TRAINABLE : PARAM_FROZEN, tensor);
}

static void align_spans(Builder *builder) {
    builder->trainable.count = round_up(builder->trainable.count, SPAN_ALIGNMENT);
    builder->frozen.count = round_up(builder->frozen.count, SPAN_ALIGNMENT);
}

/* Moves the span to the end of the list, and returns its number there. */
static int close_span(Span *span, Span **list) {
    if (span->tensor_count == 0)
        return NO_SPAN;
    arrput(*list, *span);
    *span = (Span){0};
    return (int)arrlen(*list) - 1;
}

void builder_add_unit(Builder *builder, Unit unit) {
    unit.trainable_span = close_span(&builder->trainable, &builder->trainable_spans);
    unit.frozen_span = close_span(&builder->frozen, &builder->frozen_spans);
    unit.uses_tied = builder->uses_tied;
    /* A tied table counts as a unit here. That is arbitrary, but the masks of every saved run
     * depend on it. */
    const int64_t position = arrlen(builder->units) + (builder->tied.weight.kind == PARAM_TIED);
    unit.first_dropout_site = (uint32_t)position * DROPOUT_SITES_PER_UNIT;
    arrput(builder->units, unit);
    if (unit.layer >= 0 || builder->depth == 0)
        builder->depth++;
    builder->uses_tied = false;
    builder->prefix[0] = '\0';
}

void builder_start_decoder(Builder *builder) {
    builder->decoder_unit = (int)arrlen(builder->units);
    builder->row_kind = ROWS_OF_TARGET;
}

void builder_end_attention(Builder *builder, int layer) {
    if (layer == builder->architecture->layers - 1)
        builder->row_kind = builder->output_rows;
}

static EmbeddingTable append_table(Builder *builder, const char *name, Tensor tensor) {
    const Param weight = append(builder, name, "weight", tensor);
    const int64_t padding = round_up(tensor.rows, FAST_MULTIPLE) - tensor.rows;
    span_of(builder, weight)->count += padding * tensor.columns;
    align_spans(builder);
    return (EmbeddingTable){weight, tensor.rows, tensor.columns};
}

EmbeddingTable builder_table(Builder *builder, const char *name, int64_t rows, int64_t width,
                             float std) {
    return append_table(builder, name, matrix(rows, width, std));
}

EmbeddingTable builder_bias_table(Builder *builder, const char *name, int64_t rows, int64_t width,
                                  float std) {
    Tensor tensor = matrix(rows, width, std);
    tensor.decays = false;
    return append_table(builder, name, tensor);
}

EmbeddingTable builder_words(Builder *builder, const char *name) {
    const Architecture *a = builder->architecture;
    builder->uses_tied = builder->tied.weight.kind == PARAM_TIED;
    if (builder->uses_tied)
        return builder->tied;
    return builder_table(builder, name, a->vocabulary, a->embedding_width, a->init_scale);
}

void builder_tie_words(Builder *builder, const char *name) {
    ASSERT(!builder->units);
    builder->tied = builder_words(builder, name);
    builder->tied_is_frozen = builder->tied.weight.kind == PARAM_FROZEN;
    builder->tied.weight.kind = PARAM_TIED;
    close_span(&builder->trainable, &builder->trainable_spans);
    close_span(&builder->frozen, &builder->frozen_spans);
}

Param builder_bias(Builder *builder, const char *name, int64_t width) {
    _Static_assert(SPAN_ALIGNMENT % FAST_MULTIPLE == 0, "alignment alone pads a vector");
    const Param bias = append(builder, name, "bias", vector(width, 0));
    align_spans(builder);
    return bias;
}

/* Parts that went to one span lie back to back there, and so are one tensor. */
static void finish_fused(Builder *builder, FusedParam *fused) {
    bool together = true;
    for (int i = 1; i < fused->count; i++)
        together &= fused->parts[i].kind == fused->parts[0].kind;
    if (together && fused->count > 0)
        fused->count = 1;
    align_spans(builder);
}

static Linear plain_linear(const Builder *builder, int64_t in, int64_t out) {
    return (Linear){.in = in,
                    .out = out,
                    .row_kind = builder->row_kind,
                    .y_type = builder->type,
                    .scale = 1,
                    .x_scale = 1,
                    .y_scale = 1};
}

/* Lists a linear layer, and returns whether it gets an adapter. */
static bool list_linear(Builder *builder, const char *name, int64_t in, int64_t out, Param weight) {
    LinearLayer layer = {.unit = (int)arrlen(builder->units),
                         .row_kind = builder->row_kind,
                         .in = in,
                         .out = out,
                         .trains = weight.kind == PARAM_TRAINABLE};
    (void)snprintf(layer.name, sizeof layer.name, "%s%s", builder->prefix, name);
    layer.is_adapted =
        !builder->takes_no_adapters && tuning_adapts(builder->tuning, builder->depth, layer.name);
    arrput(builder->linears, layer);
    return layer.is_adapted;
}

/* As in PEFT, A starts uniform within 1 / sqrt(in) of 0, and B as zeros. */
static void append_adapters(Builder *builder, const char *const *names, Lora *lora) {
    for (int i = 0; i < lora->count; i++) {
        Tensor a = matrix(lora->rank, lora->in, 1 / sqrtf(3 * (float)lora->in));
        a.uniform = true;
        name_tensor(builder, names[i], LORA_A ".weight", &a);
        lora->a[i] = place(builder, PARAM_TRAINABLE, a);
        builder->trainable.count += (padded_rank(lora->rank) - lora->rank) * lora->in;
    }
    align_spans(builder);
    for (int i = 0; i < lora->count; i++) {
        Tensor b = matrix(lora->out, lora->rank, 0);
        name_tensor(builder, names[i], LORA_B ".weight", &b);
        lora->b[i] = place(builder, PARAM_TRAINABLE, b);
        align_spans(builder);
    }
}

static Linear append_linear(Builder *builder, const FusedPart *parts, int count, int64_t in,
                            int64_t out_each, bool has_bias) {
    _Static_assert((int)MOST_FUSED <= MOST_ADAPTERS, "one op runs a fused layer's adapters");
    ASSERT(count <= MOST_FUSED);
    Linear linear = plain_linear(builder, in, count * out_each);
    Lora *lora = &linear.lora;
    const char *adapted[MOST_FUSED];
    *lora = (Lora){.rank = builder->tuning->lora.rank,
                   .in = in,
                   .out = out_each,
                   .first_dropout_site = FIRST_ADAPTER_SITE + (uint32_t)arrlen(builder->linears)};
    linear.weight.count = count;
    for (int i = 0; i < count; i++) {
        linear.weight.parts[i] =
            append(builder, parts[i].name, "weight", matrix(out_each, in, parts[i].std));
        if (list_linear(builder, parts[i].name, in, out_each, linear.weight.parts[i])) {
            adapted[lora->count] = parts[i].name;
            lora->first_columns[lora->count++] = i * out_each;
        }
    }
    finish_fused(builder, &linear.weight);

    linear.bias.count = has_bias ? count : 0;
    for (int i = 0; i < linear.bias.count; i++)
        linear.bias.parts[i] = append(builder, parts[i].name, "bias", vector(out_each, 0));
    finish_fused(builder, &linear.bias);
    append_adapters(builder, adapted, lora);
    return linear;
}

Linear builder_fused_linear(Builder *builder, const FusedPart *parts, int count, int64_t in,
                            int64_t out_each) {
    return append_linear(builder, parts, count, in, out_each,
                         builder->architecture->traits.linear_biases);
}

Linear builder_dense(Builder *builder, const char *name, int64_t in, int64_t out, float std,
                     bool has_bias) {
    return append_linear(builder, &(FusedPart){name, std}, 1, in, out, has_bias);
}

Linear builder_linear(Builder *builder, const char *name, int64_t in, int64_t out, float std) {
    return builder_fused_linear(builder, &(FusedPart){name, std}, 1, in, out);
}

Linear builder_convolution(Builder *builder, const char *name, int64_t in, int64_t out,
                           int32_t taps, float std) {
    Tensor weight = matrix(out, in * taps, std);
    weight.taps = taps;
    Linear linear = plain_linear(builder, in * taps, out);
    linear.weight = (FusedParam){{append(builder, name, "weight", weight)}, 1};
    align_spans(builder);
    linear.bias = (FusedParam){{builder_bias(builder, name, out)}, 1};
    return linear;
}

Linear builder_logits(const Builder *builder, EmbeddingTable table, Param bias) {
    Linear linear = plain_linear(builder, table.width, round_up(table.rows, FAST_MULTIPLE));
    linear.y_type = DTYPE_F32;
    linear.weight = (FusedParam){{table.weight}, 1};
    linear.bias = (FusedParam){{bias}, bias.kind != PARAM_ABSENT};
    return linear;
}

Linear builder_output_linear(Builder *builder, const char *name, int64_t in, int64_t out,
                             float std) {
    const EmbeddingTable table = builder_table(builder, name, out, in, std);
    return builder_logits(builder, table, builder_bias(builder, name, out));
}

Norm builder_norm(Builder *builder, const char *name, int64_t width, float first_gain) {
    Norm norm = {.gain = append(builder, name, "weight", vector(width, first_gain)),
                 .width = width};
    align_spans(builder);
    if (builder->architecture->traits.norm_biases)
        norm.shift = builder_bias(builder, name, width);
    return norm;
}
