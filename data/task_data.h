/* What data/ must know of a task in order to turn its files into examples. Each task in tasks/
 * fills in one of these and passes it down in DataSpec.task, so nothing here names a task. A
 * function that is marked as optional may be NULL. */
#pragma once

#include "base/json_writer.h"
#include "data/options.h"
#include "data/token_file.h"

struct ColumnRules;
struct DataSpec;
struct Dataset;
struct IdReader;
struct RecordBuilder;
struct Sample;
struct SampleReader;

/* What a task does, as far as config keys care. A key's row names the feature that it needs, and a
 * key that is given to a task without that feature gets a note that it has no effect. */
typedef enum {
    FEATURE_QUESTIONS = 1 << 0,     /* it answers a question about a context */
    FEATURE_WINDOWS = 1 << 1,       /* it reads a long text in overlapping windows */
    FEATURE_DECODER = 1 << 2,       /* it trains a decoder on a target */
    FEATURE_GENERATION = 1 << 3,    /* it evaluates by generating */
    FEATURE_CROSS_ENTROPY = 1 << 4, /* its loss is over classes or a vocabulary */
    FEATURE_TEXT_COLUMNS = 1 << 5,  /* its input comes from text_column_names or source_column */
    FEATURE_TARGET_TEXT = 1 << 6,   /* its answer is a column of text */
    FEATURE_LABELS = 1 << 7,        /* its head has an output for each class in the data */
    FEATURE_CORPUS = 1 << 8,        /* it pre-trains on plain text */
    FEATURE_NOISE_SPANS = 1 << 9,   /* it hides whole spans of that text */
    FEATURE_ANSWER_SPANS = 1 << 10, /* it answers by pointing at a span of the text */
    FEATURE_LABEL_COLUMN = 1 << 11, /* its answer comes from label_column_name */
    FEATURE_CLASSES = 1 << 12,      /* its labels are about the whole text */
    FEATURE_TAGS = 1 << 13,         /* it has a label for each word */
    FEATURE_NAMED_LOSS = 1 << 14,   /* the key `loss` chooses among its losses */
    FEATURE_EMBEDDINGS = 1 << 15,   /* an example is several texts, which are embedded apart */
    FEATURE_MASKS = 1 << 16,        /* it predicts the tokens behind masks */
} TaskFeature;

/* Bounds on Example.length and Example.target_length. For embeddings they are bounds on the length
 * of each text, and on the number of texts. */
typedef struct {
    int32_t source, target;
} Lengths;

/* A pre-training objective, which makes an example out of plain text afresh in each epoch. */
typedef struct {
    /* The most tokens of plain text whose example still fits in max_seq_length. */
    int32_t (*longest_text)(const DataOptions *options);
    /* Upper bounds on the lengths of the example that `length` tokens of text give. */
    Lengths (*lengths)(const DataOptions *options, int32_t length);
    /* Whether the tokenizer has the special tokens that texts of up to `length` tokens need. */
    bool (*check_tokens)(const struct DataSpec *spec, const SpecialIds *special, int32_t length,
                         Error *error);
    /* Replaces the plain ids in `example`, as a pure function of `key`. Afterwards the example
     * points into `storage`, which has room for noise_storage(length) ids. */
    void (*apply)(const DataOptions *options, const SpecialIds *special, uint64_t key,
                  int32_t *storage, Example *example);
} Noise;

static inline int64_t noise_storage(int32_t length) {
    return 3 * (int64_t)length + 4;
}

/* Rows that hold the user's own token ids in place of text. */
typedef struct {
    const char *answer_fields; /* for messages: "\"labels\"" */
    /* Reads the row's answer into a record that has its ids already, and sets `answered`. */
    bool (*read_answer)(struct IdReader *reader, Record *record, Error *error);
    /* The inverse, for `tokenize --json`. */
    void (*print_answer)(JsonWriter *out, const struct Dataset *dataset, const Record *record);
} IdFormat;

typedef struct {
    const char *name;  /* in configs and in token files, so it never changes */
    unsigned features; /* a set of TaskFeature */

    /* Options and lengths. */
    int64_t default_length; /* of max_seq_length */
    /* Optional. Fills in the task's defaults and refuses values that cannot work. */
    bool (*resolve_options)(struct DataSpec *spec, Error *error);
    /* Optional. Settles those options of a split that depend on its file, or on the run's first
     * split if `leader` is given. It is called before the token file is looked for. */
    void (*settle_options)(struct DataSpec *spec, Split split, const struct Dataset *leader);
    /* Optional. The most targets that an example of `split` can have. */
    int32_t (*longest_target)(const DataOptions *options, Split split);
    /* Optional. Refuses steps of `batch` examples if the task can learn nothing from them. */
    bool (*check_batch)(const struct Dataset *train, int64_t batch, Error *error);

    /* From a row to records. */
    int table_flags; /* a sum of TableFlags, which say how to read a file whose format is unclear */
    const struct ColumnRules *columns;
    /* Optional. What the task counts as TALLY_OF_TASK and the kinds after it, in their order. */
    const char *const *tally_subjects;
    bool keeps_empty_rows; /* a row with an empty text is still trained on and scored */
    bool names_rows_by_id; /* in warnings, because its files often have all rows on one line */
    /* Reads the answer column, if the task has one, into `answered` and `answers`. */
    bool (*read_answer)(struct SampleReader *reader, struct Sample *sample, Error *error);
    /* Optional, for rows whose texts may be lists. It takes the place of read_answer, and also sets
     * the sample's `first` and `second`, for which it may use the buffer reader->source. */
    bool (*read_row)(struct SampleReader *reader, struct Sample *sample, Error *error);
    /* Tokenizes a sample and adds its records, if any, to the builder. Any thread may call it. */
    void (*encode)(struct RecordBuilder *builder, const struct Sample *sample);
    const IdFormat *ids;
    /* Optional, for validation_split_percentage. Samples of one group stay on one side together,
     * and each stratum is divided in the same proportion. */
    Slice (*holdout_group)(const struct Sample *sample);
    Slice (*holdout_stratum)(const struct Sample *sample);

    /* From a record to an example. */
    const Noise *noise; /* NULL unless the task pre-trains on plain text */
    /* Whether a record has the parts that the task reads, and no others. A token file may come from
     * anywhere, so this is what the head and the scorer can rely on. */
    bool (*is_well_formed)(const Record *record);
    /* Optional. Looks through a newly opened dataset, completes its info, and may leave something
     * in its `task_state`. `leader` is as for dataset_open. */
    bool (*open)(struct Dataset *dataset, const struct Dataset *leader, Error *error);
    /* Optional. Frees `task_state`, also after `open` has failed. */
    void (*close)(void *task_state);
    /* Optional. Sets those labels of the record's example that the token file keeps as text. */
    void (*set_labels)(const struct Dataset *dataset, Record *record);
    /* Optional. The same for labels that are arrays, which it puts in `storage`. `open` must then
     * raise the dataset's storage_bytes to fit them. */
    void (*fill_labels)(const struct Dataset *dataset, const Record *record, void *storage,
                        Example *example);
} TaskData;
