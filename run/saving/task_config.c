#include "run/saving/task_config.h"

#include "base/alloc.h"
#include "base/folder.h"
#include "config/remembered.h"
#include "data/samples/template.h"
#include "tasks/registry.h"

enum { FORMAT_VERSION = 1 };

static bool read_columns(TaskConfig *config, Error *error) {
    const Json *columns = json_get(config->json, "columns");
    if (!columns)
        return true;
    bool ok = json_is(columns, JSON_OBJECT);
    for (size_t i = 0; ok && i < columns->length; i++)
        ok = json_is(&columns->items[i], JSON_STRING);
    config->columns = (ColumnsRead){
        json_text(json_get(columns, "first")), json_text(json_get(columns, "second")),
        json_text(json_get(columns, "answer")), json_text(json_get(columns, "source_template"))};
    config->id_column = json_text(json_get(columns, "id"));
    config->column_names = json_text(json_get(columns, "without_header"));
    const char *const names[] = {config->columns.first, config->columns.second,
                                 config->columns.answer, config->id_column};
    for (int i = 0, listed = 0; i < COUNT_OF(names); i++)
        if (names[i])
            config->column_list[listed++] = names[i];
    if (!ok)
        return input_error(error, "%s:%d: columns must be an object of names", config->path,
                           columns->line);
    return !config->columns.source_template ||
           template_check(config->columns.source_template, error) ||
           error_within(error, "%s", config->path);
}

bool task_config_read(const char *folder, TaskConfig *config, Error *error) {
    *config = (TaskConfig){0};
    const Path path = path_in(folder, TASK_CONFIG_FILE);
    if (!file_exists(path.text))
        return true;
    config->path = xstrdup(path.text);
    config->json = json_load(path.text, JSON_STRICT, error);
    if (!config->json)
        return false;
    int64_t format = 0;
    const char *task = json_text(json_get(config->json, "task"));
    config->settings = json_get(config->json, "settings");
    if (!json_to_int(json_get(config->json, "format"), &format) || !task ||
        !json_is(config->settings, JSON_OBJECT))
        return input_error(error,
                           "%s: it needs a format, a task and settings; restore it, or remove it",
                           path.text);
    if (format != FORMAT_VERSION || !task_find(task, false))
        return input_error(
            error, "%s: this program lacks its format or its task; update the program", path.text);
    config->task = task;
    return read_columns(config, error);
}

void task_config_free(TaskConfig *config) {
    free(config->path);
    json_free(config->json);
    *config = (TaskConfig){0};
}

static void put_columns(JsonWriter *out, const Dataset *train) {
    const ColumnsRead *columns = &train->file.description.columns;
    const DataOptions *options = &train->spec.options;
    char *guessed = dataset_guessed_names(train);
    const char *const members[][2] = {
        {"first", columns->first},   {"second", columns->second},
        {"answer", columns->answer}, {"source_template", columns->source_template},
        {"id", options->id_column},  {"without_header", guessed ? guessed : options->column_names}};
    json_begin_object(out, "columns");
    for (int i = 0; i < COUNT_OF(members); i++)
        if (members[i][1])
            json_put_string(out, members[i][0], members[i][1]);
    json_end(out);
    free(guessed);
}

bool task_config_save(const Run *run, const char *folder, Error *error) {
    Draft draft;
    if (!draft_open(&draft, path_in(folder, TASK_CONFIG_FILE).text, error))
        return false;
    JsonWriter out = {.stream = draft.stream, .indent = 2};
    json_begin_object(&out, NULL);
    json_put_int(&out, "format", FORMAT_VERSION);
    json_put_string(&out, "task", run->task->data.name);
    put_columns(&out, run->datasets[SPLIT_TRAIN]);

    /* The length may have come from the model, and the batch from the planner. */
    Config settled = run->config;
    settled.data.max_seq_length = run->spec.options.max_seq_length;
    settled.eval_batch_size = run->planner.chosen.eval_batch;
    json_begin_object(&out, "settings");
    config_put_remembered(&settled, &out);
    json_end(&out);
    json_end(&out);
    return draft_commit(&draft, error);
}
