#include "data/samples/sample.h"

#include "base/containers.h"
#include "data/readers/annotations.h"
#include "data/samples/template.h"

/* An annotation tool's export has no column for labels until some row has one. */
static bool reads_column(const void *context, const char *column) {
    const SampleReader *reader = context;
    const Columns *columns = &reader->columns;
    if ((reader->table->row.is_export || reader->is_flat_export) && columns->answer &&
        same_name(slice_of(column), columns->answer))
        return false;
    return columns_include(columns, slice_of(column));
}

bool samples_open(SampleReader *reader, Table *table, const DataSpec *spec, Split split,
                  Tally *tally, Error *error) {
    *reader = (SampleReader){.table = table, .tally = tally, .spec = spec, .split = split};
    table->is_read = reads_column;
    table->is_read_context = reader;
    tally->task_subjects = spec->task->tally_subjects;
    reader->is_flat_export = annotations_is_flat_export(&table->header.row);
    return columns_find(table, spec, split, &reader->columns, tally, error);
}

void samples_close(SampleReader *reader) {
    columns_free(&reader->columns);
    arrfree(reader->id);
    arrfree(reader->source);
    arrfree(reader->answers);
    arrfree(reader->joined);
    for (int64_t i = 0; i < shlen(reader->spellings); i++) {
        free(reader->spellings[i].first);
        free(reader->spellings[i].other);
    }
    shfree(reader->spellings);
}

bool read_row_id(const Table *table, const char *column, char **id, Error *error) {
    enum { MOST_ID_BYTES = 4096 }; /* Every window on a question stores its id again. */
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

bool samples_read_text(const SampleReader *reader, const char *column, Slice *text, Error *error) {
    const Json *value = row_get(&reader->table->row, column);
    if (!value) {
        *text = slice_of("");
        return reader->split == SPLIT_TEST ||
               table_reject(reader->table, error, "the row has no \"%s\"", column);
    }
    /* In the first record such a value is often a whole column, which is how pandas saves JSON by
     * default. */
    return field_text(value, text) ||
           table_reject(reader->table, error, "\"%s\" must be text, not %s%s", column,
                        json_type_name(value),
                        reader->table->number == 0
                            ? "; give a record for each example, with one value in each field"
                            : "");
}

/* A list in a file's only record is more likely a whole column than the parts of one text. */
static bool is_list_of_texts(const Table *table, const Json *value) {
    if (!json_is(value, JSON_ARRAY) ||
        (table->json && table->number == 0 && json_rows_has_one_record(table->json)))
        return false;
    JSON_EACH(item, value) {
        if (item->type != JSON_STRING)
            return false;
    }
    return true;
}

bool samples_read_texts(SampleReader *reader, const char *column, const char *separator,
                        Slice *text, Error *error) {
    const Json *value = row_get(&reader->table->row, column);
    if (!is_list_of_texts(reader->table, value))
        return samples_read_text(reader, column, text, error);
    arrsetlen(reader->joined, 0);
    for (size_t i = 0; i < value->length && (separator || i == 0); i++) {
        buffer_append(&reader->joined, slice_of(i > 0 ? separator : ""));
        buffer_append(&reader->joined, (Slice){value->items[i].text, value->items[i].length});
    }
    *text = buffer_slice(reader->joined);
    return true;
}

bool samples_find_answer(const SampleReader *reader, const Json **value, Error *error) {
    const Row *row = &reader->table->row;
    *value = row_get(row, reader->columns.answer);
    return *value || reader->split == SPLIT_TEST || row->is_export || reader->is_flat_export ||
           table_reject(reader->table, error, "the row has no \"%s\"", reader->columns.answer);
}

void samples_note_spelling(SampleReader *reader, Slice normal, Slice spelling) {
    enum { MOST_SPELLINGS = 4096 }; /* They must fit in the token file's description. */
    if (!reader->spellings)
        sh_new_arena(reader->spellings);
    char *key = xstrndup(normal.bytes, normal.length);
    LabelSpelling *known = shgetp_null(reader->spellings, key);
    if (!known && shlen(reader->spellings) < MOST_SPELLINGS) {
        const LabelSpelling first = {key, xstrndup(spelling.bytes, spelling.length), NULL};
        shputs_if_new(reader->spellings, first);
    } else if (known && !known->other && !slice_equal(slice_of(known->first), spelling)) {
        known->other = xstrndup(spelling.bytes, spelling.length);
    }
    free(key);
}

static bool fill_template(SampleReader *reader, Slice *source, Error *error) {
    Slice rest = slice_of(reader->columns.source_template);
    bool ok = true;
    for (TemplatePart part; ok && template_take(&rest, &part);) {
        if (part.is_column) {
            char *column = xstrndup(part.text.bytes, part.text.length);
            ok = samples_read_texts(reader, column, " ", &part.text, error);
            free(column);
        }
        buffer_append(&reader->source, part.text);
    }
    *source = buffer_slice(reader->source);
    return ok;
}

void sample_tally(const Sample *sample, const TaskData *task, Tally *tally, TallyKind kind) {
    if (task->names_rows_by_id)
        tally_id(tally, kind, sample->id);
    else
        tally_line(tally, kind, sample->line);
}

/* Only the source of a text-to-text task may be a list: elsewhere one may mean a pair, or words. */
static bool read_first_text(SampleReader *reader, Slice *text, Error *error) {
    const Columns *columns = &reader->columns;
    if (columns->source_template)
        return fill_template(reader, text, error);
    if (!(reader->spec->task->features & FEATURE_TARGET_TEXT))
        return samples_read_text(reader, columns->first, text, error);
    if (!samples_read_texts(reader, columns->first, " ", text, error))
        return false;
    buffer_append(&reader->source, *text); /* Reading the target may replace the joined text. */
    *text = buffer_slice(reader->source);
    return true;
}

static bool read_texts_and_answer(SampleReader *reader, Sample *sample, Error *error) {
    const Columns *columns = &reader->columns;
    return read_first_text(reader, &sample->first, error) &&
           (!columns->second ||
            samples_read_text(reader, columns->second, &sample->second, error)) &&
           (!columns->answer || reader->spec->ignores_answers ||
            reader->spec->task->read_answer(reader, sample, error));
}

static bool read_sample(SampleReader *reader, Sample *sample, Error *error) {
    const TaskData *task = reader->spec->task;
    *sample =
        (Sample){.file = reader->tally->file, .line = reader->table->row.line, .answer_start = -1};
    arrsetlen(reader->answers, 0);
    arrsetlen(reader->source, 0);
    const bool ok = read_row_id(reader->table, reader->columns.id, &reader->id, error) &&
                    (task->read_row ? task->read_row(reader, sample, error)
                                    : read_texts_and_answer(reader, sample, error));
    sample->id = buffer_slice(reader->id);
    sample->answers = buffer_slice(reader->answers);
    return ok;
}

/* No row of a test file is skipped, because each must get a prediction. */
static bool keep(const SampleReader *reader, const Sample *sample) {
    int texts = 1 + (sample->second.bytes != NULL);
    int filled =
        (slice_trim_left(sample->first).length > 0) + (slice_trim_left(sample->second).length > 0);
    const TaskData *task = reader->spec->task;
    const bool lacks_text = filled == 0 && !task->keeps_empty_rows;
    if (reader->split != SPLIT_TEST &&
        (lacks_text || (reader->columns.answer && !sample->answered))) {
        const TallyKind kind = lacks_text                 ? TALLY_NO_TEXT
                               : sample->has_empty_target ? TALLY_NO_TARGET
                                                          : TALLY_NO_ANSWER;
        sample_tally(sample, task, reader->tally, kind);
        return false;
    }
    if (filled < texts)
        sample_tally(sample, task, reader->tally, TALLY_HALF_EMPTY);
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

bool samples_read_current(SampleReader *reader, Sample *sample, Error *error) {
    ASSERT(reader->split == SPLIT_TEST);
    return read_sample(reader, sample, error) && keep(reader, sample);
}
