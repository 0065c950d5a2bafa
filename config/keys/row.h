/* The notation of the key table, for the files in this folder only. A row that sets a field is
 *
 *     SET(names, field of Config, impact, uses, help text, options...)
 *
 * The impact is a KeyImpact without its prefix, and the uses are a sum of TRAIN, EVAL and the other
 * words below. config/key.h explains both, and docs/extending.md has an example. */
#pragma once

#include <float.h>
#include <math.h>

#include "config/key.h"

enum {
    TRAIN = USED_IN_TRAINING,
    EVAL = USED_IN_EVALUATION,
    PLAN = USED_IN_PLAN,
    SWEEP = USED_IN_SWEEP,
    TOKENIZE = USED_IN_TOKENIZE,
    SEARCH = USED_IN_SEARCH,
    PREDICT = USED_IN_PREDICT,
    RUN = TRAIN | EVAL,
    ALL = RUN | PLAN | SWEEP | TOKENIZE,
};

/* clang-format off */
#define TYPE_OF(field) _Generic(((Config *)0)->field, bool: VALUE_BOOL, int64_t: VALUE_INT, \
                                double: VALUE_REAL, const char *: VALUE_TEXT, unsigned: VALUE_ENUM)
#define SET(names_, field, impact_, uses_, ...) \
    {.names = names_, .offset = offsetof(Config, field), .type = TYPE_OF(field), \
     .impact = IMPACT_##impact_, .uses = (uses_), .text = __VA_ARGS__}

/* Rows that set nothing. The text says why, and for a refusal also what to do instead. */
#define IGNORE(names_, ...) {.names = names_, .kind = KEY_IGNORED_WHEN_ON, .text = __VA_ARGS__}
#define IGNORE_ALWAYS(names_, ...) {.names = names_, .kind = KEY_IGNORED, .text = __VA_ARGS__}
#define REFUSE(names_, ...) {.names = names_, .kind = KEY_REFUSED_WHEN_ON, .text = __VA_ARGS__}

/* The options of SET. Each fills the member of ConfigKey that it names. */
#define DEFAULT(value) .default_value = #value
#define RANGE(range_) .range = &(range_)
#define CHOICES(...) .choices = (const KeyChoice[]){__VA_ARGS__, {NULL, 0}}
#define ALSO {"", 0} /* the choices after it are accepted, but messages do not offer them */
#define IF_TRUE(value) CHOICES({"true", value}, {"false", CHOICE_NOTHING})
#define PATH .path = true
#define SOURCE PATH, .source = true
#define WHEN(...) .conditions = {__VA_ARGS__}
#define FOR_TASKS(feature) .task_feature = FEATURE_##feature
#define YIELDS_TO(...) .yields_to = {__VA_ARGS__}
#define REMEMBERED .remembered = true
#define FOR_TEXT .reads_text = true
#define THROUGH(name) .through = name
/* clang-format on */

/* The usual body of a KeyCondition. */
static inline const char *unless(bool holds, const char *reason) {
    return holds ? NULL : reason;
}

/* The ranges that several subjects use. */
#define BELOW_ONE (1 - DBL_EPSILON / 2)
static const KeyRange COUNT = {1, INT32_MAX, "a whole number, 1 or more", false};
static const KeyRange NATURAL = {0, INT32_MAX, "a whole number, 0 or more", false};
static const KeyRange LONG_COUNT = {1, 0x1p62, "a whole number, 1 or more", false};
static const KeyRange PERIOD = {0, INFINITY, "a number of steps, or a share of the run", false};
static const KeyRange ANY = {-FLT_MAX, FLT_MAX, "a number", false};
static const KeyRange POSITIVE = {DBL_MIN, FLT_MAX, "a number above 0", false};
static const KeyRange NOT_NEGATIVE = {0, FLT_MAX, "a number, 0 or more", false};
static const KeyRange SHARE = {0, 1, "a number from 0 to 1", false};
static const KeyRange FRACTION = {0, BELOW_ONE, "a number from 0 to below 1", false};

/* Each subject's rows, which end in one without names. table.c puts them in order. */
extern const ConfigKey run_keys[], data_keys[], labels_keys[], embedding_keys[], generation_keys[],
    reports_keys[], precision_keys[], optimizer_keys[], tuning_keys[], schedule_keys[],
    memory_keys[], saving_keys[], ignored_keys[], refused_keys[];
