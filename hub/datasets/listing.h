/* The names of all the files in a commit of a data set. The hub is asked once, and its answer is
 * kept in the cache as trees/COMMIT.json, where huggingface_hub reads and writes it too. */
#pragma once

#include "base/json_writer.h"
#include "hub/repository.h"

/* Sets `*files` to an stb_ds array of sorted paths, which the caller frees with paths_free even
 * after an error. It also finds the repository's commit, if that is not known yet.
 *
 * Offline, a cache without the list can only say which files it has itself. `*is_whole` is then
 * false. */
MUST_CHECK bool listing_read(Repository *repository, char ***files, bool *is_whole, Error *error);

/* Appends the files on one page of the hub's answer to `*files`, and writes their entries of the
 * cache's list. It is public for the fuzzer. */
MUST_CHECK bool listing_add_page(const Json *page, char ***files, JsonWriter *out, Error *error);
