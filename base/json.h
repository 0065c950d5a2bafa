/* The one JSON reader: strict for data and model files, lenient for configs.
 *
 *     Json *root = json_load(path, JSON_STRICT, error);
 *     const Json *size = json_get(root, "hidden_size");
 *     if (!json_to_int(size, &hidden))
 *         return input_error(error, "%s:%d: hidden_size must be a whole number", path, size->line);
 *     json_free(root);
 */
#pragma once

#include "base/error.h"

typedef enum { JSON_NULL, JSON_BOOL, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } JsonType;

typedef enum {
    /* RFC 8259, plus the NaN and Infinity that Python writes. If a key appears twice, the last
     * value is used. */
    JSON_STRICT,
    /* This also takes Hjson's comments, quotes and optional commas, and Python's True, False and
     * None. A key that appears twice is an error. */
    JSON_LENIENT,
} JsonDialect;

/* A document that exceeds either limit is refused. */
enum { JSON_MOST_DEPTH = 200, JSON_MOST_VALUES = 50000000 };

/* The root owns every value below it, and none points into the parsed text. */
typedef struct Json Json;
struct Json {
    JsonType type;
    int32_t line;      /* where the value starts */
    const char *key;   /* its name, in an object */
    size_t key_length; /* a key, like a string, may hold '\0' */
    size_t length;     /* bytes of `text`, or count of `items` */
    union {
        bool boolean;
        const char *text;  /* a string in UTF-8, or a number as it was written; ends in '\0' */
        const Json *items; /* an array's or object's values, in order */
    };
};

/* Both return NULL on error, with a message of the form "name:line:column: cause". `first_line` is
 * the number of the line at which `text` starts. json_load reads its file with base/text.h. Free
 * the result with json_free, which accepts NULL. */
Json *json_parse(const char *text, size_t length, JsonDialect dialect, const char *name,
                 int64_t first_line, Error *error);
Json *json_load(const char *path, JsonDialect dialect, Error *error);

/* Like json_load, for a file in `encoding`, as text_read_as takes it. */
Json *json_load_as(const char *path, const char *encoding, JsonDialect dialect, Error *error);
void json_free(Json *root);

/* Calls `visit` on each line of a JSON Lines file. A value is valid only during that call. */
MUST_CHECK bool json_each_line(const char *path, void (*visit)(void *context, const Json *line),
                               void *context, Error *error);

/* Each of these accepts NULL, and a value of any type. */
const Json *json_get(const Json *object, const char *key); /* NULL when absent */
bool json_is(const Json *value, JsonType type);
const char *json_text(const Json *value);            /* NULL unless a string */
bool json_to_double(const Json *value, double *out); /* false unless a number */
bool json_to_int(const Json *value, int64_t *out);   /* false unless whole, as 2e8 and 1.0 are */
const char *json_type_name(const Json *value);       /* for messages: "a string", "nothing" */

/* The items of an empty array or object may be NULL, to which C does not allow adding even 0. */
#define JSON_EACH(item, parent)                                                      \
    for (const Json *item = (parent)->items,                                         \
                    *item##_end = (parent)->length ? item + (parent)->length : item; \
         item != item##_end; item++)
