#include "tasks/token_classification/rows.h"

#include <inttypes.h>

#include "base/containers.h"
#include "tasks/list_field.h"

const char *const TAGGED_ROW_TALLIES[] = {
    "spans left out because they overlap another, as a word has only one tag",
    "spans whose offsets count UTF-16 units, as their own text shows",
    "spans that start or end inside a word, and are widened to whole words",
    "words with no token, which are read as the unknown token",
    "words longer than a window, of which the model sees only the start",
};

static Columns named_columns(const DataOptions *options) {
    return (Columns){.first = column_name_copy(options_text_columns(options)),
                     .answer = column_name_copy(options->label_column)};
}

bool tagged_rows_know_task_name(const char *name) {
    return same_name(slice_of(name), "ner") || same_name(slice_of(name), "pos") ||
           same_name(slice_of(name), "chunk");
}

/* As in run_ner.py, the task_name "pos" means the column "pos_tags" if there is one. */
static void add_implied(const DataOptions *options, const Row *header, Columns *columns) {
    if (!columns->answer && options->glue_task) {
        char *name = xformat("%s_tags", options->glue_task);
        columns->answer = row_get(header, name) ? xstrdup(name) : NULL;
        free(name);
    }
    if (!columns->answer)
        columns->answer = column_name_copy(header->annotation);
}

const ColumnRules TAGGED_COLUMNS = {
    .first = {"words or the text", "text_column_name",
              COLUMN_NAMES("tokens", "words", "text", "sentence")},
    .answer = {"tags or the spans", "label_column_name",
               COLUMN_NAMES("ner_tags", "tags", "ner", "labels", "label", "entities", "spans",
                            "annotations")},
    .named_by_options = named_columns,
    .add_implied = add_implied,
    .takes_leftover = true,
};

static const Json *find_column(const Row *row, const char *named, const ColumnRole *role) {
    const Json *value = named ? row_get(row, named) : NULL;
    for (const char *const *name = role->names; !named && !value && *name; name++)
        value = row_get(row, *name);
    return value;
}

static int64_t count_items(const Json *value) {
    char *items = NULL;
    const int64_t count = field_append_items(value, &items);
    arrfree(items);
    return count;
}

Evidence tagged_rows_recognize(const TaskClues *clues) {
    if (clues->holds_ids || row_get(clues->row, "question")) /* Its spans would be answers. */
        return EVIDENCE_NONE;
    const DataOptions *options = clues->options;
    const Json *text =
        find_column(clues->row, options_text_columns(options), &TAGGED_COLUMNS.first);
    const char *named = options->label_column ? options->label_column : clues->row->annotation;
    const Json *answer = find_column(clues->row, named, &TAGGED_COLUMNS.answer);
    if (!text)
        return EVIDENCE_NONE;
    if (count_items(text) > 0 && (answer ? field_is_list(answer) : json_is(text, JSON_ARRAY)))
        return answer ? EVIDENCE_OWN_VALUES : EVIDENCE_COLUMNS;
    if (!answer)
        return EVIDENCE_NONE;
    /* A file for classification may have a column of entities beside its labels. */
    const bool is_label = named || same_name(slice_of(answer->key), "label") ||
                          same_name(slice_of(answer->key), "labels");
    if (is_label)
        return holds_spans(answer) ? EVIDENCE_OWN_VALUES : EVIDENCE_NONE;
    const bool is_empty = count_items(answer) == 0 && !same_name(slice_of(answer->key), "tags");
    return holds_spans(answer) || is_empty || same_name(slice_of(answer->key), "ner_tags")
               ? EVIDENCE_COLUMNS
               : EVIDENCE_NONE;
}

/* A list, or text with spaces between its items. Returns their count, or -1. */
static int64_t append_words(const Json *value, char **list) {
    const int64_t count = field_append_items(value, list);
    Slice text;
    if (count >= 0 || !field_text(value, &text))
        return count;
    return text_append_parts(text, " \t\r\n", list);
}

/* Test sets hide their tags behind these. */
static bool are_placeholders(Slice tags) {
    for (Slice tag; list_take(&tags, &tag);)
        if (tag.length > 0 && !slice_is_word(tag, "_") && !slice_is_word(tag, "-1"))
            return false;
    return true;
}

static bool copy_tags(SampleReader *reader, Slice tags, Error *error) {
    Slice tag;
    for (int64_t word = 1; list_take(&tags, &tag); word++) {
        double number;
        tag = slice_trim(tag);
        if (tag.length == 0 || memchr(tag.bytes, '\0', tag.length))
            return table_reject(reader->table, error,
                                "word %" PRId64 " has no tag; give it one, such as O", word);
        if (slice_to_number(tag, &number))
            number_append(&reader->answers, number);
        else
            buffer_append(&reader->answers, tag);
        list_close_item(&reader->answers);
    }
    return true;
}

static bool read_tags(SampleReader *reader, const Json *answer, int64_t words, Sample *sample,
                      Error *error) {
    const Columns *columns = &reader->columns;
    char *tags = NULL;
    const int64_t count = append_words(answer, &tags);
    const bool hidden = reader->split == SPLIT_TEST && are_placeholders(buffer_slice(tags));
    bool ok = true;
    if (count < 0)
        ok = table_reject(reader->table, error,
                          "\"%s\" must be a list with a tag for each word; spans count characters, "
                          "and need the text as one string",
                          columns->answer);
    else if (count != words && count > 0)
        ok = table_reject(reader->table, error,
                          "\"%s\" has %" PRId64 " words, but \"%s\" has %" PRId64
                          " tags; give each word one tag",
                          columns->first, words, columns->answer, count);
    else if (!hidden)
        ok = copy_tags(reader, buffer_slice(tags), error);
    sample->answered = count == words && (!hidden || words == 0);
    arrfree(tags);
    return ok;
}

static bool read_words(SampleReader *reader, const Json *text, const Json *answer, Sample *sample,
                       Error *error) {
    const int64_t words = append_words(text, &reader->source);
    if (words < 0)
        return table_reject(reader->table, error, "\"%s\" must be text or a list of words",
                            reader->columns.first);
    sample->first = buffer_slice(reader->source);
    list_append(&reader->answers, FORM_WORDS);
    return !answer || reader->spec->ignores_answers ||
           read_tags(reader, answer, words, sample, error);
}

/* A text may well be "[1]", but hardly "['a', 'b']". */
static bool is_printed_list_of_words(const Json *text) {
    return field_is_list(text) && strpbrk(text->text, "'\"");
}

bool tagged_rows_read(SampleReader *reader, Sample *sample, Error *error) {
    const Row *row = &reader->table->row;
    const Json *text = row_get(row, reader->columns.first);
    const Json *answer = NULL;
    if (!text) { /* In a test file this is an empty text, and elsewhere an error. */
        list_append(&reader->answers, FORM_TEXT);
        return samples_read_text(reader, reader->columns.first, &sample->first, error);
    }
    if (reader->columns.answer && !samples_find_answer(reader, &answer, error))
        return false;
    /* Spans count the characters of the text, which a row may have beside its tokens. */
    if (holds_spans(answer) && json_is(text, JSON_ARRAY) && row_get(row, "text"))
        text = row_get(row, "text");

    Slice answer_text;
    const bool is_blank = !answer || (field_text(answer, &answer_text) && answer_text.length == 0);
    const bool has_no_items = is_blank || count_items(answer) == 0;
    if (!field_text(text, &sample->first) ||
        (!holds_spans(answer) && (!has_no_items || is_printed_list_of_words(text))))
        return read_words(reader, text, answer, sample, error);

    list_append(&reader->answers, FORM_TEXT);
    /* Annotation tools leave the field out of a finished row in which nothing was marked. */
    int64_t annotation;
    const bool is_finished =
        row->is_annotated || (reader->is_flat_export && reader->columns.answer &&
                              field_int(row_get(row, "annotation_id"), &annotation));
    sample->answered = !is_blank || is_finished;
    return has_no_items || reader->spec->ignores_answers ||
           spans_read(reader, answer, sample->first, error);
}
