#include "data/readers/file_columns.h"

#include "base/containers.h"

static const Json *find_class_names(const Columnar *columnar, const char *column) {
    static const Json NONE = {.type = JSON_ARRAY};
    const Json *names = columnar ? columnar_class_names(columnar, column) : NULL;
    return names ? names : &NONE;
}

static Json copy_names(const Json *names) {
    Json *items = NEW(Json, names->length);
    for (size_t i = 0; i < names->length; i++)
        items[i] = (Json){.type = JSON_STRING,
                          .text = xstrdup(names->items[i].text),
                          .length = names->items[i].length};
    return (Json){.type = JSON_ARRAY, .items = items, .length = names->length};
}

static void add_fields(FileColumn **columns, const Json *fields, const Columnar *columnar) {
    for (size_t i = 0; fields && i < fields->length; i++) {
        const char *name = fields->items[i].key;
        const FileColumn column = {xstrdup(name), copy_names(find_class_names(columnar, name))};
        arrput(*columns, column);
    }
}

FileColumn *file_columns_of(const Row *header, const Columnar *columnar) {
    FileColumn *columns = NULL;
    add_fields(&columns, header->fields, columnar);
    add_fields(&columns, row_languages(header), NULL);
    if (header->context)
        arrput(columns, ((FileColumn){.name = xstrdup("context")}));
    return columns;
}

void file_columns_free(FileColumn *columns) {
    for (int64_t i = 0; i < arrlen(columns); i++) {
        free(columns[i].name);
        const Json *names = &columns[i].class_names;
        for (size_t c = 0; c < names->length; c++)
            free((void *)names->items[c].text);
        free((void *)names->items);
    }
    arrfree(columns);
}

const Json *file_columns_class_names(const FileColumn *columns, const char *name) {
    const FileColumn *found = NULL;
    for (int64_t i = 0; i < arrlen(columns); i++)
        if (strcmp(columns[i].name, name) == 0 ||
            (!found && same_name(slice_of(columns[i].name), name)))
            found = &columns[i];
    return found && found->class_names.length > 0 ? &found->class_names : NULL;
}

bool file_column_check(const FileColumn *column, const char *first_path, const Row *header,
                       const Columnar *columnar, Error *error) {
    if (!row_get(header, column->name))
        return input_error(error,
                           "it has no column \"%.*s\", which %s has; give each file of a split the "
                           "same columns, and a header if it is CSV or TSV",
                           SLICE_ARG(slice_of(column->name)), first_path);
    const Json *names = find_class_names(columnar, column->name);
    bool same = names->length == column->class_names.length;
    for (size_t c = 0; same && c < names->length; c++)
        same = strcmp(names->items[c].text, column->class_names.items[c].text) == 0;
    return same || input_error(error,
                               "its metadata does not give \"%.*s\" the class names that it has in "
                               "%s; save all the files with the same ClassLabel",
                               SLICE_ARG(slice_of(column->name)), first_path);
}
