#include "data/readers/table.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/containers.h"
#include "data/files/source.h"

/* Whether the file's name ends in `extension`, with or without ".gz" after it. */
static bool is_named(const char *path, const char *extension) {
    size_t length = strlen(path), wanted = strlen(extension);
    if (length > 3 && strcasecmp(path + length - 3, ".gz") == 0)
        length -= 3;
    return length >= wanted && strncasecmp(path + length - wanted, extension, wanted) == 0;
}

/* Prose may start with a bracket too, but not with a brace and then a quoted key. */
static bool starts_as_json(DataFile *file) {
    Error ignored; /* Whichever reader follows meets the same error. */
    DataLines lines;
    bool is_json = false;
    if (data_lines_open(&lines, file, &ignored) &&
        data_lines_next_filled(&lines, &ignored) == READ_ONE) {
        Slice object = slice_skip(lines.text, "[ \t"), key = slice_skip(object, "{ \t");
        is_json = key.length == 0 || (object.bytes[0] == '{' && key.bytes[0] == '"');
    }
    data_lines_close(&lines);
    return is_json;
}

static bool check_extension(const char *path, Error *error) {
    static const char *const BINARY[] = {".xlsx", ".xls", ".ods"};
    static const char *const PACKED[] = {".bz2", ".xz", ".zst", ".zip", ".7z", ".tar", ".tgz"};
    for (int i = 0; i < COUNT_OF(BINARY); i++)
        if (is_named(path, BINARY[i]))
            return input_error(
                error, "%s: files of this kind cannot be read; save it as CSV or JSON Lines", path);
    for (int i = 0; i < COUNT_OF(PACKED); i++)
        if (is_named(path, PACKED[i]))
            return input_error(error, "%s: a file must be plain or gzipped; unpack this one", path);
    return true;
}

/* Leaves table->conll NULL if the file has another format. */
static bool try_conll(Table *table, const DataOptions *options, Error *error) {
    static const char *const EXTENSIONS[] = {".conll", ".conllu", ".conllup", ".conll03",
                                             ".iob",   ".iob2",   ".bio",     ".bmes"};
    if (table->flags & TABLE_PREFER_PLAIN || is_named(table->path, ".csv"))
        return true;
    ConllGuess guess = table->flags & TABLE_PREFER_CONLL ? CONLL_IF_SHAPED : CONLL_IF_TAGGED;
    for (int i = 0; i < COUNT_OF(EXTENSIONS); i++)
        if (is_named(table->path, EXTENSIONS[i]))
            guess = CONLL_CERTAINLY;
    return conll_open(&table->file, options, guess, &table->conll, error);
}

static bool open_text_reader(Table *table, const DataOptions *options, Error *error) {
    const bool test_file = table->flags & TABLE_TEST_FILE;
    const bool is_tsv = is_named(table->path, ".tsv");
    const bool is_table = is_tsv || is_named(table->path, ".csv") || options->column_names;
    const int flags = (is_table ? LAYOUT_IS_TABLE : 0) | (is_tsv ? LAYOUT_IS_TSV : 0) |
                      (test_file ? LAYOUT_IS_TEST_FILE : 0);
    TableLayout layout = {0};
    bool ok = (!is_table && table->flags & TABLE_PREFER_PLAIN) ||
              layout_find(&table->file, options, flags, &layout, error);
    if (ok && (is_table || layout.known > 1 || (layout.known == 1 && layout.header_line == 1))) {
        table->guessed_names = layout.header_line == 0 && !options->column_names;
        table->decimal_comma = layout.delimiter == ';';
        table->delimited = delimited_open(&table->file, &layout, test_file, error);
        ok = table->delimited;
    } else if (ok) {
        ok = data_lines_open(&table->plain, &table->file, error);
    }
    if (options->column_names && layout.header_line > 0)
        tally_text(table->file.tally, TALLY_OWN_NAMES, slice_of("it has a header"));
    cells_free(&layout.names);
    return ok;
}

static bool open_reader(Table *table, const DataOptions *options, Error *error) {
    const char *path = table->path;
    if (is_named(path, ".parquet") || is_named(path, ".arrow") || is_named(path, ".feather") ||
        columnar_recognizes(path)) {
        if (options->column_names)
            tally_text(table->file.tally, TALLY_OWN_NAMES, slice_of("it is Parquet or Arrow"));
        table->columnar = columnar_open(path, error);
        return table->columnar;
    }
    if (!check_extension(path, error))
        return false;
    encoding_check_choice(&table->file);
    if (!is_named(path, ".json") && !is_named(path, ".jsonl") && !starts_as_json(&table->file))
        return try_conll(table, options, error) &&
               (table->conll || open_text_reader(table, options, error));
    if (options->column_names)
        tally_text(table->file.tally, TALLY_OWN_NAMES, slice_of("it is JSON"));
    table->json = json_rows_open(&table->file, error);
    return table->json;
}

static ReadResult next_plain(Table *table, Error *error) {
    ReadResult result = table->flags & TABLE_EVERY_LINE ? data_lines_next(&table->plain, error)
                        : table->flags & TABLE_TEST_FILE
                            ? data_lines_next_inner(&table->plain, error)
                            : data_lines_next_filled(&table->plain, error);
    if (result != READ_ONE)
        return result;
    table->line = (Json){.type = JSON_STRING,
                         .key = "text",
                         .key_length = 4,
                         .text = table->plain.text.bytes,
                         .length = table->plain.text.length};
    table->object = (Json){.type = JSON_OBJECT, .items = &table->line, .length = 1};
    table->row = (Row){.fields = &table->object, .line = table->plain.number};
    return READ_ONE;
}

static ReadResult next_in_file(Table *table, Error *error) {
    if (table->columnar)
        return columnar_next(table->columnar, &table->row, error);
    if (table->json)
        return json_rows_next(table->json, &table->row, error);
    if (table->delimited)
        return delimited_next(table->delimited, &table->row, error);
    if (table->conll)
        return conll_next(table->conll, &table->row, error);
    return next_plain(table, error);
}

static void close_reader(Table *table) {
    columnar_close(table->columnar);
    json_rows_close(table->json);
    delimited_close(table->delimited);
    conll_close(table->conll);
    data_lines_close(&table->plain);
    table->columnar = NULL;
    table->json = NULL;
    table->delimited = NULL;
    table->conll = NULL;
    table->decimal_comma = table->guessed_names = false;
}

static bool has_no_bytes(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0;
}

/* Reads the first row of the next file. Among several, a file may be empty, as Spark leaves some.
 */
static ReadResult open_next_file(Table *table, Error *error) {
    const bool several = arrlen(table->paths) > 1;
    const char *path = table->paths[table->opened++];
    Tally *tally = table->file.tally;
    ReadResult result = READ_END;
    if (!several || !has_no_bytes(path)) {
        close_reader(table);
        table->path = table->file.path = path;
        table->file.encoding = table->options.encoding;
        tally->file = several ? path + table->shared_length : NULL;
        result =
            open_reader(table, &table->options, error) ? next_in_file(table, error) : READ_ERROR;
    }
    if (result == READ_END && several) {
        tally->file = NULL;
        tally_text(tally, TALLY_EMPTY_FILE, slice_of(path + table->shared_length));
    }
    return result;
}

/* Moves to the first row of the next file that has one. */
static ReadResult advance_file(Table *table, Error *error) {
    ReadResult result = READ_END;
    while (result == READ_END && table->opened < arrlen(table->paths))
        result = open_next_file(table, error);
    if (result == READ_ONE)
        table->header = table->columnar    ? columnar_header(table->columnar)
                        : table->json      ? json_rows_header(table->json)
                        : table->delimited ? delimited_header(table->delimited)
                                           : (TableHeader){table->row, table->row.fields->length};
    return result;
}

bool table_open(Table *table, const char *source, const DataOptions *options, int flags,
                Tally *tally, Error *error) {
    *table = (Table){.paths = source_files(source, error),
                     .options = *options,
                     .flags = flags,
                     .file = {.tally = tally,
                              .keeps_bad_rows = flags & TABLE_KEEP_BAD_ROWS,
                              .unify_line_breaks = options->unify_line_breaks}};
    if (!table->paths)
        return false;
    table->shared_length = source_shared_length(table->paths);
    const ReadResult result = advance_file(table, error);
    if (result == READ_END)
        return input_error(error, "%s: the %s no rows of data", source_label(source).text,
                           arrlen(table->paths) > 1 ? "files have" : "file has");
    if (result != READ_ONE)
        return false;
    table->first_path = table->path;
    table->first_columns = file_columns_of(&table->header.row, table->columnar);
    if (table->guessed_names && table->opened < arrlen(table->paths))
        table->options.leader_column_names = table->first_guessed_names =
            layout_guess_names(table->path, options);
    return true;
}

static bool check_columns(const Table *table, Error *error) {
    for (int64_t i = 0; i < arrlen(table->first_columns); i++) {
        const FileColumn *column = &table->first_columns[i];
        if ((!table->is_read || table->is_read(table->is_read_context, column->name)) &&
            !file_column_check(column, table->first_path, &table->header.row, table->columnar,
                               error))
            return error_within(error, "%s", table->path);
    }
    return true;
}

ReadResult table_advance(Table *table, Error *error) {
    table->number++;
    ReadResult result = next_in_file(table, error);
    if (result != READ_END)
        return result;
    result = advance_file(table, error);
    return result != READ_ONE || check_columns(table, error) ? result : READ_ERROR;
}

void table_close(Table *table) {
    close_reader(table);
    if (table->file.tally)
        table->file.tally->file = NULL;
    paths_free(table->paths);
    file_columns_free(table->first_columns);
    free(table->first_guessed_names);
    *table = (Table){0};
}

const Json *table_class_names(const Table *table, const char *column) {
    return file_columns_class_names(table->first_columns, column);
}

/* A value that could not be decoded looks like null, which may be all that the task objects to. */
static bool reject_columnar_row(const Table *table, const char *cause, Error *error) {
    const char *fault = columnar_header_fault(table->columnar);
    return columnar_check_row(table->columnar, error) &&
           input_error(error, "%s: row %" PRId64 ": %s%s%s", table->path, table->row.line, cause,
                       fault ? "; also, " : "", fault ? fault : "");
}

bool table_reject(const Table *table, Error *error, const char *format, ...) {
    char cause[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (table->columnar)
        return reject_columnar_row(table, cause, error);
    /* A JSON document is often one line, where only an id tells the records apart. */
    Slice id;
    if (table->json && field_text(row_get(&table->row, "id"), &id))
        return input_error(error, "%s:%" PRId64 ": id %.*s: %s", table->path, table->row.line,
                           SLICE_ARG(id), cause);
    return input_error(error, "%s:%" PRId64 ": %s", table->path, table->row.line, cause);
}
