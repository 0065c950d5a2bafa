#include "data/readers/columnar/columnar.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/file.h"
#include "data/readers/arrow/arrow.h"
#include "data/readers/columnar/class_label.h"
#include "data/readers/parquet/parquet.h"

/* The header has each column's first value that is not null, if it comes within this many rows. */
enum { SAMPLED_ROWS = 1000 };

typedef struct {
    char *name;
    bool is_repeated; /* another column has the same name */
    bool is_decoded, is_decoded_in_header;
    const Json *class_names; /* in the file's metadata, or NULL */
} Column;

struct Columnar {
    const char *path;
    BinaryFile file;
    const ColumnarFormat *format;
    void *state; /* the format's */
    Json *metadata;
    int64_t rows;                  /* in its batches so far */
    int64_t batch_rows, batch_row; /* the size of the current batch, and our place in it */
    int64_t row_number;            /* from 1 */

    Column *columns;
    Json *fields, *header_fields; /* one for each column */
    int64_t *decoded;             /* the columns that have been decoded in this row */
    Json object, header_object;
    ValueStore store, header_store;
    bool failed, header_failed;
    Error failure, header_failure;
};

/* Reads up to `size` bytes, and returns none if that fails. The reader then meets the error. */
static Slice peek(const BinaryFile *file, int64_t offset, char *bytes, int64_t size) {
    size = min64(size, file->size - offset);
    const bool ok = offset >= 0 && file_read_at(file->descriptor, bytes, size, offset);
    return (Slice){bytes, ok ? (size_t)size : 0};
}

static const ColumnarFormat *format_of(const BinaryFile *file) {
    char bytes[8];
    const Slice start = peek(file, 0, bytes, sizeof bytes);
    return parquet_starts_with(start) ? &PARQUET_FORMAT
           : arrow_starts_with(start) ? &ARROW_FORMAT
                                      : NULL;
}

bool columnar_recognizes(const char *path) {
    BinaryFile file;
    Error ignored; /* Whichever reader follows meets the same error. */
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        !file_open(path, &file.descriptor, &file.size, &ignored))
        return false;
    const ColumnarFormat *format = format_of(&file);
    /* A text file may start with "PAR1" too, but it does not go on with a control character. */
    char byte;
    const bool is_text = format == &PARQUET_FORMAT &&
                         (peek(&file, 4, &byte, 1).length == 0 || byte != PARQUET_HEADER_START);
    (void)close(file.descriptor); /* It was only read. */
    return format && !is_text;
}

static bool reject_other_file(const BinaryFile *file, Error *error) {
    char bytes[32];
    const Slice start = peek(file, 0, bytes, sizeof bytes);
    if (slice_starts_with(start, SLICE("version https://git-lfs")))
        return input_error(error, "this is a Git LFS pointer, and not the data; run git lfs pull");
    if (slice_starts_with(start, SLICE("\x1f\x8b")))
        return input_error(error, "a Parquet or Arrow file cannot be read gzipped; unpack it");
    if (slice_starts_with(start, SLICE("FEA1")))
        return input_error(error, "Feather version 1 cannot be read; save it as Parquet");
    return input_error(error, file->size == 0 ? "the file is empty"
                                              : "the file is neither Parquet nor Arrow; if it is "
                                                "text, end its name in .csv, .jsonl or .txt");
}

/* No task takes an empty object as a text or a label, so one that forgets to have a field decoded
 * fails. A null would pass as a missing value. */
static Json undecoded_field(const char *name) {
    return (Json){.type = JSON_OBJECT, .key = name, .key_length = strlen(name)};
}

static bool add_columns(Columnar *reader, const Slice *names, Error *error) {
    struct {
        const char *key;
        int64_t value; /* how many columns have the name */
    } *seen = NULL;
    bool ok = arrlen(names) > 0 || input_error(error, "the file has no columns");
    for (int64_t i = 0; ok && i < arrlen(names); i++) {
        char *name = xstrndup(names[i].bytes, names[i].length);
        const int64_t earlier = shget(seen, name);
        shput(seen, name, earlier + 1);
        arrput(reader->columns, ((Column){.name = name}));
        const Json field = undecoded_field(name);
        arrput(reader->fields, field);
        arrput(reader->header_fields, field);
        ok = utf8_valid_length(names[i].bytes, names[i].length) == field.key_length ||
             reject_damaged(error, "a column's name is not text");
    }
    for (int64_t i = 0; i < arrlen(reader->columns); i++)
        reader->columns[i].is_repeated = shget(seen, reader->columns[i].name) > 1;
    shfree(seen);
    reader->object =
        (Json){.type = JSON_OBJECT, .items = reader->fields, .length = arrlenu(reader->fields)};
    reader->header_object = reader->object;
    reader->header_object.items = reader->header_fields;
    return ok;
}

static bool read_class_names(Columnar *reader, Slice json, Error *error) {
    if (json.length > 0) {
        if (utf8_valid_length(json.bytes, json.length) != json.length)
            return reject_damaged(error, "its huggingface metadata is not text");
        reader->metadata =
            json_parse(json.bytes, json.length, JSON_STRICT, "huggingface metadata", 1, error);
        if (!reader->metadata)
            return false;
    }
    /* Rows of token ids go to the model as they are, so their labels must stay numbers. */
    const Json *metadata = field_get(&reader->object, "input_ids") ? NULL : reader->metadata;
    for (int64_t i = 0; i < arrlen(reader->columns); i++)
        reader->columns[i].class_names = class_label_names(metadata, reader->columns[i].name);
    return true;
}

static bool read_schema(Columnar *reader, Error *error) {
    reader->format = format_of(&reader->file);
    if (!reader->format)
        return reject_other_file(&reader->file, error);
    ColumnarSchema schema = {0};
    reader->state = reader->format->open(&reader->file, &schema, error);
    const bool ok = reader->state && add_columns(reader, schema.names, error) &&
                    read_class_names(reader, schema.huggingface, error);
    arrfree(schema.names);
    return ok;
}

Columnar *columnar_open(const char *path, Error *error) {
    BinaryFile file;
    if (!file_open(path, &file.descriptor, &file.size, error))
        return NULL;
    Columnar *reader = NEW(Columnar, 1);
    reader->path = path;
    reader->file = file;
    if (read_schema(reader, error))
        return reader;
    error_within(error, "%s", path);
    columnar_close(reader);
    return NULL;
}

void columnar_close(Columnar *reader) {
    if (!reader)
        return;
    if (reader->state)
        reader->format->close(reader->state);
    (void)close(reader->file.descriptor); /* It was only read. */
    json_free(reader->metadata);
    for (int64_t i = 0; i < arrlen(reader->columns); i++)
        free(reader->columns[i].name);
    arrfree(reader->columns);
    arrfree(reader->fields);
    arrfree(reader->decoded);
    arrfree(reader->header_fields);
    value_store_free(&reader->store);
    value_store_free(&reader->header_store);
    free(reader);
}

/* Sets the value of `field`, from a row of the current batch. It is null after an error. */
static bool decode(Columnar *reader, int64_t index, int64_t row, ValueStore *store, Json *field,
                   Error *error) {
    const Column *column = &reader->columns[index];
    Json value;
    const bool ok =
        (!column->is_repeated || input_error(error, "two columns have this name; rename one")) &&
        reader->format->read_value(reader->state, index, row, store, &value, error) &&
        (!column->class_names || class_label_apply(column->class_names, &value, error));
    if (!ok) {
        value = (Json){.type = JSON_NULL};
        error_within(error, "%s: row %" PRId64 ", column \"%.*s\"", reader->path,
                     reader->rows - reader->batch_rows + row + 1,
                     SLICE_ARG(slice_of(column->name)));
    }
    value.key = field->key;
    value.key_length = field->key_length;
    *field = value;
    return ok;
}

static void decode_row_field(void *context, const Json *field) {
    Columnar *reader = context;
    const int64_t index = field - reader->fields;
    if (reader->columns[index].is_decoded)
        return;
    reader->columns[index].is_decoded = true;
    arrput(reader->decoded, index);
    Error later; /* The first failure is the one to report. */
    if (!decode(reader, index, reader->batch_row, &reader->store, &reader->fields[index],
                reader->failed ? &later : &reader->failure))
        reader->failed = true;
}

static void decode_header_field(void *context, const Json *field) {
    Columnar *reader = context;
    const int64_t index = field - reader->header_fields;
    if (reader->columns[index].is_decoded_in_header || reader->row_number != 1)
        return;
    reader->columns[index].is_decoded_in_header = true;
    const int64_t rows = min64(reader->batch_rows, SAMPLED_ROWS);
    bool ok = true;
    for (int64_t row = 0; ok && row < rows && (row == 0 || field->type == JSON_NULL); row++)
        ok = decode(reader, index, row, &reader->header_store, &reader->header_fields[index],
                    &reader->header_failure);
    reader->header_failed |= !ok;
}

/* A few bytes can stand for any number of equal rows, which would take days to go through. */
static bool count_rows(Columnar *reader, int64_t rows, Error *error) {
    const int64_t most = (1 << 24) + TEXT_MOST_PACKING * reader->file.size;
    if (rows < 0)
        return reject_damaged(error, "a count of rows is negative");
    if (rows > most - reader->rows)
        return input_error(error, "the file claims more than 500 rows for each of its bytes");
    reader->rows += rows;
    return true;
}

static ReadResult next_batch(Columnar *reader, Error *error) {
    reader->batch_row = reader->batch_rows = 0;
    const ReadResult result = reader->format->next_batch(reader->state, &reader->batch_rows, error);
    if (result == READ_END || (result == READ_ONE && count_rows(reader, reader->batch_rows, error)))
        return result;
    error_within(error, "%s", reader->path);
    return READ_ERROR;
}

static void forget_row(Columnar *reader) {
    while (arrlen(reader->decoded) > 0) {
        const int64_t index = arrpop(reader->decoded);
        reader->columns[index].is_decoded = false;
        reader->fields[index] = undecoded_field(reader->columns[index].name);
    }
    value_store_clear(&reader->store);
}

ReadResult columnar_next(Columnar *reader, Row *row, Error *error) {
    if (!columnar_check_row(reader, error))
        return READ_ERROR;
    forget_row(reader);
    reader->batch_row++;
    while (reader->batch_row >= reader->batch_rows) {
        const ReadResult result = next_batch(reader, error);
        if (result != READ_ONE)
            return result;
    }
    *row = (Row){.fields = &reader->object,
                 .line = ++reader->row_number,
                 .decode = decode_row_field,
                 .decoder = reader};
    return READ_ONE;
}

bool columnar_check_row(const Columnar *reader, Error *error) {
    if (reader->failed)
        *error = reader->failure;
    return !reader->failed;
}

TableHeader columnar_header(Columnar *reader) {
    const Row row = {.fields = &reader->header_object,
                     .line = 1,
                     .decode = decode_header_field,
                     .decoder = reader};
    return (TableHeader){row, reader->header_object.length};
}

const char *columnar_header_fault(const Columnar *reader) {
    return reader->header_failed && reader->row_number == 1 ? reader->header_failure.message : NULL;
}

const Json *columnar_class_names(const Columnar *reader, const char *column) {
    const Json *field = reader->metadata ? field_get(&reader->object, column) : NULL;
    return field ? reader->columns[field - reader->fields].class_names : NULL;
}
