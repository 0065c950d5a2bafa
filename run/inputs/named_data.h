/* Turns dataset_name into a source for each split that the run uses and has no file for. */
#pragma once

#include "config/config.h"

/* Points the config's files at new strings in `sources`, which the caller frees even after an
 * error. It may also settle the task, and turn off an evaluation that nobody asked for. With
 * `only_planned`, nothing is downloaded, and data that is not here yet is no error. */
MUST_CHECK bool named_data_resolve(Config *config, bool only_planned, char *sources[SPLIT_COUNT],
                                   Error *error);
