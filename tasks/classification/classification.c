/* Classification and regression on one text or a pair, as in Hugging Face's run_glue.py. */
#include <math.h>

#include "base/containers.h"
#include "base/log.h"
#include "base/random.h"
#include "data/readers/annotations.h"
#include "data/record_builder.h"
#include "data/samples/own_ids.h"
#include "tasks/classification/label_sets.h"
#include "tasks/classification/labels.h"
#include "tasks/classification/scoring.h"
#include "tasks/classification/spelling.h"
#include "tasks/classification/weights.h"

static const ColumnRules COLUMNS;

/* A list of several label columns is left to add_implied, as the file has no column of that name.
 */
static Columns named_columns(const DataOptions *options) {
    const char *label = options->label_column;
    Columns columns = {.answer = label && !strchr(label, ',') ? xstrdup(label) : NULL};
    columns_name_texts(&columns, options_text_columns(options));
    return columns;
}

static void add_implied(const DataOptions *options, const Row *header, Columns *columns) {
    const GlueTask *glue = glue_find(options->glue_task);
    if (!columns->answer)
        columns->answer = column_name_copy(options->label_column);
    if (glue)
        glue_choose_columns(glue, header, columns);
    if (!columns->answer)
        columns->answer = column_name_copy(header->annotation);
    if (!columns->answer && options->problem != PROBLEM_SINGLE_LABEL)
        columns->answer = label_sets_find_columns(header, &COLUMNS);
}

static const TextPair TEXT_PAIRS[] = {
    {"sentence1", "sentence2"}, {"text_a", "text_b"},       {"text1", "text2"},
    {"premise", "hypothesis"},  {"question1", "question2"}, {"question", "sentence"},
    {"question", "passage"},    {"#1 String", "#2 String"}, {0},
};

static const ColumnRules COLUMNS = {
    .first = {"text", "text_column_names",
              COLUMN_NAMES("text", "sentence", "text_a", "sentence1", "review", "content")},
    .answer = {"label", "label_column_name",
               COLUMN_NAMES("label", "labels", "gold_label", "is_duplicate", "class", "category",
                            "sentiment", "target", "score", "Quality")},
    .named_by_options = named_columns,
    .pairs = TEXT_PAIRS,
    .add_implied = add_implied,
    .takes_leftover = true,
    .warns_of_unread = true,
};

static Evidence recognize(const TaskClues *clues) {
    const Row *row = clues->row;
    if (clues->holds_ids && clues->options->problem == PROBLEM_INFER) {
        const Json *labels = row_get(row, "labels");
        const bool has_label =
            labels ? !json_is(labels, JSON_ARRAY) : row_get(row, "label") != NULL;
        return has_label ? EVIDENCE_COLUMNS : EVIDENCE_NONE;
    }
    char *flag_columns = label_sets_find_columns(row, &COLUMNS);
    const bool has_flags = flag_columns && clues->split != SPLIT_TEST;
    free(flag_columns);
    if (clues->options->label_column || clues->options->problem != PROBLEM_INFER)
        return EVIDENCE_NAMED_ANSWER;
    const bool has_text = row_has_role(row, &COLUMNS.first) || row_text_pair(row, &COLUMNS);
    const bool is_export = row->annotation || annotations_is_flat_export(row);
    return row_get(row, "label") || is_export || has_flags ||
                   (has_text && row_has_role(row, &COLUMNS.answer))
               ? EVIDENCE_COLUMNS
               : EVIDENCE_NONE;
}

static bool model_has_fraction_as_class(const DataSpec *spec) {
    for (int32_t c = 0; spec->label_names && spec->label_count > 1 && c < spec->label_count; c++) {
        double number;
        if (slice_to_number(slice_of(spec->label_names[c]), &number) && number != floor(number))
            return true;
    }
    return false;
}

static bool resolve_options(DataSpec *spec, Error *error) {
    DataOptions *options = &spec->options;
    const GlueTask *glue = glue_find(options->glue_task);
    options->usual_column_names = glue ? glue->column_names : NULL;
    if (options->problem != PROBLEM_INFER) {
        const bool fits_values = options->problem == PROBLEM_REGRESSION;
        if (options->regression == (fits_values ? REGRESSION_NO : REGRESSION_YES))
            return input_error(error, "problem_type and do_regression disagree; remove one");
        options->regression = fits_values ? REGRESSION_YES : REGRESSION_NO;
    }
    if (options->regression == REGRESSION_INFER && options->class_names)
        options->regression = REGRESSION_NO;
    if (options->regression == REGRESSION_INFER && glue)
        options->regression = glue->class_count == 0 ? REGRESSION_YES : REGRESSION_NO;
    if (options->regression == REGRESSION_INFER && model_has_fraction_as_class(spec))
        options->regression = REGRESSION_NO;
    return true;
}

static bool read_label(SampleReader *reader, Sample *sample, Error *error) {
    if (reader->spec->options.problem == PROBLEM_MULTI_LABEL)
        return label_sets_read(reader, sample, error);
    const char *column = reader->columns.answer;
    const Json *value;
    if (!samples_find_answer(reader, &value, error))
        return false;
    /* Annotation tools list the classes that were chosen, even where only one can be. */
    const Json *choices = json_get(value, "choices");
    value = choices ? choices : value;
    Slice text = slice_of("");
    if (!json_is(value, JSON_ARRAY)) {
        if (value && !samples_read_text(reader, column, &text, error))
            return false;
    } else if (value->length > 1 || (value->length == 1 && !field_text(value->items, &text))) {
        return table_reject(reader->table, error,
                            "\"%s\" holds %s, but each example must have one class; for several, "
                            "set problem_type to multi_label_classification",
                            column,
                            value->length > 1 ? "several labels" : json_type_name(value->items));
    }
    text = slice_trim(text);
    if (text.length == 0)
        return true;
    spelling_read_label(reader, text);
    sample->answered = !glue_find(reader->spec->options.glue_task) ||
                       !glue_means_no_label(list_first(buffer_slice(reader->answers)));
    if (!sample->answered)
        arrsetlen(reader->answers, 0);
    return true;
}

static Slice label_of(const Sample *sample) {
    return sample->answers;
}

static void encode(RecordBuilder *builder, const Sample *sample) {
    Record record = {.id = sample->id, .answered = sample->answered, .answers = sample->answers};
    if (sample->second.bytes)
        builder_set_pair(builder, sample, &record);
    else
        builder_set_text(builder, sample, sample->first, builder->spec->options.max_seq_length,
                         &record);
    builder_add(builder, &record);
}

static bool read_label_number(IdReader *reader, Record *record, Error *error) {
    if (reader->spec->options.problem == PROBLEM_MULTI_LABEL)
        return label_sets_read_ids(reader, record, error);
    const Json *label = own_ids_field(reader, "labels", "label");
    if (json_is(label, JSON_ARRAY) && label->length == 1)
        label = label->items;
    record->answered = label && !json_is(label, JSON_NULL);
    if (!record->answered)
        return true;
    Slice text;
    double number;
    if (!field_text(label, &text) || !slice_to_number(text, &number))
        return table_reject(reader->table, error,
                            "\"labels\" must be the number of a class, or the value to predict");
    arrsetlen(reader->label, 0);
    number_append(&reader->label, number);
    list_close_item(&reader->label);
    record->answers = buffer_slice(reader->label);
    return true;
}

static void print_flags(JsonWriter *out, int32_t classes, const Example *example) {
    int32_t *flags = NEW(int32_t, classes);
    for (int32_t i = 0; i < example->target_length; i++)
        flags[example->targets[i]] = 1;
    own_ids_print_list(out, "labels", flags, classes);
    free(flags);
}

static void print_label_number(JsonWriter *out, const Dataset *dataset, const Record *record) {
    double value;
    if (dataset->info.multi_label)
        print_flags(out, dataset->info.label_count, &record->example);
    else if (dataset->info.regression && slice_to_number(list_first(record->answers), &value))
        json_put_double(out, "labels", value);
    else
        json_put_int(out, "labels", record->example.label);
}

static const IdFormat LABELLED_IDS = {"\"labels\"", read_label_number, print_label_number};

static bool is_well_formed(const Record *record) {
    return !record->continues && record->example.target_length == 0;
}

/* The config cannot know that a key has no effect, as that depends on the labels. */
static void note_idle_options(const Dataset *dataset) {
    const DataOptions *options = &dataset->spec.options;
    const DatasetInfo *info = &dataset->info;
    const char *of_model = json_text(json_get(dataset->spec.model_config, "problem_type"));
    if (of_model && strstr(of_model, "multi_label") && !info->multi_label && !info->regression)
        log_warning("the model has the problem_type %.80s, but here each example gets one class",
                    of_model);
    if (options->threshold > 0 && !info->multi_label && info->label_count != 2)
        log_note("no effect: threshold: it needs several labels, or two classes");
    if (info->regression && options->class_weights)
        log_note("no effect: class_weights: the labels are numbers to fit");
    if (info->regression && options->positive_label)
        log_note("no effect: positive_label: the labels are numbers to fit");
    if (info->regression && options->class_names)
        log_note("no effect: class_names: the labels are numbers to fit");
}

static bool choose_positive_class(Labels *labels, const Dataset *dataset, Error *error) {
    const DatasetInfo *info = &dataset->info;
    const char *name = dataset->spec.options.positive_label;
    labels->positive_class = info->label_count == 2 && !info->multi_label ? 1 : -1;
    if (!name || info->regression)
        return true;
    labels->positive_class = class_named_in_config(info, "positive_label", slice_of(name), error);
    return labels->positive_class >= 0;
}

/* Every split's loss has the weights of the first, which alone keeps them. */
static bool weigh_classes(Labels *labels, Dataset *dataset, Error *error) {
    if (!dataset->spec.options.class_weights || dataset->info.regression)
        return true;
    dataset->info.class_weights = labels->weights = class_weights_resolve(dataset, error);
    return labels->weights;
}

static bool open_labels(Dataset *dataset, const Dataset *leader, Error *error) {
    Labels *labels = dataset->task_state = NEW(Labels, 1);
    if (!labels_settle(labels, &dataset->file, &dataset->spec, dataset->split,
                       leader ? leader->task_state : NULL, error))
        return false;
    DatasetInfo *info = &dataset->info;
    info->has_answers = labels->complete;
    info->regression = labels->regression;
    info->label_count = (int32_t)arrlen(labels->names);
    info->label_names = (const char *const *)labels->names;
    for (int64_t i = 0; i < arrlen(labels->found); i++)
        info->fingerprint = random_at(info->fingerprint, (uint64_t)labels->found[i].class_index);
    info->multi_label = labels->multi_label;
    if (info->multi_label)
        info->storage_bytes = (size_t)info->label_count * sizeof(int32_t);
    if (!leader)
        note_idle_options(dataset);
    return choose_positive_class(labels, dataset, error) &&
           (leader || weigh_classes(labels, dataset, error));
}

static void close_labels(void *labels) {
    labels_free(labels);
    free(labels);
}

static void set_labels(const Dataset *dataset, Record *record) {
    labels_apply(dataset->task_state, record);
}

static void fill_labels(const Dataset *dataset, const Record *record, void *storage,
                        Example *example) {
    if (dataset->info.multi_label)
        labels_apply_set(labels_of(dataset), record, storage, example);
}

static void shape_head(const DataSpec *spec, Architecture *architecture, ModelOptions *options) {
    options->multi_label = spec->options.problem == PROBLEM_MULTI_LABEL;
}

static void synthesize(const Architecture *architecture, uint64_t random, int32_t *scratch,
                       Example *example) {
    example->label = (int32_t)random_below(random, max64(architecture->label_count, 1));
    example->value = (float)random_unit(random);
}

/* A label that is a number lost its spelling, and task_name said nothing about labels. */
static void use_earlier_rules(DataOptions *options, const Dataset *train) {
    options->labels_by_value = true;
    options->glue_task = NULL;
}

const Task CLASSIFICATION_TASK = {
    .data = {.name = "classification",
             .features = FEATURE_LABELS | FEATURE_CLASSES | FEATURE_LABEL_COLUMN |
                         FEATURE_TEXT_COLUMNS | FEATURE_CROSS_ENTROPY,
             .default_length = 128,
             .resolve_options = resolve_options,
             .settle_options = label_sets_settle_problem,
             .columns = &COLUMNS,
             .tally_subjects = LABEL_SET_TALLIES,
             .read_answer = read_label,
             .encode = encode,
             .ids = &LABELLED_IDS,
             .holdout_stratum = label_of,
             .is_well_formed = is_well_formed,
             .open = open_labels,
             .close = close_labels,
             .set_labels = set_labels,
             .fill_labels = fill_labels},
    .instead = "seq2seq, with the label as target",
    .head = &CLASSIFICATION_HEAD,
    .shape_head = shape_head,
    .use_earlier_rules = use_earlier_rules,
    .class_ending = "ForSequenceClassification",
    .recognize = recognize,
    .class_hint = "SequenceClassification",
    .scoring = {.output = OUTPUT_SEQUENCE_LOGITS,
                .add = classification_add_output,
                .score = classification_score,
                .write = classification_write,
                .fields = FIELD_NAMES("prediction", "probabilities"),
                .put_fields = classification_put_fields,
                .free_detail = free},
    .pipeline_tag = "text-classification",
    .synthesize = synthesize,
};
