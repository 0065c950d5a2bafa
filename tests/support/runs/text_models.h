/* Tiny models that read text, with the vocabularies of tests/support/data_fixture.h. */
#pragma once

#include "tests/support/runs/runs.h"

enum { VARIED_ROWS = 12 };

/* Each writes a model's config and tokenizer, and returns the arguments that train it from random
 * weights on texts of up to 16 tokens, with no checkpoint. */
const char *text_bert(void);
const char *text_t5(void);

/* VARIED_ROWS lines like `row`, with a digit for each "#" that varies from line to line. */
const char *varied_rows(const char *row);

/* Returns the lines as one array. */
const Json *parse_json_lines(const char *lines);
