#include "data/readers/cells.h"

#include "base/containers.h"

static void end_cell(Cells *cells) {
    arrput(cells->ends, arrlenu(cells->text));
    arrput(cells->text, '\0');
}

static const char *skip_spaces(const char *at, const char *end) {
    while (at < end && *at == ' ')
        at++;
    return at;
}

/* Copies quoted text. Returns what follows its closing quote, or NULL if the line ends first. */
static const char *copy_quoted(const char *at, const char *end, char **text) {
    for (;;) {
        const char *quote = memchr(at, '"', (size_t)(end - at));
        buffer_append(text, (Slice){at, (size_t)((quote ? quote : end) - at)});
        if (!quote || quote + 1 == end || quote[1] != '"')
            return quote ? quote + 1 : NULL;
        arrput(*text, '"');
        at = quote + 2;
    }
}

/* Copies text up to the delimiter, and returns where it stopped. */
static const char *copy_unquoted(const char *at, const char *end, int delimiter, char **text) {
    const char *stop = delimiter == NO_DELIMITER ? NULL : memchr(at, delimiter, (size_t)(end - at));
    buffer_append(text, (Slice){at, (size_t)((stop ? stop : end) - at)});
    return stop ? stop : end;
}

/* Copies the cell that starts at `at`. Returns its end, or NULL if it continues on the next line.
 */
static const char *copy_cell(Cells *cells, const char *at, const char *end, Dialect dialect) {
    const char *first = skip_spaces(at, end);
    const bool continued = cells->in_quotes;
    if (!continued && !(dialect.quoting && first < end && *first == '"'))
        return copy_unquoted(at, end, dialect.delimiter, &cells->text);

    const size_t start = arrlenu(cells->text);
    const char *after = copy_quoted(continued ? at : first + 1, end, &cells->text);
    cells->in_quotes = !after;
    if (!after)
        return NULL;
    const char *next = skip_spaces(after, end);
    if (next == end || (unsigned char)*next == dialect.delimiter)
        return next;
    /* Spaces before a quote are forgiven only round a well-formed cell. Otherwise the cell is plain
     * text, as pandas has it. */
    if (!continued && first > at) {
        arrsetlen(cells->text, start);
        return copy_unquoted(at, end, dialect.delimiter, &cells->text);
    }
    cells->stray_quote = true;
    return copy_unquoted(after, end, dialect.delimiter, &cells->text);
}

void cells_add_line(Cells *cells, Slice line, Dialect dialect) {
    const char *end = line.bytes + line.length;
    for (const char *at = line.bytes; (at = copy_cell(cells, at, end, dialect)); at++) {
        end_cell(cells);
        if (at == end || cells_count(cells) > MOST_COLUMNS)
            return;
    }
}

void cells_add_line_break(Cells *cells, const char *line_break) {
    buffer_append(&cells->text, slice_of(line_break));
}

void cells_add(Cells *cells, Slice text) {
    buffer_append(&cells->text, text);
    end_cell(cells);
}

int64_t cells_count(const Cells *cells) {
    return arrlen(cells->ends);
}

Slice cells_at(const Cells *cells, int64_t index) {
    return slice_between(buffer_slice(cells->text), index > 0 ? cells->ends[index - 1] + 1 : 0,
                         cells->ends[index]);
}

int64_t cells_filled_count(const Cells *cells) {
    int64_t count = cells_count(cells);
    while (count > 0 && slice_trim_left(cells_at(cells, count - 1)).length == 0)
        count--;
    return count;
}

void cells_clear(Cells *cells) {
    arrsetlen(cells->text, 0);
    arrsetlen(cells->ends, 0);
    cells->in_quotes = cells->stray_quote = false;
}

void cells_free(Cells *cells) {
    arrfree(cells->text);
    arrfree(cells->ends);
}
