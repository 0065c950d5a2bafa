#include "tasks/embedding/scoring.h"

#include <math.h>

#include "backend/cpu/cpu.h"
#include "backend/dry.h"
#include "base/containers.h"
#include "data/metrics/metrics.h"
#include "model/heads/similarity_loss.h"
#include "tasks/embedding/retrieval.h"
#include "tasks/embedding/rows.h"
#include "tasks/embedding/settings.h"

/* A loss that compares rows depends on how many are compared. This many always are, so that the
 * result is the same with any evaluation batch and any number of ranks. */
enum { LOSS_BATCH = 64 };

void embedding_add_output(Predictions *predictions, int64_t index, const ExampleOutput *output) {
    const int32_t texts = dataset_record(predictions->dataset, index).example.text_count;
    const int64_t width = max64(output->stride, 1); /* a dry run has no outputs, and gets zeros */
    RowEmbeddings *row = xmalloc(sizeof *row + (size_t)(texts * width) * sizeof(float));
    *row = (RowEmbeddings){.texts = texts, .width = width};
    memset(row->values, 0, (size_t)(texts * width) * sizeof(float));
    memcpy(row->values, output->logits, (size_t)(output->count * output->stride) * sizeof(float));
    predictions_row_for(predictions, index)->detail = row;
}

/* Of the row's first text and another. */
static double cosine_with(const RowEmbeddings *row, int32_t text) {
    const float *a = row->values, *b = row->values + text * row->width;
    double ab = 0, aa = 0, bb = 0;
    for (int64_t i = 0; i < row->width; i++) {
        ab += (double)a[i] * b[i];
        aa += (double)a[i] * a[i];
        bb += (double)b[i] * b[i];
    }
    return ab / (fmax(sqrt(aa), NORMALIZE_EPSILON) * fmax(sqrt(bb), NORMALIZE_EPSILON));
}

/* Adds the loss of `count` rows from `first` on, with the code that training uses. */
static void add_batch_loss(const Predictions *predictions, const SimilarityLoss *loss,
                           int64_t first, int32_t count, Device *cpu, double *total) {
    const Prediction *rows = predictions->rows + first;
    int32_t counting[LOSS_BATCH], negatives = 0;
    float scores[LOSS_BATCH];
    SimilarityBatch batch = {.examples = count, .counting = counting, .scores = scores};
    for (int32_t i = 0; i < count; i++) {
        const RowEmbeddings *row = rows[i].detail;
        counting[i] = i;
        scores[i] = dataset_record(predictions->dataset, rows[i].example).example.value;
        batch.texts += row->texts;
        batch.width = row->width;
    }
    float *embeddings = NEW(float, batch.texts *batch.width);
    for (int32_t i = 0; i < count; i++) {
        const RowEmbeddings *row = rows[i].detail;
        for (int32_t text = 0; text < row->texts; text++)
            memcpy(embeddings + similarity_row(count, i, text, &negatives) * batch.width,
                   row->values + text * batch.width, (size_t)batch.width * sizeof(float));
    }
    batch.embeddings = embeddings;
    batch.total = total;

    Device dry = device_dry(DEVICE_CPU);
    Arena scratch = arena_dry();
    similarity_loss_run(loss, &batch, &dry, &scratch);
    scratch = (Arena){.base = xmalloc((size_t)scratch.peak), .capacity = scratch.peak};
    similarity_loss_run(loss, &batch, cpu, &scratch);
    device_finish(cpu);
    free(scratch.base);
    free(embeddings);
}

static double mean_loss(const Predictions *predictions, const SimilarityLoss *loss, Device *cpu) {
    const int64_t count = arrlen(predictions->rows);
    double total = 0;
    for (int64_t first = 0; first < count; first += LOSS_BATCH)
        add_batch_loss(predictions, loss, first, (int32_t)min64(LOSS_BATCH, count - first), cpu,
                       &total);
    return total / (double)count;
}

static void add_correlations(const Predictions *predictions, Metrics *metrics) {
    const int64_t count = arrlen(predictions->rows);
    double *cosines = NEW(double, count), *scores = NEW(double, count);
    for (int64_t i = 0; i < count; i++) {
        const Record record = dataset_record(predictions->dataset, predictions->rows[i].example);
        cosines[i] = cosine_with(predictions->rows[i].detail, 1);
        ASSERT(embedding_score(&record, &scores[i]));
    }
    Metrics all = {0};
    regression_metrics(cosines, scores, count, &all);
    for (int i = 0; i < all.count; i++) {
        if (strncmp(all.items[i].name, "pearson", strlen("pearson")) == 0)
            metrics_add(metrics, "pearson_cosine", all.items[i].value);
        if (strncmp(all.items[i].name, "spearman", strlen("spearman")) == 0)
            metrics_add(metrics, "spearman_cosine", all.items[i].value);
    }
    free(cosines);
    free(scores);
}

/* Each hard negative makes one triplet with its row's anchor and positive. */
static void add_triplet_accuracy(const Predictions *predictions, Metrics *metrics) {
    int64_t triplets = 0, right = 0;
    for (int64_t i = 0; i < arrlen(predictions->rows); i++) {
        const RowEmbeddings *row = predictions->rows[i].detail;
        const double positive = cosine_with(row, 1);
        for (int32_t text = 2; text < row->texts; text++, triplets++)
            right += positive > cosine_with(row, text);
    }
    if (triplets > 0)
        metrics_add(metrics, "cosine_accuracy", (double)right / (double)triplets);
}

void embedding_add_metrics(const Predictions *predictions, Metrics *metrics) {
    const Dataset *dataset = predictions->dataset;
    const RowEmbeddings *first = predictions->rows[0].detail;
    const SimilarityLoss loss = embedding_loss(&dataset->spec.options, (int32_t)first->width);
    const bool has_scores = dataset_record(dataset, 0).answers.length > 0;
    Device *cpu = cpu_open();
    /* A model that learns from pairs is often checked on scored pairs, which its loss cannot take.
     */
    if (has_scores == (loss.kind != SIMILARITY_RANKING))
        metrics_add(metrics, "loss", mean_loss(predictions, &loss, cpu));
    if (has_scores) {
        add_correlations(predictions, metrics);
    } else {
        retrieval_add_metrics(predictions, cpu, metrics);
        add_triplet_accuracy(predictions, metrics);
    }
    device_close(cpu);
}

/* Nine digits are all that a float has. */
static double with_float_digits(double value) {
    char text[32];
    (void)snprintf(text, sizeof text, "%.9g", value);
    return strtod(text, NULL);
}

void embedding_put_fields(JsonWriter *out, const Dataset *dataset, const Prediction *prediction) {
    const RowEmbeddings *row = prediction->detail;
    if (row->texts > 1)
        json_put_double(out, "score", with_float_digits(cosine_with(row, 1)));
    json_begin_array(out, "embedding");
    for (int64_t i = 0; i < row->width; i++)
        json_put_double(out, NULL, with_float_digits(row->values[i]));
    json_end(out);
}
