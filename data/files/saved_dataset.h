/* The folders that `datasets` writes with save_to_disk. A Dataset is a folder of Arrow shards, and
 * a DatasetDict has such a folder for each split. */
#pragma once

#include "base/error.h"

/* Whether the folder is either of those. */
bool is_saved_dataset(const char *folder);

/* Appends the paths of a Dataset's shards, in order, to an stb_ds array that owns its strings. It
 * refuses a DatasetDict. */
MUST_CHECK bool saved_dataset_list(const char *folder, char ***paths, Error *error);
