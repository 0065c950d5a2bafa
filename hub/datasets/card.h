/* Reads the `configs` in a data set's card, which is the YAML at the top of its README.md. Each
 * config is a subset of the data, and says which files make up its splits. */
#pragma once

#include "base/error.h"
#include "hub/datasets/file_names.h"

/* A setting for the reader of the files, such as `sep`. A list has commas between its items. */
typedef struct {
    char *key, *value;
} ReaderSetting;

/* It owns its strings, and its arrays are stb_ds arrays. */
typedef struct {
    char *name;
    bool is_default;
    char *folder;          /* its data_dir, with a slash at the end; or empty */
    SplitPatterns *splits; /* they include `folder`; NULL if the files' names are to decide */
    ReaderSetting *settings;
} CardConfig;

/* Reads a README.md, or a file that is all YAML if its name ends in ".yaml". Sets `*configs` to an
 * stb_ds array, or to NULL if the card has none. Free it with card_free, even after an error. */
MUST_CHECK bool card_read(const char *path, CardConfig **configs, Error *error);
void card_free(CardConfig *configs);
