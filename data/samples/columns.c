#include "data/samples/columns.h"

#include <stdio.h>

#include "base/containers.h"
#include "data/readers/annotations.h"
#include "data/samples/template.h"

static const char *const ID_NAMES[] = {"id", "qid", "idx", "index", "guid", NULL};

static bool is_among(Slice name, const char *const *names) {
    for (; names && *names; names++)
        if (same_name(name, *names))
            return true;
    return false;
}

/* Returns the first of `names` that the row has, or NULL, and counts how many of them it has. */
static const char *first_present(const Row *row, const char *const *names, int *count) {
    const char *first = NULL;
    *count = 0;
    for (; names && *names; names++)
        if (row_get(row, *names) && (*count)++ == 0)
            first = *names;
    return first;
}

bool row_has_role(const Row *row, const ColumnRole *role) {
    int count;
    return first_present(row, role->names, &count);
}

const TextPair *row_text_pair(const Row *row, const ColumnRules *rules) {
    for (const TextPair *pair = rules->pairs; pair && pair->first; pair++)
        if (row_get(row, pair->first) && row_get(row, pair->second))
            return pair;
    return NULL;
}

char *column_name_copy(const char *name) {
    return name ? xstrdup(name) : NULL;
}

void columns_name_texts(Columns *columns, const char *names) {
    columns->first = column_name_copy(names);
    char *comma = names ? strchr(columns->first, ',') : NULL;
    if (comma) {
        *comma = '\0';
        columns->second = xstrdup(comma + 1);
    }
}

/* The answer may be in several columns, whose names then have commas between them. */
static bool is_listed(const char *names, Slice name) {
    for (const char *at = names; at && *at; at += strspn(at, ",")) {
        const Slice listed = {at, strcspn(at, ",")};
        if (name_compare(listed, name) == 0)
            return true;
        at += listed.length;
    }
    return false;
}

static bool is_taken(const Columns *columns, Slice name) {
    const char *taken[] = {columns->first, columns->second, columns->answer};
    for (int i = 0; i < COUNT_OF(taken); i++)
        if (taken[i] && same_name(name, taken[i]))
            return true;
    return is_listed(columns->answer, name) || template_uses(columns->source_template, name);
}

bool columns_include(const Columns *columns, Slice name) {
    return is_taken(columns, name) || (columns->id && same_name(name, columns->id));
}

bool column_rules_know(const ColumnRules *rules, const DataOptions *options, Slice name) {
    name = slice_trim(name); /* A name may be padded at length, so it is trimmed only once. */
    Columns named = rules->named_by_options(options);
    bool known = is_taken(&named, name) || is_among(name, ID_NAMES) ||
                 is_among(name, rules->first.names) || is_among(name, rules->second.names) ||
                 is_among(name, rules->answer.names);
    columns_free(&named);
    known |= options->id_column && same_name(name, options->id_column);
    for (const TextPair *pair = rules->pairs; pair && pair->first; pair++)
        known |= same_name(name, pair->first) || same_name(name, pair->second);
    return known;
}

static const Json *all_columns(const Row *row) {
    return row_languages(row) ? row_languages(row) : row->fields;
}

/* pandas writes its index under these names. */
static bool is_index(Slice name) {
    return name.length == 0 || slice_starts_with(name, SLICE("Unnamed: ")) ||
           slice_starts_with(name, SLICE("__index_level_"));
}

bool column_is_id(Slice name) {
    return is_index(name) || is_among(name, ID_NAMES);
}

char *columns_describe(const Table *table) {
    if (table->plain.reader)
        return xstrdup("it is plain text, with no header that names columns (set column_names if "
                       "it is a table)");
    char *text = NULL;
    buffer_append(&text, slice_of(table->header.row.context ? "\"context\"" : ""));
    const Json *fields = all_columns(&table->header.row);
    JSON_EACH(field, fields) {
        if (arrlen(text) > 1000) {
            buffer_append(&text, slice_of(", ..."));
            break;
        }
        buffer_append(&text, slice_of(arrlen(text) > 0 ? ", \"" : "\""));
        buffer_append(&text, slice_shorten((Slice){field->key, field->key_length}, 60));
        arrput(text, '"');
    }
    char *sentence = arrlen(text) > 0 ? xformat("its columns are %.*s", (int)arrlen(text), text)
                                      : xstrdup("it has no columns");
    arrfree(text);
    return sentence;
}

/* The state of columns_find. */
typedef struct {
    const Table *table;
    const Row *row;
    const DataOptions *options;
    const ColumnRules *rules;
    Columns *columns;
} ColumnSearch;

/* The columns that are neither an id nor in use. */
typedef struct {
    int count;
    const char *names[2]; /* of the first two */
} OtherColumns;

/* With `only_common`, a column that some rows lack does not count, since it cannot be a text. */
static OtherColumns other_columns(const ColumnSearch *search, bool only_common) {
    const Json *fields = all_columns(search->row);
    const bool is_flat_export = annotations_is_flat_export(search->row);
    const char *id = search->options->id_column;
    const size_t count = only_common && fields == search->row->fields ? search->table->header.common
                                                                      : fields->length;
    OtherColumns others = {0};
    for (size_t i = 0; i < count; i++) {
        const Slice name = {fields->items[i].key, fields->items[i].key_length};
        if (column_is_id(name) || (id && same_name(name, id)) || is_taken(search->columns, name) ||
            (is_flat_export && annotations_is_bookkeeping(name)))
            continue;
        if (others.count < 2)
            others.names[others.count] = name.bytes;
        others.count++;
    }
    return others;
}

static bool may_lack_header(const ColumnSearch *search) {
    if (search->table->guessed_names)
        return true;
    const DataOptions no_names = {.is_known_column = search->options->is_known_column};
    JSON_EACH(field, search->row->fields) {
        if (is_known_column(&no_names, (Slice){field->key, field->key_length}))
            return false;
    }
    return search->table->delimited;
}

static bool reject_column(const ColumnSearch *search, const ColumnRole *role, const char *name,
                          Error *error) {
    const Table *table = search->table;
    char *columns = columns_describe(table);
    if (name)
        table_reject(table, error, "%s is \"%s\", but the file has no such column; %s", role->key,
                     name, columns);
    else
        table_reject(table, error, "cannot tell which column holds the %s; %s; name one with %s%s",
                     role->noun, columns, role->key,
                     may_lack_header(search) ? ", or set column_names if the file has no header"
                                             : "");
    free(columns);
    return false;
}

static bool is_repeated(const Row *row, const char *name) {
    int exact = 0, alike = 0;
    JSON_EACH(field, row->fields) {
        exact += strcmp(field->key, name) == 0;
        alike += same_name((Slice){field->key, field->key_length}, name);
    }
    return exact != 1 && alike > 1;
}

/* If the row has several of the usual names, only the best of all is a clear choice. */
static void take_usual(const ColumnSearch *search, const ColumnRole *role, char **slot) {
    int count;
    const char *name = first_present(search->row, role->names, &count);
    if (!*slot && name && !is_taken(search->columns, slice_of(name)) &&
        (count == 1 || name == role->names[0]))
        *slot = xstrdup(name);
}

/* Makes sure that a column which is `needed` has been chosen, and that a chosen one exists. */
static bool complete(const ColumnSearch *search, const ColumnRole *role, char **slot, bool needed,
                     Error *error) {
    if (needed && !*slot && search->rules->takes_leftover) {
        /* An annotation tool leaves the answer out of a row that nobody labelled. */
        const bool may_be_sparse =
            slot == &search->columns->answer && annotations_is_flat_export(search->row);
        const OtherColumns others = other_columns(search, !may_be_sparse);
        *slot = others.count == 1 ? xstrdup(others.names[0]) : NULL;
    }
    if (!*slot)
        return !needed || reject_column(search, role, NULL, error);
    if (!row_get(search->row, *slot))
        return reject_column(search, role, *slot, error);
    return !search->table->delimited || !is_repeated(search->row, *slot) ||
           table_reject(search->table, error, "two columns are named \"%s\"; rename one", *slot);
}

static void note_doubts(const ColumnSearch *search, Tally *tally) {
    const Columns *columns = search->columns;
    const ColumnRole *role = &search->rules->first;
    const OtherColumns unread = other_columns(search, false);
    if (columns->second)
        (void)snprintf(tally->columns, sizeof tally->columns,
                       "\"%.*s\" and \"%.*s\" are read as a pair of texts; %s chooses otherwise",
                       SLICE_ARG(slice_of(columns->first)), SLICE_ARG(slice_of(columns->second)),
                       role->key);
    else if (unread.count > 0)
        (void)snprintf(tally->columns, sizeof tally->columns,
                       "\"%.*s\" is read as the %s, and \"%.*s\"%s not read; %s chooses otherwise",
                       SLICE_ARG(slice_of(columns->first)), role->noun,
                       SLICE_ARG(slice_of(unread.names[0])),
                       unread.count > 1 ? " and others are" : " is", role->key);
}

static bool has_column(const ColumnSearch *search, const char *name) {
    return name && row_get(search->row, name);
}

static void take_settled(const ColumnSearch *search, const ColumnsRead *settled) {
    Columns *columns = search->columns;
    if (!columns->source_template && !columns->first)
        columns->source_template = column_name_copy(settled->source_template);
    if (!columns->source_template && !columns->first && !columns->second &&
        has_column(search, settled->first) &&
        (!settled->second || has_column(search, settled->second))) {
        columns->first = xstrdup(settled->first);
        columns->second = column_name_copy(settled->second);
    }
    if (!columns->answer && has_column(search, settled->answer))
        columns->answer = xstrdup(settled->answer);
}

/* A split may call its columns by other names than the first split did, but a model that learned
 * from pairs must be given pairs. */
static bool check_against_settled(const ColumnSearch *search, const ColumnsRead *settled,
                                  const char *origin, Tally *tally, Error *error) {
    const Columns *columns = search->columns;
    if (!settled->first || !columns->first || search->table->plain.reader)
        return !settled->second || !search->table->plain.reader ||
               table_reject(search->table, error,
                            "%s has two texts in each row, but this one is plain "
                            "text; give it the columns \"%s\" and \"%s\"",
                            origin, settled->first, settled->second);
    if (!settled->second != !columns->second) {
        char *listed = columns_describe(search->table);
        table_reject(search->table, error,
                     "%s is read from \"%s\"%s%s%s, and this one must be too; %s", origin,
                     settled->first, settled->second ? " and \"" : " alone",
                     settled->second ? settled->second : "", settled->second ? "\"" : "", listed);
        free(listed);
        return false;
    }
    const char *const pairs[][2] = {{columns->answer, settled->answer},
                                    {columns->second, settled->second},
                                    {columns->first, settled->first}};
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (pairs[i][0] && pairs[i][1] && !same_name(slice_of(pairs[i][0]), pairs[i][1]))
            (void)snprintf(tally->columns, sizeof tally->columns,
                           "\"%.*s\" is read in the place of \"%.*s\", which %s has",
                           SLICE_ARG(slice_of(pairs[i][0])), SLICE_ARG(slice_of(pairs[i][1])),
                           origin);
    return true;
}

static bool check_template(const ColumnSearch *search, Error *error) {
    const char *pattern = search->columns->source_template;
    Slice rest = slice_of(pattern);
    bool ok = true;
    for (TemplatePart part; ok && template_take(&rest, &part);) {
        if (!part.is_column)
            continue;
        char *name = xstrndup(part.text.bytes, part.text.length);
        if (!has_column(search, name)) {
            char *listed = columns_describe(search->table);
            ok = table_reject(search->table, error,
                              "source_template is \"%s\", but the file has no column \"%s\"; %s",
                              pattern, name, listed);
            free(listed);
        }
        free(name);
    }
    return ok;
}

static bool complete_texts(const ColumnSearch *search, bool needs_answer, Error *error) {
    const ColumnRules *rules = search->rules;
    Columns *columns = search->columns;
    if (columns->source_template)
        return check_template(search, error);
    /* Two columns beside the label are a pair of texts, as run_glue.py takes them. */
    if (rules->pairs && !columns->first && (columns->answer || !needs_answer)) {
        const OtherColumns others = other_columns(search, true);
        if (others.count == 2) {
            columns->first = xstrdup(others.names[0]);
            columns->second = xstrdup(others.names[1]);
        }
    }
    const bool needs_second = rules->second.names;
    return complete(search, &rules->first, &columns->first, true, error) &&
           complete(search, needs_second ? &rules->second : &rules->first, &columns->second,
                    needs_second, error);
}

/* id_column is mostly meant for a test file, so the training file need not have that column. */
static bool complete_id(const ColumnSearch *search, bool is_training_file, Error *error) {
    static const ColumnRole ID_ROLE = {"id", "id_column", ID_NAMES};
    const char *named = search->options->id_column;
    char **id = &search->columns->id;
    int count;
    if (named && (!is_training_file || has_column(search, named))) {
        free(*id);
        *id = xstrdup(named);
        return complete(search, &ID_ROLE, id, false, error);
    }
    if (!*id)
        *id = column_name_copy(first_present(search->row, ID_NAMES, &count));
    return true;
}

bool columns_find(const Table *table, const DataSpec *spec, Split split, Columns *columns,
                  Tally *tally, Error *error) {
    const ColumnRules *rules = spec->task->columns;
    const Row *row = &table->header.row;
    const ColumnSearch search = {table, row, &spec->options, rules, columns};
    const bool needs_answer = split != SPLIT_TEST && rules->answer.names;
    const bool is_training_file =
        split == SPLIT_TRAIN || (split == SPLIT_VALIDATION && spec_holds_out(spec));
    *columns = rules->named_by_options(&spec->options);
    take_settled(&search, &spec->settled_columns);

    const bool had_answer = columns->answer;
    if (rules->add_implied)
        rules->add_implied(&spec->options, row, columns);
    const bool answer_is_implied = columns->answer && !had_answer;
    const TextPair *pair = row_text_pair(row, rules);
    if (pair && !columns->first) {
        columns->first = xstrdup(pair->first);
        columns->second = xstrdup(pair->second);
    }
    const bool texts_are_certain = columns->first || columns->source_template;

    if (!columns->source_template)
        take_usual(&search, &rules->first, &columns->first);
    take_usual(&search, &rules->second, &columns->second);
    take_usual(&search, &rules->answer, &columns->answer);
    if (!needs_answer && !answer_is_implied && !has_column(&search, columns->answer)) {
        free(columns->answer);
        columns->answer = NULL;
    }
    if (!complete_id(&search, is_training_file, error) ||
        !complete_texts(&search, needs_answer, error) ||
        !(answer_is_implied ||
          complete(&search, &rules->answer, &columns->answer, needs_answer, error)))
        return false;
    if (rules->warns_of_unread && !texts_are_certain)
        note_doubts(&search, tally);
    if (split == SPLIT_TEST && rules->tests_single_texts)
        return true;
    const char *origin =
        spec->ignores_answers ? "the model's training file" : "the run's first file";
    return check_against_settled(&search, &spec->settled_columns, origin, tally, error);
}

void columns_free(Columns *columns) {
    free(columns->id);
    free(columns->first);
    free(columns->second);
    free(columns->answer);
    free(columns->source_template);
    *columns = (Columns){0};
}
