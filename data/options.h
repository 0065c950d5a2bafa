/* What the config says about data. It borrows its strings; NULL or 0 means "not given". */
#pragma once

#include "data/metrics/rouge.h"
#include "data/slice.h"

typedef enum { SPLIT_TRAIN, SPLIT_VALIDATION, SPLIT_TEST, SPLIT_COUNT } Split;

enum { DOC_STRIDE_NONE = -1 };

typedef struct DataOptions {
    const char *files[SPLIT_COUNT];
    int64_t max_samples[SPLIT_COUNT];
    const char *encoding;     /* of the files, by a name that Python or iconv knows */
    const char *column_names; /* for files with no header, with commas between */
    /* Not a key: the names that the task knows for a table with no header, ending in NULL. They
     * apply only if the table has just that many columns. */
    const char *const *usual_column_names;
    /* Not a key: the names that were guessed for the run's first file, in the form of column_names.
     * Another file that has no known name in its first line is taken to lack a header too. */
    const char *leader_column_names;
    /* Not a key: in prediction, the columns that the model was trained on, ending in NULL. A line
     * that names one of them is a header. */
    const char *const *trained_columns;
    /* Not a key: a resumed run may need the earlier rule, by which every line break in a quoted
     * cell was read as "\n". */
    bool unify_line_breaks;
    const char *id_column;
    const char *token_cache_dir;
    bool overwrite_cache;
    int64_t validation_split_percentage;
    int64_t max_seq_length;    /* or max_source_length; the default is the task's */
    int64_t max_target_length; /* the default is the task's */
    int64_t val_max_target_length;

    /* qa */
    int64_t doc_stride; /* tokens that two windows share; DOC_STRIDE_NONE for an explicit 0 */
    int64_t n_best_size, max_answer_length;
    bool version_2_with_negative;
    double null_score_diff_threshold;
    const char *question_column, *context_column, *answer_column;

    /* seq2seq */
    const char *source_column, *target_column, *source_prefix, *source_template;
    enum { EMPTY_TARGETS_BY_FORMAT, EMPTY_TARGETS_SKIP, EMPTY_TARGETS_KEEP } empty_targets;
    enum { TARGET_LIST_REFUSE, TARGET_LIST_FIRST, TARGET_LIST_JOIN } target_list;
    RougeTokenizer rouge_tokenizer;

    /* classification */
    const char *text_columns; /* one name, or two with a comma between */
    const char *label_column;
    const char *glue_task;
    /* Not a key: a resumed run may need the earlier rule, by which 01 and 1 were one label. */
    bool labels_by_value;
    enum { REGRESSION_INFER, REGRESSION_NO, REGRESSION_YES } regression;
    enum { PROBLEM_INFER, PROBLEM_SINGLE_LABEL, PROBLEM_MULTI_LABEL, PROBLEM_REGRESSION } problem;
    double threshold;
    const char *class_weights, *positive_label;
    const char *class_names; /* with commas between, or the path of a file of them */

    /* token_classification */
    bool label_all_tokens;

    const char *loss; /* its name, which the task checks */

    /* embedding */
    double similarity_scale;
    const char *matryoshka_dims; /* with commas between */
    enum { POOLING_DEFAULT, POOLING_MEAN, POOLING_CLS } pooling;
    enum { SAMPLER_DEFAULT, SAMPLER_PLAIN, SAMPLER_NO_DUPLICATES } batch_sampler;
    const char *prompt; /* for each text to which neither of the others applies */
    const char *query_prompt, *document_prompt;
    int32_t most_texts[SPLIT_COUNT]; /* in a row; no key sets this, as the task finds it out */

    /* mlm and span_corruption */
    double mlm_probability, mean_noise_span_length;
    bool line_by_line;
    int64_t top_k;

    /* Hashes the options that change what a token file holds. The key table knows which those are,
     * and it lies above this folder, so the config passes the function down. */
    uint64_t (*hash)(const struct DataOptions *options);

    /* Whether any task could ask for a column of this name, which is how a header is recognized.
     * The tasks also lie above this folder, and pass the function down. */
    bool (*is_known_column)(const struct DataOptions *options, Slice name);
} DataOptions;

static inline bool is_known_column(const DataOptions *options, Slice name) {
    return options->is_known_column(options, name);
}

/* Hugging Face's scripts have several names for the column of input text, and any of them will do.
 */
static inline const char *options_text_columns(const DataOptions *options) {
    return options->text_columns ? options->text_columns : options->source_column;
}
