/* One HTTP exchange, through a libcurl that is loaded on first use. Not for use from two threads.
 */
#pragma once

#include "base/error.h"

/* What the caller learns of an answer. A text is empty if it is absent or too long. */
typedef struct {
    int status;
    int64_t length, linked_size; /* Content-Length and X-Linked-Size; -1 if absent */
    char etag[160], linked_etag[160], commit[64];
    char location[8192]; /* where a redirection leads, as a whole address */
} Reply;

/* Takes the next piece of a body. False ends the exchange, and it must then fill the error. */
typedef bool (*BodySink)(void *context, const Reply *reply, const void *bytes, size_t size,
                         Error *error);

typedef struct {
    const char *url;
    const char *token; /* or NULL */
    int64_t first;     /* the byte to start from, which a server may ignore */
    BodySink sink;     /* sees only the bodies of successes; NULL asks for the headers alone */
    void *context;
} Request;

/* True for any whole answer, whatever its status. Follows no redirection. */
MUST_CHECK bool curl_exchange(const Request *request, Reply *reply, Error *error);
