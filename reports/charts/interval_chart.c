#include "reports/charts/interval_chart.h"

#include <stdio.h>

#include "reports/charts/chart.h"

enum { PLOT_WIDTH = 640, TOP = 110, BOTTOM = 60, MARGIN = 36, ROW_HEIGHT = 36 };
enum { TITLE_SIZE = 26, TEXT_SIZE = 17 };
enum { INK = 0x1f2328, SOFT_INK = 0x59636e, GRID = 0xe4e7eb };
enum { BEST = 0xd55e00, PALE_BEST = 0xf2cfb3, OTHER = 0x0072b2, PALE_OTHER = 0xb4d3e8 };

typedef struct {
    char text[140];
} RowCaption;

/* The font has only ASCII. */
static RowCaption caption_of(const IntervalRow *row) {
    RowCaption caption;
    (void)snprintf(caption.text, sizeof caption.text, "%s", row->label);
    for (char *at = caption.text; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return caption;
}

static double deviation_of(const IntervalRow *row) {
    return row->count > 1 ? row->deviation : 0;
}

static Ticks ticks_of(const IntervalRow *rows, int row_count) {
    double least = INFINITY, most = -INFINITY;
    for (const IntervalRow *row = rows; row < rows + row_count; row++)
        for (int64_t i = 0; i < row->count; i++) {
            least = fmin(least, fmin(row->values[i], row->mean - deviation_of(row)));
            most = fmax(most, fmax(row->values[i], row->mean + deviation_of(row)));
        }
    /* Ticks that differ only past their sixth digit could not be told apart. */
    return least <= most ? ticks_covering(least, fmax(most, least + 1e-4 * fabs(least)), 6)
                         : ticks_covering(0, 1, 6);
}

static double x_of(double value, Ticks ticks, double left) {
    return left + PLOT_WIDTH * (value - ticks.first) / (ticks.last - ticks.first);
}

static void draw_axis(Canvas *canvas, Ticks ticks, double left) {
    const double bottom = canvas->height - BOTTOM;
    for (int64_t i = 0; i <= lround((ticks.last - ticks.first) / ticks.step); i++) {
        const double value = ticks.step * (round(ticks.first / ticks.step) + (double)i);
        const double x = x_of(value, ticks, left);
        char number[32];
        (void)snprintf(number, sizeof number, "%g", value);
        canvas_line(canvas, (Point){x, TOP}, (Point){x, bottom}, 1, GRID);
        canvas_text(canvas, (Point){x, bottom + 20}, ALIGN_CENTRE, TEXT_SIZE, SOFT_INK, number);
    }
}

static void draw_row(Canvas *canvas, const IntervalRow *row, int index, Ticks ticks, double left) {
    const double y = TOP + (index + 0.5) * ROW_HEIGHT;
    canvas_text(canvas, (Point){left - MARGIN, y}, ALIGN_RIGHT, TEXT_SIZE,
                row->count ? INK : SOFT_INK, caption_of(row).text);
    if (!row->count)
        return;
    canvas_line(canvas, (Point){x_of(row->mean - deviation_of(row), ticks, left), y},
                (Point){x_of(row->mean + deviation_of(row), ticks, left), y}, 14,
                index ? PALE_OTHER : PALE_BEST);
    for (int64_t i = 0; i < row->count; i++) {
        const Point dot = {x_of(row->values[i], ticks, left), y};
        canvas_line(canvas, dot, dot, 7, SOFT_INK);
    }
    const double mean = x_of(row->mean, ticks, left);
    canvas_line(canvas, (Point){mean, y - 11}, (Point){mean, y + 11}, 3, index ? OTHER : BEST);
}

bool interval_chart_save(const char *title, const char *subtitle, const IntervalRow *rows,
                         int row_count, const char *path, Error *error) {
    Font *font = font_open();
    double left = 0;
    for (int i = 0; i < row_count; i++)
        left = fmax(left, font_width(font, TEXT_SIZE, caption_of(&rows[i]).text));
    font_close(font);
    left = ceil(left) + 2 * MARGIN;

    Canvas canvas =
        canvas_new((int)left + PLOT_WIDTH + 2 * MARGIN, TOP + row_count * ROW_HEIGHT + BOTTOM);
    canvas_text(&canvas, (Point){MARGIN, 40}, ALIGN_LEFT, TITLE_SIZE, INK, title);
    canvas_text(&canvas, (Point){MARGIN, 76}, ALIGN_LEFT, TEXT_SIZE, SOFT_INK, subtitle);
    const Ticks ticks = ticks_of(rows, row_count);
    draw_axis(&canvas, ticks, left);
    for (int i = 0; i < row_count; i++)
        draw_row(&canvas, &rows[i], i, ticks, left);
    const bool ok = canvas_save(&canvas, path, error);
    canvas_free(&canvas);
    return ok;
}
