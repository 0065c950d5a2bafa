/* Text to text, as in Hugging Face's run_summarization.py and run_translation.py. */
#include "base/containers.h"
#include "base/log.h"
#include "data/metrics/generated_text.h"
#include "data/samples/template.h"
#include "tasks/generation.h"

static Columns named_columns(const DataOptions *options) {
    return (Columns){
        .first = column_name_copy(options->source_template ? NULL : options_text_columns(options)),
        .answer = column_name_copy(options->target_column),
        .source_template = column_name_copy(options->source_template)};
}

/* These are the columns of Simple Transformers, which joins them in this way. */
static void add_implied(const DataOptions *options, const Row *header, Columns *columns) {
    if (!columns->first && !columns->source_template && !options->source_prefix &&
        row_get(header, "prefix") && row_get(header, "input_text"))
        columns->source_template = xstrdup("{prefix}: {input_text}");
    if (!columns->answer)
        columns->answer = column_name_copy(header->annotation);
}

static const ColumnRules COLUMNS = {
    .first = {"source", "source_column",
              COLUMN_NAMES("source", "source_text", "src", "input", "inputs", "input_text", "text",
                           "article", "document", "dialogue", "prompt", "question")},
    .answer = {"target", "target_column",
               COLUMN_NAMES("target", "target_text", "tgt", "output", "targets", "summary",
                            "highlights", "completion", "answer")},
    .named_by_options = named_columns,
    .add_implied = add_implied,
    .takes_leftover = true,
    .warns_of_unread = true,
};

static Evidence recognize(const TaskClues *clues) {
    const Row *row = clues->row;
    if (clues->holds_ids)
        return json_is(row_get(row, "labels"), JSON_ARRAY) ? EVIDENCE_COLUMNS : EVIDENCE_NONE;
    if (clues->options->target_column || clues->options->source_template)
        return EVIDENCE_NAMED_ANSWER;
    if (clues->options->source_prefix) /* Questions may have a prefix too. */
        return EVIDENCE_OPTIONS;
    const bool has_columns =
        row_has_role(row, &COLUMNS.first) && row_has_role(row, &COLUMNS.answer);
    return has_columns || row_languages(row) ? EVIDENCE_COLUMNS : EVIDENCE_NONE;
}

static bool resolve_options(DataSpec *spec, Error *error) {
    const char *pattern = spec->options.source_template;
    if (pattern && options_text_columns(&spec->options))
        return input_error(error, "source_template and source_column both say what the source is; "
                                  "give only one of them");
    if (pattern && !template_check(pattern, error))
        return false;
    return generation_resolve_lengths(&spec->options, 128, error);
}

/* JSON, Parquet and Arrow can tell an empty target, "", from a missing one. An empty cell of CSV is
 * more often a gap in the data, so it is taken as one unless keep_empty_targets says otherwise. */
static bool keeps_empty_targets(const SampleReader *reader) {
    const DataOptions *options = &reader->spec->options;
    return options->empty_targets == EMPTY_TARGETS_BY_FORMAT
               ? reader->table->json || reader->table->columnar
               : options->empty_targets == EMPTY_TARGETS_KEEP;
}

/* Several texts may be the sentences of one target, or targets that are each right. */
static bool read_target_text(SampleReader *reader, const Json *value, Slice *text, Error *error) {
    const char *column = reader->columns.answer;
    const DataOptions *options = &reader->spec->options;
    const char *separator = options->target_list == TARGET_LIST_JOIN ? "\n" : NULL;
    if (!samples_read_texts(reader, column, separator, text, error))
        return false;
    return !json_is(value, JSON_ARRAY) || value->length < 2 ||
           options->target_list != TARGET_LIST_REFUSE ||
           table_reject(reader->table, error,
                        "\"%s\" holds %zu texts; set target_list to join if they are parts of one "
                        "target, or to first if each would do",
                        column, value->length);
}

static bool read_target(SampleReader *reader, Sample *sample, Error *error) {
    const Json *value;
    Slice text = slice_of("");
    if (!samples_find_answer(reader, &value, error) ||
        (value && !read_target_text(reader, value, &text, error)))
        return false;
    const bool is_empty = slice_trim(text).length == 0;
    sample->has_empty_target = is_empty && json_is(value, JSON_STRING);
    sample->answered = !is_empty || (sample->has_empty_target && keeps_empty_targets(reader));
    if (sample->answered)
        list_append(&reader->answers, text);
    if (sample->answered && is_empty && reader->split != SPLIT_TEST &&
        reader->spec->options.empty_targets == EMPTY_TARGETS_BY_FORMAT)
        tally_line(reader->tally, TALLY_EMPTY_TARGET, sample->line);
    return true;
}

/* A test file in which every target is empty just lacks its targets. */
static bool check_targets(Dataset *dataset, const Dataset *leader, Error *error) {
    bool has_target = dataset->split != SPLIT_TEST;
    for (int64_t i = 0; i < dataset->info.count && !has_target; i++) {
        const Record record = dataset_record(dataset, i);
        has_target = !record.has_text || slice_trim(list_first(record.answers)).length > 0;
    }
    dataset->info.has_answers &= has_target;
    return true;
}

static void encode(RecordBuilder *builder, const Sample *sample) {
    generation_encode(builder, sample, &sample->first, 1);
}

static void score(const Predictions *predictions, Metrics *metrics) {
    TextScores scores = {.rouge_tokenizer = predictions->dataset->spec.options.rouge_tokenizer};
    for (int64_t i = 0; i < arrlen(predictions->rows); i++) {
        char *answers = generation_answers(predictions->dataset, &predictions->rows[i]);
        text_scores_add(&scores, buffer_slice(predictions->rows[i].text),
                        list_first(buffer_slice(answers)));
        arrfree(answers);
    }
    text_scores_report(&scores, metrics);
    metrics_add(metrics, "gen_len", (double)predictions->tokens / (double)scores.texts);

    static bool warned; /* once is enough, though a run evaluates many times */
    if (!warned && text_scores_rouge_is_blind(&scores)) {
        warned = true;
        log_warning(
            "ROUGE sees only ASCII letters and digits, as the rouge_score package does, but "
            "many of the targets' letters are others; set rouge_tokenizer to unicode");
    }
}

static bool write_files(const Predictions *predictions, const PredictionFiles *files,
                        Error *error) {
    const PredictionFiles generated = {files->folder, "generated"};
    return predictions_write_json(predictions, files, "predictions.json", prediction_put_text,
                                  error) &&
           (predictions->dataset->split != SPLIT_TEST ||
            predictions_write_lines(predictions, &generated, "predictions.txt", "",
                                    prediction_put_line, error));
}

static void put_fields(JsonWriter *out, const Dataset *dataset, const Prediction *prediction) {
    prediction_put_text(out, "prediction", dataset, prediction);
}

/* A prefix column was not read, and a row with an empty target was skipped. */
static void use_earlier_rules(DataOptions *options, const Dataset *train) {
    if (train->file.description.columns.source_template && !options->source_template)
        options->source_column = "input_text";
    if (options->empty_targets == EMPTY_TARGETS_BY_FORMAT)
        options->empty_targets = EMPTY_TARGETS_SKIP;
}

const Task SEQ2SEQ_TASK = {
    .data = {.name = "seq2seq",
             .features = FEATURE_DECODER | FEATURE_GENERATION | FEATURE_CROSS_ENTROPY |
                         FEATURE_TEXT_COLUMNS | FEATURE_TARGET_TEXT,
             .default_length = 1024,
             .resolve_options = resolve_options,
             .longest_target = generation_longest_target,
             .columns = &COLUMNS,
             .read_answer = read_target,
             .encode = encode,
             .ids = &TARGET_IDS,
             .is_well_formed = generation_is_well_formed,
             .open = check_targets},
    .encoder_decoder = true,
    .class_ending = "ForConditionalGeneration",
    .use_earlier_rules = use_earlier_rules,
    .recognize = recognize,
    .class_hint = "", /* Any encoder-decoder can write text. */
    .scoring = {.output = OUTPUT_GENERATED_IDS,
                .add = generation_add_output,
                .score = score,
                .write = write_files,
                .fields = FIELD_NAMES("prediction"),
                .put_fields = put_fields,
                .lines_only_for_test = true},
    .pipeline_tag = "text2text-generation",
};
