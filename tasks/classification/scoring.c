#include "tasks/classification/scoring.h"

#include <inttypes.h>
#include <math.h>

#include "base/containers.h"
#include "data/metrics/metrics.h"
#include "tasks/classification/labels.h"
#include "tasks/classification/outcomes.h"

/* The caller frees the result. `best` is the class with the highest logit. */
static double *probabilities_of(const DatasetInfo *info, const float *logits, int32_t best) {
    double *probabilities = NEW(double, info->label_count), sum = 0;
    for (int32_t c = 0; c < info->label_count; c++) {
        probabilities[c] = info->multi_label ? 1 / (1 + exp(-(double)logits[c]))
                                             : exp((double)logits[c] - logits[best]);
        sum += probabilities[c];
    }
    for (int32_t c = 0; c < info->label_count && !info->multi_label; c++)
        probabilities[c] /= sum;
    return probabilities;
}

void classification_add_output(Predictions *predictions, int64_t index,
                               const ExampleOutput *output) {
    const Dataset *dataset = predictions->dataset;
    const DatasetInfo *info = &dataset->info;
    const float *logits = output->logits;
    Prediction *prediction = predictions_row_for(predictions, index);
    if (info->regression) {
        prediction->value = logits[0];
        return;
    }
    int32_t best = 0;
    for (int32_t c = 1; c < info->label_count; c++)
        if (logits[c] > logits[best])
            best = c;
    if (info->multi_label || info->label_count <= MOST_PROBABILITIES)
        prediction->detail = probabilities_of(info, logits, best);
    if (!info->multi_label && info->label_count == 2 && dataset->spec.options.threshold > 0) {
        const int32_t positive = labels_of(dataset)->positive_class;
        best = is_predicted_label(dataset, prediction, positive) ? positive : 1 - positive;
    }
    prediction->value = best;
    for (int32_t c = 0; c < info->label_count; c++)
        if (info->multi_label ? is_predicted_label(dataset, prediction, c) : c == best) {
            buffer_append(&prediction->text, slice_of(arrlen(prediction->text) > 0 ? "," : ""));
            buffer_append(&prediction->text, slice_of(info->label_names[c]));
        }
}

static void score_values(const Predictions *predictions, Metrics *metrics) {
    int64_t count = arrlen(predictions->rows);
    double *predicted = NEW(double, count), *actual = NEW(double, count);
    for (int64_t i = 0; i < count; i++) {
        predicted[i] = predictions->rows[i].value;
        actual[i] = dataset_record(predictions->dataset, i).example.value;
    }
    regression_metrics(predicted, actual, count, metrics);
    const Metric *correlations = &metrics->items[metrics->count - 2];
    metrics_add(metrics, "combined_score", (correlations[0].value + correlations[1].value) / 2);
    free(predicted);
    free(actual);
}

void classification_score(const Predictions *predictions, Metrics *metrics) {
    if (predictions->dataset->info.regression)
        score_values(predictions, metrics);
    else
        outcomes_score(predictions, metrics);
}

static void put_label_set(JsonWriter *out, const char *key, const Dataset *dataset,
                          const Prediction *prediction) {
    json_begin_array(out, key);
    for (int32_t c = 0; c < dataset->info.label_count; c++)
        if (is_predicted_label(dataset, prediction, c))
            json_put_string(out, NULL, dataset->info.label_names[c]);
    json_end(out);
}

static void put_member(JsonWriter *out, const char *id, const Dataset *dataset,
                       const Prediction *prediction) {
    if (dataset->info.regression)
        json_put_double(out, id, prediction->value);
    else if (dataset->info.multi_label)
        put_label_set(out, id, dataset, prediction);
    else
        prediction_put_text(out, id, dataset, prediction);
}

void classification_put_fields(JsonWriter *out, const Dataset *dataset,
                               const Prediction *prediction) {
    put_member(out, "prediction", dataset, prediction);
    const double *probabilities = prediction->detail;
    if (!probabilities)
        return;
    json_begin_object(out, "probabilities");
    for (int32_t c = 0; c < dataset->info.label_count; c++)
        json_put_double(out, dataset->info.label_names[c], probabilities[c]);
    json_end(out);
}

/* Whether a spreadsheet would take `cell` for a formula, or a reader for the start of a quote. */
static bool needs_apostrophe(Slice cell) {
    return is_spreadsheet_formula(cell) || slice_starts_with(slice_trim(cell), SLICE("\""));
}

static void put_line(FILE *stream, const Dataset *dataset, const Prediction *prediction) {
    (void)fprintf(stream, "%" PRId64 "\t", prediction->example);
    if (dataset->info.regression)
        (void)fprintf(stream, "%.3f", prediction->value);
    if (needs_apostrophe(buffer_slice(prediction->text)))
        (void)fputc('\'', stream);
    prediction_put_line(stream, dataset, prediction);
}

bool classification_write(const Predictions *predictions, const PredictionFiles *files,
                          Error *error) {
    const DatasetInfo *info = &predictions->dataset->info;
    if (info->has_answers && !info->regression && !outcomes_write(predictions, files, error))
        return false;
    return predictions_write_json(predictions, files, "predictions.json", put_member, error) &&
           (predictions->dataset->split != SPLIT_TEST ||
            predictions_write_lines(predictions, files, "results.txt", "index\tprediction\n",
                                    put_line, error));
}
