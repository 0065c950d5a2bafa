/* The table of ModernBERT, and what its body needs of a batch. */
#include <stdio.h>

#include "model/modernbert/modernbert.h"

static void build_body(Builder *builder) {
    builder_add_unit(builder, modernbert_embeddings_unit(builder));
    for (int i = 0; i < builder->architecture->layers; i++)
        builder_add_unit(builder, modernbert_layer_unit(builder, i));
    builder_add_unit(builder, modernbert_final_norm_unit(builder));
}

static void carve(const Model *model, Arena *blob, Batch *batch) {
    const int64_t frequencies = modernbert_frequencies_at(&model->architecture, REACHES);
    batch->positions.ids = BLOB_ARRAY(blob, int32_t, batch->shape.tokens);
    batch->frequencies = BLOB_ARRAY(blob, float, frequencies);
}

/* Each step is rounded to fp32, as in Hugging Face. A position in the thousands turns one unit in
 * the last place of a frequency into an error of 1e-4 in the angle. */
static float frequency(float theta, int32_t pair, int32_t head_size) {
    const float exponent = (float)(2 * pair) / (float)head_size;
    return 1 / (float)pow((double)theta, (double)exponent);
}

static void pack(const Model *model, const Example *examples, const Batch *batch) {
    const Architecture *a = &model->architecture;
    const ModernBertSettings settings = modernbert_settings(a);
    int32_t *positions = blob_writable(batch->positions.ids);
    for (int32_t sequence = 0; sequence < batch->shape.sequences; sequence++)
        for (int32_t i = 0; i < examples[sequence].length; i++)
            *positions++ = i;
    for (Reach reach = 0; reach < REACHES; reach++) {
        float *frequencies = (float *)batch->frequencies + modernbert_frequencies_at(a, reach);
        for (int32_t pair = 0; pair < a->head_size / 2; pair++)
            frequencies[pair] = frequency(settings.rope_theta[reach], pair, a->head_size);
    }
}

static double multiplications(const Architecture *a, const BatchShape *shape) {
    const ModernBertSettings settings = modernbert_settings(a);
    const double tokens = (double)shape->tokens, width = a->width;
    const double sequences = (double)max64(shape->sequences, 1), length = tokens / sequences;
    /* The scores outside the window are two triangles with this many rows. */
    const double beyond = fmax(length - settings.window - 1, 0);
    const double scores[REACHES] = {length * length, length * length - beyond * (beyond + 1)};

    double total = a->layers * tokens * (4 * width * width + 3 * width * a->inner_width);
    for (int i = 0; i < a->layers; i++)
        total += 2 * width * sequences * scores[modernbert_reach(&settings, i)];
    return total;
}

static void fingerprint(const Architecture *a, FingerprintFn *add, void *context) {
    const ModernBertSettings settings = modernbert_settings(a);
    char text[2 * sizeof settings.local_layers + 1] = "";
    for (size_t i = 0; 8 * i < (size_t)a->layers; i++)
        (void)snprintf(text + 2 * i, sizeof text - 2 * i, "%02x", settings.local_layers[i]);
    add(context, "mask of the layers with a window", text);
    (void)snprintf(text, sizeof text, "%d each way", settings.window);
    add(context, "attention window", text);
    (void)snprintf(text, sizeof text, "%.9g, and %.9g in a window",
                   (double)settings.rope_theta[REACH_GLOBAL],
                   (double)settings.rope_theta[REACH_LOCAL]);
    add(context, "rope_theta", text);
    add(context, "classifier_pooling", a->head.pools_mean ? "mean" : "cls");
    add(context, "classifier_activation", hf_activation_name(a->head.class_transform.activation));
}

static const Respelling NO_RESPELLINGS[] = {{0}};
static const char *const BUFFERS[] = {"inv_freq", NULL};

/* Every head starts with the layer that masked language modelling has trained. */
#define PREDICTION_HEAD \
    { .dense = "head.dense", .norm = "head.norm" }

const Family FAMILY_MODERNBERT = {
    .model_type = "modernbert",
    .class_stem = "ModernBert",
    .lora_targets = "Wqkv",
    .traits = {.norm = NORM_LAYER,
               .fp32_residual = true,
               .positions = POSITIONS_ROTARY,
               .fp8_weight_scale = 4,
               .qa_dropout = true},
    .names = {"model.", "model.embeddings.tok_embeddings", "decoder", NO_RESPELLINGS, BUFFERS},
    .head = {.class_transform = PREDICTION_HEAD,
             .masked_transform = PREDICTION_HEAD,
             .token_transform = PREDICTION_HEAD,
             .class_out = "classifier",
             .qa_out = "classifier",
             .vocabulary_bias = "decoder"},
    .read_config = modernbert_read_config,
    .build_body = build_body,
    .carve = carve,
    .pack = pack,
    .multiplications = multiplications,
    .fingerprint = fingerprint,
};
