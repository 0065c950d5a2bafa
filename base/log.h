/* Notes and progress, on standard error. Safe from any thread. Control characters in a message,
 * which may quote users' text, are shown escaped and never reach the terminal. */
#pragma once

#include "base/common.h"

void log_note(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_error(const char *format, ...) PRINTF_LIKE(1);

/* A quiet process shows only errors. */
void log_set_quiet(bool quiet);

/* Rewrites the live line at the foot of a terminal; elsewhere does nothing. The next note
 * replaces it. */
void log_live(const char *format, ...) PRINTF_LIKE(1);
bool log_is_terminal(void);

/* Short text by value, for use as an argument: log_note("%s", format_bytes(n).text). */
typedef struct {
    char text[32];
} Phrase;

Phrase format_bytes(int64_t bytes);    /* "7.25 GiB" */
Phrase format_count(int64_t count);    /* "87,599" */
Phrase format_seconds(double seconds); /* "4.2 s", "3m05s", "1h12m" */

/* Seconds on a clock that never goes back. */
double clock_seconds(void);
