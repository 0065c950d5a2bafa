#include "hub/curl.h"

#if defined(WITHOUT_CURL) || !__has_include(<curl/curl.h>)

bool curl_exchange(const HttpRequest *request, HttpReply *reply, Error *error) {
    *reply = (HttpReply){0};
    return system_error(error,
                        "this build cannot download; install libcurl's headers and build again");
}

#else

#include <ctype.h>
#include <curl/curl.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "hub/environment.h"

static struct {
    CURL *(*init)(void);
    void (*reset)(CURL *);
    CURLcode (*set)(CURL *, CURLoption, ...);
    CURLcode (*perform)(CURL *);
    CURLcode (*get)(CURL *, CURLINFO, ...);
    const char *(*describe)(CURLcode);
    CURL *handle; /* lasts as long as the process, so that files share a connection */
} curl;

typedef struct {
    const HttpRequest *request;
    HttpReply *reply;
    Error *error;
    bool sink_failed;
} Exchange;

static bool load_curl(Error *error) {
    if (curl.handle)
        return true;
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    if (!library)
        library = dlopen("libcurl-gnutls.so.4", RTLD_NOW);
#define FIND(field, name) (*(void **)&curl.field = dlsym(library, "curl_easy_" name))
    if (library && FIND(init, "init") && FIND(reset, "reset") && FIND(set, "setopt") &&
        FIND(perform, "perform") && FIND(get, "getinfo") && FIND(describe, "strerror"))
        curl.handle = curl.init();
    return curl.handle || system_error(error, "downloads need libcurl.so.4; install libcurl");
}

static void copy_if_it_fits(char *to, size_t room, const char *text) {
    (void)snprintf(to, room, "%s", text && strlen(text) < room ? text : "");
}

static int64_t size_in(const char *text) {
    char *rest;
    const long long size = strtoll(text, &rest, 10);
    return rest > text && !*rest && size >= 0 ? size : -1;
}

/* The hub writes `"resolvers";r=0;t=55` when 0 requests remain for the next 55 seconds. */
static int64_t rate_limit_reset(const char *value) {
    const char *remaining = strstr(value, "r="), *seconds = strstr(value, "t=");
    if (!remaining || !seconds || strtoll(remaining + 2, NULL, 10) != 0)
        return -1;
    return max64(-1, strtoll(seconds + 2, NULL, 10));
}

/* The header is a list of items such as <https://host/path?cursor=2>; rel="next". */
static void keep_next_query(HttpReply *reply, const char *links) {
    for (const char *start = links; (start = strchr(start, '<')); start++) {
        const char *end = strchrnul(start, '>'), *query = memchr(start, '?', (size_t)(end - start));
        const char *next = strstr(end, "next");
        if (!next || next > strchrnul(end, '<'))
            continue;
        if (query && end - query <= (int)sizeof reply->next_query)
            (void)snprintf(reply->next_query, sizeof reply->next_query, "%.*s",
                           (int)(end - query - 1), query + 1);
        reply->has_next_page = true;
    }
}

static void keep_header(HttpReply *reply, const char *name, const char *value) {
    if (strcasecmp(name, "Content-Length") == 0)
        reply->length = size_in(value);
    else if (strcasecmp(name, "X-Linked-Size") == 0)
        reply->linked_size = size_in(value);
    else if (strcasecmp(name, "Retry-After") == 0)
        reply->retry_after = size_in(value);
    else if (strcasecmp(name, "RateLimit") == 0)
        reply->rate_limit_reset = rate_limit_reset(value);
    else if (strcasecmp(name, "Link") == 0)
        keep_next_query(reply, value);
    else if (strcasecmp(name, "X-Error-Code") == 0)
        copy_if_it_fits(reply->error_code, sizeof reply->error_code, value);
    else if (strcasecmp(name, "ETag") == 0)
        copy_if_it_fits(reply->etag, sizeof reply->etag, value);
    else if (strcasecmp(name, "X-Linked-ETag") == 0)
        copy_if_it_fits(reply->linked_etag, sizeof reply->linked_etag, value);
    else if (strcasecmp(name, "X-Repo-Commit") == 0)
        copy_if_it_fits(reply->commit, sizeof reply->commit, value);
}

static HttpReply reply_without_headers(int status) {
    return (HttpReply){status, .length = -1, .linked_size = -1, .retry_after = -1,
                       .rate_limit_reset = -1};
}

static size_t on_header(char *bytes, size_t one, size_t size, void *context) {
    HttpReply *reply = ((Exchange *)context)->reply;
    size_t length = size;
    while (length > 0 && isspace((unsigned char)bytes[length - 1]))
        length--;
    char *line = xstrndup(bytes, length), *value = line;
    const char *name = strsep(&value, ": ");
    /* A proxy's reply may come before the server's, so each status line starts afresh. */
    if (value && strncmp(name, "HTTP/", strlen("HTTP/")) == 0)
        *reply = reply_without_headers((int)strtol(value, NULL, 10));
    else if (value)
        keep_header(reply, name, value + strspn(value, " \t"));
    free(line);
    return size;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context) {
    Exchange *exchange = context;
    const HttpRequest *request = exchange->request;
    if (request->sink && exchange->reply->status / 100 == 2)
        exchange->sink_failed =
            !request->sink(request->context, exchange->reply, bytes, size, exchange->error);
    return exchange->sink_failed ? 0 : size;
}

/* Python's clients and the curl program honour these variables, but libcurl itself does not. */
static const char *certificates(void) {
    static const char *const NAMES[] = {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"};
    for (int i = 0; i < COUNT_OF(NAMES); i++) {
        const char *path = getenv(NAMES[i]);
        if (path && *path)
            return path;
    }
    return NULL;
}

static bool prepare(Exchange *exchange) {
    const HttpRequest *request = exchange->request;
    const char *bundle = certificates(), *folder = getenv("SSL_CERT_DIR");
    const long timeout = request->sink ? hub_download_timeout() : hub_metadata_timeout();
    char range[32];
    (void)snprintf(range, sizeof range, "%" PRId64 "-", request->first);
    curl.reset(curl.handle);
#define SET(option, value) (curl.set(curl.handle, CURLOPT_##option, value) == CURLE_OK)
    return SET(URL, request->url) && SET(NOBODY, (long)!request->sink) &&
           SET(USERAGENT, "ballast") && SET(NOSIGNAL, 1L) && SET(CONNECTTIMEOUT, timeout) &&
           SET(LOW_SPEED_LIMIT, 1L) && SET(LOW_SPEED_TIME, timeout) &&
           SET(HEADERFUNCTION, on_header) && SET(HEADERDATA, exchange) &&
           SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, exchange) &&
           (!bundle || SET(CAINFO, bundle)) && (!folder || !*folder || SET(CAPATH, folder)) &&
           (!request->first || SET(RANGE, range)) &&
           (!request->token ||
            (SET(HTTPAUTH, CURLAUTH_BEARER) && SET(XOAUTH2_BEARER, request->token)));
}

/* A certificate that is not trusted, or a malformed URL, would fail the same way again. */
static bool is_connection_failure(CURLcode code) {
    static const CURLcode CODES[] = {
        CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_SSL_CONNECT_ERROR,
        CURLE_OPERATION_TIMEDOUT,   CURLE_SEND_ERROR,      CURLE_RECV_ERROR,
        CURLE_GOT_NOTHING,          CURLE_PARTIAL_FILE,    CURLE_HTTP2,
        CURLE_HTTP2_STREAM};
    for (int i = 0; i < COUNT_OF(CODES); i++)
        if (code == CODES[i])
            return true;
    return false;
}

bool curl_exchange(const HttpRequest *request, HttpReply *reply, Error *error) {
    Exchange exchange = {request, reply, error, false};
    *reply = reply_without_headers(0);
    if (!load_curl(error))
        return false;
    if (!prepare(&exchange))
        return system_error(error, "libcurl refused an option; install release 7.61 or later");

    char *location = NULL;
    CURLcode code = curl.perform(curl.handle);
    if (code == CURLE_OK)
        code = curl.get(curl.handle, CURLINFO_REDIRECT_URL, &location);
    copy_if_it_fits(reply->location, sizeof reply->location, location);
    reply->connection_failed = is_connection_failure(code);
    return !exchange.sink_failed &&
           (code == CURLE_OK || system_error(error, "%s", curl.describe(code)));
}

#endif
