/* Named figures over the course of a run, in the files that people's viewers read. */
#pragma once

#include "base/error.h"

typedef enum {
    SCALARS_TENSORBOARD, /* one new event file */
    SCALARS_CSV,         /* a file for each tag: Train/Samples/lr goes to Train_Samples_lr.csv */
} ScalarFormat;

typedef struct ScalarLog ScalarLog;

enum { SCALARS_KEEP_ALL = -1 };

/* Makes the folder. A resumed run gives the step that it has `reached`, and a new one 0: what an
 * earlier run put after that step is dropped, but for SCALARS_KEEP_ALL. NULL on error. */
ScalarLog *scalar_log_open(ScalarFormat format, const char *folder, int64_t reached, Error *error);

/* The value is in its file on return. */
MUST_CHECK bool scalar_log_put(ScalarLog *log, const char *tag, int64_t step, double value,
                               Error *error);

MUST_CHECK bool scalar_log_close(ScalarLog *log, Error *error); /* frees it; takes NULL */

/* The checksum of an event file's records: CRC-32C, rotated and offset. */
uint32_t event_checksum(const void *bytes, size_t count);
