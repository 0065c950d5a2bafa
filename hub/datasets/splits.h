/* Works out, from a data set's card and the names of its files, which config is meant and which
 * files each of its splits has. It reads no file and uses no network. Every array here is an stb_ds
 * array, and `files` holds sorted paths from the data set's folder. */
#pragma once

#include "hub/datasets/card.h"

/* The configs of a data set whose card has none: one that is called "default". */
CardConfig *configs_without_card(char *const *files);

/* The configs of the hub's conversion of a data set to Parquet, which has a folder for each. */
CardConfig *configs_of_conversion(char *const *files);

/* Returns the config of that name, or the default one if `name` is NULL, and gives it splits by the
 * files' names if it has none. Returns NULL on error. */
const CardConfig *configs_choose(CardConfig *configs, const char *name, char *const *files,
                                 Error *error);

/* Sets `*chosen` to the split's files in order, and returns their format, which is the one that
 * most of the matching files have. The paths are borrowed from `files`, and the caller frees the
 * array even after an error. Returns FORMAT_NONE on error. */
FileFormat split_files(const SplitPatterns *split, char *const *files, char ***chosen,
                       Error *error);

/* The first of a split's files whose name, such as train-00000-of-00003.parquet, speaks of more
 * shards than there are. NULL if there is none. */
const char *split_find_gap(char *const *chosen);

/* These return "a, b, c", which the caller frees. */
char *list_config_names(const CardConfig *configs);
char *list_split_names(const CardConfig *config);
