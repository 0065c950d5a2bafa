/* A data set by its name on the hub, or in a folder that is laid out as the hub's are. It finds the
 * same files as load_dataset does, and downloads them into the cache that Python uses too.
 *
 *     NamedDataset *dataset = named_dataset_open(&(DatasetName){.name = "stanfordnlp/imdb"},
 * error); bool ok = dataset && named_dataset_fetch(dataset, "train", &paths, error);
 *     named_dataset_close(dataset);
 *
 * Messages do not name the data set, so the caller adds that. */
#pragma once

#include "hub/datasets/card.h"

/* Each member but the name may be NULL. */
typedef struct {
    const char *name, *config_name, *revision, *cache_dir;
    bool offline; /* use no network, whatever the environment says */
} DatasetName;

typedef struct NamedDataset NamedDataset;

/* Reads the card and the list of files, but no data. It borrows the strings of `name`, and returns
 * NULL on error. */
NamedDataset *named_dataset_open(const DatasetName *name, Error *error);
void named_dataset_close(NamedDataset *dataset); /* takes NULL */

/* The config that was chosen, with its splits. It is valid until the next named_dataset_fetch. */
const CardConfig *named_dataset_config(const NamedDataset *dataset);

bool named_dataset_has_split(const NamedDataset *dataset, const char *split);

/* Downloads those files of a split that the cache lacks, and appends the paths of all of them to an
 * stb_ds array that owns its strings. */
MUST_CHECK bool named_dataset_fetch(NamedDataset *dataset, const char *split, char ***paths,
                                    Error *error);
