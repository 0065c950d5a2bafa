#include "tasks/classification/labels.h"

#include <float.h>
#include <math.h>
#include <utf8proc.h>

#include "base/containers.h"
#include "base/log.h"
#include "tasks/class_names.h"
#include "tasks/classification/label_sets.h"
#include "tasks/classification/spelling.h"

enum { MOST_CLASSES = 100000 };

static const char LISTED[] = "list in class_names";

static int by_text(const void *a, const void *b) {
    return slice_compare(((const Label *)a)->text, ((const Label *)b)->text);
}

static int by_value(const void *a, const void *b) {
    double x = strtod(*(char *const *)a, NULL), y = strtod(*(char *const *)b, NULL);
    return x != y ? (x > y) - (x < y) : strcmp(*(char *const *)a, *(char *const *)b);
}

typedef int LabelOrder(const void *a, const void *b);

/* Sorts, and keeps the first of each run that `alike` finds equal. */
static void sort_distinct(Label **list, LabelOrder *order, LabelOrder *alike) {
    Label *items = *list;
    if (arrlen(items) == 0)
        return;
    qsort(items, arrlenu(items), sizeof *items, order);
    size_t distinct = 1;
    for (size_t i = 1; i < arrlenu(items); i++)
        if (alike(&items[i], &items[distinct - 1]) != 0)
            items[distinct++] = items[i];
    arrsetlen(*list, distinct);
}

static Label *search(Label *list, Slice text, LabelOrder *order) {
    Label key = {.text = text};
    return list ? bsearch(&key, list, arrlenu(list), sizeof key, order) : NULL;
}

static Label *find(const Labels *labels, Slice text) {
    return search(labels->found, text, by_text);
}

static void gather(Labels *labels, const TokenFile *file) {
    labels->complete = file->count > 0;
    for (int64_t i = 0; i < file->count; i++) {
        Record record = token_file_scan(file, i);
        Slice items = labels->flag_labels && !labels->found ? buffer_slice(labels->flag_labels)
                      : labels->flag_labels                 ? slice_of("")
                                                            : record.answers;
        if (record.answered && !labels->multi_label)
            arrput(labels->found, ((Label){list_first(record.answers), record.id, -1}));
        for (Slice text; labels->multi_label && list_take(&items, &text);)
            arrput(labels->found, ((Label){text, record.id, -1}));
        labels->complete &= record.answered;
    }
    sort_distinct(&labels->found, by_text, by_text);
}

static bool to_value(Slice text, double *value) {
    return slice_to_number(text, value) && fabs(*value) <= FLT_MAX;
}

/* The class that `text` gives by number, or -1. */
static int32_t class_number(Slice text, int64_t count) {
    double value;
    bool fits = to_value(text, &value) && value >= 0 && value < (double)count;
    return fits && value == floor(value) ? (int32_t)value : -1;
}

static bool has_decimal_comma(Slice text) {
    Slice rest = slice_skip(text, "+-0123456789");
    return rest.length < text.length && rest.length > 1 && rest.bytes[0] == ',' &&
           slice_skip(slice_between(rest, 1, rest.length), "0123456789").length == 0;
}

/* One label of each kind that the file has, or NULL if it has none of that kind. */
typedef struct {
    const Label *word, *number, *fraction;
    const Label *comma; /* a word such as "2,5" */
} LabelKinds;

static LabelKinds kinds_of(const Labels *labels) {
    LabelKinds kinds = {0};
    for (int64_t i = arrlen(labels->found); i-- > 0;) {
        double value;
        bool is_number = to_value(labels->found[i].text, &value);
        *(is_number ? &kinds.number : &kinds.word) = &labels->found[i];
        if (is_number && value != floor(value))
            kinds.fraction = &labels->found[i];
        if (has_decimal_comma(labels->found[i].text))
            kinds.comma = &labels->found[i];
    }
    return kinds;
}

static void clear_names(Labels *labels) {
    for (int64_t i = 0; i < arrlen(labels->names); i++)
        free(labels->names[i]);
    arrsetlen(labels->names, 0);
}

static int by_name(const void *a, const void *b) {
    return name_compare(((const Label *)a)->text, ((const Label *)b)->text);
}

static int by_name_then_class(const void *a, const void *b) {
    int order = by_name(a, b);
    return order ? order : ((const Label *)a)->class_index - ((const Label *)b)->class_index;
}

/* Appends the text by which labels and the names of classes are compared. */
typedef void KeyFn(char **key, Slice text);

static void key_as_written(char **key, Slice text) {
    spelling_append_normal(key, slice_trim(text), false);
}

static void key_by_value(char **key, Slice text) {
    double value;
    if (slice_to_number(slice_trim(text), &value) && fabs(value) < 1e15)
        number_append(key, value);
    else
        buffer_append(key, text);
}

/* Gives each label that has no class yet the one class whose name has the same key, whatever its
 * letter case. Returns one label that this matched, or NULL. */
static const Label *match_by_key(Labels *labels, KeyFn *make_key) {
    Label *classes = NULL;
    for (int32_t c = 0; c < arrlen(labels->names); c++) {
        char *key = NULL;
        make_key(&key, slice_of(labels->names[c]));
        arrput(key, '\0'); /* so that the buffer exists even for an empty name */
        arrput(classes, ((Label){.text = {key, arrlenu(key) - 1}, .class_index = c}));
    }
    const int64_t count = arrlen(classes);
    if (classes)
        qsort(classes, (size_t)count, sizeof *classes, by_name_then_class);
    const Label *matched = NULL;
    char *key = NULL;
    for (int64_t i = 0; i < arrlen(labels->found); i++) {
        Label *label = &labels->found[i];
        if (label->class_index >= 0)
            continue;
        arrsetlen(key, 0);
        make_key(&key, label->text);
        const Label *same = search(classes, buffer_slice(key), by_name);
        const bool is_clear = same && (same == classes || by_name(same - 1, same) != 0) &&
                              (same == classes + count - 1 || by_name(same, same + 1) != 0);
        if (is_clear) {
            label->class_index = same->class_index;
            matched = label;
        }
    }
    arrfree(key);
    for (int64_t c = 0; c < count; c++) {
        char *bytes = (char *)classes[c].text.bytes;
        arrfree(bytes);
    }
    arrfree(classes);
    return matched;
}

static const Label *first_unknown(const Labels *labels) {
    for (int64_t i = 0; i < arrlen(labels->found); i++)
        if (labels->found[i].class_index < 0)
            return &labels->found[i];
    return NULL;
}

/* Gives each label its class among `names`. Returns a label that has none, or NULL. A class's own
 * name counts before its number, except for the user's own ids, whose labels are always numbers. */
static const Label *match(Labels *labels) {
    const int64_t count = arrlen(labels->names);
    for (int64_t i = 0; i < arrlen(labels->found); i++) {
        Label *label = &labels->found[i];
        const int32_t in_glue = labels->glue ? glue_class_number(labels->glue, label->text) : -1;
        label->class_index = labels->numbered ? class_number(label->text, count)
                             : in_glue >= 0   ? labels->glue_classes[in_glue]
                                              : -1;
    }
    for (int32_t c = 0; c < count; c++) {
        Label *label = find(labels, slice_of(labels->names[c]));
        if (label && label->class_index < 0)
            label->class_index = c;
    }
    if (first_unknown(labels))
        match_by_key(labels, key_as_written);
    for (int64_t i = 0; labels->by_number && i < arrlen(labels->found); i++)
        if (labels->found[i].class_index < 0)
            labels->found[i].class_index = class_number(labels->found[i].text, count);
    return first_unknown(labels);
}

static void name_as_model(Labels *labels, const DataSpec *spec) {
    for (int32_t c = 0; c < max64(spec->label_count, 2); c++) {
        bool named = model_names_classes(spec) && c < spec->label_count;
        arrput(labels->names, named ? xstrdup(spec->label_names[c]) : xformat("%d", c));
    }
    double value;
    labels->by_number = !to_value(slice_of(labels->names[0]), &value);
    labels->origin = "model";
}

static void name_as_file(Labels *labels) {
    const bool numbered = labels->numbered;
    clear_names(labels);
    labels->by_number = numbered;
    int64_t count = numbered ? 2 : 0;
    for (int64_t i = 0; i < arrlen(labels->found); i++) {
        Slice text = labels->found[i].text;
        if (numbered)
            count = max64(count, class_number(text, MOST_CLASSES) + 1);
        else
            arrput(labels->names, xstrndup(text.bytes, text.length));
    }
    for (int c = 0; c < count; c++)
        arrput(labels->names, xformat("%d", c));
    if (labels->names && !kinds_of(labels).word)
        qsort(labels->names, arrlenu(labels->names), sizeof(char *), by_value);
}

/* Gives the classes the spelling that their labels have in the data file. */
static void respell(Labels *labels, const TokenFile *file) {
    for (int64_t c = 0; c < arrlen(labels->names); c++) {
        const Json *spellings = json_get(file->spellings, labels->names[c]);
        if (!json_is(spellings, JSON_ARRAY) || spellings->length == 0 ||
            !json_text(spellings->items))
            continue;
        free(labels->names[c]);
        labels->names[c] = xstrdup(spellings->items->text);
        if (spellings->length > 1 && json_text(&spellings->items[1]))
            log_warning("the labels \"%.80s\" and \"%.80s\" are taken as one class",
                        spellings->items[0].text, spellings->items[1].text);
    }
}

/* Returns the GLUE task if every label of the file is one of its classes, and otherwise NULL. */
static const GlueTask *glue_of(const Labels *labels, const DataSpec *spec, Split split) {
    const GlueTask *glue = glue_find(spec->options.glue_task);
    if (!glue || glue->class_count == 0 || labels->numbered)
        return NULL;
    for (int64_t i = 0; i < arrlen(labels->found) && split != SPLIT_TEST; i++)
        if (glue_class_number(glue, labels->found[i].text) < 0) {
            log_warning("task_name is %s, which has no class \"%.*s\", so the labels are taken as "
                        "they are",
                        glue->name, SLICE_ARG(labels->found[i].text));
            return NULL;
        }
    return glue;
}

/* Whether the model's classes are GLUE's, in any order. If so, this sets glue_classes. */
static bool model_has_glue_classes(Labels *labels, const DataSpec *spec) {
    unsigned seen = 0;
    for (int32_t c = 0; c < spec->label_count; c++) {
        const int32_t number = glue_class_number(labels->glue, slice_of(spec->label_names[c]));
        if (number < 0 || seen & 1U << number)
            return false;
        seen |= 1U << number;
        labels->glue_classes[number] = c;
    }
    return true;
}

static void name_as_glue(Labels *labels, const DataSpec *spec, Split split) {
    const GlueTask *glue = labels->glue;
    const bool same_count = model_names_classes(spec) && spec->label_count == glue->class_count;
    const bool matches = same_count && model_has_glue_classes(labels, spec);
    const bool keeps_names = matches || (same_count && split != SPLIT_TRAIN);
    for (int32_t c = 0; c < glue->class_count; c++) {
        if (!matches)
            labels->glue_classes[c] = c;
        arrput(labels->names, xstrdup(keeps_names ? spec->label_names[c] : glue->classes[c]));
    }
    if (same_count && !matches)
        log_warning("the model's classes do not have the names of %s's, so they are matched by "
                    "number: \"%.80s\" is taken to mean \"%s\"",
                    glue->name, spec->label_names[0], glue->classes[0]);
}

static void follow_leader(Labels *labels, const Labels *leader) {
    for (int64_t c = 0; c < arrlen(leader->names); c++)
        arrput(labels->names, xstrdup(leader->names[c]));
    labels->by_number = leader->by_number;
    labels->origin = leader->origin;
    labels->glue = leader->glue;
    memcpy(labels->glue_classes, leader->glue_classes, sizeof labels->glue_classes);
}

static void choose_names(Labels *labels, const TokenFile *file, const DataSpec *spec, Split split) {
    labels->glue = glue_of(labels, spec, split);
    if (labels->glue) {
        name_as_glue(labels, spec, split);
        labels->origin = "GLUE task";
        return;
    }
    name_as_model(labels, spec);
    const bool fits = !match(labels);
    if (class_names_from_file(file, spec, split, fits, &labels->names)) {
        labels->by_number = !to_value(slice_of(labels->names[0]), &(double){0});
        labels->origin = "file's metadata";
        return;
    }
    if (file->description.class_names)
        return; /* The model's names stay, even for classes that no row has. */
    /* Training gives the model new classes unless its own are just those of the file. */
    const bool takes_own = split == SPLIT_TRAIN
                               ? !fits || ((!labels->numbered || labels->flag_labels) &&
                                           arrlen(labels->found) != arrlen(labels->names))
                               : !fits && split != SPLIT_TEST && !model_names_classes(spec);
    if (takes_own)
        name_as_file(labels);
    if (takes_own || (split == SPLIT_TRAIN && !model_names_classes(spec)))
        respell(labels, file);
    if (takes_own || split == SPLIT_TRAIN)
        labels->origin = split == SPLIT_TRAIN ? "training file" : "validation file";
}

/* Nothing in a file of numbers says in which order its classes come, so the user is shown. */
static void note_numbering(const Labels *labels) {
    const Label *label = labels->found;
    if (label && label->class_index >= 0 && labels->by_number && !labels->numbered &&
        class_number(label->text, arrlen(labels->names)) >= 0)
        log_note("the labels are taken as the numbers of %s, so %.*s is \"%.80s\"",
                 labels->origin == LISTED ? "class_names" : "the model's classes",
                 SLICE_ARG(label->text), labels->names[label->class_index]);
}

/* A number's value, or a name without its letter case, its Unicode form and a closing full stop.
 * The caller frees it. */
static char *plain_spelling(const char *name) {
    double value;
    if (slice_to_number(slice_of(name), &value) && fabs(value) < 1e15)
        return xformat("%.17g", value);
    char *plain = (char *)utf8proc_NFKC_Casefold((const uint8_t *)name);
    if (!plain)
        return xstrdup(name);
    size_t length = strlen(plain);
    if (length > 1 && plain[length - 1] == '.')
        plain[length - 1] = '\0';
    return plain;
}

/* "Yes" and "yes." are more often slips than classes, but only the user can tell. */
static void warn_of_twins(char **names) {
    Label *plain = NULL;
    for (int32_t c = 0; c < arrlen(names); c++)
        arrput(plain, ((Label){.text = slice_of(plain_spelling(names[c])), .class_index = c}));
    if (!plain)
        return;
    qsort(plain, arrlenu(plain), sizeof *plain, by_name_then_class);
    int64_t i = 1;
    while (i < arrlen(plain) && by_name(&plain[i - 1], &plain[i]) != 0)
        i++;
    if (i < arrlen(plain))
        log_warning(
            "\"%.*s\" and \"%.*s\" are taken as two classes; if they are one, spell them alike",
            SLICE_ARG(slice_of(names[plain[i - 1].class_index])),
            SLICE_ARG(slice_of(names[plain[i].class_index])));
    for (i = 0; i < arrlen(plain); i++)
        free((void *)plain[i].text.bytes);
    arrfree(plain);
}

/* "joy,anger" beside "joy" is more likely two labels than a class. */
static void warn_of_joined_labels(const Labels *labels) {
    for (int64_t c = 0; c < arrlen(labels->names) && !labels->multi_label; c++) {
        const char *name = labels->names[c];
        const Slice start = {name, strcspn(name, ",;|")};
        if (name[start.length] == '\0' || !find(labels, slice_trim(start)))
            continue;
        log_warning("\"%.80s\" is taken as one class; if it is several labels, set problem_type to "
                    "multi_label_classification",
                    name);
        return;
    }
}

static bool name_as_listed(Labels *labels, const DataSpec *spec, Error *error) {
    double value;
    if (!class_names_read(&spec->options, &labels->names, error))
        return false;
    labels->by_number = !to_value(slice_of(labels->names[0]), &value);
    labels->origin = LISTED;
    return true;
}

static bool settle_classes(Labels *labels, const TokenFile *file, const DataSpec *spec, Split split,
                           const Labels *leader, Error *error) {
    if (arrlen(labels->found) > MOST_CLASSES)
        return input_error(error,
                           "there are more than %s different labels; check label_column_name",
                           format_count(MOST_CLASSES).text);
    if (leader)
        follow_leader(labels, leader);
    else if (!spec->options.class_names)
        choose_names(labels, file, spec, split);
    else if (!name_as_listed(labels, spec, error))
        return false;
    if (arrlen(labels->names) < 2)
        return input_error(error, "classification needs two different labels or more; "
                                  "check label_column_name");
    const Label *unknown = match(labels);
    /* A spreadsheet may have turned 02134 into 2134 in one of the files. */
    const Label *respelt = unknown ? match_by_key(labels, key_by_value) : NULL;
    if (respelt) {
        log_warning("the label \"%.*s\" is taken as the class \"%.80s\", which has the same value",
                    SLICE_ARG(respelt->text), labels->names[respelt->class_index]);
        unknown = first_unknown(labels);
    }
    if (unknown && split != SPLIT_TEST)
        return input_error(
            error,
            "example %.*s: the label \"%.*s\" is not among the %td classes of the %s "
            "(\"%s\", \"%s\"%s); correct it, or remove its rows",
            SLICE_ARG(unknown->id), SLICE_ARG(unknown->text), arrlen(labels->names), labels->origin,
            labels->names[0], labels->names[1], arrlen(labels->names) > 2 ? ", ..." : "");
    if (labels->flag_labels && arrlen(labels->found) != arrlen(labels->names) && labels->complete)
        return input_error(
            error,
            "its rows have a 0 or a 1 for %td classes, but the %s has %td; give one for each class",
            arrlen(labels->found), labels->origin, arrlen(labels->names));
    labels->complete &= !unknown;
    if (!leader)
        note_numbering(labels);
    if (split == SPLIT_TRAIN) {
        class_names_note(labels->names, "classes");
        warn_of_joined_labels(labels);
        warn_of_twins(labels->names);
    }
    return true;
}

bool labels_settle(Labels *labels, const TokenFile *file, const DataSpec *spec, Split split,
                   const Labels *leader, Error *error) {
    *labels = (Labels){.numbered = file->description.numbered_labels};
    labels->multi_label = spec->options.problem == PROBLEM_MULTI_LABEL;
    if (labels->multi_label)
        label_sets_name_flags(file, leader ? arrlen(leader->names) : 0, &labels->flag_labels);
    gather(labels, file);
    if (labels->multi_label)
        return settle_classes(labels, file, spec, split, leader, error);
    LabelKinds kinds = kinds_of(labels);
    if (leader)
        labels->regression = leader->regression;
    else if (spec->options.regression != REGRESSION_INFER)
        labels->regression = spec->options.regression == REGRESSION_YES;
    else if (!file->description.class_names)
        labels->regression = kinds.fraction || (spec->label_count == 1 && !kinds.word);
    const bool inferred = split == SPLIT_TRAIN && spec->options.regression == REGRESSION_INFER &&
                          !file->description.class_names;
    if (kinds.comma && inferred)
        return input_error(
            error,
            "example %.*s: the label \"%.*s\" may be a number or a class; write numbers "
            "with a decimal point, or set do_regression to false, or set problem_type to "
            "multi_label_classification for several labels",
            SLICE_ARG(kinds.comma->id), SLICE_ARG(kinds.comma->text));
    /* A word among numbers is more often a spoilt cell, such as "n/a", than a class. */
    bool doubtful = inferred && kinds.number;
    if (kinds.word && split != SPLIT_TEST && (labels->regression || doubtful))
        return input_error(error,
                           "example %.*s: the label \"%.*s\" is not a number; correct it, or set "
                           "do_regression to false to take every label as a class",
                           SLICE_ARG(kinds.word->id), SLICE_ARG(kinds.word->text));
    if (split == SPLIT_TRAIN && spec->label_count == 1 && arrlen(labels->found) == 2 &&
        find(labels, SLICE("0")) && find(labels, SLICE("1")) &&
        spec->options.regression != REGRESSION_YES)
        log_warning(
            "the model has one output and the labels are 0 and 1, as for a reranker, which this "
            "task would spoil; set task to reranking to train it with binary cross entropy");
    if (!labels->regression)
        return settle_classes(labels, file, spec, split, leader, error);
    if (inferred)
        log_note("the labels are taken as values to fit, as %s; set do_regression to false for "
                 "classes",
                 kinds.fraction ? "some are fractions" : "the model has one output");
    arrput(labels->names, xstrdup("LABEL_0"));
    labels->complete &= !kinds.word;
    return true;
}

void labels_free(Labels *labels) {
    clear_names(labels);
    arrfree(labels->names);
    arrfree(labels->found);
    arrfree(labels->flag_labels);
    free(labels->weights);
}

void labels_apply(const Labels *labels, Record *record) {
    Slice text = list_first(record->answers);
    double value;
    if (!labels->complete)
        record->example.label = -1;
    else if (labels->multi_label)
        record->example.label = 0;
    else if (!labels->regression)
        record->example.label = find(labels, text)->class_index;
    else if (to_value(text, &value))
        record->example.value = (float)value;
}

void labels_apply_set(const Labels *labels, const Record *record, int32_t *storage,
                      Example *example) {
    LabelSet set = {record->answers, buffer_slice(labels->flag_labels)};
    int32_t count = 0;
    for (Slice text; labels->complete && label_set_take(&set, &text);) {
        const int32_t class_index = find(labels, text)->class_index;
        int32_t at = 0;
        while (at < count && storage[at] != class_index)
            at++;
        if (at == count)
            storage[count++] = class_index;
    }
    example->targets = storage;
    example->target_length = count;
}
