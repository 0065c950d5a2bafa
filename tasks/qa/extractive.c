/* Question answering by an encoder that points at the answer, as in Hugging Face's run_qa.py. */
#include "base/alloc.h"
#include "base/random.h"
#include "data/samples/own_ids.h"
#include "tasks/qa/answers.h"
#include "tasks/qa/questions.h"
#include "tasks/qa/windows.h"

static bool resolve_options(DataSpec *spec, Error *error) {
    return questions_resolve_options(&spec->options, error) &&
           windows_resolve_options(&spec->options, error);
}

static bool read_span(IdReader *reader, Record *record, Error *error) {
    const Json *first = own_ids_field(reader, "start", "start_positions");
    const Json *last = own_ids_field(reader, "end", "end_positions");
    Example *example = &record->example;
    record->context_start = 1; /* Position 0 stands for "no answer in this window". */
    record->context_length = example->length - 1;
    record->continues =
        reader->table->number > 0 && slice_equal(record->id, buffer_slice(reader->previous_id));
    record->answered = first || last;
    int64_t start = 0, end = 0;
    if (record->answered && (!field_int(first, &start) || !field_int(last, &end) || start < 0 ||
                             end < start || end >= example->length))
        return table_reject(reader->table, error,
                            "\"start\" and \"end\" must be positions from 0 to %d, in that order",
                            example->length - 1);
    example->start = (int32_t)start;
    example->end = (int32_t)end;
    return true;
}

static void print_span(JsonWriter *out, const Dataset *dataset, const Record *record) {
    json_put_int(out, "start", record->example.start);
    json_put_int(out, "end", record->example.end);
}

static const IdFormat SPAN_IDS = {"\"start\" and \"end\"", read_span, print_span};

static bool is_well_formed(const Record *record) {
    return record->example.target_length == 0;
}

static void synthesize(const Architecture *architecture, uint64_t random, int32_t *scratch,
                       Example *example) {
    example->start = example->end = (int32_t)random_below(random, example->length);
}

const Task EXTRACTIVE_QA_TASK = {
    .data = {.name = "qa",
             .features = FEATURE_QUESTIONS | FEATURE_WINDOWS | FEATURE_ANSWER_SPANS,
             .default_length = 384,
             .resolve_options = resolve_options,
             .columns = &QUESTION_COLUMNS,
             .keeps_empty_rows = true,
             .names_rows_by_id = true,
             .read_answer = questions_read_answers,
             .encode = windows_encode,
             .ids = &SPAN_IDS,
             .holdout_group = questions_context,
             .is_well_formed = is_well_formed,
             .open = questions_open,
             .close = free},
    .head = &QA_HEAD,
    .class_ending = "ForQuestionAnswering",
    .recognize = questions_recognize,
    .class_hint = "QuestionAnswering",
    .scoring = {.output = OUTPUT_TOKEN_LOGITS,
                .add = answers_add_window,
                .finish = answers_choose,
                .score = answers_score,
                .write = answers_write,
                .fields = FIELD_NAMES("prediction", "score", "start", "end"),
                .put_fields = answers_put_fields,
                .lines_only_for_test = true,
                .free_detail = answers_free_detail},
    .pipeline_tag = "question-answering",
    .synthesize = synthesize,
};
