/* Encodes a question for an encoder: the question beside each of the overlapping windows on its
 * context, with the first and last token of the answer in each window that holds all of it. */
#pragma once

#include "data/record_builder.h"

MUST_CHECK bool windows_resolve_options(DataOptions *options, Error *error);
void windows_encode(RecordBuilder *builder, const Sample *sample);

/* Gives the number of code points that come before a window's `text` in its context. The first
 * window has none, and each further one keeps the number in its `answers`, which it does not
 * otherwise use. Returns false for token ids, and for token files that lack the number. */
bool window_text_start(const Record *window, int64_t *start);
