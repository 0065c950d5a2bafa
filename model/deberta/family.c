/* DeBERTa's table, and what its body needs of a batch. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "model/deberta/deberta.h"

static void build_body(Builder *builder) {
    if (deberta_settings(builder->architecture).relative) {
        builder_add_unit(builder, deberta_relative_unit(builder));
        builder->depth = 0; /* both kinds of embeddings count as one for freezing and for rates */
    }
    builder_add_unit(builder, deberta_embeddings_unit(builder));
    for (int i = 0; i < builder->architecture->layers; i++)
        builder_add_unit(builder, deberta_layer_unit(builder, i));
}

static int64_t shared_bytes(const Model *model, const BatchShape *shape, DType type) {
    const Architecture *a = &model->architecture;
    return deberta_distances(a, shape) * a->width * dtype_size(type);
}

/* Half of a side's buckets are for one distance each, and the others grow geometrically up to the
 * farthest. The arithmetic is fp32 and in Hugging Face's order, which decides the edges. */
static int64_t log_bucket(DebertaSettings s, int32_t distance) {
    const int32_t exact = s.buckets / 2;
    if (s.buckets == 0 || abs(distance) <= exact)
        return distance;
    const float share =
        logf((float)abs(distance) / (float)exact) / logf((float)((double)(s.farthest - 1) / exact));
    const int64_t bucket = (int64_t)ceilf(share * (float)(exact - 1)) + exact;
    return distance < 0 ? -bucket : bucket;
}

/* The table counts from the key to the query, which is the negative of attention's distance. */
static void relative_buckets(const Architecture *a, bool causal, int32_t longest, int32_t *ids) {
    const DebertaSettings s = deberta_settings(a);
    const int32_t rows = deberta_table_rows(s);
    for (int32_t distance = 1 - longest; distance < longest; distance++)
        *ids++ = (int32_t)min64(max64(rows / 2 + log_bucket(s, -distance), 0), rows - 1);
}

static void carve(const Model *model, Arena *blob, Batch *batch) {
    const Architecture *a = &model->architecture;
    const int64_t rows = batch->shape.tokens, distances = deberta_distances(a, &batch->shape);
    if (deberta_settings(a).absolute_positions)
        batch->positions = blob_lookup(blob, rows);
    if (a->token_types > 0)
        batch->types = blob_lookup(blob, rows);
    if (deberta_settings(a).relative) {
        batch->source.buckets = blob_lookup(blob, distances);
        batch->token_and_distance_keys = BLOB_ARRAY(blob, uint64_t, rows + distances);
    }
}

/* Distances in one bucket share a row of the table, and so its dropout mask. As in Hugging Face's
 * code that mask is the same for all examples, and here for all micro-batches of a step too. */
static void pack_distances(const Architecture *a, uint64_t step_key, const Batch *batch) {
    const Tokens *source = &batch->source;
    const int64_t distances = distance_count(source->longest);
    uint64_t *keys = (uint64_t *)batch->token_and_distance_keys;
    relative_buckets(a, false, source->longest, blob_writable(source->buckets.ids));
    lookup_sort(source->buckets, distances, deberta_table_rows(deberta_settings(a)));
    memcpy(keys, source->keys, (size_t)source->rows * sizeof *keys);
    for (int64_t i = 0; i < distances; i++)
        keys[source->rows + i] = random_at(step_key, (uint64_t)source->buckets.ids[i]);
}

static void pack(const Model *model, const Example *examples, const Batch *batch) {
    const Architecture *a = &model->architecture;
    int32_t *positions = blob_writable(batch->positions.ids);
    int32_t *types = blob_writable(batch->types.ids);
    int64_t rows = 0;
    for (const Example *example = examples; example < examples + batch->shape.sequences; example++)
        for (int32_t i = 0; i < example->length; i++, rows++) {
            if (positions)
                positions[rows] = i;
            if (types)
                types[rows] = example->types ? example->types[i] : 0;
        }
    if (positions)
        lookup_sort(batch->positions, rows, a->max_length);
    if (types)
        lookup_sort(batch->types, rows, a->token_types);
    if (deberta_settings(a).relative && batch->shape.sequences > 0)
        pack_distances(a, examples[0].step_key, batch);
}

static double multiplications(const Architecture *a, const BatchShape *shape) {
    const DebertaSettings s = deberta_settings(a);
    const double tokens = (double)shape->tokens, width = a->width;
    const double terms = s.relative ? s.content_to_position + s.position_to_content : 0;
    const double linear = 4 * width * width + 2 * width * a->inner_width;
    const double attention = (2 + terms) * width * tokens / (double)max64(shape->sequences, 1);
    const double table_rows = (double)min64(deberta_distances(a, shape), deberta_table_rows(s));
    return a->layers * (tokens * (linear + attention) + terms * table_rows * width * width) +
           tokens * s.conv_taps * width * width;
}

static void fingerprint(const Architecture *architecture, FingerprintFn *add, void *context) {
    const DebertaSettings s = deberta_settings(architecture);
    char text[96];
    (void)snprintf(text, sizeof text, "%s%s%d buckets up to %d",
                   s.content_to_position ? "c2p, " : "", s.position_to_content ? "p2c, " : "",
                   s.buckets, s.farthest);
    add(context, "relative positions", text);
    add(context, "pooler activation",
        hf_activation_name(architecture->head.class_transform.activation));
    if (s.conv_taps)
        add(context, "convolution activation", hf_activation_name(s.conv_activation));
}

static const Respelling RESPELLINGS[] = {
    {"cls.predictions.bias", "cls.predictions.decoder.bias"},
    {0},
};

static const char *const BUFFERS[] = {".position_ids", NULL};

const Family FAMILY_DEBERTA_V2 = {
    .model_type = "deberta-v2",
    .class_stem = "DebertaV2",
    .lora_targets = "query_proj,value_proj",
    .traits = {.norm = NORM_LAYER,
               .norm_biases = true,
               .linear_biases = true,
               .positions = POSITIONS_DISENTANGLED,
               .fp8_weight_scale = 16},
    .names = {"deberta.", "deberta.embeddings.word_embeddings", "cls.predictions.decoder",
              RESPELLINGS, BUFFERS},
    .head = {.class_transform = {.dense = "pooler.dense"},
             .masked_transform = {"cls.predictions.transform.dense",
                                  .norm = "cls.predictions.transform.LayerNorm"},
             .class_out = "classifier",
             .qa_out = "qa_outputs",
             .vocabulary_bias = "cls.predictions",
             .drops_pooled = true},
    .read_config = deberta_read_config,
    .build_body = build_body,
    .carve = carve,
    .pack = pack,
    .relative_buckets = relative_buckets,
    .shared_bytes = shared_bytes,
    .multiplications = multiplications,
    .fingerprint = fingerprint,
};
