#include "data/readers/json_rows.h"

#include "base/containers.h"
#include "data/readers/annotations.h"
#include "data/readers/lines.h"

/* A record may leave out any field, so the columns come from this much of the start of the file. */
enum { SAMPLED_ROWS = 1000, SAMPLED_BYTES = 4 * MIB };

struct JsonRows {
    const char *path;
    DataLines lines; /* closed when the file is one document */
    Tally *tally;
    Json **values; /* the top-level values that have been read and not yet freed */
    void **blocks; /* from annotations_flatten, and the faults of bad rows */
    Row *rows;     /* of `values` */
    int64_t next;
    TableHeader header;
    Json header_object, *header_fields;
};

/* The records of an object that only wraps them, or NULL. */
static const Json *wrapped_records(const Json *object) {
    const Json *data = field_get(object, "data");
    const Json *inner = data || object->length != 1 ? data : object->items;
    if (!inner || inner->type != JSON_ARRAY)
        return NULL;
    return inner->length == 0 ? data : json_is(inner->items, JSON_OBJECT) ? inner : NULL;
}

static bool add_row(JsonRows *reader, const Json *record, const Json *context, Error *error) {
    if (!json_is(record, JSON_OBJECT))
        return input_error(error, "%s:%d: a record must be an object with named fields, not %s",
                           reader->path, record->line, json_type_name(record));
    Row row = {.fields = record, .context = context, .line = record->line};
    if (!context)
        annotations_flatten(&row, &reader->blocks, reader->tally);
    arrput(reader->rows, row);
    return true;
}

static bool need_array(const JsonRows *reader, const Json *value, Error *error) {
    return json_is(value, JSON_ARRAY) ||
           input_error(error, "%s:%d: \"%s\" must be a list, not %s", reader->path, value->line,
                       value->key, json_type_name(value));
}

static bool add_paragraph(JsonRows *reader, const Json *paragraph, Error *error) {
    const Json *questions = field_get(paragraph, "qas"), *context = field_get(paragraph, "context");
    if (!questions || !context)
        return input_error(error, "%s:%d: a paragraph needs \"context\" and \"qas\"", reader->path,
                           paragraph->line);
    if (!need_array(reader, questions, error))
        return false;
    JSON_EACH(question, questions)
    if (!add_row(reader, question, context, error))
        return false;
    return true;
}

/* Each MRQA file starts with {"header": {"dataset": ..., "split": ...}}. */
static bool is_mrqa_header(const Json *record) {
    return json_is(json_get(record, "header"), JSON_OBJECT) && record->length == 1;
}

/* A flat record, or one of SQuAD's paragraphs or articles. */
static bool add_record(JsonRows *reader, const Json *record, Error *error) {
    if (is_mrqa_header(record))
        return true;
    if (field_get(record, "qas"))
        return add_paragraph(reader, record, error);
    const Json *paragraphs = field_get(record, "paragraphs");
    if (!json_is(paragraphs, JSON_ARRAY) || field_get(record, "question") ||
        (paragraphs->length > 0 && !json_is(paragraphs->items, JSON_OBJECT)))
        return add_row(reader, record, NULL, error);
    JSON_EACH(paragraph, paragraphs)
    if (!add_paragraph(reader, paragraph, error))
        return false;
    return true;
}

static void forget_rows(JsonRows *reader) {
    for (int64_t i = 0; i < arrlen(reader->values); i++)
        json_free(reader->values[i]);
    for (int64_t i = 0; i < arrlen(reader->blocks); i++)
        free(reader->blocks[i]);
    arrsetlen(reader->values, 0);
    arrsetlen(reader->blocks, 0);
    arrsetlen(reader->rows, 0);
    reader->next = 0;
}

/* Takes over `value`, which is NULL after an error, and adds its rows. */
static bool adopt(JsonRows *reader, Json *value, Error *error) {
    if (!value)
        return false;
    arrput(reader->values, value);
    const Json *records = json_is(value, JSON_OBJECT) ? wrapped_records(value) : value;
    if (!json_is(records, JSON_ARRAY))
        return add_record(reader, value, error);
    JSON_EACH(record, records)
    if (!add_record(reader, record, error))
        return false;
    return true;
}

static Json *parse_current_line(const JsonRows *reader, Error *error) {
    const DataLines *lines = &reader->lines;
    return json_parse(lines->text.bytes, lines->text.length, JSON_STRICT, reader->path,
                      lines->number, error);
}

static Json *load_document(DataFile *file, Error *error) {
    Json *document = json_load_as(file->path, file->encoding, JSON_STRICT, error);
    if (!document && encoding_fall_back(file, error))
        document = json_load_as(file->path, file->encoding, JSON_STRICT, error);
    return document;
}

/* Adds the current line as a row that says what is wrong with it. */
static void add_bad_row(JsonRows *reader, const Error *error) {
    static const Json NO_FIELDS = {.type = JSON_OBJECT};
    char *fault = xstrdup(error->message);
    arrput(reader->blocks, fault);
    arrput(reader->rows,
           ((Row){.fields = &NO_FIELDS, .line = reader->lines.number, .fault = fault}));
}

static ReadResult read_line(JsonRows *reader, Error *error) {
    if (!reader->lines.reader)
        return READ_END;
    const ReadResult result = data_lines_next_filled(&reader->lines, error);
    if (result != READ_ONE || adopt(reader, parse_current_line(reader, error), error))
        return result;
    if (!reader->lines.file->keeps_bad_rows)
        return READ_ERROR;
    add_bad_row(reader, error);
    return READ_ONE;
}

static bool read_sample(JsonRows *reader, Error *error) {
    ReadResult result = READ_ONE;
    size_t bytes = 0;
    while (result == READ_ONE && (arrlen(reader->rows) == 0 ||
                                  (arrlen(reader->rows) < SAMPLED_ROWS && bytes < SAMPLED_BYTES))) {
        result = read_line(reader, error);
        bytes += reader->lines.text.length;
    }
    return result != READ_ERROR;
}

/* The name of the annotation's column, if all the sampled rows that have one agree on it. */
static const char *common_annotation(const Row *rows, int64_t count) {
    const char *name = NULL;
    for (int64_t i = 0; i < count; i++) {
        if (name && rows[i].annotation && strcmp(name, rows[i].annotation) != 0)
            return NULL;
        name = name ? name : rows[i].annotation;
    }
    return name;
}

static void make_header(JsonRows *reader) {
    const int64_t count = min64(arrlen(reader->rows), SAMPLED_ROWS);
    struct {
        const char *key;
        const Json *value;
        int64_t rows;
    } *columns = NULL;
    int64_t good = 0;
    for (int64_t i = 0; i < count; i++)
        good += !reader->rows[i].fault;
    for (int64_t i = 0; i < count; i++)
        JSON_EACH(field, reader->rows[i].fields) {
            if (shgeti(columns, field->key) < 0) {
                shput(columns, field->key, field);
                columns[shlen(columns) - 1].rows = 0;
            }
            const ptrdiff_t at = shgeti(columns, field->key);
            columns[at].rows++;
            if (columns[at].value->type == JSON_NULL)
                columns[at].value = field;
        }
    for (int64_t i = 0; i < shlen(columns); i++)
        if (columns[i].rows >= good)
            arrput(reader->header_fields, *columns[i].value);
    reader->header.common = arrlenu(reader->header_fields);
    for (int64_t i = 0; i < shlen(columns); i++)
        if (columns[i].rows < good)
            arrput(reader->header_fields, *columns[i].value);
    shfree(columns);

    reader->header_object = (Json){.type = JSON_OBJECT,
                                   .items = reader->header_fields,
                                   .length = arrlenu(reader->header_fields)};
    if (count > 0)
        reader->header.row = reader->rows[0];
    reader->header.row.fields = &reader->header_object;
    reader->header.row.annotation = common_annotation(reader->rows, count);
}

TableHeader json_rows_header(const JsonRows *reader) {
    return reader->header;
}

bool json_rows_has_one_record(const JsonRows *reader) {
    return arrlen(reader->rows) == 1;
}

JsonRows *json_rows_open(DataFile *file, Error *error) {
    JsonRows *reader = NEW(JsonRows, 1);
    reader->path = file->path;
    reader->tally = file->tally;
    Json *first = NULL;
    const bool opened = data_lines_open(&reader->lines, file, error);
    if (opened && data_lines_next_filled(&reader->lines, error) == READ_ONE)
        first = parse_current_line(reader, error);
    /* A first line that is not a whole value starts a document. */
    if (opened && !first) {
        data_lines_close(&reader->lines);
        first = load_document(file, error);
    }
    if (adopt(reader, first, error) && read_sample(reader, error)) {
        make_header(reader);
        return reader;
    }
    json_rows_close(reader);
    return NULL;
}

ReadResult json_rows_next(JsonRows *reader, Row *row, Error *error) {
    while (reader->next == arrlen(reader->rows)) {
        forget_rows(reader);
        const ReadResult result = read_line(reader, error);
        if (result != READ_ONE)
            return result;
    }
    *row = reader->rows[reader->next++];
    return READ_ONE;
}

void json_rows_close(JsonRows *reader) {
    if (!reader)
        return;
    data_lines_close(&reader->lines);
    forget_rows(reader);
    arrfree(reader->values);
    arrfree(reader->blocks);
    arrfree(reader->header_fields);
    arrfree(reader->rows);
    free(reader);
}
