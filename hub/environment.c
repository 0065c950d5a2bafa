#include "hub/environment.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/text.h"

/* In seconds. The cap keeps a huge value from being refused by libcurl. */
enum { METADATA_TIMEOUT = 10, DOWNLOAD_TIMEOUT = 60, LONGEST_TIMEOUT = 30000 };

/* Returns NULL if the variable is unset or empty. */
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *either(const char *first, const char *second) {
    return first ? first : second;
}

static bool is_on(const char *value) {
    static const char *const WORDS[] = {"1", "on", "yes", "true"};
    for (int i = 0; value && i < COUNT_OF(WORDS); i++)
        if (strcasecmp(value, WORDS[i]) == 0)
            return true;
    return false;
}

/* Replaces $NAME and ${NAME} as Python's os.path.expandvars does, which keeps those that are not
 * set. Container and job files often hold such a path, with no shell to expand it. */
static char *expand_variables(const char *path) {
    const char *dollar = strchr(path, '$');
    if (!dollar)
        return xstrdup(path);
    const bool braced = dollar[1] == '{';
    const char *start = dollar + 1 + braced, *end = start;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    char *name = xstrndup(start, (size_t)(end - start));
    const char *value = !braced || *end == '}' ? getenv(name) : NULL;
    char *rest = expand_variables(value ? end + braced : dollar + 1);
    char *whole = xformat("%.*s%s%s", (int)(dollar - path), path, either(value, "$"), rest);
    free(rest);
    free(name);
    return whole;
}

static char *expand(const char *path, const char *ending) {
    char *absolute = path_expand_home(path), *start = expand_variables(absolute);
    char *whole = xformat("%s%s", start, ending);
    free(start);
    free(absolute);
    return whole;
}

static char *user_cache(const char *ending) {
    return expand(either(variable("XDG_CACHE_HOME"), "~/.cache"), ending);
}

/* Returns `given` expanded, or `name` inside HF_HOME if `given` is NULL. */
static char *path_or(const char *given, const char *name) {
    if (given)
        return expand(given, "");
    const char *chosen = variable("HF_HOME");
    char *home = chosen ? expand(chosen, "") : user_cache("/huggingface");
    char *path = xformat("%s/%s", home, name);
    free(home);
    return path;
}

bool hub_is_offline(void) {
    return is_on(either(variable("HF_HUB_OFFLINE"), variable("TRANSFORMERS_OFFLINE")));
}

bool hub_is_offline_for_datasets(void) {
    return hub_is_offline() || is_on(variable("HF_DATASETS_OFFLINE"));
}

bool hub_uses_symlinks(void) {
    return !is_on(variable("HF_HUB_DISABLE_SYMLINKS"));
}

bool hub_shows_progress(void) {
    return !is_on(variable("HF_HUB_DISABLE_PROGRESS_BARS"));
}

static long seconds_in(const char *name, long usual) {
    const long seconds = strtol(either(variable(name), ""), NULL, 10);
    return seconds > 0 ? min64(seconds, LONGEST_TIMEOUT) : usual;
}

long hub_metadata_timeout(void) {
    return seconds_in("HF_HUB_ETAG_TIMEOUT", METADATA_TIMEOUT);
}

long hub_download_timeout(void) {
    return seconds_in("HF_HUB_DOWNLOAD_TIMEOUT", DOWNLOAD_TIMEOUT);
}

char *hub_cache_folder(const char *cache_dir) {
    const char *chosen = either(variable("HF_HUB_CACHE"), variable("HUGGINGFACE_HUB_CACHE"));
    return path_or(either(cache_dir, chosen), "hub");
}

/* Only the first word counts, so that a token cannot add lines to a request. */
static char *first_word(const char *text) {
    size_t length = 0;
    while (isspace((unsigned char)*text))
        text++;
    while (isgraph((unsigned char)text[length]))
        length++;
    return length ? xstrndup(text, length) : NULL;
}

char *hub_token(void) {
    if (is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
        return NULL;
    const char *given = either(variable("HF_TOKEN"), variable("HUGGING_FACE_HUB_TOKEN"));
    if (given)
        return first_word(given);
    size_t length;
    char *path = path_or(variable("HF_TOKEN_PATH"), "token");
    char *text = text_read(path, &length, &(Error){0}); /* most people have no such file */
    char *token = text ? first_word(text) : NULL;
    free(text);
    free(path);
    return token;
}

static char *address(const char *name, const char *usual) {
    const char *url = either(variable(name), usual);
    size_t length = strlen(url);
    while (length > 0 && url[length - 1] == '/')
        length--;
    return xstrndup(url, length);
}

char *hub_address(void) {
    return address("HF_ENDPOINT", "https://huggingface.co");
}

char *squad_address(void) {
    return address("BALLAST_SQUAD_URL", "https://rajpurkar.github.io/SQuAD-explorer/dataset");
}

char *squad_folder(const char *cache_dir) {
    return cache_dir ? expand(cache_dir, "/squad") : user_cache("/ballast/squad");
}
