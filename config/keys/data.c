/* The keys that name the data and say how it becomes examples. */
#include "config/keys/row.h"

static const KeyRange PERCENT = {1, 99, "a whole number from 1 to 99", false};
static const KeyRange PROBABILITY = {DBL_MIN, BELOW_ONE, "a number between 0 and 1", false};

static const char *trains(const Config *config) {
    return unless(config->do_train, "do_train is off");
}

static const char *evaluates(const Config *config) {
    return unless(config->do_eval, "do_eval is off");
}

static const char *predicts(const Config *config) {
    return unless(config->do_predict, "do_predict is off");
}

/* Without a validation file, a share of the training file may be held out for evaluation. */
static const char *reads_train_file(const Config *config) {
    return config->do_eval && !config->data.files[SPLIT_VALIDATION] ? NULL : trains(config);
}

static const char *reads_train_split(const Config *config) {
    return config->data.validation_split_percentage > 0 ? reads_train_file(config) : trains(config);
}

static const char *lacks_validation_file(const Config *config) {
    return unless(!config->data.files[SPLIT_VALIDATION], "validation_file is given");
}

static const char *names_dataset(const Config *config) {
    return unless(config->dataset_name, "there is no dataset_name");
}

static const char *lacks_text_columns(const Config *config) {
    return unless(!config->data.text_columns, "text_column_names is given");
}

/* clang-format off */
const ConfigKey data_keys[] = {
    SET("train_file", data.files[SPLIT_TRAIN], TOKENS, ALL,
        "the training data: files, globs or folders", SOURCE, THROUGH("the file"), WHEN(reads_train_file)),
    SET("validation_file", data.files[SPLIT_VALIDATION], TOKENS, RUN | PLAN | TOKENIZE,
        "the data to evaluate on", SOURCE, THROUGH("the file"), WHEN(evaluates)),
    SET("test_file", data.files[SPLIT_TEST], TOKENS, RUN | PLAN | TOKENIZE,
        "the data to predict on", SOURCE, THROUGH("the file"), WHEN(predicts)),
    SET("predict_file", raw.predict_file, TOKENS, RUN | PLAN | TOKENIZE,
        "run_squad.py's name for validation_file; with do_predict, for test_file", SOURCE,
        THROUGH("the file")),
    SET("data_dir", raw.data_dir, TOKENS, ALL, "a folder to look in first for the data files", PATH,
        THROUGH("the file")),
    SET("dataset_name", dataset_name, TOKENS, ALL,
        "a data set on the hub or in a folder, for the splits that have no file", PATH,
        THROUGH("the file")),
    SET("dataset_config_name dataset_config", dataset_config_name, TOKENS, ALL,
        "its config, or subset (its default one)", THROUGH("the file"), WHEN(names_dataset)),
    SET("dataset_revision", dataset_revision, TOKENS, ALL,
        "its branch, tag or commit (main)", THROUGH("the file"), WHEN(names_dataset)),
    SET("train_split_name", split_names[SPLIT_TRAIN], TOKENS, ALL,
        "its split to train on, or several with + between (train)", THROUGH("the file"),
        WHEN(names_dataset, reads_train_split)),
    SET("validation_split_name", split_names[SPLIT_VALIDATION], TOKENS, RUN | PLAN | TOKENIZE,
        "its split to evaluate on (validation)", THROUGH("the file"),
        WHEN(names_dataset, evaluates)),
    SET("test_split_name", split_names[SPLIT_TEST], TOKENS, RUN | PLAN | TOKENIZE,
        "its split to predict on (test)", THROUGH("the file"), WHEN(names_dataset, predicts)),
    SET("task_name", data.glue_task, TOKENS, ALL,
        "a GLUE task such as mrpc, which is downloaded if no data is given; or ner, pos or chunk",
        FOR_TASKS(LABELS)),
    SET("max_train_samples", data.max_samples[SPLIT_TRAIN], BINDING, TRAIN | SWEEP | TOKENIZE,
        "use only this many", RANGE(COUNT), THROUGH("training examples")),
    SET("max_eval_samples max_val_samples", data.max_samples[SPLIT_VALIDATION], FREE,
        EVAL | TOKENIZE,
        "use only this many", RANGE(COUNT), WHEN(evaluates)),
    SET("max_predict_samples max_test_samples", data.max_samples[SPLIT_TEST], FREE,
        EVAL | TOKENIZE | PREDICT,
        "use only this many", RANGE(COUNT), WHEN(predicts)),
    SET("encoding", data.encoding, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "of the data files, such as cp1251 or gbk (UTF-8, UTF-16 or Windows-1252)"),
    SET("column_names", data.column_names, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "the columns of files with no header, in order", .list = true),
    SET("token_cache_dir", data.token_cache_dir, PER_RANK, RUN | SWEEP | TOKENIZE | PREDICT,
        "where token files go (ballast in the user's cache folder)", PATH),
    SET("overwrite_cache", data.overwrite_cache, FREE, RUN | SWEEP | TOKENIZE,
        "tokenize afresh (false)"),
    SET("max_seq_length max_source_length", data.max_seq_length, TOKENS, ALL | PREDICT,
        "the most input tokens (the task's)", RANGE(COUNT), REMEMBERED),
    SET("max_target_length", data.max_target_length, TOKENS, ALL | PREDICT,
        "the most target tokens (the task's)", RANGE(COUNT), FOR_TASKS(DECODER),
        THROUGH("the longest target"), REMEMBERED),
    SET("val_max_target_length val_max_answer_length", data.val_max_target_length, TOKENS,
        EVAL | PLAN | TOKENIZE | PREDICT,
        "the same, outside training (max_target_length)", RANGE(COUNT), FOR_TASKS(GENERATION),
        THROUGH("the longest target"), REMEMBERED),
    SET("doc_stride", data.doc_stride, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "tokens that two windows share (the task's)", RANGE(NATURAL), FOR_TASKS(WINDOWS),
        REMEMBERED),
    SET("n_best_size", data.n_best_size, FREE, EVAL | PREDICT,
        "qa: starts and ends to consider (20)", RANGE(COUNT), FOR_TASKS(ANSWER_SPANS), REMEMBERED),
    SET("max_answer_length", data.max_answer_length, TOKENS, ALL | PREDICT,
        "qa: the most tokens of an answer; for T5, of a target (30)", RANGE(COUNT),
        FOR_TASKS(QUESTIONS),
        THROUGH("the longest target"), REMEMBERED),
    SET("version_2_with_negative", data.version_2_with_negative, FREE, RUN | PREDICT,
        "qa: a question may have no answer (false)", FOR_TASKS(QUESTIONS), REMEMBERED),
    SET("null_score_diff_threshold", data.null_score_diff_threshold, FREE, EVAL | PREDICT,
        "qa: how far no answer must outscore the best span (0)", RANGE(ANY),
        FOR_TASKS(ANSWER_SPANS), REMEMBERED),
    SET("id_column", data.id_column, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "the column that names each row in prediction files"),
    SET("question_column", data.question_column, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "qa: the questions' column", FOR_TASKS(QUESTIONS), FOR_TEXT),
    SET("context_column", data.context_column, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "qa: the contexts' column", FOR_TASKS(QUESTIONS), FOR_TEXT),
    SET("answer_column", data.answer_column, TOKENS, RUN | SWEEP | TOKENIZE,
        "qa: the answers' column", FOR_TASKS(QUESTIONS), FOR_TEXT),
    SET("source_column text_column source_lang", data.source_column, TOKENS,
        RUN | SWEEP | TOKENIZE | PREDICT,
        "the input text's column", FOR_TASKS(TEXT_COLUMNS), FOR_TEXT, WHEN(lacks_text_columns)),
    SET("target_column summary_column target_lang", data.target_column, TOKENS,
        RUN | SWEEP | TOKENIZE,
        "seq2seq: the targets' column", FOR_TASKS(TARGET_TEXT), FOR_TEXT),
    SET("source_prefix", data.source_prefix, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "goes before each source text", FOR_TASKS(GENERATION), FOR_TEXT, REMEMBERED),
    SET("source_template", data.source_template, TOKENS, RUN | SWEEP | TOKENIZE | PREDICT,
        "seq2seq: a source from several columns, such as \"{prefix}: {input_text}\"",
        FOR_TASKS(TARGET_TEXT), FOR_TEXT),
    SET("target_list", data.target_list, TOKENS, RUN | SWEEP | TOKENIZE,
        "seq2seq: of a target that is a list of texts, take the first or join them all",
        CHOICES({"first", TARGET_LIST_FIRST}, {"join", TARGET_LIST_JOIN}), FOR_TASKS(TARGET_TEXT),
        FOR_TEXT),
    SET("keep_empty_targets", data.empty_targets, TOKENS, RUN | SWEEP | TOKENIZE,
        "seq2seq: an empty target teaches an empty output (in JSON, but not in a table)",
        CHOICES({"true", EMPTY_TARGETS_KEEP}, {"false", EMPTY_TARGETS_SKIP}),
        FOR_TASKS(TARGET_TEXT), FOR_TEXT),
    SET("text_column_names text_columns text_column_name", data.text_columns, TOKENS,
        RUN | SWEEP | TOKENIZE | PREDICT,
        "the text's column, or two with a comma between", FOR_TASKS(TEXT_COLUMNS), FOR_TEXT),
    SET("label_column_name label_column", data.label_column, TOKENS,
        RUN | SWEEP | TOKENIZE | PREDICT,
        "the column of the labels or tags", FOR_TASKS(LABEL_COLUMN), FOR_TEXT),
    SET("do_regression", data.regression, TOKENS, RUN | SWEEP | TOKENIZE,
        "classification: labels are numbers to fit (inferred)",
        CHOICES({"true", REGRESSION_YES}, {"false", REGRESSION_NO}), FOR_TASKS(CLASSES)),
    SET("mlm_probability", data.mlm_probability, TOKENS, ALL,
        "pre-training: the share of tokens hidden (0.15)", RANGE(PROBABILITY), FOR_TASKS(CORPUS)),
    SET("mean_noise_span_length", data.mean_noise_span_length, TOKENS, ALL,
        "span_corruption: tokens in a hidden span (3)", RANGE(POSITIVE),
        FOR_TASKS(NOISE_SPANS)),
    SET("top_k", data.top_k, FREE, EVAL | PREDICT,
        "mlm: the tokens that are predicted for each mask (5)", RANGE(NATURAL), FOR_TASKS(MASKS),
        WHEN(predicts), REMEMBERED),
    SET("line_by_line", data.line_by_line, TOKENS, RUN | SWEEP | TOKENIZE,
        "pre-training: each line is an example (false)", FOR_TASKS(CORPUS), FOR_TEXT),
    SET("validation_split_percentage", data.validation_split_percentage, TOKENS, ALL,
        "held out when there is no validation_file (5 in pre-training, else none)", RANGE(PERCENT),
        THROUGH("the rows held out"), WHEN(lacks_validation_file)),
    {0},
};
/* clang-format on */
