#include "tasks/infer.h"

#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "data/readers/layout.h"
#include "data/samples/columns.h"
#include "data/samples/own_ids.h"
#include "tasks/registry.h"

const Task *task_from_clues(const TaskClues *clues, bool encoder_decoder) {
    const Task *likeliest = NULL;
    Evidence strongest = EVIDENCE_NONE;
    for (const Task *const *task = TASKS; *task; task++) {
        if ((*task)->encoder_decoder != encoder_decoder)
            continue;
        const Evidence evidence = (*task)->recognize(clues);
        if (evidence > strongest) {
            strongest = evidence;
            likeliest = *task;
        }
    }
    return likeliest;
}

static const Task *task_of_token_file(const char *path, bool encoder_decoder, Error *error) {
    TokenFile file;
    if (!token_file_open(&file, path, error))
        return NULL;
    const Task *task = task_find(file.description.task, encoder_decoder);
    if (!task)
        input_error(error,
                    "%s: the token file is for the task \"%.80s\", which this program does not "
                    "have; update the program",
                    path, file.description.task);
    token_file_close(&file);
    return task;
}

/* The end of a message: which tasks the user could name. The caller frees it. */
static char *describe_choices(bool encoder_decoder) {
    char *possible =
        task_list_names(encoder_decoder ? TASKS_FOR_ENCODER_DECODERS : TASKS_FOR_ENCODERS, " or ");
    char *others = task_list_names(TASKS_ONLY_FOR_ENCODER_DECODERS, " and ");
    char *text = encoder_decoder ? xformat("set task to %s", possible)
                                 : xformat("set task to %s (%s need a T5 model)", possible, others);
    free(possible);
    free(others);
    return text;
}

/* Several well-known datasets are .txt files with a text and its label on each line. */
static void warn_of_hidden_labels(const char *path, const DataOptions *options) {
    char *names = layout_guess_names(path, options);
    if (names && strstr(names, "label"))
        log_warning("%s is read as plain text, but each line seems to hold a label; to train on "
                    "the labels, add --column_names %s",
                    path, names);
    free(names);
}

static const Task *task_of_table(const DataOptions *given, const ModelFolder *model, Split split,
                                 bool encoder_decoder, Error *error) {
    DataOptions options = *given;
    options.is_known_column = task_knows_column;
    const Task *task = NULL;
    Tally unused = {0};
    Table table;
    if (table_open(&table, options.files[split], &options,
                   split == SPLIT_TEST ? TABLE_TEST_FILE : 0, &unused, error)) {
        const TaskClues clues = {.options = &options,
                                 .row = &table.header.row,
                                 .model = model,
                                 .holds_ids = holds_own_ids(&table.header.row),
                                 .split = split};
        task = task_from_clues(&clues, encoder_decoder);
        const bool is_plain_text = table.row.fields == &table.object;
        if (task && task->data.noise && is_plain_text && split != SPLIT_TEST)
            warn_of_hidden_labels(table.path, &options);
        if (!task) {
            char *columns = columns_describe(&table), *choices = describe_choices(encoder_decoder);
            input_error(error, "%s: cannot tell the task from this file; %s; %s", table.path,
                        columns, choices);
            free(columns);
            free(choices);
        }
    }
    table_close(&table);
    return task;
}

static const Task *task_of_files(const DataOptions *options, const ModelFolder *model,
                                 bool encoder_decoder, Error *error) {
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const char *path = options->files[split];
        if (path)
            return is_token_file(path)
                       ? task_of_token_file(path, encoder_decoder, error)
                       : task_of_table(options, model, split, encoder_decoder, error);
    }
    char *choices = describe_choices(encoder_decoder);
    input_error(error, "there is no data file to tell the task from; %s", choices);
    free(choices);
    return NULL;
}

const Task *task_from_data(const DataOptions *options, bool encoder_decoder, Error *error) {
    return task_of_files(options, NULL, encoder_decoder, error);
}

const Task *task_from_data_for(const DataOptions *options, const ModelFolder *model, Error *error) {
    return task_of_files(options, model, model && is_encoder_decoder(&model->architecture), error);
}

const Task *task_from_model(const char *class_name, bool encoder_decoder) {
    for (const Task *const *task = TASKS; *task; task++)
        if ((*task)->encoder_decoder == encoder_decoder && (*task)->class_hint &&
            strstr(class_name ? class_name : "", (*task)->class_hint))
            return *task;
    return NULL;
}

const Task *task_default(bool encoder_decoder) {
    return task_find(TASKS[0]->data.name, encoder_decoder);
}
