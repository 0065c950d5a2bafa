/* What a run may replace in its output_dir. There is one rule. A run replaces a file only if the
 * file has one of the names in run/output/files.h, is not one of its own inputs, and either was
 * written for this same run or is given up by overwrite_output_dir. The two files of
 * run/output/description.h have a stricter rule of their own.
 *
 * Only rank 0 calls these, in the order in which they stand here. */
#pragma once

#include "run/output/files.h"
#include "run/run.h"
#include "run/saving/resume.h"

/* Records the files that the run reads: its configs, data, model and tokenizer. output_check_paths
 * calls it; a command with outputs of its own calls it instead of the rest. */
void output_protect_inputs(Run *run);

/* Locks the folder if it exists, and refuses what can be refused before any data is read. */
MUST_CHECK bool output_check_paths(Run *run, Error *error);

/* Creates and locks the folder, and refuses to put this run in the place of another. The run's
 * training, if it has any, must be prepared. Nothing in the folder has changed yet on return. */
MUST_CHECK bool output_check_owner(Run *run, const Resume *resume, Error *error);

/* Makes the folder this run's: removes abandoned drafts, records the run, and leaves log.jsonl as
 * the run should find it before its first step. */
MUST_CHECK bool output_begin(Run *run, const Resume *resume, Error *error);

/* Removes the results that the run is about to outdate: those of every kind just before a new model
 * is written, and for a run that does not train, those of the splits that it uses. */
MUST_CHECK bool output_remove_stale(const Run *run, const Resume *resume, Error *error);

/* Whether the run's tokenizer was read from output_dir, and so must not be written there. */
bool output_has_tokenizer(const Run *run);

/* The kinds of file that the run writes or removes: a sum of OutputKind. */
unsigned output_kinds_replaced(const Run *run);
