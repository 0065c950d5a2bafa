/* The program's commands. Each takes the arguments after its word, and prints its result on
 * standard output. */
#pragma once

#include "base/error.h"

MUST_CHECK bool command_train(int argc, char *const *argv, Error *error);
MUST_CHECK bool command_demo(int argc, char *const *argv, Error *error);
MUST_CHECK bool command_plan(int argc, char *const *argv, Error *error);
MUST_CHECK bool command_sweep(int argc, char *const *argv, Error *error);
MUST_CHECK bool command_search(int argc, char *const *argv, Error *error);
MUST_CHECK bool command_predict(int argc, char *const *argv, Error *error);
MUST_CHECK bool command_tokenize(int argc, char *const *argv, Error *error);
MUST_CHECK bool command_cache(int argc, char *const *argv, Error *error);
MUST_CHECK bool command_score(int argc, char *const *argv, Error *error);
