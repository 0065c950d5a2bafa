#include "reports/font.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"

#define STB_TRUETYPE_IMPLEMENTATION
#define STBTT_STATIC
#define STBTT_malloc(bytes, context) xmalloc(bytes)
#define STBTT_free(block, context) free(block)
#include <stb/stb_easy_font.h>
#include <stb/stb_truetype.h>

static const char *const SYSTEM_FONTS[] = {
    "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf",
    "/usr/share/fonts/dejavu-sans-fonts/DejaVuSans.ttf",
    "/usr/share/fonts/dejavu/DejaVuSans.ttf",
    "/usr/share/fonts/TTF/DejaVuSans.ttf",
    "/usr/share/fonts/truetype/liberation/LiberationSans-Regular.ttf",
    "/usr/share/fonts/liberation-sans/LiberationSans-Regular.ttf",
    "/usr/share/fonts/truetype/noto/NotoSans-Regular.ttf",
};

static const double CAPITAL_HEIGHT = 0.72; /* of a font's size */
enum { BUILTIN_CAPITAL_HEIGHT = 7 };

struct Font {
    Mapping file; /* empty for the built-in font */
    stbtt_fontinfo outlines;
};

static bool load(Font *font, const char *path) {
    if (!file_map(path, &font->file, &(Error){0}))
        return false;
    if (font->file.size > KIB && stbtt_GetFontOffsetForIndex(font->file.bytes, 0) == 0 &&
        stbtt_InitFont(&font->outlines, font->file.bytes, 0))
        return true;
    file_unmap(&font->file);
    font->file = (Mapping){0};
    return false;
}

Font *font_open(void) {
    Font *font = NEW(Font, 1);
    const char *choice = getenv("BALLAST_FONT");
    bool found = choice && strcmp(choice, "builtin") == 0;
    for (int i = 0; i < COUNT_OF(SYSTEM_FONTS) && !found; i++)
        found = load(font, SYSTEM_FONTS[i]);
    return font;
}

void font_close(Font *font) {
    if (font->file.bytes)
        file_unmap(&font->file);
    free(font);
}

static char printable(char c) {
    return (char)(c >= ' ' && c <= '~' ? c : '?');
}

/* The built-in letters are made of squares, which are sharp only at a whole multiple. */
static int builtin_scale(double size) {
    return (int)fmax(1, round(size * CAPITAL_HEIGHT / BUILTIN_CAPITAL_HEIGHT));
}

static double advance(const Font *font, double size, char letter) {
    if (!font->file.bytes)
        return builtin_scale(size) * stb_easy_font_width((char[]){letter, '\0'});
    int units, bearing;
    stbtt_GetCodepointHMetrics(&font->outlines, letter, &units, &bearing);
    return (double)units * stbtt_ScaleForMappingEmToPixels(&font->outlines, (float)size);
}

double font_width(const Font *font, double size, const char *text) {
    double width = 0;
    for (; *text; text++)
        width += advance(font, size, printable(*text));
    return width;
}

static void draw_builtin(double size, int left, int baseline, char letter, InkFn *ink,
                         void *context) {
    struct {
        float x, y, z, colour;
    } corners[64][4];
    const int scale = builtin_scale(size), top = baseline - scale * BUILTIN_CAPITAL_HEIGHT;
    const int count =
        stb_easy_font_print(0, 0, (char[]){letter, '\0'}, NULL, corners, sizeof corners);
    for (int i = 0; i < count; i++)
        for (int y = scale * (int)corners[i][0].y; y < scale * (int)corners[i][2].y; y++)
            for (int x = scale * (int)corners[i][0].x; x < scale * (int)corners[i][2].x; x++)
                ink(context, left + x, top + y, 1);
}

static void draw_outline(const Font *font, double size, double left, int baseline, char letter,
                         InkFn *ink, void *context) {
    const float scale = stbtt_ScaleForMappingEmToPixels(&font->outlines, (float)size);
    const double whole = floor(left);
    int width = 0, height = 0, dx = 0, dy = 0;
    unsigned char *shades = stbtt_GetCodepointBitmapSubpixel(
        &font->outlines, scale, scale, (float)(left - whole), 0, letter, &width, &height, &dx, &dy);
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            ink(context, (int)whole + dx + x, baseline + dy + y, shades[y * width + x] / 255.0);
    stbtt_FreeBitmap(shades, NULL);
}

void font_draw(const Font *font, double size, double x, double y, const char *text, InkFn *ink,
               void *context) {
    const int baseline = (int)lround(y + size * CAPITAL_HEIGHT / 2);
    for (; *text; text++) {
        const char letter = printable(*text);
        if (font->file.bytes)
            draw_outline(font, size, x, baseline, letter, ink, context);
        else
            draw_builtin(size, (int)floor(x), baseline, letter, ink, context);
        x += advance(font, size, letter);
    }
}
