/* Tiny, model-written tokenizers, as folders in the form that fuzz_unpack reads. */
#pragma once

/* Each adds its files to the seed being made. */
void seed_put_wordpiece(void);
void seed_put_unigram(const char *file_name);
void seed_put_bpe(void);
