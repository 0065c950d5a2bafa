/* Notes and progress, on standard error. Safe from any thread. A message may quote users' text, so
 * it is always one line, and is escaped as by text_escaped. */
#pragma once

#include "base/common.h"

void log_note(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_error(const char *format, ...) PRINTF_LIKE(1);

/* By value, for use as an argument. It has room for any path. */
typedef struct {
    char text[16 * KIB];
} Escaped;

/* The text with \xNN or \uNNNN in place of control characters, line breaks and bytes that are not
 * UTF-8. The log does this by itself; use it for users' text on standard output. */
Escaped text_escaped(const char *text);

/* From now on, notes show `name` in the place of `path`, as for a model in the hub's cache.
 * Warnings and errors keep the path, since the user may have to go there. Call it before starting
 * threads. */
void log_abbreviate(const char *path, const char *name);

/* A quiet process shows only errors. */
void log_set_quiet(bool quiet);

/* Rewrites the progress line at the bottom of a terminal, and does nothing on other outputs. The
 * next note replaces that line. */
void log_live(const char *format, ...) PRINTF_LIKE(1);
bool log_is_terminal(void);

/* A short text that is returned by value, so that it can be used as an argument and need not be
 * freed: log_note("%s", format_bytes(n).text). */
typedef struct {
    char text[32];
} Phrase;

Phrase format_bytes(int64_t bytes);    /* "7.25 GiB" */
Phrase format_count(int64_t count);    /* "87,599" */
Phrase format_seconds(double seconds); /* "4.2 s", "3m05s", "1h12m" */

/* Returns the seconds on a monotonic clock. */
double clock_seconds(void);
