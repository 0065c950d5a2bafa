/* A task is a table of all that differs between the things that Ballast can train for. The rest of
 * the program takes the pieces that it needs from this table, and never asks which task it has.
 * tasks/registry.c lists the tasks, and docs/extending.md says how to add one. */
#pragma once

#include "data/readers/row.h"
#include "model/heads/head.h"
#include "model/hf/folder.h"
#include "model/model.h"
#include "tasks/predictions.h"

/* What there is to go by when the config names no task. */
typedef struct {
    const DataOptions *options;
    const Row *row;           /* the header of the first data file */
    const ModelFolder *model; /* may be NULL */
    bool holds_ids;           /* that file has token ids in place of text */
    Split split;              /* which that file is for */
} TaskClues;

/* How strongly the clues point to a task. The task with the strongest evidence is chosen. */
typedef enum {
    EVIDENCE_NONE,
    EVIDENCE_COLUMNS,      /* the file has columns that the task can read */
    EVIDENCE_OPTIONS,      /* an option is set that only this task uses */
    EVIDENCE_OWN_COLUMNS,  /* the file or the options have columns that no other task reads */
    EVIDENCE_NAMED_ANSWER, /* an option names the column that holds this task's answer */
    EVIDENCE_OWN_VALUES,   /* the values in the columns have a form that no other task reads */
} Evidence;

/* The form of what the model gives for one example in evaluation. */
typedef enum {
    OUTPUT_NOTHING,         /* only the loss is measured */
    OUTPUT_TOKEN_LOGITS,    /* a row of logits for each token */
    OUTPUT_SEQUENCE_LOGITS, /* one row of logits */
    OUTPUT_EMBEDDINGS,      /* a row for each of its texts, in `logits` */
    OUTPUT_TARGET_IDS,      /* the likeliest id in the place of each target */
    OUTPUT_GENERATED_IDS,   /* what the decoder wrote after its start token, to its end token */
} OutputForm;

/* It borrows its arrays, which last only for the call that it is passed to. */
typedef struct {
    const float *logits; /* [count, stride] */
    int64_t stride;
    const int32_t *ids; /* [count] */
    int32_t count;
    /* Generated ids have one of these, for all of them together. Targets have `stride` each if the
     * model has a top_k, which are those of the ids in `likeliest`. */
    const float *log_probs;
    const int32_t *likeliest; /* [count, stride] */
} ExampleOutput;

#define FIELD_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* How outputs become metrics and files. Each function is optional. */
typedef struct {
    OutputForm output;
    bool has_perplexity; /* the exponential of the loss is reported too */
    /* Takes the output for example `index`. The examples come in order. */
    void (*add)(Predictions *predictions, int64_t index, const ExampleOutput *output);
    /* Settles the predictions after the last example, whether or not they will be scored. */
    void (*finish)(Predictions *predictions);
    /* Called only if the dataset has its answers. */
    void (*score)(const Predictions *predictions, Metrics *metrics);
    bool (*write)(const Predictions *predictions, const PredictionFiles *files, Error *error);
    /* Writes what a row's line in predictions.jsonl has after its "id". */
    PutFieldsFn *put_fields;
    const char *const *fields; /* all that it may write, from FIELD_NAMES */
    bool lines_only_for_test;  /* a validation file gets no such lines */
    /* Frees a Prediction.detail that `add` has set. */
    void (*free_detail)(void *detail);
} Scoring;

typedef struct Task {
    TaskData data;          /* its name, and all that data/ needs */
    const char *other_name; /* optional: a config may call it this too */

    /* Which models can do it. Two tasks may share a name if they differ in `encoder_decoder`. */
    bool encoder_decoder;
    const char *instead; /* optional: what to use with an encoder-decoder if this cannot be */
    /* Optional. Looks at the model's folder before any data is read, to refuse it or to warn. */
    bool (*check_model)(const ModelFolder *folder, Error *error);
    /* Optional. Gives options that were not set the values that the model was saved with. */
    void (*take_defaults)(const ModelFolder *folder, DataOptions *options);

    /* The model that it builds. */
    /* Optional. Completes the architecture with the modules that the folder and the options put
     * after the encoder, or refuses them. */
    bool (*add_modules)(const DataSpec *spec, const ModelFolder *folder, Architecture *architecture,
                        Error *error);
    const HeadKind *head;     /* NULL for an encoder-decoder, which brings its own */
    const char *class_ending; /* of the Hugging Face class that it is saved as */
    /* Optional. Says what is known of the head's outputs before any data is read. */
    void (*shape_head)(const DataSpec *spec, Architecture *architecture, ModelOptions *options);

    /* How it is recognized when the config names no task. */
    Evidence (*recognize)(const TaskClues *clues);
    /* Optional. Where the data cannot tell, a model is taken to be for this task if the name of its
     * class contains this text. */
    const char *class_hint;
    /* Optional. For prediction, where only the model can tell: whether it was made for this task.
     * It counts before any class_hint. */
    bool (*claims_model)(const ModelFolder *folder);

    Scoring scoring;
    /* Optional, for a task that makes its own examples out of plain text, and so has no prediction
     * for a row. The model then predicts as for this other task. */
    const struct Task *predicts_as;
    const char *pipeline_tag; /* the hub's name for the task, in a model card */

    /* Optional. Changes the options so that the training file, which is open as `train`, would be
     * read as an earlier release read it. A checkpoint of that release can then be resumed. */
    void (*use_earlier_rules)(DataOptions *options, const struct Dataset *train);

    /* Optional. Completes an example of random tokens and targets, for a sweep with no data.
     * `scratch` has room for as many numbers as there are targets, and lasts with the example. */
    void (*synthesize)(const Architecture *architecture, uint64_t random, int32_t *scratch,
                       Example *example);
} Task;

static inline bool task_has(const Task *task, TaskFeature feature) {
    return task->data.features & feature;
}
