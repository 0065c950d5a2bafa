#include "hub/environment.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/text.h"

/* NULL if it is unset or empty. */
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *either(const char *first, const char *second) {
    return first ? first : second;
}

static bool is_on(const char *name) {
    static const char *const WORDS[] = {"1", "on", "yes", "true"};
    for (int i = 0; i < COUNT_OF(WORDS); i++)
        if (strcasecmp(either(variable(name), ""), WORDS[i]) == 0)
            return true;
    return false;
}

static char *expand(const char *path, const char *ending) {
    char *start = path_expand_home(path), *whole = xformat("%s%s", start, ending);
    free(start);
    return whole;
}

static char *user_cache(const char *ending) {
    return expand(either(variable("XDG_CACHE_HOME"), "~/.cache"), ending);
}

/* `given`, or else a place in Hugging Face's own folder. */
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
    return is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE");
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
