/* Lists of patterns that choose tensors and modules by their Hugging Face names.
 *
 * Commas or spaces separate the patterns of a list, and a NULL list has none. A pattern stands for
 * whole dotted parts of a name, and may hold a shell's wildcards: "layer.1" is found in
 * "bert.encoder.layer.1.output.dense", but not in "bert.encoder.layer.10.output.dense". */
#pragma once

#include "base/common.h"

/* A longer pattern is cut, and then matches no name. */
typedef struct {
    char text[160];
} NamePattern;

/* Takes the next pattern from `*list`. Returns false when none is left. */
bool patterns_next(const char **list, NamePattern *pattern);

/* Whether any of the patterns is found anywhere in the name, or at its end. */
bool patterns_found_in(const char *list, const char *name);
bool patterns_end(const char *list, const char *name);

bool patterns_have_wildcards(const char *list);

/* Adds a pattern to a list on the heap, unless it is there. The caller frees the list. */
void patterns_add(char **list, const char *pattern);

/* The name without its last part: the module "classifier", for "classifier.weight". */
NamePattern module_of(const char *tensor_name);
