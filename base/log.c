#include "base/log.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>
#include <utf8proc.h>

enum { LINE_BYTES = 4096 };

static bool live_line_shown; /* It is guarded by stderr's own lock. */
static _Atomic bool is_quiet;

void log_set_quiet(bool quiet) {
    is_quiet = quiet;
}

static struct {
    char path[PATH_MAX], name[256];
} abbreviations[4]; /* the oldest gives way to a new one */

void log_abbreviate(const char *path, const char *name) {
    static int added;
    const int at = added++ % COUNT_OF(abbreviations);
    if (strlen(name) >= strlen(path) || strlen(path) >= sizeof abbreviations->path ||
        strlen(name) >= sizeof abbreviations->name)
        return;
    memcpy(abbreviations[at].path, path, strlen(path) + 1);
    memcpy(abbreviations[at].name, name, strlen(name) + 1);
}

static void abbreviate(char *text) {
    for (int i = 0; i < COUNT_OF(abbreviations); i++) {
        const char *path = abbreviations[i].path, *name = abbreviations[i].name;
        for (char *at = text; *path && (at = strstr(at, path)); at += strlen(name)) {
            const char *rest = at + strlen(path);
            memmove(mempcpy(at, name, strlen(name)), rest, strlen(rest) + 1);
        }
    }
}

static size_t terminal_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
}

/* Whether a terminal or a reader of lines would act on the character, or draw the text around it in
 * another order: the control characters, the Unicode line ends and the bidirectional overrides. */
static bool is_active(int32_t code) {
    return code < ' ' || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

Escaped text_escaped(const char *text) {
    Escaped escaped;
    char *to = escaped.text;
    while (*text && to + sizeof "\\u0000" < escaped.text + sizeof escaped.text) {
        int32_t code;
        const ssize_t length = utf8proc_iterate((const uint8_t *)text, -1, &code);
        if (length < 0)
            to += sprintf(to, "\\x%02x", (unsigned char)*text);
        else if (is_active(code))
            to += sprintf(to, code > 0xff ? "\\u%04x" : "\\x%02x", (unsigned)code);
        else
            to = mempcpy(to, text, (size_t)length);
        text += max64(length, 1);
    }
    *to = '\0';
    return escaped;
}

/* A failure to write to standard error has nowhere to be reported. */
__attribute__((format(printf, 3, 0))) static void emit(const char *prefix, bool live,
                                                       const char *format, va_list args) {
    char text[LINE_BYTES];
    (void)vsnprintf(text, sizeof text, format, args);
    if (!*prefix)
        abbreviate(text);
    /* A line that wrapped could not be erased, so it is cut to the terminal's width. */
    if (live && strlen(text) >= terminal_columns())
        text[terminal_columns() - 1] = '\0';
    const Escaped safe = text_escaped(text);

    flockfile(stderr);
    (void)fprintf(stderr, "%s%s%s%s", live_line_shown ? "\r\033[K" : "", prefix, safe.text,
                  live ? "" : "\n");
    live_line_shown = live;
    funlockfile(stderr);
}

#define EMIT(prefix, live, format)        \
    do {                                  \
        va_list args;                     \
        va_start(args, format);           \
        emit(prefix, live, format, args); \
        va_end(args);                     \
    } while (0)

void log_note(const char *format, ...) {
    if (!is_quiet)
        EMIT("", false, format);
}

void log_warning(const char *format, ...) {
    if (!is_quiet)
        EMIT("warning: ", false, format);
}

void log_error(const char *format, ...) {
    EMIT("error: ", false, format);
}

void log_live(const char *format, ...) {
    if (!is_quiet && log_is_terminal())
        EMIT("", true, format);
}

bool log_is_terminal(void) {
    const char *term = getenv("TERM");
    return isatty(STDERR_FILENO) && !(term && strcmp(term, "dumb") == 0);
}

PRINTF_LIKE(1) static Phrase phrase(const char *format, ...) {
    Phrase result;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(result.text, sizeof result.text, format, args);
    va_end(args);
    return result;
}

Phrase format_bytes(int64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB"};
    if (llabs(bytes) < KIB)
        return phrase("%" PRId64 " B", bytes);
    int unit = 0;
    while (unit + 1 < COUNT_OF(units) && llabs(bytes) >= MIB << (10 * unit))
        unit++;
    return phrase("%.*f %s", unit < 2 ? 1 : 2, (double)bytes / (double)(KIB << (10 * unit)),
                  units[unit]);
}

Phrase format_count(int64_t count) {
    if (llabs(count) < 1000)
        return phrase("%" PRId64, count);
    return phrase("%s,%03lld", format_count(count / 1000).text, llabs(count % 1000));
}

Phrase format_seconds(double seconds) {
    int64_t whole = (int64_t)(seconds + 0.5);
    if (whole < 60)
        return phrase("%.1f s", seconds);
    if (whole < 3600)
        return phrase("%" PRId64 "m%02" PRId64 "s", whole / 60, whole % 60);
    return phrase("%" PRId64 "h%02" PRId64 "m", whole / 3600, whole / 60 % 60);
}

double clock_seconds(void) {
    struct timespec now;
    if (clock_gettime(CLOCK_MONOTONIC, &now) != 0)
        abort();
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
