#include "model/tuning/patterns.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

static const char SEPARATORS[] = ", \t\n";

bool patterns_next(const char **list, NamePattern *pattern) {
    if (!*list)
        return false;
    const char *start = *list + strspn(*list, SEPARATORS);
    size_t length = strcspn(start, SEPARATORS);
    *list = start + length;
    if (length > 1 && start[length - 1] == '.') /* as in "layer.1.", which means "layer.1" */
        length--;
    (void)snprintf(pattern->text, sizeof pattern->text, "%.*s", (int)length, start);
    return length > 0;
}

static bool matches_from_some_part(const char *pattern, const char *name) {
    for (const char *part = name; fnmatch(pattern, part, 0) != 0; part++)
        if (!(part = strchr(part, '.')))
            return false;
    return true;
}

bool patterns_end(const char *list, const char *name) {
    for (NamePattern pattern; patterns_next(&list, &pattern);)
        if (matches_from_some_part(pattern.text, name))
            return true;
    return false;
}

bool patterns_found_in(const char *list, const char *name) {
    for (NamePattern pattern; patterns_next(&list, &pattern);) {
        char inner[sizeof pattern.text + 2];
        (void)snprintf(inner, sizeof inner, "%s.*", pattern.text);
        if (matches_from_some_part(pattern.text, name) || matches_from_some_part(inner, name))
            return true;
    }
    return false;
}

bool patterns_have_wildcards(const char *list) {
    return list && strpbrk(list, "*?[\\");
}

void patterns_add(char **list, const char *pattern) {
    const char *rest = *list;
    for (NamePattern known; patterns_next(&rest, &known);)
        if (strcmp(known.text, pattern) == 0)
            return;
    char *longer = *list ? xformat("%s,%s", *list, pattern) : xstrdup(pattern);
    free(*list);
    *list = longer;
}

NamePattern module_of(const char *tensor_name) {
    const char *dot = strrchr(tensor_name, '.');
    NamePattern module;
    (void)snprintf(module.text, sizeof module.text, "%.*s", dot ? (int)(dot - tensor_name) : 0,
                   tensor_name);
    return module;
}
