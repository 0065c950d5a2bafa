/* HTTP requests that follow redirects and are retried as huggingface_hub retries them.
 *
 * The token is sent only to the scheme, host and port of the first URL. No message quotes the
 * token, or the URL that a redirect leads to, since that URL may be signed. */
#pragma once

#include "hub/curl.h"

/* Returns true for a complete reply that is not a redirect. A HEAD request keeps the hub's own
 * headers from every redirect, and stops with status 200 as soon as they describe the file. */
MUST_CHECK bool http_send(HttpRequest request, HttpReply *reply, Error *error);

/* Like http_send, for a HEAD request, which is retried while it fails for a passing reason. `label`
 * names the file in messages. */
MUST_CHECK bool http_send_retrying(HttpRequest request, const char *label, HttpReply *reply,
                                   Error *error);

/* The same for a GET request with a small answer. It sets `*body`, which is an stb_ds array that
 * the caller frees, to the body of a 2xx reply. */
MUST_CHECK bool http_get(const char *url, const char *token, const char *label, char **body,
                         HttpReply *reply, Error *error);

/* Returns `text` with %XX for each byte that means something in a URL, apart from those in `kept`.
 * The caller frees it. */
char *url_escape(const char *text, const char *kept);

/* Whether the connection failed, or the status says that the server is busy or briefly down. */
bool http_is_transient(const HttpReply *reply);

/* Fills `error` with the reply's status. Returns false. */
bool http_status_error(const HttpReply *reply, Error *error);

/* Reports `failure`, waits as long as the reply asks or else for a time that doubles, and counts
 * the retry in `*retries`. Returns false at once if it is time to give up. */
bool http_wait_to_retry(const HttpReply *reply, int *retries, const char *label,
                        const Error *failure);
