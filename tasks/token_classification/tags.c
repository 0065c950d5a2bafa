#include "tasks/token_classification/tags.h"

#include <math.h>

#include "base/containers.h"
#include "base/log.h"
#include "base/random.h"
#include "data/metrics/entities.h"
#include "tasks/class_names.h"
#include "tasks/token_classification/records.h"
#include "tasks/token_classification/rows.h"

enum { MOST_TAGS = 10000, NO_CLASS = -1 };

typedef struct {
    Slice text, id; /* in the token file; `id` is that of the first record with this tag */
    int64_t count;
    int32_t class_index;
    int32_t inner_class; /* of a word's later tokens under label_all_tokens: I-X for B-X */
} FoundTag;

/* Its arrays are stb_ds's. */
typedef struct {
    char **names;    /* of the classes */
    FoundTag *found; /* the file's distinct tags, sorted by text */
    bool from_spans; /* some of them were made from spans */
    bool marks_entities;
    int64_t longest_row; /* in words */
} Tags;

/* The place that `text` has, or would have, in the sorted list. */
static int64_t place_of(const Tags *tags, Slice text) {
    int64_t low = 0, high = arrlen(tags->found);
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (slice_compare(tags->found[middle].text, text) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool gather(Tags *tags, const TokenFile *file, Error *error) {
    for (int64_t i = 0; i < file->count; i++) {
        const Record record = token_file_scan(file, i);
        if (!record.answered || !tagged_record_is_well_formed(&record))
            continue;
        int64_t words = 0;
        for (WordCursor word = record_words(&record); word_cursor_next(&word); words++) {
            const int64_t at = place_of(tags, word.tag);
            if (at == arrlen(tags->found) || !slice_equal(tags->found[at].text, word.tag))
                arrins(tags->found, (size_t)at, ((FoundTag){.text = word.tag, .id = record.id}));
            tags->found[at].count++;
            tags->from_spans |= slice_equal(word.form, FORM_TEXT);
            if (arrlen(tags->found) > MOST_TAGS)
                return input_error(error,
                                   "there are more than %s different tags; check label_column_name",
                                   format_count(MOST_TAGS).text);
        }
        tags->longest_row = max64(tags->longest_row, words);
    }
    return true;
}

static int32_t tag_number(Slice text) {
    double value;
    const bool fits = slice_to_number(text, &value) && value >= 0 && value < MOST_TAGS;
    return fits && value == floor(value) ? (int32_t)value : NO_CLASS;
}

static int32_t class_named(const Tags *tags, Slice name) {
    for (int32_t c = 0; c < arrlen(tags->names); c++)
        if (slice_equal(name, slice_of(tags->names[c])))
            return c;
    return NO_CLASS;
}

/* "I-X" for "B-X". The caller frees it. */
static char *inner_name(const char *name) {
    return strncmp(name, "B-", 2) == 0 ? xformat("I-%s", name + 2) : xstrdup(name);
}

/* Gives each tag its class, by name or else by number. Returns whether all have one. */
static bool match(Tags *tags) {
    bool all = true;
    for (int64_t i = 0; i < arrlen(tags->found); i++) {
        FoundTag *tag = &tags->found[i];
        tag->class_index = class_named(tags, tag->text);
        if (tag->class_index == NO_CLASS && tag_number(tag->text) < arrlen(tags->names))
            tag->class_index = tag_number(tag->text);
        tag->inner_class = tag->class_index;
        all &= tag->class_index != NO_CLASS;
        if (tag->class_index == NO_CLASS)
            continue;
        char *inner = inner_name(tags->names[tag->class_index]);
        if (class_named(tags, slice_of(inner)) != NO_CLASS)
            tag->inner_class = class_named(tags, slice_of(inner));
        free(inner);
    }
    return all;
}

/* Takes ownership of `name`. */
static void add_class(Tags *tags, char *name) {
    if (class_named(tags, slice_of(name)) == NO_CLASS)
        arrput(tags->names, name);
    else
        free(name);
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void name_as_file(Tags *tags) {
    int32_t numbers = 0;
    for (int64_t i = 0; i < arrlen(tags->found) && numbers != NO_CLASS; i++) {
        const int32_t number = tag_number(tags->found[i].text);
        numbers = number == NO_CLASS ? NO_CLASS : (int32_t)max64(numbers, number + 1);
    }
    class_names_free(&tags->names);
    for (int32_t c = 0; c < numbers; c++)
        arrput(tags->names, xformat("%d", c));
    if (numbers != NO_CLASS)
        return;
    for (int64_t i = 0; i < arrlen(tags->found); i++)
        add_class(tags, xstrndup(tags->found[i].text.bytes, tags->found[i].text.length));
    /* The user chose labels and not tags, so any of them may cover several words. */
    for (int64_t c = arrlen(tags->names); tags->from_spans && c-- > 0;)
        add_class(tags, inner_name(tags->names[c]));
    if (tags->from_spans)
        add_class(tags, xstrdup("O"));
    qsort((void *)tags->names, arrlenu(tags->names), sizeof(char *), by_name);
}

static bool choose_names(Tags *tags, const Dataset *dataset, const Tags *leader, Error *error) {
    const DataSpec *spec = &dataset->spec;
    for (int64_t c = 0; leader && c < arrlen(leader->names); c++)
        arrput(tags->names, xstrdup(leader->names[c]));
    if (leader || spec->options.class_names)
        return leader || class_names_read(&spec->options, &tags->names, error);
    const bool named = model_names_classes(spec), trains = dataset->split == SPLIT_TRAIN;
    for (int32_t c = 0; c < spec->label_count && (named || !trains); c++)
        arrput(tags->names, named ? xstrdup(spec->label_names[c]) : xformat("%d", c));
    const bool fits = match(tags);
    if (!class_names_from_file(&dataset->file, spec, dataset->split, fits, &tags->names) &&
        (trains || !named) && !fits)
        name_as_file(tags);
    return true;
}

/* Whether a class is for the same type of entity as the tag, as B-LOC is for I-LOC. */
static bool knows_type(const Tags *tags, Slice tag) {
    for (int64_t c = 0; is_entity_tag(tag) && c < arrlen(tags->names); c++) {
        const Slice name = slice_of(tags->names[c]);
        if (is_entity_tag(name) &&
            slice_equal(entity_tag_parse(name).type, entity_tag_parse(tag).type))
            return true;
    }
    return false;
}

static bool check_unknown_tags(const Tags *tags, const Dataset *dataset, bool has_train,
                               Error *error) {
    const char *origin = dataset->spec.options.class_names ? "class_names"
                         : has_train                       ? "the training file"
                                                           : "the model";
    for (int64_t i = 0; i < arrlen(tags->found); i++) {
        const FoundTag *tag = &tags->found[i];
        if (tag->class_index != NO_CLASS)
            continue;
        if (dataset->split == SPLIT_TRAIN ||
            (dataset->split == SPLIT_VALIDATION && !knows_type(tags, tag->text)))
            return input_error(error,
                               "example %.*s: the tag \"%.*s\" is not among the %td tags of %s "
                               "(\"%s\", \"%s\"%s); correct it, or list every tag in class_names",
                               SLICE_ARG(tag->id), SLICE_ARG(tag->text), arrlen(tags->names),
                               origin, tags->names[0], tags->names[1],
                               arrlen(tags->names) > 2 ? ", ..." : "");
        log_warning("%s: words with the tag \"%.*s\", which %s lacks, so that they count as "
                    "mistakes and have no loss: %s (id %.*s)",
                    dataset->source, SLICE_ARG(tag->text), origin, format_count(tag->count).text,
                    SLICE_ARG(tag->id));
    }
    return true;
}

/* Returns a class that is no entity tag, or NULL. */
static const char *other_class(const Tags *tags) {
    for (int64_t c = 0; c < arrlen(tags->names); c++)
        if (!is_entity_tag(slice_of(tags->names[c])))
            return tags->names[c];
    return NULL;
}

static void note_tags(const Tags *tags, const Dataset *dataset) {
    const char *other = other_class(tags);
    class_names_note(tags->names, "tags");
    if (other && tag_number(slice_of(other)) != NO_CLASS)
        log_warning("the tags are numbers, so entities cannot be found and only accuracy is "
                    "meaningful; name the tags in order with class_names, such as O,B-PER,I-PER");
    else if (other)
        log_warning("the tag \"%.*s\" is not O and has no prefix such as B-; precision, recall and "
                    "f1 are for entities, so correct it, or go by accuracy",
                    SLICE_ARG(slice_of(other)));
    if (tags->longest_row == 1 && dataset->info.count > 1)
        log_warning("%s: every row has one word, so the model sees no context; give a row for "
                    "each sentence, or CoNLL columns with a blank line after each",
                    dataset->source);
}

bool tags_open(Dataset *dataset, const Dataset *leader, Error *error) {
    Tags *tags = dataset->task_state = NEW(Tags, 1);
    if (!gather(tags, &dataset->file, error) ||
        !choose_names(tags, dataset, leader ? leader->task_state : NULL, error))
        return false;
    if (arrlen(tags->names) < 2)
        return input_error(error, arrlen(tags->found) > 0
                                      ? "token classification needs two different tags or more; "
                                        "check label_column_name"
                                      : "neither the file nor the model has tags; give a model "
                                        "that was trained for token classification");
    if (!match(tags) &&
        !check_unknown_tags(tags, dataset, leader && leader->split == SPLIT_TRAIN, error))
        return false;
    tags->marks_entities = !other_class(tags);
    if (!leader && !dataset->spec.ignores_answers)
        note_tags(tags, dataset);

    DatasetInfo *info = &dataset->info;
    info->label_count = (int32_t)arrlen(tags->names);
    info->label_names = (const char *const *)tags->names;
    info->storage_bytes = 2 * (size_t)info->longest.source * sizeof(int32_t);
    info->fingerprint = random_at(info->fingerprint, dataset->spec.options.label_all_tokens);
    for (int64_t i = 0; i < arrlen(tags->found); i++)
        info->fingerprint = random_at(info->fingerprint, (uint64_t)tags->found[i].class_index);
    return true;
}

void tags_close(void *state) {
    Tags *tags = state;
    class_names_free(&tags->names);
    arrfree(tags->found);
    free(tags);
}

void tags_fill_labels(const Dataset *dataset, const Record *record, void *storage,
                      Example *example) {
    const Tags *tags = dataset->task_state;
    int32_t *classes = storage, *positions = classes + example->length, count = 0;
    for (WordCursor word = record_words(record); record->answered && word_cursor_next(&word);) {
        const FoundTag *tag = &tags->found[place_of(tags, word.tag)];
        const bool all =
            dataset->spec.options.label_all_tokens && !slice_equal(word.form, FORM_IDS);
        const int32_t end = tag->class_index == NO_CLASS ? 0 : all ? word.end : word.first + 1;
        for (int32_t position = word.first; position < end; position++, count++) {
            classes[count] = position == word.first ? tag->class_index : tag->inner_class;
            positions[count] = position;
        }
    }
    example->target_length = count;
    example->targets = classes;
    example->masked = positions;
}

Slice tags_name(const Dataset *dataset, Slice tag) {
    const Tags *tags = dataset->task_state;
    const int32_t class_index = tags->found[place_of(tags, tag)].class_index;
    return class_index == NO_CLASS ? tag : slice_of(tags->names[class_index]);
}

bool tags_mark_entities(const Dataset *dataset) {
    return ((const Tags *)dataset->task_state)->marks_entities;
}
