/* The files with which an output folder explains its model: run_config.json, which repeats the run,
 * and README.md, the model card.
 *
 * Users have files of their own under such names, and edit a card. So not even overwrite_output_dir
 * gives one up: it is replaced only if it is byte for byte what an earlier run wrote, which a
 * hidden file of checksums shows. Only rank 0 of a run that saves a model calls these. */
#pragma once

#include "run/output/files.h"
#include "run/run.h"

/* Removes those that an earlier run wrote, before its model is replaced. */
MUST_CHECK bool description_remove(const Run *run, Error *error);

/* Writes them once the run has its scores, and warns of a file that is in the way. */
MUST_CHECK bool description_write(const Run *run, Error *error);

/* Whether the file of that name in output_dir is what a run wrote. */
bool description_is_ours(const Run *run, const char *name);
