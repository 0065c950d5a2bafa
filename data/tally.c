#include "data/tally.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/containers.h"
#include "base/log.h"

static const char *const subjects[TALLY_OF_TASK] = {
    [TALLY_WINDOWS_1252] =
        "the text is not UTF-8, and is read as Windows-1252; set encoding if that is wrong",
    [TALLY_LOOKS_LIKE_UTF8] = "the text looks like UTF-8, but is read as encoding says",
    [TALLY_GUESSED_COLUMNS] = ("there is no header, so the columns are named by what they hold; "
                               "set column_names if that is wrong"),
    [TALLY_UNKNOWN_HEADER] = ("the first line is taken as the header, though it names no known "
                              "column; set column_names if it is data"),
    [TALLY_OWN_NAMES] = "column_names has no effect on this file, which names its own columns",
    [TALLY_PLAIN_QUOTES] =
        "quotes are read as plain text, because as quoting they would join several rows into one",
    [TALLY_STRAY_QUOTE] = "rows with text after a closing quote, which is kept in its cell",
    [TALLY_JOINED_ROWS] = ("rows whose quoted cell takes in lines that look like rows of their "
                           "own; check their quotes"),
    [TALLY_ABOVE_HEADER] = "lines skipped above the header",
    [TALLY_EMPTY_FILE] = "files that have no rows",
    [TALLY_REPEATED_HEADER] = "rows skipped because they repeat the header",
    [TALLY_NO_TEXT] = "rows skipped because their text is empty",
    [TALLY_NO_ANSWER] = "rows skipped because they have no label or answer",
    [TALLY_NO_TARGET] = "rows skipped because their target is empty; keep_empty_targets keeps them",
    [TALLY_HALF_EMPTY] = "rows kept though a text of theirs is empty",
    [TALLY_EMPTY_TARGET] =
        "rows kept though their target is empty; keep_empty_targets false skips them",
    [TALLY_SEVERAL_ANNOTATIONS] = "rows with several annotations, of which only the first is read",
    [TALLY_REPEATED_ID] =
        "rows with the id of an earlier one, which get a suffix such as #2 in prediction files",
    [TALLY_REPAIRED] = "answers repaired, as their text was near their offset",
    [TALLY_NO_OFFSET] = "answers with no offset, placed at their first occurrence",
    [TALLY_SKIPPED_ANSWER] = "questions skipped, as the answer's text is not near its offset",
    [TALLY_UNPLACED_ANSWER] = "questions scored by text only, as the answer is not near its offset",
    [TALLY_CUT_QUESTION] = "questions shortened to leave their windows room to advance",
    [TALLY_CUT_SOURCE] = "texts cut to max_seq_length",
    [TALLY_CUT_TARGET] = "targets cut to their length limit",
    [TALLY_UNKNOWN_TARGET] = "targets with unknown tokens, which the model cannot write",
};

static void count(Tally *tally, TallyKind kind, const char *noun, Slice name) {
    int64_t at = tally->kinds[kind].count++;
    if (at >= TALLY_PLACES)
        return;
    name = slice_shorten(name, 48);
    (void)snprintf(tally->kinds[kind].places[at], sizeof tally->kinds[kind].places[at],
                   "%s%.*s%s%.*s", noun, (int)name.length, name.bytes, tally->file ? " in " : "",
                   SLICE_ARG(slice_of(tally->file ? tally->file : "")));
}

void tally_line(Tally *tally, TallyKind kind, int64_t line) {
    char number[24];
    (void)snprintf(number, sizeof number, "%" PRId64, line);
    count(tally, kind, "line ", slice_of(number));
}

void tally_id(Tally *tally, TallyKind kind, Slice id) {
    count(tally, kind, "id ", id);
}

void tally_text(Tally *tally, TallyKind kind, Slice text) {
    count(tally, kind, "", text);
}

void tally_merge(Tally *tally, const Tally *later) {
    for (int kind = 0; kind < TALLY_KINDS; kind++) {
        int64_t before = tally->kinds[kind].count;
        for (int64_t i = 0; i < later->kinds[kind].count && before + i < TALLY_PLACES; i++)
            memcpy(tally->kinds[kind].places[before + i], later->kinds[kind].places[i],
                   sizeof later->kinds[kind].places[i]);
        tally->kinds[kind].count += later->kinds[kind].count;
    }
}

char *tally_describe(const Tally *tally, TallyKind kind) {
    int64_t total = tally->kinds[kind].count;
    if (total == 0)
        return NULL;
    const char *subject =
        kind < TALLY_OF_TASK ? subjects[kind] : tally->task_subjects[kind - TALLY_OF_TASK];
    char *places = NULL;
    for (int64_t i = 0; i < min64(total, TALLY_PLACES); i++) {
        /* One row may be counted several times. */
        if (i > 0 && strcmp(tally->kinds[kind].places[i], tally->kinds[kind].places[i - 1]) == 0)
            continue;
        buffer_append(&places, slice_of(i > 0 ? ", " : ""));
        buffer_append(&places, slice_of(tally->kinds[kind].places[i]));
    }
    const bool is_counted = kind >= TALLY_FIRST_COUNTED;
    char *sentence = xformat("%s%s%s (%.*s%s)", subject, is_counted ? ": " : "",
                             is_counted ? format_count(total).text : "", (int)arrlen(places),
                             places, total > TALLY_PLACES ? ", ..." : "");
    arrfree(places);
    return sentence;
}
