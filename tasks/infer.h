/* Tells the task when the config does not name it. */
#pragma once

#include "tasks/task.h"

/* Goes by the columns of the first file that the options name, and by the options themselves.
 * Returns NULL if that is not clear, with a message that says what was found. */
const Task *task_from_data(const DataOptions *options, bool encoder_decoder, Error *error);

/* The same, but the model decides between tasks that read the same columns. It may be NULL. */
const Task *task_from_data_for(const DataOptions *options, const ModelFolder *model, Error *error);

/* The same for a file that is open. Returns NULL if nothing points to any task. */
const Task *task_from_clues(const TaskClues *clues, bool encoder_decoder);

/* Goes by the name of the model's Hugging Face class, which may be NULL. Returns NULL if the name
 * suggests no task. */
const Task *task_from_model(const char *class_name, bool encoder_decoder);

/* What a plan assumes when there is nothing to go by. */
const Task *task_default(bool encoder_decoder);
