#include "data/readers/delimited.h"

#include <inttypes.h>

#include "base/containers.h"
#include "data/readers/lines.h"

enum { MOST_ROW_BYTES = 64 * MIB };

struct Delimited {
    DataFile *file;
    DataLines lines;
    Dialect dialect;
    bool keep_empty;
    int64_t header_line; /* 0 if there is no header */
    Cells header;        /* as it stands in the file */
    Cells names;         /* the columns' names, trimmed */
    bool spaced;         /* the header has a space after its delimiters */

    /* The current row. */
    Cells cells;
    int64_t line;         /* where it starts */
    int64_t whole_lines;  /* how many of its lines have enough cells to be rows of their own */
    int64_t ragged_lines; /* how many would have the wrong number if quotes were plain text */
    Json object, *fields;
    Error fault; /* of a bad row that is kept */
    Json header_object, *header_fields;
};

static ReadResult bad_row(const Delimited *reader, const char *fault, Error *error) {
    input_error(error, "%s:%" PRId64 ": %s", reader->file->path, reader->line, fault);
    return READ_ERROR;
}

/* Counts the cells of a line as if its quotes were plain text. A comma or semicolon with a space
 * after it is taken for punctuation, unless the header is written that way too. */
static int64_t unquoted_width(const Delimited *reader, Slice line) {
    const int delimiter = reader->dialect.delimiter;
    const bool counts_all = reader->spaced || delimiter == '\t';
    int64_t width = 1;
    for (size_t i = 0; i < line.length; i++)
        width += (unsigned char)line.bytes[i] == delimiter &&
                 (counts_all || i + 1 == line.length || line.bytes[i + 1] != ' ');
    return width;
}

static void measure_line(Delimited *reader, Slice line) {
    if (slice_trim_left(line).length == 0)
        return;
    const int64_t width = unquoted_width(reader, line);
    reader->whole_lines += width >= cells_count(&reader->names);
    reader->ragged_lines += width != cells_count(&reader->names);
}

/* Two unrelated quotes, such as one that opens a text and an inch mark further down, make a valid
 * quoted cell out of all the rows between them. */
static bool may_join_rows(const Delimited *reader) {
    return reader->whole_lines > 1;
}

static bool keeps_blank_lines(const Delimited *reader) {
    return reader->keep_empty && cells_count(&reader->names) == 1;
}

static ReadResult read_cells(Delimited *reader, Cells *cells, Error *error) {
    DataLines *lines = &reader->lines;
    cells_clear(cells);
    reader->whole_lines = reader->ragged_lines = 0;
    ReadResult result = keeps_blank_lines(reader) ? data_lines_next_inner(lines, error)
                                                  : data_lines_next(lines, error);
    reader->line = lines->number;
    while (result == READ_ONE) {
        cells_add_line(cells, lines->text, reader->dialect);
        if (cells_count(cells) > MOST_COLUMNS)
            return bad_row(reader, "the row has more than 4,096 cells", error);
        /* A row on one line with no quote in it has nothing to measure. */
        if (lines->number > reader->line || memchr(lines->text.bytes, '"', lines->text.length))
            measure_line(reader, lines->text);
        if (!cells->in_quotes)
            break;
        cells_add_line_break(cells, reader->file->unify_line_breaks ? "\n" : lines->ending);
        result = data_lines_next(lines, error);
        if (result == READ_END || arrlen(cells->text) > MOST_ROW_BYTES)
            return bad_row(reader, "a quote opens in this row and does not close", error);
    }
    return result;
}

/* Starts from the top of the file, and stops before the first row of data. */
static bool read_header(Delimited *reader, Tally *tally, Error *error) {
    DataLines *lines = &reader->lines;
    data_lines_close(lines);
    if (!data_lines_open(lines, reader->file, error))
        return false;
    if (reader->header_line == 0)
        return true;
    while (lines->number + 1 < reader->header_line) {
        ReadResult result = data_lines_next(lines, error);
        if (result != READ_ONE)
            return result == READ_END;
        if (slice_skip(lines->text, " \t,;|").length > 0)
            tally_line(tally, TALLY_ABOVE_HEADER, lines->number);
    }
    cells_clear(&reader->names);
    if (read_cells(reader, &reader->header, error) == READ_ERROR)
        return false;
    for (int64_t i = 0; i < cells_count(&reader->header); i++) {
        const Slice name = cells_at(&reader->header, i);
        reader->spaced |= i > 0 && slice_starts_with(name, SLICE(" "));
        cells_add(&reader->names, slice_trim(name));
    }
    return true;
}

/* What a pass over the whole file finds if quotes are taken to enclose cells. */
typedef struct {
    bool failed, stray_quotes;
    bool ragged_quoted, ragged_plain; /* some row has the wrong width, under each reading */
    bool joins_cells; /* a row on one line has the right width only if its quotes are plain text */
    int64_t first_joined_line; /* of the first row that may join several; else 0 */
} QuoteSurvey;

static QuoteSurvey survey_quotes(Delimited *reader) {
    Error ignored; /* If it is not about quotes, the pass that reads the rows meets it again. */
    QuoteSurvey survey = {0};
    const Cells *cells = &reader->cells;
    ReadResult result = read_header(reader, &(Tally){0}, &ignored) ? READ_ONE : READ_ERROR;
    survey.stray_quotes = reader->header.stray_quote;
    while (result == READ_ONE &&
           (result = read_cells(reader, &reader->cells, &ignored)) == READ_ONE) {
        const int64_t filled = cells_filled_count(cells), width = cells_count(&reader->names);
        survey.stray_quotes |= cells->stray_quote;
        survey.ragged_quoted |= filled > width || (filled > 0 && cells_count(cells) < width);
        survey.ragged_plain |= reader->ragged_lines > 0;
        survey.joins_cells |=
            cells_count(cells) < width && reader->whole_lines == 1 && reader->ragged_lines == 0;
        if (may_join_rows(reader) && !survey.first_joined_line)
            survey.first_joined_line = reader->line;
    }
    survey.failed = result == READ_ERROR;
    return survey;
}

/* Spreadsheets and pandas quote the cells of a TSV file, while GLUE's files and most scripts write
 * quotes as plain text. A file of one column may be of either kind too. */
static bool uses_quoting(Delimited *reader) {
    const QuoteSurvey survey = survey_quotes(reader);
    if (survey.failed || (survey.joins_cells && !survey.ragged_plain))
        return false;
    /* A tab is so rare within a text that lines with the right number of them are rows. */
    const bool joins_rows = survey.first_joined_line && reader->dialect.delimiter == '\t';
    if ((!survey.stray_quotes && !joins_rows) || (survey.ragged_plain && !survey.ragged_quoted))
        return true;
    if (survey.first_joined_line)
        tally_line(reader->file->tally, TALLY_PLAIN_QUOTES, survey.first_joined_line);
    return false;
}

Delimited *delimited_open(DataFile *file, const TableLayout *layout, bool keep_empty,
                          Error *error) {
    Delimited *reader = NEW(Delimited, 1);
    *reader = (Delimited){.file = file,
                          .dialect = {layout->delimiter, true},
                          .keep_empty = keep_empty,
                          .header_line = layout->header_line};
    for (int64_t i = 0; i < cells_count(&layout->names); i++)
        cells_add(&reader->names, cells_at(&layout->names, i));
    if (layout->delimiter == '\t' || layout->delimiter == NO_DELIMITER)
        reader->dialect.quoting = uses_quoting(reader);
    if (read_header(reader, file->tally, error))
        return reader;
    delimited_close(reader);
    return NULL;
}

/* Whether the current row is data, rather than a blank line or the header again. */
static bool is_data(const Delimited *reader) {
    const Cells *cells = &reader->cells;
    if (keeps_blank_lines(reader))
        return true;
    if (slice_equal(buffer_slice(cells->text), buffer_slice(reader->header.text))) {
        tally_line(reader->file->tally, TALLY_REPEATED_HEADER, reader->line);
        return false;
    }
    return cells_filled_count(cells) > 0 ||
           (reader->keep_empty && cells_count(cells) >= cells_count(&reader->names));
}

static ReadResult check_row(const Delimited *reader, Error *error) {
    const Cells *cells = &reader->cells;
    const bool too_wide = cells_filled_count(cells) > cells_count(&reader->names);
    if (may_join_rows(reader) && (cells->stray_quote || too_wide))
        return bad_row(reader,
                       "a quote opens in this row and takes in the rows below it; put the whole "
                       "cell in quotes, and double each quote inside it",
                       error);
    if (too_wide)
        return bad_row(reader,
                       reader->header_line > 0
                           ? "the row has more cells than the header; put quotes around each cell "
                             "that holds the separator"
                           : "the row has more cells than there are columns; put quotes around "
                             "each cell that holds the separator",
                       error);
    if (may_join_rows(reader))
        tally_line(reader->file->tally, TALLY_JOINED_ROWS, reader->line);
    if (cells->stray_quote)
        tally_line(reader->file->tally, TALLY_STRAY_QUOTE, reader->line);
    return READ_ONE;
}

static Row make_row(Delimited *reader) {
    const int32_t line = (int32_t)min64(reader->line, INT32_MAX);
    arrsetlen(reader->fields, 0);
    for (int64_t i = 0; i < min64(cells_count(&reader->cells), cells_count(&reader->names)); i++) {
        const Slice name = cells_at(&reader->names, i), cell = cells_at(&reader->cells, i);
        arrput(reader->fields, ((Json){.type = JSON_STRING,
                                       .line = line,
                                       .key = name.bytes,
                                       .key_length = name.length,
                                       .text = cell.bytes,
                                       .length = cell.length}));
    }
    reader->object = (Json){.type = JSON_OBJECT,
                            .line = line,
                            .items = reader->fields,
                            .length = arrlenu(reader->fields)};
    return (Row){.fields = &reader->object, .line = reader->line};
}

TableHeader delimited_header(Delimited *reader) {
    arrsetlen(reader->header_fields, 0);
    for (int64_t i = 0; i < cells_count(&reader->names); i++) {
        const Slice name = cells_at(&reader->names, i);
        const Json empty = {
            .type = JSON_STRING, .key = name.bytes, .key_length = name.length, .text = ""};
        arrput(reader->header_fields, i < arrlen(reader->fields) ? reader->fields[i] : empty);
    }
    const size_t count = arrlenu(reader->header_fields);
    reader->header_object =
        (Json){.type = JSON_OBJECT, .items = reader->header_fields, .length = count};
    return (TableHeader){{.fields = &reader->header_object, .line = reader->line}, count};
}

ReadResult delimited_next(Delimited *reader, Row *row, Error *error) {
    ReadResult result;
    do
        result = read_cells(reader, &reader->cells, error);
    while (result == READ_ONE && !is_data(reader));
    if (result != READ_ONE)
        return result;
    const bool is_bad = check_row(reader, error) == READ_ERROR;
    /* Where a quote has taken in other rows, there is no telling how many rows there were. */
    if (is_bad && (!reader->file->keeps_bad_rows || may_join_rows(reader)))
        return READ_ERROR;
    if (is_bad) {
        reader->fault = *error;
        cells_clear(&reader->cells);
    }
    *row = make_row(reader);
    row->fault = is_bad ? reader->fault.message : NULL;
    return READ_ONE;
}

void delimited_close(Delimited *reader) {
    if (!reader)
        return;
    data_lines_close(&reader->lines);
    cells_free(&reader->header);
    cells_free(&reader->names);
    cells_free(&reader->cells);
    arrfree(reader->fields);
    arrfree(reader->header_fields);
    free(reader);
}
