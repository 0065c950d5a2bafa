#include "commands/predict/kept_columns.h"

#include <math.h>

#include "base/containers.h"
#include "base/log.h"
#include "data/samples/columns.h"
#include "tasks/list_field.h"
#include "tasks/predictions.h"

static bool check_name(const char *name, const Table *table, bool may_grow, Error *error) {
    if (row_get(&table->header.row, name))
        return true;
    if (may_grow) {
        log_warning("keep_columns has \"%s\", which the first rows lack", name);
        return true;
    }
    char *columns = columns_describe(table);
    input_error(error, "%s: keep_columns has \"%s\", but there is no such column; %s", table->path,
                name, columns);
    free(columns);
    return false;
}

bool kept_columns_choose(KeptColumns *kept, const char *list, const Table *table, bool may_grow,
                         Error *error) {
    kept->all = list && strcmp(list, "all") == 0;
    if (!list || kept->all)
        return true;
    char *names = NULL;
    text_append_parts(slice_of(list), ",", &names);
    bool ok = true;
    for (Slice rest = buffer_slice(names), name; ok && list_take(&rest, &name);) {
        arrput(kept->names, xstrndup(name.bytes, name.length));
        ok = check_name(arrlast(kept->names), table, may_grow, error);
    }
    arrfree(names);
    return ok;
}

void kept_columns_free(KeptColumns *kept) {
    for (int64_t i = 0; i < arrlen(kept->names); i++)
        free(kept->names[i]);
    arrfree(kept->names);
}

static void put_column(const KeptColumns *kept, JsonWriter *out, const char *name,
                       const Json *value) {
    const bool is_called_id = strcmp(name, "id") == 0;
    if (is_called_id && kept->id_column && strcmp(kept->id_column, "id") == 0)
        return;
    const bool is_taken =
        is_called_id || strcmp(name, "error") == 0 || is_prediction_field(kept->fields, name);
    char *key = xformat("%s%s", is_taken ? "input_" : "", name);
    double number;
    const bool is_missing =
        json_to_double(value, &number) && !isfinite(number); /* as pandas writes it */
    json_put_value(out, key, is_missing ? NULL : value);
    free(key);
}

char *kept_columns_of_row(const KeptColumns *kept, const Row *row) {
    if (!kept->all && !kept->names)
        return NULL;
    TextStream text;
    JsonWriter out = {.stream = text_stream_open(&text)};
    json_begin_object(&out, NULL);
    for (int64_t i = 0; i < arrlen(kept->names); i++)
        put_column(kept, &out, kept->names[i], row_get(row, kept->names[i]));
    for (size_t i = 0; kept->all && i < row->fields->length; i++)
        put_column(kept, &out, row->fields->items[i].key, row_value(row, &row->fields->items[i]));
    if (kept->all && row->context)
        put_column(kept, &out, "context", row->context);
    json_end(&out);
    text_stream_close(&text);
    return text.text;
}
