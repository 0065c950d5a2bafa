/* Requests that follow redirections. The token goes only to the scheme, host and port of the first
 * address, and no message quotes it, nor a later address, which may be signed. */
#pragma once

#include "hub/curl.h"

/* True for a whole answer that is no redirection. A request for headers alone gathers the hub's
 * own from every step, and ends with status 200 as soon as they describe the file. */
MUST_CHECK bool http_send(Request request, Reply *reply, Error *error);
