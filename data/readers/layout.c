#include "data/readers/layout.h"

#include <string.h>

#include "base/containers.h"
#include "data/readers/headerless.h"
#include "data/readers/lines.h"
#include "data/readers/row.h"

enum { HEADER_LINES = 20, SAMPLED_LINES = 200, SAMPLED_BYTES = 4 * MIB };

static const int DELIMITERS[] = {'\t', ',', ';', '|'};

/* The first lines of a file that are not blank. */
typedef struct {
    Cells lines; /* one cell for each line */
    int64_t numbers[SAMPLED_LINES];
    bool tabs_only;
} FirstLines;

static bool read_first_lines(DataFile *file, FirstLines *first, Error *error) {
    DataLines lines;
    ReadResult result = data_lines_open(&lines, file, error) ? READ_ONE : READ_ERROR;
    for (int i = 0;
         result == READ_ONE && i < SAMPLED_LINES && arrlen(first->lines.text) < SAMPLED_BYTES;
         i++) {
        result = data_lines_next_filled(&lines, error);
        first->numbers[i] = lines.number;
        if (result == READ_ONE)
            cells_add(&first->lines, lines.text);
    }
    data_lines_close(&lines);
    return result != READ_ERROR;
}

/* ---- Files with a header ---- */

/* One known name counts for more than any number of other cells. */
static int64_t header_score(const Cells *cells, const DataOptions *options, int *known) {
    int filled = 0;
    *known = 0;
    for (int64_t i = 0; i < cells_count(cells); i++) {
        filled += cells_at(cells, i).length > 0;
        *known += is_known_column(options, cells_at(cells, i));
    }
    return (int64_t)*known * 2 * MOST_COLUMNS + filled;
}

/* A later line takes the place of the first only if it has more known names. With column_names, the
 * first line is expected to be data, so no later one is considered. */
static void find_header(const FirstLines *first, const DataOptions *options, TableLayout *layout) {
    Cells cells = {0};
    const int64_t candidates = options->column_names ? 1 : HEADER_LINES;
    int64_t best = 0;
    for (int64_t line = 0; line < min64(cells_count(&first->lines), candidates); line++) {
        for (int i = -1; i < COUNT_OF(DELIMITERS); i++) {
            const int delimiter = i < 0 ? NO_DELIMITER : DELIMITERS[i];
            cells_clear(&cells);
            cells_add_line(&cells, cells_at(&first->lines, line), (Dialect){delimiter, true});
            if (cells.in_quotes || cells.stray_quote)
                continue;
            int known;
            const int64_t score = header_score(&cells, options, &known),
                          number = first->numbers[line];
            if (score > best &&
                (best == 0 || number == layout->header_line || known > layout->known)) {
                best = score;
                *layout = (TableLayout){delimiter, number, .known = known};
            }
        }
    }
    cells_free(&cells);
}

/* ---- Files without one ---- */

static void rows_free(Cells **rows) {
    for (int64_t i = 0; i < arrlen(*rows); i++)
        cells_free(&(*rows)[i]);
    arrfree(*rows);
}

/* Returns an stb_ds array of the complete rows that are not blank. Free it with rows_free. */
static Cells *split_rows(const FirstLines *first, Dialect dialect) {
    Cells *rows = NULL, row = {0};
    for (int64_t line = 0; line < cells_count(&first->lines); line++) {
        cells_add_line(&row, cells_at(&first->lines, line), dialect);
        if (row.in_quotes) {
            cells_add_line_break(&row, "\n");
            continue;
        }
        if (cells_filled_count(&row) > 0)
            arrput(rows, row);
        else
            cells_free(&row);
        row = (Cells){0};
    }
    cells_free(&row);
    return rows;
}

/* Whether at least nine rows in ten are as wide as the first, which has several cells. */
static bool is_regular(const Cells *rows) {
    int64_t alike = 0;
    for (int64_t i = 0; i < arrlen(rows); i++)
        alike += cells_count(&rows[i]) == cells_count(&rows[0]);
    return alike > 0 && cells_count(&rows[0]) > 1 && alike * 10 >= arrlen(rows) * 9;
}

static int64_t count_quotes(const Cells *rows) {
    int64_t count = 0;
    for (int64_t i = 0; i < arrlen(rows); i++)
        for (int64_t at = 0; at < arrlen(rows[i].text); at++)
            count += rows[i].text[at] == '"';
    return count;
}

/* Finds the delimiter that gives regular rows, which must be `width` cells wide unless that is 0.
 * If several do, it is the tab, or else the first that leaves the fewest quotes in the cells.
 * Returns its rows, or NULL. */
static Cells *find_regular_rows(const FirstLines *first, int64_t width, int *delimiter) {
    Cells *best = NULL;
    for (int i = 0; i < (first->tabs_only ? 1 : COUNT_OF(DELIMITERS)); i++) {
        /* Only between tabs may quotes be plain text. */
        for (int quoting = DELIMITERS[i] != '\t'; quoting <= 1; quoting++) {
            Cells *rows = split_rows(first, (Dialect){DELIMITERS[i], quoting});
            if (!is_regular(rows) || (width > 0 && cells_count(&rows[0]) != width) ||
                (best && (*delimiter == '\t' || count_quotes(rows) >= count_quotes(best)))) {
                rows_free(&rows);
                continue;
            }
            rows_free(&best);
            best = rows;
            *delimiter = DELIMITERS[i];
        }
    }
    return best;
}

/* Splits column_names at its commas. */
static void list_names(const DataOptions *options, bool with_answer, Cells *names) {
    const char *answer = options->label_column ? options->label_column : options->target_column;
    Cells all = {0};
    cells_add_line(&all, slice_of(options->column_names), (Dialect){',', false});
    cells_clear(names);
    for (int64_t i = 0; i < cells_count(&all); i++) {
        const Slice name = slice_trim(cells_at(&all, i));
        const bool is_answer = answer ? same_name(name, answer)
                                      : same_name(name, "label") || same_name(name, "target");
        if (with_answer || !is_answer)
            cells_add(names, name);
    }
    cells_free(&all);
}

/* column_names holds for every file of a run, and some of them may have a header all the same. One
 * known name is not enough, since a label may well be the word "question", unless it is the very
 * name that column_names gives to that column. */
static bool starts_with_header(const FirstLines *first, const DataOptions *options,
                               const Cells *names, int delimiter) {
    Cells cells = {0};
    int64_t matches = 0;
    bool names_itself = false;
    cells_add_line(&cells, cells_at(&first->lines, 0), (Dialect){delimiter, true});
    for (int64_t i = 0; i < cells_count(&cells); i++) {
        bool named = is_known_column(options, cells_at(&cells, i));
        for (int64_t j = 0; !named && j < cells_count(names); j++)
            named = name_compare(cells_at(&cells, i), cells_at(names, j)) == 0;
        matches += named;
        names_itself |=
            i < cells_count(names) && name_compare(cells_at(&cells, i), cells_at(names, i)) == 0;
    }
    const bool is_header =
        names_itself || matches > 1 || (matches == 1 && cells_count(&cells) == 1);
    cells_free(&cells);
    return is_header;
}

/* Sets the delimiter that gives as many columns as the layout has names, if there is one. */
static bool fit_names(const FirstLines *first, TableLayout *layout) {
    const int64_t width = cells_count(&layout->names);
    if (width <= 1) {
        layout->delimiter = NO_DELIMITER;
        return width == 1;
    }
    Cells *rows = find_regular_rows(first, width, &layout->delimiter);
    const bool found = rows;
    rows_free(&rows);
    return found;
}

static bool use_column_names(const DataFile *file, const FirstLines *first,
                             const DataOptions *options, int flags, TableLayout *layout,
                             Error *error) {
    list_names(options, true, &layout->names);
    if (starts_with_header(first, options, &layout->names, layout->delimiter))
        return true;
    const int64_t width = cells_count(&layout->names);
    layout->header_line = 0;
    if (fit_names(first, layout))
        return true;

    /* The rows do not fit, so the delimiter is the one that the first line suggests. */
    if (first->tabs_only)
        layout->delimiter = '\t';
    Cells *rows = split_rows(first, (Dialect){layout->delimiter, layout->delimiter != '\t'});
    int64_t found = rows ? cells_count(&rows[0]) : 0;
    if (found > width) /* Empty cells at the end of a row do not count. */
        found = max64(width, cells_filled_count(&rows[0]));
    rows_free(&rows);
    if (flags & LAYOUT_IS_TEST_FILE) {
        list_names(options, false, &layout->names);
        /* A single name would fit any file, so the first row must have a single cell too. */
        if ((cells_count(&layout->names) > 1 || found == 1) && fit_names(first, layout))
            return true;
        list_names(options, true, &layout->names);
    }
    /* If only some rows are wrong, the reader names the first of them. */
    return found == width ||
           input_error(error, "%s: column_names lists %d columns, but the first row has %d",
                       file->path, (int)width, (int)found);
}

static bool take_usual_names(const DataOptions *options, int64_t width, Cells *names) {
    int64_t count = 0;
    while (options->usual_column_names && options->usual_column_names[count])
        count++;
    for (int64_t i = 0; count == width && i < count; i++)
        cells_add(names, slice_of(options->usual_column_names[i]));
    return count == width;
}

/* With no known name to go by, the cells must show whether the first row is a header. */
static bool guess_columns(const DataFile *file, const FirstLines *first, const DataOptions *options,
                          TableLayout *layout, Error *error) {
    int delimiter = NO_DELIMITER;
    Cells *rows = find_regular_rows(first, 0, &delimiter);
    if (!rows &&
        (layout->delimiter == NO_DELIMITER || (first->tabs_only && layout->delimiter != '\t')))
        rows = split_rows(first, (Dialect){NO_DELIMITER, false});
    bool ok = true;
    if (rows && headerless_starts_with_data(rows, arrlen(rows), layout->known > 0)) {
        *layout = (TableLayout){.delimiter = delimiter};
        ok = take_usual_names(options, cells_count(&rows[0]), &layout->names) ||
             headerless_name_columns(file, rows, arrlen(rows), &layout->names, error);
    } else if (layout->known == 0) {
        tally_text(file->tally, TALLY_UNKNOWN_HEADER, cells_at(&first->lines, 0));
    }
    rows_free(&rows);
    return ok;
}

/* A short file, or one of short texts, cannot show by itself that its first row is data. */
static bool follow_leader(const DataFile *file, const FirstLines *first, const DataOptions *options,
                          int flags, TableLayout *layout) {
    if (!options->leader_column_names || layout->known > 0)
        return false;
    DataOptions named = *options;
    named.column_names = options->leader_column_names;
    TableLayout tried = {.delimiter = layout->delimiter, .header_line = layout->header_line};
    if (!use_column_names(file, first, &named, flags, &tried, &(Error){0}) || tried.header_line) {
        cells_free(&tried.names);
        return false;
    }
    *layout = tried;
    return true;
}

static bool choose_layout(const DataFile *file, const FirstLines *first, const DataOptions *options,
                          int flags, TableLayout *layout, Error *error) {
    if (cells_count(&first->lines) == 0)
        return true;
    find_header(first, options, layout);
    if (!(flags & LAYOUT_IS_TABLE) || layout->known > 1)
        return true;
    if (options->column_names)
        return use_column_names(file, first, options, flags, layout, error);
    /* One known name below the first line may be a header under a title, or just a cell. */
    const bool has_header = layout->known == 1 && layout->header_line == first->numbers[0];
    return has_header || follow_leader(file, first, options, flags, layout) ||
           guess_columns(file, first, options, layout, error);
}

bool layout_find(DataFile *file, const DataOptions *options, int flags, TableLayout *layout,
                 Error *error) {
    FirstLines first = {.tabs_only = flags & LAYOUT_IS_TSV};
    *layout = (TableLayout){.delimiter = NO_DELIMITER, .header_line = 1};
    const bool ok = read_first_lines(file, &first, error) &&
                    choose_layout(file, &first, options, flags, layout, error);
    cells_free(&first.lines);
    return ok;
}

char *layout_guess_names(const char *path, const DataOptions *options) {
    if (options->column_names)
        return NULL;
    Tally unused = {0};
    DataFile file = {.path = path, .encoding = options->encoding, .tally = &unused};
    const int flags = LAYOUT_IS_TABLE | (strcasestr(path, ".tsv") ? LAYOUT_IS_TSV : 0);
    TableLayout layout;
    char *listed = NULL;
    if (layout_find(&file, options, flags, &layout, &(Error){0}) && cells_count(&layout.names) > 1)
        for (int64_t i = 0; i < cells_count(&layout.names); i++) {
            buffer_append(&listed, slice_of(i > 0 ? "," : ""));
            buffer_append(&listed, cells_at(&layout.names, i));
        }
    char *names = listed ? xstrndup(listed, arrlenu(listed)) : NULL;
    arrfree(listed);
    cells_free(&layout.names);
    return names;
}
