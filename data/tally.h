/* A tally counts each kind of thing that reading a file changed or left out, and keeps the first
 * few places, so that the user can be warned of all of it. */
#pragma once

#include "data/slice.h"

typedef enum {
    /* These describe the whole file, so they are not counted. */
    TALLY_WINDOWS_1252,
    TALLY_LOOKS_LIKE_UTF8,
    TALLY_GUESSED_COLUMNS,
    TALLY_UNKNOWN_HEADER,
    TALLY_OWN_NAMES,
    TALLY_PLAIN_QUOTES,

    TALLY_ABOVE_HEADER,
    TALLY_FIRST_COUNTED = TALLY_ABOVE_HEADER,
    TALLY_EMPTY_FILE,
    TALLY_STRAY_QUOTE,
    TALLY_JOINED_ROWS,
    TALLY_REPEATED_HEADER,
    TALLY_NO_TEXT,
    TALLY_NO_ANSWER,
    TALLY_NO_TARGET,
    TALLY_HALF_EMPTY,
    TALLY_EMPTY_TARGET,
    TALLY_SEVERAL_ANNOTATIONS,
    TALLY_REPEATED_ID,
    TALLY_REPAIRED,
    TALLY_NO_OFFSET,
    TALLY_SKIPPED_ANSWER,
    TALLY_UNPLACED_ANSWER,
    TALLY_CUT_QUESTION,
    TALLY_CUT_SOURCE,
    TALLY_CUT_TARGET,
    TALLY_UNKNOWN_TARGET,

    /* A task numbers its own kinds from here, and names them in TaskData.tally_subjects. */
    TALLY_OF_TASK,
    TALLY_KINDS = TALLY_OF_TASK + 8,
} TallyKind;

enum { TALLY_PLACES = 5 };

/* Starts as zeros. */
typedef struct {
    struct {
        int64_t count;
        char places[TALLY_PLACES][160]; /* of the first few rows that were counted */
    } kinds[TALLY_KINDS];
    const char *file; /* borrowed: if a split has several files, the one that places are now in */
    const char *const *task_subjects;
    char columns[256]; /* a sentence on the choice of columns, or empty; it is not merged */
} Tally;

void tally_line(Tally *tally, TallyKind kind, int64_t line);
void tally_id(Tally *tally, TallyKind kind, Slice id);
void tally_text(Tally *tally, TallyKind kind, Slice text);

/* Adds `later`, which counts what comes after all that `tally` has seen. */
void tally_merge(Tally *tally, const Tally *later);

/* A sentence for the user, or NULL if there is nothing to say. The caller frees it. */
char *tally_describe(const Tally *tally, TallyKind kind);
