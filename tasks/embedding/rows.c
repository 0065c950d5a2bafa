#include "tasks/embedding/rows.h"

#include <strings.h>

#include "base/containers.h"
#include "data/dataset.h"
#include "data/samples/own_ids.h"
#include "tasks/list_field.h"

enum { TALLY_MORE_POSITIVES = TALLY_OF_TASK, TALLY_POSITIVE_AS_NEGATIVE, TALLY_UNREAD_COLUMN };

const char *const EMBEDDING_TALLY_SUBJECTS[] = {
    "rows with several positives, of which only the first is used; give each a row of its own",
    "hard negatives left out because they equal their row's positive",
    ("columns of text that are not read; to use them as hard negatives, list all the texts' "
     "columns in text_column_names"),
};

/* ---- Columns ---- */

static const ColumnRole ANCHOR = {"anchor", "text_column_names",
                                  COLUMN_NAMES("anchor", "query", "question", "sent0")};
static const ColumnRole POSITIVE = {
    "positive", "text_column_names",
    COLUMN_NAMES("positive", "pos", "positives", "positive_passage", "positive_1")};
static const ColumnRole SCORE = {
    "score", "label_column_name",
    COLUMN_NAMES("score", "similarity", "similarity_score", "relatedness_score", "label")};

/* Takes the next name from a list with commas between, for the caller to free; NULL at its end. */
static char *take_name(const char **names) {
    if (!*names || !**names)
        return NULL;
    const size_t length = strcspn(*names, ",");
    const Slice name = slice_trim((Slice){*names, length});
    *names += length + ((*names)[length] == ',');
    return xstrndup(name.bytes, name.length);
}

static Columns named_columns(const DataOptions *options) {
    const char *names = options_text_columns(options);
    Columns columns = {.answer = column_name_copy(options->label_column)};
    columns.first = take_name(&names);
    columns.second = take_name(&names);
    return columns;
}

static char *copy_present(const Row *row, const ColumnRole *role) {
    const char *const *name = role->names;
    while (*name && !row_get(row, *name))
        name++;
    return column_name_copy(*name);
}

bool embedding_has_own_columns(const Row *row) {
    return row_has_role(row, &ANCHOR) && row_has_role(row, &POSITIVE);
}

static void add_implied(const DataOptions *options, const Row *header, Columns *columns) {
    if (!columns->first && embedding_has_own_columns(header)) {
        columns->first = copy_present(header, &ANCHOR);
        columns->second = copy_present(header, &POSITIVE);
    }
    if (!columns->answer)
        columns->answer = copy_present(header, &SCORE);
}

const ColumnRules EMBEDDING_COLUMNS = {
    .first = {"text", "text_column_names",
              COLUMN_NAMES("text", "sentence", "anchor", "query", "document", "passage")},
    .named_by_options = named_columns,
    .pairs = (const TextPair[]){{"anchor", "positive"},
                                {"query", "positive"},
                                {"sentence1", "sentence2"},
                                {"text_a", "text_b"},
                                {"sent0", "sent1"},
                                {"question", "context"},
                                {"query", "passage"},
                                {"query", "document"},
                                {"query", "answer"},
                                {"question", "answer"},
                                {0}},
    .add_implied = add_implied,
    .takes_leftover = true,
    .tests_single_texts = true,
};

/* "negative", "neg", "hard_negatives", "negative_2" and the like. */
static bool names_negatives(const char *name) {
    if (strncasecmp(name, "hard_", 5) == 0)
        name += 5;
    size_t length = strlen(name);
    while (length > 0 && strchr("0123456789_ -", name[length - 1]))
        length--;
    const Slice stem = slice_trim((Slice){name, length});
    return slice_is_word(stem, "neg") || slice_is_word(stem, "negative") ||
           slice_is_word(stem, "negatives") || slice_is_word(stem, "negative_passage");
}

/* ---- Rows ---- */

/* A sample's `answers` are its score, which is empty if it has none, and then its negatives. */

static bool read_score(SampleReader *reader, Sample *sample, Error *error) {
    const char *column = reader->spec->ignores_answers ? NULL : reader->columns.answer;
    Slice text = slice_of("");
    if (column && row_get(&reader->table->row, column) &&
        !samples_read_text(reader, column, &text, error))
        return false;
    text = slice_trim(text);
    if (slice_is_word(text, "true") || slice_is_word(text, "false"))
        text = slice_of(slice_is_word(text, "true") ? "1" : "0");
    sample->answered = text.length > 0 && !slice_is_word(text, "nan");
    for (size_t i = 0; sample->answered && i < text.length; i++)
        arrput(reader->answers,
               (char)(reader->table->decimal_comma && text.bytes[i] == ',' ? '.' : text.bytes[i]));
    double score;
    if (sample->answered && !slice_to_number(buffer_slice(reader->answers), &score))
        return table_reject(reader->table, error,
                            "\"%s\" must be a number that says how alike the texts are, not "
                            "\"%.*s\"; correct it, or remove the column",
                            column, SLICE_ARG(text));
    list_close_item(&reader->answers);
    return true;
}

/* Replaces a list with the texts of a field. pandas writes a list into a CSV cell as ['a', 'b'],
 * but a cell such as [1] is more likely a text. */
static bool read_texts(const SampleReader *reader, const Json *field, char **list, Error *error) {
    const char *cell = json_text(field);
    const bool is_list =
        field_is_list(field) && (!cell || (cell[0] == '[' && strchr("'\"]", cell[1])));
    Slice text;
    arrsetlen(*list, 0);
    if (is_list ? field_append_items(field, list) < 0 : !field_text(field, &text))
        return table_reject(reader->table, error, "\"%.80s\" must be text or a list of texts",
                            field->key);
    if (!is_list)
        list_append(list, text);
    return true;
}

static bool read_positive(SampleReader *reader, Sample *sample, Error *error) {
    const char *column = reader->columns.second;
    const Json *field = row_get(&reader->table->row, column);
    if (!field || field == reader->table->row.context)
        return samples_read_text(reader, column, &sample->second, error);
    if (!read_texts(reader, field, &reader->source, error))
        return false;
    Slice rest = buffer_slice(reader->source);
    if (!list_take(&rest, &sample->second))
        sample->second = slice_of("");
    if (rest.length > 0)
        tally_line(reader->tally, (TallyKind)TALLY_MORE_POSITIVES, sample->line);
    return true;
}

static bool add_negatives(SampleReader *reader, const Sample *sample, const Json *field,
                          Error *error) {
    char *list = NULL;
    bool ok = read_texts(reader, field, &list, error);
    for (Slice rest = buffer_slice(list), text; ok && list_take(&rest, &text);) {
        if (slice_trim(text).length == 0)
            continue;
        if (sample->answered)
            ok = table_reject(reader->table, error,
                              "a row cannot have both a score and hard negatives; remove \"%s\" "
                              "or \"%.80s\"",
                              reader->columns.answer, field->key);
        else if (slice_equal(text, sample->second))
            tally_line(reader->tally, (TallyKind)TALLY_POSITIVE_AS_NEGATIVE, sample->line);
        else
            list_append(&reader->answers, text);
    }
    arrfree(list);
    return ok;
}

static bool read_named_negatives(SampleReader *reader, const Sample *sample, const char *names,
                                 Error *error) {
    free(take_name(&names));
    free(take_name(&names));
    bool ok = true;
    for (char *name; ok && (name = take_name(&names)); free(name)) {
        const Json *value = row_get(&reader->table->row, name);
        if (value)
            ok = add_negatives(reader, sample, value, error);
        else if (reader->split == SPLIT_TRAIN && reader->table->number == 0)
            ok =
                table_reject(reader->table, error,
                             "text_column_names has \"%s\", but the file has no such column", name);
    }
    return ok;
}

/* sentence-transformers would take any further column as negatives, so one that holds sentences is
 * not passed over in silence. */
static void note_if_unread(SampleReader *reader, const Json *field) {
    const Slice name = {field->key, field->key_length};
    if (reader->table->number > 0)
        return;
    const char *text = json_text(row_get(&reader->table->header.row, field->key));
    if (text && strchr(text, ' ') && !same_name(name, reader->columns.first) &&
        !same_name(name, reader->columns.second))
        tally_text(reader->tally, (TallyKind)TALLY_UNREAD_COLUMN, name);
}

static bool read_negatives(SampleReader *reader, const Sample *sample, Error *error) {
    const char *names = options_text_columns(&reader->spec->options);
    if (names)
        return read_named_negatives(reader, sample, names, error);
    JSON_EACH(field, reader->table->row.fields) {
        if (!names_negatives(field->key))
            note_if_unread(reader, field);
        else if (!add_negatives(reader, sample, row_value(&reader->table->row, field), error))
            return false;
    }
    return true;
}

bool embedding_read_row(SampleReader *reader, Sample *sample, Error *error) {
    const Columns *columns = &reader->columns;
    const bool is_test = reader->split == SPLIT_TEST;
    if (!samples_read_text(reader, columns->first, &sample->first, error))
        return false;
    if (!columns->second)
        return is_test || table_reject(reader->table, error,
                                       "embeddings are trained and scored on pairs of texts, but "
                                       "only \"%s\" is read; name two columns or more in "
                                       "text_column_names",
                                       columns->first);
    if (!read_score(reader, sample, error) || !read_positive(reader, sample, error) ||
        (!reader->spec->ignores_answers && !read_negatives(reader, sample, error)))
        return false;
    /* Half a pair teaches nothing, so the row is counted among those with no text. */
    if (!is_test && (!slice_trim(sample->first).length || !slice_trim(sample->second).length))
        sample->first = sample->second = slice_of("");
    return true;
}

/* Negatives and scores come with queries that may have many rows. In plain pairs it is rather the
 * document that many queries share. */
Slice embedding_holdout_group(const Sample *sample) {
    return sample->answers.length > 1 ? sample->first : sample->second;
}

/* ---- Records ---- */

/* stb_ds arrays of all that a record's example points to. */
typedef struct {
    int32_t *ids, *starts, *prompt_lengths;
} Texts;

static void add_text(RecordBuilder *builder, const Sample *sample, const char *prompt, Slice text,
                     Texts *texts) {
    int64_t prompt_length = 0;
    if (prompt && *prompt) {
        builder_tokenize(builder, slice_of(prompt), &builder->second);
        prompt_length =
            tokenizer_vocabulary(builder->spec->tokenizer)->before.count + arrlen(builder->second);
        arrsetlen(builder->text, 0);
        buffer_append(&builder->text, slice_of(prompt));
        buffer_append(&builder->text, text);
        text = buffer_slice(builder->text);
    }
    Record alone = {0};
    builder_set_text(builder, sample, text, builder->spec->options.max_seq_length, &alone);
    const int32_t length = alone.example.length;
    arrput(texts->starts, (int32_t)arrlen(texts->ids));
    arrput(texts->prompt_lengths, (int32_t)min64(prompt_length, length - 1));
    memcpy(arraddnptr(texts->ids, (size_t)length), alone.example.ids,
           (size_t)length * sizeof *texts->ids);
}

void embedding_encode(RecordBuilder *builder, const Sample *sample) {
    const DataOptions *options = &builder->spec->options;
    const bool is_pair = sample->second.bytes;
    const char *query = is_pair && options->query_prompt ? options->query_prompt : options->prompt;
    const char *document = options->document_prompt ? options->document_prompt : options->prompt;
    Texts texts = {0};
    Slice negatives = sample->answers, score = {0};
    add_text(builder, sample, query, sample->first, &texts);
    if (is_pair && list_take(&negatives, &score))
        add_text(builder, sample, document, sample->second, &texts);
    for (Slice negative; list_take(&negatives, &negative);)
        add_text(builder, sample, document, negative, &texts);

    /* The score keeps the byte that ends it, and so is a list of one item. */
    builder_add(builder, &(Record){.example = {.length = (int32_t)arrlen(texts.ids),
                                               .ids = texts.ids,
                                               .text_count = (int32_t)arrlen(texts.starts),
                                               .text_starts = texts.starts,
                                               .prompt_lengths = texts.prompt_lengths},
                                   .id = sample->id,
                                   .answered = true,
                                   .answers = {score.bytes, score.length + (score.length > 0)}});
    arrfree(texts.ids);
    arrfree(texts.starts);
    arrfree(texts.prompt_lengths);
}

bool embedding_score(const Record *record, double *score) {
    return record->answers.length > 0 && slice_to_number(list_first(record->answers), score);
}

bool embedding_is_well_formed(const Record *record) {
    const Example *example = &record->example;
    double score;
    if (example->text_count < 1 || !example->text_starts || example->text_starts[0] != 0 ||
        example->types || record->continues ||
        (record->answers.length > 0 &&
         (!embedding_score(record, &score) || example->text_count != 2)))
        return false;
    for (int32_t i = 0; i < example->text_count; i++)
        if (example->prompt_lengths[i] < 0 ||
            example->prompt_lengths[i] >= example_text(example, i).length)
            return false;
    return true;
}

/* ---- The user's own ids ---- */

static bool read_text_starts(IdReader *reader, Record *record, Error *error) {
    const Row *row = &reader->table->row;
    Example *example = &record->example;
    arrsetlen(reader->masked, 0);
    if (!row_get(row, "text_starts"))
        arrput(reader->masked, 0);
    else if (!own_ids_read_list(reader, "text_starts", example->length, false, &reader->masked,
                                error))
        return false;
    arrsetlen(reader->targets, 0);
    if (row_get(row, "prompt_lengths") &&
        !own_ids_read_list(reader, "prompt_lengths", example->length, false, &reader->targets,
                           error))
        return false;
    while (arrlen(reader->targets) < arrlen(reader->masked))
        arrput(reader->targets, 0);

    Slice score;
    arrsetlen(reader->label, 0);
    if (field_text(row_get(row, "score"), &score) && score.length > 0)
        list_append(&reader->label, score);
    example->text_count = (int32_t)arrlen(reader->masked);
    example->text_starts = reader->masked;
    example->prompt_lengths = reader->targets;
    record->answers = buffer_slice(reader->label);
    record->answered = true;
    return (record_is_sound(record) && embedding_is_well_formed(record)) ||
           table_reject(reader->table, error,
                        "\"text_starts\" must rise from 0, each of \"prompt_lengths\" must be "
                        "below the length of its text, and only a pair may have a \"score\"");
}

static void print_text_starts(JsonWriter *out, const Dataset *dataset, const Record *record) {
    const Example *example = &record->example;
    double score;
    own_ids_print_list(out, "text_starts", example->text_starts, example->text_count);
    own_ids_print_list(out, "prompt_lengths", example->prompt_lengths, example->text_count);
    if (embedding_score(record, &score))
        json_put_double(out, "score", score);
}

const IdFormat EMBEDDING_IDS = {"\"text_starts\"", read_text_starts, print_text_starts};

/* ---- Surveys ---- */

static void survey_token_file(const char *path, FileSurvey *survey) {
    TokenFile file;
    if (!token_file_open(&file, path, &(Error){0}))
        return;
    for (int64_t i = 0; i < file.count; i++) {
        const Record record = token_file_scan(&file, i);
        survey->most_texts = (int32_t)max64(survey->most_texts, record.example.text_count);
        survey->has_scores |= record.answers.length > 0;
    }
    token_file_close(&file);
}

static void survey_own_ids(Table *table, FileSurvey *survey) {
    do {
        const Json *starts = row_get(&table->row, "text_starts");
        if (json_is(starts, JSON_ARRAY))
            survey->most_texts = (int32_t)max64(survey->most_texts, (int64_t)starts->length);
        survey->has_scores |= row_get(&table->row, "score") != NULL;
    } while (table_advance(table, &(Error){0}) == READ_ONE);
}

static void survey_texts(Table *table, const DataSpec *spec, Split split, Tally *tally,
                         FileSurvey *survey) {
    SampleReader reader;
    Sample sample;
    Error error;
    if (samples_open(&reader, table, spec, split, tally, &error)) {
        survey->has_scores = reader.columns.answer;
        /* Scored rows have no negatives, so they need not be read. */
        while (!survey->has_scores && samples_next(&reader, &sample, &error) == READ_ONE) {
            int32_t texts = 1;
            for (Slice item; list_take(&sample.answers, &item);)
                texts++;
            survey->most_texts = (int32_t)max64(survey->most_texts, texts);
        }
    }
    samples_close(&reader);
}

FileSurvey embedding_survey(const DataSpec *spec, Split split) {
    const char *path = spec->options.files[split];
    FileSurvey survey = {.most_texts = 2};
    if (is_token_file(path)) {
        survey_token_file(path, &survey);
        return survey;
    }
    Table table;
    Tally unused = {0};
    const int flags = split == SPLIT_TEST ? TABLE_TEST_FILE : 0;
    if (table_open(&table, path, &spec->options, flags, &unused, &(Error){0})) {
        if (holds_own_ids(&table.row))
            survey_own_ids(&table, &survey);
        else
            survey_texts(&table, spec, split, &unused, &survey);
    }
    table_close(&table);
    return survey;
}
