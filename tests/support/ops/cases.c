#include "tests/support/ops/cases.h"

#include <inttypes.h>
#include <string.h>

#include "tests/support/check.h"

const RowShape ROW_SHAPES[ROW_SHAPE_COUNT] = {
    {.rows = 0, .width = 64},
    {.rows = 33, .width = 1},
    {.rows = 67, .width = 2},
    {.rows = 41, .width = 26},
    {.rows = 1, .width = 37},
    {.rows = 130, .width = 37},
    {.rows = 9, .width = 64, .skewed = true},
    {.rows = 19, .width = 128},
    {.rows = 65, .width = 312},
    {.rows = 11, .width = 768},
    {.rows = 9, .width = 1024},
    {.rows = 3, .width = 1031},
    {.rows = 5, .width = 2048},
    {.rows = 3, .width = 4096},
    {.rows = 3, .width = 8200},
    {.rows = 2, .width = 65536, .large = true},
    {.rows = 70001, .width = 8, .large = true},
    {.rows = 601, .width = 3072, .large = true},
    {.rows = 4603, .width = 768, .large = true},
};

const TypePair TYPE_PAIRS[TYPE_PAIR_COUNT] = {
    {DTYPE_F32, DTYPE_F32}, {DTYPE_F16, DTYPE_F16},  {DTYPE_BF16, DTYPE_BF16},
    {DTYPE_F16, DTYPE_F32}, {DTYPE_BF16, DTYPE_F32},
};

const char *case_label(TypePair types, RowShape shape) {
    bool mixed = types.narrow != types.wide;
    return test_format("%s%s%s %" PRId64 "x%" PRId64 "%s", dtype_name(types.narrow),
                       mixed ? "/" : "", mixed ? dtype_name(types.wide) : "", shape.rows,
                       shape.width, shape.skewed ? " skewed" : "");
}

bool has(const char *options, const char *word) {
    size_t length = strlen(word);
    for (const char *at = options; (at = strstr(at, word)); at++)
        if ((at == options || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
            return true;
    return false;
}

ActivationKind activation_kind_in(const char *options) {
    return has(options, "gelu")       ? ACTIVATION_GELU
           : has(options, "gelu_new") ? ACTIVATION_GELU_TANH
           : has(options, "relu")     ? ACTIVATION_RELU
           : has(options, "silu")     ? ACTIVATION_SILU
                                      : ACTIVATION_TANH;
}
