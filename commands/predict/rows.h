/* Takes the rows of an input through a predictor. */
#pragma once

#include "commands/predict/input.h"
#include "commands/predict/predictor.h"
#include "run/saving/task_config.h"

/* Answers every row of an open input, and warns of what was cut or guessed. A row that cannot be
 * read is no error here, and is counted by the predictor. After an error, the rows before it have
 * still been answered. */
MUST_CHECK bool rows_predict(Input *input, const Arguments *arguments, const TaskConfig *trained,
                             Predictor *predictor, Error *error);
