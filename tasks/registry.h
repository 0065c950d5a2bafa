/* The one table of tasks. */
#pragma once

#include "tasks/task.h"

/* Ends in NULL. Of two tasks with equal evidence, the earlier is chosen. */
extern const Task *const TASKS[];

/* The task of that name, in any letter case, for the given kind of model. If the name exists only
 * for the other kind, that task is returned and task_check_model will refuse it. Otherwise NULL. */
const Task *task_find(const char *name, bool encoder_decoder);

/* The task whose `data` a spec has. */
const Task *task_of(const DataSpec *spec);

/* The first task whose claims_model accepts the folder, or NULL. */
const Task *task_claiming(const ModelFolder *folder);

/* The task by which a model that was trained for `task` predicts. */
static inline const Task *task_for_prediction(const Task *task) {
    return task->predicts_as ? task->predicts_as : task;
}

/* Makes `spec` one for `task`. spec_resolve comes next. */
void task_apply(const Task *task, DataSpec *spec);

/* Whether the model can do the task. The message says what to use if it cannot. */
MUST_CHECK bool task_check_model(const Task *task, const ModelFolder *folder, Error *error);

/* Whether any task could ask for a column of this name. It is DataOptions.is_known_column. */
bool task_knows_column(const DataOptions *options, Slice name);

typedef enum {
    TASKS_ALL,
    TASKS_FOR_ENCODERS,
    TASKS_FOR_ENCODER_DECODERS,
    TASKS_ONLY_FOR_ENCODER_DECODERS,
} TaskFilter;

/* "qa, classification or mlm", where `last_joint` is " or ". The caller frees it. */
char *task_list_names(TaskFilter filter, const char *last_joint);

static inline char *task_all_names(void) {
    return task_list_names(TASKS_ALL, " or ");
}
