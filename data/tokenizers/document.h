/* A JSON file that is being read, so that errors can name their place in it. */
#pragma once

#include "base/json.h"

typedef struct {
    char *path;
    Json *root;
    Error *error;
} Document;

/* The root must be an object. Close the document even on failure. */
MUST_CHECK bool document_open(Document *file, const char *path, Error *error);
/* The same, but an absent file leaves the root NULL. */
MUST_CHECK bool document_open_if_there(Document *file, const char *folder, const char *name,
                                       Error *error);
void document_close(Document *file);

/* Both return false. The second puts the place before the error that is already there. */
bool document_reject(const Document *file, const Json *at, const char *format, ...) PRINTF_LIKE(3);
bool document_blame(const Document *file, const Json *at);

/* The value, or NULL if it is absent or null. */
const Json *setting(const Json *object, const char *key);

/* Rejects a value of another type, calling it `name`. */
MUST_CHECK bool document_expect(const Document *file, const Json *value, JsonType type,
                                const char *name);

/* These leave `*value` alone if the setting is absent or null. */
MUST_CHECK bool document_flag(const Document *file, const Json *object, const char *key,
                              bool *value);
MUST_CHECK bool document_count(const Document *file, const Json *object, const char *key,
                               int64_t limit, int64_t *value);
