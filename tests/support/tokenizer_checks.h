/* What the tests of every kind of tokenizer share. */
#pragma once

#include "data/tokenizer.h"
#include "tests/support/check.h"

/* Fails the test if it cannot load. The tokenizer lasts until the next call. */
const Tokenizer *test_tokenizer(const char *path);

/* Writes JSON in which ` stands for ", and returns `path`. */
const char *test_write_json(const char *path, const char *text);

/* Each token as its id and the text that it covers: "5:un 6:able". */
const char *test_tokens(const Tokenizer *tokenizer, const char *text);

const char *test_decode(const Tokenizer *tokenizer, const int32_t *ids, int count);
#define DECODE(tokenizer, ...) \
    test_decode(tokenizer, (int32_t[]){__VA_ARGS__}, COUNT_OF(((int32_t[]){__VA_ARGS__})))

/* On seeded random texts: ids are in range; offsets lie on characters, never go back, and leave no
 * visible ASCII out; and saving, even onto the saved folder, keeps the tokenizer as it is. */
void check_tokenizer_properties(const Tokenizer *tokenizer);

/* Loads `path` with seeded damage to its bytes: each time it is refused or it works. */
void check_survives_damage(const char *path);
