#include "tasks/reranking/rows.h"

#include <inttypes.h>

#include "base/containers.h"
#include "tasks/list_field.h"

static const char *const POSITIVES[] = {"positive",          "positives",     "pos",
                                        "positive_passages", "positive_ctxs", NULL};

static const char *positives_column(const Row *row) {
    const char *const *name = POSITIVES;
    while (*name && !row_get(row, *name))
        name++;
    return *name;
}

/* Mining gives "negative_1", "negative_2" and so on. An evaluation set may list all "documents". */
static bool names_negatives(const Json *field) {
    static const char *const NAMES[] = {"negative",      "negatives",          "neg",
                                        "hard_negative", "hard_negatives",     "negative_passages",
                                        "negative_ctxs", "hard_negative_ctxs", "documents"};
    Slice name = {field->key, field->key_length};
    while (name.length > 0 && strchr("_0123456789", name.bytes[name.length - 1]))
        name.length--;
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (same_name(name, NAMES[i]))
            return true;
    return false;
}

static Columns named_columns(const DataOptions *options) {
    Columns columns = {.answer = column_name_copy(options->label_column)};
    columns_name_texts(&columns, options_text_columns(options));
    return columns;
}

/* The column of the positives is both the documents and the answer. */
static void add_implied(const DataOptions *options, const Row *header, Columns *columns) {
    const char *positives = positives_column(header);
    if (!positives || columns->answer || row_has_role(header, &RERANKING_COLUMNS.answer))
        return;
    if (!columns->second)
        columns->second = xstrdup(positives);
    columns->answer = xstrdup(columns->second);
}

const ColumnRules RERANKING_COLUMNS = {
    .first = {"query", "text_column_names",
              COLUMN_NAMES("query", "question", "anchor", "sentence1", "text1", "text_a")},
    .second = {"document", "text_column_names",
               COLUMN_NAMES("document", "passage", "documents", "docs", "passages", "text",
                            "answer", "response", "sentence", "sentence2", "text2", "text_b")},
    .answer = {"label", "label_column_name",
               COLUMN_NAMES("label", "labels", "score", "scores", "relevance", "relevant")},
    .named_by_options = named_columns,
    .add_implied = add_implied,
    .takes_leftover = true,
};

bool reranking_row_has_positives(const Row *row) {
    return row_has_role(row, &RERANKING_COLUMNS.first) && positives_column(row);
}

bool reranking_append_label(const Table *table, Slice label, char **list, Error *error) {
    label = slice_trim(label);
    char *digits = xstrndup(label.bytes, label.length), *comma = strchr(digits, ',');
    if (comma && table->decimal_comma)
        *comma = '.';
    double value = slice_is_word(label, "true");
    const bool is_truth = slice_is_word(label, "true") || slice_is_word(label, "false");
    const bool is_number = !is_truth && slice_to_number(slice_of(digits), &value);
    free(digits);
    if (!(is_truth || is_number) || value < 0 || value > 1)
        return table_reject(table, error,
                            "the label \"%.*s\" is not a number from 0 to 1; give 1 to a relevant "
                            "document and 0 to the others, or divide grades by the highest",
                            SLICE_ARG(label));
    number_append(list, value);
    list_close_item(list);
    return true;
}

/* Appends the documents of a field, which holds one text, a list of texts, or a list of objects
 * that each have a "text". */
static bool append_documents(const SampleReader *reader, const Json *value, char **list,
                             Error *error) {
    Slice text;
    if (!value || field_append_items(value, list) >= 0)
        return true;
    if (field_text(value, &text)) {
        if (slice_trim(text).length > 0)
            list_append(list, text);
        return true;
    }
    const bool is_array = json_is(value, JSON_ARRAY);
    for (size_t i = 0; i < (is_array ? value->length : 1); i++) {
        if (!field_text(field_get(is_array ? &value->items[i] : value, "text"), &text))
            return table_reject(reader->table, error,
                                "\"%s\" must be a text, a list of texts, or a list of objects that "
                                "each have a \"text\"",
                                value->key);
        list_append(list, text);
    }
    return true;
}

static int64_t list_length(Slice list) {
    int64_t count = 0;
    for (Slice item; list_take(&list, &item);)
        count++;
    return count;
}

static bool list_has(Slice list, Slice wanted) {
    for (Slice item; list_take(&list, &item);)
        if (slice_equal(item, wanted))
            return true;
    return false;
}

static bool read_positives_and_negatives(SampleReader *reader, Error *error) {
    const Row *row = &reader->table->row;
    char *negatives = NULL;
    bool ok =
        append_documents(reader, row_get(row, reader->columns.second), &reader->source, error);
    JSON_EACH(field, row->fields) {
        if (ok && names_negatives(field))
            ok = append_documents(reader, row_value(row, field), &negatives, error);
    }
    const size_t positive_bytes = arrlenu(reader->source);
    for (int64_t i = list_length(buffer_slice(reader->source)); i > 0; i--)
        list_append(&reader->answers, SLICE("1"));
    Slice rest = buffer_slice(negatives);
    for (Slice document; list_take(&rest, &document);) {
        if (list_has((Slice){reader->source, positive_bytes}, document))
            continue;
        list_append(&reader->source, document);
        list_append(&reader->answers, SLICE("0"));
    }
    arrfree(negatives);
    return ok;
}

static bool read_labelled_list(SampleReader *reader, const Json *labels, Error *error) {
    const Columns *columns = &reader->columns;
    char *items = NULL;
    bool ok = append_documents(reader, row_get(&reader->table->row, columns->second),
                               &reader->source, error);
    const int64_t documents = list_length(buffer_slice(reader->source));
    if (ok && labels && field_append_items(labels, &items) != documents)
        ok = table_reject(reader->table, error,
                          "\"%s\" has %" PRId64 " documents, so \"%s\" must list as many labels",
                          columns->second, documents, columns->answer);
    Slice rest = buffer_slice(items);
    for (Slice label; ok && list_take(&rest, &label);)
        ok = reranking_append_label(reader->table, label, &reader->answers, error);
    arrfree(items);
    return ok;
}

static bool read_pair(SampleReader *reader, Slice label, Sample *sample, Error *error) {
    list_append(&reader->answers, FORM_PAIR);
    sample->answered = label.length > 0 && !reader->spec->ignores_answers;
    return samples_read_text(reader, reader->columns.second, &sample->second, error) &&
           (!sample->answered ||
            reranking_append_label(reader->table, label, &reader->answers, error));
}

bool reranking_rows_read(SampleReader *reader, Sample *sample, Error *error) {
    const Columns *columns = &reader->columns;
    const Json *labels = NULL, *documents = row_get(&reader->table->row, columns->second);
    if (!samples_read_text(reader, columns->first, &sample->first, error) ||
        (columns->answer && !samples_find_answer(reader, &labels, error)))
        return false;
    const bool has_positives = columns->answer && strcmp(columns->answer, columns->second) == 0;
    Slice label = slice_of("");
    const bool is_scalar = !labels || (!field_is_list(labels) && field_text(labels, &label));
    label = slice_trim(label);
    if (!has_positives && is_scalar && !(label.length == 0 && field_is_list(documents)))
        return read_pair(reader, label, sample, error);

    list_append(&reader->answers, FORM_LIST);
    if (!(has_positives
              ? read_positives_and_negatives(reader, error)
              : read_labelled_list(
                    reader, is_scalar || reader->spec->ignores_answers ? NULL : labels, error)))
        return false;
    sample->second = buffer_slice(reader->source);
    sample->answered = sample->second.length > 0 && (has_positives || !is_scalar);
    return sample->second.length > 0 || reader->split != SPLIT_TEST ||
           table_reject(reader->table, error, "the row has no document to score; add one");
}
