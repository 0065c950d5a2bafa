/* The keys that say what the labels of classification and token classification mean. */
#include "config/keys/row.h"

static const KeyRange THRESHOLD = {DBL_MIN, BELOW_ONE, "a number between 0 and 1", false};

/* clang-format off */
const ConfigKey labels_keys[] = {
    SET("problem_type", data.problem, TOKENS, ALL | PREDICT,
        "classification: how many labels a text has, or whether it has a value (inferred)",
        CHOICES({"single_label_classification", PROBLEM_SINGLE_LABEL},
                {"multi_label_classification", PROBLEM_MULTI_LABEL},
                {"regression", PROBLEM_REGRESSION}), FOR_TASKS(CLASSES)),
    SET("threshold", data.threshold, FREE, EVAL | PREDICT,
        "classification: the probability above which a label is predicted (0.5)",
        RANGE(THRESHOLD),
        FOR_TASKS(CLASSES), REMEMBERED),
    SET("class_weights", data.class_weights, NOTED, RUN | SWEEP,
        "classification: balanced, or each class's weight in the loss", .list = true,
        FOR_TASKS(CLASSES)),
    SET("positive_label", data.positive_label, FREE, EVAL | PREDICT,
        "classification: the class that f1, precision and recall are for (the second of two)",
        FOR_TASKS(CLASSES), REMEMBERED),
    SET("class_names", data.class_names, BINDING, RUN | SWEEP | TOKENIZE | PREDICT,
        "the classes or tags in the order of their numbers, or a file with one on each line",
        .list = true, FOR_TASKS(LABELS), THROUGH("training data fingerprint")),
    SET("label_all_tokens", data.label_all_tokens, BINDING, RUN | SWEEP | TOKENIZE,
        "token_classification: train on all tokens of a word, not only the first (false)",
        FOR_TASKS(TAGS), THROUGH("training data fingerprint")),
    IGNORE("return_entity_level_metrics",
           "the scores of each type are always in eval_classification_report.json"),
    {0},
};
/* clang-format on */
