/* The tables of T5 and mT5, and what their bodies need of a batch. */
#include <stdio.h>

#include "model/t5/t5.h"

static void build_body(Builder *builder) {
    const Architecture *a = builder->architecture;
    builder_add_unit(builder, t5_embeddings_unit(builder, T5_ENCODER));
    for (int i = 0; i < a->layers; i++)
        builder_add_unit(builder, t5_block_unit(builder, T5_ENCODER, i));
    builder_add_unit(builder, t5_encoder_end_unit(builder));

    builder_start_decoder(builder);
    builder_add_unit(builder, t5_embeddings_unit(builder, T5_DECODER));
    for (int i = 0; i < a->decoder_layers; i++)
        builder_add_unit(builder, t5_block_unit(builder, T5_DECODER, i));
}

static void relative_buckets(const Architecture *a, bool causal, int32_t longest, int32_t *ids) {
    relative_bias_buckets(t5_settings(a).buckets, causal, longest, ids);
}

static void carve(const Model *model, Arena *blob, Batch *batch) {
    const BatchShape *shape = &batch->shape;
    batch->source.buckets = blob_lookup(blob, distance_count(shape->longest));
    batch->target =
        blob_tokens(blob, shape->sequences, shape->target_tokens, shape->longest_target);
    batch->target.buckets = blob_lookup(blob, distance_count(shape->longest_target));
}

/* The decoder reads the target shifted one place to the right. */
static void pack(const Model *model, const Example *examples, const Batch *batch) {
    const Architecture *a = &model->architecture;
    const Tokens *target = &batch->target;
    blob_writable(target->offsets)[0] = 0;
    for (int32_t i = 0; i < batch->shape.sequences; i++) {
        const Example *example = &examples[i];
        int32_t rows = t5_target_rows(model, example);
        int32_t *ids =
            blob_writable(target->words.ids) + tokens_place(target, i, rows, example->key);
        for (int32_t t = 0; t < rows; t++)
            ids[t] = t == 0 ? a->decoder_start_id : example->targets[t - 1];
    }
    lookup_sort(target->words, target->rows, a->vocabulary);
    relative_bias_pack(t5_settings(a).buckets, false, &batch->source);
    relative_bias_pack(t5_settings(a).buckets, true, target);
}

static int64_t shared_bytes(const Model *model, const BatchShape *shape, DType type) {
    return t5_shared_at(model, shape, type, arena_dry().base).bytes;
}

static double multiplications(const Architecture *a, const BatchShape *shape) {
    double source = (double)shape->tokens, target = (double)shape->target_tokens;
    double sequences = (double)max64(shape->sequences, 1);
    double attended = (double)attention_width(a);
    double projection = a->width * attended;
    double feed_forward = (a->gated ? 3.0 : 2.0) * a->width * a->inner_width;

    double encoder = source * (4 * projection + feed_forward + 2 * attended * source / sequences);
    double decoder = target * (6 * projection + feed_forward) + source * 2 * projection +
                     target * 2 * attended * (target / 2 + source) / sequences;
    return a->layers * encoder + a->decoder_layers * decoder;
}

static void fingerprint(const Architecture *architecture, FingerprintFn *add, void *context) {
    const T5Settings settings = t5_settings(architecture);
    char text[16];
    (void)snprintf(text, sizeof text, "%d", settings.buckets.max_distance);
    add(context, "relative distance", text);
    (void)snprintf(text, sizeof text, "%d", architecture->decoder_start_id);
    add(context, "decoder start", text);
    add(context, "scaled output", settings.scaled_output ? "true" : "false");
}

/* Each stack has a second name for the word table. */
static const Respelling RESPELLINGS[] = {
    {"shared.weight", "encoder.embed_tokens.weight"},
    {"shared.weight", "decoder.embed_tokens.weight"},
    {0},
};

static const char *const IGNORED[] = {".embed_tokens.weight", NULL};

#define LIKE_T5                                                                                   \
    .traits = {.has_decoder = true,                                                               \
               .norm = NORM_RMS,                                                                  \
               .fp32_residual = true,                                                             \
               .positions = POSITIONS_RELATIVE_BIAS,                                              \
               .fp8_weight_scale = 1},                                                            \
    .names = {"", "shared", "lm_head", RESPELLINGS, IGNORED}, .pretrained_head = &T5_HEAD,        \
    .lora_targets = "q,v", .write_config = t5_write_config, .written_keys = T5_WRITTEN_KEYS,      \
    .build_body = build_body, .carve = carve, .pack = pack, .relative_buckets = relative_buckets, \
    .shared_bytes = shared_bytes, .multiplications = multiplications, .fingerprint = fingerprint

const Family FAMILY_T5 = {"t5", "T5", LIKE_T5, .read_config = t5_read_config};
const Family FAMILY_MT5 = {"mt5", "MT5", LIKE_T5, .read_config = mt5_read_config};
