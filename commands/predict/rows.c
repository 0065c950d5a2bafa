#include "commands/predict/rows.h"

#include "base/containers.h"
#include "base/log.h"
#include "commands/predict/kept_columns.h"
#include "data/samples/template.h"

typedef struct {
    Input *input;
    Predictor *predictor;
    DataSpec spec;
    char *one_column_template;
    SampleReader reader;
    KeptColumns kept;
    bool warned[TALLY_KINDS];
} Reading;

/* ---- Which columns are read ---- */

/* A template of one column can take a bare text in that column's place. Returns it with `column`
 * as that name, or NULL if it has several. The caller frees it. */
static char *template_for_bare_text(const char *pattern, const char *column) {
    Slice rest = slice_of(pattern), name = {0};
    for (TemplatePart part; template_take(&rest, &part);) {
        if (part.is_column && name.bytes)
            return NULL;
        name = part.is_column ? part.text : name;
    }
    return name.bytes ? xformat("%.*s%s%s", (int)(name.bytes - pattern), pattern, column,
                                name.bytes + name.length)
                      : NULL;
}

/* For flags and plain lines, which have texts and no columns of their own. */
static void settle_on_texts(Reading *reading, const char *first, const char *second) {
    ColumnsRead *settled = &reading->spec.settled_columns;
    DataOptions *options = &reading->spec.options;
    const char *pattern =
        options->source_template ? options->source_template : settled->source_template;
    reading->one_column_template = pattern ? template_for_bare_text(pattern, first) : NULL;
    if (pattern && !reading->one_column_template)
        log_warning("the model's sources have the form \"%s\", so each text must have it too",
                    pattern);
    options->source_template = NULL;
    *settled = (ColumnsRead){first, second, NULL, reading->one_column_template};
}

static bool check_text_flags(const DataSpec *spec, const Arguments *arguments, Error *error) {
    const ColumnRules *rules = spec->task->columns;
    const ColumnsRead *trained = &spec->settled_columns;
    const bool is_fixed = trained->first && !rules->tests_single_texts;
    const bool needs_two = rules->second.names || (is_fixed && trained->second);
    const bool takes_two = needs_two || (rules->pairs && !is_fixed);
    if (needs_two && !arguments->second.name)
        return input_error(error, "this model reads two texts, so --%s is not enough; add --%s",
                           arguments->first.name,
                           rules->second.names ? rules->second.names[0] : "text_pair");
    return takes_two || !arguments->second.name ||
           input_error(error, "this model reads one text, so it cannot take --%s beside --%s",
                       arguments->second.name, arguments->first.name);
}

static bool choose_columns(Reading *reading, const Arguments *arguments, const TaskConfig *trained,
                           Error *error) {
    Input *input = reading->input;
    DataSpec *spec = &reading->spec;
    spec->settled_columns = trained->columns;
    if (arguments->first.name && !check_text_flags(spec, arguments, error))
        return false;
    if (arguments->first.name)
        settle_on_texts(reading, arguments->first.name, arguments->second.name);
    else if (input->table.plain.reader && !trained->columns.second)
        settle_on_texts(reading, "text", NULL);
    if (!spec->options.id_column && trained->id_column &&
        row_get(&input->table.header.row, trained->id_column))
        spec->options.id_column = trained->id_column;
    if (!samples_open(&reading->reader, &input->table, spec, SPLIT_TEST, &input->tally, error))
        return false;
    if (input->tally.columns[0])
        log_warning("%s: %s", input->name, input->tally.columns);
    reading->kept = (KeptColumns){.id_column = reading->reader.columns.id,
                                  .fields = reading->predictor->run->task->scoring.fields};
    return kept_columns_choose(&reading->kept, arguments->keep_columns, &input->table,
                               input->pipe && input->table.json, error);
}

/* ---- Rows of text ---- */

/* Warns of what has been counted since the last time. A pipe may never end, so each kind is also
 * mentioned at the first pause after it occurs. */
static void warn(Reading *reading, bool is_last) {
    Tally *tally = &reading->input->tally, *of_builder = &reading->predictor->builder.tally;
    tally_merge(tally, of_builder);
    *of_builder = (Tally){0};
    for (TallyKind kind = 0; kind < TALLY_KINDS; kind++) {
        const bool waits = reading->warned[kind] && !is_last && !reading->input->is_typed;
        char *warning = waits ? NULL : tally_describe(tally, kind);
        if (!warning)
            continue;
        log_warning("%s: %s", reading->input->name, warning);
        free(warning);
        tally->kinds[kind].count = 0;
        reading->warned[kind] = true;
    }
}

static bool answer_before_waiting(void *context, Error *error) {
    Reading *reading = context;
    warn(reading, false);
    return predictor_answer(reading->predictor, error);
}

static void add_bad_row(Reading *reading, char *kept, Error *fault) {
    enum { MOST_SHOWN = 5 };
    const Table *table = &reading->input->table;
    char *id = NULL;
    if (!read_row_id(table, reading->reader.columns.id, &id, &(Error){0}))
        ASSERT(read_row_id(table, NULL, &id, fault));
    input_rename_in(reading->input, fault);
    if (reading->predictor->bad_rows < MOST_SHOWN)
        log_warning("%s", fault->message);
    predictor_add_bad_row(reading->predictor, buffer_slice(id), kept, fault->message);
    arrfree(id);
}

static void add_current_row(Reading *reading) {
    const Row *row = &reading->input->table.row;
    Sample sample;
    Error fault;
    if (row->fault)
        input_error(&fault, "%s", row->fault);
    const bool is_good = !row->fault && samples_read_current(&reading->reader, &sample, &fault);
    char *kept = kept_columns_of_row(&reading->kept, row);
    if (is_good)
        predictor_add_sample(reading->predictor, &sample, kept);
    else
        add_bad_row(reading, kept, &fault);
}

static bool predict_table(Reading *reading, Error *error) {
    Input *input = reading->input;
    Predictor *predictor = reading->predictor;
    if (!reading->spec.tokenizer)
        return input_error(
            error, "the model has no tokenizer; name one with tokenizer_name, or give token ids");
    if (input->pipe)
        pipe_before_waiting(input->pipe, answer_before_waiting, reading);
    for (ReadResult result = READ_ONE; result != READ_END;
         result = table_advance(&input->table, error)) {
        if (result == READ_ERROR)
            return false;
        add_current_row(reading);
        if (predictor->rows == reading->spec.options.max_samples[SPLIT_TEST])
            return true;
        if (predictor_is_full(predictor) && !predictor_answer(predictor, error))
            return false;
    }
    return !input->pipe || pipe_check_drained(input->pipe, error);
}

/* ---- Rows of tokens ---- */

/* These go through a token file, as in a run, because that checks every id against the model. */
static bool predict_tokens(Reading *reading, Error *error) {
    reading->spec.options.files[SPLIT_TEST] = reading->input->source;
    Dataset *tokens = dataset_open(&reading->spec, SPLIT_TEST, NULL, error);
    bool ok = tokens;
    for (int64_t i = 0; ok && i < dataset_info(tokens)->count; i++) {
        const Record record = token_file_scan(&tokens->file, i);
        if (!record.continues && predictor_is_full(reading->predictor))
            ok = predictor_answer(reading->predictor, error);
        predictor_add_record(reading->predictor, record);
    }
    dataset_close(tokens);
    return ok;
}

bool rows_predict(Input *input, const Arguments *arguments, const TaskConfig *trained,
                  Predictor *predictor, Error *error) {
    if (input->is_empty)
        return true;
    if (input->holds_tokens && arguments->keep_columns)
        return input_error(
            error,
            "%s holds token ids, of whose rows only the id can be kept; leave out keep_columns",
            input->name);
    Reading reading = {
        .input = input, .predictor = predictor, .spec = predictor->run->datasets[SPLIT_TEST]->spec};
    bool ok = input->holds_tokens ? predict_tokens(&reading, error)
                                  : choose_columns(&reading, arguments, trained, error) &&
                                        predict_table(&reading, error);
    ok = predictor_answer(predictor, ok ? error : &(Error){0}) && ok;
    warn(&reading, true);
    kept_columns_free(&reading.kept);
    samples_close(&reading.reader);
    free(reading.one_column_template);
    return ok;
}
