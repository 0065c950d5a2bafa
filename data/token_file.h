/* Token files: records, an index and a description, under one checksum. docs/formats.md gives the
 * format. Writing and reading both work in bounded memory. */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "data/record.h"
#include "data/tally.h"

/* What masking and span corruption need to know of a tokenizer. An id that it lacks is -1. */
typedef struct {
    int32_t size; /* 0 when there was no tokenizer */
    int32_t first, last, padding, mask, end;
    int32_t first_sentinel, sentinels;
} SpecialIds;

/* The columns that a file's examples were read from. Those that were not used are NULL. */
typedef struct {
    const char *first, *second, *answer;
    const char *source_template;
} ColumnsRead;

/* How a data file spells a label that its records hold in a normal form. */
typedef struct {
    char *key;   /* the normal form */
    char *first; /* the first spelling in the file */
    char *other; /* a different one that came later, or NULL */
} LabelSpelling;

typedef struct {
    const char *task; /* its name, which a later version may not know */
    bool encoder_decoder;
    bool numbered_labels; /* a label is the number of its class, not its name */
    uint64_t tokenizer;   /* its fingerprint; 0 for the user's own ids */
    SpecialIds specials;
    ColumnsRead columns;
    const Json *class_names; /* a list of strings, if the data file names its classes; or NULL */
} TokenFileInfo;

typedef struct {
    Draft file, index;
    int64_t count, size;
    uint32_t checksum;
} TokenWriter;

MUST_CHECK bool token_writer_open(TokenWriter *writer, const char *path, Error *error);
/* Adds whole packed records. */
MUST_CHECK bool token_writer_add(TokenWriter *writer, Slice records, Error *error);
/* Either of these frees the writer, and the file appears whole or not at all. `spellings` is an
 * stb_ds map, or NULL. */
MUST_CHECK bool token_writer_commit(TokenWriter *writer, const TokenFileInfo *description,
                                    const LabelSpelling *spellings, const Tally *tally,
                                    Error *error);
void token_writer_discard(TokenWriter *writer);

typedef struct {
    TokenFileInfo description;
    const Json
        *spellings;    /* an object with a list of spellings for each normal form; may be NULL */
    const Json *notes; /* an array of the warnings from reading the data file */
    int64_t count;
    uint64_t fingerprint; /* of the records alone */

    Mapping mapping;
    const int64_t *index; /* [count + 1] */
    Json *json;
    struct FileWatch *watch; /* NULL for records in memory */
    int64_t *held_index;     /* an stb_ds array: their `index` */
} TokenFile;

/* Whether `path` starts as a token file of any version does. */
bool is_token_file(const char *path);
bool token_file_has_magic(int descriptor); /* the same, for a file that is open */

/* Checks the whole file, so that no record can point outside it. It does not check the token ids,
 * whose range depends on the model. */
MUST_CHECK bool token_file_open(TokenFile *file, const char *path, Error *error);
void token_file_close(TokenFile *file); /* takes zeros */

/* Makes a file that was never opened stand for packed records in memory, which it borrows, in place
 * of those that it stood for before. */
void token_file_hold(TokenFile *file, Slice records);

/* Ends the program if someone has written over the open file, since its records may then hold
 * anything. It costs a system call. Any thread may call it. */
void token_file_check_unchanged(const TokenFile *file);

/* The record points into the file. */
Record token_file_get(const TokenFile *file, int64_t index);
/* The same, for a pass from front to back. It lets the kernel drop the pages behind it. */
Record token_file_scan(const TokenFile *file, int64_t index);
