/* One HTTP request and its reply, through a libcurl that is loaded on first use. Call it from one
 * thread only. */
#pragma once

#include "base/error.h"

/* The status and the headers that Ballast reads. A header that is absent or too long is empty. */
typedef struct {
    int status;
    int64_t length, linked_size; /* Content-Length and X-Linked-Size; -1 if absent */
    int64_t retry_after;         /* Retry-After, in seconds; -1 if absent */
    int64_t rate_limit_reset;    /* seconds until a used-up RateLimit is renewed; -1 if absent */
    bool connection_failed;      /* the request failed in a way that another attempt may not */
    char etag[160], linked_etag[160];
    char commit[64];       /* X-Repo-Commit */
    char error_code[64];   /* X-Error-Code, such as "EntryNotFound" */
    bool has_next_page;    /* a Link says that the list in the body goes on */
    char next_query[2048]; /* what follows the "?" in that link */
    char location[8192];   /* the absolute URL that a redirect leads to */
} HttpReply;

/* Receives the next piece of a body. To stop the transfer, it fills `error` and returns false. */
typedef bool (*BodySink)(void *context, const HttpReply *reply, const void *bytes, size_t size,
                         Error *error);

typedef struct {
    const char *url;
    const char *token; /* may be NULL */
    int64_t first;     /* the byte to start from, which a server may ignore */
    BodySink sink;     /* receives the body if the status is 2xx; NULL makes a HEAD request */
    void *context;
} HttpRequest;

/* Returns true for any complete reply, whatever its status. It does not follow redirects. */
MUST_CHECK bool curl_exchange(const HttpRequest *request, HttpReply *reply, Error *error);
