/* A run described as named values in text, so that two runs can be compared and the user told how
 * they differ. A checkpoint stores one for the run that resumes it, and ranks exchange one when
 * they start (run/agreement.h). */
#pragma once

#include "base/json_writer.h"
#include "run/run.h"

/* It holds no pointers and is filled up with zeros, so it can be sent and compared as bytes. */
typedef struct {
    char name[96], value[160];
    bool binding;   /* whether a resumed run must keep the value */
    char before[8]; /* if not empty, the value of every run from before there was such an entry */
} FingerprintEntry;

/* Start from {0}, and end with fingerprint_free. */
typedef struct {
    FingerprintEntry *entries; /* an stb_ds array */
    bool binding;              /* for the entries that are added next */
} Fingerprint;

void fingerprint_add(Fingerprint *fingerprint, const char *name, const char *format, ...)
    PRINTF_LIKE(3);
void fingerprint_free(Fingerprint *fingerprint);

/* A hash of all its names and values, and the step that adds one text to such a hash. */
uint64_t fingerprint_hash(const Fingerprint *fingerprint);
uint64_t fingerprint_hash_text(uint64_t hash, const char *text);

/* What a checkpoint stores: the model, the training data, and each key that the key table marks as
 * binding or noted. */
Fingerprint fingerprint_of_run(const Run *run);

/* Writes the run's fingerprint as an object of strings. */
void fingerprint_put(JsonWriter *out, const char *key, const Run *run);

/* Refuses a change to a binding entry, such as the model, the data or the optimizer. Other changes,
 * such as a new learning rate, get a note if `notes` is set. */
MUST_CHECK bool fingerprint_compare(const Json *saved, const Run *run, bool notes, Error *error);

/* Whether the saved run and this one have the same value for the entry called `name`. */
bool fingerprint_keeps(const Json *saved, const Run *run, const char *name);
