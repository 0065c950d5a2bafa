/* Question answering by a model that writes its answer, as in Hugging Face's run_seq2seq_qa.py. */
#include "base/containers.h"
#include "base/log.h"
#include "data/metrics/metrics.h"
#include "tasks/generation.h"
#include "tasks/qa/questions.h"

/* In run_seq2seq_qa.py it is max_answer_length that limits the target. */
static bool resolve_options(DataSpec *spec, Error *error) {
    DataOptions *options = &spec->options;
    if (options->max_answer_length && options->max_target_length &&
        options->max_answer_length != options->max_target_length)
        log_note("no effect: max_answer_length: max_target_length is given");
    return questions_resolve_options(options, error) &&
           generation_resolve_lengths(options, options->max_answer_length, error);
}

static void encode(RecordBuilder *builder, const Sample *sample) {
    const Slice parts[] = {SLICE("question: "), slice_trim_left(sample->first), SLICE(" context: "),
                           slice_trim_left(sample->second)};
    generation_encode(builder, sample, parts, COUNT_OF(parts));
}

static void score(const Predictions *predictions, Metrics *metrics) {
    const bool version_2 = questions_may_abstain(predictions->dataset);
    const int64_t count = arrlen(predictions->rows);
    Grade *grades = NEW(Grade, count);
    for (int64_t i = 0; i < count; i++) {
        const Prediction *prediction = &predictions->rows[i];
        char *answers = generation_answers(predictions->dataset, prediction);
        grades[i] = squad_grade(buffer_slice(prediction->text), buffer_slice(answers), version_2);
        arrfree(answers);
    }
    squad_summarize(grades, count, version_2, metrics);
    free(grades);
}

static bool write_files(const Predictions *predictions, const PredictionFiles *files,
                        Error *error) {
    return predictions_write_json(predictions, files, "predictions.json", prediction_put_text,
                                  error);
}

static void put_fields(JsonWriter *out, const Dataset *dataset, const Prediction *prediction) {
    prediction_put_text(out, "prediction", dataset, prediction);
    json_put_double(out, "score", prediction->value);
}

const Task GENERATIVE_QA_TASK = {
    .data = {.name = "qa",
             .features =
                 FEATURE_QUESTIONS | FEATURE_DECODER | FEATURE_GENERATION | FEATURE_CROSS_ENTROPY,
             .default_length = 384,
             .resolve_options = resolve_options,
             .longest_target = generation_longest_target,
             .columns = &QUESTION_COLUMNS,
             .keeps_empty_rows = true,
             .names_rows_by_id = true,
             .read_answer = questions_read_answers,
             .encode = encode,
             .ids = &TARGET_IDS,
             .holdout_group = questions_context,
             .is_well_formed = generation_is_well_formed,
             .open = questions_open,
             .close = free},
    .encoder_decoder = true,
    .class_ending = "ForConditionalGeneration",
    .recognize = questions_recognize,
    .scoring = {.output = OUTPUT_GENERATED_IDS,
                .add = generation_add_output,
                .score = score,
                .write = write_files,
                .fields = FIELD_NAMES("prediction", "score"),
                .put_fields = put_fields,
                .lines_only_for_test = true},
    .pipeline_tag = "text2text-generation",
};
