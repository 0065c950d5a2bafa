#include "tasks/registry.h"

#include <strings.h>

#include "base/containers.h"
#include "data/samples/columns.h"

extern const Task EXTRACTIVE_QA_TASK, GENERATIVE_QA_TASK, CLASSIFICATION_TASK, SEQ2SEQ_TASK,
    MLM_TASK, SPAN_CORRUPTION_TASK, EMBEDDING_TASK, TOKEN_CLASSIFICATION_TASK, RERANKING_TASK;

/* If the data points equally to several tasks, the first of them is chosen. */
const Task *const TASKS[] = {
    &EXTRACTIVE_QA_TASK,   &GENERATIVE_QA_TASK,
    &CLASSIFICATION_TASK,  &TOKEN_CLASSIFICATION_TASK,
    &RERANKING_TASK,       &EMBEDDING_TASK,
    &SEQ2SEQ_TASK,         &MLM_TASK,
    &SPAN_CORRUPTION_TASK, NULL, /* ends the list */
};

static bool is_called(const Task *task, const char *name) {
    return strcasecmp(name, task->data.name) == 0 ||
           (task->other_name && strcasecmp(name, task->other_name) == 0);
}

const Task *task_find(const char *name, bool encoder_decoder) {
    const Task *found = NULL;
    for (const Task *const *task = TASKS; *task; task++)
        if (is_called(*task, name) && (!found || (*task)->encoder_decoder == encoder_decoder))
            found = *task;
    return found;
}

const Task *task_of(const DataSpec *spec) {
    for (const Task *const *task = TASKS; *task; task++) {
        if (&(*task)->data == spec->task)
            return *task;
        if (&task_for_prediction(*task)->data == spec->task)
            return task_for_prediction(*task);
    }
    fatal_error("internal error: the task %s is not registered", spec->task->name);
}

const Task *task_claiming(const ModelFolder *folder) {
    const bool encoder_decoder = is_encoder_decoder(&folder->architecture);
    for (const Task *const *task = TASKS; *task; task++)
        if ((*task)->encoder_decoder == encoder_decoder && (*task)->claims_model &&
            (*task)->claims_model(folder))
            return *task;
    return NULL;
}

void task_apply(const Task *task, DataSpec *spec) {
    spec->task = &task->data;
    spec->options.is_known_column = task_knows_column;
}

bool task_check_model(const Task *task, const ModelFolder *folder, Error *error) {
    const char *family = family_name(folder->architecture.family), *name = task->data.name;
    if (is_encoder_decoder(&folder->architecture) == task->encoder_decoder)
        return !task->check_model || task->check_model(folder, error);
    if (task->encoder_decoder)
        return input_error(error,
                           "a %s model has no decoder, so it cannot do the task %s; use a T5 model",
                           family, name);
    return input_error(error, "a %s model cannot do the task %s; use %s", family, name,
                       task->instead ? task->instead : "an encoder such as BERT");
}

bool task_knows_column(const DataOptions *options, Slice name) {
    name = slice_trim(name); /* A name may be padded at length, so it is trimmed only once. */
    for (const char *const *trained = options->trained_columns; trained && *trained; trained++)
        if (same_name(name, *trained))
            return true;
    for (const Task *const *task = TASKS; *task; task++)
        if (column_rules_know((*task)->data.columns, options, name))
            return true;
    return false;
}

static bool is_listed(const Task *task, TaskFilter filter) {
    const bool is_first_choice = task_find(task->data.name, false) == task;
    switch (filter) {
    case TASKS_ALL: return is_first_choice;
    case TASKS_FOR_ENCODERS: return !task->encoder_decoder;
    case TASKS_FOR_ENCODER_DECODERS: return task->encoder_decoder;
    case TASKS_ONLY_FOR_ENCODER_DECODERS: return task->encoder_decoder && is_first_choice;
    }
    return false;
}

char *task_list_names(TaskFilter filter, const char *last_joint) {
    int left = 0;
    for (const Task *const *task = TASKS; *task; task++)
        left += is_listed(*task, filter);
    char *text = NULL;
    for (const Task *const *task = TASKS; *task; task++) {
        if (!is_listed(*task, filter))
            continue;
        left--;
        buffer_append(&text, slice_of((*task)->data.name));
        buffer_append(&text, slice_of(left > 1 ? ", " : left == 1 ? last_joint : ""));
    }
    const Slice list = buffer_slice(text);
    char *result = xstrndup(list.bytes, list.length);
    arrfree(text);
    return result;
}
