/* A cross-encoder, which gives one logit to a query and a document that it reads together. It is
 * trained as by sentence-transformers' BinaryCrossEntropyLoss. */
#include "base/containers.h"
#include "base/random.h"
#include "data/record_builder.h"
#include "data/samples/own_ids.h"
#include "tasks/reranking/queries.h"
#include "tasks/reranking/rows.h"
#include "tasks/reranking/scoring.h"

static bool has_one_logit(const ModelFolder *model) {
    return model->architecture.label_count == 1 && model->class_name &&
           strstr(model->class_name, "SequenceClassification");
}

/* A model that was fitted to values says so. */
static bool claims_model(const ModelFolder *model) {
    const char *problem = json_text(json_get(model->config, "problem_type"));
    return has_one_logit(model) && !(problem && strcmp(problem, "regression") == 0);
}

/* Labelled pairs are classification unless the config says otherwise, and a query with positives is
 * for embeddings unless the model is a cross-encoder. */
static Evidence recognize(const TaskClues *clues) {
    const ModelFolder *model = clues->model;
    if (!model || !has_one_logit(model))
        return EVIDENCE_NONE;
    /* A model that this task has saved says that its one logit has a sigmoid. */
    const char *problem = json_text(json_get(model->config, "problem_type"));
    const bool has_pairs = problem && strstr(problem, "multi_label") &&
                           row_has_role(clues->row, &RERANKING_COLUMNS.first) &&
                           row_has_role(clues->row, &RERANKING_COLUMNS.second);
    return has_pairs || reranking_row_has_positives(clues->row) ? EVIDENCE_OWN_VALUES
                                                                : EVIDENCE_NONE;
}

static bool check_loss(DataSpec *spec, Error *error) {
    const char *loss = spec->options.loss;
    return !loss || slice_is_word(slice_of(loss), "binary_cross_entropy") ||
           slice_is_word(slice_of(loss), "BinaryCrossEntropyLoss") ||
           input_error(error, "loss cannot be \"%.80s\" in reranking; use binary_cross_entropy",
                       loss);
}

static void encode(RecordBuilder *builder, const Sample *sample) {
    Slice labels = sample->answers, documents = sample->second, form;
    ASSERT(list_take(&labels, &form));
    const bool is_list = slice_equal(form, FORM_LIST);
    Sample pair = *sample;
    for (int64_t i = 0; is_list ? list_take(&documents, &pair.second) : i == 0; i++) {
        Record record = {.id = sample->id, .continues = i > 0, .answered = sample->answered};
        Slice label;
        builder_set_pair(builder, &pair, &record);
        arrsetlen(builder->text, 0);
        list_append(&builder->text, list_take(&labels, &label) ? label : slice_of(""));
        list_append(&builder->text, form);
        if (!is_list)
            list_append(&builder->text, slice_trim(sample->first));
        record.answers = buffer_slice(builder->text);
        builder_add(builder, &record);
    }
}

/* Token ids do not show where the query ends, so "query_id" says which pairs share one. */
static bool read_pair_label(IdReader *reader, Record *record, Error *error) {
    Slice label, query = record->id;
    record->answered = field_text(own_ids_field(reader, "labels", "label"), &label);
    arrsetlen(reader->label, 0);
    if (!record->answered)
        list_close_item(&reader->label);
    else if (!reranking_append_label(reader->table, label, &reader->label, error))
        return false;
    list_append(&reader->label, FORM_PAIR);
    list_append(&reader->label,
                field_text(row_get(&reader->table->row, "query_id"), &query) ? query : record->id);
    record->answers = buffer_slice(reader->label);
    return true;
}

static void print_pair_label(JsonWriter *out, const Dataset *dataset, const Record *record) {
    const Slice query = pair_is_in_list(record) ? record->id : pair_query(record);
    json_put_double(out, "labels", record->example.value);
    json_put_text(out, "query_id", query.bytes, query.length);
}

static const IdFormat PAIR_IDS = {"\"labels\"", read_pair_label, print_pair_label};

static Slice query_of(const Sample *sample) {
    return slice_trim(sample->first);
}

static bool is_well_formed(const Record *record) {
    float label;
    return record->example.target_length == 0 && pair_label(record, &label) == record->answered &&
           (!record->continues || pair_is_in_list(record));
}

static void set_labels(const Dataset *dataset, Record *record) {
    record->example.label = pair_label(record, &record->example.value) ? 0 : -1;
}

static void shape_head(const DataSpec *spec, Architecture *architecture, ModelOptions *options) {
    architecture->label_count = 1;
    architecture->regression = options->multi_label = true;
}

static void synthesize(const Architecture *architecture, uint64_t random, int32_t *scratch,
                       Example *example) {
    example->value = (float)random_below(random, 2);
}

const Task RERANKING_TASK = {
    .data = {.name = "reranking",
             .features = FEATURE_TEXT_COLUMNS | FEATURE_LABEL_COLUMN | FEATURE_NAMED_LOSS,
             .default_length = 512,
             .resolve_options = check_loss,
             .columns = &RERANKING_COLUMNS,
             .read_row = reranking_rows_read,
             .encode = encode,
             .ids = &PAIR_IDS,
             .holdout_group = query_of,
             .is_well_formed = is_well_formed,
             .open = queries_open,
             .close = queries_close,
             .set_labels = set_labels},
    .head = &CLASSIFICATION_HEAD,
    .shape_head = shape_head,
    .class_ending = "ForSequenceClassification",
    .recognize = recognize,
    .claims_model = claims_model,
    .scoring = {.output = OUTPUT_SEQUENCE_LOGITS,
                .add = reranking_add_output,
                .score = reranking_score,
                .fields = FIELD_NAMES("score"),
                .put_fields = reranking_put_fields,
                .free_detail = reranking_free_logits},
    .pipeline_tag = "text-ranking",
    .synthesize = synthesize,
};
