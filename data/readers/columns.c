#include "data/readers/columns.h"

#include <stdio.h>

#include "base/containers.h"

/* Names in order of preference; each list ends in NULL. */
typedef const char *const *Names;
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    const char *noun, *option;
    Names names;
} Role;

static const Role id_role = {"id", NULL, NAMES("id", "qid", "idx", "index", "guid")};
static const Role corpus_role = {"text", "text_column_names", NAMES("text", "content", "sentence")};

/* The roles of Columns.first, .second and .answer. */
static const Role roles[][3] = {
    [TASK_QA] = {{"question", "question_column", NAMES("question", "query")},
                 {"context", "context_column", NAMES("context", "passage", "paragraph")},
                 {"answers", "answer_column", NAMES("answers", "answer", "answer_text")}},
    [TASK_SEQ2SEQ] = {{"source", "source_column",
                       NAMES("source", "source_text", "src", "input", "inputs", "input_text",
                             "text", "article", "document", "dialogue", "prompt", "question")},
                      {0},
                      {"target", "target_column",
                       NAMES("target", "target_text", "tgt", "output", "targets", "summary",
                             "highlights", "completion", "answer")}},
    [TASK_CLASSIFICATION] =
        {{"text", "text_column_names",
          NAMES("text", "sentence", "text_a", "sentence1", "review", "content")},
         {0},
         {"label", "label_column_name",
          NAMES("label", "labels", "gold_label", "is_duplicate", "class", "category", "sentiment",
                "target", "score", "Quality")}},
};

static const char *const text_pairs[][2] = {
    {"sentence1", "sentence2"}, {"text_a", "text_b"},       {"text1", "text2"},
    {"premise", "hypothesis"},  {"question1", "question2"}, {"question", "sentence"},
    {"question", "passage"},    {"#1 String", "#2 String"},
};

static const Role *role_of(TaskKind task, int column) {
    static const Role none;
    if (task == TASK_MLM || task == TASK_SPAN_CORRUPTION)
        return column == 0 ? &corpus_role : &none;
    return &roles[task][column];
}

static bool is_among(Slice name, Names names) {
    for (; names && *names; names++)
        if (same_name(name, *names))
            return true;
    return false;
}

/* The first of the role's names that the row has, or NULL; and how many it has. */
static const char *usual_name(const Row *row, const Role *role, int *count) {
    const char *first = NULL;
    *count = 0;
    for (Names name = role->names; name && *name; name++)
        if (row_get(row, *name) && (*count)++ == 0)
            first = *name;
    return first;
}

static const char *const *usual_pair(const Row *row) {
    for (int i = 0; i < COUNT_OF(text_pairs); i++)
        if (row_get(row, text_pairs[i][0]) && row_get(row, text_pairs[i][1]))
            return text_pairs[i];
    return NULL;
}

bool has_usual_columns(const Row *row, TaskKind task) {
    int found[3];
    for (int i = 0; i < 3; i++)
        if (!role_of(task, i)->names || usual_name(row, role_of(task, i), &found[i]))
            found[i] = 1;
    if (task == TASK_CLASSIFICATION && usual_pair(row))
        found[0] = 1;
    return found[0] && found[1] && (found[2] || task == TASK_QA);
}

static char *copy(const char *name) {
    return name ? xstrdup(name) : NULL;
}

static Columns named_columns(const DataOptions *options, TaskKind task) {
    if (task == TASK_QA)
        return (Columns){NULL, copy(options->question_column), copy(options->context_column),
                         copy(options->answer_column)};
    const char *texts = options->text_columns ? options->text_columns : options->source_column;
    if (task == TASK_SEQ2SEQ)
        return (Columns){NULL, copy(texts), NULL, copy(options->target_column)};
    Columns columns = {.first = copy(texts)};
    char *comma = columns.first ? strchr(columns.first, ',') : NULL;
    if (task == TASK_CLASSIFICATION) {
        columns.answer = copy(options->label_column);
        if (comma) {
            *comma = '\0';
            columns.second = copy(comma + 1);
        }
    }
    return columns;
}

static bool is_taken(const Columns *columns, Slice name) {
    const char *taken[] = {columns->first, columns->second, columns->answer};
    for (int i = 0; i < COUNT_OF(taken); i++)
        if (taken[i] && same_name(name, taken[i]))
            return true;
    return false;
}

bool is_known_column(const DataOptions *options, Slice name) {
    name = slice_trim(name); /* once, not at each comparison */
    bool known = is_among(name, id_role.names);
    for (TaskKind task = TASK_QA; task <= TASK_CLASSIFICATION && !known; task++) {
        Columns named = named_columns(options, task);
        known = is_taken(&named, name);
        columns_free(&named);
        for (int i = 0; i < 3; i++)
            known |= is_among(name, role_of(task, i)->names);
    }
    for (int i = 0; i < COUNT_OF(text_pairs); i++)
        known |= same_name(name, text_pairs[i][0]) || same_name(name, text_pairs[i][1]);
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

/* Counts the columns that are neither an id nor in use, and gives the first two. */
static int other_columns(const Row *row, const Columns *columns, const char *others[2]) {
    int count = 0;
    const Json *fields = all_columns(row);
    JSON_EACH(field, fields) {
        Slice name = {field->key, field->key_length};
        if (is_index(name) || is_among(name, id_role.names) || is_taken(columns, name))
            continue;
        if (count < 2)
            others[count] = field->key;
        count++;
    }
    return count;
}

char *columns_describe(const Table *table) {
    if (table->plain.reader)
        return xstrdup("it is plain text, with no header that names columns");
    char *text = NULL;
    buffer_append(&text, slice_of(table->row.context ? "\"context\"" : ""));
    const Json *fields = all_columns(&table->row);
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

static bool may_lack_header(const Table *table) {
    JSON_EACH(field, table->row.fields) {
        if (is_known_column(&(DataOptions){0}, (Slice){field->key, field->key_length}))
            return false;
    }
    return table->delimited;
}

static bool reject_column(const Table *table, const Role *role, const char *name, Error *error) {
    char *columns = columns_describe(table);
    if (name)
        table_reject(table, error, "%s is \"%s\", but the file has no such column; %s",
                     role->option, name, columns);
    else
        table_reject(table, error, "cannot tell which column holds the %s; %s; name one with %s%s",
                     role->noun, columns, role->option,
                     may_lack_header(table) ? ", or add a header if the file has none" : "");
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

bool columns_find(const Table *table, const DataOptions *options, TaskKind task, bool needs_answer,
                  Columns *columns, Error *error) {
    const Row *row = &table->row;
    *columns = named_columns(options, task);
    char **slots[] = {&columns->first, &columns->second, &columns->answer};
    const char *const *pair = task == TASK_CLASSIFICATION ? usual_pair(row) : NULL;
    if (pair && !columns->first) {
        columns->first = copy(pair[0]);
        columns->second = copy(pair[1]);
    }

    int count;
    columns->id = copy(usual_name(row, &id_role, &count));
    for (int i = 0; i < 3; i++) {
        const char *name = usual_name(row, role_of(task, i), &count);
        /* Of several candidates, only the role's own name is a clear choice. */
        if (!*slots[i] && name && !is_taken(columns, slice_of(name)) &&
            (count == 1 || name == role_of(task, i)->names[0]))
            *slots[i] = copy(name);
    }
    if (task == TASK_QA && !columns->answer && (row->context || row_get(row, "is_impossible")))
        columns->answer = copy("answers");
    else if (columns->answer && !needs_answer && !row_get(row, columns->answer)) {
        free(columns->answer);
        columns->answer = NULL;
    }

    const char *others[2];
    if (task == TASK_CLASSIFICATION && !columns->first && (columns->answer || !needs_answer) &&
        other_columns(row, columns, others) == 2) { /* a pair, as run_glue.py takes them */
        columns->first = copy(others[0]);
        columns->second = copy(others[1]);
    }
    for (int i = 0; i < 3; i++) {
        const Role *role = role_of(task, i);
        bool needed = role->names && (i < 2 || needs_answer);
        if (needed && !*slots[i] && task != TASK_QA && other_columns(row, columns, others) == 1)
            *slots[i] = copy(others[0]);
        if (needed && !*slots[i])
            return reject_column(table, role, NULL, error);
        bool may_be_absent = task == TASK_QA && i == 2 && !options->answer_column;
        if (*slots[i] && !may_be_absent && !row_get(row, *slots[i]))
            return reject_column(table, role->names ? role : role_of(task, 0), *slots[i], error);
        if (*slots[i] && table->delimited && is_repeated(row, *slots[i]))
            return table_reject(table, error, "two columns are named \"%s\"; rename one",
                                *slots[i]);
    }
    return true;
}

void columns_doubt(const Table *table, const DataOptions *options, TaskKind task,
                   const Columns *columns, Tally *tally) {
    if ((task != TASK_CLASSIFICATION && task != TASK_SEQ2SEQ) || options->text_columns ||
        options->source_column || (columns->second && usual_pair(&table->row)))
        return;
    const Role *role = role_of(task, 0);
    const char *others[2];
    const int unread = other_columns(&table->row, columns, others);
    if (columns->second)
        (void)snprintf(tally->columns, sizeof tally->columns,
                       "\"%.*s\" and \"%.*s\" are read as a pair of texts; %s chooses otherwise",
                       SLICE_ARG(slice_of(columns->first)), SLICE_ARG(slice_of(columns->second)),
                       role->option);
    else if (unread > 0)
        (void)snprintf(tally->columns, sizeof tally->columns,
                       "\"%.*s\" is read as the %s, and \"%.*s\"%s not read; %s chooses otherwise",
                       SLICE_ARG(slice_of(columns->first)), role->noun,
                       SLICE_ARG(slice_of(others[0])), unread > 1 ? " and others are" : " is",
                       role->option);
}

void columns_free(Columns *columns) {
    free(columns->id);
    free(columns->first);
    free(columns->second);
    free(columns->answer);
    *columns = (Columns){0};
}
