/* Reads from each row of a table what a task needs: its texts and the right answer, not yet
 * tokenized. */
#pragma once

#include "data/samples/columns.h"
#include "data/spec.h"

typedef struct Sample {
    const char *file; /* for Tally.file */
    int64_t line;
    Slice id;              /* the row's number from 0 if it has none */
    Slice first, second;   /* as in Columns; second.bytes is NULL when there is one text */
    bool answered;         /* the file gives the answer, even if that is "none" */
    bool has_empty_target; /* why it is not `answered`; the warning then names the key for that */
    Slice answers;         /* a list; it is empty for a question that has no answer */
    int64_t answer_start;  /* of the first answer in `second`, in code points; -1 when not given */
} Sample;

typedef struct SampleReader {
    Table *table;
    Tally *tally;
    const DataSpec *spec;
    Split split;
    Columns columns;
    bool is_flat_export; /* of an annotation tool, where a row that nobody labelled lacks its field
                          */
    bool started;
    char *id, *source, *answers, *joined; /* buffers that the current sample points into */
    LabelSpelling *spellings;             /* an stb_ds map, for the token file */
} SampleReader;

/* Reads from the table's current row on. The reader must not be moved. Close it even after an
 * error. */
MUST_CHECK bool samples_open(SampleReader *reader, Table *table, const DataSpec *spec, Split split,
                             Tally *tally, Error *error);
/* Skips and counts the rows that have nothing to learn from. The sample lasts until the next call.
 */
MUST_CHECK ReadResult samples_next(SampleReader *reader, Sample *sample, Error *error);
/* For a caller that advances the table itself, and so can go on after a bad row: reads the current
 * row of a test file. */
MUST_CHECK bool samples_read_current(SampleReader *reader, Sample *sample, Error *error);
void samples_close(SampleReader *reader);

/* For a task's read_answer: the text in a column of the current row. */
MUST_CHECK bool samples_read_text(const SampleReader *reader, const char *column, Slice *text,
                                  Error *error);
/* The same, but the column may hold a list of texts, which are then joined with `separator`. With
 * no separator, the list's first text is taken. The text lasts until the next call. */
MUST_CHECK bool samples_read_texts(SampleReader *reader, const char *column, const char *separator,
                                   Slice *text, Error *error);
/* For a task's read_answer: the value in the answer column. It is NULL if the row lacks one, which
 * is an error except in a test file or an annotation tool's export. */
MUST_CHECK bool samples_find_answer(const SampleReader *reader, const Json **value, Error *error);

/* Remembers that the file spells the label `normal` as `spelling`. Both must be short. */
void samples_note_spelling(SampleReader *reader, Slice normal, Slice spelling);

/* Counts the sample in `tally`, under its id or its line as the task prefers. */
void sample_tally(const Sample *sample, const TaskData *task, Tally *tally, TallyKind kind);

/* Sets a buffer to the id of the table's current row. `column` holds it, or is NULL. */
MUST_CHECK bool read_row_id(const Table *table, const char *column, char **id, Error *error);
