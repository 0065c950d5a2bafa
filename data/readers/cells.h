/* Splits the lines of a CSV or TSV file into cells. */
#pragma once

#include "data/slice.h"

enum { MOST_COLUMNS = 4096, NO_DELIMITER = -1 };

typedef struct {
    int delimiter; /* a byte, or NO_DELIMITER if there is one column */
    bool quoting;  /* a cell that starts with a quote is a quoted cell */
} Dialect;

/* The cells of one row. It starts as zeros, and owns its stb_ds arrays. */
typedef struct {
    char *text;       /* the cells end to end, each followed by '\0' */
    size_t *ends;     /* the offset of each cell's '\0' */
    bool in_quotes;   /* the last line ended inside a quoted cell, so the row is not complete */
    bool stray_quote; /* text followed the closing quote of a cell */
} Cells;

/* Adds the cells of a line, continuing the last cell if `in_quotes` is set. Text that follows a
 * closing quote joins its cell, as in pandas and Python's csv module. It stops once there are more
 * than MOST_COLUMNS cells. */
void cells_add_line(Cells *cells, Slice line, Dialect dialect);

/* Call this after a line that leaves `in_quotes` set, as its line break is part of the cell. */
void cells_add_line_break(Cells *cells, const char *line_break);

void cells_add(Cells *cells, Slice text);
int64_t cells_count(const Cells *cells);
Slice cells_at(const Cells *cells, int64_t index);

/* The number of cells without the blank ones at the end. */
int64_t cells_filled_count(const Cells *cells);

void cells_clear(Cells *cells);
void cells_free(Cells *cells);
