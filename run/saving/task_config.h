/* task_config.json, in which a model's folder remembers how to read the rows that it is asked
 * about: its task, its columns, and the keys that the key table marks as remembered.
 * docs/formats.md gives the format. */
#pragma once

#include "run/run.h"

#define TASK_CONFIG_FILE "task_config.json"

/* All zeros for a folder that has no such file. Its strings lie in `json`. */
typedef struct {
    char *path;
    Json *json;
    const char *task; /* the name of one that exists */
    const Json *settings;
    ColumnsRead columns;
    const char *id_column;
    const char *column_names;   /* of a training file that had no header; or NULL */
    const char *column_list[5]; /* the names of the columns above, ending in NULL */
} TaskConfig;

/* Free the result with task_config_free, even after an error. That leaves it as zeros. */
MUST_CHECK bool task_config_read(const char *folder, TaskConfig *config, Error *error);
void task_config_free(TaskConfig *config);

/* For a run that trains. Any thread may call it. */
MUST_CHECK bool task_config_save(const Run *run, const char *folder, Error *error);
