#include "hub/http.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/containers.h"
#include "base/log.h"

enum {
    MOST_REDIRECTS = 10,
    MOST_RETRIES = 5,
    LONGEST_BACKOFF = 8, /* seconds */
    LONGEST_WAIT = 900,  /* seconds; a server that asks for more is treated as down */
    TOO_MANY_REQUESTS = 429,
    LONGEST_BODY = 64 * MIB, /* of a reply that is kept in memory */
};

static bool is_secure(const char *url) {
    return strncasecmp(url, "https://", strlen("https://")) == 0;
}

/* The length of "scheme://host:port", or 0 if the scheme is neither http nor https. */
static size_t origin_length(const char *url) {
    if (!is_secure(url) && strncasecmp(url, "http://", strlen("http://")) != 0)
        return 0;
    const char *host = strchr(url, '/') + 2;
    return (size_t)(strchrnul(host, '/') - url);
}

static bool same_origin(const char *a, const char *b) {
    return origin_length(a) == origin_length(b) && strncasecmp(a, b, origin_length(a)) == 0;
}

static void keep_hub_headers(HttpReply *reply, const HttpReply *earlier) {
    if (*earlier->commit)
        memcpy(reply->commit, earlier->commit, sizeof reply->commit);
    if (*earlier->linked_etag)
        memcpy(reply->linked_etag, earlier->linked_etag, sizeof reply->linked_etag);
}

bool http_send(HttpRequest request, HttpReply *reply, Error *error) {
    const HttpRequest first = request;
    HttpReply earlier = {0};
    *reply = earlier;
    for (int count = 0; count <= MOST_REDIRECTS; count++) {
        if (!origin_length(request.url))
            return system_error(error, "the address starts with neither https:// nor http://");
        if (is_secure(first.url) && !is_secure(request.url))
            return system_error(error, "the server redirects from https to http");
        request.token = same_origin(request.url, first.url) ? first.token : NULL;
        if (!curl_exchange(&request, reply, error))
            return false;
        keep_hub_headers(reply, &earlier);
        if (reply->status / 100 != 3)
            return true;
        if (!request.sink && *reply->linked_etag && reply->linked_size >= 0) {
            reply->status = 200;
            return true;
        }
        earlier = *reply;
        request.url = earlier.location;
    }
    return system_error(error, "the server redirects more than %d times", MOST_REDIRECTS);
}

bool http_is_transient(const HttpReply *reply) {
    static const int STATUSES[] = {408, TOO_MANY_REQUESTS, 500, 502, 503, 504};
    for (int i = 0; i < COUNT_OF(STATUSES); i++)
        if (reply->status == STATUSES[i])
            return true;
    return reply->connection_failed;
}

bool http_status_error(const HttpReply *reply, Error *error) {
    return system_error(error, "the server answered %d%s", reply->status,
                        reply->status == TOO_MANY_REQUESTS
                            ? " (too many requests); try later, or set HF_TOKEN for a higher limit"
                            : "");
}

static int64_t seconds_to_wait(const HttpReply *reply, int retries) {
    /* The extra second makes sure that the limit has been renewed by the next request. */
    if (reply->status == TOO_MANY_REQUESTS && reply->rate_limit_reset >= 0)
        return min64(reply->rate_limit_reset, LONGEST_WAIT) + 1;
    return reply->retry_after >= 0 ? reply->retry_after : min64(1 << retries, LONGEST_BACKOFF);
}

bool http_wait_to_retry(const HttpReply *reply, int *retries, const char *label,
                        const Error *failure) {
    const int64_t seconds = seconds_to_wait(reply, *retries);
    if (*retries == MOST_RETRIES || seconds > LONGEST_WAIT)
        return false;
    log_note("%s: %s; trying again in %d s (%d of %d)", label, failure->message, (int)seconds,
             ++*retries, MOST_RETRIES);
    for (unsigned left = (unsigned)seconds; left > 0;)
        left = sleep(left);
    return true;
}

/* `body`, if it is given, is emptied before each attempt. */
static bool send_retrying(HttpRequest request, const char *label, char **body, HttpReply *reply,
                          Error *error) {
    for (int retries = 0;;) {
        if (body)
            arrsetlen(*body, 0);
        const bool answered = http_send(request, reply, error);
        if (!http_is_transient(reply))
            return answered;
        if (answered)
            (void)http_status_error(reply, error);
        if (!http_wait_to_retry(reply, &retries, label, error))
            return false;
    }
}

bool http_send_retrying(HttpRequest request, const char *label, HttpReply *reply, Error *error) {
    return send_retrying(request, label, NULL, reply, error);
}

static bool keep_in_memory(void *context, const HttpReply *reply, const void *bytes, size_t size,
                           Error *error) {
    char **body = (char **)context;
    if (arrlenu(*body) + size > LONGEST_BODY)
        return system_error(error, "the server's answer is too long");
    if (size > 0)
        memcpy(arraddnptr(*body, size), bytes, size);
    return true;
}

bool http_get(const char *url, const char *token, const char *label, char **body, HttpReply *reply,
              Error *error) {
    const HttpRequest request = {
        .url = url, .token = token, .sink = keep_in_memory, .context = (void *)body};
    return send_retrying(request, label, body, reply, error);
}

char *url_escape(const char *text, const char *kept) {
    char *escaped = xmalloc(3 * strlen(text) + 1), *end = escaped;
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text) || strchr(kept, *text))
            *end++ = *text;
        else
            end += snprintf(end, sizeof "%XX", "%%%02X", (unsigned char)*text);
    }
    *end = '\0';
    return escaped;
}
