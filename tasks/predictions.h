/* What is kept of a model's outputs for each row of a dataset, and the ways of writing it out that
 * tasks share. */
#pragma once

#include "data/dataset.h"
#include "data/metrics/list.h"

typedef struct {
    int64_t example; /* the row's first */
    char *text;      /* a buffer: the answer, the generated text or the name of the class */
    double value;    /* the class, the value or the answer's probability */
    void *detail;    /* anything else that the task keeps; Scoring.free_detail frees it */
} Prediction;

typedef struct {
    const Dataset *dataset;
    Prediction *rows; /* an stb_ds array */
    /* For tasks that count tokens: how many were predicted, and how many of those were right. */
    int64_t tokens, right_tokens;
    void *storage; /* for dataset_example */
} Predictions;

/* The prediction that example `index` belongs to. It is a new one unless the example is a further
 * window on the previous row. The pointer lasts until the next call. */
Prediction *predictions_row_for(Predictions *predictions, int64_t index);

/* Appends the text of some ids to a buffer, or their numbers if there is no tokenizer. */
void append_decoded(char **buffer, const Dataset *dataset, const int32_t *ids, int64_t count);

/* Files are named FOLDER/PREFIX_NAME, or FOLDER/NAME if the prefix is NULL. */
typedef struct {
    const char *folder;
    const char *prefix; /* "eval" or "predict" */
} PredictionFiles;

/* Writes one prediction as the member `id` of the current object. */
typedef void PutMemberFn(JsonWriter *out, const char *id, const Dataset *dataset,
                         const Prediction *prediction);
/* Writes one prediction as members of the current object. */
typedef void PutFieldsFn(JsonWriter *out, const Dataset *dataset, const Prediction *prediction);
/* Writes one prediction as a line, without the line end. */
typedef void PutLineFn(FILE *stream, const Dataset *dataset, const Prediction *prediction);

/* Writes a JSON object that has a member for each row, under the row's id made unique. */
MUST_CHECK bool predictions_write_json(const Predictions *predictions, const PredictionFiles *files,
                                       const char *name, PutMemberFn *put, Error *error);
/* Writes a JSON line for each row, with its id and its fields. A test file's lines go to
 * predictions.jsonl, and a validation file's to eval_predictions.jsonl. */
MUST_CHECK bool predictions_write_jsonl(const Predictions *predictions,
                                        const PredictionFiles *files, PutFieldsFn *put,
                                        Error *error);
/* Writes `header`, and then a line for each row. */
MUST_CHECK bool predictions_write_lines(const Predictions *predictions,
                                        const PredictionFiles *files, const char *name,
                                        const char *header, PutLineFn *put, Error *error);

PutMemberFn prediction_put_text;

/* Writes the text with a space in place of each character that some reader would end a line at, and
 * of each other control character. */
PutLineFn prediction_put_line;

/* Whether `name` is among a Scoring's `fields`. */
bool is_prediction_field(const char *const *fields, const char *name);

/* Whether a spreadsheet would run the cell as a formula. An apostrophe before it prevents that. */
bool is_spreadsheet_formula(Slice cell);
