#include "commands/predict/csv.h"

#include "base/containers.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "tasks/predictions.h"

typedef struct {
    char *key;         /* its name */
    const Json *value; /* in the current line, or NULL */
    bool is_answer;
} Column;

typedef struct {
    const char *const *fields;
    char delimiter;
    FILE *stream;
    Column *columns; /* an stb_ds map, in the order in which they first came */
} Csv;

static void set_cell(Csv *csv, const char *name, const Json *value, bool is_answer) {
    if (shgeti(csv->columns, name) < 0)
        shputs_if_new(csv->columns, ((Column){.key = (char *)name, .is_answer = is_answer}));
    shgetp(csv->columns, name)->value = value;
}

static void read_cells(void *context, const Json *line) {
    Csv *csv = context;
    JSON_EACH(field, line) {
        const bool is_answer = is_prediction_field(csv->fields, field->key);
        if (!is_answer || field->type != JSON_OBJECT) {
            set_cell(csv, field->key, field, is_answer);
            continue;
        }
        JSON_EACH(member, field) {
            char *name = xformat("%s.%s", field->key, member->key);
            set_cell(csv, name, member, true);
            free(name);
        }
    }
}

static void put_text(const Csv *csv, Slice text, bool defuses) {
    bool needs_quotes = false;
    for (size_t i = 0; i < text.length; i++)
        needs_quotes |= text.bytes[i] == csv->delimiter || strchr("\"\r\n", text.bytes[i]);
    (void)fputs(needs_quotes ? "\"" : "", csv->stream);
    (void)fputs(defuses && is_spreadsheet_formula(text) ? "'" : "", csv->stream);
    for (size_t i = 0; i < text.length; i++) {
        if (text.bytes[i] == '"')
            (void)fputc('"', csv->stream);
        (void)fputc(text.bytes[i], csv->stream);
    }
    (void)fputs(needs_quotes ? "\"" : "", csv->stream);
}

/* The input's own columns are given back as they came, but an answer is never a formula. */
static void put_cell(const Csv *csv, const Column *column) {
    const Json *value = column->value;
    if (!value || value->type == JSON_NULL)
        return;
    if (value->type == JSON_STRING || value->type == JSON_NUMBER) {
        put_text(csv, (Slice){value->text, value->length}, column->is_answer);
        return;
    }
    TextStream json;
    json_put_value(&(JsonWriter){.stream = text_stream_open(&json)}, NULL, value);
    text_stream_close(&json);
    put_text(csv, (Slice){json.text, json.length - 1}, false); /* without its newline */
    free(json.text);
}

static void end_cell(const Csv *csv, ptrdiff_t column) {
    (void)fputc(column + 1 < shlen(csv->columns) ? csv->delimiter : '\n', csv->stream);
}

static void put_row(void *context, const Json *line) {
    Csv *csv = context;
    for (ptrdiff_t i = 0; i < shlen(csv->columns); i++)
        csv->columns[i].value = NULL;
    read_cells(csv, line);
    for (ptrdiff_t i = 0; i < shlen(csv->columns); i++) {
        put_cell(csv, &csv->columns[i]);
        end_cell(csv, i);
    }
}

bool csv_from_json_lines(const char *path, const char *const *fields, char delimiter, FILE *stream,
                         Error *error) {
    Csv csv = {.fields = fields, .delimiter = delimiter, .stream = stream};
    sh_new_arena(csv.columns);
    bool ok = json_each_line(path, read_cells, &csv, error);
    for (ptrdiff_t i = 0; ok && i < shlen(csv.columns); i++) {
        put_text(&csv, slice_of(csv.columns[i].key), false);
        end_cell(&csv, i);
    }
    ok = ok && json_each_line(path, put_row, &csv, error);
    shfree(csv.columns);
    return ok;
}
