/* Chooses a question's answer among the spans of all its windows, scores the answers, and writes
 * the files that Hugging Face's run_qa.py writes. These are the Scoring of extractive QA. */
#pragma once

#include "tasks/task.h"

/* Each row of the output has the logit of an answer's start, and then that of its end. */
void answers_add_window(Predictions *predictions, int64_t index, const ExampleOutput *output);
void answers_choose(Predictions *predictions);
void answers_score(const Predictions *predictions, Metrics *metrics);
MUST_CHECK bool answers_write(const Predictions *predictions, const PredictionFiles *files,
                              Error *error);
void answers_free_detail(void *detail);
PutFieldsFn answers_put_fields;
