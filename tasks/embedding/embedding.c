/* Sentence embeddings, as sentence-transformers trains them. */
#include <math.h>

#include "base/alloc.h"
#include "base/log.h"
#include "tasks/embedding/rows.h"
#include "tasks/embedding/scoring.h"
#include "tasks/embedding/settings.h"

typedef struct {
    bool has_scores;
    double score_divisor; /* brings the scores within the range of a cosine */
} DatasetState;

static Evidence recognize(const TaskClues *clues) {
    const DataOptions *options = clues->options;
    if (clues->holds_ids)
        return row_get(clues->row, "text_starts") ? EVIDENCE_OWN_COLUMNS : EVIDENCE_NONE;
    if (options->pooling != POOLING_DEFAULT || options->matryoshka_dims)
        return EVIDENCE_NAMED_ANSWER;
    if (embedding_has_own_columns(clues->row))
        return EVIDENCE_OWN_COLUMNS;
    const bool has_modules = clues->model && sentence_modules_follow(clues->model->modules);
    return has_modules && clues->split == SPLIT_TEST ? EVIDENCE_COLUMNS : EVIDENCE_NONE;
}

/* An encoder with no head is pooled by its mean, as sentence-transformers does. */
static bool claims_model(const ModelFolder *model) {
    const char *ending = model->class_name ? strstr(model->class_name, "Model") : NULL;
    return sentence_modules_follow(model->modules) || (ending && strcmp(ending, "Model") == 0);
}

static int32_t most_texts(const DataOptions *options, Split split) {
    return options->most_texts[split];
}

/* What the records of a dataset have. */
typedef struct {
    int64_t pairs, scored;
    double lowest, highest; /* of the scores */
} RecordCounts;

static RecordCounts count_records(const Dataset *dataset) {
    RecordCounts counts = {.lowest = INFINITY, .highest = -INFINITY};
    for (int64_t i = 0; i < dataset->info.count; i++) {
        const Record record = dataset_record(dataset, i);
        double score;
        counts.pairs += record.example.text_count > 1;
        if (!embedding_score(&record, &score))
            continue;
        counts.scored++;
        counts.lowest = fmin(counts.lowest, score);
        counts.highest = fmax(counts.highest, score);
    }
    return counts;
}

static bool check_loss_fits(const Dataset *train, const RecordCounts *counts, Error *error) {
    const DataOptions *options = &train->spec.options;
    const bool needs_scores = embedding_loss(options, 1).kind != SIMILARITY_RANKING;
    if (needs_scores && counts->scored == 0)
        return input_error(error,
                           "the loss %s needs a score for each pair; name their column with "
                           "label_column_name, or use multiple_negatives_ranking",
                           options->loss);
    if (!needs_scores && counts->scored > 0)
        return input_error(error,
                           "the loss %s would take every pair as a match, whatever its score; use "
                           "cosent, or keep only the matching pairs and remove the scores",
                           options->loss);
    return !needs_scores || counts->lowest < counts->highest ||
           input_error(error,
                       "every pair has the score %g, so there is nothing to tell apart; remove "
                       "the scores to train with multiple_negatives_ranking",
                       counts->lowest);
}

static bool open_dataset(Dataset *dataset, const Dataset *leader, Error *error) {
    const DatasetState *first = leader ? leader->task_state : NULL;
    DatasetState *state = dataset->task_state = NEW(DatasetState, 1);
    state->score_divisor = first ? first->score_divisor : 1;
    const RecordCounts counts = count_records(dataset);
    const int64_t count = dataset->info.count;
    state->has_scores = counts.scored > 0;

    const bool is_uniform = counts.pairs == count && (!counts.scored || counts.scored == count);
    if (dataset->split != SPLIT_TEST && !is_uniform)
        return input_error(error, "every row needs two texts or more, and either all rows have a "
                                  "score or none does");
    /* Pairs whose scores were withheld are not pairs that match. */
    const bool is_withheld =
        dataset->split == SPLIT_TEST && first && first->has_scores && !state->has_scores;
    dataset->info.has_answers = is_uniform && !is_withheld;

    const double largest = fmax(counts.highest, -counts.lowest);
    if (!first && largest > 1 &&
        embedding_loss(&dataset->spec.options, 1).kind == SIMILARITY_COSINE) {
        state->score_divisor = largest;
        log_note("the scores are divided by %g, as a cosine is at most 1", largest);
    }
    return dataset->split != SPLIT_TRAIN || check_loss_fits(dataset, &counts, error);
}

static void set_score(const Dataset *dataset, Record *record) {
    const DatasetState *state = dataset->task_state;
    double score;
    if (embedding_score(record, &score))
        record->example.value = (float)(score / state->score_divisor);
}

/* The tokens are shared out evenly among the texts. */
static void synthesize(const Architecture *architecture, uint64_t random, int32_t *scratch,
                       Example *example) {
    static const uint64_t SCORES = 100;
    int32_t *prompt_lengths = (int32_t *)example->prompt_lengths;
    for (int32_t i = 0; i < example->text_count; i++) {
        scratch[i] = i * (example->length / example->text_count);
        prompt_lengths[i] = 0;
    }
    example->text_starts = scratch;
    example->value = (float)(random % SCORES) / (float)SCORES;
}

const Task EMBEDDING_TASK = {
    .data = {.name = "embedding",
             .features = FEATURE_EMBEDDINGS | FEATURE_NAMED_LOSS | FEATURE_TEXT_COLUMNS |
                         FEATURE_LABEL_COLUMN,
             .default_length = 512,
             .resolve_options = embedding_resolve_options,
             .longest_target = most_texts,
             .check_batch = embedding_check_batch,
             .columns = &EMBEDDING_COLUMNS,
             .tally_subjects = EMBEDDING_TALLY_SUBJECTS,
             .read_row = embedding_read_row,
             .holdout_group = embedding_holdout_group,
             .encode = embedding_encode,
             .ids = &EMBEDDING_IDS,
             .is_well_formed = embedding_is_well_formed,
             .open = open_dataset,
             .close = free,
             .set_labels = set_score},
    .check_model = embedding_check_model,
    .take_defaults = embedding_take_defaults,
    .add_modules = embedding_add_modules,
    .head = &EMBEDDING_HEAD,
    .class_ending = "Model",
    .recognize = recognize,
    .claims_model = claims_model,
    .scoring =
        {.output = OUTPUT_EMBEDDINGS,
         .add = embedding_add_output,
         .score = embedding_add_metrics,
         .fields = FIELD_NAMES("score", "embedding"),
         .put_fields = embedding_put_fields,
         /* Those of a validation file take longer to print than to compute, and go unread. */
         .lines_only_for_test = true,
         .free_detail = free},
    .pipeline_tag = "sentence-similarity",
    .synthesize = synthesize,
};
