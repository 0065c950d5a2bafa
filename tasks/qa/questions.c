#include "tasks/qa/questions.h"

#include "base/containers.h"
#include "base/log.h"
#include "data/readers/annotations.h"

static Columns named_columns(const DataOptions *options) {
    return (Columns){.first = column_name_copy(options->question_column),
                     .second = column_name_copy(options->context_column),
                     .answer = column_name_copy(options->answer_column)};
}

/* Label Studio's template for questions calls the context "text". */
static bool is_label_studio(const Row *row) {
    return (row->is_export || annotations_is_flat_export(row)) && row_get(row, "text");
}

static void add_implied(const DataOptions *options, const Row *header, Columns *columns) {
    /* MRQA's scorer looks predictions up by "qid", even where there is also an "id". */
    if (row_get(header, "detected_answers") && row_get(header, "qid"))
        columns->id = xstrdup("qid");
    if (!columns->second && !row_has_role(header, &QUESTION_COLUMNS.second) &&
        is_label_studio(header))
        columns->second = xstrdup("text");
    if (!columns->answer && header->annotation)
        columns->answer = xstrdup(header->annotation);
    /* SQuAD leaves "answers" out of a question that it marks as impossible, and out of test files.
     */
    if (!columns->answer && !row_has_role(header, &QUESTION_COLUMNS.answer) &&
        (header->context || row_get(header, "is_impossible")))
        columns->answer = xstrdup("answers");
}

const ColumnRules QUESTION_COLUMNS = {
    .first = {"question", "question_column", COLUMN_NAMES("question", "query")},
    .second = {"context", "context_column", COLUMN_NAMES("context", "passage", "paragraph")},
    .answer = {"answers", "answer_column", COLUMN_NAMES("answers", "answer", "answer_text")},
    .named_by_options = named_columns,
    .add_implied = add_implied,
};

Evidence questions_recognize(const TaskClues *clues) {
    const DataOptions *options = clues->options;
    const Row *row = clues->row;
    if (clues->holds_ids)
        return row_get(row, "start") || row_get(row, "start_positions") ? EVIDENCE_OWN_COLUMNS
                                                                        : EVIDENCE_NONE;
    /* With a label, a question and a passage are a pair to classify, as in BoolQ. */
    const bool has_label = row->annotation ? !json_is(row_get(row, row->annotation), JSON_ARRAY)
                                           : row_get(row, "label") != NULL;
    const bool has_context =
        row_has_role(row, &QUESTION_COLUMNS.second) ||
        (is_label_studio(row) && (row->annotation || row_has_role(row, &QUESTION_COLUMNS.answer)));
    const bool has_columns =
        row_has_role(row, &QUESTION_COLUMNS.first) && has_context && !has_label;
    return has_columns || options->question_column || options->context_column ||
                   options->answer_column
               ? EVIDENCE_OWN_COLUMNS
               : EVIDENCE_NONE;
}

Slice questions_context(const Sample *sample) {
    return sample->second;
}

bool questions_resolve_options(DataOptions *options, Error *error) {
    return option_resolve("max_answer_length", &options->max_answer_length, 30, 1,
                          MOST_SEQUENCE_LENGTH, error);
}

static bool add_answer(SampleReader *reader, const Json *text, const Json *start, Sample *sample,
                       Error *error) {
    Slice answer, offset;
    if (!field_text(text, &answer))
        return table_reject(reader->table, error, "an answer's \"text\" must be text, not %s",
                            json_type_name(text));
    if (slice_trim(answer).length == 0)
        return true;
    bool has_offset = start && !(field_text(start, &offset) && offset.length == 0);
    if (arrlen(reader->answers) == 0 && has_offset && !field_int(start, &sample->answer_start))
        return table_reject(reader->table, error,
                            "\"answer_start\" must be a whole number of characters");
    list_append(&reader->answers, answer);
    return true;
}

/* Returns item `i` of an array. A lone value counts as an array of one. */
static const Json *item_at(const Json *value, size_t i) {
    if (json_is(value, JSON_ARRAY))
        return i < value->length ? &value->items[i] : NULL;
    return i == 0 ? value : NULL;
}

/* Annotation tools call the offset "start". */
static const Json *offset_of(const Json *answer) {
    const Json *start = field_get(answer, "answer_start");
    return item_at(start ? start : field_get(answer, "start"), 0);
}

/* Takes SQuAD's array of objects, Hugging Face's object of arrays, and bare texts. */
static bool add_answers(SampleReader *reader, const Json *answers, Sample *sample, Error *error) {
    bool parallel = json_is(answers, JSON_OBJECT);
    const Json *texts = parallel ? field_get(answers, "text") : answers;
    if (!texts)
        return table_reject(reader->table, error, "\"%s\" has no \"text\"", reader->columns.answer);
    const Json *starts = parallel ? field_get(answers, "answer_start")
                                  : row_get(&reader->table->row, "answer_start");
    for (size_t i = 0; item_at(texts, i); i++) {
        const Json *item = item_at(texts, i);
        bool nested = json_is(item, JSON_OBJECT);
        const Json *start = nested ? offset_of(item) : item_at(starts, i);
        if (!add_answer(reader, nested ? field_get(item, "text") : item, start, sample, error))
            return false;
    }
    return true;
}

/* pandas saves the answers of a question in one cell, as JSON or as Python prints them. */
static bool holds_structure(const Json *cell) {
    const char *text = json_text(cell);
    return text &&
           (strcmp(text, "[]") == 0 || ((text[0] == '{' || text[0] == '[') &&
                                        (strstr(text, "\"text\"") || strstr(text, "'text'"))));
}

static Slice skip_code_points(Slice text, int64_t count) {
    while (count-- > 0 && text.length > 0)
        slice_take(&text);
    return text;
}

/* MRQA gives the place of an answer as {"text": ..., "char_spans": [[first, last], ...]}, apart
 * from the list of right answers. That answer is added first, because the first is the one to train
 * on. */
static bool add_detected_answer(SampleReader *reader, const Json *detected, Sample *sample,
                                Error *error) {
    const Json *span = item_at(field_get(detected, "char_spans"), 0);
    const Json *text = field_get(detected, "text");
    int64_t first, last;
    if (!json_text(text) || !field_int(item_at(span, 0), &first) ||
        !field_int(item_at(span, 1), &last) || first < 0 || last < first || last == INT64_MAX)
        return table_reject(
            reader->table, error,
            "each of \"detected_answers\" needs a \"text\" and \"char_spans\" such as "
            "[[4, 9]]");
    /* Answers were detected whatever their letter case, so the context's own spelling is taken. */
    const Slice from = skip_code_points(sample->second, first);
    const Slice covered =
        slice_between(from, 0, from.length - skip_code_points(from, last + 1 - first).length);
    Json answer = *text;
    if (name_compare(covered, (Slice){text->text, text->length}) == 0) {
        answer.text = covered.bytes;
        answer.length = covered.length;
    }
    return add_answer(reader, &answer, item_at(span, 0), sample, error);
}

/* For a row of an export: whether someone has finished it, even if they marked nothing. */
static bool is_annotated(const Row *row) {
    Slice id;
    return row->is_annotated || (field_text(row_get(row, "annotation_id"), &id) && id.length > 0);
}

bool questions_read_answers(SampleReader *reader, Sample *sample, Error *error) {
    const Row *row = &reader->table->row;
    const Json *answers = row_get(row, reader->columns.answer);
    Slice flag;
    bool impossible = field_text(row_get(row, "is_impossible"), &flag) &&
                      (slice_is_word(flag, "true") || slice_is_word(flag, "1"));
    /* A finished annotation that marks nothing says that there is no answer. */
    const bool is_export = row->is_export || reader->is_flat_export;
    sample->answered = is_export ? is_annotated(row) : answers || impossible;
    if (!sample->answered && reader->split != SPLIT_TEST && !is_export)
        return table_reject(reader->table, error,
                            "the question has no \"%s\"; give [] if it cannot be answered",
                            reader->columns.answer);
    if (!sample->answered || !answers || impossible)
        return true;
    const Json *detected = row_get(row, "detected_answers");
    if (json_is(detected, JSON_ARRAY) && detected->length > 0 &&
        !add_detected_answer(reader, detected->items, sample, error))
        return false;
    if (!holds_structure(answers))
        return add_answers(reader, answers, sample, error);

    Json *parsed = json_parse(answers->text, answers->length, JSON_LENIENT, "", 1, error);
    bool ok = parsed ? add_answers(reader, parsed, sample, error)
                     : table_reject(reader->table, error,
                                    "the cell \"%s\" is not JSON; save the table as JSON Lines",
                                    reader->columns.answer);
    json_free(parsed);
    return ok;
}

static int64_t count_answerable(const TokenFile *file, int64_t *questions) {
    int64_t answerable = 0;
    bool counted = false; /* an earlier window on this question had its answer */
    for (int64_t i = 0; i < file->count; i++) {
        Record record = token_file_scan(file, i);
        const Example *example = &record.example;
        bool has_answer = record.has_text ? !record.continues && record.answers.length > 0
                                          : example->end > 0 || example->target_length > 1;
        *questions += !record.continues;
        counted &= record.continues;
        answerable += has_answer && !counted;
        counted |= has_answer;
    }
    return answerable;
}

bool questions_open(Dataset *dataset, const Dataset *leader, Error *error) {
    int64_t questions = 0;
    const int64_t answerable = count_answerable(&dataset->file, &questions);
    /* A test file in which no question has an answer just lacks its answers. */
    dataset->info.has_answers &= answerable > 0 || dataset->split != SPLIT_TEST;
    bool *may_abstain = dataset->task_state = NEW(bool, 1);
    *may_abstain = dataset->spec.options.version_2_with_negative;
    if (dataset->split == SPLIT_TRAIN)
        return true;
    if (dataset->info.count > 0 && !token_file_get(&dataset->file, 0).has_text)
        log_note("%s holds no text, so answers are scored by their tokens", dataset->source);
    if (!*may_abstain && dataset->info.has_answers && answerable < questions) {
        *may_abstain = true;
        log_note("%s: %s of its questions have no answer, so it is scored as with "
                 "version_2_with_negative",
                 dataset->source, format_count(questions - answerable).text);
    }
    const DataSpec *spec = &dataset->spec;
    if (!*may_abstain && !spec->encoder_decoder && spec->options.null_score_diff_threshold != 0)
        log_note("no effect: null_score_diff_threshold: without version_2_with_negative, every "
                 "question of %s gets an answer",
                 dataset->source);
    return true;
}

bool questions_may_abstain(const Dataset *dataset) {
    return *(const bool *)dataset->task_state;
}
