#include "data/readers/sample.h"

#include <strings.h>

#include "base/containers.h"

bool samples_open(SampleReader *reader, Table *table, const DataOptions *options, TaskKind task,
                  Split split, Tally *tally, Error *error) {
    *reader = (SampleReader){.table = table, .tally = tally, .task = task, .split = split};
    if (!columns_find(table, options, task, split != SPLIT_TEST, &reader->columns, error))
        return false;
    columns_doubt(table, options, task, &reader->columns, tally);
    return true;
}

void samples_close(SampleReader *reader) {
    columns_free(&reader->columns);
    arrfree(reader->id);
    arrfree(reader->answers);
}

bool read_row_id(const Table *table, const char *column, char **id, Error *error) {
    enum { MOST_ID_BYTES = 4096 }; /* every window on a question repeats it */
    const Json *value = column ? row_get(&table->row, column) : NULL;
    Slice text;
    arrsetlen(*id, 0);
    if (field_text(value, &text) && slice_trim(text).length > 0)
        buffer_append(id, table->delimited ? slice_trim(text) : text);
    else
        number_append(id, (double)table->number);
    text = buffer_slice(*id);
    return (text.length <= MOST_ID_BYTES && !memchr(text.bytes, '\0', text.length)) ||
           table_reject(table, error,
                        "\"%s\" must be at most 4,096 bytes, with no null character; shorten it, "
                        "or remove the column",
                        column);
}

static bool read_text(const SampleReader *reader, const char *column, Slice *text, Error *error) {
    const Json *value = row_get(&reader->table->row, column);
    if (!value)
        return table_reject(reader->table, error, "the row has no \"%s\"", column);
    /* In the first record, that is often a whole column, as pandas saves one by default. */
    return field_text(value, text) ||
           table_reject(reader->table, error, "\"%s\" must be text, not %s%s", column,
                        json_type_name(value),
                        reader->table->number == 0
                            ? "; give a record for each example, with one value in each field"
                            : "");
}

static bool is_word(Slice text, const char *word) {
    return text.length == strlen(word) && strncasecmp(text.bytes, word, text.length) == 0;
}

/* Also takes the digits and signs of East Asian keyboards and of typesetting. */
static bool label_to_number(Slice label, bool decimal_comma, double *number) {
    enum { FULL_WIDTH_FIRST = 0xff01, FULL_WIDTH_LAST = 0xff5e, MINUS_SIGN = 0x2212 };
    char digits[64];
    size_t length = 0;
    while (label.length > 0) {
        int32_t code = slice_take(&label);
        if (code >= FULL_WIDTH_FIRST && code <= FULL_WIDTH_LAST)
            code += '!' - FULL_WIDTH_FIRST;
        else if (code == MINUS_SIGN)
            code = '-';
        if (code >= 0x80 || length == sizeof digits)
            return false;
        digits[length++] = (char)(code == ',' && decimal_comma ? '.' : code);
    }
    return slice_to_number((Slice){digits, length}, number);
}

/* Spells a label the same way whatever program saved it. */
static void append_label(SampleReader *reader, Slice label) {
    double number;
    if (label_to_number(label, reader->table->decimal_comma, &number))
        number_append(&reader->answers, number);
    else if (is_word(label, "true") || is_word(label, "false"))
        buffer_append(&reader->answers, slice_of(is_word(label, "true") ? "true" : "false"));
    else
        buffer_append(&reader->answers, label);
    list_close_item(&reader->answers);
}

static bool read_label_or_target(SampleReader *reader, Sample *sample, Error *error) {
    const char *column = reader->columns.answer;
    Slice text = {0};
    if (reader->split == SPLIT_TEST && !row_get(&reader->table->row, column))
        return true;
    if (!read_text(reader, column, &text, error))
        return false;
    sample->answered = slice_trim(text).length > 0;
    if (sample->answered && reader->task == TASK_CLASSIFICATION)
        append_label(reader, slice_trim(text));
    else if (sample->answered)
        list_append(&reader->answers, text);
    return true;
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

/* Item `i` of an array; a lone value stands for an array of one. */
static const Json *item_at(const Json *value, size_t i) {
    if (json_is(value, JSON_ARRAY))
        return i < value->length ? &value->items[i] : NULL;
    return i == 0 ? value : NULL;
}

/* Takes SQuAD's array of objects, Hugging Face's object of arrays, and bare texts. */
static bool add_answers(SampleReader *reader, const Json *answers, Sample *sample, Error *error) {
    bool parallel = json_is(answers, JSON_OBJECT);
    const Json *texts = parallel ? field_get(answers, "text") : answers;
    if (!texts)
        return table_reject(reader->table, error, "\"%s\" has no \"text\"", reader->columns.answer);
    const Json *starts = field_get(parallel ? answers : reader->table->row.fields, "answer_start");
    for (size_t i = 0; item_at(texts, i); i++) {
        const Json *item = item_at(texts, i);
        bool nested = json_is(item, JSON_OBJECT);
        const Json *start =
            nested ? item_at(field_get(item, "answer_start"), 0) : item_at(starts, i);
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

static bool read_answers(SampleReader *reader, Sample *sample, Error *error) {
    const Row *row = &reader->table->row;
    const Json *answers = row_get(row, reader->columns.answer);
    Slice flag;
    bool impossible = field_text(row_get(row, "is_impossible"), &flag) &&
                      (is_word(flag, "true") || is_word(flag, "1"));
    sample->answered = answers || impossible;
    if (!sample->answered && reader->split != SPLIT_TEST)
        return table_reject(reader->table, error,
                            "the question has no \"%s\"; give [] if it cannot be answered",
                            reader->columns.answer);
    if (!answers || impossible)
        return true;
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

static bool read_sample(SampleReader *reader, Sample *sample, Error *error) {
    const Columns *columns = &reader->columns;
    *sample = (Sample){.line = reader->table->row.line, .answer_start = -1};
    arrsetlen(reader->answers, 0);
    bool ok = read_row_id(reader->table, columns->id, &reader->id, error) &&
              read_text(reader, columns->first, &sample->first, error) &&
              (!columns->second || read_text(reader, columns->second, &sample->second, error));
    if (ok && columns->answer)
        ok = (reader->task == TASK_QA ? read_answers : read_label_or_target)(reader, sample, error);
    sample->id = buffer_slice(reader->id);
    sample->answers = buffer_slice(reader->answers);
    return ok;
}

/* Every row of a test file gets a prediction, and every question counts toward a score. */
static bool keep(const SampleReader *reader, const Sample *sample) {
    int texts = 1 + (sample->second.bytes != NULL);
    int filled =
        (slice_trim_left(sample->first).length > 0) + (slice_trim_left(sample->second).length > 0);
    bool needed = reader->split == SPLIT_TEST || reader->task == TASK_QA;
    if (!needed && (filled == 0 || (reader->columns.answer && !sample->answered))) {
        tally_line(reader->tally, filled == 0 ? TALLY_NO_TEXT : TALLY_NO_ANSWER, sample->line);
        return false;
    }
    if (filled < texts && reader->task == TASK_QA)
        tally_id(reader->tally, TALLY_HALF_EMPTY, sample->id);
    else if (filled < texts)
        tally_line(reader->tally, TALLY_HALF_EMPTY, sample->line);
    return true;
}

ReadResult samples_next(SampleReader *reader, Sample *sample, Error *error) {
    do {
        ReadResult result = reader->started ? table_advance(reader->table, error) : READ_ONE;
        reader->started = true;
        if (result != READ_ONE)
            return result;
        if (!read_sample(reader, sample, error))
            return READ_ERROR;
    } while (!keep(reader, sample));
    return READ_ONE;
}
