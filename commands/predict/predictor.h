/* Gathers rows into batches, runs the model on them, and writes a line for each in their order. It
 * holds only the rows that wait for an answer, so its memory does not grow with the input. */
#pragma once

#include "commands/predict/output.h"
#include "data/record_builder.h"
#include "run/run.h"

/* A row that waits for its line. It owns its strings. */
typedef struct {
    char *id;
    char *kept;  /* a JSON object of the columns to carry through, or NULL */
    char *fault; /* why it could not be read, or NULL */
} WaitingRow;

/* Set the first two fields, which it borrows, leave the rest zero, and free it with predictor_free.
 * The run's engine must be loaded, and its test split come from dataset_open_empty. */
typedef struct {
    Run *run;
    Output *output;

    RecordBuilder builder; /* has the records of the waiting rows, and counts what was cut */
    WaitingRow *waiting;   /* an stb_ds array */
    int64_t examples, kept_bytes;

    int64_t rows, bad_rows; /* so far */
    bool overflowed;        /* some output was not finite */
} Predictor;

/* Each adds a row, and takes over `kept`. */
void predictor_add_sample(Predictor *predictor, const Sample *sample, char *kept);
void predictor_add_bad_row(Predictor *predictor, Slice id, char *kept, const char *fault);

/* Adds an example that is tokenized already, to a new row unless it continues the last. */
void predictor_add_record(Predictor *predictor, Record record);

/* Whether enough rows are waiting that they should be answered before another is added. */
bool predictor_is_full(const Predictor *predictor);

/* Answers all the rows that are waiting. */
MUST_CHECK bool predictor_answer(Predictor *predictor, Error *error);

void predictor_free(Predictor *predictor);
