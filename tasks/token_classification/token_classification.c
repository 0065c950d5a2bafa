/* A tag for each word, such as its entity or its part of speech, as in Hugging Face's run_ner.py.
 */
#include "tasks/token_classification/records.h"
#include "tasks/token_classification/rows.h"
#include "tasks/token_classification/scoring.h"
#include "tasks/token_classification/tags.h"

/* The work of a step does not depend on how many tokens have a tag, so one is enough. */
static void synthesize(const Architecture *architecture, uint64_t random, int32_t *scratch,
                       Example *example) {
    static const int32_t FIRST = 0;
    example->target_length = 1;
    example->targets = example->masked = &FIRST;
}

const Task TOKEN_CLASSIFICATION_TASK = {
    .data = {.name = "token_classification",
             .features = FEATURE_LABELS | FEATURE_TAGS | FEATURE_LABEL_COLUMN |
                         FEATURE_TEXT_COLUMNS | FEATURE_WINDOWS | FEATURE_CROSS_ENTROPY,
             .default_length = 512,
             .resolve_options = tagged_records_resolve_options,
             .table_flags = TABLE_PREFER_CONLL,
             .columns = &TAGGED_COLUMNS,
             .tally_subjects = TAGGED_ROW_TALLIES,
             .read_row = tagged_rows_read,
             .encode = tagged_records_encode,
             .ids = &TAGGED_IDS,
             .is_well_formed = tagged_record_is_well_formed,
             .open = tags_open,
             .close = tags_close,
             .fill_labels = tags_fill_labels},
    .other_name = "ner",
    .head = &TOKEN_HEAD,
    .class_ending = "ForTokenClassification",
    .recognize = tagged_rows_recognize,
    .class_hint = "TokenClassification",
    .scoring = {.output = OUTPUT_TOKEN_LOGITS,
                .add = tagging_add_window,
                .score = tagging_score,
                .write = tagging_write,
                .fields = FIELD_NAMES("entities", "prediction"),
                .put_fields = tagging_put_fields,
                .free_detail = tagging_free_row},
    .pipeline_tag = "token-classification",
    .synthesize = synthesize,
};
